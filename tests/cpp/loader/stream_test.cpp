#include <mutex>
#include <set>
#include <thread>

#include "loader/reading.h"

namespace batchtree::test {
namespace {

/// The numbers below a length, from a start that the epoch's key chooses.
class Rotation final : public Stream {
 public:
  struct Traits {
    bool has_state = false;
    bool has_length = false;
    std::int64_t fails_at = -1;
  };

  Rotation(std::int64_t length, Traits traits) : length_(length), traits_(traits) {}

  std::vector<FieldInfo> fields() const override { return {{"0", DType::int64}}; }
  std::optional<std::int64_t> length() const override {
    return traits_.has_length ? std::optional(length_) : std::nullopt;
  }
  std::unique_ptr<Cursor> open(RandomKey key) const override {
    return std::make_unique<Place>(*this, key.below(length_));
  }

  mutable std::int64_t reads = 0;

 private:
  class Place final : public Cursor {
   public:
    Place(const Rotation& stream, std::int64_t start) : stream_(stream), start_(start) {}

    std::optional<std::vector<Tensor>> next() override {
      if (done_ == stream_.traits_.fails_at) throw std::runtime_error("cut off");
      if (done_ == stream_.length_) return std::nullopt;
      ++stream_.reads;
      buffer_.values<std::int64_t>()[0] = (start_ + done_++) % stream_.length_;
      return std::vector{buffer_};
    }
    std::optional<std::string> state() const override {
      return stream_.traits_.has_state ? std::optional(std::to_string(done_)) : std::nullopt;
    }
    void restore(const std::string& state) override { done_ = std::stoll(state); }

   private:
    const Rotation& stream_;
    std::int64_t start_;
    std::int64_t done_ = 0;
    Tensor buffer_ = Tensor::empty({}, DType::int64);
  };

