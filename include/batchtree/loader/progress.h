#pragma once

#include <cstdint>
#include <map>
#include <optional>
#include <string>
#include <string_view>
#include <vector>

namespace batchtree {

/// A stretch of an epoch, from `position` on, that one number of ranks has shared out.
struct Stint {
  std::int64_t position = 0;
  std::int64_t world_size = 1;

  bool operator==(const Stint&) const = default;
};

/// Where a loader stands. It is the same on every rank, and any number of ranks can resume from it.
struct LoaderState {
  static constexpr int kVersion = 1;

  int version = kVersion;
  /// Absent if nothing has needed one.
  std::optional<std::uint64_t> seed{};
  std::int64_t epoch = 0;
  /// How much of the epoch's order all ranks together have been handed.
  std::int64_t position = 0;

  // What the position is a position in.

  /// The sampler's name.
  std::string order{};
  std::int64_t rows = 0;
  std::uint64_t fingerprint = 0;
  /// A hash of all of a subset's indices, or 0.
  std::uint64_t subset = 0;

  /// What a `Stream::Cursor` gave as its state.
  std::optional<std::string> own_state{};
  /// Those of this epoch, if its order depends on the number of ranks.
  std::vector<Stint> stints{};

  bool operator==(const LoaderState&) const = default;
};

/// The JSON of Python's `state_dict()`. An integer that a double cannot hold is written as a string. Throws
/// `ArgumentError` for text that is not UTF-8.
std::string to_json(const LoaderState& state);
/// Throws `ArgumentError`, naming what is missing or wrong, and `FileFormatError` for another version.
LoaderState loader_state_from_json(std::string_view text);

/// Where the time of a pass went.
struct LoaderStats {
  /// Those handed over.
  std::int64_t batches = 0;
  /// Between getting one batch and asking for the next: the loop's own work.
  double loop_seconds = 0;
  /// Between asking for a batch and getting it. The next three are parts of it.
  double wait_seconds = 0;
  /// Until the rows had been read and had been through their leading ops.
  double read_seconds = 0;
  /// In functions and the ops after them, by field.
  std::map<std::string, double> step_seconds{};
  double batch_transform_seconds = 0;
  /// In reading rows and running leading ops, added over all threads.
  double prepare_seconds = 0;
  /// The rows that `OnError::skip` has left out.
  std::int64_t skipped = 0;
};

}  // namespace batchtree
