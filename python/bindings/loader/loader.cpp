#include <nanobind/stl/optional.h>
#include <nanobind/stl/shared_ptr.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "bindings/dict/ragged.h"
#include "bindings/loader/data_view.h"
#include "bindings/loader/steps.h"
#include "core/fail.h"
#include "loader/field_transforms.h"
#include "loader/pass.h"
#include "tensor/dispatch.h"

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

Destination to_destination(nb::handle device, std::optional<Kind> framework) {
  return {device.is_none() ? std::nullopt : std::optional(Device(text_of(device))),
          framework ? std::optional(static_cast<std::uint8_t>(*framework)) : std::nullopt};
}

/// A pass that hands its batches to Python.
class PyPass {
 public:
  /// `order` is an `Epoch`, or the usual size of the batches that will be fed.
  PyPass(const Source& source, const nb::list& transforms, nb::handle order,
         std::shared_ptr<Progress> progress, int num_threads, const BufferPool& pool, nb::handle shown_as,
         nb::handle framework, nb::handle device)
      : framework_(to_framework(framework)), destination_(to_destination(device, framework_)) {
    using Order = std::variant<Epoch, Pass::Fed>;
    pass_.emplace(source, to_transforms(source.keys(), transforms, to_framework(shown_as)),
                  nb::isinstance<Epoch>(order) ? Order(nb::cast<const Epoch&>(order))
                                               : Order(Pass::Fed{to_int64(order)}),
                  progress, num_threads, pool, destination_);
    progress_ = std::move(progress);
    list_movable_memory();
  }

  bool delivers() const { return pass_ && pass_->delivers(); }

  bool has_room() const { return !busy_ && pass_ && pass_->has_room(); }

  void feed(nb::handle rows, std::int64_t position) {
    std::vector<std::int64_t> indices = to_row_list(rows);
    if (!has_room()) fail<ArgumentError>("the pass has no room for another batch");
    // A thread may start on it at once.
    follow_owners();
    pass_->feed(std::move(indices), position);
  }

  /// Of the latest batch of an `Epoch`: its first position, the position after it, and whether it is the
  /// last.
  nb::tuple place() const { return nb::make_tuple(first_, after_, is_last_); }
  /// Tells the progress that the loop now has that batch.
  void handed_over() { progress_->handed_over(after_, is_last_); }
  nb::list mask_keys() const {
    nb::list keys;
    for (const Key& key : pass_ ? pass_->mask_keys() : std::vector<Key>()) keys.append(to_python(key));
    return keys;
  }
  std::int64_t taken() const { return taken_; }

  nb::object next_fields() {
    return next([&](Pass::Batch& batch) {
      nb::list fields;
      for (const Leaf& leaf : batch.fields) fields.append(batch_object(leaf));
      for (const Leaf& mask : batch.masks) fields.append(give_object(mask));
      return fields;
    });
  }

  nb::object next_dict(nb::type_object_t<PyDict> type) {
    return next([&](Pass::Batch& batch) {
      for (std::size_t i = 0; i < batch.fields.size(); ++i) {
        if (holds_strings(batch.fields[i])) batch.fields[i] = listed_strings(batch.fields[i]);
        if (kind_of(batch.fields[i]) != Kind::sequence) continue;
        fail<DTypeError>("field {}: a step returned a list, which a TensorDict cannot hold",
                         to_string(pass_->source().keys()[i]));
      }
      const TensorDict dict = pass_->assemble(batch);
      if (destination_.device && delivers()) label_with(*destination_.device, dict);
      return wrap(type, {dict, framework_});
    });
  }

 private:
  // None once the pass is over.
  template <class Present>
  nb::object next(const Present& present) {
    if (busy_)
      fail<ArgumentError>("the iterator is already making a batch, on another thread or further up this one");
    if (pass_ && pass_->done() && pass_->epoch() != nullptr) pass_.reset();
    if (!pass_ || pass_->done()) return nb::none();
    busy_ = true;
    const std::unique_ptr<bool, void (*)(bool*)> finally(&busy_, [](bool* busy) { *busy = false; });
    follow_owners();
    wait();
    ++taken_;
    Pass::Batch batch = pass_->next();
    if (const Epoch* epoch = pass_->epoch()) {
      first_ = batch.positions.first;
      after_ = epoch->position_after(batch.number);
      is_last_ = epoch->is_last(batch.number);
    }
    for (std::size_t i = 0; i < batch.fields.size(); ++i) {
      if (!framework_ || (batch.fields[i].guest() == nullptr && kind_of(batch.fields[i]) == framework_))
        continue;
      try {
        batch.fields[i] = converted(std::move(batch.fields[i]), framework_);
      } catch (...) {
        rethrow_with_context("field " + to_string(pass_->source().keys()[i]));
      }
    }
    for (Leaf& mask : batch.masks) mask = converted(std::move(mask), framework_);
    return present(batch);
  }

  // Ctrl-C ends it, and leaves the batch to the next call.
  void wait() {
    while (!pass_->ready()) {
      {
        const WithoutGil unlocked;
        pass_->wait_briefly();
      }
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
    }
  }

