// Kills each writer, or fails it, at each of its system calls in turn.
#include <array>
#include <cerrno>
#include <cstdlib>
#include <tuple>

#include "io/folder.h"
#include "io/interruption.h"
#include "io/memmap/memmap.h"

namespace batchtree::test {
namespace {

struct Writer {
  const char* name;
  const char* target;
  void (*write)(const TensorDict&, const fs::path&);
  /// What puts the old data there, if `write` does not.
  void (*prepare)(const TensorDict&, const fs::path&) = nullptr;
};

void save_file(const TensorDict& dict, const fs::path& path) { save(dict, path); }

void write_shards(const TensorDict& dict, const fs::path& path) {
  DatasetWriter writer(path, {.shard_bytes = 80});
  writer.append(dict);
  writer.close();
}

void preallocate(const TensorDict& dict, const fs::path& path) { memmap_like(dict, path); }

void add_entry(const TensorDict& dict, const fs::path& path) {
  TensorDict more(dict.batch_shape());
  if (!load_dict(path).contains({"next", "added"})) more.set({"next", "added"}, dict.at("x"));
  io::write_memmap({more}, path, {.adds = true});
}

void save_buffer(const TensorDict& dict, const fs::path& path) {
  const ReplayBuffer buffer(3, {.alpha = 1});
  buffer.extend(dict);
  save(buffer, path);
}

const std::array kWriters{
    Writer{"safetensors", "a.safetensors", save_file},
    Writer{"npy", "a.npy", save_file},
    Writer{"npz", "a.npz", save_file},
    Writer{"shards", "data", write_shards},
    Writer{"memmap", "data", save_memmap},
    Writer{"memmap_like", "data", preallocate, save_memmap},
    Writer{"make_memmap", "data", add_entry, save_memmap},
    Writer{"replay", "a.replay", save_buffer},
};

/// Two of them have some keys in common, and some that the other lacks.
TensorDict drawn(const std::string& own, std::mt19937_64& random) {
  const auto values = [&] { return random_bytes({4}, DType::int64, random); };
  return {{{"x", values()}, {{"next", "y"}, values()}, {{"next", own}, values()}, {{own, "z"}, values()}},
          {4}};
}

/// Empty where nothing has been saved.
std::string found_at(const fs::path& path) {
  if (fs::exists(path / "manifest.json")) {
    const ShardedDataset dataset = open_dataset(path, {.verify = true});
    return contents_of(cat(dataset.shards()));
  }
  const bool is_saved = fs::is_regular_file(path) || fs::exists(path / "meta.json") ||
                        fs::exists(path / ".batchtree-next.json");
  return is_saved ? contents_of(load_dict(path)) : "";
}

/// Forking is slow under a sanitizer, which needs only a sample of the calls.
int call_step() { return std::getenv("SANITIZED") != nullptr ? 13 : 1; }

class InterruptedWriter : public InAFolder,
                          public ::testing::WithParamInterface<std::tuple<std::size_t, bool>> {
 protected:
  // Thousands of saves would each wait for a disk.
  InterruptedWriter() : InAFolder("/dev/shm") {}

  void lay_out(bool has_old_data) const {
    fs::remove_all(place);
    for (const char* name : kStrangers) put_file(place / name, name);
    if (has_old_data) (writer.prepare != nullptr ? writer.prepare : writer.write)(old_data, target);
  }

  void expect_strangers_untouched() const {
    for (const char* name : kStrangers) EXPECT_EQ(content_of(place / name), name);
  }

  void interrupt_everywhere(bool has_old_data) {
    lay_out(has_old_data);
    const std::string before = found_at(target);
    fs::remove_all(folder / "start");
    fs::copy(place, folder / "start", fs::copy_options::recursive);
    writer.write(new_data, target);
    const std::string after = found_at(target);
    const std::size_t path_count = paths_in(place).size();
    ASSERT_NE(before, after);
    std::set<std::string> seen;
    Ending ending = Ending::killed;
    for (int call = 0; ending != Ending::undisturbed && !HasFailure(); call += call_step()) {
      const int error = kills ? 0 : std::array{EIO, ENOSPC, EACCES, EMFILE}[random() % 4];
      SCOPED_TRACE("call " + std::to_string(call) + ", error " + std::to_string(error));
      fs::remove_all(place);
      fs::copy(folder / "start", place, fs::copy_options::recursive);
      ending = interrupted([&] { writer.write(new_data, target); }, call, error);
      EXPECT_NE(ending, Ending::crashed);
      const std::string found = *seen.insert(found_at(target)).first;
      EXPECT_TRUE(found == after ||
                  (found == before && (ending == Ending::killed || ending == Ending::threw)));
      expect_strangers_untouched();

      writer.write(new_data, target);
      EXPECT_TRUE(found_at(target) == after);
      expect_strangers_untouched();
      // The next writer of a folder clears away what a killed one left there.
      if (kills && fs::is_directory(target)) {
        EXPECT_EQ(paths_in(place).size(), path_count) << ::testing::PrintToString(paths_in(place));
      }
    }
    EXPECT_EQ(seen.size(), 2U);
  }

  static constexpr std::array kStrangers{"notes.txt", "data/mine.memmap", "data/next/mine.memmap",
                                         "data/step_100/x.memmap", "data/shard-0.safetensors"};
  const Writer& writer = kWriters[std::get<0>(GetParam())];
  const bool kills = std::get<1>(GetParam());
  std::mt19937_64 random{std::get<0>(GetParam())};
  const TensorDict old_data = drawn("old", random), new_data = drawn("new", random);
  const fs::path place = folder / "place", target = place / writer.target;
};

TEST_P(InterruptedWriter, LeavesTheOldOrTheNewDataWhole) {
  interrupt_everywhere(true);
  if (writer.prepare == nullptr) interrupt_everywhere(false);
}

INSTANTIATE_TEST_SUITE_P(Each, InterruptedWriter,
                         ::testing::Combine(::testing::Range<std::size_t>(0, kWriters.size()),
                                            ::testing::Bool()),
                         [](const auto& each) {
                           return std::string(kWriters[std::get<0>(each.param)].name) +
                                  (std::get<1>(each.param) ? "_killed" : "_failed");
                         });

}  // namespace
}  // namespace batchtree::test
