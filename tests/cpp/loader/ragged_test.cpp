#include <png.h>

#include <filesystem>
#include <fstream>

#include "loader/reading.h"

namespace batchtree::test {
namespace {

/// [0, 1, 2], [], [3], [4, 5].
Ragged four_rows() { return Ragged::from_offsets(counting({6}), Tensor::from_values({0, 3, 3, 4, 6})); }

TEST(Ragged, IsAFieldOfADict) {
  const std::vector<std::string> words{"a", "", "c", "dd"};
  const TensorDict dict({{"tokens", four_rows()}, {"text", Ragged::from_strings(words)}}, {4});
  const std::vector<std::int64_t> rows{3, 1, -4};
  const TensorDict joined = cat(std::vector{dict.gather(rows), dict.slice({2, 3})});
  EXPECT_THAT(values_of(ragged_at(joined, "tokens").values()), ElementsAre(4, 5, 0, 1, 2, 3));
  EXPECT_THAT(values_of(ragged_at(joined, "tokens").lengths()), ElementsAre(2, 0, 3, 1));
  EXPECT_EQ(ragged_at(joined, "text").text(0), "dd");
  EXPECT_THAT(values_of(dict.row(3).at("tokens")), ElementsAre(4, 5));
  EXPECT_THAT(message_of<DTypeError>([&] { dict.at("tokens"); }), HasSubstr("Ragged"));
}

TEST(Ragged, IsPaddedWithAMask) {
  const transforms::PadSequence pad({.value = -1, .side = transforms::Side::left, .mask = Key("mask")});
  DataLoader loader(TensorDict({{"tokens", four_rows()}}, {4}),
                    {.batch_size = 4, .transforms = {{"tokens", pad}}});
  const TensorDict batch = *loader.begin();
  EXPECT_THAT(values_of(batch.at("tokens")), ElementsAre(0, 1, 2, -1, -1, -1, -1, -1, 3, -1, 4, 5));
  EXPECT_THAT(values_of(batch.at("mask").to(DType::int64)), ElementsAre(1, 1, 1, 0, 0, 0, 0, 0, 1, 0, 1, 1));
  EXPECT_TRUE(equal(pad.batched(four_rows()), batch.at("tokens")));
}

TEST(Ragged, BatchesByLengthResume) {
  const TensorDict data({{"tokens", four_rows()}, {"row", counting({4})}}, {4});
  LoaderOptions options{
      .seed = 0, .sampler = samplers::by_length(four_rows().lengths(), {.max_tokens = 3, .shuffle = false})};
  DataLoader loader(data, options), resumed(data, options);
  EXPECT_EQ(loader.size(), 3);
  EXPECT_THAT(values_of(loader.begin()->at("row")), ElementsAre(1, 2));
  resumed.load_state_dict(loader.state_dict());
  EXPECT_THAT(values_of(resumed.begin()->at("row")), ElementsAre(3));
  options.batch_size = 2;
  EXPECT_THAT(message_of<ArgumentError>([&] { DataLoader(data, options).begin(); }), HasSubstr("batch_size"));
}

void write_grey_png(const std::filesystem::path& path, png_uint_32 side, std::uint8_t level) {
  std::filesystem::create_directories(path.parent_path());
  png_image image{};
  image.version = PNG_IMAGE_VERSION;
  image.width = image.height = side;
  const std::vector<std::uint8_t> pixels(std::size_t{side} * side, level);
  ASSERT_NE(png_image_write_to_file(&image, path.c_str(), 0, pixels.data(), 0, nullptr), 0);
}

TEST(ImageFolder, IsDecodedAndResizedByALoader) {
  const std::filesystem::path root =
      std::filesystem::path(::testing::TempDir()) / ("images" + std::to_string(fresh_seed()));
  write_grey_png(root / "dog" / "a.PNG", 9, 200);
  write_grey_png(root / "cat" / "b.jpg", 30, 100);
  const auto [rows, classes] = datasets::image_folder(root);
  EXPECT_THAT(classes, ElementsAre("cat", "dog"));

  DataLoader loader(
      rows, {.batch_size = 2,
             .transforms = {{"image", {transforms::DecodeImage(), transforms::RandomResizedCrop(1)}}}});
  const TensorDict batch = *loader.begin();
  EXPECT_EQ(batch.at("image").format(), Format::nchw);
  EXPECT_THAT(values_of<std::uint8_t>(batch.at("image")), ElementsAre(100, 100, 100, 200, 200, 200));
  EXPECT_THAT(values_of(batch.at("label")), ElementsAre(0, 1));

  std::ofstream(root / "dog" / "a.PNG") << "text";
  EXPECT_THAT(message_of<FileFormatError>([&] { loader.begin(); }), HasSubstr("dog/a.PNG"));

  const Ragged listed = Ragged::from_files({root / "dog" / "a.PNG", root / "cat" / "b.jpg", root / "none"});
  DataLoader skipping(
      TensorDict({{"image", listed}, {"row", counting({3})}}, {3}),
      {.batch_size = 2, .transforms = {{"image", transforms::DecodeImage()}}, .on_error = OnError::skip});
  EXPECT_THAT(read_column(skipping, "row"), ElementsAre(1));
  EXPECT_EQ(skipping.stats().skipped, 2);
  std::filesystem::remove_all(root);
}

class Flaky final : public Dataset {
 public:
  std::int64_t length() const override { return 7; }
  std::vector<FieldInfo> fields() const override { return {{"0", DType::int64}}; }
  std::vector<Tensor> item(std::int64_t index) const override {
    if (index == 1 || index == 2 || index == 3) throw std::runtime_error("unreadable");
    return {Tensor::from_values(index)};
  }
};

TEST(OnError, LeavesOutTheItemsThatADatasetCannotGive) {
  DataLoader loader(std::make_shared<Flaky>(), {.batch_size = 2, .on_error = OnError::skip});
  EXPECT_THAT(read_column(loader, "0"), ElementsAre(0, 4, 5, 6));
  EXPECT_EQ(loader.stats().skipped, 3);
  EXPECT_EQ(loader.stats().batches, 3);
}

}  // namespace
}  // namespace batchtree::test
