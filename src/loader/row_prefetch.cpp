#include "loader/row_prefetch.h"

#include <algorithm>

#include "backends/cpu/memory.h"

namespace batchtree {

RowPrefetch::RowPrefetch(const Source& source) : most_rows_(source.keys().size()) {
  // The kernels stream wider rows well enough by themselves.
  constexpr std::int64_t kWidestField = 512;
  if (!source.is_direct || source.has_chunks || source.parts.size() > 1 || source.has_windows()) return;
  std::vector<Group> alone;
  for (std::size_t field = 0; field < source.keys().size(); ++field) {
    const std::optional<RowLayout> rows = source.layout(field);
    if (!rows || !is_ordinary(rows->dtype) || !is_contiguous(rows->shape, rows->strides)) continue;
    const Tensor& column = source.parts[0]->columns[field].tensor();
    const std::int64_t nbytes = element_count(rows->shape) * item_size(rows->dtype);
    if (column.numel() > 0 && nbytes <= kWidestField)
      alone.push_back({column.data(), RowAddresses(column).stride, nbytes, {field}});
  }
  std::ranges::sort(alone, {}, &Group::first);
  for (const Group& field : alone) {
    Group* const last = groups_.empty() ? nullptr : &groups_.back();
    const std::int64_t offset = last == nullptr ? 0 : field.first - last->first;
    if (last != nullptr && field.stride == last->stride && offset < last->stride &&
        offset <= last->nbytes + cpu::kCacheLine) {
      last->nbytes = std::max(last->nbytes, offset + field.nbytes);
      last->fields.push_back(field.fields.front());
    } else {
      groups_.push_back(field);
    }
  }
  // More would leave the cache before it was read.
  constexpr std::int64_t kMostBytes = std::int64_t{4} << 20;
  constexpr std::int64_t kFewRows = 16;
  for (const Group& group : groups_) {
    for (const std::size_t field : group.fields)
      most_rows_[field] = group.fields.size() == 1 ? kFewRows : kMostBytes / group.nbytes;
  }
}

void RowPrefetch::prefetch(std::span<const std::int64_t> rows) const {
  for (const Group& group : groups_) {
    if (!covers(group.fields.front(), std::ssize(rows))) continue;
    for (const std::int64_t row : rows)
      cpu::prefetch<cpu::Cache::second>(group.first + row * group.stride, group.nbytes);
  }
}

}  // namespace batchtree
