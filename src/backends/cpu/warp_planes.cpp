#include "backends/cpu/warp_planes.h"

#include <algorithm>
#include <bit>
#include <cmath>
#include <cstring>
#include <vector>

namespace batchtree::cpu {
namespace {

/// Finds the source pixels of Pillow's nearest filter, line after line. Pillow has three code paths for it,
/// and each rounds differently.
class NearestWalk {
 public:
  NearestWalk(const Warping& job, const WarpLoops& loops)
      : m_(job.matrix), from_(job.from), width_(job.to.width), locate_(loops.locate) {
    if (m_[1] == 0 && m_[3] == 0) {
      columns_.resize(width_);
      double x = m_[2] + m_[0] * 0.5;
      for (std::int32_t& column : columns_) {
        column = line_at(x, from_.width);
        x += m_[0];
      }
      y_ = m_[5] + m_[4] * 0.5;
      return;
    }
    for (const double x : {0, job.to.width}) {
      for (const double y : {0, job.to.height}) {
        is_fixed_ = is_fixed_ && std::abs(x * m_[0] + y * m_[1] + m_[2]) < 32768 &&
                    std::abs(x * m_[3] + y * m_[4] + m_[5]) < 32768;
      }
    }
    x_ = m_[2] + m_[1] * 0.5 + m_[0] * 0.5;
    y_ = m_[5] + m_[4] * 0.5 + m_[3] * 0.5;
    if (is_fixed_) {
      fixed_ = {fixed(m_[2] + m_[0] * 0.5 + m_[1] * 0.5), fixed(m_[5] + m_[3] * 0.5 + m_[4] * 0.5),
                fixed(m_[0]), fixed(m_[3])};
      down_x_ = fixed(m_[1]);
      down_y_ = fixed(m_[4]);
    }
  }

  void next_line(std::int32_t* indices) {
    if (!columns_.empty()) {
      const std::int32_t line = line_at(y_, from_.height);
      std::ranges::transform(columns_, indices, [=, width = from_.width](std::int32_t column) {
        return index_at(column, line, width);
      });
    } else if (is_fixed_) {
      locate_(fixed_, from_.height, from_.width, width_, indices);
      fixed_.x += down_x_;
      fixed_.y += down_y_;
    } else {
      double x = x_, y = y_;
      for (std::int32_t i = 0; i < width_; ++i) {
        indices[i] = index_at(line_at(x, from_.width), line_at(y, from_.height), from_.width);
        x += m_[0];
        y += m_[3];
      }
    }
    x_ += m_[1];
    y_ += m_[4];
  }

 private:
  static std::int32_t line_at(double place, std::int32_t size) {
    return place >= 0 && place < size ? static_cast<std::int32_t>(place) : -1;
  }
  static std::int32_t index_at(std::int32_t column, std::int32_t line, std::int32_t width) {
    return (column | line) < 0 ? -1 : line * width + column;
  }
  static std::uint32_t fixed(double value) {
    return static_cast<std::uint32_t>(static_cast<std::int64_t>(std::floor(value * 65536 + 0.5)));
  }

