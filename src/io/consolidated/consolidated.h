#pragma once

#include <functional>

#include "io/base/bytes.h"
#include "io/base/document.h"

/// The file of tensordict's `consolidate`: the arrays, JSON that describes them, and the length of that.
namespace batchtree::io {

/// It begins with any data, so only its end tells.
bool is_consolidated(const Bytes& content);

Document read_consolidated(const Bytes& content);
void write_consolidated(const Document& document, const Sink& sink,
                        const std::function<void(double)>& progress = nullptr);

}  // namespace batchtree::io
