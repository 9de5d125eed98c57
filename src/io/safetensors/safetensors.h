#pragma once

#include <cstdint>
#include <functional>

#include "io/base/bytes.h"
#include "io/base/document.h"

namespace batchtree::io {

/// The format has no signature. This is a length below 4 GiB, and then the start of a JSON object.
inline bool is_safetensors(const Bytes& content) {
  return content.size > 8 && content.text().substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

/// For `gunzip`.
std::int64_t safetensors_size(const Bytes& head);

Document read_safetensors(const Bytes& content);
void write_safetensors(const Document& document, const Sink& sink,
                       const std::function<void(double)>& progress = nullptr);

}  // namespace batchtree::io
