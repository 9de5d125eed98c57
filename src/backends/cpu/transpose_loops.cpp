#include "backends/cpu/transpose_loops.h"

#include <algorithm>
#include <cstring>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/transpose_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

template <class T>
struct Typed {
  explicit Typed(const Matrix& m)
      : from(reinterpret_cast<const T*>(m.from)),
        to(reinterpret_cast<T*>(m.to)),
        from_stride(m.from_stride),
        to_stride(m.to_stride),
        rows(m.rows),
        columns(m.columns) {}

  const T* from;
  T* to;
  std::int64_t from_stride, to_stride, rows, columns;
};

template <class T>
void transpose_elements(const Typed<T> m, std::int64_t first_row, std::int64_t first_column) {
  for (std::int64_t r = first_row; r < m.rows; ++r) {
    for (std::int64_t c = first_column; c < m.columns; ++c) {
      std::memcpy(m.to + c * m.to_stride + r, m.from + r * m.from_stride + c, sizeof(T));
    }
  }
}

#if HWY_TARGET != HWY_SCALAR

// Splits interleaved pixels of 2 to 4 channels into planes. The last vector overlaps the one before it.
template <class T, int kChannels>
void split_channels(const Typed<T> m) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t next = 0; next < m.rows; next += lanes) {
    const std::int64_t r = std::min(next, m.rows - lanes);
    hn::Vec<decltype(d)> v[kChannels];
    const T* in = m.from + r * kChannels;
    if constexpr (kChannels == 2) hn::LoadInterleaved2(d, in, v[0], v[1]);
    if constexpr (kChannels == 3) hn::LoadInterleaved3(d, in, v[0], v[1], v[2]);
    if constexpr (kChannels == 4) hn::LoadInterleaved4(d, in, v[0], v[1], v[2], v[3]);
    for (int c = 0; c < kChannels; ++c) hn::StoreU(v[c], d, m.to + c * m.to_stride + r);
  }
}

template <class T, int kChannels>
void merge_channels(const Typed<T> m) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t next = 0; next < m.columns; next += lanes) {
    const std::int64_t c = std::min(next, m.columns - lanes);
    hn::Vec<decltype(d)> v[kChannels];
    for (int r = 0; r < kChannels; ++r) v[r] = hn::LoadU(d, m.from + r * m.from_stride + c);
    T* out = m.to + c * kChannels;
    if constexpr (kChannels == 2) hn::StoreInterleaved2(v[0], v[1], d, out);
    if constexpr (kChannels == 3) hn::StoreInterleaved3(v[0], v[1], v[2], d, out);
    if constexpr (kChannels == 4) hn::StoreInterleaved4(v[0], v[1], v[2], v[3], d, out);
  }
}

template <class T>
constexpr std::int64_t kSide = 16 / sizeof(T);

// Transposes squares of 16-byte lines in registers: one for each 16 bytes of `d`, side by side in the source.
// Only `rows` lines are read and `columns` written.
template <class D, class T>
HWY_INLINE void transpose_squares(D d, const Typed<T>& m, std::int64_t r, std::int64_t c, std::int64_t rows,
                                  std::int64_t columns) {
  constexpr std::int64_t kN = kSide<T>;
  const hn::FixedTag<T, kN> line;
  hn::Vec<D> lines[kN];
  for (std::int64_t i = 0; i < kN; ++i) {
    lines[i] = hn::LoadU(d, m.from + (r + std::min(i, rows - 1)) * m.from_stride + c);
  }
  for (std::int64_t round = 1; round < kN; round *= 2) {
    hn::Vec<D> before[kN];
    for (std::int64_t i = 0; i < kN; ++i) before[i] = lines[i];
    for (std::int64_t i = 0; i < kN / 2; ++i) {
      lines[2 * i] = hn::InterleaveLower(d, before[i], before[i + kN / 2]);
      lines[2 * i + 1] = hn::InterleaveUpper(d, before[i], before[i + kN / 2]);
    }
  }
  for (std::int64_t i = 0; i < columns; ++i) {
    T* const to = m.to + (c + i) * m.to_stride + r;
    if constexpr (std::is_same_v<hn::Vec<D>, hn::Vec<decltype(line)>>) {
      hn::StoreU(lines[i], line, to);
    } else {
      hn::StoreU(hn::LowerHalf(line, lines[i]), line, to);
      hn::StoreU(hn::UpperHalf(line, lines[i]), line, to + kN * m.to_stride);
    }
  }
}

