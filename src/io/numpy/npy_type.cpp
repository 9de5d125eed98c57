#include "io/numpy/npy_type.h"

#include <fmt/ranges.h>

#include <algorithm>
#include <charconv>
#include <optional>

#include "io/base/failures.h"
#include "io/base/strings.h"

namespace batchtree::io {
namespace {

using LiteralKind = Literal::Kind;

/// Returns NumPy's letter for a dtype, or 0 if NumPy lacks it.
char numpy_kind(DType dtype) {
  if (!is_ordinary(dtype) || dtype == DType::bfloat16) return 0;
  // The letters are in the order of `DTypeKind`.
  return "biufc"[static_cast<int>(info(dtype).kind)];
}

/// Parses a string such as "<f4". Raw bytes give a record without fields.
NpyType parse_scalar(const std::string& text) {
  std::string_view rest = text;
  NpyType type{.is_big_endian = rest.starts_with('>')};
  if (rest.find_first_of("<>|=") == 0) rest.remove_prefix(1);
  if (rest.starts_with('O')) refuse("it holds Python objects, which only unpickling could read");
  if (const Encoding time{std::string(rest)}; time.is_time())
    return {rest[0], 8, DType::int64, type.is_big_endian, time};
  std::int32_t width = 0;
  if (rest.size() > 1 &&
      std::from_chars(&rest[1], rest.data() + rest.size(), width).ptr == rest.data() + rest.size() &&
      width > 0) {
    type.kind = rest[0];
    type.size = std::int64_t{width} * (type.kind == 'U' ? 4 : 1);
    if (type.kind == 'S') type.encoding.name = Encoding::kBytes;
    if (type.kind == 'U' || type.kind == 'S' || type.kind == 'V') return type;
    for (const DTypeInfo& entry : kDTypes) {
      type.dtype = entry.dtype;
      if (type.kind != 0 && numpy_kind(entry.dtype) == type.kind && item_size(entry.dtype) == type.size)
        return type;
    }
  }
  refuse("dtype {:?} is not supported", text);
}

/// Padding is the only use of raw bytes that has a meaning.
NpyType parse_type(const Literal& description, bool is_padding) {
  if (description.kind == LiteralKind::string) {
    NpyType type = parse_scalar(description.text);
    if (type.is_record() && !is_padding)
      refuse("dtype {:?} is raw bytes of an unknown type", description.text);
    return type;
  }
  if (description.kind == LiteralKind::tuple && description.items.size() == 2) {
    NpyType type = parse_type(description.items[0], is_padding);
    type.shape = shape_of(description.items[1]).followed_by(type.shape);
    return type;
  }
  if (description.kind != LiteralKind::list) refuse("its header has no valid dtype");
  NpyType record;
  for (const Literal& entry : description.items) {
    if (entry.items.size() != 2 && entry.items.size() != 3)
      refuse("its header has a field that is not valid");
    // A title may come before the name.
    const Literal& name = entry.items[0].items.empty() ? entry.items[0] : entry.items[0].items.back();
    if (name.kind != LiteralKind::string) refuse("its header has a field without a name");
    const bool pads = name.text.empty() && entry.items[1].text.starts_with("|V");
    NpyType field = in_field(name.text, [&] { return parse_type(entry.items[1], pads); });
    field.name = name.text;
    if (entry.items.size() == 3) field.shape = shape_of(entry.items[2]).followed_by(field.shape);
    record.add_field(std::move(field));
    if (pads) record.fields.pop_back();
  }
  return record;
}

}  // namespace

NpyType NpyType::parse(const Literal& description) { return parse_type(description, false); }

NpyType NpyType::of(const Tensor& tensor, const Encoding* encoding) {
  if (encoding != nullptr && encoding->is_time())
    return {encoding->name[0], 8, DType::int64, false, *encoding};
  const DType dtype = tensor.dtype();
  if (dtype != DType::string) {
    if (numpy_kind(dtype) == 0)
      fail<DTypeError>("NumPy has no {}; cast it, or save as .safetensors", batchtree::name(dtype));
    return {numpy_kind(dtype), item_size(dtype), dtype};
  }
  const bool is_bytes = encoding != nullptr && encoding->name == Encoding::kBytes;
  std::int64_t width = 1;
  for (const std::string& text : tensor.strings()) {
    if (text.ends_with('\0'))
      fail<DTypeError>("NumPy would drop the NUL that ends a string; save as .safetensors");
    width = std::max<std::int64_t>(width, is_bytes ? std::ssize(text) : std::ssize(to_utf32(text)));
  }
  return is_bytes ? NpyType{'S', width} : NpyType{'U', 4 * width};
}

void NpyType::add_field(NpyType field) {
  field.offset = size;
  size = element_count({size + field.field_size()});
  fields.push_back(std::move(field));
}

std::string NpyType::description() const {
  if (encoding.is_time()) return fmt::format("'<{}'", encoding.name);
  if (!is_record())
    return fmt::format("'{}{}{}'", size == 1 || kind == 'S' ? '|' : '<', kind, kind == 'U' ? size / 4 : size);
  std::vector<std::string> entries;
  entries.reserve(fields.size());
  for (const NpyType& field : fields) {
    entries.push_back(fmt::format("({}, {}{})", to_literal(field.name), field.description(),
                                  field.shape.empty() ? "" : ", " + to_literal(field.shape)));
  }
  return fmt::format("[{}]", fmt::join(entries, ", "));
}

Shape shape_of(const Literal& sizes) {
  if (sizes.kind != LiteralKind::tuple) refuse("its header has no valid shape");
  if (sizes.items.size() > kMaxRank)
    refuse("it has {} axes, and the limit is {}", sizes.items.size(), kMaxRank);
  Shape shape;
  for (const Literal& size : sizes.items) {
    if (size.kind != LiteralKind::integer) refuse("its header has no valid shape");
    shape.push_back(size.number);
  }
  return shape;
}

std::string to_literal(const Shape& shape) {
  return fmt::format("({}{})", fmt::join(shape, ", "), shape.size() == 1 ? "," : "");
}

}  // namespace batchtree::io
