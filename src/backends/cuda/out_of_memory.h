#pragma once

#include <new>
#include <stdexcept>
#include <string>

namespace batchtree::cuda {

/// A GPU has no room, or the host can pin no more.
class OutOfMemory final : public std::bad_alloc {
 public:
  // NOLINTNEXTLINE(bugprone-throw-keyword-missing)
  explicit OutOfMemory(const std::string& message) : message_(message) {}
  const char* what() const noexcept override { return message_.what(); }

 private:
  // Unlike a string, it can be copied without throwing.
  std::runtime_error message_;
};

}  // namespace batchtree::cuda
