// WebDataset's tars. Python fetches those that are remote.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "bindings/base/bindings.h"
#include "bindings/base/gil.h"
#include "bindings/io/files.h"
#include "bindings/tensor/py_tensor.h"
#include "dict/walks.h"
#include "io/base/arrays.h"
#include "io/tar/mapped_tars.h"

namespace batchtree::python {
namespace {

struct PyTars {
  std::shared_ptr<const io::TarRows> rows;
  /// Each piece is paired with the number of its tar.
  std::vector<std::pair<std::int64_t, io::TarPiece>> pieces{};
};

nb::bytes index_as_bytes(const io::TarIndex& index) {
  const std::string bytes = io::tar_index_bytes(index);
  return nb::bytes(bytes.data(), bytes.size());
}

nb::object index_distant_tar(const std::string& name, std::int64_t size, nb::handle peek) {
  const auto fetch = [&](std::int64_t offset, std::int64_t count) {
    return with_gil([&] {
      const auto window = nb::cast<nb::bytes>(call_out(peek, nb::int_(offset), nb::int_(offset + count)));
      return std::string(window.c_str(), window.size());
    });
  };
  try {
    const std::optional<io::TarIndex> index = without_gil([&] { return io::index_distant_tar(size, fetch); });
    return index ? nb::object(index_as_bytes(*index)) : nb::none();
  } catch (const FileFormatError&) {
    // What `peek` raises names the file already.
    io::blame(name);
  }
}

PyTars open_indexed(const std::vector<std::filesystem::path>& names, const std::vector<nb::bytes>& indices,
                    const std::vector<std::string>& columns, std::int64_t piece_bytes) {
  std::vector<io::NamedTar> tars;
  tars.reserve(indices.size());
  for (const nb::bytes& index : indices)
    tars.push_back({names.at(tars.size()).string(), io::parse_tar_index({index.c_str(), index.size()})});
  PyTars opened{std::make_shared<const io::TarRows>(std::move(tars), TarOptions{columns})};
  for (std::int64_t tar = 0; tar < std::ssize(indices); ++tar) {
    for (const io::TarPiece& piece : opened.rows->pieces(tar, piece_bytes))
      opened.pieces.emplace_back(tar, piece);
  }
  return opened;
}

}  // namespace

void bind_tars(nb::module_& module) {
  module.attr("tar_index_version") = io::kTarIndexVersion;
  module.def(
      "index_tar",
      [](const std::filesystem::path& name, const std::filesystem::path& path) {
        return index_as_bytes(
            without_gil([&] { return io::reading(name, [&] { return io::index_tar_file(path); }); }));
      },
      "name"_a, "path"_a);
  module.def("index_distant_tar", &index_distant_tar, "name"_a, "size"_a, "peek"_a);
  nb::class_<PyTars>(module, "Tars")
      .def_static("open", &open_indexed, "names"_a, "indices"_a, "columns"_a, "piece_bytes"_a)
      .def("warnings", [](const PyTars& self) { return self.rows->warnings(); })
      .def("pieces",
           [](const PyTars& self) {
             nb::list pieces;
             for (const auto& [tar, piece] : self.pieces) {
               const bool is_gzipped = self.rows->tars()[tar].index.is_gzipped;
               pieces.append(nb::make_tuple(tar, piece.rows, piece.start, piece.end, is_gzipped));
             }
             return pieces;
           })
      .def(
          "no_rows", [](const PyTars& self, nb::handle type) { return wrap(type, {self.rows->read({})}); },
          "type"_a)
      .def(
          "read",
          [](const PyTars& self, std::size_t number, nb::handle content, nb::handle type) {
            const auto& piece = self.pieces.at(number);
            const Tensor tensor = to_tensor(content);
            const io::Bytes bytes = io::memory_of(tensor);
            return wrap(
                type, {without_gil([&] { return self.rows->read_piece(piece.first, piece.second, bytes); })});
          },
          "number"_a, "content"_a, "type"_a)
      .def(
          "mapped",
          [](const PyTars& self, const std::vector<std::filesystem::path>& paths, nb::handle framework) {
            const Kind kind = to_framework(framework).value_or(Kind::numpy);
            const TensorDict model =
                map_dict(self.rows->read({}), [&](const Leaf& leaf) { return converted(leaf, kind); });
            return DataView(std::make_shared<const io::MappedTars>(self.rows, paths, model));
          },
          "paths"_a, "framework"_a.none());
}

}  // namespace batchtree::python
