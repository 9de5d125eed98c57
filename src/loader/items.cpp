#include "loader/items.h"

#include <algorithm>

#include "core/fail.h"

namespace batchtree {
namespace {

void store_row(const Tensor& batch, std::int64_t row, const Tensor& value) {
  const bool is_plain_bytes =
      is_numeric(value.dtype()) && !is_packed(value.dtype()) && value.device().is_cpu();
  if (is_plain_bytes && value.is_contiguous()) {
    // Items are often a few bytes, and the general copy would cost many times that.
    std::copy_n(value.data(), value.nbytes(), batch.data() + row * value.nbytes());
  } else {
    batch.row(row).copy_(value);
  }
}

}  // namespace

void check_fields(std::span<const FieldInfo> fields) {
  TensorDict seen(Shape{0});
  for (const FieldInfo& field : fields) {
    if (seen.contains(field.key)) fail<ArgumentError>("field {} is repeated", to_string(field.key));
    if (is_wildcard(field.format) || !fits_rank(field.format, field.shape.size())) {
      fail<ShapeError>("field {} has format {} but items of shape {}", to_string(field.key),
                       name(field.format), to_string(field.shape));
    }
    seen.set(field.key, with_context("field " + to_string(field.key), [&] { return no_rows_of(field); }));
  }
}

bool has_ragged(std::span<const FieldInfo> fields) { return std::ranges::any_of(fields, &FieldInfo::ragged); }

Leaf no_rows_of(const FieldInfo& field) {
  const Tensor none = Tensor::empty(Shape{0}.followed_by(field.shape), field.dtype);
  return field.ragged ? Leaf(Ragged::from_offsets(none, Tensor::from_values({0}))) : Leaf(none);
}

void check_against_fields(std::span<const Tensor> tensors, std::span<const FieldInfo> fields,
                          const Shape& leading) {
  if (tensors.size() != fields.size()) {
    fail<ShapeError>("expected a tensor for each of {} fields but got {}", fields.size(), tensors.size());
  }
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const Tensor& tensor = tensors[i];
    const FieldInfo& field = fields[i];
    const Shape shape = leading.followed_by(field.shape);
    const int varying = field.ragged ? 1 : 0;
    if (!tensor.defined() || tensor.rank() < varying || tensor.shape().from(varying) != shape) {
      fail<ShapeError>("field {}: expected {} {} but got {}", to_string(field.key),
                       field.ragged ? "any number of rows of shape" : "shape", to_string(shape),
                       describe(tensor));
    }
    if (tensor.dtype() != field.dtype) {
      fail<DTypeError>("field {}: expected {} but got {}", to_string(field.key), name(field.dtype),
                       name(tensor.dtype()));
    }
  }
}

ItemStack::ItemStack(std::span<const FieldInfo> fields, std::int64_t count)
    : fields_(fields), tensors_(fields.size()) {
  for (std::size_t i = 0; i < fields.size(); ++i) {
    if (!fields[i].ragged)
      tensors_[i].push_back(Tensor::empty(Shape{count}.followed_by(fields[i].shape), fields[i].dtype));
  }
}

void ItemStack::add(std::span<const Tensor> item) {
  check_against_fields(item, fields_, {});
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (fields_[i].ragged) {
      tensors_[i].push_back(item[i].to(Device()).clone());
    } else {
      store_row(tensors_[i].front(), added_, item[i]);
    }
  }
  ++added_;
}

std::vector<Leaf> ItemStack::leaves() const {
  std::vector<Leaf> leaves;
  leaves.reserve(fields_.size());
  for (std::size_t i = 0; i < fields_.size(); ++i) {
    if (!fields_[i].ragged) {
      leaves.emplace_back(tensors_[i].front());
    } else {
      leaves.push_back(added_ == 0 ? no_rows_of(fields_[i]) : Leaf(Ragged(tensors_[i])));
    }
  }
  return leaves;
}

std::vector<Leaf> read_items(const Dataset& dataset, std::span<const FieldInfo> fields,
                             std::span<const std::int64_t> indices) {
  ItemStack stack(fields, std::ssize(indices));
  for (const std::int64_t index : indices)
    with_context([&] { return fmt::format("item {}", index); }, [&] { stack.add(dataset.item(index)); });
  return stack.leaves();
}

}  // namespace batchtree
