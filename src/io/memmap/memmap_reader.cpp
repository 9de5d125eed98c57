#include "io/memmap/memmap_reader.h"

#include <algorithm>
#include <optional>
#include <set>

#include "batchtree/dict/shapes.h"
#include "io/base/arrays.h"
#include "io/base/one_save.h"
#include "io/base/raw_json.h"
#include "io/base/strings.h"
#include "io/memmap/installing.h"
#include "io/memmap/memmap.h"

namespace batchtree::io {
namespace {

[[noreturn]] void refuse_missing(const std::string& key, std::string_view suffix) {
  refuse("field {:?} has no {:?} inside the folder", key, memmap_name(key) + std::string(suffix));
}

[[noreturn]] void refuse_pickle(const Key& key) {
  refuse("field {} is pickled, and nothing is unpickled", to_string(key));
}

std::string value_text(std::string_view json) {
  to_utf32(json);
  return std::string(json);
}

std::string_view data_of(const Meta& meta, const Key& key) {
  for (const auto& [name, value] : raw_members(meta.text)) {
    if (name == "data") return value;
  }
  refuse_pickle(key);
}

/// Appends the JSON of what is `shape.size()` lists deep in `data`.
void collect_values(std::string_view data, const Shape& shape, std::vector<std::string>& texts) {
  if (shape.empty()) return texts.push_back(value_text(data));
  const std::vector<std::string_view> rows = raw_items(data);
  if (std::ssize(rows) != shape[0]) refuse("expected {} values but got {}", shape[0], rows.size());
  for (const std::string_view row : rows) collect_values(row, shape.from(1), texts);
}

class MemmapReader {
 public:
  Document read(const Level& root, Access access, const TensorDict* wanted) {
    *this = {};
    access_ = access;
    wanted_ = wanted;
    const TensorDict::Value whole = value(root, {}, {}, 0);
    if (!std::holds_alternative<TensorDict>(whole)) refuse("it holds a value and no dict");
    document_.dict = std::get<TensorDict>(whole);
    return std::move(document_);
  }

  /// Every save gives a new name to the meta.json of the folder that it was made in.
  bool was_replaced() const {
    return std::ranges::any_of(seen_, [](std::pair<Level, std::optional<std::string>> seen) {
      return seen.first.open() != seen.second;
    });
  }

 private:
  TensorDict::Value value(const Level& unopened, const Key& key, const Shape& batch_shape, int depth) {
    return reading(unopened.folder() / kMetaFile, [&]() -> TensorDict::Value {
      if (depth > kMaxFolderDepth) refuse("its folders nest past the limit of {} levels", kMaxNesting);
      Level level = unopened;
      const std::optional<std::string> text = seen_.emplace_back(unopened, level.open()).second;
      if (!text) refuse("it is missing");
      // Links could make a few folders into a tree of any size.
      if (!visited_.insert(fs::weakly_canonical(level.folder())).second)
        refuse("a link leads to its folder a second time");
      const Meta meta(*text);
      switch (meta.kind) {
        case Meta::Kind::dict: return dict(level, meta, key, depth);
        case Meta::Kind::value: return document_.add_value(key, value_text(data_of(meta, key)), batch_shape);
        case Meta::Kind::values: return values(data_of(meta, key), key, batch_shape);
        case Meta::Kind::lazy_stack: return lazy_stack(level, meta.structure.value, key, depth);
        default: return tensorclass(level, meta, key, depth);
      }
    });
  }

  TensorDict nested_dict(const Level& level, const Key& key, int depth) {
    const TensorDict::Value inner = value(level, key, {}, depth + 1);
    if (!std::holds_alternative<TensorDict>(inner))
      refuse("{:?} holds no dict", level.folder().filename().string());
    return std::get<TensorDict>(inner);
  }

