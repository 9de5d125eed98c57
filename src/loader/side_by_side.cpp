#include "loader/side_by_side.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <utility>

#include "backends/cpu/memory.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

constexpr std::int64_t kWidestMatrix = 1 << 14;

/// Returns the size of a row, or 0 unless the row is narrow and contiguous.
std::int64_t narrow_bytes(const Leaf& leaf) {
  if (leaf.guest() != nullptr) return 0;
  const Tensor& column = leaf.tensor();
  if (!is_ordinary(column.dtype()) || !is_contiguous(column.shape().from(1), column.strides().from(1)))
    return 0;
  const std::int64_t nbytes = element_count(column.shape().from(1)) * item_size(column.dtype());
  return nbytes <= cpu::kCacheLine / 2 ? nbytes : 0;
}

struct NarrowColumn {
  std::size_t field;
  const std::byte* data;
  std::int64_t stride;
  std::int64_t nbytes;
  std::int64_t alignment;
  std::int64_t offset = 0;
};

/// With a size that is known when compiling, a row is one move.
template <std::size_t kBytes>
void spread(NarrowColumn column, Range rows, std::byte* matrix, std::int64_t stride) {
  for (std::int64_t row = rows.start; row < rows.start + rows.count; ++row) {
    std::memcpy(matrix + row * stride + column.offset, column.data + row * column.stride,
                kBytes > 0 ? kBytes : column.nbytes);
  }
}

void fill_matrix(std::span<const NarrowColumn> columns, std::int64_t rows, std::byte* matrix,
                 std::int64_t stride) {
  // The rows go in blocks that stay in the nearest cache until every column has been written.
  const std::int64_t step = std::max<std::int64_t>((std::int64_t{16} << 10) / stride, 16);
  for (std::int64_t first = 0; first < rows; first += step) {
    const Range some{first, std::min(step, rows - first)};
    for (const NarrowColumn& column : columns) {
      // There are more columns than the processor can follow by itself.
      if (first + 2 * step <= rows && column.stride == column.nbytes)
        cpu::prefetch(column.data + (first + step) * column.stride, step * column.nbytes);
      switch (column.nbytes) {
        case 1: spread<1>(column, some, matrix, stride); break;
        case 2: spread<2>(column, some, matrix, stride); break;
        case 4: spread<4>(column, some, matrix, stride); break;
        case 8: spread<8>(column, some, matrix, stride); break;
        default: spread<0>(column, some, matrix, stride);
      }
    }
  }
}

}  // namespace

TensorDict side_by_side(const TensorDict& rows) {
  constexpr std::size_t kFewest = 4;
  const std::vector<Leaf> leaves = rows.leaves();
  std::vector<NarrowColumn> columns;
  std::int64_t width = 0;
  for (std::size_t i = 0; i < leaves.size() && rows.length() > 0; ++i) {
    const std::int64_t nbytes = narrow_bytes(leaves[i]);
    if (nbytes == 0 || width + nbytes > kWidestMatrix / 2) continue;
    const Tensor& column = leaves[i].tensor();
    columns.push_back({i, column.data(), RowAddresses(column).stride, nbytes, item_size(column.dtype())});
    width += nbytes;
  }
  if (columns.size() < kFewest) return rows;
  // The widest elements go first, so that each is aligned.
  std::ranges::stable_sort(columns, std::greater(), &NarrowColumn::alignment);
  std::vector<std::int64_t> offsets(leaves.size(), -1);
  std::int64_t stride = 0;
  for (NarrowColumn& column : columns)
    offsets[column.field] = column.offset = std::exchange(stride, stride + column.nbytes);
  stride = (stride + columns[0].alignment - 1) / columns[0].alignment * columns[0].alignment;
  const Tensor matrix = Tensor::empty({rows.length(), stride}, DType::uint8);
  fill_matrix(columns, rows.length(), matrix.data(), stride);

  auto next = offsets.begin();
  return map_dict(rows, [&](const Leaf& leaf) {
    const std::int64_t offset = *next++;
    if (offset < 0) return leaf;
    const Tensor& column = leaf.tensor();
    const std::int64_t size = item_size(column.dtype());
    Strides strides = column.strides();
    strides[0] = stride / size;
    const Tensor view(matrix.storage(), column.dtype(), column.shape(), strides, offset / size);
    return leaf.derived(view.with_format(column.axes_format()));
  });
}

SharedStarts::SharedStarts(std::span<const std::shared_ptr<const Part>> parts,
                           std::span<const Place> places) {
  const std::vector<Leaf>& columns = parts[0]->columns;
  const auto is_among_others = [](const Leaf& leaf) {
    const std::int64_t nbytes = narrow_bytes(leaf);
    const std::int64_t stride = nbytes > 0 ? RowAddresses(leaf.tensor()).stride : 0;
    return stride > nbytes && stride <= kWidestMatrix;
  };
  const auto lead = std::ranges::find_if(columns, is_among_others);
  if (lead == columns.end()) return;
  std::vector<RowAddresses> leads;
  leads.reserve(parts.size());
  for (const auto& part : parts) leads.emplace_back(part->columns[lead - columns.begin()].tensor());

  fields_.resize(columns.size());
  std::int64_t lowest = 0;
  for (std::size_t field = 0; field < columns.size(); ++field) {
    if (columns[field].guest() != nullptr) continue;
    const std::int64_t distance = RowAddresses(columns[field].tensor()).first - leads[0].first;
    bool is_alike = std::abs(distance) < leads[0].stride;
    for (std::size_t part = 0; is_alike && part < parts.size(); ++part) {
      const RowAddresses own(parts[part]->columns[field].tensor());
      is_alike = own.stride == leads[part].stride && own.first - leads[part].first == distance;
    }
    fields_[field] = is_alike;
    if (is_alike) lowest = std::min(lowest, distance);
  }

  starts_.resize(places.size());
  for (std::size_t i = 0; i < places.size(); ++i)
    starts_[i] = leads[places[i].part].of(places[i].row) - leads[0].first;
  // A larger prefetch would leave the cache before it was read.
  if (std::ssize(starts_) * leads[0].stride > std::int64_t{4} << 20) return;
  const std::byte* const first = lead->tensor().data() + lowest;
  for (const std::int64_t start : starts_) cpu::prefetch(first + start, leads[0].stride);
}

}  // namespace batchtree