template <class T>
HWY_INLINE void transpose_square(const Typed<T>& m, std::int64_t r, std::int64_t c, std::int64_t rows,
                                 std::int64_t columns) {
  transpose_squares(hn::FixedTag<T, kSide<T>>(), m, r, c, rows, columns);
}

// Blocks keep the lines of both sides in cache.
template <class T, int kSquares>
void transpose_large(const Typed<T> m) {
  constexpr std::int64_t kN = kSide<T>;
  constexpr std::int64_t kBlock = 64;
  const hn::CappedTag<T, kSquares * kN> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  for (std::int64_t block = 0; block < m.rows; block += kBlock) {
    for (std::int64_t c = 0; c < m.columns; c += lanes) {
      for (std::int64_t r = block; r < std::min(block + kBlock, m.rows); r += kN) {
        transpose_squares(d, m, std::min(r, m.rows - kN), std::min(c, m.columns - lanes), kN, kN);
      }
    }
  }
}

// Transposes contiguous lines that are shorter than a square's. A load runs on into the following lines, so
// the last few are moved element by element.
template <class T>
void transpose_few_columns(const Typed<T> m) {
  constexpr std::int64_t kN = kSide<T>;
  std::int64_t r = 0;
  for (; (r + kN - 1) * m.columns + kN <= m.rows * m.columns; r += kN)
    transpose_square(m, r, 0, kN, m.columns);
  transpose_elements(m, r, 0);
}

// Transposes into contiguous lines that are shorter than a square's. A store spills into the following lines,
// which are written later.
template <class T>
void transpose_few_rows(const Typed<T> m) {
  constexpr std::int64_t kN = kSide<T>;
  std::int64_t c = 0;
  for (; (c + kN - 1) * m.rows + kN <= m.rows * m.columns; c += kN) transpose_square(m, 0, c, m.rows, kN);
  transpose_elements(m, 0, c);
}

template <class T>
auto loop_for(const Typed<T>& m) -> void (*)(Typed<T>) {
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(hn::ScalableTag<T>()));
  const bool packed_source = m.from_stride == m.columns;
  const bool packed_destination = m.to_stride == m.rows;
  if (packed_source && m.rows >= lanes) {
    if (m.columns == 2) return split_channels<T, 2>;
    if (m.columns == 3) return split_channels<T, 3>;
    if (m.columns == 4) return split_channels<T, 4>;
  }
  if (packed_destination && m.columns >= lanes) {
    if (m.rows == 2) return merge_channels<T, 2>;
    if (m.rows == 3) return merge_channels<T, 3>;
    if (m.rows == 4) return merge_channels<T, 4>;
  }
  if (m.rows >= kSide<T> && m.columns >= 2 * kSide<T>) return transpose_large<T, 2>;
  if (m.rows >= kSide<T> && m.columns >= kSide<T>) return transpose_large<T, 1>;
  if (packed_source && m.rows >= kSide<T>) return transpose_few_columns<T>;
  if (packed_destination && m.columns >= kSide<T>) return transpose_few_rows<T>;
  return nullptr;
}

#endif

template <class T>
void transpose(const Matrix& matrix) {
  const Typed<T> m(matrix);
#if HWY_TARGET != HWY_SCALAR
  if (const auto loop = loop_for(m)) {
    loop(m);
    return;
  }
#endif
  transpose_elements(m, 0, 0);
}

TransposeLoop transpose_loop(std::int64_t element_bytes) {
  switch (element_bytes) {
    case 1: return transpose<std::uint8_t>;
    case 2: return transpose<std::uint16_t>;
    case 4: return transpose<std::uint32_t>;
    default: return transpose<std::uint64_t>;
  }
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(transpose_loop);

TransposeLoop select_transpose(std::int64_t element_bytes) {
  return HWY_DYNAMIC_DISPATCH(transpose_loop)(element_bytes);
}

}  // namespace batchtree::cpu
#endif