  std::int64_t length_;
  Traits traits_;
};

TEST(Stream, StopsResumesAndChangesRanksWithoutLosingARow) {
  for (std::uint64_t trial = 0; trial < 200; ++trial) {
    const RandomKey key(trial);
    const std::int64_t length = 1 + key.at(0).below(40);
    const auto stream =
        std::make_shared<Rotation>(length, Rotation::Traits{key.at(1).chance(0.5), key.at(2).chance(0.5)});
    std::vector<std::int64_t> seen;
    std::optional<std::string> saved;
    for (std::uint64_t leg = 3; std::ssize(seen) < length; ++leg) {
      const RandomKey draws = key.at(leg);
      const std::int64_t world = 1 + draws.at(0).below(3);
      const std::optional<std::string> start = saved;
      const std::size_t before = seen.size();
      for (std::int64_t rank = 0; rank < world; ++rank) {
        DataLoader loader(stream, {.batch_size = 1 + draws.at(1).below(5),
                                   .seed = trial,
                                   .num_threads = static_cast<int>(draws.at(2).below(3)),
                                   .shard = {rank, world},
                                   .uneven = Uneven::exact});
        if (start) loader.load_state_dict(loader_state_from_json(*start));
        std::ranges::copy(read_column(loader, "0", 1 + draws.at(3).below(3)), std::back_inserter(seen));
        if (rank == 0) saved = to_json(loader.state_dict());
      }
      ASSERT_GT(seen.size(), before) << trial;
    }
    std::ranges::sort(seen);
    ASSERT_EQ(seen, values_of(counting({length}))) << trial;
  }
}

TEST(Stream, WithAStateReadsNothingTwice) {
  const auto stream = std::make_shared<Rotation>(10, Rotation::Traits{.has_state = true, .has_length = true});
  DataLoader first(stream, {.batch_size = 4, .num_threads = 0});
  DataLoader resumed(stream, {.batch_size = 4});
  EXPECT_EQ(first.size(), 3);
  read_column(first, "0", 2);
  resumed.load_state_dict(first.state_dict());
  EXPECT_EQ(read_column(resumed, "0").size(), 2);
  EXPECT_EQ(stream->reads, 10);
  EXPECT_EQ(read_column(resumed, "0").size(), 10);
}

TEST(Stream, ItsErrorComesAfterTheBatchesBeforeIt) {
  DataLoader loader(std::make_shared<Rotation>(10, Rotation::Traits{.fails_at = 5}),
                    {.batch_size = 2, .num_threads = 2});
  auto batches = loader.begin();
  ++batches;
  EXPECT_EQ(message_of<std::runtime_error>([&] { ++batches; }), "Stream: item 5: cut off");
  EXPECT_EQ(loader.state_dict().position, 4);
  EXPECT_TRUE(++batches == DataLoader::end());
}

TEST(Stream, RefusesWhatNeedsRandomAccess) {
  const auto stream = std::make_shared<Rotation>(3, Rotation::Traits{});
  EXPECT_THROW(DataLoader(stream, {.shuffle = true}), ArgumentError);
  EXPECT_THROW(DataLoader(stream).size(), ArgumentError);
  EXPECT_THROW(DataLoader(stream, {.transforms = {{"x", transforms::OneHot(3)}}}), MissingKeyError);
}

/// Row `i` has `i % 4` items, each of which is `i`.
class Repeats final : public Dataset {
 public:
  std::int64_t length() const override { return 9; }
  std::vector<FieldInfo> fields() const override {
    return {{.key = "items", .dtype = DType::int64, .ragged = true}, {"row", DType::int64}};
  }
  std::vector<Tensor> item(std::int64_t index) const override {
    const Tensor items = Tensor::empty({index % 4}, DType::int64);
    std::ranges::fill(items.values<std::int64_t>(), index);
    return {items, Tensor::from_values(index)};
  }
};

TEST(RaggedDataset, GivesEachRowItsOwnItemsThroughAnyView) {
  const DataView whole(std::make_shared<Repeats>());
  for (const DataView& view : {whole, concat({subset(whole, {7, 2}), whole})}) {
    std::int64_t count = 0;
    for (const TensorDict& batch : DataLoader(view, {.batch_size = 4, .shuffle = true, .seed = 1})) {
      const std::vector<std::int64_t> rows = values_of(batch.at("row"));
      for (std::int64_t i = 0; i < std::ssize(rows); ++i, ++count)
        EXPECT_EQ(values_of(ragged_at(batch, "items").row(i)), std::vector(rows[i] % 4, rows[i]));
    }
    EXPECT_EQ(count, view.length());
  }
}

TEST(RaggedDataset, IsPadded) {
  DataLoader loader(std::make_shared<Repeats>(),
                    {.batch_size = 3, .transforms = {{"items", transforms::PadSequence()}}});
  EXPECT_THAT(read_column(loader, "items", 1), ElementsAre(0, 0, 1, 0, 2, 2));
}

Tensor drawn(const Tensor& /*row*/, RandomKey key) { return Tensor::from_values(key.below(1'000'000)); }

TEST(PerRow, DrawsByPositionWhateverTheThreadsTheBatchesOrTheStart) {
  const auto loader = [](std::int64_t batch_size, int threads) {
    return DataLoader(std::make_shared<Numbers>(60), {.batch_size = batch_size,
                                                      .seed = 3,
                                                      .num_threads = threads,
                                                      .transforms = {{0, transforms::PerRow(drawn)}}});
  };
  DataLoader alone = loader(60, 0);
  DataLoader first = loader(7, 4);
  DataLoader resumed = loader(5, 2);
  const std::vector<std::int64_t> expected = read_column(alone, "0");
  EXPECT_EQ(std::set(expected.begin(), expected.end()).size(), 60);
  std::vector<std::int64_t> got = read_column(first, "0", 3);
  resumed.load_state_dict(first.state_dict());
  std::ranges::copy(read_column(resumed, "0"), std::back_inserter(got));
  EXPECT_EQ(got, expected);
  EXPECT_NE(read_column(alone, "0"), expected);
}

TEST(PerRow, AfterAFunctionSharesTheRowsAmongThreads) {
  std::mutex mutex;
  std::set<std::thread::id> threads;
  const auto count_threads = [&] {
    const std::scoped_lock lock(mutex);
    threads.insert(std::this_thread::get_id());
    return threads.size();
  };
  const auto wait_for_company = [&](const Tensor& row, RandomKey /*key*/) {
    // The first row is made alone, since it tells the batch's shape.
    for (int tries = 0; values_of(row)[0] > 0 && count_threads() < 2 && tries < 5000; ++tries)
      std::this_thread::sleep_for(std::chrono::milliseconds(1));
    return row;
  };
  const Transform steps{[](const Tensor& batch) { return batch; }, transforms::PerRow(wait_for_company)};
  DataLoader loader(std::make_shared<Numbers>(8),
                    {.batch_size = 8, .num_threads = 2, .transforms = {{0, steps}}});
  EXPECT_EQ(read_column(loader, "0"), values_of(counting({8})));
  EXPECT_EQ(threads.size(), 2);
}

TEST(PerRow, ItsErrorNamesTheFieldAndTheFirstRowThatFails) {
  const auto failing = [](const Tensor& row, RandomKey /*key*/) {
    if (values_of(row)[0] >= 2) throw std::runtime_error("too large");
    return row;
  };
  DataLoader loader(std::make_shared<Numbers>(8),
                    {.batch_size = 8, .num_threads = 4, .transforms = {{0, transforms::PerRow(failing)}}});
  EXPECT_THAT(message_of<std::runtime_error>([&] { loader.begin(); }),
              HasSubstr("field \"0\": row 2 of the batch: PerRow: too large"));
}

TEST(StateJson, KeepsEveryMemberAndQuotesWhatADoubleWouldRound) {
  const LoaderState state{.seed = ~std::uint64_t{0},
                          .epoch = 2,
                          .position = 5,
                          .order = "a \"b\"",
                          .rows = 9,
                          .fingerprint = 255,
                          .subset = 1,
                          .own_state = "é\n"};
  EXPECT_THAT(to_json(state), HasSubstr(R"("seed": "18446744073709551615", "epoch": 2)"));
  EXPECT_EQ(loader_state_from_json(to_json(state)), state);
  EXPECT_EQ(loader_state_from_json(to_json({})), LoaderState{});
}

TEST(StateJson, NamesWhatIsWrong) {
  EXPECT_THROW(loader_state_from_json("[1"), ArgumentError);
  EXPECT_THROW(loader_state_from_json(R"({"version": 2})"), FileFormatError);
  EXPECT_THAT(message_of<ArgumentError>([] { loader_state_from_json(R"({"version": 1, "seed": 1e19})"); }),
              HasSubstr("'seed'"));
}

}  // namespace
}  // namespace batchtree::test
