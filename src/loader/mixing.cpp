#include "loader/mixing.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "batchtree/loader/mixture.h"
#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// Whole numbers that add up to `total`, each within 1 of its share. The largest remainders are rounded up.
std::vector<std::int64_t> apportioned(std::span<const double> weights, std::int64_t total) {
  // The weights become integers, scaled by a power of two, so that the shares are exact for any total.
  constexpr int kWeightBits = 63;
  int exponent = 0;
  std::frexp(std::ranges::max(weights), &exponent);
  std::vector<__uint128_t> parts;
  __uint128_t sum = 0;
  parts.reserve(weights.size());
  for (const double weight : weights)
    sum += parts.emplace_back(static_cast<std::uint64_t>(std::ldexp(weight, kWeightBits - exponent)));
  std::vector<std::int64_t> counts;
  counts.reserve(parts.size());
  for (__uint128_t& part : parts) {
    counts.push_back(static_cast<std::int64_t>(part * total / sum));
    part = part * total % sum;
  }
  std::vector<std::size_t> by_remainder(parts.size());
  std::iota(by_remainder.begin(), by_remainder.end(), 0);
  std::ranges::sort(by_remainder, {}, [&](std::size_t i) { return std::pair(sum - parts[i], i); });
  const std::int64_t spare = total - std::reduce(counts.begin(), counts.end());
  for (const std::size_t i : std::span(by_remainder).first(spare)) ++counts[i];
  return counts;
}

void check_weights(std::span<const Mixing::Member> members, std::span<const double> weights) {
  if (members.empty()) fail<ArgumentError>("Mixture: expected at least one dataset");
  if (weights.size() != members.size()) {
    fail<ArgumentError>("Mixture: expected a weight for each of {} datasets but got {}", members.size(),
                        weights.size());
  }
  for (std::size_t i = 0; i < weights.size(); ++i) {
    if (!std::isfinite(weights[i]) || weights[i] < 0)
      fail<ArgumentError>("Mixture: weights[{}] is {}; expected a finite number of 0 or more", i, weights[i]);
    if (weights[i] > 0 && members[i].rows == 0)
      fail<ArgumentError>("Mixture: dataset {} has no rows, but its weight is {}", i, weights[i]);
  }
  if (std::ranges::max(weights) == 0) fail<ArgumentError>("Mixture: every weight is 0");
}

std::int64_t add_rows(std::int64_t total, std::int64_t rows) {
  if (rows >= Mixing::kFirstDrawn - total) fail<ArgumentError>("Mixture: there are 2^62 rows or more");
  return total + rows;
}

/// Interleaves `few` things among `total`, one in each of that many stretches. It gives whether one of them
/// is at `position`, and how many of that sort come before.
std::pair<bool, std::int64_t> interleaved(std::int64_t position, std::int64_t few, std::int64_t total,
                                          bool few_lead, std::optional<RandomKey> key) {
  if (few == 0) return {false, position};
  const auto start_of = [&](std::int64_t stretch) {
    return static_cast<std::int64_t>((static_cast<__uint128_t>(stretch) * total + few - 1) / few);
  };
  const auto stretch = static_cast<std::int64_t>(static_cast<__uint128_t>(position) * few / total);
  const std::int64_t start = start_of(stretch), size = start_of(stretch + 1) - start;
  const std::int64_t place = start + (key ? key->at(stretch).below(size) : few_lead ? 0 : size - 1);
  if (position == place) return {true, stretch};
  return {false, position - stretch - (position > place ? 1 : 0)};
}

}  // namespace

Mixing::Mixing(std::vector<Member> members, std::span<const double> weights,
               std::optional<std::int64_t> num_samples)
    : members_(std::move(members)) {
  check_weights(members_, weights);
  std::int64_t rows = 0;
  for (const Member& member : members_) {
    rows = add_rows(rows, member.rows);
    first_rows_.push_back(
        add_rows(first_rows_.back(), member.inner ? member.inner->first_rows_.back() : member.rows));
  }
  if (num_samples && (*num_samples < 1 || *num_samples > kFirstDrawn))
    fail<ArgumentError>("Mixture: expected num_samples from 1 to 2^62 but got {}", *num_samples);
  for (const std::int64_t count : apportioned(weights, num_samples.value_or(rows)))
    first_turns_.push_back(first_turns_.back() + count);
}

