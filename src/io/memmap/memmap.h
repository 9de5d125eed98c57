#pragma once

#include <functional>

#include "io/base/bytes.h"
#include "io/base/document.h"

/// tensordict's folders: a meta.json for each level, a file for each array, and a folder for anything else.
namespace batchtree::io {

Document read_memmap(const fs::path& folder, Access access);

struct MemmapOptions {
  /// Writes no values. An array that the folder has already keeps its own, and the others are zeros.
  bool is_blank = false;
  /// Adds to the dict that is there, instead of replacing it.
  bool adds = false;
  /// Keeps the entries that only the folder has, with a warning. A blank save always keeps them.
  bool keeps_others = false;
  bool may_exist = true;
  /// How the result is mapped.
  Access access = Access::read_only;
  std::function<void(double)> progress{};
};

/// Returns what it saved, whatever another writer does next. An array that is a shared mapping of the very
/// file that it would be written to is left in that file.
Document write_memmap(const Document& document, const fs::path& folder, const MemmapOptions& options);

}  // namespace batchtree::io
