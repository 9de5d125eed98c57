// The C++ in README.md and docs/. test_docs.py checks that each block there is an excerpt of this file or
// of an example.
#include <filesystem>
#include <fstream>
#include <optional>

#include "codecs/png_writer.h"
#include "support.h"

namespace manual {
namespace {

namespace bt = batchtree;
namespace fs = std::filesystem;
using bt::test::counting;
using bt::test::values_of;
using ::testing::ElementsAre;

class Manual : public ::testing::Test {
 protected:
  void TearDown() override { fs::remove_all(folder); }

  void write(const fs::path& file, const std::string& bytes) const {
    fs::create_directories((folder / file).parent_path());
    std::ofstream(folder / file, std::ios::binary) << bytes;
  }

  fs::path folder = fs::path(::testing::TempDir()) / ("manual" + std::to_string(bt::fresh_seed()));
};

TEST_F(Manual, Readme) {
  using namespace std::string_literals;
  write("train-images-idx3-ubyte", "\0\0\x08\x03\0\0\0\x01\0\0\0\x01\0\0\0\x01\xFF"s);
  write("train-labels-idx1-ubyte", "\0\0\x08\x01\0\0\0\x01\x07"s);
  std::vector<float> pixels;
  const auto step = [&](const bt::Tensor& images, const bt::Tensor& labels) {
    pixels = values_of<float>(images);
    EXPECT_THAT(values_of(labels), ElementsAre(7));
  };

  namespace bt = batchtree;
  const bt::TensorDict train = bt::datasets::mnist(folder);
  const bt::transforms::Normalize normalize(72.9F, 90.0F);
  bt::DataLoader loader(train, {.batch_size = 256, .shuffle = true, .transforms = {{"image", normalize}}});
  for (const bt::TensorDict& batch : loader) step(batch.at("image"), batch.at("label"));

  EXPECT_THAT(pixels, ElementsAre(::testing::FloatNear((255 - 72.9F) / 90, 1e-5F)));
}

bt::DataLoader shard_of(const bt::TensorDict& train, std::int64_t rank, std::int64_t world_size,
                        const std::optional<bt::LoaderState>& saved) {
  const std::vector<bt::DataView> splits = bt::random_split(train, {55'000, 5'000}, /*seed=*/0);
  const bt::LoaderOptions options{.batch_size = 256, .shuffle = true, .seed = 0, .shard = {rank, world_size}};
  bt::DataLoader loader(splits[0], options);
  if (saved) loader.load_state_dict(*saved);
  return loader;
}

TEST_F(Manual, SplittingShardingAndResuming) {
  const bt::TensorDict train({{"row", counting({60'000})}}, {60'000});
  bt::DataLoader loader = shard_of(train, 1, 2, std::nullopt);
  EXPECT_EQ(loader.size(), 108);
  auto batches = loader.begin();
  bt::DataLoader resumed = shard_of(train, 1, 2, loader.state_dict());
  ++batches;
  EXPECT_EQ(values_of(resumed.begin()->at("row")), values_of(batches->at("row")));
}

struct Rays {
  bt::Tensor origins, pose;
  std::string scene;
  static constexpr std::tuple kMembers{bt::Member{"origins", &Rays::origins},
                                       bt::Member{"pose", &Rays::pose, 2}};
};

TEST_F(Manual, Records) {
  const Rays rays{.origins = counting({50, 100, 3}), .pose = counting({4, 4}), .scene = "garden"};
  std::vector<bt::Shape> poses;
  const auto render = [&](const Rays& batch) { poses.push_back(batch.pose.shape()); };

  const Rays flat = bt::reshape(rays, {-1});
  for (const Rays& batch : bt::RecordLoader(flat, {.batch_size = 4096, .shuffle = true})) render(batch);

  EXPECT_EQ(poses, (std::vector<bt::Shape>{{4096, 4, 4}, {904, 4, 4}}));
}

TEST_F(Manual, RaggedRows) {
  const bt::Tensor values = counting({6}), offsets = bt::Tensor::from_values({0, 3, 4, 6});

  const bt::Ragged tokens = bt::Ragged::from_offsets(values, offsets);
  bt::DataLoader loader(bt::TensorDict({{"tokens", tokens}}, {tokens.size()}),
                        {.transforms = {{"tokens", bt::transforms::PadSequence({.mask = "mask"})}},
                         .sampler = bt::samplers::by_length(tokens.lengths(), {.max_tokens = 4096})});

  std::int64_t kept = 0;
  for (const bt::TensorDict& batch : loader) {
    for (const std::int64_t flag : values_of(batch.at("mask").to(bt::DType::int64))) kept += flag;
  }
  EXPECT_EQ(kept, 6);
}

TEST_F(Manual, PreTraining) {
  write("train.bin", std::string(64, '\0'));
  const bt::Ragged tokens = bt::Ragged::from_offsets(counting({6}), bt::Tensor::from_values({0, 3, 4, 6}));
  const bt::TensorDict books({{"input_ids", tokens}}, {3}), code = books;

  const bt::Tensor corpus = bt::load_tensor(folder / "train.bin", {.dtype = bt::DType::uint16});
  const bt::DataView rows =
      bt::mixture({bt::packed(books, 2048), bt::packed(code, 2048, {.split = false})}, {0.7, 0.3});
  bt::DataLoader loader(rows, {.batch_size = 8, .shuffle = true, .seed = 0});

  EXPECT_EQ(corpus.numel(), 32);
  EXPECT_EQ(loader.begin()->at("segment_ids").shape(), (bt::Shape{2, 2048}));
}

TEST_F(Manual, ReplayBuffers) {
  const bt::Tensor obs = counting({4}), reward = bt::Tensor::zeros({}, bt::DType::float32);
  const bt::Tensor done = bt::Tensor::zeros({}, bt::DType::boolean);
  const auto learn = [](const bt::TensorDict&, const bt::Tensor& weight) { return weight * 2; };
  fs::create_directory(folder);

  const bt::ReplayBuffer buffer(100'000, {.alpha = 0.6});
  buffer.add(bt::TensorDict({{"obs", obs}, {"reward", reward}, {"next_obs", obs}, {"done", done}}, {}));
  const bt::ReplaySample sample = buffer.sample(256, {.n_step = bt::NStep{.steps = 3}, .beta = 0.4});
  buffer.update_priority(sample.index, learn(sample.batch, sample.weight));
  bt::save(buffer, folder / "buffer.safetensors");

  EXPECT_EQ(bt::load_replay_buffer(folder / "buffer.safetensors").sample(2).batch.at("obs").shape(),
            (bt::Shape{2, 4}));
}

TEST_F(Manual, ImageFolders) {
  write("cat/1.png", bt::encode_png(bt::Tensor::zeros({30, 40, 3}, bt::DType::uint8)));
  const fs::path& root = folder;

  const auto [rows, classes] = bt::datasets::image_folder(root);
  const bt::Transform steps{bt::transforms::DecodeImage(), bt::transforms::RandomResizedCrop(224)};
  bt::DataLoader loader(rows, {.batch_size = 256, .shuffle = true, .transforms = {{"image", steps}}});

  EXPECT_THAT(classes, ElementsAre("cat"));
  EXPECT_EQ(loader.begin()->at("image").shape(), (bt::Shape{1, 3, 224, 224}));
}

}  // namespace
}  // namespace manual
