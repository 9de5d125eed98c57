#include "support.h"

namespace batchtree::test {
namespace {

TEST(Specs, NameEveryFieldThatFails) {
  const TensorDict dict(
      {{"x", counting({2, 3}).with_format(Format::nc)}, {{"next", "x"}, counting({2}).to(DType::int4)}}, {2});
  EXPECT_NO_THROW(
      Spec({{"x", {DType::any_1, Format::nc, Shape{-1, 3}}}, {{"next", "x"}, {DType::any_2}}}).check(dict));
  const Spec spec{{"x", {DType::any_1, Format::any_1, Shape{2}}},
                  {{"next", "x"}, {DType::any_1, Format::any_1}}};
  EXPECT_EQ(
      message_of<SpecError>([&] { spec.check(dict); }),
      R"(Spec: "x" should have shape [2] but has [2, 3]; "x" and ("next", "x") share dtype any_1 but have )"
      R"(int64 and int4; "x" and ("next", "x") share format any_1 but have nc and default)");
  EXPECT_THROW(Spec({{"next", Field{}}}).check(dict), SpecError);
  EXPECT_EQ(message_of<MissingKeyError>([&] { Spec({{"a", Field{}}, {"b", Field{}}}).check(dict); }),
            R"(Spec: "a" is missing; "b" is missing)");
}

}  // namespace
}  // namespace batchtree::test
