// Whole files, and the well-known datasets.
#include "bindings/io/files.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <algorithm>
#include <array>
#include <optional>

#include "batchtree/io/datasets.h"
#include "bindings/arrays/times.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/tensor/py_tensor.h"
#include "codecs/png_writer.h"
#include "dict/walks.h"
#include "io/base/arrays.h"
#include "io/base/atomic_file.h"
#include "io/formats.h"
#include "io/spool.h"

namespace batchtree::python {
namespace {

namespace fs = std::filesystem;

constexpr auto kAccessNames = std::to_array<std::string_view>(
    {"copy", "private_map", "read_only", "shared", "shared_if_allowed", "streamed", "verified"});

nb::tuple load_file(const fs::path& path, nb::handle access, nb::handle type, nb::handle framework) {
  const std::optional<Kind> kind = to_framework(framework);
  const io::Access way = to_access(access);
  return from_document(without_gil([&] { return io::load_document(path, way); }), path, type, kind);
}

nb::tuple load_raw_file(const fs::path& path, nb::handle access, nb::handle dtype, bool is_big_endian,
                        nb::handle type, nb::handle framework) {
  const std::optional<Kind> kind = to_framework(framework);
  const io::Access way = to_access(access);
  const DType element = with_context("load: dtype", [&] { return to_dtype(dtype); });
  return from_document(without_gil([&] { return io::load_raw(path, way, element, is_big_endian); }), path,
                       type, kind);
}

void save_file(const PyDict& contents, bool is_array, nb::handle encoded, const fs::path& path, bool compress,
               nb::handle progress) {
  const io::Document document = to_document(contents, is_array, encoded);
  write_without_gil(progress,
                    [&](const auto& report) { io::save_document(document, path, {compress, report}); });
}

nb::tuple load_consolidated(const fs::path& path, nb::handle type, nb::handle framework) {
  const std::optional<Kind> kind = to_framework(framework);
  return from_document(without_gil([&] { return io::load_consolidated(path); }), path, type, kind);
}

nb::tuple save_consolidated(const Self& self, nb::handle encoded, const fs::path& path,
                            nb::handle framework) {
  const std::optional<Kind> kind = to_framework(framework);
  const io::Document document = to_document(*self.p, false, encoded);
  io::Document saved;
  with_context("consolidate", [&] {
    write_without_gil(nb::none(),
                      [&](const auto& report) { saved = io::save_consolidated(document, path, report); });
  });
  return from_document(saved, path, self.h.type(), kind);
}

Tensor file_content(const fs::path& path, nb::handle access) {
  const io::Access way = to_access(access);
  const io::Bytes bytes = without_gil([&] {
    return io::reading(path, [&] {
      return io::within_memory_limits(way,
                                      [&](io::Access possible) { return io::file_bytes(path, possible); });
    });
  });
  return io::dense_array(bytes, DType::uint8, {bytes.size});
}

nb::list raw_strings(const Tensor& tensor) {
  nb::list texts;
  for (const std::string& text : tensor.strings()) texts.append(nb::bytes(text.data(), text.size()));
  return texts;
}

Tensor from_raw_strings(const std::vector<nb::bytes>& items) {
  std::vector<std::string_view> texts;
  texts.reserve(items.size());
  for (const nb::bytes& item : items) texts.emplace_back(item.c_str(), item.size());
  return Tensor::from_values(texts);
}

template <class Options>
void bind_dataset(nb::module_& module, const char* name,
                  TensorDict (*read)(const fs::path&, const Options&)) {
  module.def(
      name,
      [read](const fs::path& folder, bool train) {
        return PyDict{without_gil([&] { return read(folder, {.train = train}); })};
      },
      "folder"_a, "train"_a);
}

}  // namespace

TensorDict plain_dict(const TensorDict& dict) {
  refresh(dict);
  TensorDict plain = map_dict(dict, [](const Leaf& leaf) { return io::storable(as_time_counts(leaf)); });
  plain.clear_device();
  return plain;
}

io::Access to_access(nb::handle name) {
  const auto* found = std::ranges::find(kAccessNames, text_of(name));
  if (found == kAccessNames.end()) fail<ArgumentError>("{:?} is not a way to read a file", text_of(name));
  return static_cast<io::Access>(found - kAccessNames.begin());
}

nb::str name_of(io::Access access) { return to_str(kAccessNames[static_cast<std::size_t>(access)]); }

io::Document to_document(const PyDict& contents, bool is_array, nb::handle encoded) {
  io::Document document{with_context("save", [&] { return plain_dict(contents.dict); }), is_array};
  for (const nb::handle item : encoded)
    document.encodings[required_key(item[0])] = {nb::cast<std::string>(item[1]),
                                                 nb::cast<std::string>(item[2])};
  return document;
}

nb::tuple from_document(const io::Document& document, const fs::path& path, nb::handle type,
                        std::optional<Kind> framework) {
  io::give_warnings(document, path);
  const std::vector<Key> keys = document.dict.leaf_keys();
  auto key = keys.begin();
  nb::list encoded;
  const TensorDict dict = map_dict(document.dict, [&](const Leaf& leaf) {
    const io::Encoding* encoding = document.encoding_of(*key);
    const bool is_plain = encoding == nullptr && (leaf.guest() != nullptr || leaf.dtype() != DType::string);
    if (!is_plain) {
      encoded.append(nb::make_tuple(to_python(*key), encoding != nullptr ? encoding->name : "",
                                    encoding != nullptr ? encoding->value : ""));
    }
    ++key;
    return is_plain ? converted(leaf, framework.value_or(Kind::numpy)) : leaf;
  });
  return nb::make_tuple(wrap(type, {dict, framework}), document.is_array, encoded);
}

void write_without_gil(nb::handle progress,
                       const std::function<void(const std::function<void(double)>&)>& write) {
  // Only this and `call_out` survive an interpreter that exits while a daemon thread wants the GIL.
  std::optional<WithoutGil> unlocked(std::in_place);
  double last = 0;
  write([&](double share) {
    // Taking the GIL for each of many small arrays could mean waiting for other threads each time.
    if (share < last + 0.01) return;
    last = share;
    unlocked.reset();
    calling_python([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!progress.is_none()) call_out(progress, nb::float_(share));
    });
    unlocked.emplace();
  });
}

