#include "batchtree/libtorch.h"

#include <gtest/gtest.h>

namespace batchtree {
namespace {

TEST(Libtorch, SharesAStridedViewOfEveryDTypeBothWays) {
  for (const auto& [dtype, scalar_type] : detail::kTorchDTypes) {
    const at::Tensor theirs = at::arange(24).view({4, 6}).to(scalar_type).t().slice(0, 1, 6, 2);
    const Tensor ours = from_torch(theirs);
    const Tensor expected = Tensor::from_values({{1, 7, 13, 19}, {3, 9, 15, 21}, {5, 11, 17, 23}});
    EXPECT_TRUE(equal(ours, expected.to(dtype))) << info(dtype).name;
    const at::Tensor back = to_torch(ours);
    EXPECT_EQ(back.data_ptr(), theirs.data_ptr());
    EXPECT_EQ(back.strides(), theirs.strides());
    EXPECT_EQ(back.scalar_type(), scalar_type);
  }
}

TEST(Libtorch, KeepsTheMemoryAlive) {
  at::Tensor theirs = at::full({1000}, 3.0F);
  const Tensor ours = from_torch(theirs);
  theirs.set_(at::zeros({1000}));
  EXPECT_EQ(ours.get<float>({999}), 3.0F);

  Tensor source = Tensor::from_values({1, 2});
  const std::weak_ptr<Storage> storage = source.storage();
  theirs = to_torch(std::exchange(source, Tensor()));
  EXPECT_FALSE(storage.expired());
  theirs.reset();
  EXPECT_TRUE(storage.expired());
}

TEST(Libtorch, CopiesWhatTheOtherSideCannotDescribe) {
  std::array<float, 3> values{1, 2, 3};
  EXPECT_EQ(to_torch(Tensor::from_memory(&values[2], DType::float32, {3}, {-1}))[0].item<float>(), 3.0F);
  to_torch(Tensor::from_memory(values.data(), DType::float32, {3}, {1}, nullptr, /*writable=*/false)).zero_();
  EXPECT_EQ(values[0], 1.0F);
  const at::Tensor conjugate = at::complex(at::ones({1}), at::ones({1})).conj();
  EXPECT_EQ(from_torch(at::imag(conjugate)).get<float>({0}), -1.0F);
}

TEST(Libtorch, TakesTensorsWithoutAxesOrElements) {
  EXPECT_EQ(to_torch(from_torch(at::scalar_tensor(2.5))).item<double>(), 2.5);
  EXPECT_EQ(to_torch(from_torch(at::zeros({0, 3}))).size(1), 3);
}

TEST(Libtorch, RefusesWhatItCannotShare) {
  EXPECT_THROW(to_torch(Tensor::zeros({2}, DType::int4)), DTypeError);
  EXPECT_THROW(to_torch(Tensor()), ArgumentError);
  EXPECT_THROW(from_torch(at::Tensor()), ArgumentError);
  EXPECT_THROW(from_torch(at::eye(2).to_sparse()), DTypeError);
  EXPECT_THROW(from_torch(at::empty({2}, at::kMeta)), DeviceError);
}

}  // namespace
}  // namespace batchtree
