#include "batchtree/dict/key.h"

#include <fmt/ranges.h>

namespace batchtree {

Key Key::child(std::string name) const {
  Key key = *this;
  key.parts_.push_back(std::move(name));
  return key;
}

std::string to_string(const Key& key) {
  if (key.parts().size() == 1) return fmt::format("{:?}", key.parts().front());
  return fmt::format("({:?})", fmt::join(key.parts(), ", "));
}

}  // namespace batchtree
