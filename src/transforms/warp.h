#pragma once

#include <array>
#include <optional>
#include <string_view>
#include <vector>

#include "transforms/interpolation.h"
#include "transforms/lazy_row.h"

/// torchvision's `affine` and `rotate` with given parameters. Angles are in degrees, and pairs are (x, y) in
/// pixels from the top left corner.
namespace batchtree::transforms {

struct Affine {
  /// The angle is clockwise.
  double angle = 0;
  std::array<double, 2> translate{};
  double scale = 1;
  std::array<double, 2> shear{};
  std::optional<std::array<double, 2>> center{};
};

struct Rotation {
  /// The angle is counter-clockwise.
  double angle = 0;
  bool expand = false;
  std::optional<std::array<double, 2>> center{};
};

struct Sampling {
  Interpolation interpolation = Interpolation::nearest;
  /// Holds one value, one for each channel, or none, which stands for torchvision's None.
  std::vector<double> fill{};
  Arithmetic arithmetic = Arithmetic::usual;
};

/// Throws `ArgumentError`, naming the op, if the sampling suits no image.
void check_sampling(std::string_view op, const Sampling& sampling);

LazyRow warped(const LazyRow& input, const Affine& affine, const Sampling& sampling,
               const BufferPool* scratch);
LazyRow rotated(const LazyRow& input, const Rotation& rotation, const Sampling& sampling,
                const BufferPool* scratch);

}  // namespace batchtree::transforms
