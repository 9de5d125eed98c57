#include "io/idx.h"

#include <zlib.h>

#include <array>
#include <cerrno>
#include <memory>
#include <span>

#include "core/fail.h"

namespace batchtree {
namespace {

constexpr std::byte kUnsignedByte{0x08};
// No deflate stream expands by more than this.
constexpr std::int64_t kMaxExpansion = 1032;

// zlib passes a file that is not gzipped through unchanged.
class Reader {
 public:
  explicit Reader(const std::filesystem::path& path)
      : path_(path.string()), file_(gzopen(path.c_str(), "rb"), gzclose) {
    if (!file_) fail_to_read();
  }

  bool is_compressed() const { return gzdirect(file_.get()) == 0; }

  void read(std::span<std::byte> out, std::string_view part) const {
    if (read_some(out) != out.size()) refuse(fmt::format("it ends within its {}", part));
  }

  // Reading on also makes zlib compare the checksum.
  void expect_end() const {
    std::byte extra{};
    if (read_some({&extra, 1}) != 0) refuse("it is longer than its header says");
  }

  [[noreturn]] void refuse(std::string_view cause) const {
    fail<FileFormatError>("{:?} is not a valid IDX file: {}", path_, cause);
  }

 private:
  [[noreturn]] void fail_to_read() const {
    const std::error_code code(errno, std::generic_category());
    throw FileError(fmt::format("cannot read {:?}: {}", path_, code.message()), code);
  }

  std::size_t read_some(std::span<std::byte> out) const {
    const std::size_t count = gzfread(out.data(), 1, out.size(), file_.get());
    int status = Z_OK;
    gzerror(file_.get(), &status);
    if (status == Z_ERRNO) fail_to_read();
    if (status != Z_OK)
      refuse(status == Z_BUF_ERROR ? "its gzip stream is cut short" : "its gzip stream is corrupt");
    return count;
  }

  std::string path_;
  std::unique_ptr<gzFile_s, int (*)(gzFile)> file_;
};

Shape read_shape(const Reader& reader) {
  std::array<std::byte, 4> word{};
  reader.read(word, "header");
  if (word[0] != std::byte{0} || word[1] != std::byte{0})
    reader.refuse("it does not begin with two zero bytes");
  if (word[2] != kUnsignedByte) {
    reader.refuse(fmt::format("expected unsigned bytes (type 0x08) but got type {:#04x}",
                              std::to_integer<int>(word[2])));
  }
  const int rank = std::to_integer<int>(word[3]);
  if (rank > kMaxRank) reader.refuse(fmt::format("it has {} axes, and the limit is {}", rank, kMaxRank));
  Shape shape;
  for (int axis = 0; axis < rank; ++axis) {
    reader.read(word, "header");
    std::int64_t size = 0;
    for (const std::byte digit : word) size = size * 256 + std::to_integer<int>(digit);
    shape.push_back(size);
  }
  return shape;
}

}  // namespace

Tensor read_idx(const std::filesystem::path& path) {
  const Reader reader(path);
  const Shape shape = read_shape(reader);
  std::int64_t count = 0;
  try {
    count = element_count(shape);
  } catch (const ShapeError& error) {
    reader.refuse(error.what());
  }
  const auto file_size = static_cast<std::int64_t>(std::filesystem::file_size(path));
  if (count / (reader.is_compressed() ? kMaxExpansion : 1) > file_size) {
    reader.refuse(fmt::format("its {} bytes are too few for shape {}", file_size, to_string(shape)));
  }
  Tensor tensor = Tensor::empty(shape, DType::uint8);
  reader.read({tensor.data(), static_cast<std::size_t>(count)}, "data");
  reader.expect_end();
  return tensor;
}

}  // namespace batchtree
