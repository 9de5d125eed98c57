#pragma once

#include <cstdint>
#include <string_view>

#include "backends/cpu/axis_taps.h"
#include "batchtree/transforms/image_ops.h"
#include "transforms/op_makers.h"
#include "transforms/planner.h"

/// What resizing and warping share.
namespace batchtree::transforms {

/// Says whose results an op reproduces bit for bit. `usual` means Pillow's for uint8 and torch's for other
/// dtypes. `pillow_12` is Pillow before version 13, which resized the width first whatever the sizes.
enum class Arithmetic : std::uint8_t { usual, pillow, pillow_12, torch };

/// Reads the optional argument "arithmetic".
Arithmetic arithmetic_of(const OpArguments& given);

std::string_view name_of(Interpolation interpolation);
cpu::Filter filter_for(Interpolation interpolation);

/// Throws unless the row is an image, or several, of numbers that can be interpolated.
void check_pixels(const Planner& row);

/// Takes the result of interpolating in floats back to the image's dtype.
Tensor rounded_to(const Tensor& values, DType dtype);

}  // namespace batchtree::transforms
