#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "batchtree/tensor/tensor.h"
#include "codecs/image.h"

/// A decoder of the host's, such as Pillow, for the files that ours lack or refuse.
namespace batchtree::codecs {

struct FallbackRequest {
  /// As a `Canvas` has them, or 0 for the stored ones.
  int channels;
  bool upright;
  /// Divides the sides, rounding up.
  int reduction;
  std::int64_t max_pixels;
};

/// Contiguous pixels of shape [height, width, channels], or why there are none.
using FallbackResult = std::variant<Tensor, std::string>;

/// Any thread may call the decoder. Set it before other threads use the library.
void set_fallback_decoder(FallbackResult (*decoder)(Bytes file, const FallbackRequest& request));

/// With no decoder, the reason is empty.
FallbackResult try_fallback(Bytes file, const FallbackRequest& request);

/// For a handler of `refusal`. If the decoder gives nothing either, it throws with both reasons.
Tensor fall_back(Bytes file, const FallbackRequest& request, const FileFormatError& refusal);

}  // namespace batchtree::codecs
