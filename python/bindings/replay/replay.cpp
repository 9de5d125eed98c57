#include "bindings/replay/replay.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>

#include <utility>

#include "batchtree/io/replay_files.h"
#include "bindings/base/bindings.h"
#include "bindings/base/errors.h"
#include "bindings/dict/py_dict.h"
#include "bindings/loader/readers.h"
#include "bindings/loader/steps.h"
#include "bindings/replay/step_packer.h"
#include "dict/gpu_arrays.h"
#include "dict/key_messages.h"
#include "dict/node.h"
#include "io/replay/replay_file.h"
#include "replay/sample_reader.h"

namespace batchtree::python {
namespace {

namespace fs = std::filesystem;

std::vector<Key> to_keys(nb::handle keys) {
  std::vector<Key> parsed;
  for (const nb::handle key : keys) parsed.push_back(required_key(key));
  return parsed;
}

StepMemory memory_in(const std::optional<fs::path>& folder) { return folder ? mapped_in(*folder) : nullptr; }

std::uint8_t stored_kind(Kind kind) { return static_cast<std::uint8_t>(kind); }

/// Takes nested plain dicts of arrays and numbers.
TensorDict to_steps(const nb::dict& level, const Path* parent, bool beside_torch,
                    std::optional<Kind> framework) {
  TensorDict steps;
  for (const auto& [key, value] : level) {
    const Path path{parent, text_of(key)};
    const std::string name(path.name);
    if (PyDict_CheckExact(value.ptr())) {
      steps.set(name, to_steps(nb::borrow<nb::dict>(value), &path, beside_torch, framework));
      continue;
    }
    steps.set(name, with_context([&] { return "field " + path(); },
                                 [&, given = value] {
                                   const Leaf leaf = to_leaf(given, beside_torch);
                                   const Kind kind = framework.value_or(kind_of(leaf));
                                   if (kind_of(leaf) > Kind::jax)
                                     fail<DTypeError>("expected an array of numbers but got {}",
                                                      class_name(given));
                                   return Leaf(leaf.to_tensor(), {.kind = stored_kind(kind)});
                                 }));
  }
  return steps;
}

class PyReplay {
 public:
  PyReplay(std::shared_ptr<StepStore> store, std::optional<Kind> framework)
      : store_(std::move(store)), framework_(framework) {}

  const std::shared_ptr<StepStore>& store() const { return store_; }
  std::optional<Kind> framework() const { return framework_; }

  bool try_add(nb::handle step) {
    if (store_->layout() == nullptr) return false;
    if (!packer_) packer_ = std::make_unique<StepPacker>(*store_);
    return packer_->try_add(step);
  }

  void write(const nb::dict& steps, bool is_many, bool beside_torch) const {
    // Only the first step's numbers are rounded to torch's default dtype.
    store_->write(to_steps(steps, nullptr, beside_torch && store_->layout() == nullptr, framework_), is_many);
  }

  /// Returns false, with nothing changed, unless both are plain arrays on the host.
  bool try_update(nb::handle index, nb::handle priority) const {
    const std::optional<Tensor> steps = borrow_dense(index), values = borrow_dense(priority);
    if (steps && values) store_->update_priority(*steps, *values);
    return steps && values;
  }

  /// The framework of each field.
  nb::list frameworks() const {
    nb::list names;
    if (store_->layout() == nullptr) return names;
    for (const StepLayout::Field& field : store_->layout()->fields) {
      const auto kind = static_cast<Kind>(field.kind);
      names.append(framework_name(kind == Kind::numpy_with_bfloat16 ? Kind::numpy : kind));
    }
    return names;
  }

