#pragma once

#include <optional>

#include "batchtree/tensor/rows.h"
#include "batchtree/tensor/tensor.h"

namespace batchtree {

/// Numbers that no `Tensor` can view, because they are misaligned or in the other byte order.
struct ElementBytes {
  /// Copies the rows into an ordinary tensor.
  Tensor gather(const Rows& rows) const;

  /// This tensor is uint8, with a last axis for each element's bytes.
  Tensor bytes;
  DType dtype;
  bool is_swapped;
};

/// A `Guest` that also derives from this may have its rows read by the loader's threads.
class ElementBytesSource {
 public:
  virtual ~ElementBytesSource() = default;
  /// Returns nothing unless the guest is only its numbers.
  virtual std::optional<ElementBytes> element_bytes() const = 0;
};

}  // namespace batchtree
