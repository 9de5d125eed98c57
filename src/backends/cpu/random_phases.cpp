// The phases that write random values or at random places.
#include <algorithm>
#include <array>
#include <cstring>
#include <optional>
#include <span>
#include <utility>

#include "backends/cpu/phase.h"
#include "core/distributions.h"
#include "core/plan_rules.h"

namespace batchtree::cpu {
namespace {

/// Calls `use(first, numbers)` for tiles that cover the normal numbers of elements `begin` to `end`.
template <class Use>
void for_normal_tiles(RandomKey key, std::int64_t begin, std::int64_t end, const Use& use) {
  std::array<float, 512> tile;
  for (std::int64_t first = begin; first < end; first += std::ssize(tile)) {
    const std::span<float> numbers =
        std::span(tile).first(std::min<std::int64_t>(std::ssize(tile), end - first));
    fill_normal(key, first, numbers);
    use(first, numbers);
  }
}

// `noise` is taken by value, so the compiler knows that no store to `out` can change it.
template <class T>
void add_noise(const T* in, T* out, std::span<const float> normal, plan::Noise noise) {
  for (std::size_t i = 0; i < normal.size(); ++i) out[i] = with_noise(in[i], normal[i], noise);
}

template <class T>
Phase noise_phase(const RowType& input, const plan::Noise& noise) {
  return {input, [noise, per_row = element_count(input.shape)](const std::byte* in, std::byte* out,
                                                               std::int64_t rows, Draws draws) {
            for (std::int64_t row = 0; row < rows; ++row) {
              const T* from = reinterpret_cast<const T*>(in) + row * per_row;
              T* to = reinterpret_cast<T*>(out) + row * per_row;
              for_normal_tiles(draws.of_row(row).at(noise.stream), 0, per_row, [&](auto first, auto normal) {
                add_noise(from + first, to + first, normal, noise);
              });
            }
          }};
}

/// Sees a row as planes of lines of pixels, and overwrites the same rectangle in each plane.
class Eraser {
 public:
  Eraser(const RowType& input, plan::Erase erase)
      : erase_(std::move(erase)),
        row_bytes_(input.nbytes()),
        size_(item_size(input.dtype)),
        planes_(element_count(input.shape.first(erase_.width_axis - 1))),
        height_(input.shape[erase_.width_axis - 1]),
        width_(input.shape[erase_.width_axis]),
        pixel_(element_count(input.shape.from(erase_.width_axis + 1))) {
    if (erase_.fill.empty()) {
      from_normal_ = cast_of(DType::float32, input.dtype);
      return;
    }
    std::vector<std::byte> values(erase_.fill.size() * size_);
    cast_of(DType::float64, input.dtype)
        .run(reinterpret_cast<const std::byte*>(erase_.fill.data()), values.data(), std::ssize(erase_.fill),
             {});
    const std::int64_t per_channel = element_count(input.shape.from(erase_.fill_axis + 1));
    filled_row_.resize(row_bytes_);
    for (std::int64_t i = 0; i < row_bytes_ / size_; ++i) {
      std::memcpy(&filled_row_[i * size_], &values[i / per_channel % std::ssize(erase_.fill) * size_], size_);
    }
  }

  void operator()(const std::byte* in, std::byte* out, std::int64_t rows, Draws draws) const {
    std::memcpy(out, in, rows * row_bytes_);
    for (std::int64_t row = 0; row < rows; ++row) {
      const RandomKey key = draws.of_row(row);
      const plan::Box box = draw_box(erase_, height_, width_, key);
      for (std::int64_t plane = 0; plane < planes_; ++plane) {
        for (std::int64_t y = box.top; y < box.top + box.height; ++y) {
          overwrite(out + row * row_bytes_, ((plane * height_ + y) * width_ + box.left) * pixel_,
                    box.width * pixel_, plan::filling_key(key, erase_.stream));
        }
      }
    }
  }

 private:
  static Phase cast_of(DType from, DType to) {
    return pointwise_phase({from, {1}}, {plan::Cast{to}}, {0}, false);
  }

  void overwrite(std::byte* row, std::int64_t begin, std::int64_t count, RandomKey key) const {
    if (!from_normal_) {
      std::memcpy(row + begin * size_, filled_row_.data() + begin * size_, count * size_);
      return;
    }
    for_normal_tiles(key, begin, begin + count, [&](std::int64_t first, std::span<const float> normal) {
      from_normal_->run(std::as_bytes(normal).data(), row + first * size_, std::ssize(normal), {});
    });
  }

  plan::Erase erase_;
  std::int64_t row_bytes_, size_;
  // These sizes count elements.
  std::int64_t planes_, height_, width_, pixel_;
  std::vector<std::byte> filled_row_;
  std::optional<Phase> from_normal_;
};

}  // namespace

Phase ending_phase(const RowType& input, const plan::Erase& step) { return {input, Eraser(input, step)}; }

Phase ending_phase(const RowType& input, const plan::Noise& step) {
  if (input.dtype == DType::uint8) return noise_phase<std::uint8_t>(input, step);
  return input.dtype == DType::float32 ? noise_phase<float>(input, step) : noise_phase<double>(input, step);
}

}  // namespace batchtree::cpu