 private:
  std::shared_ptr<StepStore> store_;
  std::optional<Kind> framework_;
  std::unique_ptr<StepPacker> packer_;
};

/// `frameworks_for(notes)` gives the framework of each field, or none if they are all NumPy's.
PyReplay restored(const io::Bytes& content, StepMemory memory, nb::handle framework,
                  nb::handle frameworks_for) {
  io::ReplayFile file = without_gil([&] { return io::read_replay(content); });
  const nb::tuple names(calling_python([&] { return call_out(frameworks_for, to_str(file.notes)); }));
  const std::optional<Kind> wanted = to_framework(framework);
  std::size_t field = 0;
  file.state.steps = file.state.steps.map_leaves(0, {}, [&](const Leaf& leaf) {
    const std::optional<Kind> saved = field < names.size() ? to_framework(names[field++]) : std::nullopt;
    Kind kind = wanted.value_or(saved.value_or(Kind::numpy));
    if (saved == kind && kind == Kind::numpy && leaf.dtype() == DType::bfloat16)
      kind = Kind::numpy_with_bfloat16;
    return Leaf(leaf.tensor(), {.kind = stored_kind(kind)});
  });
  return {without_gil([&] { return io::restore_replay(file.state, std::move(memory)); }), wanted};
}

SampleOptions to_sample_options(nb::handle length, const nb::list& offsets, nb::handle n_step,
                                const nb::list& transforms, nb::handle device) {
  SampleOptions options;
  if (!length.is_none()) options.length = with_context("length", [&] { return to_int64(length); });
  for (const nb::handle pair : offsets) {
    std::vector<std::int64_t> distances;
    for (const nb::handle distance : nb::object(pair[1]))
      distances.push_back(with_context("offsets", [&] { return to_int64(distance); }));
    options.offsets.push_back({required_key(nb::object(pair[0])), std::move(distances)});
  }
  if (!n_step.is_none()) {
    const auto parts = nb::cast<nb::tuple>(n_step);
    options.n_step = {with_context("n_step", [&] { return to_int64(parts[0]); }), nb::cast<double>(parts[1]),
                      required_key(parts[2]), to_keys(parts[3])};
  }
  options.transforms = to_field_transforms(transforms, std::nullopt);
  if (!device.is_none()) options.device = Device(text_of(device));
  return options;
}

/// The callables in `transforms` are borrowed, as by `to_transform`.
class PySampleReader {
 public:
  PySampleReader(const PyReplay& replay, nb::handle dict_type, nb::handle length, const nb::list& offsets,
                 nb::handle n_step, const nb::list& transforms, nb::handle device)
      : dict_type_(dict_type),
        framework_(replay.framework()),
        reader_(replay.store(), to_sample_options(length, offsets, n_step, transforms, device),
                framework_ ? std::optional(stored_kind(*framework_)) : std::nullopt),
        has_steps_(!transforms.empty()) {
    for (const StepLayout::Field& field : reader_.layout().fields) {
      if (field.kind == stored_kind(Kind::torch)) info_kind_ = Kind::torch;
      has_jax_ = has_jax_ || field.kind == stored_kind(Kind::jax);
    }
  }

  // JAX puts a new array on its default device, which need not be the one that is wanted.
  bool delivers() const { return reader_.delivers() && !has_jax_; }

  /// Returns the batch or, with `with_info`, the batch and its info.
  nb::object read(std::int64_t rows, std::optional<double> beta, bool with_info) const {
    SampleReader::Sample sample = reader_.read(rows, beta, with_info);
    const TensorDict dict = has_steps_ ? assemble_after_steps(sample) : reader_.assemble(sample);
    if (reader_.destination().device && delivers()) label_with(*reader_.destination().device, dict);
    nb::object batch = wrap(dict_type_, {dict, framework_});
    if (!with_info) return batch;
    static const nb::handle kIndex = PyUnicode_InternFromString("index");
    static const nb::handle kWeight = PyUnicode_InternFromString("weight");
    const auto given = [&](Tensor& tensor) {
      return give_object({std::move(tensor), {.kind = stored_kind(info_kind_)}});
    };
    nb::dict info;
    info[kIndex] = given(sample.index);
    info[kWeight] = given(sample.weight);
    if (sample.discount.defined()) info["discount"] = given(sample.discount);
    return nb::make_tuple(batch, info);
  }

 private:
  TensorDict assemble_after_steps(SampleReader::Sample& sample) const {
    const auto in_framework = [&](const Leaf& leaf) { return converted(leaf, framework_); };
    std::vector<std::pair<Key, TensorDict>> returned;
    for (std::size_t i = 0; i < sample.fields.size(); ++i) {
      Leaf& leaf = sample.fields[i];
      const Key& key = reader_.layout().keys[i];
      if (const PyDict* fields = fields_of(leaf)) {
        returned.emplace_back(key, fields->dict.map_leaves(0, {}, in_framework));
        // This placeholder keeps the place of the dict.
        leaf = Tensor::empty(sample.batch_shape, DType::boolean);
      } else if (kind_of(leaf) == Kind::sequence) {
        fail<DTypeError>("field {}: a step returned a list, which a TensorDict cannot hold", to_string(key));
      } else {
        leaf = in_field(key, [&] { return in_framework(leaf); });
      }
    }
    for (auto& [key, mask] : sample.masks) mask = in_framework(mask);
    TensorDict dict = reader_.assemble(sample);
    for (const auto& [key, fields] : returned) dict.set(key, fields);
    return dict;
  }

