#pragma once

#include "batchtree/dict/leaf.h"

namespace batchtree {

/// A guest whose rows may differ in shape, so that its own shape does not tell what can be written to them.
class UnevenRows {
 public:
  virtual ~UnevenRows() = default;

  /// Throws if `value` does not fit the selected rows. If the rows all have one shape, it checks nothing and
  /// returns false.
  virtual bool check_rows(const Selection& selection, const Leaf& value) const = 0;
};

}  // namespace batchtree