  TensorDict dict(const Level& level, const Meta& meta, const Key& key, int depth) {
    const Json& members = meta.structure.value;
    TensorDict entries(as_shape(members["shape"], "the batch size"));
    for (const std::string& name : meta.entry_names()) {
      if (wanted_ != nullptr && !wanted_->contains(key.child(name))) continue;
      if (ArrayEntry::describes(members[name])) {
        entries.set(name,
                    array(level, name, in_field(name, [&] { return ArrayEntry::parse(members[name]); })));
        continue;
      }
      const std::optional<std::string> inner = level.find(name);
      if (!inner) refuse_missing(name, "");
      entries.set(name, value(level.child(*inner), key.child(name), entries.batch_shape(), depth + 1));
    }
    if (!member(members, "_names").is_object()) name_axes(entries, as_axis_names(member(members, "_names")));
    return entries;
  }

  Tensor array(const Level& level, const std::string& name, const ArrayEntry& entry) const {
    // torch makes no file for an empty tensor, and does not shorten a file when a smaller tensor replaces
    // another.
    if (element_count(entry.shape) == 0) return Tensor::empty(entry.shape, entry.dtype);
    const std::optional<std::string> file = level.find(name, kArraySuffix);
    if (!file) refuse_missing(name, kArraySuffix);
    return reading(level.folder() / *file,
                   [&] { return dense_array(level.file(*file, access_), entry.dtype, entry.shape); });
  }

  Tensor values(std::string_view data, const Key& key, const Shape& batch_shape) {
    if (!data.starts_with('[')) refuse_pickle(key);
    const Shape shape = batch_shape.empty() ? Shape{std::ssize(raw_items(data))} : batch_shape;
    std::vector<std::string> texts;
    collect_values(data, shape, texts);
    document_.encodings[key] = {std::string(Encoding::kValues)};
    return Tensor::from_values(texts).reshape(shape);
  }

  TensorDict lazy_stack(const Level& level, const Json& meta, const Key& key, int depth) {
    // Stacking copies the parts, so that nothing could be written through.
    if (access_ == Access::shared) refuse("it is a lazy stack, which cannot be mapped for writing");
    if (access_ == Access::shared_if_allowed)
      document_.warnings.emplace_back(
          "a lazy stack is read into memory, so writes to it do not reach the files");
    std::vector<TensorDict> parts;
    while (level.has(std::to_string(parts.size())))
      parts.push_back(nested_dict(level.child(std::to_string(parts.size())), key, depth));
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

  TensorDict tensorclass(const Level& level, const Meta& meta, const Key& key, int depth) {
    if (!level.has("_tensordict"))
      refuse("type {:?} is not supported", as_text(meta.structure.value["_type"], ""));
    if (level.has("other.pickle")) refuse_pickle(key);
    TensorDict fields = nested_dict(level.child("_tensordict"), key, depth);
    for (const auto& [name, json] : raw_members(meta.text)) {
      if (name.starts_with('_') || fields.contains(name)) continue;
      fields.set(name, document_.add_value(key.child(name), value_text(json), fields.batch_shape()));
    }
    return fields;
  }

  Access access_ = Access::read_only;
  const TensorDict* wanted_ = nullptr;
  Document document_;
  std::set<fs::path> visited_;
  std::vector<std::pair<Level, std::optional<std::string>>> seen_;
};

}  // namespace

Document read_level(const Level& root, Access access, const TensorDict* wanted) {
  return within_memory_limits(access,
                              [&](Access possible) { return MemmapReader().read(root, possible, wanted); });
}

Document read_memmap(const fs::path& folder, Access access) {
  return reading(folder, [&] {
    if (!has_meta(Descriptor::checked(folder))) {
      if (::access(folder.c_str(), fs::is_directory(folder) ? X_OK : F_OK) != 0) fail_to("read", folder);
      refuse("it is not a folder with a meta.json");
    }
    // Files that are written to should be where other processes will look for them.
    const bool writes = access == Access::shared || access == Access::shared_if_allowed;
    if (writes && fs::exists(folder / kNextMetaFile) && ::access(folder.c_str(), W_OK) == 0)
      const MemmapTurn finished(folder);
    MemmapReader reader;
    const auto read = [&] {
      return within_memory_limits(
          access, [&](Access possible) { return reader.read(Level(folder), possible, nullptr); });
    };
    return read_one_save(folder, read, [&] { return reader.was_replaced(); });
  });
}

}  // namespace batchtree::io
