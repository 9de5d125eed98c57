#include "batchtree/core/threads.h"

#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <cfenv>
#include <cstdlib>
#include <latch>
#include <mutex>
#include <set>
#include <thread>

#include "core/launcher.h"
#include "core/parallel_arithmetic.h"
#include "core/process.h"
#include "core/thread_pool.h"
#include "support.h"

namespace batchtree::test {
namespace {

class Threads : public ::testing::Test {
 protected:
  using Loop = decltype(&parallel_for);
  static constexpr std::int64_t kMuchWork = std::int64_t{1} << 40;

  void SetUp() override {
    for (const char* name : {"LOCAL_WORLD_SIZE", "OMPI_COMM_WORLD_LOCAL_SIZE", "MPI_LOCALNRANKS",
                             "WORLD_SIZE", "OMP_NUM_THREADS", "SLURM_NODEID", "SLURM_STEP_TASKS_PER_NODE",
                             "SLURM_TASKS_PER_NODE", "SLURM_CPUS_ON_NODE"}) {
      const char* value = std::getenv(name);
      saved_.emplace_back(name, value == nullptr ? std::nullopt : std::optional<std::string>(value));
      unsetenv(name);
    }
  }

  void TearDown() override {
    for (const auto& [name, value] : saved_) value ? setenv(name, value->c_str(), 1) : unsetenv(name);
    set_num_threads(std::nullopt);
    follow_host_threads(nullptr);
  }

  /// The threads that `loop` uses. Each waits for `least` to have come, so that none can do all the work.
  static std::set<std::thread::id> threads_of(Loop loop, std::size_t least) {
    std::mutex mutex;
    std::set<std::thread::id> seen;
    const auto arrive = [&] {
      const std::scoped_lock lock(mutex);
      seen.insert(std::this_thread::get_id());
      return seen.size();
    };
    loop(64, kMuchWork, [&](std::int64_t, std::int64_t) {
      while (arrive() < least) std::this_thread::yield();
      std::this_thread::sleep_for(std::chrono::microseconds(200));
    });
    return seen;
  }

