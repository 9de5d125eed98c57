#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/shape.h"

/// JSON that is not to be trusted. What is not as expected is refused, with `what` it should have been.
namespace batchtree::io {

using Json = nlohmann::json;

struct JsonObject {
  Json value;
  /// In the order of the text.
  std::vector<std::string> keys;
};

/// Refuses a size past `kMaxHeaderBytes`.
void check_header_size(std::uint64_t size, std::string_view what);

/// The content of a file that is no larger than that.
std::string header_file(const std::filesystem::path& path);

JsonObject parse_object(std::string_view text, std::string_view what);

/// Throws `ArgumentError` for a string that is not UTF-8.
std::string to_text(const Json& value, bool only_ascii = false);

/// Null if `object` has no such member, or is no object.
const Json& member(const Json& object, std::string_view name);

/// From 0 to 2^62.
std::int64_t as_count(const Json& value, std::string_view what);
const std::string& as_text(const Json& value, std::string_view what);
const Json::array_t& as_list(const Json& value, std::string_view what);
Shape as_shape(const Json& value, std::string_view what);
/// Null, for no names or for one axis without a name, is allowed.
std::vector<std::string> as_axis_names(const Json& value);

Json to_list(const Shape& shape);

/// Refuses any version but those from 1 to `newest`.
void check_version(const Json& version, std::int64_t newest);

}  // namespace batchtree::io
