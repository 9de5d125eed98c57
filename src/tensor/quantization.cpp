#include "tensor/quantization.h"

#include <cmath>

#include "batchtree/tensor/arithmetic.h"
#include "core/fail.h"
#include "tensor/map.h"

namespace batchtree {
namespace {

// The values in `dtype`, shaped to broadcast along the channels of `tensor`.
Tensor along_channels(std::string_view op, const PerChannel& given, std::optional<int> axis,
                      const Tensor& tensor, DType dtype) {
  const Tensor values = Tensor::from_values(given.values).to(dtype);
  if (values.numel() == 1) return values.row(0);
  if (!axis && tensor.axis_index(Axis::channel) < 0) {
    fail<ShapeError>("{}: a value for each channel needs an axis, or a tensor with a format", op);
  }
  const int channel = axis ? resolve_axis(*axis, tensor.rank()) : tensor.axis_index(Axis::channel);
  if (tensor.size(channel) != values.numel()) {
    fail<ShapeError>("{}: got {} values for the {} channels on axis {} of shape {}", op, values.numel(),
                     tensor.size(channel), channel, to_string(tensor.shape()));
  }
  Shape shape{values.numel()};
  while (shape.size() < tensor.rank() - channel) shape.push_back(1);
  return values.reshape(shape).to(tensor.device());
}

}  // namespace

Quantization checked_quantization(std::string_view op, Quantization given) {
  std::vector<double>& scales = given.scale.values;
  std::vector<double>& zeros = given.zero_point.values;
  if (scales.empty() || zeros.empty() ||
      (scales.size() != zeros.size() && std::min(scales.size(), zeros.size()) != 1)) {
    fail<ArgumentError>("{}: got {} scales and {} zero points", op, scales.size(), zeros.size());
  }
  for (const double scale : scales) {
    if (!(scale >= 0x1p-149 && scale < 0x1p127))
      fail<ArgumentError>("{}: a scale must be positive and finite, not {}", op, scale);
  }
  for (const double zero : zeros) {
    if (!std::isfinite(zero) || std::trunc(zero) != zero)
      fail<ArgumentError>("{}: a zero point must be whole, not {}", op, zero);
  }
  const std::size_t channels = std::max(scales.size(), zeros.size());
  scales.resize(channels, double{scales.front()});
  zeros.resize(channels, double{zeros.front()});
  return given;
}

Tensor Tensor::quantize(DType dtype, const Quantization& quantization) const {
  if (!is_real(dtype_) || !is_integer(dtype)) {
    fail<DTypeError>("quantize: expected real numbers and an integer dtype but got {} and {}", name(dtype_),
                     name(dtype));
  }
  const auto [scale, zero_point, axis] = checked_quantization("quantize", quantization);
  for (const double zero : zero_point.values) {
    if (zero < static_cast<double>(lowest_value(dtype)) || zero > static_cast<double>(highest_value(dtype))) {
      fail<ArgumentError>("quantize: zero point {} is outside the range of {}", zero, name(dtype));
    }
  }
  const DType real = dtype_ == DType::float64 || item_size(dtype) > 2 ? DType::float64 : DType::float32;
  const Tensor steps = empty(shape_, real, device());
  map_into(steps, MapOp::divide, real, {*this, along_channels("quantize", scale, axis, *this, real)});
  map_into(steps, MapOp::round, real, {steps});
  const Tensor result = empty(shape_, dtype, device());
  map_into(result, MapOp::add, real, {steps, along_channels("quantize", zero_point, axis, *this, real)});
  return result.with_format(axes_format());
}

Tensor Tensor::dequantize(const Quantization& quantization) const {
  if (!is_integer(dtype_)) fail<DTypeError>("dequantize: expected integers but got {}", name(dtype_));
  const auto [scale, zero_point, axis] = checked_quantization("dequantize", quantization);
  const DType real = DType::float32;
  const Tensor result = empty(shape_, real, device());
  // float32 would round a wide integer before its zero point is taken off.
  const DType exact = item_size(dtype_) > 2 ? DType::float64 : real;
  map_into(result, MapOp::subtract, exact,
           {*this, along_channels("dequantize", zero_point, axis, *this, exact)});
  map_into(result, MapOp::multiply, real, {result, along_channels("dequantize", scale, axis, *this, real)});
  return result.with_format(axes_format());
}

}  // namespace batchtree
