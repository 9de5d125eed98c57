#pragma once

#include <string>
#include <string_view>

#include "io/base/document.h"
#include "io/base/failures.h"
#include "io/base/strings.h"

/// tensordict's folders: a meta.json for each level, a file for each array, and a folder for anything else.
namespace batchtree::io {

inline constexpr std::string_view kMetaFile = "meta.json";
inline constexpr std::string_view kArraySuffix = ".memmap";

/// The name of a key's file or folder, which cannot lead out of its parent.
inline std::string memmap_name(std::string_view key) {
  if (key.empty()) return "%";
  return percent_escaped(key, key == "." || key == ".." ? "." : " \"*/:<>?\\|");
}

Document read_memmap(const fs::path& folder, bool maps);
void write_memmap(const Document& document, const fs::path& folder);

}  // namespace batchtree::io
