#include "backends/cpu/warp_loops.h"

#include <algorithm>
#include <type_traits>

#undef HWY_TARGET_INCLUDE
#define HWY_TARGET_INCLUDE "backends/cpu/warp_loops.cpp"
#include <hwy/foreach_target.h>
#include <hwy/highway.h>

HWY_BEFORE_NAMESPACE();
namespace batchtree::cpu::HWY_NAMESPACE {
namespace hn = hwy::HWY_NAMESPACE;

// Calls `step` for each vector of `T`. The last overlaps the one before it.
template <class T, class Step>
HWY_INLINE void for_each_vector(std::int64_t count, const Step step) {
  const hn::ScalableTag<T> d;
  const auto lanes = static_cast<std::int64_t>(hn::Lanes(d));
  if (count >= lanes) {
    for (std::int64_t next = 0; next < count; next += lanes) step(d, std::min(next, count - lanes));
  } else {
    for (std::int64_t at = 0; at < count; ++at) step(hn::CappedTag<T, 1>(), at);
  }
}

struct Pack {
  BytePlanes from;
  std::uint8_t* to;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    hn::Vec<D> planes[4];
    for (std::int64_t i = 0; i < 4; ++i)
      planes[i] = hn::LoadU(d, from.data + std::min(i, from.count - 1) * from.stride + at);
    hn::StoreInterleaved4(planes[0], planes[1], planes[2], planes[3], d, to + 4 * at);
  }
};

void pack_pixels(const BytePlanes& from, std::int64_t count, std::int32_t* to) {
  for_each_vector<std::uint8_t>(count, Pack{from, reinterpret_cast<std::uint8_t*>(to)});
}

struct Unpack {
  const std::uint8_t* from;
  BytePlanes to;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    hn::Vec<D> planes[4];
    hn::LoadInterleaved4(d, from + 4 * at, planes[0], planes[1], planes[2], planes[3]);
    for (std::int64_t i = 0; i < 4; ++i) {
      if (i < to.count) hn::StoreU(planes[i], d, to.data + i * to.stride + at);
    }
  }
};

void unpack_pixels(const std::int32_t* from, std::int64_t count, const BytePlanes& to) {
  for_each_vector<std::uint8_t>(count, Unpack{reinterpret_cast<const std::uint8_t*>(from), to});
}

struct LocateFixed {
  FixedLine line;
  std::int32_t height, width;
  std::int32_t* indices;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    const hn::RebindToSigned<D> ints;
    const auto steps = hn::Add(hn::Iota(d, 0), hn::Set(d, static_cast<std::uint32_t>(at)));
    const auto x = hn::ShiftRight<16>(
        hn::BitCast(ints, hn::Add(hn::Set(d, line.x), hn::Mul(steps, hn::Set(d, line.x_step)))));
    const auto y = hn::ShiftRight<16>(
        hn::BitCast(ints, hn::Add(hn::Set(d, line.y), hn::Mul(steps, hn::Set(d, line.y_step)))));
    const auto beyond = hn::Or(hn::Sub(hn::Set(ints, width - 1), x), hn::Sub(hn::Set(ints, height - 1), y));
    const auto outside = hn::ShiftRight<31>(hn::Or(hn::Or(x, y), beyond));
    const auto index =
        hn::Add(hn::Mul(hn::BitCast(d, y), hn::Set(d, static_cast<std::uint32_t>(width))), hn::BitCast(d, x));
    hn::StoreU(hn::Or(hn::BitCast(ints, index), outside), ints, indices + at);
  }
};

void locate_fixed(const FixedLine& line, std::int32_t height, std::int32_t width, std::int64_t count,
                  std::int32_t* indices) {
  for_each_vector<std::uint32_t>(count, LocateFixed{line, height, width, indices});
}

struct Gather {
  const std::int32_t* pixels;
  const std::int32_t* indices;
  std::int32_t* to;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    hn::StoreU(hn::GatherIndex(d, pixels, hn::LoadU(d, indices + at)), d, to + at);
  }
};

