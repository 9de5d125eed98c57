#include <fmt/format.h>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {
namespace {

void append_tree(const TensorDict& dict, int indent, std::string& text) {
  text += fmt::format("TensorDict(batch_size={})", to_string(dict.batch_shape()));
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    text += fmt::format("\n{:{}}{:?}: ", "", indent, dict.names()[i]);
    if (const auto* nested = std::get_if<TensorDict>(&dict.values()[i])) {
      append_tree(*nested, indent + 2, text);
    } else {
      const auto& leaf = std::get<Leaf>(dict.values()[i]);
      text += leaf.guest() != nullptr ? leaf.guest()->description() : describe(leaf.tensor());
    }
  }
}

}  // namespace

std::string to_string(const TensorDict& dict) {
  std::string text;
  append_tree(dict, 2, text);
  return text;
}

}  // namespace batchtree
