#pragma once

#include <concepts>
#include <cstdint>
#include <functional>
#include <memory>
#include <optional>
#include <span>
#include <utility>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/dataset.h"
#include "batchtree/loader/tensor_dataset.h"

namespace batchtree {

struct Source;

/// Rows that a loader can read: a whole dataset, or what the functions below make of other views. It copies
/// no data, and each pass sees the data as it is then.
class DataView {
 public:
  /// The rows along the first batch axis.
  DataView(const TensorDict& data);
  DataView(const TensorDataset& data) : DataView(data.to_dict()) {}
  DataView(std::shared_ptr<const Dataset> data);
  template <std::derived_from<Dataset> D>
  DataView(std::shared_ptr<D> data) : DataView(std::shared_ptr<const Dataset>(std::move(data))) {}

  std::int64_t length() const;

 private:
  friend Source;

  explicit DataView(std::function<Source()> open) : open_(std::move(open)) {}

  std::function<Source()> open_;
};

/// The rows at `indices`, of which negative ones count from the end. One that is out of range throws
/// `OutOfRangeError` when it is read.
DataView subset(const DataView& data, std::vector<std::int64_t> indices);

/// The rows of each view in turn. Throws unless their fields agree in order, key, dtype and shape.
DataView concat(const std::vector<DataView>& views);

/// Disjoint random subsets with these lengths, which must add up to that of `data`. No rows are listed, so
/// the length does not matter to time or memory.
std::vector<DataView> random_split(const DataView& data, const std::vector<std::int64_t>& lengths,
                                   std::uint64_t seed);

/// What a window does where it would reach out of its episode.
enum class WindowPad : std::uint8_t {
  /// There is no such window.
  none,
  /// It repeats the episode's first or last row, and a mask `<key>_is_pad` tells where.
  edge,
};

/// An episode ends wherever any of these says so, and then also at the borders of a `concat`. Each pass reads
/// them afresh.
struct WindowOptions {
  /// From one window's start to the next, counted afresh in each episode.
  std::int64_t stride = 1;
  /// A boolean for each row, true on the last of an episode; or rising integers, each one past such a row.
  std::optional<Tensor> ends{};
  /// Fields of such flags, which may also be 0 and 1.
  std::vector<Key> end_keys{};
  /// A number or a string for each row, which changes where an episode begins.
  std::optional<Tensor> episodes{};
  /// A field of such ids.
  std::optional<Key> episode_key{};
  WindowPad pad = WindowPad::none;
};

/// Every stretch of `length` consecutive rows that lies within one episode. A batch of them has the batch
/// shape [N, length], and a window has one set of random draws. Ragged text and bytes become tensors of
/// strings.
DataView windows(const DataView& data, std::int64_t length, const WindowOptions& options = {});

/// The rows that a window takes of one field, or of all those of a nested dict, counted from its own row.
struct FieldOffsets {
  Key key;
  std::vector<std::int64_t> offsets;
};

/// Windows that read only these rows. A batch has the batch shape [N], and each of these fields has an axis
/// for its offsets after the first. The others are taken at offset 0.
DataView windows(const DataView& data, const std::vector<FieldOffsets>& offsets,
                 const WindowOptions& options = {});

}  // namespace batchtree
