#pragma once

#include <algorithm>
#include <cstdint>
#include <vector>

namespace batchtree::cpu {

/// Two numbers for each channel, laid out for loops over flat memory. Long runs of one channel take one
/// pair at a time. Short ones, such as a table's columns, take arrays that repeat the channels' pattern, so
/// that vectors stay full across rows of any width.
template <class T>
class ChannelTable {
 public:
  /// The channel changes every `run_length` elements.
  ChannelTable(const std::vector<T>& first, const std::vector<T>& second, std::int64_t run_length)
      : per_element_(first.size() > 1 && run_length < kShortestRun), run_length_(run_length) {
    const auto channels = static_cast<std::int64_t>(first.size());
    if (!per_element_) {
      first_ = first;
      second_ = second;
      return;
    }
    const std::int64_t period = channels * run_length;
    for (std::int64_t i = 0; i < period * std::max<std::int64_t>(1, kPatternLength / period); ++i) {
      first_.push_back(first[i / run_length % channels]);
      second_.push_back(second[i / run_length % channels]);
    }
  }

  bool per_element() const { return per_element_; }

  /// Calls `visit(done, length, first, second)` for spans that cover `count` elements, which begin
  /// `position` elements after the start of a row.
  template <class Visit>
  void for_each_span(std::int64_t position, std::int64_t count, Visit visit) const {
    const auto entries = static_cast<std::int64_t>(first_.size());
    const std::int64_t span = per_element_ ? entries : entries == 1 ? position + count : run_length_;
    std::int64_t within = position == 0 ? 0 : position % span;
    std::int64_t channel = position == 0 || per_element_ ? 0 : position / span % entries;
    for (std::int64_t done = 0; done < count; within = 0) {
      const std::int64_t length = std::min(count - done, span - within);
      const std::int64_t entry = per_element_ ? within : channel;
      visit(done, length, &first_[entry], &second_[entry]);
      done += length;
      if (++channel == entries) channel = 0;
    }
  }

 private:
  static constexpr std::int64_t kShortestRun = 64;
  static constexpr std::int64_t kPatternLength = 512;

  bool per_element_;
  std::int64_t run_length_;
  std::vector<T> first_, second_;
};

}  // namespace batchtree::cpu
