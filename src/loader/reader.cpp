#include "loader/reader.h"

#include <utility>

#include "dict/key_messages.h"

namespace batchtree {
namespace {

bool threads_can_take(const Leaf& leaf) {
  return leaf.guest() == nullptr ? leaf.tensor().device().is_cpu() : ragged_in(leaf) != nullptr;
}

Leaf through_leading_ops(const Turn& turn, std::size_t i, const Workplace& place, Prefetcher::Batch& made) {
  const Finish::Field& field = turn.finish->fields[i];
  return in_field(
      field.key, [&] { return field.pipeline.lead(turn.fields[i], field.format, place, masks_of(made, i)); });
}

}  // namespace

std::vector<Leaf>& masks_of(Prefetcher::Batch& made, std::size_t field) {
  // A finish without masks writes none, so its batches need no places for them.
  static std::vector<Leaf> none;
  return made.masks.empty() ? none : made.masks[field];
}

Reader::Demand Collated::demand(int num_threads) const {
  // Each turn is waited for when it is drawn, so more would only hold up the first batches.
  constexpr std::int64_t kWindow = 3;
  return {.window = reads_ahead_ && num_threads > 0 ? kWindow : 1};
}

void Collated::read(const Turn& turn, const Workplace& place, Prefetcher::Batch& made) const {
  for (std::size_t i = 0; i < turn.fields.size(); ++i)
    made.leaves.push_back(threads_can_take(turn.fields[i]) ? through_leading_ops(turn, i, place, made)
                                                           : Leaf());
}

std::vector<Leaf> Collated::receive(const Turn& turn, std::int64_t /*rows*/, const Workplace& place,
                                    Prefetcher::Batch& made) const {
  for (std::size_t i = 0; i < turn.fields.size(); ++i) {
    if (!threads_can_take(turn.fields[i])) made.leaves[i] = through_leading_ops(turn, i, place, made);
  }
  return std::move(made.leaves);
}

}  // namespace batchtree
