#include <optional>
#include <set>

#include "batchtree/dict/shapes.h"
#include "io/base/arrays.h"
#include "io/base/json.h"
#include "io/memmap/memmap.h"

namespace batchtree::io {
namespace {

/// Where a key's entry is, if it is there. Older releases of tensordict did not escape names.
std::optional<fs::path> find_entry(const fs::path& folder, const std::string& key, std::string_view suffix) {
  std::error_code absent;
  fs::path escaped = folder / (memmap_name(key) + std::string(suffix));
  if (fs::exists(escaped, absent)) return escaped;
  const std::string name = key + std::string(suffix);
  const bool stays_inside = name.find_first_of(std::string_view("/\0", 2)) == std::string::npos &&
                            !name.empty() && name != "." && name != "..";
  return stays_inside && fs::exists(folder / name, absent) ? std::optional(folder / name) : std::nullopt;
}

[[noreturn]] void refuse_missing(const std::string& key, std::string_view suffix) {
  refuse("field {:?} has no {:?} inside the folder", key, memmap_name(key) + std::string(suffix));
}

/// Appends the JSON of what is `shape.size()` lists deep in `data`.
void collect_values(const Json& data, const Shape& shape, std::vector<std::string>& texts) {
  if (shape.empty()) return texts.push_back(to_text(data));
  const Json::array_t& rows = as_list(data, "the values");
  if (std::ssize(rows) != shape[0]) refuse("expected {} values but got {}", shape[0], rows.size());
  for (const Json& row : rows) collect_values(row, shape.from(1), texts);
}

class MemmapReader {
 public:
  explicit MemmapReader(bool maps) : maps_(maps) {}

  Document read(const fs::path& folder) {
    const TensorDict::Value root = value(folder, {}, {}, 0);
    if (!std::holds_alternative<TensorDict>(root)) refuse("it holds a value and no dict");
    document_.dict = std::get<TensorDict>(root);
    return std::move(document_);
  }

 private:
  TensorDict::Value value(const fs::path& folder, const Key& key, const Shape& batch_shape, int depth) {
    const fs::path path = folder / kMetaFile;
    return reading(path, [&]() -> TensorDict::Value {
      // A tensorclass and a lazy stack each take a folder without being a level.
      if (depth > 2 * kMaxNesting) refuse("its folders nest past the limit of {} levels", kMaxNesting);
      if (!fs::exists(path)) refuse("it is missing");
      // Links could make a few folders into a tree of any size.
      if (!visited_.insert(fs::canonical(folder)).second) refuse("a link leads to its folder a second time");
      const JsonObject meta = parse_object(file_bytes(path, true).text(), "content");
      if (meta.value.contains("_format_version") && !meta.value["_format_version"].is_object())
        check_version(meta.value["_format_version"], 1);
      const std::string& type = as_text(member(meta.value, "_type"), "the type");
      if (type.ends_with(".NonTensorStack'>")) return values(meta.value, key, batch_shape);
      if (member(meta.value, "_is_non_tensor") == true || type.ends_with(".NonTensorData'>")) {
        if (!meta.value.contains("data")) refuse_pickle(key);
        return document_.add_value(key, to_text(meta.value["data"]), batch_shape);
      }
      if (member(meta.value, "shape").is_array()) return dict(folder, meta, key, depth);
      if (member(meta.value, "stack_dim").is_number()) return lazy_stack(folder, meta.value, key, depth);
      if (!fs::exists(folder / "_tensordict")) refuse("type {:?} is not supported", type);
      return tensorclass(folder, meta, key, depth);
    });
  }

  TensorDict nested_dict(const fs::path& folder, const Key& key, int depth) {
    const TensorDict::Value inner = value(folder, key, {}, depth + 1);
    if (!std::holds_alternative<TensorDict>(inner)) refuse("{:?} holds no dict", folder.filename().string());
    return std::get<TensorDict>(inner);
  }

