#include "io/base/mappings.h"
#include "io/folder.h"
#include "io/spool.h"

namespace batchtree::test {
namespace {

class Memmap : public InAFolder {
 protected:
  const TensorDict rows{{{"x", counting({3})}, {{"next", "y"}, counting({3, 2})}}, {3}};
};

TEST_F(Memmap, AFolderComesBack) {
  save_memmap(rows, folder);
  EXPECT_EQ(contents_of(load_dict(folder)), contents_of(rows));
  EXPECT_THAT(paths_in(folder),
              ElementsAre("meta.json", "next", "next/meta.json", "next/y.memmap", "x.memmap"));
}

TEST_F(Memmap, ASaveRemovesItsOldFilesAndNoOthers) {
  save_memmap(rows, folder);
  put_file(folder / "next" / "mine.memmap", "precious");
  save_memmap(TensorDict({{"z", counting({2})}}, {2}), folder);
  EXPECT_THAT(paths_in(folder), ElementsAre("meta.json", "next", "next/mine.memmap", "z.memmap"));
}

TEST_F(Memmap, AStrangersFileInTheWayIsRefused) {
  put_file(folder / "x.memmap", "precious");
  EXPECT_THAT(message_of<FileError>([&] { save_memmap(rows, folder); }), HasSubstr("in the way"));
  EXPECT_THAT(paths_in(folder), ElementsAre("x.memmap"));
  EXPECT_EQ(content_of(folder / "x.memmap"), "precious");
}

TEST_F(Memmap, OnlyWritesToASharedMapReachTheFiles) {
  memmap_like(rows, folder).at("x").values<std::int64_t>()[0] = 7;
  open_memmap(folder).at("x").values<std::int64_t>()[1] = 8;
  load_dict(folder).at("x").values<std::int64_t>()[2] = 9;
  EXPECT_THAT(values_of(memmap_like(rows, folder).at("x")), ElementsAre(7, 8, 0));
}

TEST_F(Memmap, APlaceMapsTheSameBytesUntilTheFileIsReplaced) {
  save_memmap(rows, folder);
  const Tensor x = load_dict(folder).at("x");
  const io::FilePlace place = io::place_of(x.data() + 8, 16).value_or(io::FilePlace());
  EXPECT_EQ(io::map_place(place).text(), bytes_of(x).substr(8));
  // Only Linux can tell, and only Linux has cgroups.
  EXPECT_EQ(platform::has_private_changes(x.data(), x.nbytes()), !platform::cgroups());
  x.values<std::int64_t>()[0] = 1;
  EXPECT_TRUE(platform::has_private_changes(x.data(), x.nbytes()));
  save_memmap(rows, folder);
  EXPECT_THAT(message_of<FileFormatError>([&] { io::map_place(place); }), HasSubstr("replaced"));
}

TEST_F(Memmap, ASpoolJoinsItsBatches) {
  const TensorDict whole({{"x", counting({5, 2})}, {"t", Ragged::from_offsets(counting({5}), counting({6}))}},
                         {5});
  io::Spool spool;
  spool.append(whole.slice({0, 2}));
  spool.append(whole.slice({2, 5}));
  EXPECT_TRUE(equal(spool.joined().at("x"), whole.at("x")));
  EXPECT_TRUE(equal(ragged_at(spool.joined(), "t"), ragged_at(whole, "t")));
}

}  // namespace
}  // namespace batchtree::test
