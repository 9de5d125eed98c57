#include "core/launcher.h"

#include <algorithm>
#include <charconv>
#include <cstdlib>

namespace batchtree {
namespace {

std::string_view environment(const char* name) {
  const char* value = std::getenv(name);
  return value == nullptr ? "" : value;
}

std::optional<int> leading_count(std::string_view text) {
  int count = 0;
  std::from_chars(text.data(), text.data() + text.size(), count);
  return count > 0 ? std::optional(count) : std::nullopt;
}

}  // namespace

std::optional<int> count_in_environment(const char* name) { return leading_count(environment(name)); }

std::optional<int> tasks_on_node(std::string_view list, int node) {
  for (;;) {
    const std::string_view entry = list.substr(0, list.find(','));
    const std::size_t times = entry.find('x');
    node -= times == std::string_view::npos ? 1 : leading_count(entry.substr(times + 1)).value_or(1);
    if (node < 0) return leading_count(entry);
    if (entry.size() == list.size()) return std::nullopt;
    list.remove_prefix(entry.size() + 1);
  }
}

LocalRanks local_ranks() {
  for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS"}) {
    if (const std::optional<int> ranks = count_in_environment(name)) return {*ranks};
  }
  // Only srun sets the step's variables. The job's are also set in a batch script, which runs alone.
  const int node = count_in_environment("SLURM_NODEID").value_or(0);
  if (const int tasks = tasks_on_node(environment("SLURM_STEP_TASKS_PER_NODE"), node).value_or(1); tasks > 1)
    return {tasks, count_in_environment("SLURM_CPUS_ON_NODE")};
  // Lightning gives only the size of the world, all of which is here if its master is on loopback.
  const std::string_view master = environment("MASTER_ADDR");
  const bool is_all_here = master == "localhost" || master.starts_with("127.");
  return {is_all_here ? count_in_environment("WORLD_SIZE").value_or(1) : 1};
}

int cores_for_rank(int own, int shared, int ranks) {
  return std::clamp(std::max(own, shared) / ranks, 1, own);
}

}  // namespace batchtree
