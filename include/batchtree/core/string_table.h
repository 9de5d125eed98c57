#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

namespace batchtree {

/// The text of a string tensor, as offsets into bytes. An element is the number of an entry, so views and
/// gathers move numbers and share the table. Entry 0 is the empty string.
class StringTable {
 public:
  std::int64_t size() const noexcept { return static_cast<std::int64_t>(offsets_.size()) - 1; }

  /// Returns the text of an entry. Throws `std::out_of_range` if there is no such entry.
  std::string_view at(std::int64_t entry) const {
    const std::size_t begin = offsets_.at(entry);
    return std::string_view(bytes_).substr(begin, offsets_.at(entry + 1) - begin);
  }

  std::int64_t add(std::string_view text) {
    bytes_.append(text);
    offsets_.push_back(bytes_.size());
    return size() - 1;
  }

 private:
  std::vector<std::size_t> offsets_{0, 0};
  std::string bytes_;
};

}  // namespace batchtree
