// Packed datasets and mixtures.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/vector.h>

#include "bindings/base/bindings.h"
#include "bindings/dict/py_dict.h"
#include "bindings/loader/data_view.h"
#include "bindings/loader/watch.h"
#include "loader/mixing.h"
#include "loader/packed_rows.h"

namespace batchtree::python {
namespace {

transforms::Number to_pad(nb::handle value) {
  if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
  return to_int64(value);
}

/// Runs `work()` without the GIL, while torch cannot free the memory of `source`.
template <class Work>
auto reading_from(const Source& source, const Work& work) {
  Watch watch(source);
  watch.borrow();
  return without_gil(work);
}

DataView pack(const DataView& data, std::int64_t length, bool split, nb::handle pad,
              const nb::dict& field_pads, nb::handle lone_key) {
  PackOptions options{split, to_pad(pad)};
  for (const auto& [key, value] : field_pads)
    options.field_pads.emplace_back(required_key(key), to_pad(value));
  const std::optional<Key> key = as_key(lone_key);
  return reading_from(Source(data), [&] { return packed_as(data, length, options, key); });
}

nb::object packed_rows(const Source& source, nb::handle rows, nb::handle type) {
  const std::vector<std::int64_t> indices = to_row_list(rows);
  const Part& part = *source.parts[0];
  const std::vector<Tensor> tensors = reading_from(source, [&] { return part.dataset->read_batch(indices); });
  std::vector<Leaf> fields;
  fields.reserve(tensors.size());
  for (std::size_t i = 0; i < tensors.size(); ++i) fields.push_back(part.columns[i].derived(tensors[i]));
  return wrap(type, {source.assemble(std::move(fields), std::ssize(indices))});
}

/// What the rows of a mixture stand for in one epoch.
struct EpochRows {
  std::shared_ptr<const Mixing> mixing;
  Sampler::Order order;

  /// An index that is out of range, or drawn already, stays as it is.
  std::vector<std::int64_t> drawn(nb::handle rows) const {
    std::vector<std::int64_t> indices = to_row_list(rows);
    for (std::int64_t& index : indices) {
      if (index >= 0 && index < mixing->size()) order(index, {&index, 1});
    }
    return indices;
  }
};

}  // namespace

void bind_corpora(nb::module_& module) {
  module.def("packed", &pack, "data"_a, "length"_a, "split"_a, "pad"_a, "field_pads"_a, "lone_key"_a.none());
  module.def("packed_rows", &packed_rows, "source"_a, "rows"_a, "type"_a);
  module.def("warn_of_held_mixture", &warn_of_held_mixture);

  nb::class_<EpochRows>(module, "EpochRows").def("drawn", &EpochRows::drawn, "rows"_a);

  using Held = std::shared_ptr<const Mixing>;
  // The engine gets a copy of its own, because its threads must not need the GIL to let go of it.
  const auto own = [](const Mixing& mixing) { return std::make_shared<const Mixing>(mixing); };
  nb::class_<Mixing>(module, "Mixing")
      .def(
          "__init__",
          [own](Mixing* self, const std::vector<std::int64_t>& rows, const nb::list& inners,
                const std::vector<double>& weights, std::optional<std::int64_t> num_samples) {
            std::vector<Mixing::Member> members;
            members.reserve(rows.size());
            for (std::size_t i = 0; i < rows.size(); ++i) {
              const nb::object inner = inners[i];
              members.push_back({rows[i], inner.is_none() ? Held() : own(nb::cast<const Mixing&>(inner))});
            }
            new (self) Mixing(std::move(members), weights, num_samples);
          },
          "rows"_a, "inners"_a, "weights"_a, "num_samples"_a.none())
      .def("__len__", &Mixing::size)
      .def("hash", &Mixing::hash)
      .def("leaves_rows_out", &Mixing::leaves_rows_out)
      .def("is_drawn", &Mixing::is_drawn, "index"_a)
      .def(
          "locate",
          [](const Mixing& self, nb::handle index) {
            const Place place = self.locate(to_row_list(nb::make_tuple(index))[0]);
            return std::pair(place.part, place.row);
          },
          "index"_a.none())
      .def(
          "view",
          [own](const Mixing& self, const std::vector<DataView>& sources) {
            return mixture_of(sources, own(self));
          },
          "sources"_a)
      .def(
          "sampler",
          [own](const Mixing& self, const std::shared_ptr<const Sampler>& sampler) {
            return mixed_sampler(own(self), sampler);
          },
          "sampler"_a)
      .def(
          "epoch_rows",
          [own](const Mixing& self, bool shuffles, std::uint64_t seed, std::int64_t epoch) {
            const Held mixing = own(self);
            const auto sampler =
                mixed_sampler(mixing, shuffles ? samplers::shuffled() : samplers::sequential());
            return EpochRows{mixing, sampler->epoch_order(self.size(), seed, epoch)};
          },
          "shuffles"_a, "seed"_a, "epoch"_a);
}

}  // namespace batchtree::python
