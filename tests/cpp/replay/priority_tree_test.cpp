#include "replay/priority_tree.h"

#include <algorithm>
#include <cmath>

#include "support.h"

namespace batchtree::test {
namespace {

PriorityTree tree_of(const std::vector<double>& masses) {
  PriorityTree tree(std::ssize(masses));
  tree.set(values_of(counting({std::ssize(masses)})), masses);
  return tree;
}

// What holds after any number of updates cannot drift over a billion.
TEST(PriorityTree, IsAFunctionOfItsMassesWhateverCameBefore) {
  for (const std::int64_t count : {1, 7, 8, 9, 64, 65, 700, 4100}) {
    std::vector<double> masses(count, 1.0);
    PriorityTree tree = tree_of(masses);
    for (std::int64_t round = 0; round < 60; ++round) {
      const RandomKey key = RandomKey(count).at(round);
      std::vector<std::int64_t> slots(1 + key.below(300));
      std::vector<double> changes(slots.size());
      for (std::size_t i = 0; i < slots.size(); ++i) {
        slots[i] = key.at(i).at(0).below(count);
        const bool is_zero = slots[i] > 0 && key.at(i).at(1).chance(0.2);
        masses[slots[i]] = changes[i] = is_zero ? 0 : std::pow(10.0, 60 * key.at(i).at(2).uniform() - 30);
      }
      tree.set(slots, changes);

      const PriorityTree fresh = tree_of(masses);
      ASSERT_EQ(tree.total(), fresh.total());
      ASSERT_NEAR(tree.total() / std::accumulate(masses.begin(), masses.end(), 0.0), 1, 1e-12);
      ASSERT_EQ(tree.least(), std::ranges::min(masses, {}, [](double x) { return x > 0 ? x : HUGE_VAL; }));
      std::vector<std::int64_t> drawn(20), wanted(20);
      tree.draw(key, drawn);
      fresh.draw(key, wanted);
      ASSERT_EQ(drawn, wanted);
    }
  }
}

TEST(PriorityTree, NeverDrawsAMassOfZero) {
  for (const double mass : {5e-324, 1.0, PriorityTree::kMostMass}) {
    std::vector<double> masses(1000);
    masses[511] = mass;
    std::vector<std::int64_t> drawn(600);
    tree_of(masses).draw(RandomKey(1), drawn);
    EXPECT_EQ(std::ranges::count(drawn, 511), 600);
  }
}

}  // namespace
}  // namespace batchtree::test
