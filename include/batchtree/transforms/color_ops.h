#pragma once

#include <array>
#include <cstdint>
#include <string>

#include "batchtree/transforms/ops.h"

/// These ops change the colours of images with 1 or 3 channels, on the CPU, a row at a time. On uint8 they
/// match torchvision's result for a PIL image, and on floats from 0 to 1 its result for a tensor.
namespace batchtree::transforms {

struct Grayscale : Transform {
  /// `num_output_channels` must be 1 or 3.
  explicit Grayscale(std::int64_t num_output_channels = 1);
};

// The random ops below change each row with probability `p`.

/// Converts an image to grey, and keeps its number of channels.
struct RandomGrayscale : Transform {
  explicit RandomGrayscale(double p = 0.1, const RandomOptions& options = {});
};

struct RandomInvert : Transform {
  explicit RandomInvert(double p = 0.5, const RandomOptions& options = {});
};

/// Inverts the values that reach `threshold`, which for floats is at most 1.
struct RandomSolarize : Transform {
  explicit RandomSolarize(double threshold, double p = 0.5, const RandomOptions& options = {});
};

/// Keeps the highest `bits` bits of each value. `bits` is from 0 to 8.
struct RandomPosterize : Transform {
  explicit RandomPosterize(std::int64_t bits, double p = 0.5, const RandomOptions& options = {});
};

/// Stretches each channel over the whole range.
struct RandomAutocontrast : Transform {
  explicit RandomAutocontrast(double p = 0.5, const RandomOptions& options = {});
};

/// Flattens each channel's histogram.
struct RandomEqualize : Transform {
  explicit RandomEqualize(double p = 0.5, const RandomOptions& options = {});
};

/// Adjusts the sharpness. A factor of 0 smooths, 1 changes nothing, and more than 1 sharpens.
struct RandomAdjustSharpness : Transform {
  explicit RandomAdjustSharpness(double sharpness_factor, double p = 0.5, const RandomOptions& options = {});
};

struct GaussianBlurOptions {
  /// The bounds of the standard deviation that each row draws.
  std::array<double, 2> sigma{0.1, 2.0};
  std::string stream{};
};

/// Blurs an image with any number of channels, mirroring it at its borders. The kernel's sides must be odd.
struct GaussianBlur : Transform {
  explicit GaussianBlur(const Size& kernel_size, const GaussianBlurOptions& options = {});
};

}  // namespace batchtree::transforms
