#include <string>

#include "batchtree/io/datasets.h"
#include "io/datasets/downloads.h"
#include "io/idx/idx.h"

namespace batchtree::datasets {
namespace {

struct IdxFile {
  std::string path;
  Tensor values;
};

IdxFile read_idx_file(const std::filesystem::path& folder, const std::string& name, int rank) {
  const io::Download file =
      io::read_download(folder, name, [](const io::Bytes& head, std::int64_t) { return io::idx_size(head); });
  return io::reading(file.path, [&] {
    const Tensor values = io::read_idx(file.content);
    if (values.rank() != rank || values.dtype() != DType::uint8)
      io::refuse("expected {} axes of uint8 but got {}", rank, describe(values));
    return IdxFile{file.path.string(), values};
  });
}

}  // namespace

TensorDict mnist(const std::filesystem::path& folder, const MnistOptions& options) {
  return with_context("mnist", [&] {
    const std::string split = options.train ? "train" : "t10k";
    const IdxFile images = read_idx_file(folder, split + "-images-idx3-ubyte", 3);
    const IdxFile labels = read_idx_file(folder, split + "-labels-idx1-ubyte", 1);
    const Shape& shape = images.values.shape();
    if (labels.values.size(0) != shape[0]) {
      io::refuse("{:?} has {} images but {:?} has {} labels", images.path, shape[0], labels.path,
                 labels.values.size(0));
    }
    return TensorDict(
        {{"image", images.values.reshape({shape[0], 1, shape[1], shape[2]}).with_format(Format::nchw)},
         {"label", labels.values.to(DType::int64)}},
        {shape[0]});
  });
}

}  // namespace batchtree::datasets
