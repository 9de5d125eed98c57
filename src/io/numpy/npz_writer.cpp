#include <fmt/ranges.h>

#include <algorithm>
#include <deque>
#include <exception>

#include "io/base/arrays.h"
#include "io/base/layout.h"
#include "io/base/mappings.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"
#include "io/numpy/npz.h"
#include "io/numpy/zip_archive.h"

namespace batchtree::io {
namespace {

// A zip archive limits a member's name, and a comment, to this size.
constexpr std::size_t kZipTextBytes = UINT16_MAX;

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

/// What the members of an archive share while libzip pulls their bytes.
struct Pulling {
  Sink report;
  /// An exception waits here, since it cannot unwind through a C library.
  std::exception_ptr thrown{};
};

/// An npy file that is made a chunk at a time.
class MemberSource {
 public:
  MemberSource(const NamedArray& array, Pulling& pulling)
      : tensor_(array.tensor),
        type_(NpyType::of(array.tensor, &array.encoding)),
        header_(npy_header(type_, array.tensor.shape())),
        pulling_(pulling) {}

  std::int64_t size() const { return std::ssize(header_) + element_count({tensor_.numel(), type_.size}); }

  static zip_int64_t answer(void* state, void* data, zip_uint64_t length, zip_source_cmd_t command) {
    auto& self = *static_cast<MemberSource*>(state);
    try {
      switch (command) {
        case ZIP_SOURCE_OPEN: self.open(); return 0;
        case ZIP_SOURCE_READ: return self.read(static_cast<char*>(data), length);
        case ZIP_SOURCE_STAT: return self.describe_in(*static_cast<zip_stat_t*>(data));
        case ZIP_SOURCE_SUPPORTS: return ZIP_SOURCE_SUPPORTS_READABLE;
        case ZIP_SOURCE_ERROR: {
          const zip_error_t error{ZIP_ER_INTERNAL, 0, nullptr};
          return zip_error_to_data(&error, data, length);
        }
        default: return 0;
      }
    } catch (...) {
      self.pulling_.thrown = std::current_exception();
      return -1;
    }
  }

 private:
  void open() {
    chunks_ = chunks_of(npy_elements(tensor_, type_));
    std::ranges::reverse(chunks_);
    unread_ = header_;
  }

  zip_int64_t describe_in(zip_stat_t& status) const {
    zip_stat_init(&status);
    status.size = size();
    status.valid |= ZIP_STAT_SIZE;
    return sizeof status;
  }

  zip_int64_t read(char* out, std::size_t room) {
    if (unread_.empty()) {
      chunk_ = Tensor();
      if (chunks_.empty()) return 0;
      chunk_ = as_stored(chunks_.back());
      chunks_.pop_back();
      unread_ = bytes_of(chunk_);
      passed_over(chunk_.nbytes());
    }
    const std::size_t count = unread_.copy(out, room);
    unread_.remove_prefix(count);
    if (unread_.empty()) pulling_.report(chunk_.defined() ? bytes_of(chunk_) : header_);
    return static_cast<zip_int64_t>(count);
  }

  Tensor tensor_;
  NpyType type_;
  std::string header_;
  Pulling& pulling_;
  /// The chunks that are still to come, with the next one last.
  std::vector<Tensor> chunks_;
  Tensor chunk_;
  std::string_view unread_;
};

/// Reading the archive back would take as long as writing it, so this makes a reader's checks on its parts
/// instead.
void check_loadable(const Flattened& flattened, std::int64_t size, bool compresses) {
  if (kLayoutMark.size() + flattened.layout.size() > kZipTextBytes * (flattened.arrays.size() + 1))
    fail<ArgumentError>("the values that are not arrays are too large for an npz file; save as .safetensors");
  if (compresses && size > kMaxDecompressedBytes) {
    fail<ArgumentError>("a compressed npz file may hold {} GiB, and the arrays take {} bytes",
                        kMaxDecompressedBytes >> 30, size);
  }
  for (const NamedArray& array : flattened.arrays) {
    if (array.name.size() + kMemberSuffix.size() > kZipTextBytes) {
      fail<ArgumentError>(
          "the key that begins {:?} has {} bytes, too many for an npz file; save as .safetensors",
          array.name.substr(0, 20), array.name.size());
    }
  }
  check_loads([&] { restore_document(flattened.arrays, flattened.layout); });
}

}  // namespace

void write_npz(const Document& document, AtomicFile& file, const SaveOptions& options) {
  const Flattened flattened = flatten_document(document, {.has_numpy_types = true, .name_of = member_name});
  const std::vector<NamedArray>& arrays = flattened.arrays;
  Pulling pulling;
  std::deque<MemberSource> members;
  std::int64_t size = 0;
  for (const NamedArray& array : arrays)
    size = in_field(array.name,
                    [&] { return element_count({size + members.emplace_back(array, pulling).size()}); });
  check_loadable(flattened, size, options.compress);
  pulling.report = reporting([](std::string_view) {}, size, options.progress);

  const std::string comments = std::string(kLayoutMark) + flattened.layout;
  const auto comment = [&](std::size_t number) {
    return std::string_view(comments).substr(std::min(number * kZipTextBytes, comments.size()),
                                             kZipTextBytes);
  };
  if (arrays.empty()) {
    // libzip removes an archive without members, so this writes one directly. It is only the record that ends
    // every archive.
    const auto length = static_cast<std::uint16_t>(comments.size());
    file.write(std::string("PK\x05\x06").append(16, '\0'));
    file.write({reinterpret_cast<const char*>(&length), sizeof length});
    file.write(comments);
    return;
  }

  Archive archive(zip_open(file.temporary().c_str(), ZIP_CREATE | ZIP_TRUNCATE, nullptr), zip_discard);
  if (!archive) fail_to("write", file.path());
  const auto check = [&](bool has_worked) {
    if (pulling.thrown) std::rethrow_exception(pulling.thrown);
    if (has_worked) return;
    const zip_error_t* error = zip_get_error(archive.get());
    if (zip_error_system_type(error) == ZIP_ET_SYS)
      fail_to("write", file.path(), zip_error_code_system(error));
    fail<ArgumentError>("{}", zip_strerror(archive.get()));
  };
  for (std::size_t i = 0; i < arrays.size(); ++i) {
    zip_source_t* source = zip_source_function(archive.get(), &MemberSource::answer, &members[i]);
    const std::string name = arrays[i].name + std::string(kMemberSuffix);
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
  const bool is_closed = zip_close(archive.get()) == 0;
  if (is_closed) std::ignore = archive.release();
  check(is_closed);
}

}  // namespace batchtree::io
