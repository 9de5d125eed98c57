#include <algorithm>

#include "batchtree/dict/shapes.h"
#include "batchtree/io/files.h"
#include "io/base/arrays.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"

namespace batchtree::io {
namespace {

NpyType leaf_type(const Document& document, const Leaf& leaf, const Key& key) {
  return in_field(key, [&] {
    const Encoding* encoding = document.encoding_of(key);
    if (encoding != nullptr && encoding->is_json())
      fail<DTypeError>("an npy file holds only arrays; save as .safetensors or .npz");
    return NpyType::of(dense_only(leaf), encoding);
  });
}

NpyType record_type(const Document& document, const TensorDict& dict, const Key& path) {
  NpyType record;
  for (const std::string& name : dict.names()) {
    const Key key = path.child(name);
    if (name.empty()) fail<ArgumentError>("field {}: NumPy's fields need names", to_string(key));
    const auto* leaf = std::get_if<Leaf>(&dict.get(name));
    NpyType field =
        leaf != nullptr ? leaf_type(document, *leaf, key) : record_type(document, dict.dict_at(name), key);
    field.name = name;
    field.shape =
        (leaf != nullptr ? leaf->shape() : dict.dict_at(name).batch_shape()).from(dict.batch_shape().size());
    record.add_field(std::move(field));
  }
  return record;
}

/// `records` has the bytes of a record along its last axis, and the dict's batch shape before that.
void fill_records(const Tensor& records, const TensorDict& dict, const NpyType& type) {
  for (const NpyType& field : type.fields) {
    if (field.field_size() == 0) continue;
    const Tensor place = records.slice(-1, {field.offset, field.offset + field.field_size()});
    if (field.is_record()) {
      const TensorDict nested = dict.dict_at(field.name);
      fill_records(*place.try_view(nested.batch_shape().followed_by({field.size})), nested, field);
    } else {
      const Tensor values =
          npy_elements(std::get<Leaf>(dict.get(field.name)).to_tensor(), field).to(Device()).contiguous();
      place.copy_(dense_array({values.data(), values.nbytes()}, DType::uint8, place.shape()));
    }
  }
}

void write_records(const TensorDict& dict, const NpyType& type, const Sink& sink) {
  const Shape& shape = dict.batch_shape();
  const std::int64_t size = element_count({element_count(shape), type.size});
  if (size == 0) return;
  if (size <= kChunkBytes || shape.empty()) {
    const Tensor records = Tensor::empty(shape.followed_by({type.size}), DType::uint8);
    fill_records(records, dict, type);
    write_dense(records, sink);
    return;
  }
  const std::int64_t step = kChunkBytes / (size / shape[0]);
  for (std::int64_t row = 0; row < shape[0]; row += std::max<std::int64_t>(step, 1))
    write_records(step == 0 ? dict.row(row) : dict.slice({row, row + step}), type, sink);
}

}  // namespace

std::string npy_header(const NpyType& type, const Shape& shape) {
  std::string text = fmt::format("{{'descr': {}, 'fortran_order': False, 'shape': {}, }}", type.description(),
                                 to_literal(shape));
  constexpr std::size_t kAlignment = 64;
  const bool is_long = text.size() + kAlignment > UINT16_MAX;
  const std::size_t length_bytes = is_long ? 4 : 2;
  text.append(kAlignment - 1 - (8 + length_bytes + text.size()) % kAlignment, ' ').push_back('\n');
  const std::int64_t length = std::ssize(text);
  if (length > kMaxNpyHeaderBytes)
    fail<ArgumentError>("the fields need a header of {} bytes, and the limit is {}", length,
                        kMaxNpyHeaderBytes);
  return fmt::format("{}{:c}{:c}{}{}", kNpySignature, is_long ? 2 : 1, 0,
                     std::string_view(reinterpret_cast<const char*>(&length), length_bytes), text);
}

Tensor npy_elements(const Tensor& tensor, const NpyType& type) {
  if (tensor.dtype() != DType::string) return tensor;
  Tensor elements = Tensor::zeros({tensor.numel(), type.size}, DType::uint8);
  std::byte* next = elements.data();
  for (const std::string& text : tensor.strings()) {
    if (type.kind == 'S') {
      std::ranges::copy(text, reinterpret_cast<char*>(next));
    } else {
      std::ranges::copy(to_utf32(text), reinterpret_cast<char32_t*>(next));
    }
    next += type.size;
  }
  return elements;
}

void write_npy(const Document& document, const Sink& sink, const std::function<void(double)>& progress) {
  const TensorDict& dict = document.dict;
  const Leaf* const array = document.is_array ? &std::get<Leaf>(dict.values()[0]) : nullptr;
  const NpyType type =
      array != nullptr ? leaf_type(document, *array, dict.names()[0]) : record_type(document, dict, {});
  const Shape shape = array != nullptr ? array->shape() : dict.batch_shape();
  const std::string header = npy_header(type, shape);
  const Sink out =
      reporting(sink, std::ssize(header) + element_count({element_count(shape), type.size}), progress);
  out(header);
  if (array != nullptr) {
    write_dense(npy_elements(array->to_tensor(), type), out);
  } else {
    write_records(dict, type, out);
  }
}

}  // namespace batchtree::io
