#include "loader/part.h"

#include <utility>

#include "core/fail.h"
#include "tensor/gpus.h"
#include "transforms/fused_pass.h"

namespace batchtree {
namespace {

bool is_on_host(const Leaf& column) {
  return column.guest() == nullptr && find_gpu(column.tensor().device()) == nullptr;
}

}  // namespace

Part::Part(const TensorDict& data)
    : length(data.length()),
      structure(data.copy()),
      keys(structure.leaf_keys()),
      columns(structure.leaves()) {
  for (std::size_t i = 0; i < columns.size(); ++i) {
    const auto* guest = dynamic_cast<const ElementBytesSource*>(columns[i].guest());
    std::optional<ElementBytes> found = guest == nullptr ? std::nullopt : guest->element_bytes();
    if (!found) continue;
    columns[i] = columns[i].derived(found->gather(Rows(std::span<const std::int64_t>(), length)));
    as_bytes.emplace(i, *std::move(found));
  }
}

Part::Part(std::shared_ptr<const Dataset> data)
    : length(data->length()),
      structure(Shape{0}),
      dataset(std::move(data)),
      dataset_fields(dataset->fields()) {
  if (length < 0) fail<ArgumentError>("DataLoader: the dataset's length is {}", length);
  for (const FieldInfo& field : dataset_fields) {
    if (structure.contains(field.key))
      fail<ArgumentError>("Dataset: field {} is repeated", to_string(field.key));
    if (is_wildcard(field.format) || !fits_rank(field.format, field.shape.size())) {
      fail<ShapeError>("Dataset: field {} has format {} but items of shape {}", to_string(field.key),
                       name(field.format), to_string(field.shape));
    }
    structure.set(field.key, Tensor::empty({0}, field.dtype));
    keys.push_back(field.key);
  }
}

std::optional<RowLayout> Part::layout(std::size_t field) const {
  if (dataset) {
    const FieldInfo& item = dataset_fields[field];
    return RowLayout{item.dtype, item.shape, contiguous_strides(item.shape, info(item.dtype).per_byte),
                     batch_format(axis_letters(item.format)), true};
  }
  if (!is_on_host(columns[field])) return std::nullopt;
  return layout_of(columns[field].tensor(), true);
}

std::vector<Tensor> Part::read(std::span<const std::int64_t> rows) const {
  std::vector<Tensor> tensors;
  if (!dataset) {
    const Rows checked(rows, length);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (const auto stored = as_bytes.find(i); stored != as_bytes.end()) {
        tensors.push_back(stored->second.gather(checked));
      } else {
        tensors.push_back(is_on_host(columns[i]) ? columns[i].tensor().gather(checked) : Tensor());
      }
    }
    return tensors;
  }
  try {
    tensors = dataset->read_batch(rows);
    check_against_fields(tensors, dataset_fields, {std::ssize(rows)});
  } catch (...) {
    rethrow_with_context("Dataset");
  }
  for (Tensor& tensor : tensors) tensor = tensor.to(Device()).contiguous();
  return tensors;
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
    if (!tensor.defined() || tensor.shape() != shape) {
      fail<ShapeError>("field {}: expected shape {} but got {}", to_string(field.key), to_string(shape),
                       describe(tensor));
    }
    if (tensor.dtype() != field.dtype) {
      fail<DTypeError>("field {}: expected {} but got {}", to_string(field.key), name(field.dtype),
                       name(tensor.dtype()));
    }
  }
}

}  // namespace batchtree
