#include <map>
#include <set>

#include "io/folder.h"
#include "loader/reading.h"

namespace batchtree::test {
namespace {

/// Token `i` of the corpus is `i + 1`.
TensorDict corpus_of(const std::vector<std::int64_t>& lengths) {
  std::vector<std::int64_t> offsets{0};
  for (const std::int64_t length : lengths) offsets.push_back(offsets.back() + length);
  const Ragged tokens = Ragged::from_offsets(counting({offsets.back()}) + 1, Tensor::from_values(offsets));
  return TensorDict({{"id", counting({tokens.size()})}, {"tokens", Leaf(tokens)}}, {tokens.size()});
}

std::vector<std::int64_t> column_in_order(const DataView& view, const Key& key) {
  DataLoader loader(view, {.batch_size = 3, .seed = 0, .num_threads = 2});
  return read_column(loader, key);
}

/// Document `i` is `i` times the number `i`.
class Triangle final : public Dataset {
 public:
  std::int64_t length() const override { return 4; }
  std::vector<FieldInfo> fields() const override {
    return {{.key = "tokens", .dtype = DType::int64, .ragged = true}};
  }
  std::vector<Tensor> item(std::int64_t index) const override { return {counting({index}) * 0 + index}; }
};

TEST(Packed, CutsAcrossDocumentsAndPadsTheLastRow) {
  const DataView rows = packed(corpus_of({3, 0, 6, 1}), 4, {.pad = -1});
  EXPECT_THAT(column_in_order(rows, "tokens"), ElementsAre(1, 2, 3, 4, 5, 6, 7, 8, 9, 10, -1, -1));
  EXPECT_THAT(column_in_order(rows, "position_ids"), ElementsAre(0, 1, 2, 0, 0, 1, 2, 3, 0, 0, 0, 0));
  EXPECT_THAT(column_in_order(rows, "segment_ids"), ElementsAre(1, 1, 1, 2, 1, 1, 1, 1, 1, 2, 0, 0));
}

TEST(Packed, KeepsDocumentsWholeByBestFit) {
  const DataView rows = packed(corpus_of({1, 2, 3, 4}), 5, {.split = false});
  EXPECT_THAT(column_in_order(rows, "tokens"), ElementsAre(1, 7, 8, 9, 10, 2, 3, 4, 5, 6));
  EXPECT_THAT(message_of<LengthError>([] { packed(corpus_of({1, 6}), 5, {.split = false}); }),
              HasSubstr("Packed: document 1 has 6 tokens"));
}

TEST(Packed, WastesLittleOverManyGroupsOfDocuments) {
  std::vector<std::int64_t> lengths(50'000);
  for (std::size_t i = 0; i < lengths.size(); ++i) lengths[i] = 1 + RandomKey(i).below(16);
  const DataView rows = packed(corpus_of(lengths), 64, {.split = false});
  DataLoader loader(rows, {.batch_size = 500});
  std::vector<std::int64_t> tokens = read_column(loader, "tokens");
  const auto padding = std::erase(tokens, 0);
  EXPECT_LT(padding * 100, tokens.size());
  std::ranges::sort(tokens);
  EXPECT_EQ(tokens, values_of(counting({std::reduce(lengths.begin(), lengths.end())}) + 1));
}

TEST(Packed, ReadsViewsAndDatasets) {
  const DataView documents =
      concat({subset(std::make_shared<Triangle>(), {3, 0, 1}), std::make_shared<Triangle>()});
  EXPECT_THAT(column_in_order(packed(documents, 5), "tokens"), ElementsAre(3, 3, 3, 1, 1, 2, 2, 3, 3, 3));
}

TEST(Packed, RefusesWhatItCannotPack) {
  TensorDict data = corpus_of({2, 3});
  EXPECT_THROW(packed(data, 0), ArgumentError);
  EXPECT_THROW(packed(data, 4, {.pad = 0.5}), ArgumentError);
  EXPECT_THROW(packed(data, 4, {.field_pads = {{"id", 1}}}), MissingKeyError);
  EXPECT_THROW(packed(TensorDataset({counting({4})}), 4), DTypeError);
  const DataView rows = packed(data, 4);
  data.set("labels", corpus_of({3, 2}).get("tokens"));
  EXPECT_EQ(message_of<LengthError>([&] { packed(data, 4); }),
            R"(Packed: document 0 has length 2 in field "tokens" but 3 in field "labels")");
  EXPECT_THROW(column_in_order(rows, "tokens"), LengthError);
}

DataView numbers_from(std::int64_t first, std::int64_t count) {
  return TensorDataset({counting({count}) + first});
}

TEST(Mixture, GoesOnThroughEachSourceInEveryOrder) {
  const DataView mixed = mixture({numbers_from(0, 50), numbers_from(100, 3), numbers_from(200, 9)}, {2, 1, 1},
                                 {.num_samples = 16});
  for (const auto& sampler : {samplers::sequential(), samplers::shuffled(), samplers::blocks({4, 2})}) {
    DataLoader loader(mixed, {.batch_size = 5, .seed = 1, .num_threads = 2, .sampler = sampler});
    std::map<std::int64_t, std::vector<std::int64_t>> by_source;
    for (std::size_t epoch = 1; epoch < 20; ++epoch) {
      for (const std::int64_t row : read_column(loader, "0")) by_source[row / 100].push_back(row);
      EXPECT_EQ(by_source[0].size(), 8 * epoch);
      EXPECT_EQ(by_source[1].size(), 4 * epoch);
    }
    for (const auto& [source, size] : std::map<std::int64_t, std::int64_t>{{0, 50}, {1, 3}, {2, 9}}) {
      const std::vector<std::int64_t>& rows = by_source[source];
      for (auto first = rows.begin(); rows.end() - first >= size; first += size)
        EXPECT_EQ(std::ssize(std::set(first, first + size)), size) << sampler->name();
    }
  }
}

TEST(Mixture, ResumesOnOtherRanksInConstantMemory) {
  const std::int64_t many = std::int64_t{1} << 50;
  const DataView mixed = mixture({std::make_shared<Numbers>(many), std::make_shared<Numbers>(7)}, {0.7, 0.3});
  DataLoader whole(mixed, {.batch_size = 8, .shuffle = true, .seed = 3});
  whole.set_epoch(many);
  const std::vector<std::int64_t> rows = read_column(whole, "0", 3);
  whole.set_epoch(many);
  read_column(whole, "0", 2);
  DataLoader second(mixed, {.batch_size = 4, .shuffle = true, .seed = 0, .shard = {1, 2}});
  second.load_state_dict(whole.state_dict());
  EXPECT_EQ(read_column(second, "0", 1), std::vector(rows.begin() + 20, rows.end()));

  DataLoader other(mixture({std::make_shared<Numbers>(many), std::make_shared<Numbers>(7)}, {0.7001, 0.3}),
                   {.shuffle = true});
  EXPECT_THROW(other.load_state_dict(whole.state_dict()), ArgumentError);
}

TEST(Mixture, NestsAndHoldsWindowsOfAnyKind) {
  const DataView inner = mixture({numbers_from(0, 3), numbers_from(10, 5)}, {1, 1}, {.num_samples = 2});
  DataLoader loader(mixture({inner, numbers_from(20, 1)}, {3, 1}, {.num_samples = 4}), {.batch_size = 4});
  EXPECT_THAT(read_column(loader, "0"), ElementsAre(0, 10, 1, 20));
  EXPECT_THAT(read_column(loader, "0"), ElementsAre(11, 2, 12, 20));
  EXPECT_THAT(column_in_order(mixture({windows(numbers_from(0, 4), 3),
                                       windows(subset(numbers_from(10, 4), {3, 1, 0, 2}), 3)},
                                      {1, 1}),
                              "0"),
              ElementsAre(0, 1, 2, 13, 11, 10, 1, 2, 3, 11, 10, 12));
}

TEST(Mixture, RefusesWrongWeightsAndFields) {
  const DataView some = numbers_from(0, 3);
  EXPECT_THROW(mixture({}, {}), ArgumentError);
  EXPECT_THROW(mixture({some}, {1, 1}), ArgumentError);
  EXPECT_THROW(mixture({some}, {-1}), ArgumentError);
  EXPECT_THROW(mixture({some}, {0}), ArgumentError);
  EXPECT_THROW(mixture({some}, {1}, {.num_samples = 0}), ArgumentError);
  EXPECT_THROW(mixture({some, numbers_from(0, 0)}, {1, 1}), ArgumentError);
  EXPECT_THAT(message_of<ShapeError>([&] { mixture({some, TensorDataset({counting({3, 2})})}, {1, 1}); }),
              HasSubstr("Mixture: dataset 1: field"));
}

class RawFiles : public InAFolder {};

TEST_F(RawFiles, AreWholeValuesOfTheGivenDtype) {
  put_file(folder / "train.bin", {"\1\0\2\1\3\0", 6});
  EXPECT_THAT(values_of<std::uint16_t>(load_tensor(folder / "train.bin", {.dtype = DType::uint16})),
              ElementsAre(1, 258, 3));
  EXPECT_THROW(load_tensor(folder / "train.bin", {.dtype = DType::uint32}), FileFormatError);
}

}  // namespace
}  // namespace batchtree::test