void gather_pixels(const std::int32_t* pixels, const std::int32_t* indices, std::int64_t count,
                   std::int32_t* to) {
  for_each_vector<std::int32_t>(count, Gather{pixels, indices, to});
}

// NaN counts as outside.
template <class D>
HWY_INLINE hn::Mask<D> is_within(D d, hn::Vec<D> place, std::int32_t size) {
  return hn::And(hn::Ge(place, hn::Zero(d)), hn::Lt(place, hn::Set(d, static_cast<hn::TFromD<D>>(size))));
}

// Interpolates through two values or four. `past` is the distance from the value just before the middle.
template <class V>
HWY_INLINE V interpolate(const V (&v)[2], V past) {
  return hn::Add(v[0], hn::Mul(hn::Sub(v[1], v[0]), past));
}

template <class V>
HWY_INLINE V interpolate(const V (&v)[4], V past) {
  const V fall = hn::Sub(v[0], v[1]);
  const V square = hn::Sub(hn::Add(hn::Add(fall, fall), v[2]), v[3]);
  const V cube = hn::Add(hn::Sub(hn::Sub(v[1], v[0]), v[2]), v[3]);
  const V slope = hn::Add(hn::Sub(v[2], v[0]), hn::Mul(past, hn::Add(square, hn::Mul(past, cube))));
  return hn::Add(v[1], hn::Mul(past, slope));
}

// Samples in float64, because Pillow truncates the result and any rounding error could cost a level.
template <int kTaps>
struct SampleBytes {
  PackedImage image;
  AffineMatrix matrix;
  double y;
  std::int32_t* to;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    const hn::Rebind<std::int32_t, D> ints;
    const auto x = hn::Add(hn::Iota(d, 0.5), hn::Set(d, static_cast<double>(at)));
    hn::Vec<D> places[2], pasts[2];
    for (std::size_t axis = 0; axis < 2; ++axis) {
      const double* row = &matrix[3 * axis];
      places[axis] =
          hn::Add(hn::Add(hn::Mul(hn::Set(d, row[0]), x), hn::Set(d, row[1] * y)), hn::Set(d, row[2]));
    }
    const auto inside = hn::And(is_within(d, places[0], image.width), is_within(d, places[1], image.height));
    auto result = hn::Set(ints, image.pixels[-1]);
    if (!hn::AllFalse(d, inside)) {
      hn::Vec<decltype(ints)> lines[2][kTaps], pixels[kTaps][kTaps];
      for (int axis = 0; axis < 2; ++axis) {
        const auto place = hn::Sub(hn::IfThenElseZero(inside, places[axis]), hn::Set(d, 0.5));
        const auto before = hn::Floor(place);
        pasts[axis] = hn::Sub(place, before);
        const auto last = hn::Set(ints, (axis == 0 ? image.width : image.height) - 1);
        for (int i = 0; i < kTaps; ++i) {
          const auto line = hn::Add(hn::DemoteTo(ints, before), hn::Set(ints, i + 1 - kTaps / 2));
          lines[axis][i] = hn::Min(hn::Max(line, hn::Zero(ints)), last);
        }
      }
      for (int i = 0; i < kTaps; ++i) {
        const auto start = hn::Mul(lines[1][i], hn::Set(ints, image.width));
        for (int j = 0; j < kTaps; ++j)
          pixels[i][j] = hn::GatherIndex(ints, image.pixels, hn::Add(start, lines[0][j]));
      }
      auto sampled = hn::Zero(ints);
      const auto byte = hn::Set(ints, 255);
      for (int shift = 0; shift < 8 * image.channels; shift += 8) {
        hn::Vec<D> column[kTaps], row[kTaps];
        for (int i = 0; i < kTaps; ++i) {
          for (int j = 0; j < kTaps; ++j)
            row[j] = hn::PromoteTo(d, hn::And(hn::ShiftRightSame(pixels[i][j], shift), byte));
          column[i] = interpolate(row, pasts[0]);
        }
        auto value = hn::DemoteTo(ints, interpolate(column, pasts[1]));
        if constexpr (kTaps > 2) value = hn::Min(hn::Max(value, hn::Zero(ints)), byte);
        sampled = hn::Or(sampled, hn::ShiftLeftSame(value, shift));
      }
      const auto outside =
          hn::Eq(hn::DemoteTo(ints, hn::IfThenElseZero(inside, hn::Set(d, 1))), hn::Zero(ints));
      result = hn::IfThenElse(outside, result, sampled);
    }
    hn::StoreU(result, ints, to + at);
  }
};

