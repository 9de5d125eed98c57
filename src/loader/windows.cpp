#include "loader/windows.h"

#include <algorithm>
#include <utility>

#include "core/fail.h"
#include "loader/episode_ends.h"
#include "loader/source.h"

namespace batchtree {
namespace {

/// The rows of `inner` as windows that are yet to be placed. A `length` of 0 stands for `offsets`.
Source shaped(const Source& inner, std::int64_t length, const std::vector<FieldOffsets>& offsets, bool pads) {
  if (inner.has_windows()) fail<ArgumentError>("the rows are windows already");
  const Part& part = *inner.parts[0];
  Source source = inner.inside_view();
  source.window = length;
  if (length == 0 || pads) {
    source.frames = std::make_shared<const Frames>(length == 0 ? Frames(part, offsets, pads)
                                                               : Frames::padded(part, length));
  }
  // Only a part's own rows are sure to follow each other in memory.
  source.is_run = !source.frames && inner.is_direct && !inner.route && !inner.has_chunks &&
                  std::ranges::none_of(part.columns, ragged_in);
  return source;
}

Source placed(Source source, const std::shared_ptr<const Source>& inner,
              const std::shared_ptr<const WindowStarts>& starts) {
  source.length = starts->size();
  if (!source.frames) {
    source.route = [inner, starts, count = source.places_per_row()](std::int64_t window, Place* places) {
      const std::int64_t first = (*starts)[window];
      for (std::int64_t step = 0; step < count; ++step) inner->locate(first + step, places + step);
    };
    return source;
  }
  source.route = [inner, starts, frames = source.frames](std::int64_t window, Place* place) {
    const std::int64_t row = (*starts)[window];
    const Episode episode = starts->bounds(row);
    for (const std::int64_t offset : frames->offsets) {
      inner->locate(episode.at(row, offset), place);
      place++->is_pad = !episode.reaches(row, offset);
    }
  };
  return source;
}

DataView windows_of(const DataView& data, std::int64_t length, const std::vector<FieldOffsets>& offsets,
                    const WindowOptions& options) {
  const auto open = [=] {
    const auto inner = std::make_shared<const Source>(data);
    const bool pads = options.pad == WindowPad::edge;
    Source source = with_context("Windows", [&] { return shaped(*inner, length, offsets, pads); });
    const Ends ends = with_context("Windows", [&] { return episode_ends(*inner, options); });
    const WindowReach reach =
        length > 0 ? WindowReach{0, length - 1}
                   : WindowReach{source.frames->offsets.front(), source.frames->offsets.back()};
    return placed(std::move(source), inner,
                  std::make_shared<const WindowStarts>(inner->length, ends, reach, options.stride, pads));
  };
  open();
  return Source::view(open);
}

}  // namespace

DataView windows_at(const DataView& data, WindowStarts starts, std::int64_t length,
                    const std::vector<FieldOffsets>& offsets) {
  const auto open = [=, starts = std::make_shared<const WindowStarts>(std::move(starts))] {
    const auto inner = std::make_shared<const Source>(data);
    return placed(with_context("Windows", [&] { return shaped(*inner, length, offsets, starts->pads()); }),
                  inner, starts);
  };
  open();
  return Source::view(open);
}

DataView windows(const DataView& data, std::int64_t length, const WindowOptions& options) {
  if (length < 1) fail<ArgumentError>("Windows: expected a positive length but got {}", length);
  return windows_of(data, length, {}, options);
}

DataView windows(const DataView& data, const std::vector<FieldOffsets>& offsets,
                 const WindowOptions& options) {
  if (offsets.empty()) fail<ArgumentError>("Windows: expected offsets for at least one field");
  return windows_of(data, 0, offsets, options);
}

}  // namespace batchtree
