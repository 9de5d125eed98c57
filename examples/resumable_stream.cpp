// Lines that can only be read in sequence. A second loader goes on from the first one's state, saved as JSON.
#include <batchtree/batchtree.h>

#include <iostream>
#include <sstream>

namespace bt = batchtree;

namespace {

class Lines final : public bt::Stream {
 public:
  explicit Lines(std::string text) : text_(std::move(text)) {}

  std::vector<bt::FieldInfo> fields() const override {
    return {{.key = "number", .dtype = bt::DType::int64}};
  }
  std::unique_ptr<Cursor> open(bt::RandomKey /*key*/) const override {
    return std::make_unique<Reading>(text_);
  }

 private:
  class Reading final : public Cursor {
   public:
    explicit Reading(const std::string& text) : input_(text) {}

    std::optional<std::vector<bt::Tensor>> next() override {
      std::string line;
      if (!std::getline(input_, line)) return std::nullopt;
      offset_ += std::ssize(line) + 1;
      return std::vector{bt::Tensor::from_values(std::int64_t{std::stoll(line)})};
    }

    // Without these two, a loader resumes by reading from the start again.
    std::optional<std::string> state() const override { return std::to_string(offset_); }
    void restore(const std::string& state) override { input_.seekg(offset_ = std::stoll(state)); }

   private:
    std::istringstream input_;
    std::int64_t offset_ = 0;
  };

  std::string text_;
};

}  // namespace

int main() {
  const auto lines = std::make_shared<Lines>("2\n3\n5\n7\n11\n13\n17\n");
  bt::DataLoader first(lines, {.batch_size = 3});
  first.begin();
  const std::string saved = bt::to_json(first.state_dict());
  std::cout << saved << "\nthe rest:";

  bt::DataLoader resumed(lines, {.batch_size = 3});
  resumed.load_state_dict(bt::loader_state_from_json(saved));
  for (const bt::TensorDict& batch : resumed) {
    for (const std::int64_t number : batch.at("number").values<const std::int64_t>())
      std::cout << ' ' << number;
  }
  std::cout << '\n';
}