template <int kTaps>
void sample_bytes(const PackedImage& image, const AffineMatrix& matrix, std::int64_t y, std::int64_t count,
                  std::int32_t* to) {
  for_each_vector<double>(count, SampleBytes<kTaps>{image, matrix, static_cast<double>(y) + 0.5, to});
}

WarpLoops warp_loops() {
  return {pack_pixels, unpack_pixels, locate_fixed, gather_pixels, sample_bytes<2>, sample_bytes<4>};
}

// torch fuses two of the multiplications with additions, and ties between pixels fall by those roundings. A
// product of two float32 is exact in float64, which gives the same on every target.
template <class T>
struct Trace {
  /// A row of the matrix, and the source's size along that axis.
  double across, down, shift, size;
  double first_x, y;
  T* places;

  template <class D>
  static HWY_INLINE hn::Vec<D> rounded(D d, hn::Vec<D> v) {
    if constexpr (std::is_same_v<T, float>) v = hn::PromoteTo(d, hn::DemoteTo(hn::Rebind<T, D>(), v));
    return v;
  }

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    const auto x = hn::Add(hn::Iota(d, 0), hn::Set(d, first_x + static_cast<double>(at)));
    auto grid = rounded(d, hn::Add(rounded(d, hn::Mul(x, hn::Set(d, across))), hn::Set(d, y * down)));
    grid = rounded(d, hn::Add(rounded(d, hn::Add(grid, hn::Set(d, shift))), hn::Set(d, 1)));
    const auto place = hn::Sub(hn::Mul(grid, hn::Set(d, size / 2)), hn::Set(d, 0.5));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(hn::DemoteTo(hn::Rebind<T, D>(), place), hn::Rebind<T, D>(), places + at);
    } else {
      hn::StoreU(place, d, places + at);
    }
  }
};

template <class T>
void trace_grid(const AffineMatrix& matrix, double y, const FloatImage& image, const Places& places) {
  const double first_x = static_cast<double>(1 - places.count) / 2;
  for (std::size_t axis = 0; axis < 2; ++axis) {
    const double* row = &matrix[3 * axis];
    const double size = axis == 0 ? image.width : image.height;
    for_each_vector<double>(places.count, Trace<T>{row[0], row[1], row[2], size, first_x, y,
                                                   reinterpret_cast<T*>(axis == 0 ? places.x : places.y)});
  }
}

// Returns the index of pixel (x, y) where `inside` holds, and `otherwise` elsewhere, in integers as wide as
// the floats.
template <class D>
HWY_INLINE hn::Vec<hn::RebindToSigned<D>> index_of(D d, hn::Vec<D> x, hn::Vec<D> y, hn::Mask<D> inside,
                                                   std::int32_t width, int otherwise) {
  const hn::RebindToSigned<D> ints;
  x = hn::IfThenElse(inside, x, hn::Set(d, static_cast<hn::TFromD<D>>(otherwise)));
  y = hn::IfThenElseZero(inside, y);
  if constexpr (std::is_same_v<hn::TFromD<D>, float>) {
    return hn::Add(hn::Mul(hn::ConvertTo(ints, y), hn::Set(ints, width)), hn::ConvertTo(ints, x));
  } else {
    const auto index = hn::Add(hn::Mul(y, hn::Set(d, width)), x);
    return hn::PromoteTo(ints, hn::DemoteTo(hn::Rebind<std::int32_t, D>(), index));
  }
}

