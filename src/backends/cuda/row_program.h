#pragma once

#include <cstddef>
#include <cstdint>
#include <span>
#include <vector>

#include "backends/cuda/tile_program.h"
#include "batchtree/core/plan.h"
#include "batchtree/core/random.h"

namespace batchtree::cuda {

/// A plan over numbers, compiled on the host into the bytes that row_code.h describes.
class RowProgram {
 public:
  explicit RowProgram(const plan::Plan& plan);

  std::span<const std::byte> bytes() const { return bytes_; }
  /// These sizes are for one row. The source is counted as if it were contiguous and unpacked.
  std::int64_t source_bytes() const { return source_bytes_; }
  std::int64_t result_elements() const { return result_elements_; }
  std::int64_t box_bytes() const;
  const TileProgram& tiles() const { return tiles_; }
  /// Whether a value in the data can be an error.
  bool may_fault() const { return may_fault_; }

  /// Writes `box_bytes()` for each row. The host draws the boxes, since a device's `exp` and `log` round
  /// differently, which could change a box.
  void draw_boxes(Draws draws, std::int64_t rows, std::byte* out) const;

 private:
  class Compiler;

  struct Erasure {
    plan::Erase erase;
    std::int64_t height, width;
  };

  std::vector<std::byte> bytes_;
  std::vector<Erasure> erasures_;
  TileProgram tiles_;
  std::int64_t source_bytes_ = 0, result_elements_ = 0;
  bool may_fault_ = false;
};

}  // namespace batchtree::cuda
