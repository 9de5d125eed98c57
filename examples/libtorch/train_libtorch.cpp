// Trains a libtorch model on Fashion-MNIST, with batches that the loader hands over without a copy.
// The argument is the folder with the dataset's IDX files.
#include <batchtree/batchtree.h>
#include <batchtree/libtorch.h>
#include <torch/nn/functional/loss.h>
#include <torch/nn/modules/linear.h>
#include <torch/optim/sgd.h>

#include <iostream>

namespace bt = batchtree;

int main(int count, char** arguments) {
  const char* folder = count > 1 ? arguments[1] : "/usr/share/datasets/fashion-mnist";
  const bt::transforms::Normalize normalize(72.9F, 90.0F);
  bt::DataLoader train(bt::datasets::mnist(folder),
                       {.batch_size = 128, .shuffle = true, .seed = 0, .transforms = {{"image", normalize}}});
  bt::DataLoader test(bt::datasets::mnist(folder, {.train = false}),
                      {.batch_size = 1000, .transforms = {{"image", normalize}}});

  torch::manual_seed(0);
  torch::nn::Linear hidden(28 * 28, 64), output(64, 10);
  const auto scores = [&](const bt::TensorDict& batch) {
    return output(hidden(bt::to_torch(batch.at("image")).flatten(1)).relu());
  };
  torch::optim::SGD optimizer({hidden->weight, hidden->bias, output->weight, output->bias}, /*lr=*/0.05);
  for (const bt::TensorDict& batch : train) {
    optimizer.zero_grad();
    torch::nn::functional::cross_entropy(scores(batch), bt::to_torch(batch.at("label"))).backward();
    optimizer.step();
  }

  std::int64_t right = 0, rows = 0;
  for (const bt::TensorDict& batch : test) {
    const bt::Tensor predicted = bt::from_torch(scores(batch).argmax(1));
    const auto labels = batch.at("label").values<const std::int64_t>();
    for (std::size_t row = 0; row < labels.size(); ++row)
      right += predicted.values<std::int64_t>()[row] == labels[row];
    rows += std::ssize(labels);
  }
  std::cout << "accuracy " << static_cast<double>(right) / static_cast<double>(rows) << '\n';
}
