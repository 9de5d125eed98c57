#include "loader/recycler.h"

#include "loader/gather.h"
#include "loader/pass.h"
#include "support.h"
#include "tensor/dispatch.h"

namespace batchtree::test {
namespace {

/// A loop that holds each batch until the next comes, and keeps every `kKeptEvery`th for good.
struct Thrifty final : Feed, Pass::Driver {
  static constexpr std::int64_t kBatches = 3000, kKeptEvery = 500;

  std::optional<Turn> turn(std::int64_t number, std::int64_t /*oldest*/) override {
    return number < kBatches ? std::optional(Turn{.rows = {number, -1}}) : std::nullopt;
  }
  IsUntouched keep(Leaf& /*leaf*/) const override {
    ++made;
    return [](const Leaf& leaf) { return leaf.tensor().storage().use_count() == 1; };
  }
  void present(Pass::Batch& batch) override {
    held = batch.fields[0].tensor();
    EXPECT_THAT(values_of(held), ElementsAre(batches, kBatches - 1));
    if (batches++ % kKeptEvery == 0) kept.push_back(held);
  }

  Tensor held;
  std::vector<Tensor> kept;
  std::int64_t batches = 0;
  mutable std::int64_t made = 0;
};

TEST(Recycler, RefillsWhatTheLoopDropsAndNothingThatItKeeps) {
  for (const int threads : {0, 1, 4}) {
    const Gather gather(Source(TensorDataset({counting({Thrifty::kBatches})})), std::vector<Transform>(1));
    Thrifty loop;
    Pass pass(&loop, gather, std::make_shared<Progress>(LoaderState{}), threads, BufferPool(backend_for({})));
    while (pass.next(loop)) continue;
    EXPECT_EQ(loop.batches, Thrifty::kBatches);
    EXPECT_LT(loop.made, Thrifty::kBatches / 10);
    for (std::int64_t i = 0; i < std::ssize(loop.kept); ++i)
      EXPECT_THAT(values_of(loop.kept[i]), ElementsAre(i * Thrifty::kKeptEvery, Thrifty::kBatches - 1));
  }
}

}  // namespace
}  // namespace batchtree::test
