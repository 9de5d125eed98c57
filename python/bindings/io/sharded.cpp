// Datasets larger than memory.
#include "batchtree/io/sharded.h"

#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/pair.h>
#include <nanobind/stl/string.h>

#include "bindings/arrays/times.h"
#include "bindings/base/bindings.h"
#include "bindings/io/files.h"
#include "bindings/loader/data_view.h"
#include "dict/walks.h"
#include "io/sharded/shard_reader.h"

namespace batchtree::python {

void bind_sharded(nb::module_& module) {
  nb::class_<DatasetWriter>(module, "DatasetWriter")
      .def(
          "__init__",
          [](DatasetWriter* self, const std::filesystem::path& folder, std::int64_t shard_bytes,
             const Metadata& metadata) { new (self) DatasetWriter(folder, {shard_bytes, metadata}); },
          "folder"_a, "shard_bytes"_a, "metadata"_a)
      .def(
          "append",
          [](DatasetWriter& self, const PyDict& batch) {
            const TensorDict rows = with_context("DatasetWriter", [&] { return plain_dict(batch.dict); });
            const WithoutGil unlocked;
            self.append(rows);
          },
          "batch"_a)
      .def("close", &DatasetWriter::close, nb::call_guard<WithoutGil>())
      .def("abort", &DatasetWriter::abort, nb::call_guard<WithoutGil>());
  module.attr("shard_bytes") = WriterOptions().shard_bytes;

  nb::class_<ShardedDataset>(module, "ShardedDataset")
      .def("__len__", &ShardedDataset::length)
      .def("shard_count", [](const ShardedDataset& self) { return self.shards().size(); })
      .def("metadata", &ShardedDataset::metadata)
      .def(
          "shard",
          [](const ShardedDataset& self, std::int64_t number, nb::handle type) {
            return wrap(type, {with_times(self.shards()[resolve_index(number, std::ssize(self.shards()))])});
          },
          "number"_a, "type"_a)
      .def("view", [](const ShardedDataset& self) { return DataView(self); })
      .def(
          "select",
          [](const ShardedDataset& self, nb::handle name) {
            const Key key = required_key(name);
            std::vector<TensorDict> shards;
            for (const TensorDict& shard : self.shards())
              shards.push_back(TensorDict({{key, shard.get(key)}}, shard.batch_shape()));
            return ShardedDataset(std::move(shards));
          },
          "key"_a)
      .def(
          "gather",
          [](const ShardedDataset& self, nb::handle rows, nb::handle type, nb::handle framework) {
            const std::vector<std::int64_t> indices = to_row_list(rows);
            return wrap(type, {with_times(without_gil([&] { return self.gather(indices); })),
                               to_framework(framework)});
          },
          "rows"_a, "type"_a, "framework"_a.none());
  module.def(
      "open_shards",
      [](const std::filesystem::path& folder, nb::handle access, bool verify, nb::handle framework) {
        const Kind kind = to_framework(framework).value_or(Kind::numpy);
        const io::Access way = to_access(access);
        io::OpenedShards opened = without_gil([&] { return io::open_shards(folder, way, verify); });
        for (TensorDict& shard : opened.shards)
          shard = map_dict(shard, [&](const Leaf& leaf) { return converted(leaf, kind); });
        ShardedDataset dataset = io::reading(
            folder, [&] { return ShardedDataset(std::move(opened.shards), opened.manifest.metadata); });
        return std::pair(std::move(dataset), opened.manifest.crc32);
      },
      "folder"_a, "access"_a, "verify"_a, "framework"_a.none());
}

}  // namespace batchtree::python