bool Mixing::leaves_rows_out() const {
  for (std::int64_t i = 0; i < std::ssize(members_); ++i) {
    const auto& [rows, inner] = members_[i];
    if (count(i) > 0 && (count(i) < rows || (inner && inner->leaves_rows_out()))) return true;
  }
  return false;
}

std::uint64_t Mixing::hash() const {
  RandomKey key;
  for (std::int64_t i = 0; i < std::ssize(members_); ++i)
    key = key.at(members_[i].rows).at(count(i)).at(members_[i].inner ? members_[i].inner->hash() : 0);
  return key.bits();
}

std::int64_t Mixing::drawn(const Place& place) const {
  return (members_[place.part].inner ? 0 : kFirstDrawn) + first_rows_[place.part] + place.row;
}

Place Mixing::locate(std::int64_t index) const {
  if (!is_drawn(index)) {
    const auto [member, turn] = turn_at(resolve_index(index, size()), std::nullopt);
    const auto& [rows, inner] = members_[member];
    return {member, inner ? inner->drawn_in_order(turn) : turn % rows};
  }
  const std::int64_t member =
      std::ranges::upper_bound(first_rows_, index - kFirstDrawn) - first_rows_.begin() - 1;
  return {member, index - first_rows_[member] - (members_[member].inner ? 0 : kFirstDrawn)};
}

std::int64_t Mixing::drawn_in_order(std::int64_t position) const {
  const auto [member, turn] = turn_at(position % size(), std::nullopt);
  const auto& [rows, inner] = members_[member];
  const std::int64_t taken = position / size() * count(member) + turn;
  return drawn({member, inner ? inner->drawn_in_order(taken) : taken % rows});
}

// The sources are halved until one is left, and at each step the smaller half is spread among the larger.
Mixing::MemberTurn Mixing::turn_at(std::int64_t position, std::optional<RandomKey> key) const {
  std::int64_t low = 0, high = std::ssize(members_);
  while (high - low > 1) {
    const std::int64_t middle = std::midpoint(low, high);
    const std::int64_t left = first_turns_[middle] - first_turns_[low];
    const std::int64_t right = first_turns_[high] - first_turns_[middle];
    const auto [is_few, before] = interleaved(position, std::min(left, right), left + right, left <= right,
                                              key ? std::optional(key->at(middle)) : std::nullopt);
    (is_few == (left <= right) ? high : low) = middle;
    position = before;
  }
  return {low, position};
}

DataView mixture_of(const std::vector<DataView>& sources, const std::shared_ptr<const Mixing>& mixing) {
  const auto open = [sources, mixing] {
    std::vector<Source> members(sources.begin(), sources.end());
    for (std::size_t i = 0; i < members.size(); ++i) {
      if (members[i].length == mixing->members()[i].rows) continue;
      fail<LengthError>("Mixture: dataset {} had {} rows when it was mixed, and now has {}", i,
                        mixing->members()[i].rows, members[i].length);
    }
    const bool holds_back = std::ranges::any_of(members, &Source::holds_mixture_back);
    Source source = join_sources("Mixture: dataset", std::move(members),
                                 [mixing](std::int64_t index) { return mixing->locate(index); });
    source.length = mixing->size();
    source.choice = RandomKey(source.choice).at(mixing->hash()).bits();
    source.mixing = mixing;
    source.mixed = std::make_shared<const std::vector<DataView>>(sources);
    source.holds_mixture_back = holds_back;
    return source;
  };
  open();
  return Source::view(open);
}

DataView mixture(const std::vector<DataView>& sources, const std::vector<double>& weights,
                 const MixtureOptions& options) {
  std::vector<Mixing::Member> members;
  members.reserve(sources.size());
  for (const DataView& view : sources) {
    const Source source(view);
    members.push_back({source.length, source.mixing});
  }
  return mixture_of(sources,
                    std::make_shared<const Mixing>(std::move(members), weights, options.num_samples));
}

void warn_of_held_mixture() {
  warn(
      "DataLoader: the Mixture is inside another dataset or under a sampler that picks its rows, so every "
      "epoch "
      "repeats the rows of its first and the others never come; give the loader the Mixture itself");
}

}  // namespace batchtree