  AffineMatrix m_;
  Planes from_;
  std::int32_t width_;
  decltype(WarpLoops::locate) locate_;
  /// Where the next line starts.
  double x_ = 0, y_ = 0;
  /// If lines stay level, the column that each pixel comes from.
  std::vector<std::int32_t> columns_;
  bool is_fixed_ = true;
  FixedLine fixed_{};
  std::uint32_t down_x_ = 0, down_y_ = 0;
};

template <class T>
void pick_or_fill(const std::byte* from, std::span<const std::int32_t> indices, const std::byte* fill,
                  std::byte* to) {
  for (const std::int32_t index : indices) {
    std::memcpy(to, index < 0 ? fill : from + index * sizeof(T), sizeof(T));
    to += sizeof(T);
  }
}

auto pick_or_fill_for(std::int64_t size) {
  if (size <= 2) return size == 1 ? pick_or_fill<std::uint8_t> : pick_or_fill<std::uint16_t>;
  return size == 4 ? pick_or_fill<std::uint32_t> : pick_or_fill<std::uint64_t>;
}

template <class Real>
AffineMatrix over_half_sizes(AffineMatrix matrix, const Planes& from) {
  for (std::size_t i = 0; i < matrix.size(); ++i)
    matrix[i] = static_cast<Real>(matrix[i]) / static_cast<Real>(0.5 * (i < 3 ? from.width : from.height));
  return matrix;
}

}  // namespace

void warp_like_pillow(const Warping& job, const BufferPool& scratch) {
  // The fill lies just before the pixels, and a whole cache line keeps those aligned.
  constexpr std::int64_t kLead = 16;
  const WarpLoops loops = select_warp_loops();
  const std::int64_t width = job.to.width, count = kLead + job.from.area() + 2 * width;
  const std::shared_ptr<void> buffer = scratch.take(
      static_cast<std::int64_t>(std::bit_ceil(static_cast<std::uint64_t>(count) * sizeof(std::int32_t))));
  std::int32_t* const pixels = static_cast<std::int32_t*>(buffer.get()) + kLead;
  std::int32_t *const line = pixels + job.from.area(), *const indices = line + width;
  const auto planes_from = [&](const Planes& all, std::int64_t plane) {
    return BytePlanes{reinterpret_cast<std::uint8_t*>(all.data) + plane * all.area(), all.area(),
                      std::min<std::int64_t>(job.planes - plane, 4)};
  };
  for (std::int64_t plane = 0; plane < job.planes; plane += 4) {
    BytePlanes to = planes_from(job.to, plane);
    loops.pack(planes_from(job.from, plane), job.from.area(), pixels);
    std::array<std::byte, 4> fill{};
    for (std::int64_t i = 0; i < to.count && job.fills > 0; ++i) fill[i] = job.fill[(plane + i) % job.fills];
    pixels[-1] = std::bit_cast<std::int32_t>(fill);
    const PackedImage image{pixels, job.from.height, job.from.width, static_cast<int>(to.count)};
    NearestWalk walk(job, loops);
    for (std::int64_t y = 0; y < job.to.height; ++y, to.data += width) {
      if (job.filter == Filter::nearest) {
        walk.next_line(indices);
        loops.gather(pixels, indices, width, line);
      } else {
        (job.filter == Filter::cubic ? loops.bicubic : loops.bilinear)(image, job.matrix, y, width, line);
      }
      loops.unpack(line, width, to);
    }
  }
}

void warp_like_torch(const Warping& job) {
  const bool is_wide = job.dtype == DType::float64;
  const GridLoops loops = select_grid_loops(is_wide ? DType::float64 : DType::float32);
  const AffineMatrix matrix =
      is_wide ? over_half_sizes<double>(job.matrix, job.from) : over_half_sizes<float>(job.matrix, job.from);
  const std::int64_t size = item_size(job.dtype), width = job.to.width;
  std::vector<double> room(2 * width);
  std::vector<std::int32_t> indices(width);
  const Places places{reinterpret_cast<std::byte*>(room.data()), reinterpret_cast<std::byte*>(&room[width]),
                      width};
  const auto pick = pick_or_fill_for(size);
  constexpr std::array<std::byte, 8> kNoFill{};
  for (std::int64_t y = 0; y < job.to.height; ++y) {
    FloatImage image{job.from.data, job.from.height, job.from.width};
    loops.trace(matrix, static_cast<double>(2 * y + 1 - job.to.height) / 2, image, places);
    if (job.filter == Filter::nearest) loops.locate(places, image, indices.data());
    for (std::int64_t plane = 0; plane < job.planes; ++plane, image.data += job.from.area() * size) {
      std::byte* const to = job.to.data + (plane * job.to.area() + y * width) * size;
      if (job.filter == Filter::nearest) {
        pick(image.data, indices, job.fills > 0 ? job.fill + plane % job.fills * size : kNoFill.data(), to);
      } else {
        loops.bilinear(
            places, image,
            job.fills > 0 ? reinterpret_cast<const double*>(job.fill) + plane % job.fills : nullptr, to);
      }
    }
  }
}

}  // namespace batchtree::cpu
