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
#include "transforms/split_pass.h"

namespace batchtree {

/// Where a pass's fields are wanted once their own steps are done.
struct Destination {
  std::optional<Device> device{};
  /// The `Leaf::Origin::kind` that they are to have, if not their own.
  std::optional<std::uint8_t> kind{};
  /// If set, it takes the fields to the device in the backend's place, after all their ops.
  std::shared_ptr<const Courier> courier{};
};

/// The fields of a pass that a GPU finishes, in one copy for each batch: those that are on it
/// already, and those that are bound for it and have no function among their steps.
///
/// The pass's threads gather and pack. The launch waits for the batch to be asked for, since only then is the
/// consumer's stream known, and what that stream has written to the dataset.
class Delivery {
 public:
  /// `source` outlives it.
  Delivery(const Source& source, Destination destination);

  /// Whether it will do this field's gather and leading ops. Throws if those do not suit the field, or if
  /// it is bound for a GPU that is not there.
  bool take(std::size_t field, const Pipeline& pipeline);

  bool is_empty() const { return cargo_.empty(); }
  /// Whether every field has been offered, and needs nothing more to be at the destination.
  bool is_complete() const { return arriving_ == source_.keys().size(); }
  /// The host memory that one row takes of the fields whose size is known, and whether there are others.
  double row_bytes() const;
  bool varies() const;
  /// The lines that `Pipeline::explain` gives for a field that it took. The pass's threads work `where`.
  std::string explain(std::size_t field, const Pipeline& pipeline, std::string_view where) const;

  /// Several threads may call it at once.
  std::shared_ptr<Consignment> pack(const BatchRows& rows, const Workplace& place) const;
  /// Puts its fields in their places among `fields`. It is for the iterating thread.
  void receive(Consignment& consignment, std::int64_t rows, std::span<Leaf> fields) const;

 private:
  struct Cargo {
    std::size_t field;
    std::uint8_t kind;
    /// Null if it is made `by_row`, since only then is its layout known.
    std::shared_ptr<const GpuPass> pass{};
    /// A field has one of these three: what writes its rows to pinned memory, what makes them one at a time,
    /// or its elements on the device.
    std::unique_ptr<Kernel> stage{};
    std::optional<SplitPass> by_row{};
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
  /// That of the first field that it took. Under a courier there is only a device.
  const cuda::Gpu* gpu_ = nullptr;
  Device device_;
  std::vector<Cargo> cargo_;
  std::size_t arriving_ = 0;
};

}  // namespace batchtree
