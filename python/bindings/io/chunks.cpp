// Formats of chunks that are written in Python.
#include "batchtree/loader/chunks.h"

#include <nanobind/stl/optional.h>

#include "bindings/arrays/times.h"
#include "bindings/base/bindings.h"
#include "bindings/base/gil.h"
#include "bindings/io/files.h"
#include "bindings/loader/data_view.h"
#include "dict/walks.h"
#include "io/base/mappings.h"
#include "loader/batch_rows.h"

namespace batchtree::python {
namespace {

/// Calls a `batchtree._io.chunks.Chunks`.
class PyChunks final : public Chunks {
 public:
  PyChunks(nb::handle format, Kind kind) : format_(hold(format)), kind_(kind) {}

  std::vector<ChunkInfo> list() const override {
    return with_gil([&] {
      std::vector<ChunkInfo> infos;
      for (const nb::handle chunk : nb::getattr(held(format_), "chunks"))
        infos.push_back(
            {to_int64(nb::object(chunk[0])), to_int64(nb::object(chunk[1])), to_int64(nb::object(chunk[2]))});
      return infos;
    });
  }

  TensorDict read(std::int64_t chunk) const override {
    return with_gil([&] { return rows_in(call_out(method("native_rows"), nb::int_(chunk))); });
  }

  TensorDict no_rows() const override {
    return with_gil([&] { return rows_in(call_out(method("native_rows"), nb::none())); });
  }

  bool is_mapped(const Tensor& values) const override {
    return values.numel() > 0 && io::place_of(values.data(), 1).has_value();
  }

  std::string name(std::int64_t chunk) const override {
    return with_gil([&] { return std::string(text_of(call_out(method("name"), nb::int_(chunk)))); });
  }

 private:
  nb::object method(const char* name) const { return nb::getattr(held(format_), name); }

  TensorDict rows_in(nb::handle given) const {
    return map_dict(plain_dict(nb::cast<const PyDict&>(given).dict),
                    [&](const Leaf& leaf) { return converted(leaf, kind_); });
  }

  std::shared_ptr<void> format_;
  Kind kind_;
};

}  // namespace

void bind_chunks(nb::module_& module) {
  module.attr("cache_bytes") = ChunkOptions().cache_bytes;
  module.def(
      "chunked_view",
      [](nb::handle format, std::optional<std::int64_t> cache_bytes, nb::handle framework) {
        const auto chunks =
            std::make_shared<const PyChunks>(format, to_framework(framework).value_or(Kind::numpy));
        return DataView(ChunkedDataset(chunks, {cache_bytes.value_or(ChunkOptions().cache_bytes)}));
      },
      "format"_a, "cache_bytes"_a.none(), "framework"_a.none());
  module.def(
      "gather_rows",
      [](const DataView& view, nb::handle rows, nb::handle type, nb::handle framework) {
        const Source source(view);
        std::vector<std::int64_t> indices = to_row_list(rows);
        const std::optional<Kind> kind = to_framework(framework);
        const TensorDict copy = without_gil([&] { return copy_of_rows(source, std::move(indices)); });
        const auto as_wanted = [&](const Leaf& leaf) { return converted(leaf, kind.value_or(Kind::numpy)); };
        return wrap(type, {with_times(map_dict(copy, as_wanted)), kind});
      },
      "view"_a, "rows"_a, "type"_a, "framework"_a.none());
}

}  // namespace batchtree::python