  TensorDict dict(const fs::path& folder, const JsonObject& meta, const Key& key, int depth) {
    TensorDict level(as_shape(meta.value["shape"], "the batch size"));
    for (const std::string& name : meta.keys) {
      const Json& entry = meta.value[name];
      if (!entry.is_object()) continue;
      if (entry.contains("type")) {
        const std::optional<fs::path> inner = find_entry(folder, name, "");
        if (!inner) refuse_missing(name, "");
        level.set(name, value(*inner, key.child(name), level.batch_shape(), depth + 1));
      } else {
        level.set(name, array(folder, name, entry));
      }
    }
    if (!member(meta.value, "_names").is_object())
      name_axes(level, as_axis_names(member(meta.value, "_names")));
    return level;
  }

  Tensor array(const fs::path& folder, const std::string& name, const Json& entry) const {
    const auto [dtype, shape] = in_field(name, [&] {
      if (member(entry, "is_nested") == true) refuse("torch's nested tensors are not supported");
      const std::string& type = as_text(member(entry, "dtype"), "the dtype");
      const DType parsed = parse_dtype(type.starts_with("torch.") ? type.substr(6) : type);
      if (!is_ordinary(parsed)) refuse("dtype {:?} is not supported", type);
      return std::pair(parsed, as_shape(member(entry, "shape"), "the shape"));
    });
    // torch makes no file for an empty tensor, and leaves a file longer than a tensor that replaces another.
    if (element_count(shape) == 0) return Tensor::empty(shape, dtype);
    const std::optional<fs::path> path = find_entry(folder, name, kArraySuffix);
    if (!path) refuse_missing(name, kArraySuffix);
    const auto read = [&, &type = dtype, &sizes = shape] {
      return dense_array(file_bytes(*path, maps_), type, sizes);
    };
    return reading(*path, read);
  }

  Tensor values(const Json& meta, const Key& key, const Shape& batch_shape) {
    const Json& data = member(meta, "data");
    if (!data.is_array()) refuse_pickle(key);
    const Shape shape = batch_shape.empty() ? Shape{std::ssize(data)} : batch_shape;
    std::vector<std::string> texts;
    collect_values(data, shape, texts);
    document_.encodings[key] = {std::string(Encoding::kValues)};
    return Tensor::from_values(texts).reshape(shape);
  }

  TensorDict lazy_stack(const fs::path& folder, const Json& meta, const Key& key, int depth) {
    std::vector<TensorDict> parts;
    while (fs::exists(folder / std::to_string(parts.size())))
      parts.push_back(nested_dict(folder / std::to_string(parts.size()), key, depth));
    const int axis =
        static_cast<int>(std::min<std::int64_t>(as_count(meta["stack_dim"], "stack_dim"), kMaxRank));
    TensorDict stacked = stack(parts, axis);
    // What was one value for a whole part is now one for each row.
    for (const Key& inner : stacked.leaf_keys()) {
      Key whole = key;
      for (const std::string& part : inner.parts()) whole = whole.child(part);
      if (document_.encodings.contains(whole)) document_.encodings[whole] = {std::string(Encoding::kValues)};
    }
    if (member(meta, "stack_dim_name").is_string()) {
      std::vector<std::string> names = stacked.axis_names();
      names[axis] = meta["stack_dim_name"];
      stacked.set_axis_names(names);
    }
    return stacked;
  }

  TensorDict tensorclass(const fs::path& folder, const JsonObject& meta, const Key& key, int depth) {
    if (fs::exists(folder / "other.pickle")) refuse_pickle(key);
    TensorDict fields = nested_dict(folder / "_tensordict", key, depth);
    for (const std::string& name : meta.keys) {
      if (name.starts_with('_') || fields.contains(name)) continue;
      fields.set(name, document_.add_value(key.child(name), to_text(meta.value[name]), fields.batch_shape()));
    }
    return fields;
  }

  [[noreturn]] static void refuse_pickle(const Key& key) {
    refuse("field {} is pickled, and nothing is unpickled", to_string(key));
  }

  bool maps_;
  Document document_;
  std::set<fs::path> visited_;
};

}  // namespace

Document read_memmap(const fs::path& folder, bool maps) {
  return reading(folder, [&] { return MemmapReader(maps).read(folder); });
}

}  // namespace batchtree::io
