#include "io/consolidated/consolidated.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <array>
#include <map>
#include <span>
#include <utility>

#include "batchtree/io/files.h"
#include "io/base/arrays.h"
#include "io/base/raw_json.h"
#include "io/base/strings.h"
#include "io/memmap/meta.h"

namespace batchtree::io {
namespace {

constexpr std::int64_t kTrailerBytes = 8;
constexpr std::int64_t kWidestElement = 16;
constexpr std::string_view kStackClass = "NonTensorStack";
/// The members of a level that are not nested levels. tensordict's reader ignores "size".
constexpr auto kLevelParts =
    std::to_array<std::string_view>({"cls", "non_tensors", "leaves", "cls_metadata", "size"});

/// Returns the offset at which the description begins, or -1 if there is none.
std::int64_t description_start(const Bytes& content) {
  if (content.size < kTrailerBytes) return -1;
  const std::int64_t end = content.size - kTrailerBytes;
  const auto length = content.little_endian<std::int64_t>(end);
  if (length <= 0 || length > std::min(end, kMaxHeaderBytes)) return -1;
  return content.text().substr(end - length).starts_with(R"({"cls":)") ? end - length : -1;
}

/// A level's description, cut into its parts. Users' values are never parsed, so they stay as written.
struct DescribedLevel {
  explicit DescribedLevel(std::string_view text) {
    for (const RawMember& each : raw_members(text)) {
      if (each.name == "cls") {
        is_stack = each.text == fmt::format("\"{}\"", kStackClass);
      } else if (each.name == "non_tensors") {
        values = raw_members(each.text);
      } else if (each.name == "leaves") {
        arrays = parse_object(each.text, "list of arrays");
      } else if (each.name == "cls_metadata") {
        about = parse_object(each.text, "description");
      } else if (each.name != "size" || each.text.starts_with(R"({"cls":)")) {
        nested.push_back(each);
      } else if (each.text.starts_with('{')) {
        check_version(member(parse_object(each.text, "version").value, "batchtree_version"), 1);
      }
    }
  }

  bool is_stack = false;
  std::vector<RawMember> values;
  JsonObject arrays;
  JsonObject about;
  std::vector<RawMember> nested;
};

/// One value for a whole batch.
struct DescribedValue {
  explicit DescribedValue(std::string_view text) {
    const std::vector<std::string_view> parts = raw_items(text);
    if (parts.size() < 2) refuse("a value has no batch size");
    json = parts[0];
    to_utf32(json);
    shape = as_shape(member(parse_object(fmt::format(R"({{"shape":{}}})", parts[1]), "value").value, "shape"),
                     "the batch size of a value");
  }

  std::string json;
  Shape shape;
};

class ConsolidatedReader {
 public:
  explicit ConsolidatedReader(Bytes data) : data_(std::move(data)) {}

  Document read(std::string_view description) && {
    document_.dict = dict(DescribedLevel(description), {}, 0);
    return std::move(document_);
  }

 private:
  /// A tensorclass is read as a dict, so no class that the file names is looked up.
  TensorDict dict(const DescribedLevel& level, const Key& key, int depth) {
    if (depth > kMaxNesting) refuse("it nests past the limit of {} levels", kMaxNesting);
    const Json& about = level.about.value;
    if (about.contains("stack_dim")) refuse("it holds a lazy stack; consolidate a dense one");
    TensorDict entries(as_shape(member(about, "batch_size"), "the batch size"));
    const auto add = [&](const std::string& name, const TensorDict::Value& value) {
      if (entries.find(name) != nullptr) refuse("it has field {} twice", to_string(key.child(name)));
      entries.set(name, value);
    };
    for (const std::string& name : level.arrays.keys) {
      if (name.starts_with("<NJT")) refuse("torch's nested tensors are not supported");
      add(name, in_field(key.child(name), [&] { return array(member(level.arrays.value, name)); }));
    }
    for (const auto& [name, text] : level.values) {
      const DescribedValue value(text);
      add(name, document_.add_value(key.child(name), value.json, value.shape));
    }
    for (const auto& [name, text] : level.nested) {
      const DescribedLevel inner(text);
      if (inner.is_stack) {
        add(name, stacked_values(inner, 1));
        document_.encodings[key.child(name)] = {std::string(Encoding::kValues)};
      } else {
        add(name, dict(inner, key.child(name), depth + 1));
      }
    }
    name_axes(entries, as_axis_names(member(about, "names")));
    return entries;
  }

