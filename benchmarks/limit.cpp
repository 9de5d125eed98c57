// How fast this machine can do each workload: a loop that knows its one shape, compiled for this processor.
// The order is drawn off the clock and no batch is handed to anyone. limit.py loads it.
#include <sys/mman.h>

#ifdef __AVX__
#include <immintrin.h>
#endif

#include <algorithm>
#include <array>
#include <atomic>
#include <chrono>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <functional>
#include <memory>
#include <numeric>
#include <random>
#include <span>
#include <string_view>
#include <thread>
#include <tuple>
#include <utility>
#include <vector>

namespace {

using Byte = unsigned char;
using Rows = std::span<const std::uint32_t>;
using Memory = std::shared_ptr<Byte>;

constexpr std::size_t kLine = 64;
// The order is this much longer than the data, so that no loop checks before it looks ahead.
constexpr std::size_t kLookAhead = 24;
constexpr std::size_t kPagesAhead = 16;

Memory on_huge_pages(std::size_t nbytes) {
  constexpr std::size_t kHugePage = std::size_t{1} << 21;
  nbytes += kHugePage - nbytes % kHugePage;
  Memory memory(static_cast<Byte*>(std::aligned_alloc(kHugePage, nbytes)), std::free);
  madvise(memory.get(), nbytes, MADV_HUGEPAGE);
  // As a float, this byte four times is an ordinary number.
  std::memset(memory.get(), 0x3F, nbytes);
  return memory;
}

/// Gives each column in turn its memory: the caller's arrays if there are any, and otherwise huge pages.
class Columns {
 public:
  struct Array {
    Byte* data;
    std::size_t row_stride;
  };

  Columns(std::size_t rows, const Array* arrays) : rows_(rows), arrays_(arrays) {}

  std::pair<Memory, std::size_t> next(std::size_t row_bytes) {
    if (arrays_ == nullptr) return {on_huge_pages(rows_ * row_bytes), row_bytes};
    const Array& array = *arrays_++;
    return {Memory(array.data, [](Byte*) {}), array.row_stride};
  }

 private:
  std::size_t rows_;
  const Array* arrays_;
};

template <std::size_t kRowBytes>
class Column {
 public:
  explicit Column(Columns& columns) { std::tie(memory_, stride_) = columns.next(kRowBytes); }

  /// Calls `visit(row, i)` for each of `rows`, having asked for the one that is `kAhead` further.
  template <std::size_t kAhead, class Visit>
  void read(Rows rows, Visit visit) const {
    const Byte* const data = memory_.get();
    const std::uint32_t* const order = rows.data();
    const std::size_t stride = stride_;
    for (std::size_t i = 0; i < rows.size(); ++i) {
      if constexpr (kAhead < kPagesAhead) {
        // The pages of a wide row are looked up well before all its lines are asked for.
        __builtin_prefetch(data + order[i + kPagesAhead] * stride);
        __builtin_prefetch(data + order[i + kPagesAhead] * stride + kRowBytes - 1);
      }
      const Byte* const later = data + order[i + kAhead] * stride;
      for (std::size_t at = 0; at < kRowBytes; at += kLine) __builtin_prefetch(later + at);
      if constexpr (kRowBytes % kLine != 0 && kLine % kRowBytes != 0)
        __builtin_prefetch(later + kRowBytes - 1);
      visit(data + order[i] * stride, i);
    }
  }

  /// Returns the end of what it wrote.
  Byte* copy(Rows rows, Byte* out) const {
    read<kLookAhead>(
        rows, [out](const Byte* row, std::size_t i) { std::memcpy(out + i * kRowBytes, row, kRowBytes); });
    return out + rows.size() * kRowBytes;
  }

 private:
  Memory memory_;
  std::size_t stride_ = 0;
};

struct Loop {
  std::size_t batch_size;
  std::size_t out_row_bytes;
  std::function<void(Rows rows, Byte* out)> make_batch;
};

template <int kCount, int kStep = 1>
void normalise(const Byte* __restrict pixels, float* __restrict out, float factor, float shift) {
  for (int i = 0; i < kCount; ++i) out[i] = static_cast<float>(pixels[kStep * i]) * factor + shift;
}

Loop fashion(Columns columns) {
  constexpr int kPixels = 28 * 28;
  const Column<kPixels> images(columns);
  const Column<8> labels(columns);
  return {256, kPixels * 4 + 8, [=](Rows rows, Byte* out) {
            auto* const floats = reinterpret_cast<float*>(out);
            images.read<4>(rows, [=](const Byte* image, std::size_t i) {
              normalise<kPixels>(image, floats + i * kPixels, 1 / 90.0F, -72.9F / 90);
            });
            labels.copy(rows, out + rows.size() * kPixels * 4);
          }};
}

// It writes past the cache, which a batch of augmented images does not fit.
template <int kCount>
void stream(const float* values, float* out) {
#ifdef __AVX__
  for (int i = 0; i < kCount; i += 8) _mm256_stream_ps(out + i, _mm256_loadu_ps(values + i));
#else
  std::copy_n(values, kCount, out);
#endif
}

class Augmenter {
 public:
  static constexpr int kSide = 32, kChannels = 3, kValues = kSide * kSide * kChannels;

