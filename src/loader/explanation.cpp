#include "loader/explanation.h"

#include <fmt/format.h>

namespace batchtree {

std::string where_ops_run(int num_threads) {
  if (num_threads == 0) return "on the iterating thread";
  return fmt::format("on {} thread{}", num_threads, num_threads == 1 ? "" : "s");
}

std::string explain_collated(const Finish& finish, int num_threads) {
  std::string text;
  for (const Finish::Field& field : finish.fields)
    text +=
        fmt::format("field {}\n{}", to_string(field.key), field.pipeline.explain(where_ops_run(num_threads)));
  return text;
}

std::string to_string(const Explanation& explanation) {
  std::string text = fmt::format("order: {}\n{}", explanation.order, explanation.stages);
  if (!explanation.batch_transform.empty())
    text += fmt::format("batch_transform\n  {}\n", explanation.batch_transform);
  if (explanation.moved_to)
    text += fmt::format("the {} is then moved to {}\n", explanation.moves_whole ? "batch" : "rest",
                        *explanation.moved_to);
  return text;
}

}  // namespace batchtree
