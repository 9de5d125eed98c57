#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "batchtree/loader/data_view.h"

/// This header reads tar files in WebDataset's layout, where the members that share a stem form one row.
namespace batchtree {

inline constexpr std::int64_t kMaxTarFields = 1024;

struct TarOptions {
  /// The fields to read, or all of them if this is empty. "jpg;png" makes a field "jpg" from whichever of the
  /// two members a row has.
  std::vector<std::string> columns{};
};

/// Indexes and maps the tars. A field is named by its extension: "cls" is int64, "txt" is text, "npy" is an
/// array, and any other is bytes. The field "__key__" holds the stem. A member that a row lacks is zero or
/// empty, with a warning and a boolean field such as "cls_null". A gzipped tar is decompressed into memory.
/// Throws `FileError` or `FileFormatError`, naming the file.
DataView open_tars(const std::vector<std::filesystem::path>& paths, const TarOptions& options = {});

}  // namespace batchtree
