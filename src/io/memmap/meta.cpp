#include "io/memmap/meta.h"

#include <fmt/ranges.h>

#include <algorithm>

#include "io/base/failures.h"
#include "io/base/raw_json.h"
#include "io/base/strings.h"

namespace batchtree::io {

std::string memmap_name(std::string_view key) {
  if (key.empty()) return "%";
  return percent_escaped(key, key == "." || key == ".." ? "." : " \"*/:<>?\\|");
}

Meta::Meta(std::string content) : text(std::move(content)) {
  std::vector<std::string> about_type;
  bool has_shape = false;
  for (const auto& [name, value] : raw_members(text)) {
    has_shape = has_shape || (name == "shape" && value.starts_with('['));
    const bool is_own = name == "_type" || name == "_is_non_tensor" || name == "_format_version" ||
                        name == "stack_dim" || name == "stack_dim_name";
    if (is_own && !value.starts_with('{')) about_type.push_back(fmt::format("\"{}\":{}", name, value));
  }
  structure = parse_object(fmt::format("{{{}}}", fmt::join(about_type, ",")), "content");
  const Json& own = structure.value;
  if (!own.contains("_type")) refuse("it is not tensordict's, since it has no _type");
  if (own.contains("_format_version")) check_version(own["_format_version"], 1);
  const std::string& type = as_text(own["_type"], "the type");
  if (type.ends_with(".NonTensorStack'>")) {
    kind = Kind::values;
  } else if (member(own, "_is_non_tensor") == true || type.ends_with(".NonTensorData'>")) {
    kind = Kind::value;
  } else if (has_shape) {
    structure = parse_object(text, "content");
  } else {
    kind = member(own, "stack_dim").is_number() ? Kind::lazy_stack : Kind::tensorclass;
  }
}

std::vector<std::string> Meta::entry_names() const {
  std::vector<std::string> names;
  std::ranges::copy_if(structure.keys, std::back_inserter(names),
                       [&](const std::string& name) { return structure.value[name].is_object(); });
  return names;
}

ArrayEntry ArrayEntry::parse(const Json& entry) {
  if (member(entry, "is_nested") == true) refuse("torch's nested tensors are not supported");
  const std::string& type = as_text(member(entry, "dtype"), "the dtype");
  const DType dtype = parse_dtype(type.starts_with("torch.") ? type.substr(6) : type);
  if (!is_ordinary(dtype)) refuse("dtype {:?} is not supported", type);
  return {dtype, as_shape(member(entry, "shape"), "the shape")};
}

Json ArrayEntry::to_json() const {
  return {{"device", "cpu"},
          {"shape", to_list(shape)},
          {"dtype", fmt::format("torch.{}", dtype == DType::boolean ? "bool" : name(dtype))},
          {"is_nested", false}};
}

}  // namespace batchtree::io
