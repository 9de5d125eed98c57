#include <algorithm>

#include "batchtree/io/files.h"
#include "io/base/arrays.h"
#include "io/base/mappings.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"

namespace batchtree::io {
namespace {

struct NpyHeader {
  NpyType type;
  Shape shape;
  bool is_fortran;

  std::int64_t data_size() const { return element_count({element_count(shape), type.field_size()}); }
};

int npy_version(const Bytes& content) {
  const int major = content.little_endian<std::uint8_t>(6), minor = content.little_endian<std::uint8_t>(7);
  if (major < 1 || major > 3 || minor != 0)
    refuse("it is in npy format version {}.{}, and this release reads 1.0 to 3.0", major, minor);
  return major;
}

std::int64_t npy_text_start(const Bytes& content) { return npy_version(content) == 1 ? 10 : 12; }

std::int64_t npy_data_start(const Bytes& content) {
  const std::int64_t length = npy_version(content) == 1 ? content.little_endian<std::uint16_t>(8)
                                                        : content.little_endian<std::uint32_t>(8);
  if (length > kMaxNpyHeaderBytes)
    refuse("its header has {} bytes, and the limit is {}", length, kMaxNpyHeaderBytes);
  return npy_text_start(content) + length;
}

const Literal& header_item(const Literal& header, std::string_view key) {
  for (std::size_t i = 0; header.kind == Literal::Kind::dict && i < header.items.size(); i += 2) {
    if (header.items[i].text == key) return header.items[i + 1];
  }
  refuse("its header has no {:?}", key);
}

Literal npy_dictionary(const Bytes& content) {
  const std::int64_t start = npy_text_start(content);
  const Bytes text = content.part(start, npy_data_start(content) - start, "header");
  const auto* const latin1 = reinterpret_cast<const unsigned char*>(text.data);
  return parse_literal(to_utf8(npy_version(content) == 3 ? to_utf32(text.text())
                                                         : std::u32string(latin1, latin1 + text.size)));
}

NpyHeader read_npy_header(const Bytes& content) {
  const Literal header = npy_dictionary(content);
  const Literal& order = header_item(header, "fortran_order");
  if (order.kind != Literal::Kind::name || order.text == "None")
    refuse("its header has no valid fortran_order");
  return {NpyType::parse(header_item(header, "descr")), shape_of(header_item(header, "shape")),
          order.text == "True"};
}

/// Where the elements of an array, or of a field of its records, are.
struct Placement {
  std::int64_t offset = 0;
  Shape shape{};
  /// The strides count bytes.
  Strides strides{};

