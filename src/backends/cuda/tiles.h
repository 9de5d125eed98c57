#pragma once

#include <algorithm>
#include <array>
#include <cstddef>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <type_traits>

#include "backends/cuda/tile_code.h"

/// This kernel runs copies and the common plans at a few instructions for each element. A block of threads
/// makes a tile of lines. A thread keeps to one column, of four elements or of one unit of a copy, and walks
/// down it.
namespace batchtree::cuda {

/// Where an index of a window leads: into the source's row, or if negative to the fill; and to its channel's
/// record. An element's place is the sum of its column's and its line's.
struct alignas(8) Place {
  static constexpr std::int32_t kFill = -TileCode::kLargestRow;

  std::int32_t offset;
  std::uint32_t record;
};

/// What a block's threads share: the places of the tile's columns, and after them those of its lines.
using TilePlaces = std::array<Place, TilesJob::kWindowColumns + TilesJob::kWindowLines>;

template <class T, int kCount>
struct alignas(std::min<std::size_t>(kCount * sizeof(T), 16)) Lanes {
  T at[kCount];  // NOLINT(modernize-avoid-c-arrays)
};
template <class T>
using Four = Lanes<T, 4>;

/// Reads with one access, which a GPU refuses unless it is aligned. The host is as strict, so that tests
/// catch a misaligned one.
template <class T>
BATCHTREE_PORTABLE T read(const std::byte* from) {
#ifdef __CUDA_ARCH__
  return *reinterpret_cast<const T*>(from);
#else
  if (reinterpret_cast<std::uintptr_t>(from) % alignof(T) != 0) std::abort();
  T value;
  std::memcpy(&value, from, sizeof value);
  return value;
#endif
}

template <class T>
BATCHTREE_PORTABLE void write(std::byte* to, const T& value) {
#ifdef __CUDA_ARCH__
  *reinterpret_cast<T*>(to) = value;
#else
  if (reinterpret_cast<std::uintptr_t>(to) % alignof(T) != 0) std::abort();
  std::memcpy(to, &value, sizeof value);
#endif
}

/// One thread's share of one tile. Every thread of the block must `prepare` before any may `finish`.
class TileWork {
 public:
  BATCHTREE_PORTABLE TileWork(const TiledBatchJob& batch, std::uint32_t block, std::uint32_t thread)
      : job_(batch.fields.data()), thread_(thread) {
    for (; block >= job_->tiles; ++job_) block -= job_->tiles;
    const std::uint32_t band = block / job_->tiles_across;
    row_ = band / job_->tiles_down;
    first_column_ = (block - band * job_->tiles_across) << job_->span_bits;
    first_line_ = (band - row_ * job_->tiles_down) * job_->tile_lines;
    lines_ = std::min<std::uint32_t>(job_->tile_lines, job_->lines - first_line_);
  }

  /// Traces each column and each line of a window once, for all the elements that lie on it.
  BATCHTREE_PORTABLE void prepare(TilePlaces& places) const {
    if (job_->tiling != Tiling::window) return;
    const RandomKey key = job_->draws.of_row(row_);
    const std::uint32_t columns = 4U << job_->span_bits;
    BATCHTREE_ROLLED
    for (std::uint32_t i = thread_; i < columns + lines_; i += TilesJob::kThreads) {
      const std::uint32_t column = 4 * first_column_ + i;
      const bool is_line = i >= columns;
      places[i] = is_line || column < job_->width ? traced(is_line ? code().down : code().across,
                                                           is_line ? first_line_ + i - columns : column, key)
                                                  : Place{Place::kFill, 0};
    }
  }

  BATCHTREE_PORTABLE void finish(const TilePlaces& places) const {
    if (job_->unit == 1) return finish_with<std::uint8_t>(places);
    if (job_->unit == 2) return finish_with<std::uint16_t>(places);
    if (job_->unit == 4) return finish_with<std::uint32_t>(places);
    if (job_->unit == 8) return finish_with<std::uint64_t>(places);
    copy<Four<std::uint32_t>>();
  }

