// Whole files, and the well-known datasets.
#include "bindings/io/files.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include <optional>

#include "batchtree/io/datasets.h"
#include "bindings/base/bindings.h"
#include "bindings/base/errors.h"
#include "bindings/tensor/py_tensor.h"
#include "codecs/png_writer.h"
#include "dict/walks.h"
#include "io/base/arrays.h"
#include "io/base/atomic_file.h"
#include "io/formats.h"
#include "io/memmap/memmap.h"

namespace batchtree::python {
namespace {

namespace fs = std::filesystem;

/// The dict, whether it stands for its only entry, and the key, encoding and value of each leaf that Python
/// has yet to decode. Those leaves are `Tensor`s whatever the framework.
nb::tuple load_file(const fs::path& path, bool maps, nb::handle type, nb::handle framework) {
  const std::optional<Kind> kind = to_framework(framework);
  const io::Document document = without_gil([&] { return io::load_document(path, {.mmap = maps}); });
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
    return is_plain ? converted(leaf, kind.value_or(Kind::numpy)) : leaf;
  });
  return nb::make_tuple(wrap(type, {dict, kind}), document.is_array, encoded);
}

/// A copy that needs no GIL.
io::Document to_document(const PyDict& contents, bool is_array, nb::handle encoded) {
  io::Document document{with_context("save", [&] { return plain_dict(contents.dict); }), is_array};
  for (const nb::handle item : encoded)
    document.encodings[required_key(item[0])] = {nb::cast<std::string>(item[1]),
                                                 nb::cast<std::string>(item[2])};
  return document;
}

void save_file(const PyDict& contents, bool is_array, nb::handle encoded, const fs::path& path, bool compress,
               nb::handle progress) {
  const io::Document document = to_document(contents, is_array, encoded);
  // Taking the GIL for each of many small arrays could mean waiting for other threads each time.
  const auto report = [progress, last = 0.0](double share) mutable {
    if (share < last + 0.01) return;
    last = share;
    const nb::gil_scoped_acquire locked;
    calling_python([&] {
      if (PyErr_CheckSignals() != 0) throw nb::python_error();
      if (!progress.is_none()) progress(share);
    });
  };
  without_gil([&] { io::save_document(document, path, {compress, report}); });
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
  TensorDict plain = map_dict(dict, io::storable);
  plain.clear_device();
  return plain;
}

void bind_files(nb::module_& module) {
  module.def(
      "file_kind", [](const fs::path& path) { return to_str(name(io::kind_of_path(path))); }, "path"_a);
  module.def(
      "file_bytes",
      [](const fs::path& path, bool maps) {
        const io::Bytes bytes =
            without_gil([&] { return io::reading(path, [&] { return io::file_bytes(path, maps); }); });
        return io::dense_array(bytes, DType::uint8, {bytes.size});
      },
      "path"_a, "mmap"_a);
  module.def("load_file", &load_file, "path"_a, "mmap"_a, "type"_a, "framework"_a.none());
  module.def("save_file", &save_file, "dict"_a, "is_array"_a, "encoded"_a, "path"_a, "compress"_a,
             "progress"_a.none());
  module.def(
      "save_memmap",
      [](const PyDict& contents, nb::handle encoded, const fs::path& folder) {
        const io::Document document = to_document(contents, false, encoded);
        with_context("memmap", [&] { without_gil([&] { io::write_memmap(document, folder); }); });
      },
      "dict"_a, "encoded"_a, "folder"_a);
  module.def(
      "save_png",
      [](nb::handle pixels, const fs::path& path) { io::write_file(path, encode_png(to_tensor(pixels))); },
      "pixels"_a, "path"_a);
  module.attr("max_decompressed_bytes") = kMaxDecompressedBytes;
  module.def("raw_strings", &raw_strings, "tensor"_a);
  module.def("from_raw_strings", &from_raw_strings, "items"_a);
  bind_dataset(module, "mnist", datasets::mnist);
  bind_dataset(module, "cifar10", datasets::cifar10);
  bind_dataset(module, "cifar100", datasets::cifar100);
}

}  // namespace batchtree::python
