// Trains softmax regression on Fashion-MNIST through the loader.
#include <batchtree/batchtree.h>

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdio>
#include <numeric>
#include <span>
#include <vector>

namespace bt = batchtree;

namespace {

constexpr std::size_t kPixels = std::size_t{28} * 28;
constexpr std::size_t kClasses = 10;
constexpr int kEpochs = 5;

using Scores = std::array<float, kClasses>;

class Classifier {
 public:
  /// One step of gradient descent. Returns the batch's mean loss.
  float learn(const bt::TensorDict& batch, float rate) {
    const auto images = batch.at("image").values<const float>();
    const auto labels = batch.at("label").values<const std::int64_t>();
    const float step = rate / static_cast<float>(labels.size());
    std::vector<Scores> errors;
    float loss = 0;
    for (std::size_t row = 0; row < labels.size(); ++row) {
      Scores& error = errors.emplace_back(probabilities(images.subspan(row * kPixels, kPixels)));
      loss -= std::log(error.at(labels[row]));
      error.at(labels[row]) -= 1;
    }
    for (std::size_t row = 0; row < labels.size(); ++row) {
      for (std::size_t c = 0; c < kClasses; ++c) {
        const float change = step * errors[row][c];
        biases_[c] -= change;
        for (std::size_t i = 0; i < kPixels; ++i) weights_[c][i] -= change * images[row * kPixels + i];
      }
    }
    return loss / static_cast<float>(labels.size());
  }

  std::int64_t count_correct(const bt::TensorDict& batch) const {
    const auto images = batch.at("image").values<const float>();
    const auto labels = batch.at("label").values<const std::int64_t>();
    std::int64_t correct = 0;
    for (std::size_t row = 0; row < labels.size(); ++row) {
      const Scores scores = probabilities(images.subspan(row * kPixels, kPixels));
      if (std::ranges::max_element(scores) - scores.begin() == labels[row]) ++correct;
    }
    return correct;
  }

 private:
  Scores probabilities(std::span<const float> image) const {
    Scores scores;
    for (std::size_t c = 0; c < kClasses; ++c) {
      scores[c] = std::transform_reduce(image.begin(), image.end(), weights_[c].begin(), biases_[c]);
    }
    const float highest = std::ranges::max(scores);
    for (float& score : scores) score = std::exp(score - highest);
    const float total = std::reduce(scores.begin(), scores.end());
    for (float& score : scores) score /= total;
    return scores;
  }

  std::array<std::array<float, kPixels>, kClasses> weights_{};
  Scores biases_{};
};

// With no model to wait for.
double rows_per_second(bt::DataLoader& loader) {
  const auto start = std::chrono::steady_clock::now();
  std::int64_t rows = 0;
  for (int epoch = 0; epoch < 20; ++epoch) {
    for (const bt::TensorDict& batch : loader) rows += batch.length();
  }
  return static_cast<double>(rows) /
         std::chrono::duration<double>(std::chrono::steady_clock::now() - start).count();
}

void train_and_test(const char* folder) {
  const bt::TensorDict train = bt::datasets::mnist(folder);
  const bt::TensorDict test = bt::datasets::mnist(folder, {.train = false});
  const bt::transforms::Normalize normalize(72.9F, 90.0F);
  bt::DataLoader loader(
      train, {.batch_size = 256, .shuffle = true, .seed = 0, .transforms = {{"image", normalize}}});

  Classifier model;
  for (int epoch = 1; epoch <= kEpochs; ++epoch) {
    std::int64_t rows = 0;
    for (std::int64_t number = 1; const bt::TensorDict& batch : loader) {
      const float loss = model.learn(batch, 0.06F / static_cast<float>(epoch));
      rows += batch.length();
      if (number++ % 50 != 0 && rows < train.length()) continue;
      std::printf("\repoch %d/%d  %3d%%  loss %.3f", epoch, kEpochs,
                  static_cast<int>(100 * rows / train.length()), loss);
      std::fflush(stdout);
    }
  }

  std::int64_t correct = 0;
  for (const bt::TensorDict& batch :
       bt::DataLoader(test, {.batch_size = 1000, .transforms = {{"image", normalize}}})) {
    correct += model.count_correct(batch);
  }
  std::printf("\nloader: %.0f rows per second\n", rows_per_second(loader));
  std::printf("test accuracy: %.2f\n", static_cast<double>(correct) / static_cast<double>(test.length()));
}

}  // namespace

int main(int argc, char** argv) {
  try {
    train_and_test(argc > 1 ? argv[1] : "/usr/share/datasets/fashion-mnist");
  } catch (const std::exception& error) {
    std::fprintf(stderr, "train_fashion: %s\n", error.what());
    return 1;
  }
}
