#include <algorithm>
#include <string>

#include "batchtree/io/datasets.h"
#include "core/fail.h"
#include "core/text.h"
#include "io/idx.h"

namespace batchtree::datasets {
namespace {

namespace fs = std::filesystem;

// Mirrors and unpacking tools vary the letter case and write "images.idx3" for "images-idx3".
std::string plain_name(const fs::path& path) {
  std::string plain = to_lower(path.filename().string());
  if (plain.ends_with(".gz")) plain.resize(plain.size() - 3);
  std::ranges::replace(plain, '.', '-');
  return plain;
}

// Every spelling of the file that the folder has, in order of name.
std::vector<fs::path> find_copies(const fs::path& folder, const std::string& file) {
  std::vector<fs::path> found;
  std::error_code code;
  for (fs::directory_iterator entry(folder, code); !code && entry != fs::directory_iterator();
       entry.increment(code)) {
    std::error_code unreadable;
    if (plain_name(entry->path()) == file && entry->is_regular_file(unreadable))
      found.push_back(entry->path());
  }
  if (code)
    throw FileError(fmt::format("mnist: cannot list {:?}: {}", folder.string(), code.message()), code);
  if (found.empty()) {
    throw FileError(fmt::format("mnist: {:?} has no {} or {}.gz", folder.string(), file, file),
                    std::make_error_code(std::errc::no_such_file_or_directory));
  }
  std::ranges::sort(found);
  return found;
}

struct Part {
  fs::path path;
  Tensor values;
};

// An archive usually lies beside its unpacked copy. That is ambiguous only if they differ.
Part read_part(const fs::path& folder, const std::string& file, int rank) {
  const std::vector<fs::path> copies = find_copies(folder, file);
  Part part{copies.front(), read_idx(copies.front())};
  if (part.values.rank() != rank) {
    fail<FileFormatError>("mnist: expected {} axes in {:?} but got shape {}", rank, part.path.string(),
                          to_string(part.values.shape()));
  }
  for (const fs::path& path : std::span(copies).subspan(1)) {
    const Tensor other = read_idx(path);
    if (other.shape() != part.values.shape() ||
        !std::ranges::equal(other.values<const std::uint8_t>(), part.values.values<const std::uint8_t>())) {
      fail<FileFormatError>("mnist: {:?} and {:?} differ; remove the one that is not wanted",
                            part.path.string(), path.string());
    }
  }
  return part;
}

}  // namespace

TensorDict mnist(const fs::path& folder, const MnistOptions& options) {
  const std::string split = options.train ? "train" : "t10k";
  const Part images = read_part(folder, split + "-images-idx3-ubyte", 3);
  const Part labels = read_part(folder, split + "-labels-idx1-ubyte", 1);
  const Shape& shape = images.values.shape();
  if (labels.values.size(0) != shape[0]) {
    fail<FileFormatError>("mnist: {:?} has {} images but {:?} has {} labels", images.path.string(), shape[0],
                          labels.path.string(), labels.values.size(0));
  }
  return TensorDict(
      {{"image", images.values.reshape({shape[0], 1, shape[1], shape[2]}).with_format(Format::nchw)},
       {"label", labels.values.to(DType::int64)}},
      {shape[0]});
}

}  // namespace batchtree::datasets