  /// Returns the placement with `axes` added, over contiguous elements of `size` bytes that begin at `start`.
  Placement inside(std::int64_t start, const Shape& axes, std::int64_t size) const {
    element_count({element_count(axes), size});
    Strides inner = contiguous_strides(axes);
    // Beside a size of 0 the strides could overflow, and they are never used.
    for (int axis = 0; axis < inner.size(); ++axis)
      inner[axis] = element_count(axes) == 0 ? 0 : inner[axis] * size;
    return {offset + start, shape.followed_by(axes), strides.followed_by(inner)};
  }
};

/// Returns the elements as contiguous bytes, copying them only if they are not contiguous already.
Bytes gathered(const Bytes& data, const Placement& place, std::int64_t size) {
  if (element_count(place.shape) == 0) return {};
  Shape shape;
  Strides strides;
  for (int axis = 0; axis < place.shape.size(); ++axis) {
    if (place.shape[axis] == 1) continue;
    shape.push_back(place.shape[axis]);
    strides.push_back(place.strides[axis]);
  }
  const Tensor bytes = Tensor::from_memory(data.data + place.offset, DType::uint8, shape.followed_by({size}),
                                           strides.followed_by({1}), data.memory);
  if (bytes.is_contiguous()) return data.part(place.offset, bytes.nbytes(), "data");
  Bytes joined = data.room_for(bytes.nbytes());
  std::int64_t at = 0;
  for (const Tensor& chunk : chunks_of(bytes)) {
    dense_array(joined.from(at), DType::uint8, chunk.shape()).copy_(chunk);
    at += chunk.nbytes();
    passed_over(chunk.nbytes());
  }
  return joined;
}

Tensor read_numbers(const Bytes& data, const NpyType& type, const Placement& place) {
  const auto is_whole = [&](std::int64_t stride) { return stride % type.size == 0; };
  if (element_count(place.shape) == 0 || type.is_big_endian ||
      !std::ranges::all_of(place.strides, is_whole) ||
      reinterpret_cast<std::uintptr_t>(data.data + place.offset) % alignment(type.dtype) != 0) {
    return dense_array(gathered(data, place, type.size), type.dtype, place.shape, type.is_big_endian);
  }
  Strides strides = place.strides;
  for (int axis = 0; axis < strides.size(); ++axis) strides[axis] /= type.size;
  return Tensor::from_memory(data.data + place.offset, type.dtype, place.shape, strides, data.memory,
                             data.is_writable);
}

Tensor read_strings(const Bytes& data, const NpyType& type, const Placement& place) {
  const std::int64_t count = element_count(place.shape);
  const Bytes bytes = gathered(data, place, type.size);
  std::vector<std::string> texts(count);
  const auto trimmed = [](auto text) { return text.substr(0, text.find_last_not_of('\0') + 1); };
  if (type.kind == 'S') {
    for (std::int64_t i = 0; i < count; ++i)
      texts[i] = trimmed(bytes.text().substr(i * type.size, type.size));
  } else {
    const std::int64_t width = type.size / 4;
    const Tensor codes = dense_array(bytes, DType::uint32, {count, width}, type.is_big_endian);
    const auto* const letters = reinterpret_cast<const char32_t*>(codes.data());
    for (std::int64_t i = 0; i < count; ++i)
      texts[i] = to_utf8(trimmed(std::u32string_view(letters + i * width, width)));
  }
  return Tensor::from_values(texts).reshape(place.shape);
}

TensorDict::Value read_value(const Bytes& data, const NpyType& type, const Placement& outer, const Key& key,
                             Document& document) {
  const Placement place = outer.inside(type.offset, type.shape, type.size);
  if (!type.is_record()) {
    if (!type.encoding.name.empty()) document.encodings[key] = type.encoding;
    return type.dtype == DType::string ? read_strings(data, type, place) : read_numbers(data, type, place);
  }
  TensorDict dict(place.shape);
  for (const NpyType& field : type.fields) {
    if (dict.contains(field.name)) refuse("it has field {} twice", to_string(key.child(field.name)));
    dict.set(field.name, read_value(data, field, place, key.child(field.name), document));
  }
  return dict;
}

/// Dropping const is safe, because the readers never write to these bytes.
Bytes borrowed_bytes(std::string_view text) {
  return {reinterpret_cast<std::byte*>(const_cast<char*>(text.data())), std::ssize(text), nullptr, false};
}

}  // namespace

std::int64_t npy_size(const Bytes& head) {
  const std::int64_t start = npy_data_start(head);
  return head.size < start ? start : start + read_npy_header(head).data_size();
}

std::string unsupported_npy_type(const Bytes& content) {
  if (!content.text().starts_with(kNpySignature)) return "";
  const Literal header = npy_dictionary(content);
  const Literal& description = header_item(header, "descr");
  try {
    NpyType::parse(description);
    return "";
  } catch (const FileFormatError& error) {
    return error.what();
  }
}

Document read_npy(const Bytes& content) {
  if (!content.text().starts_with(kNpySignature)) refuse("it does not begin as an npy file does");
  const NpyHeader header = read_npy_header(content);
  const std::int64_t start = npy_data_start(content);
  check_length(content, start + header.data_size());
  Dims order = identity_order(header.shape.size());
  for (int axis = 0; header.is_fortran && axis < order.size(); ++axis) order[axis] = order.size() - 1 - axis;
  const Placement stored = Placement().inside(0, header.shape.permuted(order), header.type.field_size());
  Document document;
  const TensorDict::Value value =
      read_value(content.from(start), header.type, {0, header.shape, stored.strides.permuted(order)},
                 header.type.is_record() ? Key() : Key("data"), document);
  document.is_array = !header.type.is_record();
  document.dict = document.is_array ? dict_of_entries({{"data", value}}) : std::get<TensorDict>(value);
  return document;
}

const NpyArray& NpyHeaders::parse(std::string_view head, std::int64_t size) {
  if (size == last_size_ && head.starts_with(last_)) return array_;
  if (!head.starts_with(kNpySignature)) refuse("it does not begin as an npy file does");
  const NpyHeader header = read_npy_header(borrowed_bytes(head));
  const NpyType& type = header.type;
  if (type.is_record() || type.dtype == DType::string || !type.encoding.name.empty() || !type.shape.empty())
    refuse("it holds records, strings or times, and only numbers can be stacked");
  const std::int64_t start = npy_data_start(borrowed_bytes(head));
  check_length({.size = size}, start + header.data_size());
  array_ = {type.dtype, header.shape, start, !type.is_big_endian && !header.is_fortran};
  last_ = head.substr(0, start);
  last_size_ = size;
  return array_;
}

std::int64_t npy_header_size(std::string_view start) {
  try {
    return start.starts_with(kNpySignature) ? npy_data_start(borrowed_bytes(start)) : 0;
  } catch (const FileFormatError&) {
    return 0;
  }
}

Tensor read_npy_array(std::string_view content) {
  return read_npy(borrowed_bytes(content)).dict.at("data").contiguous().clone();
}

}  // namespace batchtree::io