void bind_files(nb::module_& module) {
  bind_memmap(module);
  bind_mappings(module);
  bind_tars(module);
  bind_remote_shards(module);
  // By then only daemon threads can be writing.
  Py_AtExit(io::abandon_writes);
  module.def(
      "file_kind", [](const fs::path& path) { return to_str(name(io::kind_of_path(path))); }, "path"_a);
  module.def("file_bytes", &file_content, "path"_a, "access"_a);
  module.def("load_file", &load_file, "path"_a, "access"_a, "type"_a, "framework"_a.none());
  module.def("load_raw_file", &load_raw_file, "path"_a, "access"_a, "dtype"_a, "is_big_endian"_a, "type"_a,
             "framework"_a.none());
  module.def("save_file", &save_file, "dict"_a, "is_array"_a, "encoded"_a, "path"_a, "compress"_a,
             "progress"_a.none());
  module.def("load_consolidated", &load_consolidated, "path"_a, "type"_a, "framework"_a.none());
  module.def("save_consolidated", &save_consolidated, "dict"_a, "encoded"_a, "path"_a, "framework"_a.none());
  nb::class_<io::Spool>(module, "Spool")
      .def(nb::init<>())
      .def(
          "append", [](io::Spool& self, const PyDict& batch) { self.append(plain_dict(batch.dict)); },
          "batch"_a)
      .def(
          "joined", [](const io::Spool& self, nb::handle type) { return wrap(type, {self.joined()}); },
          "type"_a);
  module.def(
      "save_png",
      [](nb::handle pixels, const fs::path& path) { io::write_file(path, encode_png(to_tensor(pixels))); },
      "pixels"_a, "path"_a);
  // pyarrow lets some C++ exceptions out of its methods, which would end the process if nothing caught them.
  // `function` must be native too, since no frame of Python's may lie between.
  module.def(
      "caught_call",
      [](nb::handle function, nb::handle argument) {
        try {
          // `call_out` would take the exception for the end of the interpreter.
          PyObject* result = PyObject_CallOneArg(function.ptr(), argument.ptr());
          if (result == nullptr) throw nb::python_error();
          return nb::steal(result);
        } catch (const nb::python_error&) {
          throw;
        } catch (const std::exception& error) {
          fail<FileFormatError>("its metadata is damaged: {}", error.what());
        }
      },
      "function"_a, "argument"_a,
      nb::sig("def caught_call(function: object, argument: object) -> typing.Any"));
  module.attr("max_decompressed_bytes") = kMaxDecompressedBytes;
  module.def("raw_strings", &raw_strings, "tensor"_a);
  module.def("from_raw_strings", &from_raw_strings, "items"_a);
  bind_dataset(module, "mnist", datasets::mnist);
  bind_dataset(module, "cifar10", datasets::cifar10);
  bind_dataset(module, "cifar100", datasets::cifar100);
}

}  // namespace batchtree::python
