// One test for each row of the tables in docs/aidge.md, named for the first name in the row.
#include <sstream>

#include "support.h"
#include "tensor/remote_backend.h"

namespace batchtree::test {
namespace {

class AidgeTable : public ::testing::Test {
 protected:
  Tensor t = (counting({1, 2, 3, 4}) + 1).to(DType::float32).with_format(Format::nchw);
};

TEST_F(AidgeTable, Tensor_dtype_dformat) {
  EXPECT_EQ(describe(Tensor(DType::int4, Format::nc)), "Tensor(undefined, dtype=int4, format=nc)");
}

TEST_F(AidgeTable, Tensor_value) {
  EXPECT_EQ(Tensor::from_values(1.5F).to(DType::float16).get<float>({}), 1.5F);
  EXPECT_TRUE(Tensor::from_values(true).get<bool>({}));
}

TEST_F(AidgeTable, Tensor_dims) { EXPECT_EQ(Tensor::empty({2, 3}, DType::int8).numel(), 6); }

TEST_F(AidgeTable, Tensor_Vector) {
  EXPECT_THAT(values_of<int>(Tensor::from_values({{1, 2}, {3, 4}})), ElementsAre(1, 2, 3, 4));
  EXPECT_EQ(Tensor::from_values<int>({{{{{1, 2}}}}}).shape(), (Shape{1, 1, 1, 1, 2}));
  EXPECT_EQ(Tensor::from_values(std::vector(3, std::array{1.0, 2.0})).shape(), (Shape{3, 2}));
}

TEST_F(AidgeTable, Tensor_other) { EXPECT_EQ(Tensor(t).data(), t.data()); }

TEST_F(AidgeTable, clone) { EXPECT_TRUE(equal(t.clone(), t) && t.clone().data() != t.data()); }

TEST_F(AidgeTable, zeros) { EXPECT_TRUE(equal(t.zero_(), Tensor::zeros(t.shape(), t.dtype()))); }

TEST_F(AidgeTable, repeat_times) { EXPECT_TRUE(equal(t.repeat({5, 1, 1, 1, 1}).row(4), t)); }

TEST_F(AidgeTable, type) { EXPECT_THAT(describe(t), ::testing::StartsWith("Tensor")); }

TEST_F(AidgeTable, dims) {
  EXPECT_EQ(t.shape(), (Shape{1, 2, 3, 4}));
  EXPECT_EQ(t.size(2) + t.rank(), 7);
}

TEST_F(AidgeTable, strides) { EXPECT_EQ(t.strides(), (Strides{24, 12, 4, 1})); }

TEST_F(AidgeTable, size) { EXPECT_EQ(t.numel(), 24); }

TEST_F(AidgeTable, capacity) {
  const Tensor lazy = Tensor::empty({5}, DType::int8);
  EXPECT_EQ(lazy.capacity(), 0);
  EXPECT_EQ(lazy.zero_().capacity(), 5);
}

TEST_F(AidgeTable, resize) {
  t.resize({2, 2}, Strides{1, 12});
  EXPECT_THAT(values_of<float>(t), ElementsAre(1, 13, 2, 14));
}

TEST_F(AidgeTable, empty) { EXPECT_EQ(Tensor().rank() + Tensor::from_values(1).rank(), 0); }

TEST_F(AidgeTable, undefined) {
  Tensor later;
  EXPECT_FALSE(later.defined());
  later.resize({});
  EXPECT_TRUE(later.defined());
}

TEST_F(AidgeTable, isContiguous) {
  EXPECT_FALSE(t.select(3, 0).is_contiguous());
  EXPECT_TRUE(t.select(3, 0).contiguous().is_contiguous());
}

TEST_F(AidgeTable, impl) {
  EXPECT_EQ(t.extract({0, 1}).storage(), t.storage());
  EXPECT_EQ(t.extract({0, 1}).offset(), 12);
}

TEST_F(AidgeTable, setImpl) {
  EXPECT_THAT(values_of<float>(Tensor(t.storage(), t.dtype(), {2}, {1}, 5)), ElementsAre(6, 7));
}

TEST_F(AidgeTable, hasImpl) { EXPECT_TRUE(t.capacity() > 0 && Tensor().capacity() == 0); }

TEST_F(AidgeTable, get) {
  t.set({0, 1, 0, 2}, 99.0F);
  EXPECT_EQ(t.get<float>(coordinates_of(t.shape(), 14)), 99);
  EXPECT_THROW(t.get<double>({}), DTypeError);
  EXPECT_THROW(t.get<float>({1}), OutOfRangeError);
}

TEST_F(AidgeTable, asCoord) { EXPECT_EQ(coordinates_of(t.shape(), 17), (Dims{0, 1, 1, 1})); }

TEST_F(AidgeTable, asIdx) { EXPECT_EQ(flat_index(t.shape(), {0, 1, 2}), 20); }

TEST_F(AidgeTable, storageIdx) { EXPECT_EQ(t.permute({3, 2, 1, 0}).storage_index({1, 2}), 9); }

TEST_F(AidgeTable, isInBounds) {
  EXPECT_TRUE(in_bounds({2, 3}, {1, 2}) && !in_bounds({2, 3}, {1, 3}) && !in_bounds({2, 3}, {-1, 0}));
}

TEST_F(AidgeTable, extract_coords) { EXPECT_TRUE(equal(t.extract({0, 1}), t.row(0).row(1))); }

TEST_F(AidgeTable, extract_start_dims) {
  EXPECT_THAT(values_of<float>(t.extract({0, 1, 1, 1}, {1, 1, 2, 2})), ElementsAre(18, 19, 22, 23));
}

TEST_F(AidgeTable, toString) {
  EXPECT_EQ(to_string(t.extract({0, 0, 0}) / 3, 2), "Tensor([0.33, 0.67,   1.,  1.3], dtype=float32)");
  EXPECT_EQ((std::ostringstream() << t).str(), to_string(t));
}

TEST_F(AidgeTable, operator_eq_eq) {
  EXPECT_TRUE(equal(t, t.clone()) && !equal(t, t.to(DType::float64)) && !equal(t, t + 1));
}

TEST_F(AidgeTable, operator_plus) {
  EXPECT_TRUE(equal((2 * t + t - 1) / 2, (t * 3 - 1) * 0.5));
  EXPECT_EQ((1 - t + (1 + t)).get<float>({}), 2);
}

TEST_F(AidgeTable, operator_plus_eq) { EXPECT_EQ(((((t += 3) *= t) -= 2) /= 7).get<float>({}), 2); }

TEST_F(AidgeTable, sqrt) { EXPECT_FLOAT_EQ(exp(sqrt(abs(-t))).get<float>({0, 0, 0, 3}), 7.389056F); }

TEST_F(AidgeTable, ln) { EXPECT_FLOAT_EQ(log(t).get<float>({0, 0, 0, 1}), 0.6931472F); }

TEST_F(AidgeTable, mean) { EXPECT_EQ(mean(t).get<float>({}), 12.5F); }

TEST_F(AidgeTable, clip) {
  EXPECT_THAT(values_of<float>(clip(t.extract({0, 0, 0}), 2, 3)), ElementsAre(2, 2, 3, 3));
}

TEST_F(AidgeTable, dtype) { EXPECT_TRUE(t.dtype() == DType::float32 && t.format() == Format::nchw); }

TEST_F(AidgeTable, toDtype) { EXPECT_EQ(t.to(DType::int4).get<std::int8_t>({0, 1}), 7); }

TEST_F(AidgeTable, toDformat) {
  EXPECT_EQ(t.to_format(Format::nhwc).shape(), (Shape{1, 3, 4, 2}));
  EXPECT_EQ(t.to_format(Format::nhwc, {.transpose = false}).shape(), t.shape());
}

TEST_F(AidgeTable, getBatchDimIdx) {
  EXPECT_TRUE(t.axis_index(Axis::height) == 2 && t.axis_index(Axis::depth) == -1);
}

TEST_F(AidgeTable, getBatchDimSize) {
  EXPECT_TRUE(t.axis_size(Axis::width) == 4 && t.axis_size(Axis::depth) == 1);
}

TEST_F(AidgeTable, backend) { EXPECT_TRUE(t.device().backend == "cpu" && t.device().index == 0); }

TEST_F(AidgeTable, toBackend) { EXPECT_EQ(t.to(remote()).device(), remote()); }

TEST_F(AidgeTable, availableBackends) { EXPECT_THAT(available_backends(), ::testing::Contains("cpu")); }

TEST_F(AidgeTable, copyCast) {
  EXPECT_TRUE(equal(Tensor::empty(t.shape(), DType::int8, remote()).copy_(t).to("cpu"), t.to(DType::int8)));
}

TEST_F(AidgeTable, copyTranspose) {
  EXPECT_EQ(t.permute({0, 2, 3, 1}).clone().values<float>()[1], 13);
  EXPECT_THAT(values_of(counting({3}).gather(std::vector<std::int64_t>{2, 0, 1})), ElementsAre(2, 0, 1));
}

TEST_F(AidgeTable, copyChangeIndex) {
  const Tensor axis = Tensor::from_values(1).to_format(Format::nchw, {.enforce = true});
  EXPECT_EQ(axis.to_format(Format::nhwc, {.enforce = true}).get<int>({}), 3);
}

TEST_F(AidgeTable, refContiguous) {
  Tensor scratch;
  EXPECT_EQ(&t.conform({.dtype = t.dtype(), .contiguous = true}, scratch), &t);
  EXPECT_EQ(&t.conform({.dtype = DType::int8, .device = remote()}, scratch), &scratch);
}

TEST_F(AidgeTable, ref) {
  Tensor scratch = Tensor::zeros({30}, DType::int8);
  const std::byte* memory = scratch.data();
  scratch.resize(t.shape());
  EXPECT_EQ(scratch.data(), memory);
}

TEST_F(AidgeTable, grad) {
  EXPECT_FALSE(t.has_grad());
  EXPECT_TRUE(equal(t.grad(), t * 0) && t.has_grad() && !t.row(0).has_grad());
  t.set_grad(t * 2);
  EXPECT_EQ(t.grad().get<float>({}), 2);
}

TEST_F(AidgeTable, Database) {
  const TensorDataset data({counting({5}), counting({5})});
  EXPECT_EQ(data.item(3)[1].get<std::int64_t>({}) + data.length() + data.fields().size(), 10);
}

TEST_F(AidgeTable, DataProvider) {
  EXPECT_EQ(DataLoader(TensorDataset({counting({5})}), {.batch_size = 2, .drop_last = true}).size(), 2);
}

TEST_F(AidgeTable, transforms) {
  DataLoader loader(TensorDataset({counting({5})}), {.transforms = {{0, transforms::Clip(2, 9)}}});
  EXPECT_THAT(values_of(loader.begin()->at("0")), ElementsAre(2));
}

TEST_F(AidgeTable, iter) {
  DataLoader loader(TensorDataset({counting({2})}));
  auto pass = loader.begin();
  EXPECT_THAT(values_of((*++pass).at("0")), ElementsAre(1));
  EXPECT_TRUE(++pass == loader.end());
}

}  // namespace
}  // namespace batchtree::test
