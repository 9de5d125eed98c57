#pragma once

#include <cstdint>
#include <memory>
#include <optional>
#include <span>
#include <vector>

#include "batchtree/loader/samplers.h"
#include "loader/source.h"

namespace batchtree {

/// Which source's row stands at each position of a mixture.
///
/// The indices below `size()` are its rows as a dataset: those of the first epoch, unshuffled. Later epochs
/// have other rows, which an order names by *drawn* indices: `kFirstDrawn` plus the row's place among the
/// rows of all the sources. So whatever reads an order's indices, in any process, need not know the epoch.
class Mixing {
 public:
  static constexpr std::int64_t kFirstDrawn = std::int64_t{1} << 62;

  struct Member {
    std::int64_t rows;
    /// This is set if the source is a mixture too.
    std::shared_ptr<const Mixing> inner{};
  };

  /// Throws `ArgumentError` for weights or a number of samples that do not suit the members.
  Mixing(std::vector<Member> members, std::span<const double> weights,
         std::optional<std::int64_t> num_samples);

  std::int64_t size() const { return first_turns_.back(); }
  const std::vector<Member>& members() const { return members_; }
  /// A source's rows in each epoch.
  std::int64_t count(std::int64_t member) const { return first_turns_[member + 1] - first_turns_[member]; }
  /// Whether the first epoch lacks rows that later ones have.
  bool leaves_rows_out() const;
  /// Hashes everything that decides the rows.
  std::uint64_t hash() const;

  bool is_drawn(std::int64_t index) const {
    return index >= kFirstDrawn && index - kFirstDrawn < first_rows_.back();
  }
  /// Converts an index into a source to a drawn index. If the source is a mixture, the index into it is
  /// itself drawn.
  std::int64_t drawn(const Place& place) const;
  /// Returns the source and the index into it. A negative index counts from the end, and one that is out of
  /// range throws `OutOfRangeError`.
  Place locate(std::int64_t index) const;

  struct MemberTurn {
    std::int64_t member;
    std::int64_t turn;
  };
  /// The source at a position of an epoch, and how many of its rows the epoch has had before. The sources
  /// are spread evenly. With a key, each row's place varies within its own stretch.
  MemberTurn turn_at(std::int64_t position, std::optional<RandomKey> key) const;

 private:
  /// The drawn index at a position of the unshuffled epochs, laid end to end.
  std::int64_t drawn_in_order(std::int64_t position) const;

  std::vector<Member> members_;
  /// Running totals: of each source's rows in an epoch, and of the rows that can be drawn from it.
  std::vector<std::int64_t> first_turns_{0};
  std::vector<std::int64_t> first_rows_{0};
};

/// The view whose rows `mixing` chooses from `sources`.
DataView mixture_of(const std::vector<DataView>& sources, const std::shared_ptr<const Mixing>& mixing);

/// Returns a sampler that gives drawn indices, going through each source again and again in the orders of
/// `sampler`. If there is no `mixing`, or `sampler` is not a permutation, it returns `sampler` itself.
std::shared_ptr<const Sampler> mixed_sampler(const std::shared_ptr<const Mixing>& mixing,
                                             const std::shared_ptr<const Sampler>& sampler);

/// Works like `mixed_sampler` for `samplers::by_chunks`: each source has the order of its own chunks or
/// blocks.
std::shared_ptr<const Sampler> mixed_by_chunks(const DataView& mixture);
/// Whether `mixed_sampler` or `mixed_by_chunks` made this sampler.
bool gives_drawn_indices(const Sampler& sampler);

/// Warns that a later epoch repeats the first epoch of a mixture that `leaves_rows_out()`.
void warn_of_held_mixture();

}  // namespace batchtree
