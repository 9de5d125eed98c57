#pragma once

#include <cstddef>
#include <cstdint>
#include <functional>
#include <initializer_list>
#include <iterator>
#include <memory>
#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

#include "batchtree/dict/tensor_dict.h"
#include "batchtree/loader/dataset.h"
#include "batchtree/loader/tensor_dataset.h"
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

struct LoaderOptions {
  std::int64_t batch_size = 1;
  bool shuffle = false;
  bool drop_last = false;
  /// Fixes order and augmentation. If absent, the operating system gives one.
  std::optional<std::uint64_t> seed{};
  /// The threads that prepare batches ahead, from 0 to 1024. If absent, one for each usable core.
  std::optional<int> num_threads{};
  std::vector<FieldTransform> transforms{};
  /// Applied last, on the iterating thread.
  std::function<TensorDict(const TensorDict&)> batch_transform{};
};

/// A range of batches. Each `begin()` starts a pass over the next epoch. The batches depend on the seed
/// and the epoch but not on the threads, and one that is kept never changes. Writing to the data during a
/// pass needs `num_threads = 0`.
class DataLoader {
 public:
  class Iterator;

  /// Batches along the first batch axis. Entries set in `data` later are seen by later passes.
  explicit DataLoader(const TensorDict& data, LoaderOptions options = {});
  explicit DataLoader(const TensorDataset& data, LoaderOptions options = {});
  explicit DataLoader(std::shared_ptr<const Dataset> data, LoaderOptions options = {});
  DataLoader(DataLoader&&) noexcept;
  DataLoader& operator=(DataLoader&&) noexcept;
  ~DataLoader();

  /// The batches in an epoch.
  std::int64_t size() const;
  std::uint64_t seed() const noexcept;
  /// Sets the epoch of the next pass.
  void set_epoch(std::int64_t epoch);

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
