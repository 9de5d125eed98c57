#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/dtype.h"
#include "io/base/json.h"

namespace batchtree::io {

inline constexpr std::string_view kMetaFile = "meta.json";
inline constexpr std::string_view kArraySuffix = ".memmap";
/// This member of meta.json holds a name that is unique to each save.
inline constexpr std::string_view kSaveMember = "_batchtree_save";

/// The name of a key's file or folder, which cannot lead out of its parent.
std::string memmap_name(std::string_view key);

/// What a meta.json says.
struct Meta {
  enum class Kind : std::uint8_t { dict, value, values, lazy_stack, tensorclass };

  /// Refuses a meta.json that is not tensordict's.
  explicit Meta(std::string content);

  /// The members of a dict that stand for its entries, in order.
  std::vector<std::string> entry_names() const;

  std::string text;
  Kind kind = Kind::dict;
  /// The parsed JSON, without the members that hold users' values. Only `raw_members` reads those.
  JsonObject structure;
};

struct ArrayEntry {
  DType dtype;
  Shape shape;

  static bool describes(const Json& entry) { return entry.is_object() && !entry.contains("type"); }
  static ArrayEntry parse(const Json& entry);
  Json to_json() const;
};

}  // namespace batchtree::io