  Tensor array(const Json& described) const {
    const Json::array_t& parts = as_list(described, "an array");
    if (parts.size() < 4) refuse("expected its dtype, shape, start and end");
    const ArrayEntry entry = ArrayEntry::parse({{"dtype", parts[0]}, {"shape", parts[1]}});
    const std::int64_t start = as_count(parts[2], "its start");
    const std::int64_t end = as_count(parts[3], "its end");
    if (end < start) refuse("it ends before it starts");
    if (element_count(entry.shape) == 0) return Tensor::empty(entry.shape, entry.dtype);
    return dense_array(data_.part(start, end - start, "data"), entry.dtype, entry.shape);
  }

  /// The rows of a stack are named by their positions.
  Tensor stacked_values(const DescribedLevel& level, int depth) {
    if (depth > kMaxRank) refuse("a stack of values has more than {} axes", kMaxRank);
    std::map<std::string, Tensor> by_position;
    for (const auto& [name, text] : level.values) {
      const DescribedValue value(text);
      // Stacking repeats the value for each element of its batch.
      const std::int64_t each = std::ssize(value.json) + 1;
      if (element_count(value.shape) > room_for_values_ / each)
        refuse("its values would take more than {} bytes", kMaxHeaderBytes);
      room_for_values_ -= element_count(value.shape) * each;
      by_position[name] = Tensor::from_values(value.json).expand(value.shape);
    }
    for (const auto& [name, text] : level.nested)
      by_position[name] = stacked_values(DescribedLevel(text), depth + 1);
    std::vector<Tensor> rows;
    while (rows.size() < by_position.size()) {
      const auto found = by_position.find(std::to_string(rows.size()));
      if (found == by_position.end()) refuse("a stack of values has no row {}", rows.size());
      rows.push_back(found->second);
    }
    const std::int64_t axis = as_count(member(level.about.value, "stack_dim"), "stack_dim");
    return stack(rows, static_cast<int>(std::min<std::int64_t>(axis, kMaxRank)));
  }

  Bytes data_;
  Document document_;
  std::int64_t room_for_values_ = kMaxHeaderBytes;
};

/// A level's description, as it is put together.
struct LevelText {
  static void add(std::string& members, std::string_view name, std::string_view json) {
    members += fmt::format("{}{}:{}", members.empty() ? "" : ",", to_text(name, true), json);
  }

  std::string joined(std::string_view type, Json about) const {
    about["is_locked"] = false;
    return fmt::format(R"({{"cls":"{}","non_tensors":{{{}}},"leaves":{{{}}},"cls_metadata":{}{}{}}})", type,
                       values, arrays, to_text(about, true), nested.empty() ? "" : ",", nested);
  }

  std::string values;
  std::string arrays;
  std::string nested;
};

std::string describe_value(std::string_view json, const Shape& shape) {
  return fmt::format("[{},{},null]", json, to_text(to_list(shape)));
}

std::string describe_stack(std::span<const std::string> texts, const Shape& shape) {
  LevelText level;
  const std::size_t each = element_count(shape.from(1));
  for (std::size_t row = 0; row * each < texts.size(); ++row) {
    if (shape.size() == 1) {
      LevelText::add(level.values, std::to_string(row), describe_value(texts[row], {}));
    } else {
      LevelText::add(level.nested, std::to_string(row),
                     describe_stack(texts.subspan(row * each, each), shape.from(1)));
    }
  }
  return level.joined(kStackClass, {{"stack_dim", 0}, {"stack_dim_name", nullptr}});
}

class ConsolidatedWriter {
 public:
  ConsolidatedWriter(const Document& document, Sink sink) : document_(document), sink_(std::move(sink)) {}

