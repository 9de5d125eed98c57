#pragma once

#include <functional>

#include "io/base/bytes.h"
#include "io/base/document.h"

/// The file of tensordict's `consolidate` holds the arrays, then JSON that describes them, and then the
/// JSON's length.
namespace batchtree::io {

/// Such a file may begin with any data, so only its end identifies it.
bool is_consolidated(const Bytes& content);

Document read_consolidated(const Bytes& content);
void write_consolidated(const Document& document, const Sink& sink,
                        const std::function<void(double)>& progress = nullptr);

}  // namespace batchtree::io
