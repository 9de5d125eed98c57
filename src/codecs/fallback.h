#pragma once

#include <cstdint>
#include <string>
#include <variant>

#include "batchtree/tensor/tensor.h"
#include "codecs/image.h"

/// The fallback is a decoder of the host's, such as Pillow, for the files that our decoders lack or refuse.
namespace batchtree::codecs {

struct FallbackRequest {
  /// The number of channels, as in a `Canvas`, or 0 to keep the stored ones.
  int channels;
  bool upright;
  /// The sides are divided by this, rounding up.
  int reduction;
  std::int64_t max_pixels;
};

/// Contiguous pixels of shape [height, width, channels], or why there are none.
using FallbackResult = std::variant<Tensor, std::string>;

/// Any thread may call the decoder. Set it before other threads use the library.
void set_fallback_decoder(FallbackResult (*decoder)(Bytes file, const FallbackRequest& request));

/// If no decoder is set, the result is an empty reason.
FallbackResult try_fallback(Bytes file, const FallbackRequest& request);

/// Call this while handling `refusal`. If the fallback fails too, it throws with both reasons.
Tensor fall_back(Bytes file, const FallbackRequest& request, const FileFormatError& refusal);

}  // namespace batchtree::codecs
