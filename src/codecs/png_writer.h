#pragma once

#include <string>
#include <string_view>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Encodes uint8 of shape [height, width, channels], with 1 to 4 channels, as a PNG file.
std::string encode_png(const Tensor& pixels, std::string_view exif = {});

}  // namespace batchtree
