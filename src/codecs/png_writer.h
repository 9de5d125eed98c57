#pragma once

#include <string>
#include <string_view>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// A PNG file's content, from uint8 of shape [height, width, channels] with 1 to 4 channels.
std::string encode_png(const Tensor& pixels, std::string_view exif = {});

}  // namespace batchtree
