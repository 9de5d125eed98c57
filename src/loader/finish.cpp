#include "loader/finish.h"

#include <fmt/ranges.h>

namespace batchtree {

void Finish::add(const Key& key, const Transform& transform, std::uint64_t position, bool batched,
                 Format format) {
  fields.push_back({key, fmt::to_string(fmt::join(key.parts(), ".")), Pipeline(transform, position, batched),
                    mask_keys(transform), format});
  has_masks = has_masks || !fields.back().mask_keys.empty();
}

}  // namespace batchtree
