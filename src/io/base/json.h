#pragma once

#include <cstdint>
#include <filesystem>
#include <nlohmann/json.hpp>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/core/shape.h"

/// These functions read untrusted JSON. They refuse a value that is not as expected, and `what` names it in
/// the error.
namespace batchtree::io {

using Json = nlohmann::json;

struct JsonObject {
  Json value;
  /// The keys are in the order of the text.
  std::vector<std::string> keys;
};

/// Refuses a size past `kMaxHeaderBytes`.
void check_header_size(std::uint64_t size, std::string_view what);

/// Reads a whole file, refusing one that is larger than `kMaxHeaderBytes`.
std::string header_file(const std::filesystem::path& path);

JsonObject parse_object(std::string_view text, std::string_view what);

/// Throws `ArgumentError` for a string that is not UTF-8.
std::string to_text(const Json& value, bool only_ascii = false);

/// Returns a JSON null if `object` has no such member or is not an object.
const Json& member(const Json& object, std::string_view name);

/// Accepts an integer from 0 to 2^62.
std::int64_t as_count(const Json& value, std::string_view what);
const std::string& as_text(const Json& value, std::string_view what);
const Json::array_t& as_list(const Json& value, std::string_view what);
Shape as_shape(const Json& value, std::string_view what);
/// Accepts null both for the whole list and for one axis without a name.
std::vector<std::string> as_axis_names(const Json& value);

Json to_list(const Shape& shape);

/// Refuses any version but those from 1 to `newest`.
void check_version(const Json& version, std::int64_t newest);

}  // namespace batchtree::io
