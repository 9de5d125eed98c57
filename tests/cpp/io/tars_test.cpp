#include <fmt/format.h>

#include "io/folder.h"
#include "io/tar/tar_rows.h"

namespace batchtree::test {
namespace {

std::string tar_member(std::string_view name, std::string_view content, char type = '0',
                       const std::string& size_field = "") {
  std::string header(512, '\0');
  header.replace(0, name.size(), name);
  header.replace(124, 12, size_field.empty() ? fmt::format("{:011o} ", content.size()) : size_field);
  header.replace(148, 8, 8, ' ');
  header[156] = type;
  header.replace(257, 5, "ustar");
  int sum = 0;
  for (const unsigned char byte : header) sum += byte;
  header.replace(148, 7, fmt::format("{:07o}", sum));
  return header.append(content).append((512 - content.size() % 512) % 512, '\0');
}

std::string tar_end() { return std::string(1024, '\0'); }

std::string numbered_tar(int first, int count, int image_bytes = 600) {
  std::string tar;
  for (int i = first; i < first + count; ++i) {
    tar += tar_member(fmt::format("d.1/{}.cls", i), std::to_string(i));
    tar += tar_member(fmt::format("d.1/{}.JPG", i), std::string(image_bytes + i, static_cast<char>(i)));
  }
  return tar + tar_end();
}

class Tars : public InAFolder {
 protected:
  TensorDict loaded(const std::string& tar) const {
    put_file(folder / "a.tar", tar);
    return load_dict(folder / "a.tar");
  }
};

TEST_F(Tars, ALoaderShufflesTheRowsOfSeveral) {
  put_file(folder / "a.tar", numbered_tar(0, 30));
  put_file(folder / "b.tar", tar_end());
  put_file(folder / "c.tar", numbered_tar(30, 20));
  const DataView rows = open_tars({folder / "a.tar", folder / "b.tar", folder / "c.tar"});
  std::set<std::int64_t> seen;
  for (const TensorDict& batch : DataLoader(rows, {.batch_size = 8, .shuffle = true, .seed = 1})) {
    for (std::int64_t row = 0; row < batch.length(); ++row) {
      const std::int64_t i = values_of(batch.at("cls"))[row];
      EXPECT_EQ(ragged_at(batch, "jpg").text(row), std::string(600 + i, static_cast<char>(i)));
      EXPECT_EQ(ragged_at(batch, "__key__").text(row), fmt::format("d.1/{}", i));
      seen.insert(i);
    }
  }
  EXPECT_EQ(seen.size(), 50);
  EXPECT_THAT(message_of<MissingKeyError>([&] { open_tars({folder / "a.tar"}, {.columns = {"png"}}); }),
              HasSubstr(R"(they have ["cls", "jpg", "__key__"])"));
}

TEST_F(Tars, NamesAndSizesComeFromEachKindOfHeader) {
  const std::string in_base_256 = "\x80" + std::string(10, '\0') + "\x03";
  const TensorDict rows = loaded(
      tar_member("pax_global_header", "13 comment=x\n", 'g') + tar_member("folder", "", '5') +
      tar_member("././@LongLink", std::string(300, 'a') + ".txt", 'L') + tar_member("cut", "one") +
      tar_member("pax", "14 path=b.txt\n10 size=3\n", 'x') + tar_member("no", "two", '0', "00000000000 ") +
      tar_end() + tar_member("c.txt", "big", '0', in_base_256) + tar_end());
  EXPECT_TRUE(
      equal(ragged_at(rows, "txt"), Ragged::from_strings(std::vector<std::string>{"one", "two", "big"})));
  EXPECT_TRUE(equal(ragged_at(rows, "__key__"), Ragged::from_strings({std::string(300, 'a'), "b", "c"})));
}

TEST_F(Tars, NoCutIsTakenForAShorterTar) {
  const std::string tar = numbered_tar(0, 3);
  for (std::size_t size = 512; size <= tar.size() - 1024; size += 128) {
    EXPECT_THAT(message_of<FileFormatError>([&] { loaded(tar.substr(0, size)); }),
                HasSubstr("a.tar\": it is truncated"));
  }
}

TEST_F(Tars, DamageIsRefusedWithItsCause) {
  const std::string good = tar_member("a.cls", "1");
  std::string flipped = numbered_tar(0, 2);
  flipped[1024] ^= 1;
  const std::map<std::string, std::string> faults{
      {"no header at byte 1024", flipped},
      {"is damaged", good + std::string(512, '\0') + good},
      {"unfinished download", good + std::string(5 << 20, '\0')},
      {"\"a.cls\" twice", good + good},
      {"a pax header", tar_member("pax", "99 path=a\n", 'x') + good},
      {"is sparse", tar_member("a.bin", "", 'S')},
      {"\"a.cls\": expected an integer", tar_member("a.cls", "cat")},
      {"\"a.txt\": it is not UTF-8", tar_member("a.txt", "\xFF")},
      {"as an npy file does", tar_member("a.npy", "no")},
  };
  for (const auto& fault : faults)
    EXPECT_THAT(message_of<FileFormatError>([&] { loaded(fault.second + tar_end()); }),
                HasSubstr(fault.first));
}

TEST(DistantTars, OnlyTheHeadersAreFetchedAndThePiecesHoldEveryRow) {
  const std::string tar = numbered_tar(0, 100, 50'000);
  std::int64_t calls = 0, fetched = 0;
  const auto index = io::index_distant_tar(std::ssize(tar), [&](std::int64_t offset, std::int64_t count) {
    ++calls;
    fetched += count;
    return tar.substr(offset, count);
  });
  EXPECT_LT(calls, 110);
  EXPECT_LT(fetched, std::ssize(tar) / 25);
  const io::TarRows rows(
      {{"a.tar", io::parse_tar_index(io::tar_index_bytes(index.value_or(io::TarIndex())))}}, {});
  std::vector<std::int64_t> classes;
  std::int64_t end = 0;
  for (const io::TarPiece& piece : rows.pieces(0, 400'000)) {
    EXPECT_GE(piece.start, std::exchange(end, piece.end));
    EXPECT_LT(piece.end - piece.start, 460'000);
    const io::Bytes content = io::Bytes::allocate(piece.end - piece.start);
    tar.copy(reinterpret_cast<char*>(content.data), content.size, piece.start);
    for (const std::int64_t each : values_of(rows.read_piece(0, piece, content).at("cls")))
      classes.push_back(each);
  }
  EXPECT_EQ(classes, values_of(counting({100})));
}

TEST(DistantTars, OneOfSmallMembersIsLeftToBeFetchedWhole) {
  const std::string tar = numbered_tar(0, 200);
  const auto fetch = [&](std::int64_t offset, std::int64_t count) { return tar.substr(offset, count); };
  EXPECT_FALSE(io::index_distant_tar(std::ssize(tar), fetch).has_value());
}

}  // namespace
}  // namespace batchtree::test
