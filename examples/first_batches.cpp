// Goes through Fashion-MNIST in shuffled, normalised batches. The argument is the folder with its IDX files.
#include <batchtree/batchtree.h>

#include <iostream>

namespace bt = batchtree;

int main(int count, char** arguments) {
  const char* folder = count > 1 ? arguments[1] : "/usr/share/datasets/fashion-mnist";
  const bt::TensorDict data = bt::datasets::mnist(folder);
  const bt::transforms::Normalize normalize(72.9F, 90.0F);
  bt::DataLoader loader(data, {.batch_size = 500, .shuffle = true, .transforms = {{"image", normalize}}});

  double sum = 0;
  for (const bt::TensorDict& batch : loader) {
    for (const float pixel : batch.at("image").values<const float>()) sum += pixel;
  }
  std::cout << loader.size() << " batches, mean " << sum / data.at("image").numel() << '\n';
}
