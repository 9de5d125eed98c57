#pragma once

#include <gmock/gmock.h>
#include <gtest/gtest.h>

#include <cstdint>
#include <numeric>
#include <random>
#include <string>
#include <vector>

#include "batchtree/batchtree.h"

namespace batchtree::test {

using ::testing::ElementsAre;
using ::testing::HasSubstr;

/// 0, 1, 2 and so on, as int64.
inline Tensor counting(const Shape& shape) {
  Tensor tensor = Tensor::empty(shape, DType::int64);
  const auto values = tensor.values<std::int64_t>();
  std::iota(values.begin(), values.end(), 0);
  return tensor;
}

inline Tensor random_bytes(const Shape& shape, DType dtype, std::mt19937_64& random) {
  Tensor tensor = Tensor::empty(shape, dtype);
  for (std::byte& byte : std::span(tensor.data(), tensor.nbytes())) byte = static_cast<std::byte>(random());
  return tensor;
}

template <class T = std::int64_t>
std::vector<T> values_of(const Tensor& tensor) {
  const Tensor packed = tensor.contiguous();
  const auto values = packed.values<const T>();
  return {values.begin(), values.end()};
}

/// The elements' bytes in order, read one by one and so without any kernel.
inline std::string bytes_of(const Tensor& tensor) {
  const std::int64_t size = item_size(tensor.dtype());
  const std::int64_t count = tensor.numel();
  std::string bytes;
  for (std::int64_t i = 0; i < count; ++i) {
    std::int64_t offset = 0;
    std::int64_t rest = i;
    for (int axis = tensor.rank() - 1; axis >= 0; rest /= tensor.shape()[axis--]) {
      offset += rest % tensor.shape()[axis] * tensor.strides()[axis];
    }
    bytes.append(reinterpret_cast<const char*>(tensor.data()) + offset * size, size);
  }
  return bytes;
}

/// The message of the `E` that `work` throws.
template <class E, class Work>
std::string message_of(const Work& work) {
  try {
    work();
  } catch (const E& error) {
    return error.what();
  }
  ADD_FAILURE() << "nothing was thrown";
  return "";
}

}  // namespace batchtree::test
