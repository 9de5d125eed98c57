#include <unistd.h>
#include <zlib.h>

#include <filesystem>

#include "support.h"

namespace batchtree::test {
namespace {

namespace fs = std::filesystem;
using namespace std::string_literals;

const std::string kImages = "\0\0\x08\x03\0\0\0\x02\0\0\0\x01\0\0\0\x03"s + "abcdef";
const std::string kLabels = "\0\0\x08\x01\0\0\0\x02\x07\x09"s;

class Mnist : public ::testing::Test {
 protected:
  void SetUp() override { fs::create_directories(folder); }
  void TearDown() override { fs::remove_all(folder); }

  void write(const std::string& file, const std::string& bytes, bool gzipped = false) const {
    gzFile out = gzopen((folder / file).c_str(), gzipped ? "wb" : "wbT");
    gzfwrite(bytes.data(), 1, bytes.size(), out);
    gzclose(out);
  }

  fs::path folder = fs::temp_directory_path() / ("batchtree-mnist-" + std::to_string(getpid()));
};

TEST_F(Mnist, ReadsPlainAndGzippedFiles) {
  write("t10k-images-idx3-ubyte.gz", kImages, true);
  write("t10k-labels-idx1-ubyte", kLabels);
  const TensorDict data = datasets::mnist(folder, {.train = false});
  EXPECT_EQ(describe(data.at("image")), "Tensor(shape=[2, 1, 1, 3], dtype=uint8, format=nchw)");
  EXPECT_EQ(bytes_of(data.at("image")), "abcdef");
  EXPECT_THAT(values_of(data.at("label")), ElementsAre(7, 9));
  EXPECT_THAT(message_of<FileError>([&] { datasets::mnist(folder); }), HasSubstr("train-images-idx3-ubyte"));
}

TEST_F(Mnist, RefusesEveryTruncationAndEveryChangedHeaderByte) {
  write("train-labels-idx1-ubyte", kLabels);
  const auto expect_refused = [&](const std::string& bytes, bool gzipped) {
    write("train-images-idx3-ubyte", bytes, gzipped);
    EXPECT_THAT(message_of<FileFormatError>([&] { datasets::mnist(folder); }), HasSubstr("train-images"));
  };
  for (const bool gzipped : {false, true}) {
    for (std::size_t size = 0; size < kImages.size(); ++size)
      expect_refused(kImages.substr(0, size), gzipped);
    for (std::size_t at = 0; at < 16; ++at)
      expect_refused(std::string(kImages).replace(at, 1, "\xFF"), gzipped);
    expect_refused(kImages + "x", gzipped);
  }
}

}  // namespace
}  // namespace batchtree::test
