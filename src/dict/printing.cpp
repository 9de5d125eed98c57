#include <fmt/ranges.h>

#include "dict/walks.h"

namespace batchtree {
namespace {

std::string heading(const TensorDict& dict) {
  std::string text = "TensorDict(batch_size=" + to_string(dict.batch_shape());
  if (dict.node()->has_axis_names()) {
    std::vector<std::string> names = dict.axis_names();
    for (std::string& name : names) name = name.empty() ? "None" : fmt::format("{:?}", name);
    text += fmt::format(", names=[{}]", fmt::join(names, ", "));
  }
  if (const std::optional<Device> device = dict.device())
    text += fmt::format(", device={:?}", to_string(*device));
  return text + (dict.is_locked() ? ", locked)" : ")");
}

void append_tree(const TensorDict& dict, int indent, std::string& text) {
  text += heading(dict);
  for_each_entry(dict, nullptr, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    text += fmt::format("\n{:{}}{:?}: ", "", indent, path.name);
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      append_tree(*nested, indent + 2, text);
    } else {
      const auto& leaf = std::get<Leaf>(value);
      text += leaf.guest() != nullptr ? leaf.hold_guest()->description() : describe(leaf.tensor());
    }
  });
}

}  // namespace

std::string to_string(const TensorDict& dict) {
  std::string text;
  append_tree(dict, 2, text);
  return text;
}

}  // namespace batchtree
