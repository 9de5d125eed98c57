#include "io/datasets/downloads.h"

#include <algorithm>

#include "core/descriptor.h"
#include "core/text.h"
#include "io/base/gzip.h"

namespace batchtree::io {
namespace {

// Mirrors and unpacking tools vary the letter case and write "images.idx3" for "images-idx3".
std::string plain_name(const std::string& name) {
  std::string plain = to_lower(name);
  if (plain.ends_with(".gz")) plain.resize(plain.size() - 3);
  std::ranges::replace(plain, '.', '-');
  return plain;
}

}  // namespace

std::vector<fs::path> find_spellings(const fs::path& folder, const std::string& name) {
  return reading(folder, [&] {
    std::vector<fs::path> found;
    for (const fs::path& path : fs::directory_iterator(Descriptor::checked(folder))) {
      if (plain_name(path.filename().string()) == plain_name(name)) found.push_back(path);
    }
    std::ranges::sort(found);
    return found;
  });
}

Download read_download(
    const fs::path& folder, const std::string& name,
    const std::function<std::int64_t(const Bytes& head, std::int64_t compressed)>& size_of) {
  Download first;
  for (const fs::path& path : find_spellings(folder, name)) {
    std::error_code unreadable;
    if (!fs::is_regular_file(path, unreadable)) continue;
    const Bytes content = reading(path, [&] {
      const Bytes file = file_bytes(path, Access::copy);
      return is_gzip(file) ? gunzip(file, [&](const Bytes& head) { return size_of(head, file.size); }) : file;
    });
    if (first.path.empty()) {
      first = {path, content};
    } else if (content.text() != first.content.text()) {
      refuse("{:?} and {:?} differ; remove the one that is not wanted", first.path.string(), path.string());
    }
  }
  if (!first.path.empty()) return first;
  throw FileError(fmt::format("{:?} has no {} or {}.gz", folder.string(), name, name),
                  std::make_error_code(std::errc::no_such_file_or_directory));
}

}  // namespace batchtree::io
