#include "io/base/json.h"

#include "batchtree/io/files.h"
#include "io/base/bytes.h"

namespace batchtree::io {
namespace {

// Each level of a dict takes an object and a list, and the values in it may nest too.
constexpr int kMaxJsonNesting = 4 * kMaxNesting;

/// Checks the text and lists its top-level keys, before any of it is kept.
class Survey final : public nlohmann::json_sax<Json> {
 public:
  explicit Survey(std::string_view what) : what_(what) {}

  bool null() override { return true; }
  bool boolean(bool /*value*/) override { return true; }
  bool number_integer(number_integer_t /*value*/) override { return true; }
  bool number_unsigned(number_unsigned_t /*value*/) override { return true; }
  bool number_float(number_float_t /*value*/, const string_t& text) override {
    // An integer that arrives as a float is too large for 64 bits, and would be rounded.
    if (text.find_first_not_of("-0123456789") == std::string::npos)
      refuse("its {} has an integer that overflows 64 bits", what_);
    return true;
  }
  bool string(string_t& /*value*/) override { return true; }
  bool binary(binary_t& /*value*/) override { return true; }
  bool start_object(std::size_t /*size*/) override { return enter(); }
  bool start_array(std::size_t /*size*/) override { return enter(); }
  bool end_object() override { return --depth_ >= 0; }
  bool end_array() override { return --depth_ >= 0; }
  bool key(string_t& name) override {
    if (depth_ == 1) keys.push_back(name);
    return true;
  }
  bool parse_error(std::size_t position, const std::string& /*token*/,
                   const Json::exception& /*error*/) override {
    refuse("its {} is not valid JSON at byte {}", what_, position);
  }

  std::vector<std::string> keys;

 private:
  bool enter() {
    if (++depth_ > kMaxJsonNesting)
      refuse("its {} nests past the limit of {} levels", what_, kMaxJsonNesting);
    return true;
  }

  std::string_view what_;
  int depth_ = 0;
};

[[noreturn]] void refuse_value(const Json& value, std::string_view what, std::string_view expected) {
  refuse("expected {} as {} but got {}", expected, what,
         value.is_number() ? value.dump() : value.type_name());
}

}  // namespace

void check_header_size(std::uint64_t size, std::string_view what) {
  if (size > kMaxHeaderBytes) refuse("its {} has {} bytes, and the limit is {}", what, size, kMaxHeaderBytes);
}

std::string header_file(const fs::path& path) {
  std::error_code unknown;
  if (const std::uintmax_t size = fs::file_size(Descriptor::checked(path), unknown); !unknown)
    check_header_size(size, "content");
  return std::string(file_bytes(path, Access::copy).text());
}

JsonObject parse_object(std::string_view text, std::string_view what) {
  check_header_size(text.size(), what);
  Survey survey(what);
  Json::sax_parse(text, &survey);
  JsonObject parsed{Json::parse(text), std::move(survey.keys)};
  if (!parsed.value.is_object()) refuse("its {} is not a JSON object", what);
  if (parsed.value.size() != parsed.keys.size()) refuse("its {} has a key twice", what);
  return parsed;
}

std::string to_text(const Json& value, bool only_ascii) {
  try {
    return value.dump(-1, ' ', only_ascii);
  } catch (const Json::type_error&) {
    fail<ArgumentError>("a key or a name is not UTF-8");
  }
}

const Json& member(const Json& object, std::string_view name) {
  static const Json none;
  const auto found = object.find(name);
  return found == object.end() ? none : *found;
}

std::int64_t as_count(const Json& value, std::string_view what) {
  if (!value.is_number_unsigned() || value.get<std::uint64_t>() > std::uint64_t{1} << 62)
    refuse_value(value, what, "an integer from 0 to 2^62");
  return value.get<std::int64_t>();
}

const std::string& as_text(const Json& value, std::string_view what) {
  if (!value.is_string()) refuse_value(value, what, "a string");
  return value.get_ref<const std::string&>();
}

const Json::array_t& as_list(const Json& value, std::string_view what) {
  if (!value.is_array()) refuse_value(value, what, "a list");
  return value.get_ref<const Json::array_t&>();
}

Shape as_shape(const Json& value, std::string_view what) {
  const Json::array_t& sizes = as_list(value, what);
  if (sizes.size() > kMaxRank) refuse("{} has {} axes, and the limit is {}", what, sizes.size(), kMaxRank);
  Shape shape;
  for (const Json& size : sizes) shape.push_back(as_count(size, "a size"));
  element_count(shape);
  return shape;
}

std::vector<std::string> as_axis_names(const Json& value) {
  std::vector<std::string> names;
  if (value.is_null()) return names;
  for (const Json& name : as_list(value, "the axis names"))
    names.push_back(name.is_null() ? "" : as_text(name, "an axis name"));
  return names;
}

Json to_list(const Shape& shape) { return std::vector(shape.begin(), shape.end()); }

void check_version(const Json& version, std::int64_t newest) {
  const std::int64_t number = as_count(version, "the format version");
  if (number < 1 || number > newest)
    refuse("it is in format version {}, and this release reads up to version {}", number, newest);
}

}  // namespace batchtree::io
