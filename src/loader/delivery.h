#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "loader/batch_rows.h"
#include "loader/consignment.h"
#include "transforms/pipeline.h"
#include "transforms/split_ops.h"

namespace batchtree {

/// Where a pass's fields are wanted once their own steps are done.
struct Destination {
  std::optional<Device> device{};
  /// The `Leaf::Origin::kind` that the fields are to have, if not their own.
  std::optional<std::uint8_t> kind{};
  /// If set, it takes the fields to the device in the backend's place, after all their ops.
  std::shared_ptr<const Courier> courier{};
};

/// Handles the fields that a GPU finishes, with one copy for each batch. Those are the fields that are on the
/// GPU already, and the ones bound for it that have no callable among their steps.
///
/// The pass's threads gather and pack. The launch waits for the batch to be asked for, since only then is the
/// consumer's stream known, and what that stream has written to the dataset.
class Delivery {
 public:
  /// `source` must outlive the delivery.
  Delivery(const Source& source, Destination destination);

  /// Offers a field, and returns whether the delivery will do its gather and leading ops. Throws if those do
  /// not suit the field, or if it is bound for a GPU that is not there.
  bool take(std::size_t field, const Pipeline& pipeline);

  bool is_empty() const { return cargo_.empty(); }
  /// Whether every field has been offered, and needs nothing more to be at the destination.
  bool is_complete() const { return arriving_ == source_.keys().size(); }
  /// `row_bytes` is the host memory that one row takes in the fields of known size. `varies` says whether
  /// there are other fields.
  double row_bytes() const;
  bool varies() const;
  /// Returns the lines of `Pipeline::explain` for a field that was taken. `where` says where the pass's
  /// threads work.
  std::string explain(std::size_t field, const Pipeline& pipeline, std::string_view where) const;

  /// Several threads may call it at once.
  std::shared_ptr<Consignment> pack(const BatchRows& rows, const Workplace& place) const;
  /// Puts the consignment's fields in their places among `fields`. Only the iterating thread calls it.
  void receive(Consignment& consignment, std::int64_t rows, std::span<Leaf> fields) const;

 private:
  struct Cargo {
    std::size_t field;
    std::uint8_t kind;
    /// This is null if the field is made `by_row`, since its layout is known only once the rows are made.
    std::shared_ptr<const GpuOps> ops{};
    /// A field has one of these three: what writes its rows to pinned memory, what makes them one at a time,
    /// or its elements on the device.
    std::unique_ptr<Kernel> stage{};
    std::optional<SplitOps> by_row{};
    Tensor column{};
    bool stages_ops = false;
  };

  /// Whether arrays of this kind can be taken from the host to the destination.
  bool can_send(std::uint8_t kind);
  bool take_from_host(std::size_t field, std::uint8_t kind, const Pipeline& pipeline,
                      const std::optional<RowLayout>& layout);
  /// Calls `work(number, cargo)`, and names the field in what it throws.
  template <class Work>
  void for_each_cargo(const Work& work) const;

  const Source& source_;
  Destination destination_;
  /// This is the GPU of the first field that was taken. Under a courier there is only a device.
  const cuda::Gpu* gpu_ = nullptr;
  Device device_;
  std::vector<Cargo> cargo_;
  std::size_t arriving_ = 0;
};

}  // namespace batchtree
