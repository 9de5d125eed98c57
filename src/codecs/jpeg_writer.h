#pragma once

#include <string>
#include <string_view>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Encodes uint8 of shape [height, width, channels], with 1 or 3 channels, as a JPEG file. `exif` has no
/// prefix.
std::string encode_jpeg(const Tensor& pixels, int quality, std::string_view exif = {});

}  // namespace batchtree