  void operator()(const Byte* __restrict image, std::uint32_t draw, float* out) {
    for (int y = kBorder; y < kBorder + kSide; ++y, image += kSide * kChannels) {
      for (int x = 0; x < kSide; ++x) {
        framed_[0][y][kBorder + x] = image[kChannels * x];
        framed_[1][y][kBorder + x] = image[kChannels * x + 1];
        framed_[2][y][kBorder + x] = image[kChannels * x + 2];
      }
    }
    const std::uint32_t top = draw / 2 % kPlaces, left = draw / 2 / kPlaces % kPlaces;
    for (const auto& plane : framed_) {
      for (int y = 0; y < kSide; ++y, out += kSide) {
        const Byte* const line = &plane[top + y][left];
        std::array<float, kSide> values;
        if (draw % 2 == 0) {
          normalise<kSide>(line, values.data(), 1 / 64.0F, -1.9F);
        } else {
          normalise<kSide, -1>(line + kSide - 1, values.data(), 1 / 64.0F, -1.9F);
        }
        stream<kSide>(values.data(), out);
      }
    }
  }

 private:
  static constexpr int kBorder = 4, kPlaces = 2 * kBorder + 1, kFramed = kSide + 2 * kBorder;
  std::array<std::array<std::array<Byte, kFramed>, kFramed>, kChannels> framed_{};
};

Loop augment(Columns columns) {
  constexpr int kValues = Augmenter::kValues;
  const Column<kValues> images(columns);
  const Column<8> labels(columns);
  return {256, kValues * 4 + 8, [=](Rows rows, Byte* out) {
            Augmenter augmenter;
            // The order is random, so a row's number serves as its draw.
            images.read<1>(rows, [&](const Byte* image, std::size_t i) {
              augmenter(image, rows[i], reinterpret_cast<float*>(out) + i * kValues);
            });
            labels.copy(rows, out + rows.size() * kValues * 4);
          }};
}

Loop tabular(Columns columns) {
  constexpr int kColumns = 32;
  const Column<kColumns * 4> features(columns);
  const Column<64> categories(columns);
  const Column<4> targets(columns);
  return {1024, kColumns * 4 + 64 + 4, [=](Rows rows, Byte* out) {
            features.read<kLookAhead>(rows, [out](const Byte* row, std::size_t i) {
              const auto* __restrict values = reinterpret_cast<const float*>(row);
              auto* __restrict results = reinterpret_cast<float*>(out) + i * kColumns;
              for (int c = 0; c < kColumns; ++c)
                results[c] = values[c] * static_cast<float>(c + 2) + static_cast<float>(c);
            });
            targets.copy(rows, categories.copy(rows, out + rows.size() * kColumns * 4));
          }};
}

template <std::size_t... kRowBytes>
Loop copies(Columns columns) {
  // Braces make the columns in their order.
  const std::tuple all{Column<kRowBytes>(columns)...};
  return {256, (kRowBytes + ...), [all](Rows rows, Byte* out) {
            std::apply([&](const auto&... each) { ((out = each.copy(rows, out)), ...); }, all);
          }};
}

class Limit {
 public:
  Limit(Loop loop, std::size_t size, int threads)
      : loop_(std::move(loop)), size_(size), order_(size + kLookAhead) {
    std::iota(order_.begin(), order_.end() - kLookAhead, 0);
    for (int i = 0; i < threads; ++i) outputs_.push_back(on_huge_pages(2 * batch_bytes()));
  }

  double seconds_for_epoch() {
    std::shuffle(order_.begin(), order_.end() - kLookAhead, random_);
    std::atomic<std::size_t> next = 0;
    const auto work = [&](Byte* output) {
      // Two buffers in turn, since someone would be reading the last batch.
      for (std::size_t first = 0, turn = 0; (first = next.fetch_add(loop_.batch_size)) < size_; turn ^= 1) {
        loop_.make_batch(Rows(order_).subspan(first, std::min(loop_.batch_size, size_ - first)),
                         output + turn * batch_bytes());
      }
    };
    const auto began = std::chrono::steady_clock::now();
    std::vector<std::jthread> others;
    for (const Memory& output : std::span(outputs_).subspan(1)) others.emplace_back(work, output.get());
    work(outputs_[0].get());
    others.clear();
    return std::chrono::duration<double>(std::chrono::steady_clock::now() - began).count();
  }

 private:
  std::size_t batch_bytes() const { return loop_.batch_size * loop_.out_row_bytes; }

  Loop loop_;
  std::size_t size_;
  std::vector<std::uint32_t> order_;
  std::vector<Memory> outputs_;
  std::minstd_rand random_;
};

}  // namespace

extern "C" {

/// Returns null for a workload that has no loop here. `arrays` is null, or has one for each column.
void* limit_open(const char* workload, std::size_t rows, int threads, const Columns::Array* arrays) {
  const std::string_view name = workload;
  const Columns columns(rows, arrays);
  if (name == "fashion") return new Limit(fashion(columns), rows, threads);
  if (name == "augment") return new Limit(augment(columns), rows, threads);
  if (name == "tabular") return new Limit(tabular(columns), rows, threads);
  if (name == "replay")
    return new Limit(copies<68, 68, 12, 68, 68, 12, 24, 4, 4, 1, 1, 8>(columns), rows, threads);
  if (name == "replay-rows") return new Limit(copies<338>(columns), rows, threads);
  return nullptr;
}

double limit_epoch(void* limit) { return static_cast<Limit*>(limit)->seconds_for_epoch(); }

void limit_close(void* limit) { delete static_cast<Limit*>(limit); }
}
