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

/// The rows that a loader can read: a whole dataset, or the result of a function such as `subset` or
/// `concat`. A view copies no data, and each pass sees the data as it is then.
class DataView {
 public:
  /// Views the rows along the first batch axis.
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

/// Views the rows at `indices`, of which negative ones count from the end. An index that is out of range
/// throws `OutOfRangeError` when its row is read.
DataView subset(const DataView& data, std::vector<std::int64_t> indices);

/// Joins the rows of the views. Throws unless their fields agree in order, key, dtype and shape.
DataView concat(const std::vector<DataView>& views);

/// Splits `data` into disjoint random subsets with these lengths, which must add up to its length. No list of
/// rows is made, so time and memory do not grow with the dataset.
std::vector<DataView> random_split(const DataView& data, const std::vector<std::int64_t>& lengths,
                                   std::uint64_t seed);

/// What a window does where it would reach out of its episode.
enum class WindowPad : std::uint8_t {
  /// The window is left out.
  none,
  /// The window repeats the episode's first or last row, and a mask `<key>_is_pad` tells where.
  edge,
};

/// Says where windows start and where episodes end. An episode ends wherever any of the options marks an end.
/// If any is given, episodes also end at the borders of a `concat`. Each pass reads the marks afresh.
struct WindowOptions {
  /// The distance from one window's start to the next, counted afresh in each episode.
  std::int64_t stride = 1;
  /// Holds either a boolean for each row, which is true on the last row of an episode, or increasing integers
  /// that are each one past such a row.
  std::optional<Tensor> ends{};
  /// The fields that flag the last row of an episode, as booleans or as 0 and 1.
  std::vector<Key> end_keys{};
  /// Holds an episode id for each row, as a number or a string. An episode begins where the id changes.
  std::optional<Tensor> episodes{};
  /// The field that holds each row's episode id.
  std::optional<Key> episode_key{};
  WindowPad pad = WindowPad::none;
};

/// Views every stretch of `length` consecutive rows that lies within one episode. A batch of windows has the
/// batch shape [N, length], and the rows of a window share their random draws. Ragged text and bytes become
/// tensors of strings.
DataView windows(const DataView& data, std::int64_t length, const WindowOptions& options = {});

/// The rows that a window takes from one field, or from every field of a nested dict. The offsets count from
/// the window's own row.
struct FieldOffsets {
  Key key;
  std::vector<std::int64_t> offsets;
};

/// Views windows that read only the rows at `offsets`. A batch has the batch shape [N], and each listed field
/// gains a second axis for its offsets. The other fields are taken at offset 0.
DataView windows(const DataView& data, const std::vector<FieldOffsets>& offsets,
                 const WindowOptions& options = {});

}  // namespace batchtree
