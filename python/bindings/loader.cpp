#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include <utility>

#include "bindings.h"
#include "core/fail.h"
#include "errors.h"
#include "loader/pass.h"
#include "py_dict.h"
#include "steps.h"
#include "tensor/dispatch.h"
#include "torch_arrays.h"

namespace batchtree::python {
namespace {

FieldRef to_field(nb::handle field) {
  if (std::optional<Key> key = as_key(field)) return *std::move(key);
  if (int position = 0; !PyBool_Check(field.ptr()) && nb::try_cast(field, position)) return position;
  fail<MissingKeyError>("transforms: a field is a name, a nested key or a position, not {}",
                        text_of(nb::repr(field)));
}

/// `transforms` holds pairs of a field and its list of steps.
std::vector<Transform> to_transforms(std::span<const Key> keys, const nb::list& transforms,
                                     std::optional<Kind> shown_as) {
  std::vector<FieldTransform> given;
  for (const nb::handle pair : transforms) {
    given.push_back(
        {to_field(nb::object(pair[0])), to_transform(nb::cast<nb::list>(pair[1]), true, shown_as)});
  }
  return transforms_by_field(keys, given);
}

/// A pass that hands its batches to Python.
class PyPass {
 public:
  PyPass(PyDict& data, const nb::list& transforms, Schedule& schedule, std::uint64_t seed, int num_threads,
         const BufferPool& pool, nb::handle shown_as, nb::handle framework)
      : framework_(to_framework(framework)) {
    refresh(data.dict);
    Source source(data.dict);
    const std::vector<Transform> by_field = to_transforms(source.keys, transforms, to_framework(shown_as));
    Epoch epoch = schedule.begin_epoch(source.length, seed);
    pass_.emplace(std::move(source), by_field, std::move(epoch), num_threads, pool);
  }

  nb::object next_fields() {
    return next([&](Pass::Batch& batch) {
      nb::list fields;
      for (const Leaf& leaf : batch.fields) fields.append(give_object(leaf));
      return fields;
    });
  }

  nb::object next_dict(nb::type_object_t<PyDict> type) {
    return next([&](Pass::Batch& batch) {
      for (std::size_t i = 0; i < batch.fields.size(); ++i) {
        if (kind_of(batch.fields[i]) != Kind::sequence) continue;
        fail<DTypeError>("field {}: a step returned a list, which a TensorDict cannot hold",
                         to_string(pass_->source().keys[i]));
      }
      return wrap(type, {pass_->source().assemble(std::move(batch.fields), batch.rows), framework_});
    });
  }

 private:
  // None once the pass is over.
  template <class Present>
  nb::object next(const Present& present) {
    if (busy_)
      fail<ArgumentError>("the iterator is already making a batch, on another thread or further up this one");
    if (pass_ && pass_->done()) pass_.reset();
    if (!pass_) return nb::none();
    busy_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> finally(&busy_, [](bool* busy) { *busy = false; });
    follow_owners();
    if (!pass_->ready()) {
      const WithoutGil unlocked;
      pass_->wait();
    }
    Pass::Batch batch = pass_->next();
    for (std::size_t i = 0; i < batch.fields.size(); ++i) {
      try {
        batch.fields[i] = converted(std::move(batch.fields[i]), framework_);
      } catch (...) {
        rethrow_with_context("field " + to_string(pass_->source().keys[i]));
      }
    }
    return present(batch);
  }

  // Threads start a batch only when one is taken, so this comes first.
  void follow_owners() {
    const Source& source = pass_->source();
    for (std::size_t i = 0; i < source.columns.size(); ++i) {
      try {
        if (source.columns[i].guest() == nullptr) follow_owner(source.columns[i].tensor());
      } catch (...) {
        const std::string field = "field " + to_string(source.keys[i]);
        pass_.reset();
        rethrow_with_context(field);
      }
    }
  }

  std::optional<Kind> framework_;
  std::optional<Pass> pass_;
  bool busy_ = false;
};

}  // namespace

void bind_loader(nb::module_& module) {
  nb::class_<Epoch>(module, "Epoch").def("rows_at", &Epoch::rows_at, "first"_a, "count"_a);

  nb::class_<Schedule>(module, "Schedule")
      .def(
          "__init__",
          [](Schedule* self, std::int64_t batch_size, bool shuffle, bool drop_last) {
            new (self) Schedule({batch_size, shuffle, drop_last});
          },
          "batch_size"_a, "shuffle"_a, "drop_last"_a)
      .def_prop_ro("shuffle", [](const Schedule& self) { return self.batching().shuffle; })
      .def("batch_count",
           [](const Schedule& self, std::int64_t length) { return self.batching().batch_count(length); })
      .def("set_epoch", &Schedule::set_epoch, "epoch"_a)
      .def("begin_epoch", &Schedule::begin_epoch, "length"_a, "seed"_a);

  nb::class_<BufferPool>(module, "BufferPool").def("__init__", [](BufferPool* self) {
    new (self) BufferPool(backend_for({}));
  });

  nb::class_<PyPass>(module, "Pass")
      .def(nb::init<PyDict&, const nb::list&, Schedule&, std::uint64_t, int, const BufferPool&, nb::handle,
                    nb::handle>(),
           "data"_a, "transforms"_a, "schedule"_a, "seed"_a, "num_threads"_a, "pool"_a, "shown_as"_a.none(),
           "framework"_a.none())
      .def("next_fields", &PyPass::next_fields, nb::sig("def next_fields(self) -> list[typing.Any] | None"))
      .def("next_dict", &PyPass::next_dict, "type"_a);

  module.def(
      "thread_count",
      [](nb::handle requested) {
        if (requested.is_none()) return resolve_thread_count(std::nullopt);
        int count = 0;
        if (!nb::try_cast(requested, count))
          fail<ArgumentError>("DataLoader: num_threads must be a small integer, not {}",
                              text_of(nb::repr(requested)));
        return resolve_thread_count(count);
      },
      "requested"_a.none());
  module.def("check_framework", [](nb::handle framework) { to_framework(framework); }, "framework"_a.none());
  module.def(
      "check_loadable",
      [](const PyDict& data, const nb::list& transforms) {
        to_transforms(Source(data.dict).keys, transforms, std::nullopt);
      },
      "data"_a, "transforms"_a);
}

}  // namespace batchtree::python