 private:
  using Records = std::array<const std::byte*, 4>;
  using Result = TileCode::Result;

  /// All that a loop needs to finish elements. It is read beforehand, since a store might change it for all
  /// that the compiler knows.
  struct Output {
    std::byte* data;
    /// How many of the column's four elements exist, and whether one access may write them.
    std::uint32_t count;
    bool is_whole;
    Family source;
    Result result;
    std::uint32_t steps;
  };

  BATCHTREE_PORTABLE const TileCode& code() const {
    return *reinterpret_cast<const TileCode*>(job_->program + sizeof(Code));
  }
  BATCHTREE_PORTABLE const std::byte* records() const { return job_->program + code().records.offset; }
  BATCHTREE_PORTABLE std::uint32_t own_column() const { return thread_ & ((1U << job_->span_bits) - 1); }
  BATCHTREE_PORTABLE std::uint32_t own_line() const { return thread_ >> job_->span_bits; }
  BATCHTREE_PORTABLE std::uint32_t line_step() const { return TilesJob::kThreads >> job_->span_bits; }

  BATCHTREE_PORTABLE Place traced(Table<TileAxis> axes, std::uint32_t index, RandomKey key) const {
    Place place{0, 0};
    bool is_fill = false;
    const TileAxis* axis = &axes.at(job_->program, 0);
    BATCHTREE_ROLLED
    for (auto left = static_cast<int>(axes.count); left > 0; --left, ++axis) {
      const std::uint32_t outer = index / axis->size;
      const std::uint32_t own = index - outer * axis->size;
      plan::Run run{.start = own, .length = 1};
      BATCHTREE_ROLLED
      for (auto i = static_cast<int>(axis->steps.count); i-- > 0 && !run.is_fill;)
        plan::trace_step(axis->steps.at(job_->program, i), key, run);
      is_fill = is_fill || run.is_fill;
      if (!run.is_fill) place.offset += (static_cast<std::int32_t>(run.start) - axis->lowest) * axis->stride;
      place.record += own * axis->record_stride;
      index = outer;
    }
    return {is_fill ? Place::kFill : place.offset, place.record};
  }

  template <class Word>
  BATCHTREE_PORTABLE void finish_with(const TilePlaces& places) const {
    if (job_->tiling == Tiling::copy) return copy<Word>();
    if constexpr (sizeof(Word) == 1) {
      if (code().products == 1) return convert<Word, 1>(places);
      if (code().products == 2) return convert<Word, 2>(places);
    }
    convert<Word, 0>(places);
  }

  /// `kProducts` is `TileCode::products`.
  template <class Word, int kProducts>
  BATCHTREE_PORTABLE void convert(const TilePlaces& places) const {
    if (job_->tiling == Tiling::flat) return flat<Word, kProducts>();
    if constexpr (kProducts > 0) {
      if (!code().has_channels_across) return window<Word, kProducts, false>(places);
    }
    window<Word, kProducts, true>(places);
  }

  /// Calls `work(from, index)` for the thread's lines, which are rows of `width` items of `size` bytes. Both
  /// arguments refer to the line's item `first`, and `index` counts through the result.
  template <class Work>
  BATCHTREE_PORTABLE void for_own_rows(std::uint32_t first, std::int64_t size, const Work& work) const {
    const std::byte* const source = job_->source + first * size;
    const std::int64_t* const starts = job_->starts;
    const std::int64_t width = job_->width;
    const std::uint32_t end = first_line_ + lines_, step = line_step();
    BATCHTREE_ROLLED
    for (std::uint32_t row = first_line_ + own_line(); row < end; row += step)
      work(source + (starts != nullptr ? starts[row] : row * width * size), row * width + first);
  }

