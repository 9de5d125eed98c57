#include "loader/source.h"

#include <fmt/ranges.h>

#include <map>
#include <utility>

#include "core/fail.h"

namespace batchtree {
namespace {

[[noreturn]] void fail_for_missing(const Key& key, std::span<const Key> keys) {
  constexpr std::size_t kShown = 20;
  std::vector<std::string> shown;
  for (const Key& known : keys.first(std::min(keys.size(), kShown))) shown.push_back(to_string(known));
  if (keys.size() > kShown) shown.emplace_back("...");
  fail<MissingKeyError>("transforms: there is no field {}; the fields are {}", to_string(key),
                        fmt::join(shown, ", "));
}

}  // namespace

Source::Source(const TensorDict& data)
    : length(data.length()),
      structure(data.copy()),
      keys(structure.leaf_keys()),
      columns(structure.leaves()) {}

Source::Source(std::shared_ptr<const Dataset> data)
    : length(data->length()),
      structure(Shape{0}),
      dataset(std::move(data)),
      dataset_fields(dataset->fields()) {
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

TensorDict Source::assemble(std::vector<Leaf> fields, std::int64_t rows) const {
  if (dataset && std::ssize(structure.names()) != std::ssize(keys)) {
    // Fields of one nested dict need not be listed together, so their order may not be the tree's.
    TensorDict batch(Shape{rows});
    for (std::size_t i = 0; i < keys.size(); ++i) batch.set(keys[i], std::move(fields[i]));
    return batch;
  }
  auto next = fields.begin();
  return structure.map_leaves(1, {rows}, [&](const Leaf&) { return std::move(*next++); });
}

std::vector<Transform> transforms_by_field(std::span<const Key> keys,
                                           std::span<const FieldTransform> transforms) {
  std::vector<Transform> by_field(keys.size());
  if (transforms.empty()) return by_field;
  std::map<Key, std::int64_t> positions;
  for (const Key& key : keys) positions.emplace(key, std::ssize(positions));
  std::vector<bool> seen(keys.size());
  for (const auto& [field, transform] : transforms) {
    std::int64_t position = 0;
    if (const auto* key = std::get_if<Key>(&field.value)) {
      if (!positions.contains(*key)) fail_for_missing(*key, keys);
      position = positions[*key];
    } else {
      const int given = std::get<int>(field.value);
      if (given < -std::ssize(keys) || given >= std::ssize(keys)) {
        fail<OutOfRangeError>("transforms: there is no field {} among {} fields", given, keys.size());
      }
      position = resolve_index(given, std::ssize(keys));
    }
    if (seen[position]) fail<ArgumentError>("transforms: field {} is given twice", to_string(keys[position]));
    seen[position] = true;
    by_field[position] = transform;
  }
  return by_field;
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
