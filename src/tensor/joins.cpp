#include <cstring>
#include <string>
#include <vector>

#include "batchtree/tensor/arithmetic.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

bool differ_only_along(int axis, const Shape& a, const Shape& b) {
  if (a.size() != b.size()) return false;
  for (int other = 0; other < a.size(); ++other) {
    if (other != axis && a[other] != b[other]) return false;
  }
  return true;
}

Format stacked_format(Format format, int axis) {
  std::string letters(axis_letters(format));
  return letters.empty() ? Format::unspecified : format_with_letters(letters.insert(axis, 1, 'n'));
}

Tensor join_all(std::span<const Tensor> tensors, int axis, bool stacks) {
  std::vector<const Tensor*> pointers;
  pointers.reserve(tensors.size());
  for (const Tensor& tensor : tensors) pointers.push_back(&tensor);
  return with_context(stacks ? "stack" : "cat", [&] { return join(pointers, axis, stacks); });
}

}  // namespace

Tensor join(std::span<const Tensor* const> tensors, int axis, bool stacks) {
  if (tensors.empty()) fail<ShapeError>("there are no tensors");
  const Tensor& first = *tensors.front();
  axis = resolve_axis(axis, first.rank() + (stacks ? 1 : 0));
  const auto length_of = [&](const Tensor& tensor) { return stacks ? 1 : tensor.shape()[axis]; };
  Shape shape = first.shape().spliced(axis, stacks ? 0 : 1, {0});
  DType dtype = first.dtype();
  Format format = first.axes_format();
  for (std::size_t i = 0; i < tensors.size(); ++i) {
    const Tensor& tensor = *tensors[i];
    tensor.check_defined();
    if (!differ_only_along(stacks ? -1 : axis, first.shape(), tensor.shape())) {
      fail<ShapeError>("item 0 has shape {} but item {} has {}", to_string(first.shape()), i,
                       to_string(tensor.shape()));
    }
    shape[axis] += length_of(tensor);
    if (!stacks) element_count({shape[axis]});
    if (tensor.dtype() != dtype) dtype = promote_types(dtype, tensor.dtype());
    if (format != Format::unspecified && tensor.axes_format() != format) format = Format::unspecified;
  }

  Tensor result = Tensor::empty(shape, dtype, first.device());
  const std::int64_t runs = element_count(shape.first(axis));
  const std::int64_t step_bytes = element_count(shape.from(axis + 1)) * item_size(dtype);
  std::byte* const bytes = result.storage()->is_on_host() ? result.data() : nullptr;
  std::int64_t start = 0;
  for (const Tensor* tensor : tensors) {
    const std::int64_t length = length_of(*tensor);
    if (bytes != nullptr && tensor->dtype() == dtype && is_small_block(*tensor)) {
      const std::byte* from = tensor->data();
      for (std::int64_t run = 0; run < runs; ++run, from += length * step_bytes)
        std::memcpy(bytes + (run * shape[axis] + start) * step_bytes, from, length * step_bytes);
    } else {
      (stacks ? result.select(axis, start) : result.slice(axis, {start, start + length})).copy_(*tensor);
    }
    start += length;
  }
  if (format == Format::unspecified) return result;
  return result.with_format(stacks ? stacked_format(format, axis) : format);
}

Tensor stack(std::span<const Tensor> tensors, int axis) { return join_all(tensors, axis, true); }
Tensor cat(std::span<const Tensor> tensors, int axis) { return join_all(tensors, axis, false); }

}  // namespace batchtree
