#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <string>

namespace batchtree {

inline constexpr std::int64_t kLargestWholeFile = std::int64_t{1} << 30;

/// Reads a file into the memory that `make_room` gives for its size. Throws `FileError`, or `FileFormatError`
/// if the file is too large or is not a regular file.
void read_whole_file(const std::string& path,
                     const std::function<std::byte*(std::int64_t nbytes)>& make_room);

}  // namespace batchtree
