#include "batchtree/loader/data_view.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "loader/batching.h"
#include "loader/episode_ends.h"
#include "loader/permutation.h"
#include "loader/source.h"

namespace batchtree {
namespace {

/// Views `length` rows, each of which is row `choose(row)` of `data`. `choice` is a hash that tells this
/// selection from others.
template <class Choose>
DataView chosen_rows(const DataView& data, std::int64_t length, std::uint64_t choice, Choose choose) {
  return Source::view([data, length, choice, choose = std::make_shared<const Choose>(std::move(choose))] {
    const auto inner = std::make_shared<const Source>(data);
    Source source = inner->inside_view();
    source.length = length;
    source.choice = RandomKey(inner->choice).at(choice).bits();
    source.route = [inner, choose](std::int64_t row, Place* places) {
      inner->locate((*choose)(row), places);
    };
    // The episodes are those of all the rows, since the ones that mark their ends may not be chosen.
    source.inner_ends = [inner, choose, length](const WindowOptions& options) {
      const Ends all = ends_within(*inner, options);
      const bool has_keys = !options.end_keys.empty() || options.episode_key;
      Ends ends;
      for (std::int64_t row = 0, before = 0, previous = 0; row < length && (has_keys || !all.empty());
           ++row) {
        const std::int64_t chosen = inner->resolve((*choose)(row));
        const std::int64_t number = std::ranges::upper_bound(all, chosen) - all.begin();
        // Going back begins the episode anew, as when it is chosen twice.
        const bool goes_back = std::exchange(previous, chosen) > chosen && has_keys;
        if ((std::exchange(before, number) != number || goes_back) && row > 0) ends.push_back(row);
      }
      return ends;
    };
    return source;
  });
}

Source joined(const std::vector<DataView>& views) {
  std::vector<Source> members(views.begin(), views.end());
  std::vector<std::int64_t> starts{0};
  for (const Source& member : members) {
    if (member.length > kMaxPositions - starts.back())
      fail<ArgumentError>("concat: there are more than 2^62 rows");
    starts.push_back(starts.back() + member.length);
  }
  const std::int64_t length = starts.back();
  Source whole =
      join_sources("concat: view", std::move(members), [starts = std::move(starts)](std::int64_t row) {
        const auto start = std::ranges::upper_bound(starts, row) - 1;
        return Place{start - starts.begin(), row - *start};
      });
  whole.length = length;
  whole.inner_ends = [views](const WindowOptions& options) {
    Ends ends;
    std::int64_t first = 0;
    for (const DataView& view : views) {
      const Source member(view);
      for (const std::int64_t end : ends_within(member, options)) {
        if (end < member.length) ends.push_back(first + end);
      }
      if (member.length > 0) ends.push_back(first += member.length);
    }
    return ends;
  };
  return whole;
}

}  // namespace

Source join_sources(std::string_view context, std::vector<Source> members,
                    std::function<Place(std::int64_t)> find) {
  struct Joined {
    std::vector<Source> members;
    std::vector<std::int64_t> first_parts;
    std::function<Place(std::int64_t)> find;
  };
  Source whole = members.front().inside_view();
  std::vector<std::int64_t> first_parts{0};
  for (std::size_t i = 1; i < members.size(); ++i) {
    first_parts.push_back(std::ssize(whole.parts));
    with_context([&] { return fmt::format("{} {}", context, i); }, [&] { whole.append(members[i]); });
  }
  whole.route = [all = std::make_shared<const Joined>(
                     Joined{std::move(members), std::move(first_parts), std::move(find)}),
                 each = whole.places_per_row()](std::int64_t row, Place* places) {
    const Place found = all->find(row);
    const Source& member = all->members[found.part];
    member.locate(found.row, places);
    for (std::int64_t i = member.places_per_row(); i < each; ++i) places[i] = {places->part, places->row + i};
    for (Place& place : std::span(places, each)) place.part += all->first_parts[found.part];
  };
  return whole;
}

DataView::DataView(const TensorDict& data) : open_([data] { return Source(Part(data)); }) {}

DataView::DataView(std::shared_ptr<const Dataset> data) {
  if (!data) fail<ArgumentError>("DataLoader: the dataset is null");
  open_ = [data = std::move(data)] { return Source(Part(data)); };
}

std::int64_t DataView::length() const { return open_().length; }

SubsetIndices::SubsetIndices(std::vector<std::int64_t> indices) : count_(std::ssize(indices)) {
  if (count_ > 0) first_ = indices[0];
  if (count_ > 1) step_ = indices[1] - first_;
  std::int64_t even = 0;
  while (even < count_ && indices[even] == (*this)[even]) ++even;
  if (even < count_) listed_ = std::move(indices);
}

std::uint64_t SubsetIndices::hash() const {
  std::uint64_t sum = RandomKey(first_).at(step_).at(count_).bits();
  for (std::size_t i = 0; i < listed_.size(); ++i) sum += RandomKey(listed_[i]).at(i).bits();
  return sum;
}

DataView subset_of(const DataView& data, SubsetIndices indices) {
  const std::int64_t length = indices.size();
  const std::uint64_t choice = indices.hash();
  return chosen_rows(data, length, choice,
                     [indices = std::move(indices)](std::int64_t row) { return indices[row]; });
}

DataView subset(const DataView& data, std::vector<std::int64_t> indices) {
  return subset_of(data, SubsetIndices(std::move(indices)));
}

DataView concat(const std::vector<DataView>& views) {
  if (views.empty()) fail<ArgumentError>("concat: expected at least one view");
  joined(views);
  return Source::view([views] { return joined(views); });
}

std::vector<DataView> random_split(const DataView& data, const std::vector<std::int64_t>& lengths,
                                   std::uint64_t seed) {
  const std::int64_t rows = data.length();
  // This must not be an epoch's key, or a loader with the same seed would shuffle a split by the same
  // permutation.
  const auto order = std::make_shared<const Permutation>(
      Permutation(rows, RandomKey(seed).named("random_split")).tabulated());
  std::vector<DataView> splits;
  std::int64_t first = 0;
  for (const std::int64_t length : lengths) {
    if (length < 0 || length > rows - first) break;
    splits.push_back(
        chosen_rows(data, length, RandomKey(seed).at(first).bits(), [order, first](std::int64_t row) {
          order->read(first + row, {&row, 1});
          return row;
        }));
    first += length;
  }
  if (splits.size() != lengths.size() || first != rows) {
    fail<ArgumentError>("random_split: expected lengths of 0 or more that add up to {}", rows);
  }
  return splits;
}

}  // namespace batchtree
