#include <algorithm>
#include <string>
#include <vector>

#include "batchtree/io/datasets.h"
#include "io/base/arrays.h"
#include "io/base/gzip.h"
#include "io/datasets/downloads.h"

namespace batchtree::datasets {
namespace {

namespace fs = std::filesystem;

constexpr std::int64_t kCifarPixels = std::int64_t{3} * 32 * 32;
// A CIFAR file does not state its size, so this limit is several times that of CIFAR-100's training file.
constexpr std::int64_t kLargestCifarFile = std::int64_t{1} << 30;

struct CifarLabel {
  const char* key;
  int classes;
};

/// A record is a byte for each label, and then the image.
struct CifarKind {
  /// The folders that the archives of the binary and the Python version make.
  const char* binary_folder;
  const char* python_folder;
  std::vector<std::string> files;
  std::vector<CifarLabel> labels;
};

fs::path cifar_folder(const fs::path& given, const CifarKind& kind) {
  const auto has = [&](const std::string& name) { return !io::find_spellings(given, name).empty(); };
  if (has(kind.files[0] + ".bin")) return given;
  for (const fs::path& inner : io::find_spellings(given, kind.binary_folder)) {
    if (std::error_code unreadable; fs::is_directory(inner, unreadable)) return inner;
  }
  if (has(kind.files[0]) || has(kind.python_folder))
    io::refuse("{:?} has the Python version, which is pickled; download the binary version", given.string());
  return given;
}

Tensor read_cifar_records(const fs::path& folder, const std::string& name, const CifarKind& kind) {
  const io::Download file = io::read_download(folder, name, [](const io::Bytes&, std::int64_t compressed) {
    return std::min(compressed * io::kMaxExpansion, kLargestCifarFile);
  });
  return io::reading(file.path, [&] {
    const std::int64_t record = std::ssize(kind.labels) + kCifarPixels, size = file.content.size;
    if (size == 0 || size % record != 0)
      io::refuse("it is truncated or of another dataset: {} bytes are not whole records of {}", size, record);
    for (std::int64_t at = 0; at < size; at += record) {
      for (std::size_t i = 0; i < kind.labels.size(); ++i) {
        const int label = std::to_integer<int>(file.content.data[at + i]);
        if (label >= kind.labels[i].classes) {
          io::refuse("record {} has {} {}, but there are {} classes", at / record, kind.labels[i].key, label,
                     kind.labels[i].classes);
        }
      }
    }
    return io::dense_array(file.content, DType::uint8, {size / record, record});
  });
}

TensorDict read_cifar(const fs::path& given, const CifarKind& kind) {
  const fs::path folder = cifar_folder(given, kind);
  std::vector<Tensor> files;
  files.reserve(kind.files.size());
  for (const std::string& name : kind.files) files.push_back(read_cifar_records(folder, name + ".bin", kind));
  const auto columns = [&](std::int64_t begin, std::int64_t end) {
    std::vector<Tensor> parts = files;
    for (Tensor& part : parts) part = part.slice(1, {begin, end});
    return cat(parts);
  };
  std::int64_t label = std::ssize(kind.labels);
  const Tensor images = columns(label, label + kCifarPixels).reshape({-1, 3, 32, 32});
  TensorDict data({{"image", images.with_format(Format::nchw)}}, {images.size(0)});
  while (--label >= 0)
    data.set(kind.labels[label].key, columns(label, label + 1).select(1, 0).to(DType::int64));
  return data;
}

}  // namespace

TensorDict cifar10(const fs::path& folder, const CifarOptions& options) {
  CifarKind kind{"cifar-10-batches-bin", "cifar-10-batches-py", {"test_batch"}, {{"label", 10}}};
  if (options.train)
    kind.files = {"data_batch_1", "data_batch_2", "data_batch_3", "data_batch_4", "data_batch_5"};
  return with_context("cifar10", [&] { return read_cifar(folder, kind); });
}

TensorDict cifar100(const fs::path& folder, const CifarOptions& options) {
  const CifarKind kind{"cifar-100-binary",
                       "cifar-100-python",
                       {options.train ? "train" : "test"},
                       {{"coarse_label", 20}, {"label", 100}}};
  return with_context("cifar100", [&] { return read_cifar(folder, kind); });
}

}  // namespace batchtree::datasets