 private:
  std::vector<std::pair<const char*, std::optional<std::string>>> saved_;
};

TEST_F(Threads, TheBudgetIsWhatWasSetOrElseTheCores) {
  set_num_threads(5);
  EXPECT_EQ(get_num_threads(), 5);
  EXPECT_THAT(message_of<ArgumentError>([] { set_num_threads(0); }), HasSubstr("from 1 to 1024 but got 0"));
  EXPECT_EQ(get_num_threads(), 5);
  set_num_threads(std::nullopt);
  EXPECT_EQ(get_num_threads(), usable_cores());
}

TEST_F(Threads, LoopsUseTheBudgetAndTheSameThreadsEachTime) {
  set_num_threads(4);
  const auto first = threads_of(parallel_for, 4);
  EXPECT_EQ(first.size(), 4);
  EXPECT_EQ(threads_of(parallel_for, 4), first);
}

TEST_F(Threads, OnlyArithmeticKeepsWithinOpenMPAndTheHost) {
  set_num_threads(4);
  setenv("OMP_NUM_THREADS", "2,1", 1);
  EXPECT_EQ(threads_of(parallel_arithmetic, 2).size(), 2);
  EXPECT_EQ(threads_of(parallel_for, 4).size(), 4);
  follow_host_threads([] { return std::optional(3); });
  EXPECT_EQ(threads_of(parallel_arithmetic, 3).size(), 3);
  follow_host_threads([] { return std::optional(9); });
  EXPECT_EQ(threads_of(parallel_arithmetic, 4).size(), 4);
}

TEST_F(Threads, ALoopTakesWhatWorkingThreadsLeave) {
  set_num_threads(3);
  std::latch began(2), ended(1);
  const PoolThread working([&] {
    began.count_down();
    ended.wait();
  });
  const PoolThread asleep([&] {
    const PoolThread::Resting resting;
    began.count_down();
    ended.wait();
  });
  began.wait();
  EXPECT_EQ(threads_of(parallel_for, 2).size(), 2);
  ended.count_down();
}

TEST_F(Threads, NestedAndConcurrentLoopsCoverEachPositionOnce) {
  set_num_threads(6);
  constexpr std::int64_t kSide = 23;
  const auto check = [] {
    for (int round = 0; round < 30; ++round) {
      std::vector<int> visits(kSide * kSide);
      parallel_for(kSide, kMuchWork, [&](std::int64_t top, std::int64_t bottom) {
        parallel_for(kSide * (bottom - top), kMuchWork, [&](std::int64_t begin, std::int64_t end) {
          for (std::int64_t i = begin; i < end; ++i) ++visits[top * kSide + i];
        });
      });
      EXPECT_THAT(visits, ::testing::Each(1));
    }
  };
  const std::jthread other(check);
  check();
}

TEST_F(Threads, AnErrorReachesTheCallerAndThePoolGoesOn) {
  set_num_threads(3);
  const auto refuse = [](std::int64_t, std::int64_t end) {
    if (end == 50) throw ArgumentError("the last range");
  };
  EXPECT_EQ(message_of<ArgumentError>([&] { parallel_for(50, kMuchWork, refuse); }), "the last range");
  EXPECT_EQ(PoolThread::working(), 0);
  EXPECT_EQ(threads_of(parallel_for, 3).size(), 3);
}

TEST_F(Threads, ABorrowedThreadRoundsAsItsBorrowerDoes) {
  for (const int mode : {FE_UPWARD, FE_TONEAREST}) {
    std::fesetround(mode);
    std::latch done(1);
    const PoolThread thread([&] {
      EXPECT_EQ(std::fegetround(), mode);
      done.count_down();
    });
    done.wait();
  }
}

TEST_F(Threads, AForkedChildCountsNoneOfItsParentsThreads) {
  set_num_threads(2);
  std::latch ended(1);
  const PoolThread working([&] { ended.wait(); });
  // ThreadSanitizer lets no child of a threaded process start threads, so Python's tests go on from here.
  const pid_t child = fork();
  if (child == 0) _exit(PoolThread::working());
  int status = -1;
  waitpid(child, &status, 0);
  ended.count_down();
  EXPECT_EQ(status, 0);
}

TEST_F(Threads, SlurmsTasksCountOnlyWithinAStep) {
  setenv("SLURM_TASKS_PER_NODE", "8", 1);
  EXPECT_EQ(local_ranks().count, 1);
  setenv("SLURM_STEP_TASKS_PER_NODE", "4(x2),3", 1);
  for (const auto& [node, tasks] : {std::pair("0", 4), {"1", 4}, {"2", 3}, {"3", 1}}) {
    setenv("SLURM_NODEID", node, 1);
    EXPECT_EQ(local_ranks().count, tasks) << node;
  }
  setenv("LOCAL_WORLD_SIZE", "2", 1);
  EXPECT_EQ(local_ranks().count, 2);
  for (const char* senseless : {"", ",", "x", "(x", "-1", "99999999999"})
    EXPECT_EQ(tasks_on_node(senseless, 0), std::nullopt) << senseless;
}

TEST_F(Threads, PinnedCoresAreNotDividedAgain) {
  EXPECT_EQ(cores_for_rank(32, 32, 4), 8);
  EXPECT_EQ(cores_for_rank(16, 32, 4), 8);
  EXPECT_EQ(cores_for_rank(8, 32, 4), 8);
  EXPECT_EQ(cores_for_rank(2, 32, 4), 2);
  EXPECT_EQ(cores_for_rank(2, 2, 4), 1);

  setenv("SLURM_STEP_TASKS_PER_NODE", "2", 1);
  setenv("SLURM_CPUS_ON_NODE", std::to_string(usable_cores()).c_str(), 1);
  EXPECT_EQ(get_num_threads(), std::max(1, usable_cores() / 2));
}

}  // namespace
}  // namespace batchtree::test
