#include "replay/step_layout.h"

#include <algorithm>
#include <cmath>
#include <tuple>
#include <utility>

#include "batchtree/replay/replay_buffer.h"
#include "core/fail.h"
#include "dict/key_messages.h"
#include "dict/walks.h"
#include "loader/episodes.h"

namespace batchtree {
namespace {

TensorDict keys_of(const TensorDict& steps) {
  TensorDict keys;
  for (const std::string& name : steps.names()) {
    const auto* nested = std::get_if<TensorDict>(&steps.get(name));
    keys.set(name, nested != nullptr ? TensorDict::Value(keys_of(*nested)) : Leaf(false));
  }
  return keys;
}

Tensor numbers_in(const Leaf& leaf) {
  Tensor tensor = leaf.to_tensor();
  tensor.check_defined();
  if (!is_ordinary(tensor.dtype()))
    fail<DTypeError>("expected numbers of whole bytes but got {}", name(tensor.dtype()));
  return tensor;
}

std::int64_t infinities_in(const Tensor& values) {
  const Tensor parts =
      values.to(is_complex(values.dtype()) ? DType::complex128 : DType::float64).contiguous();
  const Tensor reals = parts.reshape({parts.numel()}).view(DType::float64);
  return std::ranges::count_if(reals.values<const double>(), [](double x) { return std::isinf(x); });
}

std::int64_t rounded_up(std::int64_t size, std::int64_t unit) { return (size + unit - 1) / unit * unit; }

}  // namespace

Tensor cast_without_loss(const Tensor& values, DType dtype) {
  const DType given = values.dtype();
  if (given == dtype) return values;
  if (is_complex(given) && !is_complex(dtype))
    fail<DTypeError>("expected {}, as in the first step, but got {}", name(dtype), name(given));
  Tensor cast = values.to(dtype);
  bool is_kept = false;
  if (is_floating(dtype) || is_complex(dtype)) {
    const std::int64_t infinities = infinities_in(cast);
    is_kept = infinities == 0 || infinities == infinities_in(values);
  } else {
    // Both checks are needed: casting back misses a change of sign, and float64 misses a change in the lowest
    // bits.
    is_kept = equal(cast.to(given), values) && equal(cast.to(DType::float64), values.to(DType::float64));
  }
  if (!is_kept) {
    fail<DTypeError>(
        "the first step made it {}, which cannot hold this {} value; give that step a wider dtype",
        name(dtype), name(given));
  }
  return cast;
}

StepLayout::StepLayout(const TensorDict& steps, const Shape& leading, std::span<const Key> end_keys)
    : structure(keys_of(steps)), keys(steps.leaf_keys()) {
  if (keys.empty()) fail<ArgumentError>("expected a step with at least one field of numbers");
  for (const Leaf& leaf : steps.leaves()) {
    in_field(keys[fields.size()], [&] {
      const Tensor tensor = numbers_in(leaf);
      if (!tensor.shape().starts_with(leading)) {
        fail<ShapeError>("expected a shape that begins with {} but got {}", to_string(leading),
                         to_string(tensor.shape()));
      }
      const Shape shape = tensor.shape().from(leading.size());
      // A batch may have axes of rows, of a slice and of offsets before these.
      if (shape.size() > kMaxRank - 3)
        fail<ShapeError>("expected at most {} axes but got {}", kMaxRank - 3, shape.size());
      const std::string_view letters = axis_letters(tensor.axes_format());
      const bool has_format = !shape.empty() && std::ssize(letters) == tensor.rank();
      fields.push_back({tensor.dtype(), shape,
                        has_format ? batch_format(letters.substr(leading.size())) : Format::unspecified,
                        leaf.origin().kind, element_count(shape) * item_size(tensor.dtype())});
    });
  }

  // Narrow fields come first, so that they are prefetched together. Larger elements come before smaller ones,
  // which leaves no gaps.
  constexpr std::int64_t kNarrow = 512;
  std::vector<Field*> order;
  order.reserve(fields.size());
  for (Field& field : fields) order.push_back(&field);
  std::ranges::sort(order, {}, [](const Field* field) {
    return std::tuple(field->nbytes > kNarrow, -item_size(field->dtype), field);
  });
  std::int64_t unit = 1;
  for (Field* field : order) {
    unit = std::max(unit, item_size(field->dtype));
    field->offset = rounded_up(record_bytes, item_size(field->dtype));
    record_bytes = element_count({field->offset + field->nbytes});
  }
  if (record_bytes == 0)
    fail<ShapeError>("expected a step with at least one number, but its fields are empty");
  record_bytes = rounded_up(record_bytes, unit);

  for (const Key& key : end_keys) {
    const auto found = std::ranges::find(keys, key);
    if (found == keys.end()) {
      lacks_ends = std::ranges::equal(end_keys, ReplayOptions().ends);
      if (lacks_ends) continue;
      fail<MissingKeyError>("ends: there is no field {}; the fields are {}", to_string(key),
                            first_keys(keys));
    }
    ends.push_back(found - keys.begin());
    if (const Shape& shape = fields[ends.back()].shape; element_count(shape) != 1) {
      fail<ShapeError>("ends: expected one flag for each step, but field {} has shape {}", to_string(key),
                       to_string(shape));
    }
  }
}

std::vector<Tensor> StepLayout::conformed(const TensorDict& steps, const Shape& leading) const {
  std::vector<Tensor> values;
  values.reserve(fields.size());
  for (std::size_t i = 0; i < fields.size(); ++i) {
    const auto* leaf = std::get_if<Leaf>(steps.find(keys[i]));
    if (leaf == nullptr)
      fail<KeyMismatchError>("field {} is missing, but the first step had it", to_string(keys[i]));
    in_field(keys[i], [&] {
      const Tensor tensor = numbers_in(Leaf(*leaf));
      if (const Shape wanted = leading.followed_by(fields[i].shape); tensor.shape() != wanted)
        fail<ShapeError>("expected shape {} but got {}", to_string(wanted), to_string(tensor.shape()));
      values.push_back(cast_without_loss(tensor.to(Device()), fields[i].dtype).contiguous());
    });
  }
  if (const std::vector<Key> given = steps.leaf_keys(); given.size() > keys.size()) {
    const auto is_new = [&](const Key& key) { return std::get_if<Leaf>(structure.find(key)) == nullptr; };
    fail<KeyMismatchError>("field {} was not in the first step, which had {}",
                           to_string(*std::ranges::find_if(given, is_new)), first_keys(keys));
  }
  return values;
}

void StepLayout::mark_ends(std::span<const std::byte* const> values, std::span<std::uint8_t> is_last) const {
  for (const std::size_t field : ends) {
    const DType dtype = fields[field].dtype;
    const std::span bytes(values[field], is_last.size() * item_size(dtype));
    // Most calls have one step, which ends nothing.
    if (std::ranges::all_of(bytes, [](std::byte byte) { return byte == std::byte{0}; })) continue;
    in_field(keys[field], [&] {
      mark_last_steps(Tensor::from_memory(const_cast<std::byte*>(bytes.data()), dtype, {std::ssize(is_last)},
                                          {1}, nullptr, false),
                      is_last);
    });
  }
}

Leaf StepLayout::column(std::size_t field, const std::shared_ptr<Storage>& records, std::int64_t rows) const {
  const Field& own = fields[field];
  const std::int64_t unit = item_size(own.dtype);
  const Tensor view(records, own.dtype, Shape{rows}.followed_by(own.shape),
                    Strides{record_bytes / unit}.followed_by(contiguous_strides(own.shape)),
                    own.offset / unit);
  return {view.with_format(own.format), {.kind = own.kind}};
}

TensorDict StepLayout::assemble(std::vector<Leaf> leaves, const Shape& batch_shape) const {
  auto next = leaves.begin();
  return map_dict(structure, {0, batch_shape}, [&](const Leaf&) {
    check_batch_shape(*next, batch_shape);
    return std::move(*next++);
  });
}

}  // namespace batchtree
