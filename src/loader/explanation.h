#pragma once

#include <optional>
#include <string>

#include "loader/finish.h"

namespace batchtree {

/// Returns text such as "on 2 threads".
std::string where_ops_run(int num_threads);

/// Returns a few lines for each field whose rows are collated before its steps.
std::string explain_collated(const Finish& finish, int num_threads);

/// What `explain()` says of a pass.
struct Explanation {
  std::string order;
  /// Whole lines, about the reader and the fields.
  std::string stages;
  /// This is empty if the loader has no batch transform.
  std::string batch_transform{};
  /// Where a batch still has to go at the end, and whether that is true of all its fields.
  std::optional<std::string> moved_to{};
  bool moves_whole = true;
};

std::string to_string(const Explanation& explanation);

}  // namespace batchtree
