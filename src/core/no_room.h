#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace batchtree {

/// A `std::bad_alloc` that says what the memory was for.
class NoRoom : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit NoRoom(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  // Unlike a string, it can be copied without throwing.
  std::runtime_error message_;
};

}  // namespace batchtree
