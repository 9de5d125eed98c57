// A dataset whose items are computed, shuffled without ever listing its billion rows.
#include <batchtree/batchtree.h>

#include <iostream>

namespace bt = batchtree;

namespace {

class Digits final : public bt::Dataset {
 public:
  std::int64_t length() const override { return 1'000'000'000; }

  std::vector<bt::FieldInfo> fields() const override {
    return {{.key = "number", .dtype = bt::DType::int64}, {.key = "last_digit", .dtype = bt::DType::int64}};
  }

  std::vector<bt::Tensor> item(std::int64_t index) const override {
    return {bt::Tensor::from_values({index}).reshape({}), bt::Tensor::from_values({index % 10}).reshape({})};
  }
};

}  // namespace

int main() {
  bt::DataLoader loader(
      std::make_shared<Digits>(),
      {.batch_size = 4, .shuffle = true, .transforms = {{"last_digit", bt::transforms::OneHot(10)}}});
  const bt::TensorDict batch = *loader.begin();
  std::cout << bt::to_string(batch) << '\n';
  for (const std::int64_t number : batch.at("number").values<const std::int64_t>())
    std::cout << number << '\n';
}
