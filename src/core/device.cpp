#include "batchtree/core/device.h"

#include <charconv>

#include "core/fail.h"

namespace batchtree {

Device::Device(std::string_view text) : backend(text.substr(0, text.find(':'))) {
  if (backend.size() == text.size()) return;
  const char* end = text.data() + text.size();
  const auto [stop, error] = std::from_chars(text.data() + backend.size() + 1, end, index);
  if (error != std::errc() || stop != end || index < 0) {
    fail<ArgumentError>(R"(device {:?} is not of the form "name" or "name:0")", text);
  }
}

std::string to_string(const Device& device) {
  return device.index == 0 ? device.backend : fmt::format("{}:{}", device.backend, device.index);
}

}  // namespace batchtree
