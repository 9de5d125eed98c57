#pragma once

#include <cstdint>
#include <span>

namespace batchtree::cpu {

/// `count` values from 0 to 1, and the place for their result, which does not overlap them.
struct FloatPlane {
  const float* from;
  float* to;
  std::int64_t count;
};

/// The loops that recolour and filter float32, with torchvision's arithmetic for tensors.
struct FloatColorLoops {
  void (*solarize)(FloatPlane plane, float threshold);
  void (*posterize)(FloatPlane plane, float levels);
  void (*autocontrast)(FloatPlane plane);
  /// Converts three consecutive colour planes of `count` values to one grey plane.
  void (*gray)(FloatPlane planes);
  void (*sharpen)(FloatPlane plane, std::int64_t width, double factor);
  /// These scale as `ToDtype` does, and also clamp.
  void (*to_bytes)(const float* from, std::uint8_t* to, std::int64_t count);
  void (*from_bytes)(const std::uint8_t* from, float* to, std::int64_t count);
  /// These add up the lines in order, each times its weight. Bytes are rounded to the nearest.
  void (*weigh)(std::span<const float* const> lines, const float* weights, float* to, std::int64_t count);
  void (*weigh_to_bytes)(std::span<const float* const> lines, const float* weights, std::uint8_t* to,
                         std::int64_t count);
};

const FloatColorLoops& select_float_color();

}  // namespace batchtree::cpu
