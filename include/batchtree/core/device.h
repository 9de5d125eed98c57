#pragma once

#include <cstring>
#include <string>
#include <string_view>

namespace batchtree {

/// Where memory lives: a registered backend, and which of its devices.
struct Device {
  Device() = default;
  /// Parses "cpu", or a backend's name with an optional number such as "npu:1". Throws `ArgumentError` for
  /// other text.
  Device(std::string_view text);
  Device(const char* text) : Device(std::string_view(text)) {}

  bool is_cpu() const noexcept { return backend.size() == 3 && std::memcmp(backend.data(), "cpu", 3) == 0; }
  bool operator==(const Device&) const = default;

  std::string backend = "cpu";
  int index = 0;
};

std::string to_string(const Device& device);

}  // namespace batchtree