  void list_movable_memory() {
    const Source& source = pass_->source();
    for (const auto& part : source.parts) {
      for (std::size_t i = 0; i < part->columns.size(); ++i) {
        const Ragged* ragged = part->ragged(i);
        if (ragged == nullptr && part->columns[i].guest() != nullptr) continue;
        const Tensor& memory = ragged != nullptr ? ragged->buffer() : part->columns[i].tensor();
        if (!source.fixed_addresses || has_torch_owner(memory))
          movable_.emplace_back(&memory, &part->keys[i]);
      }
    }
  }

  // Threads start a batch only when one is taken or fed, so this comes first.
  void follow_owners() {
    for (const auto& [memory, key] : movable_) {
      try {
        follow_owner(*memory);
      } catch (...) {
        const std::string field = "field " + to_string(*key);
        pass_.reset();
        rethrow_with_context(field);
      }
    }
  }

  std::optional<Kind> framework_;
  Destination destination_;
  std::optional<Pass> pass_;
  std::shared_ptr<Progress> progress_;
  /// In the source of `pass_`: what torch may move between batches, and its field.
  std::vector<std::pair<const Tensor*, const Key*>> movable_;
  bool busy_ = false;
  std::int64_t taken_ = 0, first_ = 0, after_ = 0;
  bool is_last_ = false;
};

/// The steps of one field of batches that Python has collated.
class PyPipeline {
 public:
  PyPipeline(const nb::list& steps, std::uint64_t position, bool batched, nb::handle shown_as)
      : pipeline_(to_transform(steps, batched, to_framework(shown_as)), position, batched),
        batched_(batched),
        takes_rows_(takes_rows(steps)) {}
  PyPipeline(const PyPipeline&) = delete;
  PyPipeline& operator=(const PyPipeline&) = delete;

  /// The field, and then the masks that its ops make.
  nb::list run(nb::handle value, nb::handle format, const Progress& progress, std::int64_t position,
               nb::handle framework) {
    const bool is_number = PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr());
    const auto leaf_of = [&] {
      if (takes_rows_) return rows_leaf(value, batched_);
      return array_kind(value) || is_number || is_ragged(value) ? to_leaf(value) : sequence_leaf(value);
    };
    std::vector<Leaf> masks;
    Leaf result = pipeline_.run(leaf_of(), progress.draws(position), pool_, masks, to_format(format));
    if (result.guest() == nullptr && result.tensor().nbytes() > largest_) {
      // The batch in the loop's hands, the one before it, and the stages of this one.
      largest_ = result.tensor().nbytes();
      pool_.keep_at_most(4 * largest_);
    }
    nb::list results;
    results.append(batch_object(converted(std::move(result), to_framework(framework))));
    for (Leaf& mask : masks) results.append(give_object(converted(std::move(mask), to_framework(framework))));
    return results;
  }

  std::string explain() const { return pipeline_.explain(); }

 private:
  Pipeline pipeline_;
  bool batched_, takes_rows_;
  BufferPool pool_{backend_for({})};
  std::int64_t largest_ = 0;
};

}  // namespace

void bind_loader(nb::module_& module) {
  nb::class_<BufferPool>(module, "BufferPool").def("__init__", [](BufferPool* self) {
    new (self) BufferPool(backend_for({}));
  });

  nb::class_<PyPass>(module, "Pass")
      .def(nb::init<const Source&, const nb::list&, nb::handle, std::shared_ptr<Progress>, int,
                    const BufferPool&, nb::handle, nb::handle, nb::handle>(),
           "source"_a, "transforms"_a, "order"_a, "progress"_a, "num_threads"_a, "pool"_a,
           "shown_as"_a.none(), "framework"_a.none(), "device"_a = nb::none())
      .def("delivers", &PyPass::delivers)
      .def("has_room", &PyPass::has_room)
      .def("feed", &PyPass::feed, "rows"_a, "position"_a)
      .def("place", &PyPass::place, nb::sig("def place(self) -> tuple[int, int, bool]"))
      .def("handed_over", &PyPass::handed_over)
      .def("mask_keys", &PyPass::mask_keys)
      .def("taken", &PyPass::taken)
      .def("next_fields", &PyPass::next_fields, nb::sig("def next_fields(self) -> list[typing.Any] | None"))
      .def("next_dict", &PyPass::next_dict, "type"_a);

  nb::class_<PyPipeline>(module, "Pipeline")
      .def(nb::init<const nb::list&, std::uint64_t, bool, nb::handle>(), "steps"_a, "position"_a, "batched"_a,
           "shown_as"_a.none())
      .def("run", &PyPipeline::run, "value"_a.none(), "format"_a.none(), "progress"_a, "position"_a,
           "framework"_a.none())
      .def("explain", &PyPipeline::explain);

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
      [](const Source& source, const nb::list& transforms) {
        to_transforms(source.keys(), transforms, std::nullopt);
      },
      "source"_a, "transforms"_a);
  module.def(
      "explain_fields",
      [](const Source& source, const nb::list& transforms, int num_threads, nb::handle framework,
         nb::handle device) {
        return explain_fields(source, to_transforms(source.keys(), transforms, std::nullopt), num_threads,
                              to_destination(device, to_framework(framework)));
      },
      "source"_a, "transforms"_a, "num_threads"_a, "framework"_a = nb::none(), "device"_a = nb::none());
}

}  // namespace batchtree::python
