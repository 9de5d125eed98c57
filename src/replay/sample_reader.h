#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <vector>

#include "loader/gather.h"
#include "replay/step_store.h"

namespace batchtree {

/// One kind of sample, compiled for a store's fields. Several threads may read with it at once.
class SampleReader {
 public:
  struct Sample {
    Shape batch_shape;
    /// There is a leaf for each field of the layout, after all its steps.
    std::vector<Leaf> fields{};
    std::vector<std::pair<Key, Leaf>> masks{};
    /// These are as in a `ReplaySample`, but on the host, and are set only if they were asked for.
    Tensor index{}, weight{}, discount{};
  };

  /// It ignores `options.beta`. `kind` is that of a `Destination`. Throws for a store without steps, and for
  /// options that do not suit its fields.
  SampleReader(std::shared_ptr<StepStore> store, const SampleOptions& options,
               std::optional<std::uint8_t> kind = {});
  SampleReader(const SampleReader&) = delete;
  SampleReader& operator=(const SampleReader&) = delete;

  const StepLayout& layout() const { return *layout_; }
  const Destination& destination() const { return destination_; }
  /// Whether the fields come out at their destination. If not, the caller moves them.
  bool delivers() const { return delivers_; }

  Sample read(std::int64_t rows, std::optional<double> beta, bool with_info) const;
  /// Moves the sample's fields and masks into one dict.
  TensorDict assemble(Sample& sample) const;

 private:
  /// Fields that come from the same steps, in one gather.
  struct Take {
    bool is_from_final;
    /// The list is empty if only the step itself is taken.
    std::vector<std::int64_t> offsets;
    /// Whether the fields are only copied at first, and transformed later. The frames of a row are apart in
    /// the ring and must come together to share their draws, and ops that go row by row are too slow to hold
    /// up the writers.
    bool is_copied;
    std::vector<std::size_t> fields{};
    std::unique_ptr<Gather> gather{};
  };

  void plan_takes(const SampleOptions& options);
  std::int64_t steps_summed(const Episode& episode) const { return std::min(n_step_->steps, episode.end); }
  std::vector<std::int64_t> slots_of(const Take& take, const Drawn& drawn) const;
  Tensor returns_of(const Drawn& drawn) const;
  /// Takes a copy with a row for each step and offset through the field's leading ops, and gives it the
  /// batch's shape.
  Leaf lead_copy(std::size_t field, const Leaf& copy, std::int64_t frames, const Shape& batch_shape,
                 Draws draws, std::vector<Leaf>& masks) const;
  void add_info(const Drawn& drawn, double beta, Sample& sample) const;

  std::shared_ptr<StepStore> store_;
  const StepLayout* layout_;
  std::int64_t length_;
  std::optional<NStep> n_step_;
  std::optional<std::size_t> reward_;
  Destination destination_;
  std::vector<Transform> transforms_;
  Finish finish_;
  std::vector<Take> takes_;
  bool wants_episodes_;
  bool delivers_ = true;
  /// The bytes that are gathered for each step that is drawn.
  double step_bytes_ = 0;
};

}  // namespace batchtree
