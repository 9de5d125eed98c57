#pragma once

#include <cmath>
#include <cstdint>

#ifdef __CUDACC__
#include <cuda/std/complex>
#else
#include <complex>
#endif

#include "backends/cuda/numbers.h"

/// These functions compute one element of a map or of a reduction.
namespace batchtree::cuda {

#ifdef __CUDACC__
using ::cuda::std::complex;
#else
using std::complex;
#endif

BATCHTREE_PORTABLE Bits truth(bool holds) { return holds ? 1 : 0; }

BATCHTREE_PORTABLE Bits compute_integer(MapOp op, Bits a, Bits b, const Type& type) {
  const bool is_signed = type.family == Family::signed_integer;
  const bool is_less = is_signed ? as_signed(a) < as_signed(b) : a < b;
  const int width = 8 * type.size;
  switch (op) {
    case MapOp::negate: return wrapped(0 - a, width, type);
    case MapOp::abs: return is_signed && as_signed(a) < 0 ? wrapped(0 - a, width, type) : a;
    case MapOp::add: return wrapped(a + b, width, type);
    case MapOp::subtract: return wrapped(a - b, width, type);
    case MapOp::multiply: return wrapped(a * b, width, type);
    case MapOp::minimum: return is_less ? a : b;
    case MapOp::maximum: return is_less ? b : a;
    case MapOp::equal: return truth(a == b);
    case MapOp::not_equal: return truth(a != b);
    case MapOp::less: return truth(is_less);
    case MapOp::less_equal: return truth(is_less || a == b);
    default: return a;
  }
}

template <class Float>
BATCHTREE_PORTABLE Bits compute_float(MapOp op, Float a, Float b) {
  switch (op) {
    case MapOp::negate: return bits_of(-a);
    case MapOp::abs: return bits_of(std::abs(a));
    case MapOp::sqrt: return bits_of(std::sqrt(a));
    case MapOp::log: return bits_of(std::log(a));
    case MapOp::exp: return bits_of(std::exp(a));
    case MapOp::round: return bits_of(std::nearbyint(a));
    case MapOp::add: return bits_of(a + b);
    case MapOp::subtract: return bits_of(a - b);
    case MapOp::multiply: return bits_of(a * b);
    case MapOp::divide: return bits_of(a / b);
    // A comparison with NaN is false, so NaN in `b` is chosen without a test of its own.
    case MapOp::minimum: return bits_of(std::isnan(a) || a <= b ? a : b);
    case MapOp::maximum: return bits_of(std::isnan(a) || a >= b ? a : b);
    case MapOp::equal: return truth(a == b);
    case MapOp::not_equal: return truth(a != b);
    case MapOp::less: return truth(a < b);
    case MapOp::less_equal: return truth(a <= b);
    default: return bits_of(a);
  }
}

template <class Float>
BATCHTREE_PORTABLE Value value_of(const complex<Float>& z) {
  return {bits_of(z.real()), bits_of(z.imag())};
}

template <class Float>
BATCHTREE_PORTABLE Value compute_complex(MapOp op, Value first, Value second) {
  const complex<Float> a(as<Float>(first.real), as<Float>(first.imaginary));
  const complex<Float> b(as<Float>(second.real), as<Float>(second.imaginary));
  switch (op) {
    case MapOp::negate: return value_of(-a);
    case MapOp::abs: return {bits_of(abs(a))};
    case MapOp::sqrt: return value_of(sqrt(a));
    case MapOp::log: return value_of(log(a));
    case MapOp::exp: return value_of(exp(a));
    case MapOp::add: return value_of(a + b);
    case MapOp::subtract: return value_of(a - b);
    case MapOp::multiply: return value_of(a * b);
    case MapOp::divide: return value_of(a / b);
    case MapOp::equal: return {truth(a == b)};
    case MapOp::not_equal: return {truth(a != b)};
    default: return first;
  }
}

BATCHTREE_PORTABLE Value compute(MapOp op, Value a, Value b, const Type& type) {
  if (op == MapOp::copy) return a;
  if (type.family == Family::float32) {
    if (type.is_complex) return compute_complex<float>(op, a, b);
    return {compute_float(op, as<float>(a.real), as<float>(b.real))};
  }
  if (type.family == Family::float64) {
    if (type.is_complex) return compute_complex<double>(op, a, b);
    return {compute_float(op, as<double>(a.real), as<double>(b.real))};
  }
  return {compute_integer(op, a.real, b.real, type)};
}

BATCHTREE_PORTABLE Value load_as(const Array& array, std::int64_t offset, const Type& type) {
  return cast(load(array.data, array.offset + offset, array.type), array.type, type);
}

BATCHTREE_PORTABLE void run_element(const MapJob& job, std::int64_t element) {
  std::int64_t out_start = 0, in_start = 0;
  if (job.row_offsets != nullptr) {
    const std::int64_t row = element / job.row_elements;
    out_start = job.row_offsets[row];
    if (out_start == MapJob::kSkipped) return;
    in_start = row * job.row_elements;
  }
  const auto at = job.axes.offsets(element - in_start);
  const Value a = load_as(job.arrays[1], in_start + at[1], job.compute);
  const Value b = job.is_binary ? load_as(job.arrays[2], at[2], job.compute) : a;
  const Array& out = job.arrays[0];
  store(out.data, out.offset + out_start + at[0], out.type,
        cast(compute(job.op, a, b, job.compute), job.result, out.type));
}

BATCHTREE_PORTABLE void run_element(const ReduceJob& job, std::int64_t element) {
  const Type& type = job.out.type;
  const auto at = job.kept.offsets(element % job.totals);
  const bool is_last_round = job.parts == 1;
  const std::int64_t place = job.out.offset + (is_last_round ? at[0] : element);
  bool has_total = is_last_round;
  Value total = is_last_round ? load(job.out.data, place, type) : Value{};
  for (std::int64_t i = element / job.totals; i < job.length; i += job.parts, has_total = true) {
    const Value next = load_as(job.input, at[1] + job.reduced.offsets(i)[0], type);
    total = has_total ? compute(job.op, total, next, type) : next;
  }
  store(job.out.data, place, type, total);
}

}  // namespace batchtree::cuda
