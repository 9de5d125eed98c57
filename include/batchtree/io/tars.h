#pragma once

#include <cstdint>
#include <filesystem>
#include <string>
#include <vector>

#include "batchtree/loader/data_view.h"

/// WebDataset's tars, in which the members that share a stem are a row.
namespace batchtree {

inline constexpr std::int64_t kMaxTarFields = 1024;

struct TarOptions {
  /// The fields to read, or all if it is empty. "jpg;png" is the field "jpg", from whichever a row has.
  std::vector<std::string> columns{};
};

/// Indexes and maps the tars. A field is named by its extension: "cls" is int64, "txt" text, "npy" an array
/// and any other bytes, and "__key__" is the stem. A member that a row lacks is zero or empty, with a warning
/// and a boolean field such as "cls_null". A gzipped tar is decompressed into memory. Throws `FileError` or
/// `FileFormatError`, naming the file.
DataView open_tars(const std::vector<std::filesystem::path>& paths, const TarOptions& options = {});

}  // namespace batchtree
