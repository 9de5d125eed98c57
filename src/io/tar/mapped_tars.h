#pragma once

#include <memory>
#include <vector>

#include "io/base/document.h"
#include "io/tar/tar_rows.h"
#include "loader/leaf_dataset.h"

namespace batchtree::io {

/// Tars on this machine, whose rows are read where they lie.
class MappedTars final : public LeafDataset {
 public:
  /// `paths` has a path for each tar. `model` is `rows->read({})`, with the kinds that batches are to have.
  MappedTars(std::shared_ptr<const TarRows> rows, const std::vector<fs::path>& paths,
             const TensorDict& model);

  std::int64_t length() const override { return starts_.back(); }
  TensorDict no_rows() const override { return model_; }
  std::vector<Leaf> read_leaves(std::span<const std::int64_t> rows) const override;

 private:
  std::shared_ptr<const TarRows> rows_;
  TensorDict model_;
  std::vector<Bytes> contents_;
  /// The first row of each tar, and then the length.
  std::vector<std::int64_t> starts_{0};
};

/// Copies every row of a tar into a document.
Document read_tar(const Bytes& content, const fs::path& path);

}  // namespace batchtree::io
