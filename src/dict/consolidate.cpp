#include <algorithm>
#include <vector>

#include "batchtree/dict/arithmetic.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

bool goes_in_block(const Leaf& leaf, int record_axes) {
  if (leaf.guest() != nullptr) return false;
  const Tensor& tensor = leaf.tensor();
  // Several rows of a packed leaf with no other axes share a byte.
  const bool has_own_bytes = record_axes == 0 || tensor.rank() > record_axes || !is_packed(tensor.dtype());
  return tensor.device().is_cpu() && is_numeric(tensor.dtype()) && tensor.numel() > 0 && has_own_bytes;
}

/// Where the leaves go in a block that has one record for each index of their first axes.
class RecordLayout {
 public:
  RecordLayout(const std::vector<Leaf>& leaves, const Shape& records, std::int64_t least_alignment)
      : records_(records), offsets_(leaves.size()) {
    const auto alignment_of = [&](const Leaf& leaf) {
      return goes_in_block(leaf, records.size()) ? std::max(least_alignment, item_size(*leaf.dtype())) : 0;
    };
    std::int64_t widest = 1;
    for (const Leaf& leaf : leaves) widest = std::max(widest, alignment_of(leaf));
    // Placing the widest elements first leaves no gaps.
    for (std::int64_t alignment = widest; alignment > 0; alignment /= 2) {
      for (std::size_t i = 0; i < leaves.size(); ++i) {
        if (alignment_of(leaves[i]) != alignment) continue;
        offsets_[i] = record_bytes_;
        grow(leaves[i].tensor().nbytes() / element_count(records), alignment);
      }
    }
    grow(0, widest);
  }

  std::int64_t nbytes() const { return element_count({element_count(records_), record_bytes_}); }

  Tensor place(std::size_t leaf, const Tensor& like, const Tensor& block) const {
    const DType dtype = like.dtype();
    const auto in_elements = [&](std::int64_t nbytes) {
      return nbytes / item_size(dtype) * info(dtype).per_byte;
    };
    Strides between = contiguous_strides(records_);
    for (int axis = 0; axis < between.size(); ++axis) between[axis] *= in_elements(record_bytes_);
    const Strides within = contiguous_strides(like.shape().from(records_.size()), info(dtype).per_byte);
    return {block.storage(), dtype, like.shape(), between.followed_by(within), in_elements(offsets_[leaf])};
  }

 private:
  void grow(std::int64_t nbytes, std::int64_t alignment) {
    record_bytes_ = element_count({record_bytes_ + nbytes + alignment - 1}) / alignment * alignment;
  }

  Shape records_;
  std::vector<std::int64_t> offsets_;
  std::int64_t record_bytes_ = 0;
};

}  // namespace

TensorDict consolidate(const TensorDict& dict) { return consolidate(dict, BlockLayout::fields); }

TensorDict consolidate(const TensorDict& dict, BlockLayout layout) {
  constexpr std::int64_t kFieldAlignment = 64;
  const TensorDict source = dict.copy();
  // Laid out by fields, the whole dict is one record.
  const Shape records = layout == BlockLayout::rows ? source.batch_shape() : Shape();
  const RecordLayout places(source.leaves(), records, layout == BlockLayout::rows ? 1 : kFieldAlignment);
  // The block starts as zeros, so that the gaps and the spare bits of packed rows are defined.
  const Tensor block = Tensor::zeros({places.nbytes()}, DType::uint8);
  std::size_t count = 0;
  TensorDict result = with_context("consolidate", [&] {
    return map_dict(source, [&](const Leaf& leaf) {
      const std::size_t number = count++;
      if (!goes_in_block(leaf, records.size())) return leaf.clone();
      const Tensor& tensor = leaf.tensor();
      return leaf.derived(places.place(number, tensor, block).copy_(tensor).with_format(tensor.format()));
    });
  });
  result.lock();
  result.node()->is_consolidated = true;
  return result;
}

}  // namespace batchtree
