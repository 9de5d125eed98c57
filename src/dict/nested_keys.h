#pragma once

#include <algorithm>

#include "batchtree/dict/key.h"

namespace batchtree {

/// Whether `key` is `outer` or names something nested in it. Every key lies under the empty key.
inline bool lies_under(const Key& key, const Key& outer) {
  return std::ranges::mismatch(outer.parts(), key.parts()).in1 == outer.parts().end();
}

}  // namespace batchtree