template <class T>
struct LocateNearest {
  Places places;
  FloatImage image;
  std::int32_t* indices;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    const hn::Rebind<std::int32_t, D> ints;
    const auto x = hn::Round(hn::LoadU(d, reinterpret_cast<const T*>(places.x) + at));
    const auto y = hn::Round(hn::LoadU(d, reinterpret_cast<const T*>(places.y) + at));
    const auto inside = hn::And(is_within(d, x, image.width), is_within(d, y, image.height));
    if constexpr (std::is_same_v<T, float>) {
      hn::StoreU(index_of(d, x, y, inside, image.width, -1), ints, indices + at);
    } else {
      const auto index =
          hn::IfThenElse(inside, hn::Add(hn::Mul(y, hn::Set(d, image.width)), x), hn::Set(d, -1));
      hn::StoreU(hn::DemoteTo(ints, index), ints, indices + at);
    }
  }
};

template <class T>
void locate_nearest(const Places& places, const FloatImage& image, std::int32_t* indices) {
  for_each_vector<T>(places.count, LocateNearest<T>{places, image, indices});
}

template <class T>
struct SampleFloats {
  Places places;
  FloatImage image;
  const double* fill;
  T* to;

  template <class D>
  HWY_INLINE void operator()(D d, std::int64_t at) const {
    const auto one = hn::Set(d, 1);
    const auto x = hn::LoadU(d, reinterpret_cast<const T*>(places.x) + at);
    const auto y = hn::LoadU(d, reinterpret_cast<const T*>(places.y) + at);
    const auto left = hn::Floor(x), top = hn::Floor(y);
    const auto right_share = hn::Sub(x, left), lower_share = hn::Sub(y, top);
    auto sum = hn::Zero(d), covered = hn::Zero(d);
    for (int corner = 0; corner < 4; ++corner) {
      const bool is_right = corner % 2 == 1, is_lower = corner >= 2;
      const auto column = is_right ? hn::Add(left, one) : left, line = is_lower ? hn::Add(top, one) : top;
      const auto inside = hn::And(is_within(d, column, image.width), is_within(d, line, image.height));
      const auto weight = hn::Mul(is_right ? right_share : hn::Sub(one, right_share),
                                  is_lower ? lower_share : hn::Sub(one, lower_share));
      const auto value = hn::GatherIndex(d, reinterpret_cast<const T*>(image.data),
                                         index_of(d, column, line, inside, image.width, 0));
      sum = hn::Add(sum, hn::IfThenElseZero(inside, hn::Mul(value, weight)));
      covered = hn::Add(covered, hn::IfThenElseZero(inside, weight));
    }
    if (fill != nullptr) {
      const auto outside = hn::Set(d, static_cast<T>(*fill));
      sum = hn::Add(hn::Mul(hn::Sub(sum, outside), covered), outside);
    }
    hn::StoreU(sum, d, to + at);
  }
};

template <class T>
void sample_floats(const Places& places, const FloatImage& image, const double* fill, std::byte* to) {
  for_each_vector<T>(places.count, SampleFloats<T>{places, image, fill, reinterpret_cast<T*>(to)});
}

GridLoops grid_loops(DType dtype) {
  if (dtype == DType::float32) return {trace_grid<float>, locate_nearest<float>, sample_floats<float>};
  return {trace_grid<double>, locate_nearest<double>, sample_floats<double>};
}

}  // namespace batchtree::cpu::HWY_NAMESPACE
HWY_AFTER_NAMESPACE();

#if HWY_ONCE
namespace batchtree::cpu {

HWY_EXPORT(warp_loops);
HWY_EXPORT(grid_loops);

WarpLoops select_warp_loops() { return HWY_DYNAMIC_DISPATCH(warp_loops)(); }
GridLoops select_grid_loops(DType dtype) { return HWY_DYNAMIC_DISPATCH(grid_loops)(dtype); }

}  // namespace batchtree::cpu
#endif
