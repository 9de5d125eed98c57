#include "transforms/token_rows.h"

#include "support.h"
#include "transforms/pipeline.h"

namespace batchtree::test {
namespace {

/// [5, 0, 7], [], [8], [9, 6].
Ragged token_rows(DType dtype) {
  return Ragged::from_offsets(Tensor::from_values({5, 0, 7, 8, 9, 6}).to(dtype),
                              Tensor::from_values({0, 3, 3, 4, 6}));
}

std::vector<Tensor> token_fields(const Transform& op, const Ragged& rows) {
  std::vector<Leaf> added;
  std::vector<Tensor> fields{apply_transform(op, rows, true, 0, &added).tensor()};
  for (const Leaf& leaf : added) fields.push_back(leaf.tensor().to(DType::int64));
  return fields;
}

TEST(TokenRows, ArePaddedWithAMaskAndLabels) {
  const Transform pad = pad_tokens({.side = transforms::Side::left, .mask = Key("m"), .labels = Key("l")});
  for (const DType dtype : {DType::int8, DType::uint16, DType::int32, DType::int64}) {
    const std::vector<Tensor> fields = token_fields(pad, token_rows(dtype).slice({0, 3}));
    EXPECT_THAT(values_of(fields[0]), ElementsAre(5, 0, 7, 0, 0, 0, 0, 0, 8));
    EXPECT_THAT(values_of(fields[1]), ElementsAre(1, 1, 1, 0, 0, 0, 0, 0, 1));
    EXPECT_THAT(values_of(fields[2]), ElementsAre(5, -100, 7, -100, -100, -100, -100, -100, 8));
  }
  const Transform wide = pad_tokens({.min_length = 5, .multiple_of = 4});
  EXPECT_EQ(token_fields(wide, token_rows(DType::int32))[0].shape(), (Shape{4, 8}));
}

TEST(TokenRows, AreJoinedWithoutTheEmptyOnes) {
  const Transform join = join_tokens(
      {.first_position = 2, .labels = Key("l"), .positions = Key("p"), .rows = Key("r"), .bounds = Key("b")});
  const std::vector<Tensor> fields = token_fields(join, token_rows(DType::int32));
  EXPECT_EQ(fields[0].shape(), (Shape{1, 6}));
  EXPECT_THAT(values_of(fields[1]), ElementsAre(-100, 0, 7, -100, -100, 6));
  EXPECT_THAT(values_of(fields[2]), ElementsAre(2, 3, 4, 2, 2, 3));
  EXPECT_THAT(values_of(fields[3]), ElementsAre(0, 0, 0, 1, 2, 2));
  EXPECT_THAT(values_of(fields[4]), ElementsAre(0, 3, 4, 6));
}

TEST(TokenRows, RefuseFloatsAndABatchOfNothing) {
  EXPECT_THROW(token_fields(pad_tokens({}), token_rows(DType::float32)), DTypeError);
  EXPECT_THROW(token_fields(join_tokens({}), token_rows(DType::int32).slice({1, 2})), ArgumentError);
  EXPECT_THROW(pad_tokens({.multiple_of = 0}), ArgumentError);
}

}  // namespace
}  // namespace batchtree::test
