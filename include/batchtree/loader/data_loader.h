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

/// A field by its name, its nested key or its position.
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

/// One of several loaders that share out each epoch, without communicating.
struct Shard {
  std::int64_t rank = 0;
  std::int64_t world_size = 1;
};

/// What to do when an epoch's rows do not divide among the ranks.
enum class Uneven : std::uint8_t {
  /// Repeat its first rows.
  pad,
  /// Leave out its last rows.
  drop,
  /// Give each row once, so that some ranks have a row more, and perhaps a batch more.
  exact,
};

/// What to do about a row that cannot be read, decoded or taken through its ops.
enum class OnError : std::uint8_t {
  /// Throw at its batch.
  raise,
  /// Leave it out of its batch, warn, and count it in `stats()`. A batch with no rows left is not given.
  skip,
};

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  /// Fixes order and augmentation. If absent, the operating system gives one, or it is 0 if sharded.
  std::optional<std::uint64_t> seed{};
  /// The threads that prepare batches ahead, from 0 to 1024. If absent, `get_num_threads()` when a pass
  /// begins.
  std::optional<int> num_threads{};
  std::vector<FieldTransform> transforms{};
  /// Applied last, on the iterating thread.
  BatchTransform batch_transform{};
  /// In place of `shuffle`.
  std::shared_ptr<const Sampler> sampler{};
  Shard shard{};
  Uneven uneven = Uneven::pad;
  /// Where the batches go. Functions and `batch_transform` see them before they are moved.
  std::optional<Device> device{};
  OnError on_error = OnError::raise;
};

/// A range of batches. Each `begin()` starts a pass over the next epoch. The batches depend on the seed
/// and the epoch but not on the threads, and one that is kept never changes. Writing to the data during a
/// pass needs `num_threads = 0`.
class DataLoader {
 public:
  class Iterator;

  /// `data` is a `TensorDict`, a `TensorDataset`, a pointer to a `Dataset`, or a view of those.
  explicit DataLoader(DataView data, LoaderOptions options = {});
  /// A stream has its own order, so the options hold neither `shuffle` nor a sampler.
  explicit DataLoader(std::shared_ptr<const Stream> stream, LoaderOptions options = {});
  DataLoader(DataLoader&&) noexcept;
  DataLoader& operator=(DataLoader&&) noexcept;
  ~DataLoader();

  /// This rank's batches in a whole epoch. Throws `ArgumentError` for a stream without a length.
  std::int64_t size() const;
  std::uint64_t seed() const noexcept;
  /// Sets the epoch of the next pass.
  void set_epoch(std::int64_t epoch);

  /// Counts the batches that the latest pass has handed over. After its last, it is the next epoch's start.
  LoaderState state_dict() const;
  /// Makes the next pass go on from `state`, with its seed, on any number of ranks. Throws `ArgumentError`
  /// for the state of another dataset or order, and `FileFormatError` for another version.
  void load_state_dict(const LoaderState& state);

  /// Each field's stages, and where they run.
  std::string explain() const;
  /// Of the latest pass.
  LoaderStats stats() const;

  Iterator begin();
  static std::default_sentinel_t end() noexcept { return {}; }

 private:
  struct State;

  std::unique_ptr<State> state_;
};

/// One pass. It may outlive its loader, and destroying it stops its threads. What a dataset or a transform
/// throws comes out of `begin()` or `++`, at the batch it belongs to.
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
