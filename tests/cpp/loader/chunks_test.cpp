#include <atomic>
#include <set>

#include "loader/reading.h"

namespace batchtree::test {
namespace {

/// Each row has its number, and that many modulo 3 copies of it. It counts reads, and the chunks that live.
class CountedChunks final : public Chunks {
 public:
  static constexpr std::int64_t kRowBytes = 32;

  explicit CountedChunks(const std::vector<std::int64_t>& sizes, bool is_ragged = true)
      : reads(sizes.size()), is_ragged_(is_ragged) {
    for (const std::int64_t size : sizes) starts_.push_back(starts_.back() + size);
  }

  std::vector<ChunkInfo> list() const override {
    std::vector<ChunkInfo> infos;
    for (std::size_t i = 1; i < starts_.size(); ++i)
      infos.push_back({starts_[i] - starts_[i - 1], (starts_[i] - starts_[i - 1]) * kRowBytes});
    return infos;
  }

  TensorDict no_rows() const override { return rows(0, 0); }
  TensorDict read(std::int64_t chunk) const override {
    ++reads[chunk];
    if (chunk == broken) throw FileFormatError("it is broken");
    return rows(starts_[chunk], starts_[chunk + 1] - starts_[chunk] - (chunk == short_one ? 1 : 0));
  }

  std::int64_t total_reads() const { return std::accumulate(reads.begin(), reads.end(), std::int64_t{0}); }

  mutable std::vector<std::atomic<std::int64_t>> reads;
  mutable std::atomic<std::int64_t> most_alive = 0;
  std::atomic<std::int64_t> broken = -1;
  std::int64_t short_one = -1;

 private:
  TensorDict rows(std::int64_t first, std::int64_t count) const {
    const std::int64_t now = ++*alive_;
    for (std::int64_t most = most_alive; now > most && !most_alive.compare_exchange_weak(most, now);)
      continue;
    const std::shared_ptr<std::int64_t> ids(new std::int64_t[2 * count + 1],
                                            [alive = alive_](const std::int64_t* memory) {
                                              --*alive;
                                              delete[] memory;
                                            });
    std::vector<std::int64_t> copies, offsets{0};
    for (std::int64_t i = 0; i < count; ++i) {
      ids.get()[2 * i] = first + i;
      copies.insert(copies.end(), (first + i) % 3, first + i);
      offsets.push_back(std::ssize(copies));
    }
    TensorDict dict({{"id", Tensor::from_memory(ids.get(), DType::int64, {count}, {2}, ids)}}, {count});
    dict.set("filler", Tensor::zeros({count, is_ragged_ ? 1 : 3}, DType::int64));
    if (is_ragged_)
      dict.set("copies",
               Leaf(Ragged::from_offsets(Tensor::from_values(copies), Tensor::from_values(offsets))));
    return dict;
  }

  std::vector<std::int64_t> starts_{0};
  bool is_ragged_;
  std::shared_ptr<std::atomic<std::int64_t>> alive_ = std::make_shared<std::atomic<std::int64_t>>(0);
};

struct EvenChunks {
  /// Of 100 rows each.
  EvenChunks(std::int64_t count, std::int64_t cached, bool is_ragged = true)
      : format(std::make_shared<CountedChunks>(std::vector<std::int64_t>(count, 100), is_ragged)),
        data(format, {.cache_bytes = cached * 100 * CountedChunks::kRowBytes}) {}

  std::shared_ptr<CountedChunks> format;
  ChunkedDataset data;
};

std::vector<std::int64_t> in_order(std::vector<std::int64_t> values) {
  std::ranges::sort(values);
  return values;
}

std::vector<std::int64_t> up_to(std::int64_t count) { return values_of(counting({count})); }

DataLoader chunk_loader(const DataView& data, LoaderOptions options) {
  options.sampler = samplers::by_chunks(data);
  options.seed = options.seed.value_or(7);
  return DataLoader(data, options);
}

class KeptWarnings {
 public:
  KeptWarnings() {
    set_warning_handler([this](const std::string& message) { messages.push_back(message); });
  }
  KeptWarnings(const KeptWarnings&) = delete;
  KeptWarnings& operator=(const KeptWarnings&) = delete;
  ~KeptWarnings() { set_warning_handler({}); }

