#include "loader/part.h"

#include <utility>

#include "core/fail.h"
#include "loader/items.h"
#include "loader/leaf_dataset.h"
#include "tensor/gpus.h"
#include "transforms/fused_ops.h"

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
  with_context("Dataset", [&] { check_fields(dataset_fields); });
  const auto* whole = dynamic_cast<const LeafDataset*>(dataset.get());
  if (whole != nullptr) columns = whole->no_rows().leaves();
  for (const FieldInfo& field : dataset_fields) {
    if (whole == nullptr) columns.push_back(no_rows_of(field));
    structure.set(field.key, columns[keys.size()]);
    keys.push_back(field.key);
  }
}

std::optional<RowLayout> Part::layout(std::size_t field) const {
  if (dataset && ragged(field) == nullptr) {
    const FieldInfo& item = dataset_fields[field];
    return RowLayout{item.dtype, item.shape, contiguous_strides(item.shape, info(item.dtype).per_byte),
                     batch_format(axis_letters(item.format)), true};
  }
  if (!is_on_host(columns[field])) return std::nullopt;
  return layout_of(columns[field].tensor(), true);
}

std::vector<Leaf> Part::read(std::span<const std::int64_t> rows) const {
  std::vector<Leaf> fields;
  if (!dataset) {
    const Rows checked(rows, length);
    for (std::size_t i = 0; i < columns.size(); ++i) {
      if (const auto stored = as_bytes.find(i); stored != as_bytes.end()) {
        fields.emplace_back(stored->second.gather(checked));
      } else {
        fields.emplace_back(is_on_host(columns[i]) ? columns[i].tensor().gather(checked) : Tensor());
      }
    }
    return fields;
  }
  if (const auto* whole = dynamic_cast<const LeafDataset*>(dataset.get())) return whole->read_leaves(rows);
  return with_context("Dataset", [&] {
    if (has_ragged(dataset_fields)) return read_items(*dataset, dataset_fields, rows);
    const std::vector<Tensor> tensors = dataset->read_batch(rows);
    check_against_fields(tensors, dataset_fields, {std::ssize(rows)});
    for (const Tensor& tensor : tensors) fields.emplace_back(tensor.to(Device()).contiguous());
    return fields;
  });
}

}  // namespace batchtree