  template <class Unit>
  BATCHTREE_PORTABLE void copy() const {
    const auto first = static_cast<std::uint32_t>((first_column_ + own_column()) * sizeof(Unit));
    if (first >= job_->width) return;
    const std::uint32_t left = job_->width - first;
    std::byte* const out = job_->out;
    for_own_rows(first, 1, [&](const std::byte* from, std::int64_t index) {
      if (left >= sizeof(Unit)) return write(out + index, read<Unit>(from));
      BATCHTREE_ROLLED
      for (std::uint32_t i = 0; i < left; ++i) out[index + i] = from[i];
    });
  }

  BATCHTREE_PORTABLE Output output(std::uint32_t first) const {
    return {job_->out,   std::min(job_->width - first, 4U), job_->stores_whole, code().source, code().result,
            code().steps};
  }

  template <class Word, int kProducts>
  BATCHTREE_PORTABLE void flat() const {
    const std::uint32_t first = 4 * (first_column_ + own_column());
    if (first >= job_->width) return;
    const Output out = output(first);
    Records own{records(), records(), records(), records()};
    if (code().channels > 1) {
      for (std::uint32_t i = 0; i < 4; ++i)
        own[i] += std::size_t{(first + i) / code().run_length % code().channels} * code().record_bytes;
    }
    const bool loads_whole = job_->loads_whole && out.count == 4;
    for_own_rows(first, sizeof(Word), [&](const std::byte* from, std::int64_t index) {
      Four<Word> words{};
      if (loads_whole) {
        words = read<Four<Word>>(from);
      } else {
        for (std::uint32_t i = 0; i < 4; ++i) {
          if (i < out.count) words.at[i] = read<Word>(from + i * sizeof(Word));
        }
      }
      emit<kProducts>(out, index, words, own);
    });
  }

  /// Without channels across, a line's numbers are read once for the four elements.
  template <class Word, int kProducts, bool kHasChannelsAcross>
  BATCHTREE_PORTABLE void window(const TilePlaces& places) const {
    const std::uint32_t first = 4 * (first_column_ + own_column());
    if (first >= job_->width) return;
    const Output out = output(first);
    const std::int64_t width = job_->width, first_of_row = row_ * width * job_->lines;
    const std::int64_t start = job_->starts != nullptr ? job_->starts[row_] : row_ * source_bytes();
    const std::byte* const source = job_->source + start + code().lowest;
    const std::byte* const all_records = records();
    std::array<Place, 4> columns{};
    for (std::uint32_t i = 0; i < 4; ++i) columns[i] = places[4 * own_column() + i];
    const std::uint32_t step = line_step(), first_place = 4U << job_->span_bits, end = first_place + lines_;
    std::int64_t index = first_of_row + (first_line_ + own_line()) * width + first;
    BATCHTREE_ROLLED
    for (std::uint32_t at = first_place + own_line(); at < end; at += step, index += step * width) {
      const Place line = places[at];
      const std::byte* const of_line = all_records + line.record;
      Four<Word> words{};
      Records own{};
      for (std::uint32_t i = 0; i < 4; ++i) {
        const std::int32_t offset = columns[i].offset + line.offset;
        own[i] = kHasChannelsAcross ? of_line + columns[i].record : of_line;
        words.at[i] = read<Word>(offset < 0 ? own[i] : source + static_cast<std::uint32_t>(offset));
      }
      emit<kProducts>(out, index, words, own);
    }
  }

  BATCHTREE_PORTABLE std::int64_t source_bytes() const {
    return reinterpret_cast<const Code*>(job_->program)->source_bytes;
  }

  template <class T, class Change>
  BATCHTREE_PORTABLE static auto each(const Four<T>& values, const Change& change) {
    return Four<decltype(change(T{}))>{
        {change(values.at[0]), change(values.at[1]), change(values.at[2]), change(values.at[3])}};
  }

