#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <string_view>

#include "io/base/bytes.h"

/// The headers of a tar, in the forms of V7, POSIX, GNU and pax.
namespace batchtree::io {

inline constexpr std::int64_t kTarBlock = 512;

/// Gives `count` bytes from `offset`, which are within the file. They stay valid until the next call.
using TarReader = std::function<std::string_view(std::int64_t offset, std::int64_t count)>;

struct TarMember {
  std::string name;
  std::int64_t start = 0;
  std::int64_t size = 0;
  /// A link has no content of its own.
  bool is_link = false;
};

/// Whether these first bytes are those of a tar, gzipped or not.
bool is_tar(const Bytes& head);

/// Visits the files and links in their order, and goes on into a tar that was appended. Refuses one that is
/// damaged or truncated.
void visit_tar(std::int64_t size, const TarReader& read, const std::function<void(const TarMember&)>& visit);

}  // namespace batchtree::io
