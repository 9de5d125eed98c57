#pragma once

#include <filesystem>

#include "batchtree/dict/tensor_dict.h"

/// These functions read well-known datasets. They throw `FileError` or `FileFormatError`, naming the file.
namespace batchtree::datasets {

struct MnistOptions {
  bool train = true;
};

/// Reads MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not. The fields are "image"
/// (uint8, N×1×28×28, nchw) and "label" (int64).
TensorDict mnist(const std::filesystem::path& folder, const MnistOptions& options = {});

struct CifarOptions {
  bool train = true;
};

/// Reads the binary version of CIFAR from `folder`, or from the folder that its archive unpacks to there. The
/// fields are "image" (uint8, N×3×32×32, nchw) and "label" (int64). CIFAR-100 also has "coarse_label".
TensorDict cifar10(const std::filesystem::path& folder, const CifarOptions& options = {});
TensorDict cifar100(const std::filesystem::path& folder, const CifarOptions& options = {});

}  // namespace batchtree::datasets
