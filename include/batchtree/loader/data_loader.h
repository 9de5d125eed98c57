#pragma once

#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/data_view.h"
#include "batchtree/loader/progress.h"
#include "batchtree/loader/samplers.h"
#include "batchtree/loader/stream.h"
#include "batchtree/transforms/batch_transform.h"
#include "batchtree/transforms/transform.h"

namespace batchtree {

/// Refers to a field by its name, its nested key or its position.
struct FieldRef {
  FieldRef(const char* name) : value(Key(name)) {}
  FieldRef(std::string name) : value(Key(std::move(name))) {}
  FieldRef(std::initializer_list<std::string> parts) : value(Key(parts)) {}
  FieldRef(Key key) : value(std::move(key)) {}
  FieldRef(int position) : value(position) {}

  std::variant<Key, int> value;
};

struct FieldTransform {
  FieldRef field;
  Transform transform;
};

/// Says which part of each epoch a loader takes, when several ranks share the epoch without communicating.
struct Shard {
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
};

/// What to do when an epoch's rows do not divide among the ranks.
enum class Uneven : std::uint8_t {
  /// Repeat the epoch's first rows.
  pad,
  /// Leave out the epoch's last rows.
  drop,
  /// Give each row once, so that some ranks have a row more, and perhaps a batch more.
  exact,
};

/// What to do about a row that cannot be read, decoded or taken through its ops.
enum class OnError : std::uint8_t {
  /// Throw when the loop reaches the row's batch.
  raise,
  /// Leave the row out of its batch, warn, and count it in `stats()`. A batch with no rows left is skipped.
  skip,
};

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  /// Fixes the order and the augmentation. The default is a random seed, or 0 if the loader is sharded.
  std::optional<std::uint64_t> seed{};
  /// The number of threads that prepare batches ahead, from 0 to 1024. The default is the value of
  /// `get_num_threads()` when a pass begins.
  std::optional<int> num_threads{};
  std::vector<FieldTransform> transforms{};
  /// A function of the whole batch, which runs last, on the iterating thread.
  BatchTransform batch_transform{};
  /// Chooses the order of the rows, in place of `shuffle`.
  std::shared_ptr<const Sampler> sampler{};
  Shard shard{};
  Uneven uneven = Uneven::pad;
  /// The device that batches are moved to. Callables and `batch_transform` see a batch before it is moved.
  std::optional<Device> device{};
  OnError on_error = OnError::raise;
};

/// A range of batches. Each `begin()` starts a pass over the next epoch. The batches depend on the seed and
/// the epoch but not on the threads, and a batch that you keep never changes. Writing to the data during a
/// pass needs `num_threads = 0`.
class DataLoader {
 public:
  class Iterator;

  /// `data` is a `TensorDict`, a `TensorDataset`, a pointer to a `Dataset`, or a view of those.
  explicit DataLoader(DataView data, LoaderOptions options = {});
  /// Loads from a stream. A stream has its own order, so the options must set neither `shuffle` nor a
  /// sampler.
  explicit DataLoader(std::shared_ptr<const Stream> stream, LoaderOptions options = {});
  DataLoader(DataLoader&&) noexcept;
  DataLoader& operator=(DataLoader&&) noexcept;
  ~DataLoader();

  /// Returns the number of batches that this rank gets in a whole epoch. Throws `ArgumentError` for a stream
  /// without a length.
  std::int64_t size() const;
  std::uint64_t seed() const noexcept;
  /// Sets the epoch of the next pass.
  void set_epoch(std::int64_t epoch);

  /// Returns the state after the batches that the latest pass has handed over. After the last batch, that is
  /// the start of the next epoch.
  LoaderState state_dict() const;
  /// Makes the next pass go on from `state`, with its seed, on any number of ranks. Throws `ArgumentError`
  /// for the state of another dataset or order, and `FileFormatError` for another version.
  void load_state_dict(const LoaderState& state);

  /// Describes each field's stages and where they run.
  std::string explain() const;
  /// Returns the timings and counts of the latest pass.
  LoaderStats stats() const;

  Iterator begin();
  static std::default_sentinel_t end() noexcept { return {}; }

 private:
  struct State;

  std::unique_ptr<State> state_;
};

/// One pass over the loader. It may outlive the loader, and destroying it stops its threads. An exception
/// from a dataset or a transform comes out of `begin()` or `++`, at the batch that it belongs to.
class DataLoader::Iterator {
 public:
  using value_type = TensorDict;
  using difference_type = std::ptrdiff_t;

  Iterator(Iterator&&) noexcept;
  Iterator& operator=(Iterator&&) noexcept;
  ~Iterator();

  const TensorDict& operator*() const noexcept { return batch_; }
  const TensorDict* operator->() const noexcept { return &batch_; }
  Iterator& operator++();
  void operator++(int) { ++*this; }
  bool operator==(std::default_sentinel_t /*end*/) const noexcept { return state_ == nullptr; }

 private:
  friend DataLoader;
  struct State;

  explicit Iterator(std::unique_ptr<State> state);

  std::unique_ptr<State> state_;
  TensorDict batch_;
};

}  // namespace batchtree
