#pragma once

#include <optional>
#include <string_view>

/// What torchrun, MPI, Slurm and Lightning tell a process about the others on its machine.
namespace batchtree {

/// Returns the positive number at the start of an environment variable, if there is one.
std::optional<int> count_in_environment(const char* name);

struct LocalRanks {
  int count = 1;
  /// The cores that they have between them, if the launcher says.
  std::optional<int> cores{};
};

LocalRanks local_ranks();

/// The entry for `node` in a list such as Slurm's "4(x2),3", which stands for 4, 4 and 3.
std::optional<int> tasks_on_node(std::string_view list, int node);

/// Returns a rank's part of the `shared` cores, which is at least 1. A rank that is pinned to fewer gets all
/// its `own`.
int cores_for_rank(int own, int shared, int ranks);

}  // namespace batchtree
