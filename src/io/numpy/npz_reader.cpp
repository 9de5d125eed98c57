#include <algorithm>
#include <set>

#include "core/text.h"
#include "io/base/gzip.h"
#include "io/base/layout.h"
#include "io/base/mappings.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/numpy/zip_archive.h"

namespace batchtree::io {
namespace {

Archive open_archive(const Bytes& content) {
  zip_error_t error;
  zip_error_init(&error);
  const std::unique_ptr<zip_error_t, void (*)(zip_error_t*)> cleanup(&error, zip_error_fini);
  zip_source_t* source = zip_source_buffer_create(content.data, content.size, 0, &error);
  zip_t* archive = source == nullptr ? nullptr : zip_open_from_source(source, ZIP_RDONLY, &error);
  if (archive == nullptr) {
    zip_source_free(source);
    refuse("its zip directory is truncated or corrupt: {}", zip_error_strerror(&error));
  }
  return {archive, zip_discard};
}

/// Lists the members that are arrays, after checking that their sizes are possible and within the limit.
std::vector<zip_stat_t> array_members(zip_t* archive, std::int64_t file_size) {
  std::vector<zip_stat_t> members;
  std::uint64_t unclaimed = file_size;
  std::int64_t decompressed = 0;
  const std::int64_t count = zip_get_num_entries(archive, 0);
  for (std::int64_t index = 0; index < count; ++index) {
    zip_stat_t entry;
    if (zip_stat_index(archive, index, 0, &entry) != 0) refuse("{}", zip_strerror(archive));
    const std::string_view name = entry.name;
    if (name.ends_with("data.pkl")) refuse("it is a pickle from torch.save, and nothing is unpickled");
    if (!to_lower(name).ends_with(kMemberSuffix) || name.starts_with(kFinderFolder)) continue;
    if (entry.comp_size > unclaimed) refuse("member {:?} overlaps another or is out of range", name);
    unclaimed -= entry.comp_size;
    if (entry.comp_method != ZIP_CM_STORE)
      check_decompressed_size(decompressed +=
                              static_cast<std::int64_t>(std::min<std::uint64_t>(entry.size, INT64_MAX / 2)));
    if (entry.comp_method == ZIP_CM_STORE
            ? entry.size != entry.comp_size
            : entry.comp_method == ZIP_CM_DEFLATE && entry.size / kMaxExpansion > entry.comp_size) {
      refuse("the {} bytes of member {:?} cannot hold the {} that it claims", entry.comp_size, name,
             entry.size);
    }
    members.push_back(entry);
  }
  if (members.empty() && count > 0) refuse("it is a zip archive without npy files");
  return members;
}

Bytes read_member(zip_t* archive, const zip_stat_t& entry, const Bytes& content) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry.index, 0),
                                                               zip_fclose);
  if (!file) refuse("{}", zip_strerror(archive));
  Bytes bytes = content.room_for(static_cast<std::int64_t>(entry.size));
  std::int64_t done = 0, count = 0;
  while (done < bytes.size &&
         (count = zip_fread(file.get(), bytes.data + done, std::min(bytes.size - done, kChunkBytes))) > 0) {
    done += count;
    passed_over(count);
  }
  // Reading on makes libzip compare the checksum.
  std::byte extra{};
  if (count >= 0 && done == bytes.size) count = zip_fread(file.get(), &extra, 1);
  if (count < 0) refuse("it is corrupt: {}", zip_file_strerror(file.get()));
  if (count > 0 || done < bytes.size) refuse("it does not have the size that the archive says");
  return bytes;
}

std::string comments_of(zip_t* archive, const std::vector<zip_stat_t>& members) {
  int length = 0;
  const char* comment = zip_get_archive_comment(archive, &length, ZIP_FL_ENC_RAW);
  std::string text(comment, comment + length);
  for (const zip_stat_t& entry : members) {
    zip_uint32_t more = 0;
    comment = zip_file_get_comment(archive, entry.index, &more, ZIP_FL_ENC_RAW);
    text.append(comment, comment + more);
  }
  return text;
}

}  // namespace

Document read_npz(const Bytes& content) {
  const Archive archive = open_archive(content);
  const std::vector<zip_stat_t> members = array_members(archive.get(), content.size);
  const std::string comments = comments_of(archive.get(), members);
  const bool has_layout = comments.starts_with(kLayoutMark);
  Document document;
  Entries entries;
  std::vector<NamedArray> arrays;
  std::set<std::string> names;
  for (const zip_stat_t& entry : members) {
    const std::string name(entry.name, std::strlen(entry.name) - kMemberSuffix.size());
    if (!names.insert(name).second) refuse("it has member {:?} twice", std::string_view(entry.name));
    const Bytes bytes = in_field(name, [&] { return read_member(archive.get(), entry, content); });
    if (const std::string cause = in_field(name, [&] { return unsupported_npy_type(bytes); });
        !cause.empty() && !has_layout && document.warnings.size() + 1 < members.size()) {
      document.warnings.push_back(fmt::format("member {:?} is left out: {}", name, cause));
      continue;
    }
    const Document array = in_field(name, [&] { return read_npy(bytes); });
    if (has_layout) {
      arrays.push_back({name, array.dict.at("data")});
      continue;
    }
    entries.emplace_back(name, array.is_array ? array.dict.values()[0] : array.dict);
    for (const auto& [key, encoding] : array.encodings) {
      std::vector<std::string> parts{name};
      if (!array.is_array) parts.insert(parts.end(), key.parts().begin(), key.parts().end());
      document.encodings[Key(std::move(parts))] = encoding;
    }
  }
  if (has_layout)
    return restore_document(std::move(arrays), std::string_view(comments).substr(kLayoutMark.size()));
  document.dict = dict_of_entries(entries);
  document.is_array = members.size() == 1;
  return document;
}

}  // namespace batchtree::io