  template <class To, class Word>
  BATCHTREE_PORTABLE static Four<To> from_integers(Family family, const Four<Word>& words) {
    if (family == Family::unsigned_integer) return each(words, [](Word x) { return static_cast<To>(x); });
    return each(words, [](Word x) { return static_cast<To>(static_cast<std::make_signed_t<Word>>(x)); });
  }

  template <class Word>
  BATCHTREE_PORTABLE static Four<float> as_floats(Family family, const Four<Word>& words) {
    if (sizeof(Word) == 2 && family == Family::float16)
      return each(words, [](Bits x) { return from_float16(x); });
    if (sizeof(Word) == 2 && family == Family::bfloat16)
      return each(words, [](Bits x) { return as<float>(x << 16); });
    if (sizeof(Word) == 4 && family == Family::float32)
      return each(words, [](Bits x) { return as<float>(x); });
    if (sizeof(Word) == 8 && family == Family::float64)
      return each(words, [](Bits x) { return static_cast<float>(as<double>(x)); });
    return from_integers<float>(family, words);
  }

  /// Takes each value through a step, whose numbers are `at` that offset in the value's record.
  BATCHTREE_PORTABLE static void apply(std::uint32_t kind, const Records& records, std::size_t at,
                                       Four<float>& values) {
    const auto by = [&](const auto& step) {
      for (std::uint32_t i = 0; i < 4; ++i) {
        const auto numbers = read<Lanes<float, 2>>(records[i] + at);
        values.at[i] = step(values.at[i], numbers.at[0], numbers.at[1]);
      }
    };
    if (kind == TileCode::kMultiply) {
      by([](float x, float shift, float factor) { return (x - shift) * factor; });
    } else if (kind == TileCode::kDivide) {
      by([](float x, float shift, float divisor) { return (x - shift) / divisor; });
    } else {
      by([](float x, float low, float high) { return clamped(x, low, high); });
    }
  }

  template <int kProducts, class Word>
  BATCHTREE_PORTABLE static void emit(const Output& out, std::int64_t index, const Four<Word>& words,
                                      const Records& records) {
    Four<float> values{};
    if constexpr (kProducts > 0) {
      values = from_integers<float>(Family::unsigned_integer, words);
      for (int i = 1; i <= kProducts; ++i) apply(TileCode::kMultiply, records, i * sizeof(Bits), values);
    } else {
      if (out.result == Result::same) return put(out, index, words);
      if (out.result == Result::int64) return put(out, index, from_integers<std::int64_t>(out.source, words));
      values = as_floats(out.source, words);
      std::size_t at = sizeof(Bits);
      BATCHTREE_ROLLED
      for (std::uint32_t steps = out.steps; steps != 0; steps >>= TileCode::kStepBits, at += sizeof(Bits))
        apply(steps % (1U << TileCode::kStepBits), records, at, values);
    }
    if (out.result == Result::float32) return put(out, index, values);
    put(out, index,
        out.result == Result::float16 ? as_halves(Family::float16, values)
                                      : as_halves(Family::bfloat16, values));
  }

  BATCHTREE_PORTABLE static Four<std::uint16_t> as_halves(Family half, const Four<float>& values) {
    return each(values, [half](float x) { return static_cast<std::uint16_t>(to_half(x, half)); });
  }

  template <class T>
  BATCHTREE_PORTABLE static void put(const Output& out, std::int64_t index, const Four<T>& values) {
    std::byte* const to = out.data + index * std::int64_t{sizeof(T)};
    if (out.is_whole) return write(to, values);
    for (std::uint32_t i = 0; i < 4; ++i) {
      if (i < out.count) write(to + i * sizeof(T), values.at[i]);
    }
  }

  const TilesJob* job_;
  std::uint32_t thread_;
  /// Only a window has a row here. In the other tilings the lines are the rows.
  std::uint32_t row_;
  std::uint32_t first_column_, first_line_, lines_;
};

}  // namespace batchtree::cuda
