#include "loader/episodes.h"

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// Counts the sorted `items` whose key is at most `bound`. The search has no branch to mispredict.
template <class T, class KeyOf>
std::size_t count_up_to(std::span<const T> items, std::int64_t bound, const KeyOf& key_of) {
  if (items.empty()) return 0;
  std::size_t low = 0;
  for (std::size_t count = items.size(); count > 1;) {
    const std::size_t half = count / 2;
    low += key_of(items[low + half - 1]) <= bound ? half : 0;
    count -= half;
  }
  return low + (key_of(items[low]) <= bound ? 1 : 0);
}

std::size_t count_up_to(std::span<const std::int64_t> items, std::int64_t bound) {
  return count_up_to(items, bound, [](std::int64_t item) { return item; });
}

/// Erases the first `dropped` items once they are the greater part, which takes constant time on average.
template <class T>
void erase_dropped(std::vector<T>& items, std::size_t& dropped) {
  if (dropped <= items.size() / 2) return;
  items.erase(items.begin(), items.begin() + static_cast<std::ptrdiff_t>(dropped));
  dropped = 0;
}

}  // namespace

void Episodes::finish() {
  if (end_ > (ends().empty() ? first_ : ends_.back())) ends_.push_back(end_);
}

void Episodes::drop_before(std::int64_t step) {
  first_ = step;
  while (dropped_ < ends_.size() && ends_[dropped_] <= step) ++dropped_;
  erase_dropped(ends_, dropped_);
}

Episode Episodes::around(std::int64_t step) const {
  const std::span<const std::int64_t> all = ends();
  const std::size_t before = count_up_to(all, step);
  return {before == 0 ? first_ : all[before - 1], before == all.size() ? end_ : all[before]};
}

void EpisodeStarts::follow(const Episodes& episodes) {
  const std::span<const std::int64_t> ends = episodes.ends();
  const std::int64_t oldest_end = ends.empty() ? episodes.end() : ends.front();
  oldest_ = episodes.first();
  newest_ = ends.empty() ? episodes.end() : ends.back();
  while (dropped_ < whole_.size() && whole_[dropped_].first < oldest_end) ++dropped_;
  erase_dropped(whole_, dropped_);
  if (!ends.empty() && ends.back() > listed_up_to_) {
    for (std::size_t i = std::max<std::size_t>(1, count_up_to(ends, listed_up_to_)); i < ends.size(); ++i) {
      if (const std::int64_t count = count_in(ends[i - 1], ends[i]); count > 0) {
        whole_.push_back({listed_, ends[i - 1]});
        listed_ += count;
      }
      listed_up_to_ = ends[i];
    }
  }
  in_oldest_ = count_in(oldest_, oldest_end);
  in_whole_ = dropped_ < whole_.size() ? listed_ - whole_[dropped_].before : 0;
  in_newest_ = count_in(newest_, episodes.end());
}

std::int64_t EpisodeStarts::operator[](std::int64_t stretch) const {
  if (stretch < in_oldest_) return oldest_ + stretch * stride_;
  stretch -= in_oldest_;
  if (stretch >= in_whole_) return newest_ + (stretch - in_whole_) * stride_;
  const std::span<const Whole> whole = std::span(whole_).subspan(dropped_);
  stretch += whole.front().before;
  const Whole& found = whole[count_up_to(whole, stretch, [](const Whole& item) { return item.before; }) - 1];
  return found.first + (stretch - found.before) * stride_;
}

void mark_last_steps(const Tensor& flags, std::span<std::uint8_t> is_last) {
  if (flags.numel() != std::ssize(is_last)) {
    fail<ShapeError>("expected one flag for each of {} steps but got shape {}", is_last.size(),
                     to_string(flags.shape()));
  }
  const DType dtype = flags.dtype();
  if (dtype == DType::boolean) {
    const Tensor bytes = flags.to(Device()).contiguous().view(DType::uint8);
    const std::span<const std::uint8_t> values = bytes.values<const std::uint8_t>();
    for (std::size_t i = 0; i < values.size(); ++i) is_last[i] |= values[i] != 0 ? 1 : 0;
    return;
  }
  if (!is_integer(dtype) && !is_floating(dtype))
    fail<DTypeError>("expected flags that end episodes but got {}", describe(flags));
  const Tensor numbers = flags.to(Device()).to(DType::float64).contiguous();
  const std::span<const double> values = numbers.values<const double>();
  for (std::size_t i = 0; i < values.size(); ++i) {
    if (values[i] != 0 && values[i] != 1)
      fail<ArgumentError>("expected flags of 0 and 1 that end episodes but got {}", values[i]);
    is_last[i] |= values[i] != 0 ? 1 : 0;
  }
}

}  // namespace batchtree
