#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/base/bytes.h"

/// The files of a well-known dataset, as mirrors and unpacking tools leave them.
namespace batchtree::io {

/// Every entry of `folder` that is `name` in some spelling, gzipped or not, in order of name.
std::vector<fs::path> find_spellings(const fs::path& folder, const std::string& name);

struct Download {
  fs::path path;
  Bytes content;
};

/// The content of the file `name`. If it is gzipped, `size_of` is for `gunzip`, and is told the size of the
/// file too. An archive may lie beside its unpacked copy, unless they differ.
Download read_download(
    const fs::path& folder, const std::string& name,
    const std::function<std::int64_t(const Bytes& head, std::int64_t compressed)>& size_of);

}  // namespace batchtree::io
