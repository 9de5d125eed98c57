#include "loader/episode_ends.h"

#include <algorithm>
#include <cmath>
#include <iterator>
#include <numeric>

#include "core/fail.h"
#include "dict/key_messages.h"
#include "loader/batch_rows.h"
#include "loader/episodes.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

void check_one_each(const Tensor& values, std::int64_t rows, std::string_view what) {
  if (values.rank() == 0 || values.size(0) != rows || values.numel() != rows)
    fail<ShapeError>("expected one {} for each of {} rows but got shape {}", what, rows,
                     to_string(values.shape()));
}

template <class T>
Ends where_they_change(std::span<const T> ids) {
  Ends ends;
  for (std::int64_t row = 1; row < std::ssize(ids); ++row) {
    if (ids[row] != ids[row - 1]) ends.push_back(row);
  }
  return ends;
}

void add_ends(Ends& ends, const Ends& more) {
  Ends both;
  std::ranges::set_union(ends, more, std::back_inserter(both));
  ends = std::move(both);
}

Tensor whole_field(const Source& source, const Key& key) {
  // A `Dataset` reads every field of the rows, so only so many are asked for at once.
  constexpr std::int64_t kRowsAtOnce = 1024;
  const auto field = static_cast<std::size_t>(std::ranges::find(source.keys(), key) - source.keys().begin());
  if (field == source.keys().size())
    fail<MissingKeyError>("there is no such field; the fields are {}", first_keys(source.keys()));
  const Ragged* const ragged = source.parts[0]->ragged(field);
  if (ragged != nullptr ? ragged->content() != Ragged::Content::text : !source.layout(field))
    fail<DTypeError>("expected numbers or text on the host");
  std::vector<Tensor> pieces;
  for (std::int64_t first = 0; first < source.length || pieces.empty(); first += kRowsAtOnce) {
    std::vector<std::int64_t> rows(std::min(kRowsAtOnce, source.length - first));
    std::iota(rows.begin(), rows.end(), first);
    const Leaf piece = BatchRows(source, std::move(rows)).copy(field);
    pieces.push_back(ragged != nullptr ? strings_of(*ragged_in(piece)) : piece.tensor());
  }
  return cat(pieces);
}

}  // namespace

Ends ends_as_given(const Tensor& ends, std::int64_t rows) {
  if (ends.dtype() == DType::boolean) return ends_of_flags(ends, rows);
  if (ends.rank() != 1 || (!is_integer(ends.dtype()) && ends.numel() > 0))
    fail<DTypeError>("expected booleans or a list of integers but got {}", describe(ends));
  const Tensor integers = ends.to(Device()).to(DType::int64).contiguous();
  Ends listed;
  for (const std::int64_t end : integers.values<const std::int64_t>()) {
    if (end <= (listed.empty() ? 0 : listed.back()) || end > rows) {
      fail<ArgumentError>(
          "item {} is {}; expected booleans, or integers that rise from 1 to at most {}. Give the ids of "
          "episodes as `episodes`",
          listed.size(), end, rows);
    }
    listed.push_back(end);
  }
  return listed;
}

Ends ends_of_flags(const Tensor& flags, std::int64_t rows) {
  // Fewer ones at the end may well be episodes of one row.
  constexpr std::int64_t kShortestEpisode = 3;
  check_one_each(flags, rows, "flag");
  std::vector<std::uint8_t> is_last(rows);
  try {
    mark_last_steps(flags, is_last);
  } catch (const ArgumentError& error) {
    fail<ArgumentError>("{}; give the ids of episodes as `episodes`", error.what());
  }
  Ends ends;
  for (auto at = is_last.begin(); (at = std::find(at, is_last.end(), 1)) != is_last.end();)
    ends.push_back(++at - is_last.begin());
  const std::int64_t ones = std::ssize(ends);
  if (flags.dtype() == DType::boolean || ones < kShortestEpisode || ends.front() != rows - ones + 1)
    return ends;
  const std::string doubt = fmt::format(
      "{} zeros and then {} ones look like the ids of episodes; give those as `episodes`, or flags as "
      "booleans",
      rows - ones, ones);
  // Flags come in every dtype, but ids are nearly always int64.
  if (flags.dtype() == DType::int64) fail<ArgumentError>("{}", doubt);
  warn("Windows: ends: " + doubt);
  return ends;
}

Ends ends_of_ids(const Tensor& ids, std::int64_t rows) {
  check_one_each(ids, rows, "id");
  if (ids.dtype() == DType::string) return where_they_change<std::string>(ids.strings());
  if (is_integer(ids.dtype())) {
    const Tensor integers = ids.to(Device()).to(DType::int64).contiguous();
    return where_they_change(integers.values<const std::int64_t>());
  }
  if (!is_floating(ids.dtype())) {
    fail<DTypeError>("expected numbers or strings as ids but got {}; give flags as `ends`", describe(ids));
  }
  const Tensor numbers = ids.to(Device()).to(DType::float64).contiguous();
  const std::span<const double> values = numbers.values<const double>();
  if (const auto nan = std::ranges::find_if(values, [](double id) { return std::isnan(id); });
      nan != values.end())
    fail<ArgumentError>("the id of row {} is NaN", nan - values.begin());
  return where_they_change(values);
}

Ends ends_within(const Source& source, const WindowOptions& options) {
  if (source.inner_ends) return source.inner_ends(options);
  Ends ends;
  const auto add_field = [&](std::string_view option, const Key& key, const auto& ends_of) {
    with_context(fmt::format("{}: field {}", option, to_string(key)),
                 [&] { add_ends(ends, ends_of(whole_field(source, key), source.length)); });
  };
  for (const Key& key : options.end_keys) add_field("ends", key, ends_of_flags);
  if (options.episode_key) add_field("episodes", *options.episode_key, ends_of_ids);
  return ends;
}

Ends episode_ends(const Source& source, const WindowOptions& options) {
  if (!options.ends && !options.episodes && options.end_keys.empty() && !options.episode_key) return {};
  Ends ends = ends_within(source, options);
  if (options.ends)
    with_context("ends", [&] { add_ends(ends, ends_as_given(*options.ends, source.length)); });
  if (options.episodes)
    with_context("episodes", [&] { add_ends(ends, ends_of_ids(*options.episodes, source.length)); });
  return ends;
}

}  // namespace batchtree
