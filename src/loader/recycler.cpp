#include "loader/recycler.h"

#include <algorithm>
#include <mutex>
#include <utility>

#include "core/process.h"

namespace batchtree {
namespace {

// A loop that keeps or changes one batch is likely to do the same with the next.
constexpr int kBatchesToPause = 32;

}  // namespace

std::unique_ptr<Spare> Recycler::take(std::int64_t rows) {
  const std::scoped_lock lock(fork_safe_mutex());
  if (rows != rows_ || idle_.empty()) return nullptr;
  // What this thread wrote last is the likeliest to be in its core's cache.
  const std::thread::id thread = std::this_thread::get_id();
  auto found =
      std::find_if(idle_.rbegin(), idle_.rend(), [&](const auto& each) { return each->filled_by == thread; });
  if (found == idle_.rend()) found = idle_.rbegin();
  std::unique_ptr<Spare> spare = std::move(*found);
  idle_.erase(std::next(found).base());
  spare->filled_by = thread;
  return spare;
}

void Recycler::lend(std::unique_ptr<Spare> spare, std::vector<Leaf>& fields, std::int64_t rows,
                    const Keep& keep) {
  const std::size_t count = fields.size();
  if (rows_ == 0) {
    pauses_.resize(count);
    const std::scoped_lock lock(fork_safe_mutex());
    rows_ = rows;
  }
  if (rows != rows_ || count != pauses_.size()) return;
  for (std::size_t i = 0; i < count; ++i) {
    if (pauses_[i] > 0) --pauses_[i];
    if (pauses_[i] > 0 || (spare && spare->has(i))) continue;
    IsUntouched check = keep(i, fields[i]);
    if (!check) {
      pauses_[i] = kBatchesToPause;
      continue;
    }
    if (!spare) {
      spare = std::make_unique<Spare>(Spare{
          std::vector<std::byte*>(count), std::vector<Leaf>(count), std::vector<IsUntouched>(count), {}});
    }
    spare->memory[i] = fields[i].tensor().data();
    spare->leaves[i] = fields[i];
    spare->checks[i] = std::move(check);
  }
  before_last_ = std::exchange(last_, std::move(spare));
}

void Recycler::collect() {
  // It is declared before the lock, because dropping a leaf returns its buffer under the same lock.
  std::unique_ptr<Spare> spare = std::move(before_last_);
  if (!spare) return;
  bool has_any = false;
  for (std::size_t i = 0; i < spare->memory.size(); ++i) {
    if (!spare->has(i)) continue;
    if (spare->checks[i](spare->leaves[i])) {
      has_any = true;
      continue;
    }
    spare->memory[i] = nullptr;
    spare->leaves[i] = {};
    pauses_[i] = kBatchesToPause;
  }
  const std::scoped_lock lock(fork_safe_mutex());
  if (has_any && std::ssize(idle_) < most_) idle_.push_back(std::move(spare));
}

std::vector<const Leaf*> Recycler::lent() const {
  std::vector<const Leaf*> leaves;
  for (const Spare* spare : {last_.get(), before_last_.get()}) {
    for (std::size_t i = 0; spare != nullptr && i < spare->leaves.size(); ++i) {
      if (spare->has(i)) leaves.push_back(&spare->leaves[i]);
    }
  }
  return leaves;
}

void Recycler::clear() {
  idle_.clear();
  last_.reset();
  before_last_.reset();
}

}  // namespace batchtree
