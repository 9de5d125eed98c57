#pragma once

#include <cstdint>
#include <memory>
#include <span>

#include "backends/cuda/block_pool.h"
#include "backends/cuda/driver.h"
#include "backends/cuda/parcel_pool.h"

namespace batchtree::cuda {

/// One device: its memory, and its kernels, which it queues on the default stream. It is thread-safe, and
/// must outlive what it hands out.
class Gpu final : public Kernels {
 public:
  Gpu(const Driver& driver, int index);

  const Driver& driver() const { return driver_; }
  int index() const { return index_; }
  /// The stream on which parcels cross, beside whatever the other streams are doing.
  Stream copy_stream() const { return copy_stream_; }

  // These throw `OutOfMemory` if there is no room even after `trim`.
  std::shared_ptr<void> allocate(Memory kind, std::int64_t nbytes) const;
  std::shared_ptr<const Parcel> parcel(Memory kind, std::int64_t nbytes) const;

  /// Frees what is kept for reuse.
  void trim() const;

  /// Makes `stream` wait for what has been queued on `earlier` so far.
  void order(Stream earlier, Stream stream) const;

  std::unique_ptr<Kernel> compile(const plan::Plan& plan) const override;
  void map(MapOp op, DType compute, const Shape& shape, const ArrayRef& out,
           std::span<const ArrayRef> inputs) const override;
  void reduce(MapOp op, const Shape& shape, const ArrayRef& totals, const ArrayRef& input) const override;
  void scatter(const Shape& row_shape, const ArrayRef& out, std::span<const std::int64_t> offsets,
               const std::byte* values) const override;

 private:
  template <class Take>
  auto with_room(Memory kind, std::int64_t nbytes, const Take& take) const;

  const Driver& driver_;
  int index_;
  Stream copy_stream_;
  mutable BlockPool device_blocks_, pinned_blocks_;
  mutable ParcelPool device_parcels_, pinned_parcels_;
};

}  // namespace batchtree::cuda
