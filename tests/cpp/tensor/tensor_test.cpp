#include "support.h"

namespace batchtree::test {
namespace {

TEST(Tensors, ViewsShareMemoryAndCopiesDoNot) {
  const Tensor tensor = counting({3, 4});
  const Tensor column = tensor.select(1, -1);
  const Tensor copy = column.clone();
  const Tensor gathered = tensor.gather(std::vector<std::int64_t>{-1, 0});
  tensor.values<std::int64_t>()[3] = 99;
  EXPECT_THAT(values_of(column), ElementsAre(99, 7, 11));
  EXPECT_THAT(values_of(copy), ElementsAre(3, 7, 11));
  EXPECT_THAT(values_of(gathered), ElementsAre(8, 9, 10, 11, 0, 1, 2, 3));
}

TEST(Tensors, SliceAsPythonDoes) {
  const Tensor tensor = counting({6});
  EXPECT_THAT(values_of(tensor.slice(0, {1, -1, 2})), ElementsAre(1, 3));
  EXPECT_THAT(values_of(tensor.slice(0, {.step = -4})), ElementsAre(5, 1));
  EXPECT_THAT(values_of(tensor.slice(0, {-100, 100, INT64_MAX})), ElementsAre(0));
  EXPECT_THAT(values_of(tensor.slice(0, {INT64_MAX, INT64_MIN, INT64_MIN})), ElementsAre(5));
  EXPECT_EQ(tensor.slice(0, {4, 2}).numel(), 0);
  EXPECT_THROW(tensor.slice(0, {.step = 0}), ArgumentError);
}

TEST(Tensors, FormatFollowsTheAxes) {
  const Tensor batch = counting({1, 1, 2, 3}).with_format(Format::nhwc);
  EXPECT_EQ(batch.row(0).format(), Format::hwc);
  EXPECT_EQ(batch.permute({0, 3, 1, 2}).format(), Format::nchw);
  EXPECT_EQ(batch.reshape({-1}).format(), Format::unspecified);
  EXPECT_EQ(batch.to_format(Format::nc).format(), Format::nhwc);
  const Tensor planes = batch.to_format(Format::nchw);
  EXPECT_EQ(planes.shape(), (Shape{1, 3, 1, 2}));
  EXPECT_THAT(planes.values<const std::int64_t>(), ElementsAre(0, 3, 1, 4, 2, 5));
}

TEST(Tensors, KeepForeignMemoryAliveUntilTheLastView) {
  auto values = std::make_shared<std::array<float, 3>>(std::array{1.0F, 2.0F, 3.0F});
  const std::weak_ptr watcher = values;
  Tensor reversed = Tensor::from_memory(&values->back(), DType::float32, {3}, {-1}, values, false);
  values.reset();
  EXPECT_THAT(values_of<float>(reversed), ElementsAre(3, 2, 1));
  EXPECT_THROW(reversed.row(0).values<float>(), ArgumentError);
  reversed = Tensor();
  EXPECT_TRUE(watcher.expired());
}

TEST(Tensors, RefuseBadRequests) {
  const Tensor tensor = counting({2, 3});
  EXPECT_THROW(tensor.row(2), OutOfRangeError);
  EXPECT_THROW(tensor.gather(std::vector<std::int64_t>{-3}), OutOfRangeError);
  EXPECT_THROW(tensor.reshape({4, -1}), ShapeError);
  EXPECT_THROW(tensor.reshape({-1, -1}), ShapeError);
  EXPECT_THROW(tensor.permute({0, 0}), ShapeError);
  EXPECT_THROW(tensor.values<float>(), DTypeError);
  EXPECT_THROW(tensor.permute({1, 0}).values<std::int64_t>(), ShapeError);
  EXPECT_THROW(Tensor(tensor.storage(), DType::int64, {2, 3}, {3, 1}, 1), ShapeError);
  EXPECT_THROW(Tensor().clone(), ArgumentError);
}

TEST(Tensors, RefuseAStorageOfTheWrongSort) {
  const Tensor numbers = counting({4});
  EXPECT_THROW(Tensor(numbers.storage(), DType::string, {4}, {1}).strings(), DTypeError);
  const Tensor odd = Tensor::from_memory(numbers.data() + 1, DType::uint8, {8}, {1});
  EXPECT_THROW(Tensor(odd.storage(), DType::float32, {1}, {1}), ArgumentError);
}

TEST(Tensors, CopyStringsThatARangeComputes) {
  struct Words {
    struct Iterator {
      using value_type [[maybe_unused]] = std::string;
      using difference_type [[maybe_unused]] = std::ptrdiff_t;
      std::string operator*() const { return std::string(40, static_cast<char>('a' + number)); }
      Iterator& operator++() { return ++number, *this; }
      Iterator operator++(int) { return {number++}; }
      bool operator==(const Iterator&) const = default;
      int number = 0;
    };
    static Iterator begin() { return {0}; }
    static Iterator end() { return {2}; }
  };
  EXPECT_THAT(Tensor::from_values(Words()).strings(),
              ElementsAre(std::string(40, 'a'), std::string(40, 'b')));
}

TEST(Tensors, EmptyOnesKeepTheirShape) {
  const Tensor tensor = Tensor::zeros({2, 0, 3}, DType::uint8);
  EXPECT_EQ(tensor.gather(std::vector<std::int64_t>{1, 1, 0}).shape(), (Shape{3, 0, 3}));
  EXPECT_EQ(tensor.to(DType::float16).row(1).shape(), (Shape{0, 3}));
}

}  // namespace
}  // namespace batchtree::test
