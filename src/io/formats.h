#pragma once

#include <cstdint>

#include "batchtree/io/files.h"
#include "io/base/bytes.h"
#include "io/base/document.h"

/// The kind of a file decides which reader or writer it goes to.
namespace batchtree::io {

enum class FileKind : std::uint8_t {
  unknown,
  safetensors,
  npy,
  npz,
  idx,
  gzip,
  tar,
  memmap,
  consolidated,
  // The kinds from here on are not read as a document.
  dataset,
  parquet,
  arrow_file,
  arrow_stream,
};

std::string_view name(FileKind kind);

FileKind kind_of_content(const Bytes& content);
FileKind kind_of_path(const fs::path& path);

/// `path` serves only to guess what a file of no known kind was meant to be.
Document read_content(const Bytes& content, const fs::path& path);

Document load_document(const fs::path& path, Access access);
/// Reads a file without a header as one flat array.
Document load_raw(const fs::path& path, Access access, DType dtype, bool is_big_endian = false);
void save_document(const Document& document, const fs::path& path, const SaveOptions& options);

/// A consolidated file needs its own entry point, since it has no extension and its first array may look like
/// a file of any other kind.
Document load_consolidated(const fs::path& path);
/// Returns what it saved, mapped so that writes reach the file.
Document save_consolidated(const Document& document, const fs::path& path,
                           const std::function<void(double)>& progress);

}  // namespace batchtree::io
