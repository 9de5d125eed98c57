// A format of your own: it lists its chunks and reads one, and the loader does the rest.
#include <batchtree/batchtree.h>

#include <atomic>
#include <iostream>
#include <numeric>

namespace bt = batchtree;

class Pages final : public bt::Chunks {
 public:
  static constexpr std::int64_t kRows = 1000;

  std::vector<bt::ChunkInfo> list() const override {
    return std::vector(50, bt::ChunkInfo{.rows = kRows, .nbytes = kRows * 8});
  }

  bt::TensorDict no_rows() const override {
    return {{{"id", bt::Tensor::empty({0}, bt::DType::int64)}}, {0}};
  }

  // A real format would fetch and decompress here.
  bt::TensorDict read(std::int64_t chunk) const override {
    ++reads;
    const bt::Tensor ids = bt::Tensor::empty({kRows}, bt::DType::int64);
    const auto values = ids.values<std::int64_t>();
    std::iota(values.begin(), values.end(), chunk * kRows);
    return {{{"id", ids}}, {kRows}};
  }

  mutable std::atomic<int> reads = 0;
};

int main() {
  const auto pages = std::make_shared<Pages>();
  const bt::ChunkedDataset data(pages, {.cache_bytes = 100'000});
  bt::DataLoader loader(data, {.batch_size = 64, .seed = 0, .sampler = bt::samplers::by_chunks(data)});
  std::int64_t rows = 0;
  for (const bt::TensorDict& batch : loader) rows += batch.length();
  std::cout << rows << " rows from " << pages->reads << " reads\n";
}
