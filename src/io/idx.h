#pragma once

#include <filesystem>

#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Reads an IDX file of unsigned bytes, gzipped or not whatever its name.
Tensor read_idx(const std::filesystem::path& path);

}  // namespace batchtree
