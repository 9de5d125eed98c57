#include <random>

#include "dict/node.h"
#include "support.h"

namespace batchtree::test {
namespace {

TensorDict example() {
  return TensorDict({{"obs", counting({4, 2})}, {"next", TensorDict({{"obs", counting({4, 3, 1})}}, {4, 3})}},
                    {4});
}

TEST(TensorDicts, IndexEveryLeafAndEveryBatchShape) {
  const TensorDict dict = example();
  EXPECT_EQ(dict.row(-1).batch_shape(), Shape{});
  EXPECT_EQ(dict.row(-1).dict_at("next").batch_shape(), Shape{3});
  EXPECT_THAT(values_of(dict.row(-1).at({"next", "obs"})), ElementsAre(9, 10, 11));
  EXPECT_EQ(dict.slice({1, 3}).at("obs").data(), dict.at("obs").row(1).data());
  const TensorDict gathered = dict.gather(std::vector<std::int64_t>{2, 0});
  EXPECT_EQ(gathered.dict_at("next").batch_shape(), (Shape{2, 3}));
  EXPECT_THAT(values_of(gathered.at("obs")), ElementsAre(4, 5, 0, 1));
  EXPECT_THROW(dict.row(4), OutOfRangeError);
  EXPECT_THROW(TensorDict().row(0), OutOfRangeError);
}

TEST(TensorDicts, NestedHandlesWriteThroughButDerivedDictsHaveTheirOwnKeys) {
  TensorDict dict = example();
  TensorDict part = dict.slice({0, 2});
  dict.dict_at("next").set("done", counting({4, 3}));
  part.set({"info", "step"}, counting({2}));
  EXPECT_THAT(dict.leaf_keys(), ElementsAre(Key("obs"), Key{"next", "obs"}, Key{"next", "done"}));
  EXPECT_THAT(part.leaf_keys(), ElementsAre(Key("obs"), Key{"next", "obs"}, Key{"info", "step"}));
}

TEST(TensorDicts, AFailedSetNamesThePathAndChangesNothing) {
  TensorDict dict = example();
  const std::string before = to_string(dict);
  EXPECT_THAT(message_of<ShapeError>([&] { dict.set({"a", "b"}, counting({5})); }),
              HasSubstr(R"(("a", "b"))"));
  EXPECT_THROW(dict.set({"next", "x"}, counting({4, 2})), ShapeError);
  EXPECT_THROW(dict.set({"obs", "x"}, counting({4})), MissingKeyError);
  EXPECT_THROW(dict.set("x", Tensor()), ArgumentError);
  EXPECT_THROW(dict.at({"next", "missing"}), MissingKeyError);
  EXPECT_EQ(to_string(dict), before);
}

TEST(TensorDicts, KeepTheirOrderWhenReorderingIsPutOff) {
  std::mt19937 random(0);
  TensorDict now, later;
  for (int step = 0; step < 5000; ++step) {
    const std::string name = std::to_string(random() % 100), other = std::to_string(random() % 100);
    if (!now.contains(name)) {
      for (TensorDict dict : {now, later}) dict.set(name, Tensor::from_values(step));
    } else if (step % 2 == 0) {
      EXPECT_TRUE(equal(std::get<Leaf>(now.erase(name)).tensor(),
                        std::get<Leaf>(erase(later, name, Reordering::later)).tensor()));
    } else {
      rename_key(now, name, other);
      rename_key(later, name, other, Reordering::later);
    }
    if (random() % 50 != 0) continue;
    const TensorDict seen = step % 2 == 0 ? later.copy() : later;
    ASSERT_EQ(seen.names(), now.names());
    for (const std::string& each : now.names()) EXPECT_TRUE(equal(seen.at(each), now.at(each)));
  }
}

TEST(TensorDicts, StayAsTheyWereWhenALaterLeafDividesByZero) {
  const Tensor fives = Tensor::from_values(std::vector<std::int64_t>{5, 5});
  const TensorDict dict({{"a", fives.clone()}, {"b", fives.clone()}}, {2});
  const TensorDict divisors({{"a", fives - 2}, {"b", fives - 5}}, {2});
  EXPECT_THROW(pointwise_("remainder", {dict, divisors}), DTypeError);
  EXPECT_TRUE(equal(dict.at("a"), fives));
}

TEST(TensorDicts, RefuseCyclesAndEndlessNesting) {
  TensorDict root;
  root.set({"a", "b"}, TensorDict());
  EXPECT_THROW(root.set("self", root), ArgumentError);
  EXPECT_THROW(root.set({"a", "b", "c", "root"}, root), ArgumentError);
  EXPECT_THROW(root.dict_at({"a", "b"}).set("a", root.dict_at("a")), ArgumentError);

  const auto grow_down = [&] {
    for (TensorDict level = root; true; level = level.dict_at("deeper")) level.set("deeper", TensorDict());
  };
  const auto grow_up = [] {
    for (TensorDict top; true;) top = TensorDict({{"inner", top}}, {});
  };
  EXPECT_THAT(message_of<ArgumentError>(grow_down), HasSubstr("at most 64 deep"));
  EXPECT_THAT(message_of<ArgumentError>(grow_up), HasSubstr("at most 64 deep"));
}

}  // namespace
}  // namespace batchtree::test
