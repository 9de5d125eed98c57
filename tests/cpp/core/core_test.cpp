#include "backends/cpu/cpu_backend.h"
#include "core/buffer_pool.h"
#include "support.h"

namespace batchtree::test {
namespace {

TEST(DTypes, TableIsInTheOrderOfTheEnumAndParsesByName) {
  for (const DTypeInfo& entry : kDTypes) {
    EXPECT_EQ(&info(entry.dtype), &entry);
    EXPECT_EQ(parse_dtype(entry.name), entry.dtype);
  }
  EXPECT_EQ(dtype_of<const std::uint16_t>(), DType::uint16);
  EXPECT_EQ(lowest_value(DType::int8), -128);
  EXPECT_THAT(message_of<DTypeError>([] { parse_dtype("float\x1b"); }), HasSubstr("\"float\\x1b\""));
}

TEST(Formats, ParseInEitherCase) {
  EXPECT_EQ(parse_format("NHWC"), Format::nhwc);
  EXPECT_EQ(parse_format("default"), Format::unspecified);
  EXPECT_THROW(parse_format("whc"), ArgumentError);
  EXPECT_THROW(axis_order("chw", "ncw"), ArgumentError);
}

TEST(Shapes, RefuseWhatWouldOverflow) {
  constexpr std::int64_t kHuge = std::int64_t{1} << 40;
  EXPECT_THROW(element_count({kHuge, kHuge}), ShapeError);
  EXPECT_THROW(element_count({0, kHuge, kHuge}), ShapeError);
  EXPECT_THROW(element_count({-1}), ShapeError);
  EXPECT_THROW(extent_of({kHuge}, {kHuge}), ShapeError);
  EXPECT_THROW(Dims(std::vector<std::int64_t>(kMaxRank + 1, 1)), ShapeError);
}

TEST(Errors, GainContextAndKeepTheirType) {
  struct Own : std::out_of_range {
    Own() : std::out_of_range("cause") {}
  };
  const auto work = [] {
    try {
      throw Own();
    } catch (...) {
      rethrow_with_context("place");
    }
  };
  EXPECT_EQ(message_of<Own>(work), "place: cause");
}

TEST(BufferPools, ReuseABufferOnlyAfterItsLastReference) {
  const BufferPool pool(cpu::backend());
  pool.keep_at_most(1 << 20);
  std::shared_ptr<void> first = pool.take(4096);
  std::shared_ptr<void> alias = first;
  const void* address = first.get();
  first.reset();
  const std::shared_ptr<void> second = pool.take(4096);
  EXPECT_NE(second.get(), address);
  alias.reset();
  EXPECT_EQ(pool.take(4096).get(), address);
}

TEST(BufferPools, HoldNoMoreThanTheirBound) {
  struct Counting final : Backend {
    std::shared_ptr<void> allocate(std::int64_t, int) const override { return {alive, alive.get()}; }
    void copy_from_host(void*, const void*, std::int64_t, int) const override {}
    void copy_to_host(void*, const void*, std::int64_t, int) const override {}
    std::shared_ptr<int> alive = std::make_shared<int>();
  };
  const Counting backend;
  std::shared_ptr<void> survivor;
  {
    const BufferPool pool(backend);
    pool.keep_at_most(300);
    std::vector<std::shared_ptr<void>> buffers(10);
    for (auto& buffer : buffers) buffer = pool.take(100);
    survivor = buffers.front();
    buffers.clear();
    EXPECT_EQ(backend.alive.use_count() - 1, 1 + 3);
  }
  EXPECT_EQ(backend.alive.use_count() - 1, 1);
}

}  // namespace
}  // namespace batchtree::test
