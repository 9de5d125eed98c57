// This file turns the arguments of `Kernels` into jobs.
#include <algorithm>
#include <array>
#include <unordered_set>

#include "backends/cuda/gpu.h"
#include "backends/cuda/shipment.h"

namespace batchtree::cuda {
namespace {

// A reduction is cut into parts of this length until it has enough results to keep the device busy.
constexpr std::int64_t kPartLength = 64;
constexpr std::int64_t kEnoughTotals = 1 << 16;

Array array_for(const ArrayRef& array) { return {array.data, type_of(array.dtype), array.offset}; }

class ProgramKernel final : public Kernel {
 public:
  ProgramKernel(const Gpu& gpu, const plan::Plan& plan) : gpu_(gpu), program_(plan) {}

  void run(const RowSource& source, Draws draws, std::byte* out) const override {
    Shipment shipment(gpu_, {{.program = &program_, .rows = source.size(), .draws = draws}});
    shipment.locate_rows(0, source);
    shipment.send();
    shipment.unpack(std::array{Shipment::Address{.out = out, .source = source.data}});
    shipment.check(0);
  }

 private:
  const Gpu& gpu_;
  RowProgram program_;
};

}  // namespace

std::unique_ptr<Kernel> Gpu::compile(const plan::Plan& plan) const {
  return std::make_unique<ProgramKernel>(*this, plan);
}

void Gpu::map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out,
              std::span<const ArrayRef> inputs) const {
  if (element_count(shape) == 0) return;
  driver_.launch(index_, kDefaultStream,
                 MapJob{.elements = element_count(shape),
                        .op = op,
                        .compute = type_of(compute),
                        .result = type_of(result_of(op, compute)),
                        .arrays = {array_for(out), array_for(inputs.front()), array_for(inputs.back())},
                        .axes = {shape, {out.strides, inputs.front().strides, inputs.back().strides}},
                        .is_binary = inputs.size() > 1});
}

void Gpu::reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) const {
  if (element_count(shape) == 0) return;
  Shape kept = shape, reduced = shape;
  for (int axis = 0; axis < shape.size(); ++axis) (totals.strides[axis] == 0 ? kept : reduced)[axis] = 1;
  const std::int64_t count = element_count(kept), length = element_count(reduced);
  const std::int64_t parts = count >= kEnoughTotals ? 1 : (length + kPartLength - 1) / kPartLength;
  ReduceJob job{.elements = count * parts,
                .op = op,
                .out = array_for(totals),
                .input = array_for(input),
                .totals = count,
                .length = length,
                .parts = parts,
                .kept = {kept, {totals.strides, input.strides}},
                .reduced = {reduced, {input.strides}}};
  if (parts == 1) {
    driver_.launch(index_, kDefaultStream, job);
    return;
  }
  const std::shared_ptr<void> partials = allocate(Memory::device, job.elements * item_size(totals.dtype));
  job.out = {static_cast<std::byte*>(partials.get()), job.out.type};
  driver_.launch(index_, kDefaultStream, job);
  // The parts take the place of the first axis that was reduced.
  const auto axis =
      static_cast<int>(std::ranges::find_if(reduced, [](auto size) { return size > 1; }) - reduced.begin());
  Strides strides = contiguous_strides(kept);
  strides[axis] = count;
  kept[axis] = parts;
  reduce(op, kept, totals, {job.out.data, totals.dtype, 0, strides});
}

void Gpu::scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
                  const std::byte* values) const {
  const std::int64_t elements = element_count(row_shape) * std::ssize(offsets);
  if (elements == 0) return;
  const auto nbytes = static_cast<std::int64_t>(offsets.size_bytes());
  const std::shared_ptr<const Parcel> pinned = parcel(Memory::pinned, nbytes),
                                      sent = parcel(Memory::device, nbytes);
  // The rows are written all at once, so where several have the same place, all but the last are skipped.
  auto* places = reinterpret_cast<std::int64_t*>(pinned->data);
  std::unordered_set<std::int64_t> taken(offsets.size());
  for (std::size_t i = offsets.size(); i-- > 0;)
    places[i] = taken.insert(offsets[i]).second ? offsets[i] : MapJob::kSkipped;

  const Type type = type_of(unpacked(out.dtype));
  const Strides strides = contiguous_strides(row_shape);
  driver_.copy(index_, kDefaultStream, sent->data, pinned->data, nbytes);
  driver_.record(index_, kDefaultStream, pinned->last_use);
  driver_.launch(index_, kDefaultStream,
                 MapJob{.elements = elements,
                        .op = MapOp::copy,
                        .compute = type,
                        .result = type,
                        .arrays = {array_for(out), Array{const_cast<std::byte*>(values), type}},
                        .axes = {row_shape, {out.strides, strides, strides}},
                        .row_offsets = reinterpret_cast<const std::int64_t*>(sent->data),
                        .row_elements = element_count(row_shape)});
  driver_.record(index_, kDefaultStream, sent->last_use);
}

}  // namespace batchtree::cuda