  // The classes of dicts live as long as the process.
  nb::handle dict_type_;
  std::optional<Kind> framework_;
  SampleReader reader_;
  bool has_steps_;
  bool has_jax_ = false;
  Kind info_kind_ = Kind::numpy;
};

}  // namespace

void bind_replay(nb::module_& module) {
  nb::class_<PyReplay>(module, "Replay")
      .def(
          "__init__",
          [](PyReplay* self, nb::handle capacity, nb::handle envs, const nb::list& ends,
             std::optional<double> alpha, std::uint64_t seed, const std::optional<fs::path>& folder,
             nb::handle framework) {
            with_context("ReplayBuffer", [&] {
              const auto integer = [](std::string_view name, nb::handle value) {
                return with_context(name, [&] { return to_int64(value); });
              };
              const std::int64_t steps = integer("capacity", capacity);
              ReplayOptions options{envs.is_none() ? std::nullopt : std::optional(integer("envs", envs)),
                                    to_keys(ends), alpha, seed, memory_in(folder)};
              new (self)
                  PyReplay(std::make_shared<StepStore>(steps, std::move(options)), to_framework(framework));
            });
          },
          "capacity"_a.none(), "envs"_a.none(), "ends"_a, "alpha"_a.none(), "seed"_a, "folder"_a.none(),
          "framework"_a.none())
      .def("size", [](const PyReplay& self) { return self.store()->size(); })
      .def("capacity", [](const PyReplay& self) { return self.store()->capacity(); })
      .def("envs", [](const PyReplay& self) { return self.store()->options().envs; })
      .def("alpha", [](const PyReplay& self) { return self.store()->options().alpha; })
      .def("frameworks", &PyReplay::frameworks)
      .def("try_add", &PyReplay::try_add, "step"_a.none())
      .def("write", &PyReplay::write, "steps"_a, "is_many"_a, "beside_torch"_a)
      .def("try_update", &PyReplay::try_update, "index"_a.none(), "priority"_a.none())
      .def(
          "update",
          [](const PyReplay& self, nb::handle index, nb::handle priority) {
            const Leaf steps = with_context("index", [&] { return to_leaf(index); });
            const Leaf values = with_context("priority", [&] { return to_leaf(priority); });
            self.store()->update_priority(steps.to_tensor(), values.to_tensor());
          },
          "index"_a.none(), "priority"_a.none())
      .def(
          "save",
          [](const PyReplay& self, const fs::path& path, const std::string& notes) {
            with_context("save", [&] { without_gil([&] { io::save_replay(*self.store(), notes, path); }); });
          },
          "path"_a, "notes"_a)
      .def(
          "to_bytes",
          [](const PyReplay& self, const std::string& notes) {
            std::string content;
            io::write_replay(*self.store(), notes, [&](std::string_view bytes) { content += bytes; });
            return nb::bytes(content.data(), content.size());
          },
          "notes"_a)
      .def_static(
          "load",
          [](const fs::path& path, const std::optional<fs::path>& folder, nb::handle framework,
             nb::handle frameworks_for) {
            return io::reading(path, [&] {
              const io::Bytes content = io::file_bytes(path, io::Access::streamed);
              return restored(content, memory_in(folder), framework, frameworks_for);
            });
          },
          "path"_a, "folder"_a.none(), "framework"_a.none(), "frameworks_for"_a)
      .def_static(
          "from_bytes",
          [](const nb::bytes& content, nb::handle framework, nb::handle frameworks_for) {
            auto* const data = static_cast<std::byte*>(const_cast<void*>(content.data()));
            const io::Bytes bytes{data, static_cast<std::int64_t>(content.size()), hold(content), false};
            return io::reading("a pickle",
                               [&] { return restored(bytes, nullptr, framework, frameworks_for); });
          },
          "content"_a, "framework"_a.none(), "frameworks_for"_a);

  nb::class_<PySampleReader>(module, "SampleReader")
      .def(nb::init<const PyReplay&, nb::handle, nb::handle, const nb::list&, nb::handle, const nb::list&,
                    nb::handle>(),
           "replay"_a, "dict_type"_a, "length"_a.none(), "offsets"_a, "n_step"_a.none(), "transforms"_a,
           "device"_a.none())
      .def("delivers", &PySampleReader::delivers)
      .def("read", &PySampleReader::read, "batch_size"_a, "beta"_a.none(), "with_info"_a,
           nb::sig("def read(self, batch_size: int, beta: float | None, with_info: bool) -> typing.Any"));
}

}  // namespace batchtree::python
