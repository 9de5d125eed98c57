#include "replay/priority_tree.h"

#include <algorithm>
#include <array>
#include <bit>
#include <numeric>
#include <utility>

#include "backends/cpu/memory.h"

namespace batchtree {
namespace {

constexpr std::int64_t kLine = 8;
constexpr int kLineBits = 3;

std::int64_t lines_for(std::int64_t entries) { return (entries + kLine - 1) / kLine; }

double sum_of_line(const double* x) {
  return ((x[0] + x[1]) + (x[2] + x[3])) + ((x[4] + x[5]) + (x[6] + x[7]));
}

/// Returns a number that is larger for a smaller mass, except that a mass of 0 gives 0.
std::uint64_t smallness(double mass) { return 0 - std::bit_cast<std::uint64_t>(mass); }

/// If `point` lies past `mass`, subtracts the mass and returns 1. There is no branch, since it would be
/// mispredicted half the time.
std::int64_t passes(double& point, double mass) {
  const std::uint64_t is_past = point >= mass ? 1 : 0;
  point -= std::bit_cast<double>(std::bit_cast<std::uint64_t>(mass) & (0 - is_past));
  return static_cast<std::int64_t>(is_past);
}

std::int64_t entry_at(double& point, const double* line) {
  std::int64_t at = 4 * passes(point, (line[0] + line[1]) + (line[2] + line[3]));
  at += 2 * passes(point, line[at] + line[at + 1]);
  return at + passes(point, line[at]);
}

}  // namespace

PriorityTree::PriorityTree(std::int64_t slots) {
  for (std::int64_t entries = slots; levels_.empty() || entries > 1; entries = lines_for(entries)) {
    const std::int64_t room = lines_for(entries) * kLine;
    const bool has_least = !levels_.empty();
    std::shared_ptr<void> memory = cpu::allocate(room * (has_least ? 2 : 1) * std::int64_t{sizeof(double)});
    auto* const sums = static_cast<double*>(memory.get());
    auto* const least = has_least ? static_cast<std::uint64_t*>(memory.get()) + room : nullptr;
    levels_.push_back({std::move(memory), sums, least});
  }
}

void PriorityTree::grow_to(std::int64_t slots) {
  used_ = slots;
  for (Level& level : levels_) {
    const std::int64_t ready = lines_for(level.used) * kLine, wanted = lines_for(slots) * kLine;
    std::fill(level.sums + ready, level.sums + wanted, 0.0);
    if (level.least != nullptr) std::fill(level.least + ready, level.least + wanted, 0);
    level.used = slots;
    slots = lines_for(slots);
  }
}

std::uint64_t PriorityTree::least_in_line(std::size_t level, std::int64_t line) const {
  const Level& own = levels_[level];
  std::uint64_t most = 0;
  if (level == 0) {
    for (std::int64_t i = 0; i < kLine; ++i) most = std::max(most, smallness(own.sums[line * kLine + i]));
  } else {
    for (std::int64_t i = 0; i < kLine; ++i) most = std::max(most, own.least[line * kLine + i]);
  }
  return most;
}

void PriorityTree::prefetch(std::int64_t slot) const {
  __builtin_prefetch(levels_[0].sums + slot);
  // The levels above these are small enough to stay in cache.
  if (levels_.size() < 4) return;
  __builtin_prefetch(levels_[1].sums + (slot >> kLineBits));
  __builtin_prefetch(levels_[1].least + (slot >> kLineBits));
  __builtin_prefetch(levels_[2].sums + (slot >> 2 * kLineBits));
  __builtin_prefetch(levels_[2].least + (slot >> 2 * kLineBits));
}

void PriorityTree::set(std::span<const std::int64_t> slots, std::span<const double> masses) {
  if (slots.empty()) return;
  lines_.resize(slots.size());
  changed_.resize(slots.size());
  if (const std::int64_t highest = std::ranges::max(slots); highest >= used_) grow_to(highest + 1);
  // Each list has the lines of one level whose entries have changed, without repeats that are side by side.
  std::int64_t* const lines = lines_.data();
  std::int64_t* const changed = changed_.data();
  std::int64_t line_count = 0, previous = -1;
  for (std::size_t i = 0; i < slots.size(); ++i) {
    // Adding 0 makes a negative zero a plain one.
    levels_[0].sums[slots[i]] = masses[i] + 0.0;
    lines[line_count] = slots[i] >> kLineBits;
    line_count += std::exchange(previous, slots[i] >> kLineBits) != slots[i] >> kLineBits ? 1 : 0;
  }
  std::int64_t changed_count = line_count;
  std::copy_n(lines, line_count, changed);
  for (std::size_t below = 0; below + 1 < levels_.size(); ++below) {
    const double* const parts = levels_[below].sums;
    const Level& above = levels_[below + 1];
    if (line_count > above.used) {
      line_count = above.used;
      std::iota(lines, lines + line_count, 0);
    }
    std::int64_t kept = 0;
    previous = -1;
    for (std::int64_t i = 0; i < line_count; ++i) {
      const std::int64_t line = lines[i];
      above.sums[line] = sum_of_line(parts + line * kLine);
      lines[kept] = line >> kLineBits;
      kept += std::exchange(previous, line >> kLineBits) != line >> kLineBits ? 1 : 0;
    }
    line_count = std::exchange(kept, 0);
    // Few changes alter a minimum, so this list soon runs out.
    for (std::int64_t i = 0; i < changed_count; ++i) {
      const std::int64_t line = changed[i];
      const std::uint64_t least = least_in_line(below, line);
      changed[kept] = line >> kLineBits;
      kept += std::exchange(above.least[line], least) != least ? 1 : 0;
    }
    changed_count = kept;
  }
}

double PriorityTree::total() const { return used_ == 0 ? 0 : sum_of_line(levels_.back().sums); }

double PriorityTree::least() const { return std::bit_cast<double>(0 - least_in_line(levels_.size() - 1, 0)); }

// The draws go down together, a level at a time, so that they all wait for memory at once.
void PriorityTree::descend(RandomKey key, std::span<std::int64_t> slots) const {
  constexpr std::size_t kTogether = 256;
  std::array<double, kTogether> points{};
  const double whole = total();
  for (std::size_t first = 0; first < slots.size(); first += kTogether) {
    const std::span<std::int64_t> at = slots.subspan(first, std::min(kTogether, slots.size() - first));
    for (std::size_t i = 0; i < at.size(); ++i) {
      points[i] = key.at(first + i).uniform() * whole;
      at[i] = 0;
    }
    for (std::size_t level = levels_.size(); level-- > 0;) {
      const double* const sums = levels_[level].sums;
      const double* const next = level > 0 ? levels_[level - 1].sums : nullptr;
      const std::int64_t last = levels_[level].used - 1;
      for (std::size_t i = 0; i < at.size(); ++i) {
        const std::int64_t line = at[i] * kLine;
        double point = points[i];
        at[i] = std::min(line + entry_at(point, sums + line), last);
        points[i] = point;
        if (next != nullptr) __builtin_prefetch(next + at[i] * kLine);
      }
    }
  }
}

void PriorityTree::draw(RandomKey key, std::span<std::int64_t> slots) const {
  descend(key, slots);
  for (std::size_t i = 0; i < slots.size(); ++i) {
    // Rounding can carry a point just past the last mass of a line.
    for (std::uint64_t again = 1; levels_[0].sums[slots[i]] == 0; ++again)
      descend(key.at(i).at(again), slots.subspan(i, 1));
  }
}

}  // namespace batchtree
