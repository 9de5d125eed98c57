#include "io/sharded/manifest.h"

#include <zlib.h>

#include <unordered_set>

#include "batchtree/io/files.h"
#include "io/base/bytes.h"
#include "io/base/json.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kManifestFormat = "batchtree-dataset";

ShardEntry parse_shard_entry(const Json& entry) {
  const std::string& file = as_text(member(entry, "file"), "a shard's file");
  if (file.empty() || file == "." || file == ".." ||
      file.find_first_of(std::string_view("/\\\0", 3)) != file.npos)
    refuse("shard {:?} is not a file inside the folder", file);
  const std::int64_t crc = as_count(member(entry, "crc32"), "a checksum");
  if (crc > UINT32_MAX) refuse("the checksum of shard {:?} has more than 32 bits", file);
  return {file, as_count(member(entry, "rows"), "a shard's rows"),
          as_count(member(entry, "bytes"), "a shard's size"), static_cast<std::uint32_t>(crc)};
}

}  // namespace

Manifest parse_manifest(std::string_view text) {
  const Json parsed = parse_object(text, "content").value;
  if (member(parsed, "format") != kManifestFormat) refuse("it is not the manifest of a batchtree dataset");
  check_version(member(parsed, "version"), kManifestVersion);
  const Json::array_t& shards = as_list(member(parsed, "shards"), "the shards");
  if (shards.empty() || shards.size() > kMaxShards)
    refuse("it lists {} shards, and the limits are 1 and {}", shards.size(), kMaxShards);
  Manifest manifest;
  manifest.crc32 = crc32_z(0, reinterpret_cast<const Bytef*>(text.data()), text.size());
  std::unordered_set<std::string> files;
  std::int64_t rows_left = as_count(member(parsed, "rows"), "the rows");
  for (const Json& shard : shards) {
    const ShardEntry& entry = manifest.shards.emplace_back(parse_shard_entry(shard));
    if (!files.insert(entry.file).second) refuse("it lists shard {:?} twice", entry.file);
    rows_left -= entry.rows;
    if (rows_left < 0) break;
  }
  if (rows_left != 0) refuse("the rows of its shards do not add up to its own count");
  const Json& metadata = member(parsed, "metadata");
  if (!metadata.is_null() && !metadata.is_object()) refuse("its metadata is not an object");
  for (const auto& item : metadata.items()) manifest.metadata[item.key()] = as_text(item.value(), "metadata");
  return manifest;
}

void ShardEntry::add(std::string_view content) {
  bytes += std::ssize(content);
  crc32 = crc32_z(crc32, reinterpret_cast<const Bytef*>(content.data()), content.size());
}

std::string manifest_text(const Manifest& manifest) {
  Json shards = Json::array();
  std::int64_t rows = 0;
  for (const ShardEntry& entry : manifest.shards) {
    shards.push_back(
        {{"file", entry.file}, {"rows", entry.rows}, {"bytes", entry.bytes}, {"crc32", entry.crc32}});
    rows += entry.rows;
  }
  std::string text = to_text({{"format", kManifestFormat},
                              {"version", kManifestVersion},
                              {"rows", rows},
                              {"shards", shards},
                              {"metadata", manifest.metadata}}) +
                     "\n";
  if (std::ssize(text) > kMaxHeaderBytes)
    fail<ArgumentError>("the manifest would have {} bytes, and the limit is {}", text.size(),
                        kMaxHeaderBytes);
  return text;
}

bool has_manifest(const fs::path& folder) {
  const fs::path path = folder / kManifestFile;
  return fs::is_regular_file(path) &&
         file_bytes(path, Access::read_only).text().substr(0, 100).find(kManifestFormat) != std::string::npos;
}

Manifest read_manifest(const fs::path& path) {
  return reading(path, [&] { return parse_manifest(header_file(path)); });
}

}  // namespace batchtree::io
