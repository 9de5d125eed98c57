#include "loader/packing.h"

#include <algorithm>
#include <set>
#include <utility>

#include "batchtree/core/random.h"

namespace batchtree {
namespace {

// Documents are fitted among their neighbours, so that a row reads from one part of a file. A group ends once
// it has both of these, which leaves the gap in its last row under 0.1% of it.
constexpr std::int64_t kGroupDocuments = 16384;
constexpr std::int64_t kGroupRows = 1024;

}  // namespace

Packing::Packing(std::vector<std::int64_t> starts, std::int64_t length, bool split)
    : starts_(std::move(starts)), length_(length), hash_(RandomKey(length).at(split ? 1 : 0).bits()) {
  for (std::size_t i = 0; i < starts_.size(); ++i) hash_ += RandomKey(starts_[i]).at(i).bits();
  if (split) {
    size_ = starts_.back() / length + (starts_.back() % length > 0 ? 1 : 0);
    return;
  }
  members_.reserve(documents());
  row_starts_.push_back(0);
  std::vector<std::int64_t> group;
  for (std::int64_t document = 0; document < documents(); ++document) {
    if (length_of(document) == 0) continue;
    group.push_back(document);
    if (std::ssize(group) >= kGroupDocuments &&
        (starts_[document + 1] - starts_[group.front()]) / length >= kGroupRows) {
      fit(group);
      group.clear();
    }
  }
  fit(group);
  size_ = std::ssize(row_starts_) - 1;
}

void Packing::fit(std::span<const std::int64_t> group) {
  std::vector<std::pair<std::int64_t, std::int64_t>> longest_first(group.size());
  for (std::int64_t i = 0; i < std::ssize(group); ++i) longest_first[i] = {-length_of(group[i]), i};
  std::ranges::sort(longest_first);

  // Each document goes to the bin that it leaves the least room in.
  std::set<std::pair<std::int64_t, std::int64_t>> by_room;
  std::vector<std::int64_t> bin_of(group.size());
  std::vector<std::int64_t> counts;
  for (const auto& [negated, i] : longest_first) {
    auto best = by_room.lower_bound({-negated, 0});
    if (best == by_room.end()) {
      best = by_room.emplace(length_, std::ssize(counts)).first;
      counts.push_back(0);
    }
    auto node = by_room.extract(best);
    auto& [room, bin] = node.value();
    bin_of[i] = bin;
    ++counts[bin];
    room += negated;
    if (room > 0) by_room.insert(std::move(node));
  }

  rows_together_ = std::max<std::int64_t>(rows_together_, std::ssize(counts));

  // Rows follow their first documents, or an unshuffled epoch would go from long documents to short.
  std::vector<std::int64_t> next_place(counts.size(), -1);
  members_.resize(members_.size() + group.size());
  for (std::size_t i = 0; i < group.size(); ++i) {
    std::int64_t& place = next_place[bin_of[i]];
    if (place < 0) {
      place = row_starts_.back();
      row_starts_.push_back(place + counts[bin_of[i]]);
    }
    members_[place++] = group[i];
  }
}

void Packing::add_pieces(std::int64_t row, std::vector<Piece>& pieces) const {
  if (!row_starts_.empty()) {
    for (std::int64_t i = row_starts_[row]; i < row_starts_[row + 1]; ++i)
      pieces.push_back({members_[i], 0, length_of(members_[i])});
    return;
  }
  std::int64_t token = row * length_;
  const std::int64_t end = token + std::min(length_, starts_.back() - token);
  for (auto after = starts_.begin(); token < end; ++after) {
    // The search finds the first document, and later skips empty ones.
    if (*after <= token) after = std::upper_bound(after, starts_.end(), token);
    const std::int64_t stop = std::min(*after, end);
    pieces.push_back({after - starts_.begin() - 1, token - after[-1], stop - token});
    token = stop;
  }
}

}  // namespace batchtree