  /// Writes the level's arrays, and returns its description.
  std::string write(const TensorDict& dict, const Key& key) {
    LevelText level;
    for (const std::string& name : dict.names()) {
      const Key inner = key.child(name);
      if (const auto* nested = std::get_if<TensorDict>(&dict.get(name))) {
        in_field(inner, [&] { check_nested_name(name); });
        LevelText::add(level.nested, name, write(*nested, inner));
      } else {
        in_field(inner, [&] { write_leaf(dense_only(std::get<Leaf>(dict.get(name))), inner, level); });
      }
    }
    if (key.parts().empty()) LevelText::add(level.nested, "size", R"({"batchtree_version":1})");
    Json names = Json::array();
    for (const std::string& name : dict.axis_names()) names.push_back(name.empty() ? Json() : Json(name));
    return level.joined("TensorDict",
                        {{"device", "cpu"}, {"names", names}, {"batch_size", to_list(dict.batch_shape())}});
  }

 private:
  static void check_nested_name(std::string_view name) {
    if (std::ranges::count(kLevelParts, name) != 0)
      fail<ArgumentError>("tensordict's file keeps that name for its own use");
  }

  void write_leaf(const Tensor& tensor, const Key& key, LevelText& level) {
    const std::string& name = key.parts().back();
    const Encoding* encoding = document_.encoding_of(key);
    if (encoding != nullptr && encoding->name == Encoding::kValue)
      return LevelText::add(level.values, name, describe_value(encoding->value, tensor.shape()));
    if (encoding != nullptr && encoding->name == Encoding::kValues) {
      check_nested_name(name);
      if (tensor.numel() == 0 || tensor.rank() == 0)
        fail<ShapeError>("tensordict has no stack of values with shape {}", to_string(tensor.shape()));
      return LevelText::add(level.nested, name, describe_stack(tensor.strings(), tensor.shape()));
    }
    if (encoding != nullptr || !is_ordinary(tensor.dtype())) {
      fail<DTypeError>("torch has no {}; save as .safetensors",
                       encoding != nullptr ? encoding->name : batchtree::name(tensor.dtype()));
    }
    const std::int64_t size = dense_size(tensor.dtype(), tensor.shape());
    const std::int64_t padding = (kWidestElement - size % kWidestElement) % kWidestElement;
    write_dense(tensor, sink_);
    sink_(std::string(padding, '\0'));
    const Json entry = ArrayEntry{tensor.dtype(), tensor.shape()}.to_json();
    const std::int64_t start = std::exchange(written_, written_ + size + padding);
    LevelText::add(level.arrays, name,
                   to_text(Json::array({entry["dtype"], entry["shape"], start, written_, padding})));
  }

  const Document& document_;
  Sink sink_;
  std::int64_t written_ = 0;
};

}  // namespace

bool is_consolidated(const Bytes& content) { return description_start(content) >= 0; }

Document read_consolidated(const Bytes& content) {
  const std::int64_t start = description_start(content);
  if (start < 0) refuse("it is truncated, or consolidate did not write it");
  return ConsolidatedReader(content.part(0, start, "data"))
      .read(content.text().substr(start, content.size - kTrailerBytes - start));
}

void write_consolidated(const Document& document, const Sink& sink,
                        const std::function<void(double)>& progress) {
  std::int64_t total = 0;
  for (const Leaf& leaf : document.dict.leaves()) {
    if (leaf.guest() == nullptr) total += std::min(leaf.tensor().nbytes(), INT64_MAX - total);
  }
  const std::string description =
      ConsolidatedWriter(document, reporting(sink, total, progress)).write(document.dict, {});
  const std::int64_t length = std::ssize(description);
  if (length > kMaxHeaderBytes)
    fail<ArgumentError>("the description would have {} bytes, and the limit is {}", length, kMaxHeaderBytes);
  sink(description);
  sink({reinterpret_cast<const char*>(&length), sizeof length});
}

}  // namespace batchtree::io
