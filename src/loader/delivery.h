#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "backends/cuda/shipment.h"
#include "loader/batch_rows.h"
#include "transforms/gpu_pass.h"
#include "transforms/pipeline.h"

namespace batchtree {

/// Where a pass's fields are wanted once their own steps are done.
struct Destination {
  std::optional<Device> device{};
  /// The `Leaf::Origin::kind` that they are to have, if not their own.
  std::optional<std::uint8_t> kind{};
};

/// The fields of a pass that a GPU finishes, in one copy and one launch for each batch: those that are on it
/// already, and those that are bound for it and have no function among their steps.
///
/// The pass's threads gather and send. The launch waits for the batch to be asked for, since only then is the
/// consumer's stream known, and what that stream has written to the dataset.
class Delivery {
 public:
  /// `source` outlives it. Throws if the destination is a GPU that is not there.
  Delivery(const Source& source, Destination destination);

  /// Whether it will do this field's gather and leading ops. Throws if those do not suit the field.
  bool take(std::size_t field, const Pipeline& pipeline);

  bool is_empty() const { return cargo_.empty(); }
  /// Whether every field has been offered, and needs nothing more to be at the destination.
  bool is_complete() const { return arriving_ == source_.keys().size(); }
  /// The host memory that one row of every field takes.
  double row_bytes() const;
  /// The lines that `Pipeline::explain` gives for a field that it took. The pass's threads work `where`.
  std::string explain(std::size_t field, const Pipeline& pipeline, std::string_view where) const;

  /// Several threads may call it at once.
  std::shared_ptr<const cuda::Shipment> send(const BatchRows& rows, Draws draws) const;
  /// Puts its fields in their places among `fields`. It is for the iterating thread.
  void receive(const cuda::Shipment& shipment, std::int64_t rows, std::span<Leaf> fields) const;

 private:
  struct Cargo {
    std::size_t field;
    std::uint8_t kind;
    GpuPass pass;
    /// For a field on the host, what writes its rows to pinned memory. Otherwise `column` is defined.
    std::unique_ptr<Kernel> stage{};
    bool stages_ops = false;
    Tensor column{};
  };

  void take_from_host(std::size_t field, std::uint8_t kind, const Pipeline& pipeline,
                      const RowLayout& layout);

  const Source& source_;
  Destination destination_;
  /// The destination's, or else that of the first field that is on one.
  const cuda::Gpu* gpu_ = nullptr;
  Device device_;
  std::vector<Cargo> cargo_;
  std::size_t arriving_ = 0;
};

}  // namespace batchtree
