// The files of a sharded dataset one at a time, as Python fetches them. Errors give `name` for the path.
#include <nanobind/stl/filesystem.h>
#include <nanobind/stl/map.h>
#include <nanobind/stl/string.h>

#include "bindings/arrays/times.h"
#include "bindings/base/bindings.h"
#include "bindings/io/files.h"
#include "io/sharded/shard_reader.h"

namespace batchtree::python {

void bind_remote_shards(nb::module_& module) {
  module.def(
      "parse_manifest",
      [](const std::string& name, const nb::bytes& text) {
        const io::Manifest manifest =
            io::reading(name, [&] { return io::parse_manifest({text.c_str(), text.size()}); });
        nb::list shards;
        for (const io::ShardEntry& entry : manifest.shards)
          shards.append(nb::make_tuple(entry.file, entry.rows, entry.bytes, entry.crc32));
        return nb::make_tuple(shards, manifest.metadata);
      },
      "name"_a, "text"_a);
  module.def(
      "open_shard",
      [](const std::string& name, const std::filesystem::path& path, std::int64_t rows, std::int64_t bytes,
         nb::handle type) {
        const auto open = [&](io::Access access) { return io::open_shard(path, {"", rows, bytes}, access); };
        const TensorDict shard = without_gil([&] {
          return io::reading(name, [&] { return io::within_memory_limits(io::Access::private_map, open); });
        });
        return wrap(type, {with_times(shard)});
      },
      "name"_a, "path"_a, "rows"_a, "bytes"_a, "type"_a);
  module.def(
      "verify_shard",
      [](const std::string& name, const std::filesystem::path& path, std::uint32_t crc32) {
        io::reading(name, [&] { io::verify_shard(path, {.file = "", .crc32 = crc32}); });
      },
      "name"_a, "path"_a, "crc32"_a, nb::call_guard<WithoutGil>());
}

}  // namespace batchtree::python