  std::vector<std::string> messages;
};

TEST(Chunks, GatherReadsOnlyTheChunksThatItNeeds) {
  const auto format = std::make_shared<CountedChunks>(std::vector<std::int64_t>{3, 0, 5, 2});
  const ChunkedDataset data(format);
  EXPECT_EQ(data.length(), 10);
  const TensorDict rows = data.gather(std::vector<std::int64_t>{-1, 2, 8, 0});
  EXPECT_THAT(values_of(rows.at("id")), ElementsAre(9, 2, 8, 0));
  EXPECT_THAT(values_of(ragged_at(rows, "copies").values()), ElementsAre(2, 2, 8, 8));
  EXPECT_EQ(data.gather({}).length(), 0);
  EXPECT_EQ(format->total_reads(), 2);
  EXPECT_THROW(data.gather(std::vector<std::int64_t>{10}), OutOfRangeError);
}

TEST(Chunks, AnEpochReadsEachChunkOnceWithinTheCache) {
  for (const int threads : {0, 3}) {
    const EvenChunks chunks(120, 12);
    DataLoader loader = chunk_loader(chunks.data, {.batch_size = 16, .num_threads = threads});
    const std::vector<std::int64_t> first = read_column(loader, "id");
    EXPECT_EQ(in_order(first), up_to(12'000));
    EXPECT_EQ(chunks.format->total_reads(), 120);
    // Beside the cache, each thread may be reading one.
    EXPECT_LE(chunks.format->most_alive, 12 + 2 + 3 * threads);
    EXPECT_NE(read_column(loader, "id"), first);
    std::set<std::int64_t> mixed;
    for (const std::int64_t row : std::span(first).first(64)) mixed.insert(row / 100);
    EXPECT_EQ(mixed.size(), 4);
  }
}

TEST(Chunks, RanksShareOnlyTheChunksOnTheirBorders) {
  std::vector<std::int64_t> all;
  std::int64_t reads = 0;
  for (std::int64_t rank = 0; rank < 4; ++rank) {
    const EvenChunks chunks(41, 9);
    DataLoader loader = chunk_loader(chunks.data, {.batch_size = 16, .num_threads = 2, .shard = {rank, 4}});
    std::ranges::copy(read_column(loader, "id"), std::back_inserter(all));
    reads += chunks.format->total_reads();
  }
  EXPECT_EQ(in_order(all), up_to(4100));
  EXPECT_EQ(reads, 41 + 3);
}

TEST(Chunks, ResumingOnOtherRanksLosesAndRepeatsNoRow) {
  std::mt19937_64 random(1);
  const auto below = [&](std::int64_t bound) { return static_cast<std::int64_t>(random() % bound); };
  for (int round = 0; round < 60; ++round) {
    std::vector<std::int64_t> sizes(1 + below(12));
    for (std::int64_t& size : sizes) size = below(40);
    const ChunkedDataset data(std::make_shared<CountedChunks>(sizes), {.cache_bytes = 1 + below(9000)});
    std::vector<std::int64_t> all;
    std::optional<LoaderState> state;
    for (int stint = 0; !state || state->epoch == 0; ++stint) {
      const std::int64_t ranks = 1 + below(5), size = 1 + below(7), steps = stint < 3 ? 1 + below(4) : -1;
      const std::optional<LoaderState> before = state;
      for (std::int64_t rank = ranks - 1; rank >= 0; --rank) {
        DataLoader loader = chunk_loader(
            data,
            {.batch_size = size, .num_threads = round % 2, .shard = {rank, ranks}, .uneven = Uneven::exact});
        if (before) loader.load_state_dict(loader_state_from_json(to_json(*before)));
        std::ranges::copy(read_column(loader, "id", steps), std::back_inserter(all));
        state = loader.state_dict();
      }
    }
    ASSERT_EQ(in_order(all), up_to(data.length())) << round;
  }
}

TEST(Chunks, ResumingOnTheSameRanksGivesTheSameBatches) {
  const EvenChunks chunks(20, 6);
  const LoaderOptions options{.batch_size = 32, .shard = {1, 3}};
  DataLoader whole = chunk_loader(chunks.data, options), cut = chunk_loader(chunks.data, options);
  std::vector<std::int64_t> rows = read_column(cut, "id", 7);
  DataLoader resumed = chunk_loader(chunks.data, options);
  resumed.load_state_dict(cut.state_dict());
  std::ranges::copy(read_column(resumed, "id"), std::back_inserter(rows));
  EXPECT_EQ(rows, read_column(whole, "id"));

  LoaderState state = cut.state_dict();
  state.stints = {{0, 5}};
  EXPECT_THAT(message_of<ArgumentError>([&] { resumed.load_state_dict(state); }), HasSubstr("5 ranks"));
  state.stints.clear();
  EXPECT_THAT(message_of<ArgumentError>([&] { resumed.load_state_dict(state); }), HasSubstr("stints"));
}

TEST(Chunks, UnevenRanksArePaddedOrCut) {
  const ChunkedDataset data(std::make_shared<CountedChunks>(std::vector<std::int64_t>{4, 7}));
  for (const auto& [uneven, ranks, each, distinct] :
       {std::tuple{Uneven::pad, 4, 3, 11}, {Uneven::drop, 4, 2, 8}, {Uneven::pad, 13, 1, 11}}) {
    std::set<std::int64_t> all;
    for (std::int64_t rank = 0; rank < ranks; ++rank) {
      DataLoader loader = chunk_loader(data, {.batch_size = 2, .shard = {rank, ranks}, .uneven = uneven});
      const std::vector<std::int64_t> rows = read_column(loader, "id");
      EXPECT_EQ(rows.size(), each);
      all.insert(rows.begin(), rows.end());
    }
    EXPECT_EQ(all.size(), distinct);
  }
}

TEST(Chunks, SplitsAndJoinsFollowTheChunksToo) {
  const EvenChunks a(30, 9), b(30, 9);
  const TensorDict in_memory = EvenChunks(3, 3).data.gather(up_to(300));
  const DataView data = random_split(concat({a.data, in_memory, b.data}), {5000, 1300}, 3)[0];
  DataLoader loader = chunk_loader(data, {.batch_size = 16, .num_threads = 2});
  const std::vector<std::int64_t> rows = read_column(loader, "id");
  EXPECT_EQ(a.format->total_reads() + b.format->total_reads(), 60);
  DataLoader plain(data, {.batch_size = 5000});
  const KeptWarnings warnings;
  EXPECT_EQ(in_order(rows), in_order(read_column(plain, "id")));
}

TEST(Chunks, WindowsCrossTheBorders) {
  const EvenChunks chunks(90, 45, false);
  DataLoader loader = chunk_loader(windows(chunks.data, 3), {.batch_size = 64, .num_threads = 2});
  const std::vector<std::int64_t> rows = read_column(loader, "id");
  std::vector<std::int64_t> firsts;
  for (std::size_t i = 0; i < rows.size(); i += 3) {
    ASSERT_THAT(std::vector(&rows[i], &rows[i] + 3), ElementsAre(rows[i], rows[i] + 1, rows[i] + 2));
    firsts.push_back(rows[i]);
  }
  EXPECT_EQ(in_order(firsts), up_to(8998));
  EXPECT_LE(chunks.format->total_reads(), 90 + 90 / 5);
}

TEST(Chunks, AFullShuffleThatThrashesWarnsAndKeepsToTheCache) {
  const EvenChunks chunks(40, 4);
  const KeptWarnings warnings;
  DataLoader loader(chunks.data, {.batch_size = 500, .shuffle = true, .seed = 1, .num_threads = 2});
  DataLoader in_memory(TensorDict({{"id", counting({4000})}}, {4000}),
                       {.batch_size = 500, .shuffle = true, .seed = 1});
  EXPECT_EQ(read_column(loader, "id"), read_column(in_memory, "id"));
  EXPECT_THAT(warnings.messages, ElementsAre(HasSubstr("shuffle=\"blocks\"")));
  EXPECT_LE(chunks.format->most_alive, 4 + 8);
}

TEST(Chunks, OrdersThatSuitTheCacheDoNotWarn) {
  const KeptWarnings warnings;
  const EvenChunks large(40, 4), small(40, 50);
  DataLoader in_turn(large.data, {.batch_size = 30, .num_threads = 2});
  EXPECT_EQ(read_column(in_turn, "id"), up_to(4000));
  DataLoader shuffled(small.data, {.batch_size = 30, .shuffle = true, .num_threads = 2});
  for (int epoch = 0; epoch < 2; ++epoch) EXPECT_EQ(in_order(read_column(shuffled, "id")), up_to(4000));
  EXPECT_EQ(large.format->total_reads(), 40);
  EXPECT_EQ(small.format->total_reads(), 40);
  EXPECT_THAT(warnings.messages, ElementsAre());
}

TEST(Chunks, AChunkLargerThanTheCacheIsStillReadOnce) {
  for (const int threads : {0, 2}) {
    const auto format = std::make_shared<CountedChunks>(std::vector<std::int64_t>(5, 2000));
    const ChunkedDataset data(format, {.cache_bytes = 100});
    DataLoader loader = chunk_loader(data, {.batch_size = 30, .num_threads = threads});
    EXPECT_EQ(in_order(read_column(loader, "id")), up_to(10'000));
    EXPECT_EQ(format->total_reads(), 5);
  }
}

TEST(Chunks, AFailureComesAtItsBatchAndIsNotKept) {
  const EvenChunks chunks(6, 6);
  chunks.format->broken = 3;
  DataLoader loader(chunks.data, {.batch_size = 100, .num_threads = 2});
  EXPECT_EQ(read_column(loader, "id", 3), up_to(300));
  EXPECT_THAT(message_of<FileFormatError>([&] { read_column(loader, "id"); }), HasSubstr("broken"));
  chunks.format->broken = -1;
  EXPECT_EQ(read_column(loader, "id"), up_to(600));
}

TEST(Chunks, SkippingLeavesOutABrokenChunkWithoutTryingItForEachRow) {
  const EvenChunks chunks(6, 6);
  chunks.format->broken = 3;
  const KeptWarnings warnings;
  DataLoader loader =
      chunk_loader(chunks.data, {.batch_size = 10, .num_threads = 0, .on_error = OnError::skip});
  std::vector<std::int64_t> expected = up_to(600);
  expected.erase(expected.begin() + 300, expected.begin() + 400);
  EXPECT_EQ(in_order(read_column(loader, "id")), expected);
  EXPECT_EQ(loader.stats().skipped, 100);
  EXPECT_EQ(chunks.format->reads[3], 2);
}

TEST(Chunks, AChunkThatIsNotAsListedIsRefused) {
  const EvenChunks chunks(2, 2);
  chunks.format->short_one = 1;
  EXPECT_EQ(message_of<FileFormatError>([&] { chunks.data.gather(up_to(200)); }),
            "chunk 1: it has 99 rows, but was listed with 100");
  EXPECT_THROW(ChunkedDataset(std::make_shared<CountedChunks>(std::vector<std::int64_t>{-1})), ArgumentError);
  EXPECT_THROW(ChunkedDataset(chunks.format, {.cache_bytes = 0}), ArgumentError);
  EXPECT_THROW(samplers::by_chunks(TensorDict({{"id", counting({4})}}, {4})), ArgumentError);
}

}  // namespace
}  // namespace batchtree::test
