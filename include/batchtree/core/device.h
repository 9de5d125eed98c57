#pragma once

#include <cstdint>

namespace batchtree {

enum class DeviceType : std::uint8_t { cpu };

/// Where memory lives, and so which backend works on it.
struct Device {
  DeviceType type = DeviceType::cpu;
  int index = 0;

  bool operator==(const Device&) const = default;
};

}  // namespace batchtree
