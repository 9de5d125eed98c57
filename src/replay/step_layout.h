#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <span>
#include <vector>

#include "batchtree/dict/tensor_dict.h"

namespace batchtree {

/// The fields of a step, and where each lies in its record. They lie side by side, so that drawing a step is
/// a few trips to memory and not one for each field.
struct StepLayout {
  struct Field {
    DType dtype;
    Shape shape;
    /// The format of a batch of the field.
    Format format;
    /// The field's `Leaf::Origin::kind`.
    std::uint8_t kind;
    std::int64_t nbytes;
    std::int64_t offset = 0;
  };

  /// Takes the layout from steps whose leaves have `leading` axes before their own.
  StepLayout(const TensorDict& steps, const Shape& leading, std::span<const Key> end_keys);

  /// Returns each field of `steps` in the layout's dtype, contiguous and on the host. Throws, naming the
  /// field, unless the steps have exactly the layout's fields, under the axes of `leading`.
  std::vector<Tensor> conformed(const TensorDict& steps, const Shape& leading) const;

  /// Sets each of `is_last` whose step ends an episode. `values` has where each field's values begin.
  void mark_ends(std::span<const std::byte* const> values, std::span<std::uint8_t> is_last) const;

  /// Views one field of the first `rows` records in `records`.
  Leaf column(std::size_t field, const std::shared_ptr<Storage>& records, std::int64_t rows) const;
  /// A dict like a step's, from a leaf for each field.
  TensorDict assemble(std::vector<Leaf> leaves, const Shape& batch_shape) const;

  /// The keys, with no batch axes at any level.
  TensorDict structure;
  std::vector<Key> keys;
  std::vector<Field> fields;
  std::vector<std::size_t> ends;
  /// Whether the steps lack the field that ends episodes by default. Only single steps can then be drawn.
  bool lacks_ends = false;
  std::int64_t record_bytes = 0;
};

/// Casts `values` to `dtype`. Throws `DTypeError` if that would change a value by more than rounding to a
/// float does.
Tensor cast_without_loss(const Tensor& values, DType dtype);

}  // namespace batchtree
