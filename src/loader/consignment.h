#pragma once

#include <cstddef>
#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "backends/cuda/shipment.h"
#include "loader/courier.h"
#include "transforms/gpu_ops.h"

namespace batchtree {

/// The fields of one batch on their way to a GPU, through the backend or a courier. One of the pass's threads
/// fills it. It takes memory on the device only once it is sent, which for a large one is when the batch
/// before it is handed over.
class Consignment {
 public:
  struct Item {
    /// Under a courier, this kernel's plan is a plain copy.
    std::shared_ptr<const GpuOps> ops;
    /// If false, the rows are already on the device.
    bool carries_rows;
  };

  /// The fields go by `courier`, or through `gpu` if the courier is null.
  Consignment(const cuda::Gpu* gpu, const Courier* courier, std::vector<Item> items, std::int64_t rows,
              Draws draws);

  const GpuOps& ops(std::size_t item) const { return *items_[item].ops; }
  /// Where to write the rows that an item carries.
  std::byte* rows(std::size_t item) const;
  /// The host memory that the consignment takes.
  std::int64_t nbytes() const { return nbytes_; }

  /// The thread that has filled the consignment calls this.
  void send_if_small();
  /// The iterating thread calls this, and may have to wait for the device. A second call does nothing.
  void send();

  /// There is a shipment only when the fields go through the backend.
  cuda::Shipment& shipment() { return *shipment_; }
  /// Returns a leaf for each item. It needs a courier, and the consignment must have been sent.
  std::vector<Leaf> unpack_crate() const { return courier_->unpack(crate_, contents_); }

 private:
  std::vector<Item> items_;
  std::int64_t nbytes_ = 0;
  bool is_sent_ = false;
  std::optional<cuda::Shipment> shipment_;
  const Courier* courier_;
  Courier::Crate crate_;
  std::vector<Courier::Content> contents_;
};

}  // namespace batchtree
