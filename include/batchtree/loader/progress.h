#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace batchtree {

/// A stretch of an epoch, starting at `position`, during which the number of ranks stayed the same.
struct Stint {
  std::int64_t position = 0;
  std::int64_t world_size = 1;

  bool operator==(const Stint&) const = default;
};

/// Says how far a loader has come. The state is the same on every rank, and any number of ranks can resume
/// from it.
struct LoaderState {
  static constexpr int kVersion = 1;

  int version = kVersion;
  /// The seed is absent if nothing random has needed one.
  std::optional<std::uint64_t> seed{};
  std::int64_t epoch = 0;
  /// The number of positions in the epoch's order that all ranks together have been handed.
  std::int64_t position = 0;

  // The members below identify the order that `position` refers to.

  /// The sampler's name.
  std::string order{};
  std::int64_t rows = 0;
  std::uint64_t fingerprint = 0;
  /// A hash of all of a subset's indices, or 0 if the data is not a subset.
  std::uint64_t subset = 0;

  /// The text that `Stream::Cursor::state` returned.
  std::optional<std::string> own_state{};
  /// The stints of this epoch, which are kept if its order depends on the number of ranks.
  std::vector<Stint> stints{};

  bool operator==(const LoaderState&) const = default;
};

/// Returns the state as the JSON of Python's `state_dict()`. An integer that a double cannot hold is written
/// as a string. Throws `ArgumentError` for text that is not UTF-8.
std::string to_json(const LoaderState& state);
/// Parses the output of `to_json`. Throws `ArgumentError`, naming what is missing or wrong, and
/// `FileFormatError` for another version.
LoaderState loader_state_from_json(std::string_view text);

/// Where the time of a pass went.
struct LoaderStats {
  /// The number of batches that were handed over.
  std::int64_t batches = 0;
  /// The time between getting one batch and asking for the next, which is the loop's own work.
  double loop_seconds = 0;
  /// The time between asking for a batch and getting it. The next three members are parts of it.
  double wait_seconds = 0;
  /// The time spent waiting for rows to be read and taken through their leading ops.
  double read_seconds = 0;
  /// The time spent in callables and the ops after them, for each field.
  std::map<std::string, double> step_seconds{};
  double batch_transform_seconds = 0;
  /// The time spent reading rows and running leading ops, summed over all threads.
  double prepare_seconds = 0;
  /// The number of rows that `OnError::skip` has left out.
  std::int64_t skipped = 0;
};

}  // namespace batchtree
