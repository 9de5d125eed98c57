#include "dict/time_kinds.h"
#include "io/folder.h"

namespace batchtree::test {
namespace {

class Files : public InAFolder {
 protected:
  static TensorDict numbered(std::int64_t rows) {
    const Ragged tokens = Ragged::from_offsets(counting({rows}), counting({rows + 1}));
    return TensorDict({{"x", counting({rows, 3})}, {{"next", "y"}, counting({rows})}, {"tokens", tokens}},
                      {rows});
  }
};

TEST_F(Files, ADictComesBackFromEachFormatThatHasALayout) {
  for (const char* name : {"a.safetensors", "a.NPZ"}) {
    save(numbered(4), folder / name);
    const TensorDict loaded = load_dict(folder / name);
    EXPECT_EQ(to_string(loaded), to_string(numbered(4)));
    EXPECT_TRUE(equal(loaded.at("x"), counting({4, 3})));
    EXPECT_TRUE(equal(ragged_at(loaded, "tokens"), ragged_at(numbered(4), "tokens")));
    EXPECT_THAT(message_of<FileFormatError>([&] { load_tensor(folder / name); }), HasSubstr("holds a dict"));
  }
}

TEST_F(Files, AViewComesBackAsItsValuesAndIsPrivate) {
  const Tensor turned = counting({2, 3}).permute({1, 0});
  for (const char* name : {"a.safetensors", "a.npy", "a.npz"}) {
    save(turned, folder / name);
    load_tensor(folder / name).values<std::int64_t>()[0] = 9;
    EXPECT_THAT(values_of(std::get<Tensor>(load(folder / name))), ElementsAre(0, 3, 1, 4, 2, 5));
  }
}

TEST_F(Files, EveryDtypeComesBackFromSafetensors) {
  for (std::size_t i = 0; i < kDTypes.size(); ++i) {
    const auto dtype = static_cast<DType>(i);
    if (dtype == DType::string || is_wildcard(dtype)) continue;
    const Tensor values = counting({2, 3}).to(dtype);
    save(values, folder / "a.safetensors");
    EXPECT_TRUE(equal(load_tensor(folder / "a.safetensors"), values)) << name(dtype);
  }
}

TEST_F(Files, ABigEndianNpyInColumnOrderIsRead) {
  const std::string header = "{'descr': '>i2', 'fortran_order': True, 'shape': (2, 2), }\n";
  put_file(folder / "a.npy", std::string("\x93NUMPY\1\0", 8) + static_cast<char>(header.size()) + '\0' +
                                 header + std::string("\0\1\0\2\0\3\1\0", 8));
  EXPECT_THAT(values_of<std::int16_t>(load_tensor(folder / "a.npy")), ElementsAre(1, 3, 2, 256));
}

TEST_F(Files, AnIdxFileIsRead) {
  put_file(folder / "a.idx", std::string("\0\0\x0b\1\0\0\0\2\1\0\0\7", 12));
  EXPECT_THAT(values_of<std::int16_t>(load_tensor(folder / "a.idx")), ElementsAre(256, 7));
}

TEST_F(Files, ACompressedNpzComesBack) {
  save(numbered(1000), folder / "a.npz", {.compress = true});
  EXPECT_LT(fs::file_size(folder / "a.npz"), 20'000U);
  EXPECT_TRUE(equal(load_dict(folder / "a.npz").at("x"), counting({1000, 3})));
}

TEST_F(Files, AFileThatIsCutAnywhereIsRefused) {
  for (const char* name : {"a.safetensors", "a.npy", "a.npz"}) {
    save(counting({4}), folder / name);
    for (std::uintmax_t size = fs::file_size(folder / name); size-- > 0;) {
      fs::resize_file(folder / name, size);
      EXPECT_THROW(load(folder / name), FileFormatError) << name << " of " << size << " bytes";
    }
  }
}

TEST_F(Files, ErrorsNameTheFile) {
  EXPECT_THAT(message_of<FileError>([&] { load(folder / "absent"); }), HasSubstr("absent"));
  save(counting({100}), folder / "cut.npy");
  std::filesystem::resize_file(folder / "cut.npy", 500);
  EXPECT_THAT(message_of<FileFormatError>([&] { load(folder / "cut.npy"); }),
              ::testing::AllOf(HasSubstr("cut.npy"), HasSubstr("truncated")));
}

TEST_F(Files, ShardsLoadAsTheRowsInMemoryDo) {
  DatasetWriter writer(folder, {.shard_bytes = 500, .metadata = {{"about", "numbers"}}});
  writer.append(numbered(100));
  writer.close();
  const ShardedDataset dataset = open_dataset(folder, {.verify = true});
  EXPECT_GT(dataset.shards().size(), 5U);
  EXPECT_EQ(dataset.metadata().at("about"), "numbers");
  const auto rows_of = [](const DataView& data) {
    std::vector<std::vector<std::int64_t>> rows;
    for (const TensorDict& batch : DataLoader(data, {.batch_size = 16, .shuffle = true, .seed = 3})) {
      rows.push_back(values_of(batch.at("x")));
      rows.push_back(values_of(ragged_at(batch, "tokens").values()));
    }
    return rows;
  };
  EXPECT_EQ(rows_of(dataset), rows_of(numbered(100)));
}

TEST_F(Files, ShardsKeepTheUnitOfTimes) {
  const auto times = [](std::string_view name) {
    return TensorDict({{"at", Leaf(counting({100}), {.kind = time_kind(name)})}}, {100});
  };
  DatasetWriter writer(folder, {.shard_bytes = 500});
  writer.append(times("M8[ms]"));
  EXPECT_THROW(writer.append(times("M8[s]")), DTypeError);
  EXPECT_THROW(writer.append(TensorDict({{"at", counting({1})}}, {1})), DTypeError);
  writer.close();
  const TensorDict rows = open_dataset(folder).gather(std::vector<std::int64_t>{99, 0});
  EXPECT_EQ(time_name(rows.leaves()[0]), "M8[ms]");
  EXPECT_EQ(values_of(rows.at("at")), (std::vector<std::int64_t>{99, 0}));
  EXPECT_THROW(time_kind("M8[25s]"), DTypeError);
}

TEST_F(Files, ListsOfStringsComeBackFromShards) {
  const std::string end(1, Ragged::kEndOfText);
  const std::vector<std::string> rows{"a" + end + end, "", "cut"};
  DatasetWriter writer(folder);
  writer.append(TensorDict({{"tags", Ragged::from_strings(rows, Ragged::Content::texts)}}, {3}));
  writer.close();
  const Ragged tags = ragged_at(open_dataset(folder).shards()[0], "tags");
  EXPECT_EQ(tags.texts(0), (std::vector<std::string_view>{"a", ""}));
  EXPECT_TRUE(tags.texts(1).empty());
  EXPECT_THROW(tags.texts(2), ArgumentError);
}

TEST_F(Files, AWriterThatIsNotClosedLeavesNothing) {
  DatasetWriter(folder, {.shard_bytes = 500}).append(numbered(100));
  EXPECT_TRUE(std::filesystem::is_empty(folder));
}

}  // namespace
}  // namespace batchtree::test
