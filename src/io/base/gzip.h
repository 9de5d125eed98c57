#pragma once

#include <cstdint>
#include <functional>
#include <string>

#include "io/base/bytes.h"

namespace batchtree::io {

/// No deflate stream expands by more than this.
inline constexpr std::int64_t kMaxExpansion = 1032;

inline constexpr std::string_view kGzipSignature = "\x1f\x8b\x08";

inline bool is_gzip(const Bytes& content) { return content.text().starts_with(kGzipSignature); }

/// Refuses a file that begins with `head` if it is compressed in a way that the library cannot undo.
void refuse_other_compression(std::string_view head);

/// Refuses a size past `kMaxDecompressedBytes`.
void check_decompressed_size(std::int64_t size);

/// Decompresses `compressed`. `size_of(head)` returns the content's size if its start tells that, and
/// otherwise how long a start it needs. So only what a header has announced is inflated, and only after its
/// size is checked.
Bytes gunzip(const Bytes& compressed, const std::function<std::int64_t(const Bytes& head)>& size_of);

/// Decompresses content that does not announce its size. It is inflated twice, first to count it.
Bytes gunzip_all(const Bytes& compressed);

/// Decompresses the first `count` bytes from the start of a gzipped file. The result is empty if `head` does
/// not hold that many.
std::string gunzip_start(const Bytes& head, std::int64_t count);

}  // namespace batchtree::io
