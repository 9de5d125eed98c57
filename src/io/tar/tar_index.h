#pragma once

#include <cstdint>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/dtype.h"
#include "batchtree/core/shape.h"
#include "io/tar/tar_members.h"

/// Where the rows of one tar are.
namespace batchtree::io {

enum class MemberKind : std::uint8_t { bytes, integer, text, array };

/// The kind depends on the last part of an extension such as "depth.npy".
MemberKind member_kind(std::string_view extension);

struct TarSpan {
  /// The start is negative if the row has no such member.
  std::int64_t start = -1;
  std::int64_t size = 0;
};

/// What some npy members have in common.
struct ArrayRows {
  /// Merges in the members of `other`. If they do not fit, the problem calls them `name`.
  void add(const ArrayRows& other, std::string_view name);

  /// The dtype is absent until there is a member.
  std::optional<DType> dtype{};
  Shape shape{};
  /// Whether the members differ in their first size.
  bool is_ragged = false;
  /// Why the members cannot form a field. This is an error only if the field is asked for.
  std::string problem{};
};

struct TarField {
  /// The extension is in lower case.
  std::string extension;
  /// There is one span for each row.
  std::vector<TarSpan> spans{};
  ArrayRows arrays{};
};

/// Some consecutive rows, and the bytes of the tar that hold their members.
struct TarPiece {
  std::int64_t first_row = 0;
  std::int64_t rows = 0;
  std::int64_t start = 0;
  std::int64_t end = 0;
};

struct TarIndex {
  std::int64_t rows() const { return std::ssize(stem_ends); }
  std::string_view stem(std::int64_t row) const;

  /// The size of the tar once it is decompressed.
  std::int64_t size = 0;
  bool is_gzipped = false;
  /// The stems of all the rows, one after another.
  std::string stems{};
  std::vector<std::int64_t> stem_ends{};
  std::vector<TarField> fields{};
  /// Strays are links, and members that are like no other. Hidden files are not counted.
  std::int64_t stray_count = 0;
  std::string first_stray{};
};

TarIndex index_tar(std::int64_t size, const TarReader& read);
/// The content must not be gzipped.
TarIndex index_tar(const Bytes& content);
/// It reads little more than the headers, unless the file is gzipped.
TarIndex index_tar_file(const fs::path& path);

/// Gives at least `count` bytes from `offset`.
using TarFetcher = std::function<std::string(std::int64_t offset, std::int64_t count)>;
/// Fetches only the headers, in about one call for each large member. Returns nothing if the tar is gzipped,
/// or if its members are so small that it is better fetched whole.
std::optional<TarIndex> index_distant_tar(std::int64_t size, const TarFetcher& fetch);

/// These store an index in a cache. The cache must keep versions apart and check the bytes itself.
inline constexpr int kTarIndexVersion = 1;
std::string tar_index_bytes(const TarIndex& index);
TarIndex parse_tar_index(std::string_view bytes);

}  // namespace batchtree::io
