// Sentences of any length from a dataset, cut by an op of our own on the loader's threads, and then padded.
#include <batchtree/batchtree.h>

#include <iostream>
#include <numeric>

namespace bt = batchtree;

namespace {

class Sentences final : public bt::Dataset {
 public:
  std::int64_t length() const override { return 100; }

  std::vector<bt::FieldInfo> fields() const override {
    return {{.key = "tokens", .dtype = bt::DType::int64, .ragged = true}};
  }

  std::vector<bt::Tensor> item(std::int64_t index) const override {
    const bt::Tensor tokens = bt::Tensor::empty({3 + index % 9}, bt::DType::int64);
    const auto values = tokens.values<std::int64_t>();
    std::iota(values.begin(), values.end(), 1);
    return {tokens};
  }
};

// The key is the row's own, so the cuts are the same on any number of threads and after resuming.
bt::Tensor at_most_five(const bt::Tensor& tokens, bt::RandomKey key) {
  const std::int64_t length = std::min<std::int64_t>(tokens.size(0), 5);
  const std::int64_t first = key.below(tokens.size(0) - length + 1);
  return tokens.slice(0, {first, first + length});
}

}  // namespace

int main() {
  const bt::Transform steps{bt::transforms::PerRow(at_most_five), bt::transforms::PadSequence()};
  bt::DataLoader loader(std::make_shared<Sentences>(),
                        {.batch_size = 8, .seed = 0, .transforms = {{"tokens", steps}}});
  std::cout << loader.explain() << bt::to_string(*loader.begin()) << '\n';
}
