#include "io/sharded/shard_folder.h"

#include <algorithm>
#include <set>

#include "io/base/json.h"
#include "io/base/new_file.h"
#include "io/memmap/level.h"
#include "io/safetensors/safetensors.h"
#include "io/sharded/shard_reader.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kOldManifestFile = "old-manifest.json";

std::string shard_name(const std::string& writer, std::size_t number) {
  return fmt::format("shard-{}-{:05}.safetensors", writer, number);
}

bool is_shard_name(const std::string& name) {
  const std::string model = shard_name(std::string(16, '0'), 0);
  return std::ranges::equal(name, model, [](unsigned char letter, unsigned char wanted) {
    return wanted == '0' ? std::isxdigit(letter) != 0 : letter == wanted;
  });
}

/// Removes the shards that a writer's two manifests list and the folder's does not. They are the old ones if
/// that writer committed, and its own if it did not.
void remove_unused_shards(const fs::path& folder, const fs::path& hidden) noexcept {
  for (const std::string_view list : {kManifestFile, kOldManifestFile}) {
    try {
      if (!fs::exists(hidden / list)) continue;
      std::set<std::string> unused;
      for (const ShardEntry& shard : read_manifest(hidden / list).shards) unused.insert(shard.file);
      if (fs::exists(folder / kManifestFile)) {
        for (const ShardEntry& shard : read_manifest(folder / kManifestFile).shards) unused.erase(shard.file);
      }
      // A manifest that someone wrote by hand may list their own files.
      for (const std::string& name : unused) {
        if (is_shard_name(name)) unlink((folder / name).c_str());
      }
    } catch (const std::exception&) {
      // A list that was cut short belongs to a writer that had not yet moved anything.
      continue;
    }
  }
}

}  // namespace

ShardFolder::ShardFolder(const fs::path& folder, const Metadata& metadata)
    : staging_(folder, "shards", Staging::IfTaken::fail), manifest_{.metadata = metadata} {
  // A manifest that cannot be read may be another program's or a later release's, and must not be replaced.
  if (fs::exists(folder / kManifestFile)) {
    read_manifest(folder / kManifestFile);
  } else if (has_saved_dict(folder)) {
    fail<ArgumentError>("{:?} is a memmap folder, which a sharded dataset would hide", folder.string());
  }
  for (const fs::path& left : staging_.abandoned()) {
    remove_unused_shards(folder, left);
    std::error_code ignored;
    fs::remove_all(left, ignored);
  }
}

ShardFolder::~ShardFolder() {
  if (is_in_its_process()) remove_unused_shards(staging_.folder(), staging_.path());
}

void ShardFolder::add_shard(const TensorDict& rows) {
  if (std::ssize(manifest_.shards) == kMaxShards)
    fail<ArgumentError>("a dataset has at most {} shards; raise shard_bytes", kMaxShards);
  ShardEntry entry{shard_name(staging_.name(), manifest_.shards.size()), rows.length()};
  NewFile file(staging_.path() / entry.file, staging_.folder() / entry.file);
  write_safetensors(Document::of_rows(rows), [&](std::string_view bytes) {
    file.write(bytes);
    entry.add(bytes);
  });
  file.sync();
  check_loads([&] { open_shard(staging_.path() / entry.file, entry, Access::streamed); });
  manifest_.shards.push_back(std::move(entry));
}

void ShardFolder::commit() {
  const fs::path &folder = staging_.folder(), &hidden = staging_.path();
  const fs::path target = folder / kManifestFile;
  write_new_file(hidden / kManifestFile, target, manifest_text(manifest_));
  check_loads([&] { read_manifest(hidden / kManifestFile); });
  if (fs::exists(target)) {
    read_manifest(target);
    write_new_file(hidden / kOldManifestFile, target, header_file(target));
  }
  without_abandoning([&] {
    for (const ShardEntry& shard : manifest_.shards) move_file(hidden / shard.file, folder / shard.file);
    sync_to_disk(folder);
    move_file(hidden / kManifestFile, target);
    sync_to_disk(folder);
  });
}

}  // namespace batchtree::io
