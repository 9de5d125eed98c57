#pragma once

#include <filesystem>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree::datasets {

struct MnistOptions {
  bool train = true;
};

/// MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not: "image" (uint8, N×1×28×28, nchw)
/// and "label" (int64). Throws `FileError` or `FileFormatError`, naming the file.
TensorDict mnist(const std::filesystem::path& folder, const MnistOptions& options = {});

}  // namespace batchtree::datasets
