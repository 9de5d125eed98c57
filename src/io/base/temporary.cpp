#include "io/base/temporary.h"

#include <chrono>
#include <memory>
#include <set>
#include <thread>

#include "batchtree/core/random.h"
#include "core/process.h"

namespace batchtree::io {
namespace {

constexpr std::string_view kPartialMark = "partial-";

struct Writes {
  std::uint64_t generation = fork_generation();
  std::multiset<fs::path> temporaries;
  int being_put_in_place = 0;
  bool are_abandoned = false;
};

Writes& process_writes() {
  static auto& writes = *new Writes();
  return writes;
}

/// Returns `work(writes)` under the lock. A forked child starts with no writes.
template <class Work>
auto with_writes(const Work& work) {
  Writes& writes = process_writes();
  const std::scoped_lock lock(fork_safe_mutex());
  if (writes.generation != fork_generation()) writes = {};
  return work(writes);
}

void check_not_abandoned(const Writes& writes) {
  if (writes.are_abandoned)
    throw FileError("the process is ending", std::make_error_code(std::errc::operation_canceled));
}

/// Removes `path` and anything that a library has made beside it under a longer name. It tries several times,
/// since the writer may still be adding files.
void remove_from_under_writer(const fs::path& path) {
  std::error_code ignored;
  for (fs::directory_iterator entry(path.parent_path(), ignored), end; entry != end;
       entry.increment(ignored)) {
    if (!entry->path().native().starts_with(path.native())) continue;
    constexpr int kAttempts = 10;
    for (int attempt = 0; attempt < kAttempts && entry->exists(ignored); ++attempt)
      fs::remove_all(entry->path(), ignored);
  }
}

}  // namespace

std::string unique_name() { return fmt::format("{:016x}", fresh_seed()); }

bool is_unique_name(std::string_view text) {
  return text.size() == 16 && text.find_first_not_of("0123456789abcdef") == std::string_view::npos;
}

fs::path temporary_in(const fs::path& folder) {
  return folder / fmt::format("{}{}{}", kHiddenPrefix, kPartialMark, unique_name());
}

Temporary::Temporary(fs::path path) : path_(std::move(path)), fork_generation_(fork_generation()) {
  with_writes([&](Writes& writes) {
    check_not_abandoned(writes);
    writes.temporaries.insert(path_);
  });
}

Temporary::~Temporary() {
  if (is_kept_ || !is_in_its_process()) return;
  std::error_code ignored;
  fs::remove_all(path_, ignored);
  keep();
}

bool Temporary::is_in_its_process() const { return fork_generation() == fork_generation_; }

void Temporary::keep() {
  if (!std::exchange(is_kept_, true))
    with_writes([&](Writes& writes) { (void)writes.temporaries.extract(path_); });
}

void without_abandoning(const std::function<void()>& steps) {
  with_writes([](Writes& writes) {
    check_not_abandoned(writes);
    ++writes.being_put_in_place;
  });
  const std::shared_ptr<void> at_end(
      nullptr, [](void*) { with_writes([](Writes& writes) { --writes.being_put_in_place; }); });
  steps();
}

void abandon_writes() noexcept {
  const auto is_busy = [](Writes& writes) {
    writes.are_abandoned = true;
    return writes.being_put_in_place > 0;
  };
  while (with_writes(is_busy)) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  for (const fs::path& path : with_writes([](const Writes& writes) { return writes.temporaries; }))
    remove_from_under_writer(path);
}

}  // namespace batchtree::io
