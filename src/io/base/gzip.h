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

/// Refuses a size past `kMaxDecompressedBytes`.
void check_decompressed_size(std::int64_t size);

/// What `compressed` holds. `size_of(head)` gives its size as far as its start tells, or else how much of it
/// would tell more. So nothing is inflated that a header has not announced, and checked sizes only.
Bytes gunzip(const Bytes& compressed, const std::function<std::int64_t(const Bytes& head)>& size_of);

/// For content that does not announce its size. It is inflated twice, first to count it.
Bytes gunzip_all(const Bytes& compressed);

/// The first `count` bytes of what the start of a gzipped file holds, or nothing if it does not have them.
std::string gunzip_start(const Bytes& head, std::int64_t count);

}  // namespace batchtree::io
