#include "io/numpy/npz.h"

#include <fmt/ranges.h>
#include <zip.h>

#include <algorithm>
#include <array>
#include <deque>
#include <exception>
#include <set>

#include "core/text.h"
#include "io/base/arrays.h"
#include "io/base/gzip.h"
#include "io/base/layout.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"

namespace batchtree::io {
namespace {

using Archive = std::unique_ptr<zip_t, void (*)(zip_t*)>;

constexpr std::string_view kMemberSuffix = ".npy";
// What the Finder adds to an archive.
constexpr std::string_view kFinderFolder = "__MACOSX/";
// The layout is in comments, where NumPy does not take it for an array.
constexpr std::string_view kLayoutMark = "batchtree:";
constexpr std::size_t kCommentBytes = UINT16_MAX;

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

/// The members that are arrays, once their sizes are known to be possible and within the limit.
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

Bytes read_member(zip_t* archive, const zip_stat_t& entry) {
  const std::unique_ptr<zip_file_t, int (*)(zip_file_t*)> file(zip_fopen_index(archive, entry.index, 0),
                                                               zip_fclose);
  if (!file) refuse("{}", zip_strerror(archive));
  Bytes bytes = Bytes::allocate(static_cast<std::int64_t>(entry.size));
  std::int64_t done = 0, count = 0;
  constexpr std::int64_t kMostAtOnce = std::int64_t{1} << 30;
  while (done < bytes.size &&
         (count = zip_fread(file.get(), bytes.data + done, std::min(bytes.size - done, kMostAtOnce))) > 0)
    done += count;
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

/// A name that unzipping leaves inside its folder, without the control characters that libzip refuses.
std::string member_name(const Key& key) {
  const std::string name = fmt::to_string(fmt::join(key.parts(), "/"));
  const bool is_safe = ("/" + name).find("/../") == std::string::npos && !name.starts_with('/') &&
                       !name.starts_with(kFinderFolder) &&
                       std::ranges::none_of(name, [](unsigned char letter) {
                         return letter < ' ' || letter == 0x7F || letter == '\\';
                       });
  return is_safe ? name : percent_escaped(name, "/\\");
}

/// Lets `progress` throw, which a C library cannot pass on.
struct ZipProgress {
  void watch(zip_t* archive) {
    const auto report = [](zip_t*, double share, void* state) {
      auto* self = static_cast<ZipProgress*>(state);
      try {
        if (!self->thrown) self->progress(share);
      } catch (...) {
        self->thrown = std::current_exception();
      }
    };
    zip_register_progress_callback_with_state(archive, 0.002, report, nullptr, this);
    zip_register_cancel_callback_with_state(
        archive, [](zip_t*, void* state) { return static_cast<ZipProgress*>(state)->thrown ? 1 : 0; },
        nullptr, this);
  }

  std::function<void(double)> progress;
  std::exception_ptr thrown{};
};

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
    const Document array = in_field(name, [&] { return read_npy(read_member(archive.get(), entry)); });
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
  document.is_array = entries.size() == 1;
  return document;
}

void write_npz(const Document& document, AtomicFile& file, const SaveOptions& options) {
  auto [arrays, layout] = flatten_document(document, {.has_numpy_types = true, .name_of = member_name});
  const std::string comments = std::string(kLayoutMark) + layout;
  if (comments.size() > kCommentBytes * (arrays.size() + 1))
    fail<ArgumentError>("the values that are not arrays are too large for an npz file; save as .safetensors");
  const auto comment = [&](std::size_t number) {
    return std::string_view(comments).substr(std::min(number * kCommentBytes, comments.size()),
                                             kCommentBytes);
  };
  if (arrays.empty()) {
    // libzip removes an archive without members. Such a one is only the record that ends every archive.
    const auto length = static_cast<std::uint16_t>(comments.size());
    file.write(std::string("PK\x05\x06").append(16, '\0'));
    file.write({reinterpret_cast<const char*>(&length), sizeof length});
    file.write(comments);
    return;
  }

  std::deque<std::string> headers;
  ZipProgress progress{options.progress};
  Archive archive(zip_open(file.temporary().c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) fail_to("write", file.path());
  const auto check = [&](bool has_worked) {
    if (progress.thrown) std::rethrow_exception(progress.thrown);
    if (has_worked) return;
    const zip_error_t* error = zip_get_error(archive.get());
    if (zip_error_system_type(error) == ZIP_ET_SYS)
      fail_to("write", file.path(), zip_error_code_system(error));
    fail<ArgumentError>("{}", zip_strerror(archive.get()));
  };
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    NamedArray& array = arrays[i];
    const NpyType type = in_field(array.name, [&] { return NpyType::of(array.tensor, &array.encoding); });
    std::string& header = headers.emplace_back(npy_header(type, array.tensor.shape()));
    array.tensor = npy_elements(array.tensor, type).to(Device()).contiguous();
    const auto pieces =
        std::to_array<zip_buffer_fragment_t>({{reinterpret_cast<zip_uint8_t*>(header.data()), header.size()},
                                              {reinterpret_cast<zip_uint8_t*>(array.tensor.data()),
                                               static_cast<zip_uint64_t>(array.tensor.nbytes())}});
    zip_source_t* source = zip_source_buffer_fragment(archive.get(), pieces.data(), pieces.size(), 0);
    const std::string name = array.name + std::string(kMemberSuffix);
    const bool is_added =
        source != nullptr && zip_file_add(archive.get(), name.c_str(), source, ZIP_FL_ENC_UTF_8) >= 0;
    if (!is_added) zip_source_free(source);
    check(is_added);
    // Level 6 is zlib's default and NumPy's. libzip's own is 9, which takes several times as long.
    check(zip_set_file_compression(archive.get(), i, options.compress ? ZIP_CM_DEFLATE : ZIP_CM_STORE,
                                   options.compress ? 6 : 0) == 0);
    check(zip_file_set_comment(archive.get(), i, comment(i + 1).data(), comment(i + 1).size(), 0) == 0);
  }
  check(zip_set_archive_comment(archive.get(), comment(0).data(), comment(0).size()) == 0);
  if (options.progress) progress.watch(archive.get());
  const bool is_closed = zip_close(archive.get()) == 0;
  if (is_closed) std::ignore = archive.release();
  check(is_closed);
}

}  // namespace batchtree::io
