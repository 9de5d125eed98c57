#pragma once

#include "batchtree/io/files.h"
#include "io/base/atomic_file.h"
#include "io/base/bytes.h"
#include "io/base/document.h"

namespace batchtree::io {

inline bool is_zip(const Bytes& content) {
  return content.text().starts_with("PK\x03\x04") || content.text().starts_with("PK\x05\x06");
}

/// The members are copied, and compared with their checksums.
Document read_npz(const Bytes& content);
void write_npz(const Document& document, AtomicFile& file, const SaveOptions& options);

}  // namespace batchtree::io
