#include "batchtree/loader/data_view.h"

#include <algorithm>

#include "core/fail.h"
#include "loader/batching.h"
#include "loader/permutation.h"
#include "loader/source.h"
#include "loader/window_starts.h"

namespace batchtree {
namespace {

/// `length` rows, each of which is row `choose(row)` of `data`. `choice` tells this choice from others.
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
  return whole;
}

Source windowed(const DataView& data, std::int64_t length, const WindowOptions& options) {
  const auto inner = std::make_shared<const Source>(data);
  if (inner->window > 0) fail<ArgumentError>("Windows: the rows are windows already");
  for (std::size_t i = 0; i < inner->keys().size(); ++i) {
    if (inner->parts[0]->ragged(i) != nullptr)
      fail<DTypeError>("Windows: field {} is a Ragged, which has only one batch axis",
                       to_string(inner->keys()[i]));
  }
  const auto starts = std::make_shared<const WindowStarts>(inner->length, length, options);
  Source source = inner->inside_view();
  source.length = starts->size();
  source.window = length;
  // Only a part's own rows are sure to follow each other in memory.
  source.is_direct = inner->is_direct && !inner->route && !inner->has_chunks;
  source.is_run = source.is_direct;
  source.route = [inner, starts, count = source.places_per_row()](std::int64_t window, Place* places) {
    const std::int64_t first = (*starts)[window];
    for (std::int64_t step = 0; step < count; ++step) inner->locate(first + step, places + step);
  };
  return source;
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
    const auto [number, own_row] = all->find(row);
    const Source& member = all->members[number];
    member.locate(own_row, places);
    for (std::int64_t i = member.places_per_row(); i < each; ++i) places[i] = {places->part, places->row + i};
    for (Place& place : std::span(places, each)) place.part += all->first_parts[number];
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
  // Not an epoch's key, or a loader with the same seed would shuffle a split by the same permutation.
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

DataView windows(const DataView& data, std::int64_t length, const WindowOptions& options) {
  windowed(data, length, options);
  return Source::view([=] { return windowed(data, length, options); });
}

}  // namespace batchtree
