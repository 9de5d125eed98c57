#include "backends/cpu/move_loops.h"
#include "backends/cpu/strided_copy.h"
#include "backends/every_target.h"

namespace batchtree::test {
namespace {

constexpr auto kSizes = std::to_array({DType::uint8, DType::int16, DType::int32, DType::int64});

class MoveKernels : public OnEveryTarget {
 protected:
  Tensor guarded(const Shape& shape, DType dtype) {
    return against_guard_page(random_bytes(shape, dtype, random), pick(0, 1) == 1);
  }

  // Into guarded memory, so that a store beyond the result is caught too.
  void expect_copied(const Tensor& view) {
    const Tensor out = guarded(view.shape(), view.dtype());
    cpu::StridedCopy(view.shape(), view.strides(), item_size(view.dtype()))(view.data(), out.data());
    ASSERT_TRUE(bytes_of(out) == bytes_of(view))
        << describe(view) << " with strides " << to_string(view.strides());
  }
};
BATCHTREE_ON_EVERY_TARGET(MoveKernels);

TEST_P(MoveKernels, GatherRowsOfEverySize) {
  std::vector<std::int64_t> widths(140);
  std::iota(widths.begin(), widths.end(), 0);
  widths.insert(widths.end(), {511, 512, 513, 1024, 1025, 5001});
  for (const std::int64_t width : widths) {
    const Tensor source = guarded({9, width}, DType::uint8);
    std::vector<std::int64_t> rows{0, 8};
    for (std::int64_t extra = pick(0, 40); extra > 0; --extra) rows.push_back(pick(0, 8));
    std::string expected;
    for (const std::int64_t row : rows) expected += bytes_of(source.row(row));
    ASSERT_TRUE(bytes_of(source.gather(rows)) == expected) << width;
  }
}

TEST_P(MoveKernels, TransposeEveryShape) {
  for (const DType dtype : kSizes) {
    for (const std::int64_t few : {2, 3, 4, 5, 7, 8, 15, 16, 17, 35}) {
      for (const std::int64_t many : {2, 3, 7, 8, 15, 16, 17, 31, 32, 33, 70, 131}) {
        expect_copied(guarded({many, few}, dtype).permute({1, 0}));
        expect_copied(guarded({few, many}, dtype).permute({1, 0}));
      }
    }
  }
}

TEST_P(MoveKernels, CopyRandomViews) {
  for (int trial = 0; trial < 400; ++trial) {
    Shape shape;
    for (std::int64_t rank = pick(1, 4); rank > 0; --rank)
      shape.push_back(pick(1, shape.size() < 2 ? 37 : 4));
    Tensor view = guarded(shape, kSizes[pick(0, 3)]);
    std::vector<std::int64_t> order(shape.size());
    std::iota(order.begin(), order.end(), 0);
    std::ranges::shuffle(order, random);
    for (int axis = 0; axis < shape.size(); ++axis) {
      const std::int64_t step = std::array{1, 1, 1, 2, -1, -3}[pick(0, 5)];
      if (pick(0, 1) == 1) view = view.slice(axis, {.start = pick(0, shape[axis] - 1), .step = step});
    }
    expect_copied(view.permute(Dims(order)));
  }
}

TEST_P(MoveKernels, MirrorEveryPixelSizeAndLength) {
  for (std::int64_t pixel = 1; pixel <= 35; ++pixel) {
    for (std::int64_t pixels = 1; pixels <= 35; ++pixels) {
      const Tensor source = guarded({2, pixels, pixel}, DType::uint8);
      const Tensor out = guarded(source.shape(), DType::uint8);
      const std::int64_t line = pixels * pixel;
      cpu::select_mirror()({source.data(), line, out.data(), line, 2, line}, cpu::MirrorTables(pixel));
      ASSERT_TRUE(bytes_of(out) == bytes_of(source.slice(1, {.step = -1})))
          << pixels << " pixels of " << pixel;
    }
  }
}

// The index in the source of padded index `at`, or -1 for fill.
std::int64_t unpadded(std::int64_t at, std::int64_t size, transforms::PaddingMode mode) {
  using transforms::PaddingMode;
  if (at >= 0 && at < size) return at;
  if (mode == PaddingMode::constant) return -1;
  if (mode == PaddingMode::edge) return at < 0 ? 0 : size - 1;
  if (mode == PaddingMode::reflect) return at < 0 ? -at : 2 * (size - 1) - at;
  return at < 0 ? -at - 1 : 2 * size - 1 - at;
}

TEST_P(MoveKernels, PadAndFlipInBothLayouts) {
  namespace ops = transforms;
  for (int trial = 0; trial < 200; ++trial) {
    const std::int64_t height = pick(4, 9), width = pick(4, 41), channels = pick(1, 5);
    const DType dtype = kSizes[pick(0, 3)];
    const ops::Padding padding(pick(-1, 3), pick(-1, 3), pick(-1, 3), pick(-1, 3));
    const auto mode = static_cast<ops::PaddingMode>(pick(0, 3));
    const bool mirrors = pick(0, 1) == 1, turns = pick(0, 1) == 1, packed = pick(0, 1) == 1;
    const Tensor source = packed ? guarded({2, height, width, channels}, dtype).with_format(Format::nhwc)
                                 : guarded({2, channels, height, width}, dtype).with_format(Format::nchw);
    const Transform steps{ops::Pad(padding, {.fill = 7, .padding_mode = mode}),
                          ops::RandomHorizontalFlip(mirrors ? 1 : 0), ops::RandomVerticalFlip(turns ? 1 : 0),
                          ops::ToFormat(Format::nhwc)};

    const Tensor pixels = packed ? source : source.permute({0, 2, 3, 1});
    const std::string fill = bytes_of(Tensor::from_values(std::vector<int>(channels, 7)).to(dtype));
    const std::int64_t rows = height + padding.top + padding.bottom,
                       columns = width + padding.left + padding.right;
    std::string expected;
    for (std::int64_t i = 0; i < 2 * rows * columns; ++i) {
      const std::int64_t y = i / columns % rows, x = i % columns;
      const std::int64_t from_y = unpadded((turns ? rows - 1 - y : y) - padding.top, height, mode);
      const std::int64_t from_x = unpadded((mirrors ? columns - 1 - x : x) - padding.left, width, mode);
      expected +=
          from_y < 0 || from_x < 0 ? fill : bytes_of(pixels.row(i / columns / rows).row(from_y).row(from_x));
    }
    ASSERT_TRUE(bytes_of(steps.batched(source)) == expected) << "trial " << trial;
  }
}

}  // namespace
}  // namespace batchtree::test
