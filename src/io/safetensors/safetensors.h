#pragma once

#include <cstdint>
#include <functional>

#include "io/base/bytes.h"
#include "io/base/document.h"

namespace batchtree::io {

/// The file format has no signature, so this looks for a length below 4 GiB and then the start of a JSON
/// object.
inline bool is_safetensors(const Bytes& content) {
  return content.size > 8 && content.text().substr(4, 5) == std::string_view("\0\0\0\0{", 5);
}

/// Returns the file's size, or how much of its start would tell that, as `gunzip` expects.
std::int64_t safetensors_size(const Bytes& head);

Document read_safetensors(const Bytes& content);
void write_safetensors(const Document& document, const Sink& sink,
                       const std::function<void(double)>& progress = nullptr);

}  // namespace batchtree::io
