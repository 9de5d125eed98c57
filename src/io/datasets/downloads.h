#pragma once

#include <cstdint>
#include <functional>
#include <string>
#include <vector>

#include "io/base/bytes.h"

/// The files of a well-known dataset, as mirrors and unpacking tools leave them.
namespace batchtree::io {

/// Lists, in order of name, every entry of `folder` that is some spelling of `name`, gzipped or not.
std::vector<fs::path> find_spellings(const fs::path& folder, const std::string& name);

struct Download {
  fs::path path;
  Bytes content;
};

/// Reads the file `name`. If it is gzipped, `size_of` goes to `gunzip` and is also told the file's size. An
/// archive may lie beside its unpacked copy, as long as they agree.
Download read_download(
    const fs::path& folder, const std::string& name,
    const std::function<std::int64_t(const Bytes& head, std::int64_t compressed)>& size_of);

}  // namespace batchtree::io
