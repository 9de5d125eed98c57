#include "loader/pass.h"

#include <algorithm>
#include <utility>

#include "batchtree/core/threads.h"
#include "core/fail.h"
#include "core/held_warnings.h"
#include "core/process.h"
#include "dict/key_messages.h"
#include "loader/consignment.h"
#include "loader/read_ahead.h"

namespace batchtree {
namespace {

constexpr int kMaxThreads = 1024;
// The batches in flight must fit in this much memory, but two are always allowed.
constexpr std::int64_t kBudgetBytes = std::int64_t{1} << 30;
// These are the batch that the loop holds, the one that it is about to drop, and the shorter one that ends an
// epoch.
constexpr std::int64_t kBatchesHeld = 3;

std::int64_t bytes_of_rows(const Reader::Demand& demand, std::int64_t rows) {
  return static_cast<std::int64_t>(std::clamp(demand.row_bytes * static_cast<double>(rows), 1.0, 0x1p48));
}

std::int64_t batches_in_budget(std::int64_t batch_bytes, std::int64_t most) {
  return std::min(std::max<std::int64_t>(kBudgetBytes / batch_bytes, 2), most);
}

}  // namespace

int resolve_thread_count(std::optional<int> requested) {
  if (!requested) return get_num_threads();
  if (*requested < 0 || *requested > kMaxThreads) {
    fail<ArgumentError>("DataLoader: expected num_threads from 0 to {} but got {}", kMaxThreads, *requested);
  }
  return *requested;
}

void Pass::Batch::add_masks_to(TensorDict& dict) {
  for (std::size_t field = 0; field < masks.size(); ++field) {
    for (std::size_t i = 0; i < masks[field].size(); ++i)
      dict.set(finish.fields[field].mask_keys[i], std::move(masks[field][i]));
  }
}

Pass::Pass(std::variant<Epoch, Feed*> order, const Reader& reader, std::shared_ptr<Progress> progress,
           int num_threads, BufferPool pool, OnError on_error)
    : order_(std::move(order)),
      reader_(reader),
      demand_(reader.demand(num_threads)),
      progress_(std::move(progress)),
      pool_(std::move(pool)),
      num_threads_(num_threads),
      on_error_(on_error),
      window_(demand_.window),
      recycler_(window_ + kBatchesHeld) {
  if (epoch_ != nullptr) {
    drawn_ = epoch_->batch_count();
    is_all_drawn_ = true;
  } else {
    demand_.varies = true;
    turns_.resize(window_);
  }
  if (demand_.varies) {
    // Only the first batch will tell how many fit.
    set_ahead(std::min<std::int64_t>(window_, 2));
    return;
  }
  const std::int64_t batch_bytes = bytes_of_rows(demand_, epoch_->positions(0).count);
  window_ = batches_in_budget(batch_bytes, window_);
  set_ahead(window_);
  pool_.keep_at_most((window_ + kBatchesHeld) * batch_bytes);
}

Pass::~Pass() { stop_threads(); }

bool Pass::next(Driver& driver) {
  progress_->asked();
  recycler_.collect();
  for (draw_turns(); !is_over(); draw_turns()) {
    if (!reads_chunks_ahead_) look_at_order();
    if (driver.has_data_changed()) {
      if (released_ > next_) stop_threads();
      driver.follow_data();
      latest_change_ = next_;
    }
    driver.wait(release(batches_worth_making()));
    const std::int64_t number = next_;
    try {
      if (hand_over(driver)) return true;
    } catch (...) {
      if (!driver.is_interrupt()) throw;
      // A function may have changed the fields in place, so the batch starts again from its order.
      next_ = number;
      stop_threads();
      if (epoch_ == nullptr) drawn_ = number;
      is_all_drawn_ = epoch_ != nullptr;
      throw;
    }
  }
  stop_threads();
  progress_->finish();
  return false;
}

std::vector<std::int64_t> Pass::next_rows() const {
  return epoch_ != nullptr ? epoch_->rows(next_) : turns_[next_ % window_].rows;
}

void Pass::draw_turns() {
  // The loop sees an error before the feed is asked for more.
  const auto awaits_error = [&] { return drawn_ > next_ && turns_[(drawn_ - 1) % window_].error; };
  while (!is_all_drawn_ && drawn_ < next_ + ahead_ && !awaits_error()) {
    std::optional<Turn> turn = std::get<Feed*>(order_)->turn(drawn_, next_);
    is_all_drawn_ = !turn;
    if (turn) turns_[drawn_++ % window_] = *std::move(turn);
  }
}

void Pass::look_at_order() {
  constexpr std::size_t kRows = 1 << 14;
  reads_chunks_ahead_ = false;
  const Source* const source = reader_.chunked_source();
  if (source == nullptr) return;
  const bool follows_chunks = epoch_ != nullptr && epoch_->by_chunks() != nullptr;
  std::vector<std::int64_t> rows;
  for (std::int64_t number = next_; !follows_chunks && number < drawn_ && rows.size() < kRows; ++number) {
    const std::vector<std::int64_t> some =
        epoch_ != nullptr ? epoch_->rows(number) : turns_[number % window_].rows;
    rows.insert(rows.end(), some.begin(), some.end());
  }
  reads_chunks_ahead_ = !warn_of_thrashing(*source, rows) && epoch_ != nullptr && num_threads_ > 0;
}

// A loop that writes to its dataset will do so again, and each write wastes what was made ahead.
std::int64_t Pass::batches_worth_making() const {
  constexpr std::int64_t kCalmBatchesForEach = 4;
  return latest_change_ ? std::min(ahead_, 1 + (next_ - *latest_change_) / kCalmBatchesForEach) : ahead_;
}

Prefetcher& Pass::release(std::int64_t ahead) {
  if (fork_generation_ != fork_generation() || (prefetcher_ && prefetcher_->is_spoiled())) stop_threads();
  // The prefetcher keeps to its window by itself.
  const std::int64_t end = ahead >= window_ ? drawn_ : std::min(drawn_, next_ + ahead);
  if (read_ahead_) read_ahead_->move_on(next_);
  if (!read_ahead_ && reads_chunks_ahead_ == true)
    read_ahead_ = std::make_unique<ReadAhead>(*reader_.chunked_source(), *epoch_, next_, num_threads_);
  if (!prefetcher_) {
    // The consumer produces a batch whenever it would wait, so it stands in for the thread on the last core.
    const int wanted = num_threads_ - (num_threads_ > 1 && num_threads_ == get_num_threads() ? 1 : 0);
    const std::int64_t useful =
        window_ == 1 ? 0 : std::min(window_, is_all_drawn_ ? drawn_ - next_ - 1 : window_);
    prefetcher_ =
        std::make_unique<Prefetcher>([this](std::int64_t number) { return produce(number); }, next_, end,
                                     static_cast<int>(std::min<std::int64_t>(wanted, useful)), window_);
    released_ = end;
  }
  // Each step wakes one thread.
  while (released_ < end) prefetcher_->extend(released_ = released_ < next_ + window_ ? released_ + 1 : end);
  return *prefetcher_;
}

Prefetcher::Batch Pass::produce(std::int64_t number) const {
  const auto began = Progress::Clock::now();
  const Turn computed = epoch_ != nullptr
                            ? Turn{.first = epoch_->positions(number).first, .rows = epoch_->rows(number)}
                            : Turn{};
  const Turn& turn = epoch_ != nullptr ? computed : turns_[number % window_];
  Prefetcher::Batch made;
  if (turn.error || turn.is_void()) return made;
  const HeldWarnings held(made.warnings);
  if (const Finish& finish = reader_.finish_of(turn); finish.has_masks)
    made.masks.resize(finish.fields.size());
  if (on_error_ == OnError::skip) made.faults.resize(turn.size());
  made.spare = recycler_.take(std::ssize(turn.rows));
  try {
    reader_.read(turn, {progress_->draws(turn.first), pool_, threads_per_batch_, turn.gaps, made.faults},
                 made);
  } catch (const NoRowsLeft&) {
    made.leaves.clear();
  }
  progress_->add_preparation(Progress::Clock::now() - began);
  return made;
}

bool Pass::hand_over(Driver& driver) {
  const std::int64_t number = next_++;
  Prefetcher::Batch made = prefetcher_->take();
  const Share share = epoch_ != nullptr ? epoch_->positions(number) : Share{};
  Turn turn = epoch_ != nullptr ? Turn{share.first, epoch_->position_after(number), epoch_->is_last(number)}
                                : std::move(turns_[number % window_]);
  if (turn.error) std::rethrow_exception(turn.error);
  const std::int64_t rows = epoch_ != nullptr ? share.count : turn.size();
  if (demand_.varies) fit_window_to(made, rows);
  if (is_over()) {
    stop_threads();
  } else if (released_ < drawn_) {
    release(batches_worth_making() - 1);
  }

  Sieve sieve(turn, rows, std::move(made.faults));
  try {
    if (sieve.is_empty()) throw NoRowsLeft();
    Batch batch{turn, reader_.finish_of(turn), rows, {}, {}};
    complete(batch, made, sieve, driver);
    driver.present(batch);
  } catch (const NoRowsLeft&) {
    sieve.sift();
    progress_->skipped(sieve.skipped());
    progress_->passed_over(turn.end, turn.is_last, std::move(turn.note));
    return false;
  }
  progress_->skipped(sieve.skipped());
  progress_->handed_over(turn.end, turn.is_last, std::move(turn.note));
  return true;
}

void Pass::complete(Batch& batch, Prefetcher::Batch& made, Sieve& sieve, const Driver& driver) {
  const auto place = [&] { return sieve.workplace(progress_->draws(batch.turn.first), pool_, num_threads_); };
  const auto drop_failed_rows = [&] {
    const std::optional<Rows> sound = sieve.sift();
    if (!sound) return;
    if (sieve.is_empty()) throw NoRowsLeft();
    for (std::size_t i = 0; i < batch.fields.size(); ++i) {
      batch.fields[i] =
          in_field(batch.finish.fields[i].key, [&] { return driver.gather(batch.fields[i], *sound); });
      for (Leaf& mask : masks_of(made, i)) mask = mask.gather(*sound);
    }
    batch.rows = sieve.rows();
    batch.kept = sieve.kept();
  };
  const bool crosses = made.consignment != nullptr;
  batch.fields = reader_.receive(batch.turn, batch.rows, place(), made);
  if (!is_over()) lend(batch, made, driver);
  if (crosses) send_next_ahead(driver);
  progress_->read();
  for (const std::string& warning : made.warnings) warn(warning);
  drop_failed_rows();
  for (std::size_t i = 0; i < batch.fields.size(); ++i) {
    const Finish::Field& field = batch.finish.fields[i];
    if (!field.pipeline.has_functions()) continue;
    batch.fields[i] = in_field(field.key, [&] {
      return field.pipeline.finish(std::move(batch.fields[i]), place(), masks_of(made, i));
    });
    drop_failed_rows();
    progress_->ran_steps(field.name);
  }
  batch.masks = std::move(made.masks);
}

void Pass::lend(Batch& batch, Prefetcher::Batch& made, const Driver& driver) {
  // A leaf that is recycled holds its memory for one batch longer, and a large one has nothing to gain.
  constexpr std::int64_t kLargestLeaf = std::int64_t{1} << 20;
  recycler_.lend(std::move(made.spare), batch.fields, batch.rows, [&](std::size_t field, Leaf& leaf) {
    const bool suits = reader_.can_refill(field) && !batch.finish.fields[field].pipeline.has_functions() &&
                       leaf.tensor().numel() > 0 && leaf.tensor().nbytes() <= kLargestLeaf;
    return suits ? driver.keep(leaf) : IsUntouched();
  });
}

void Pass::send_next_ahead(const Driver& driver) {
  const std::shared_ptr<Consignment> next = prefetcher_ ? prefetcher_->next_consignment() : nullptr;
  try {
    if (next) next->send();
  } catch (const std::exception&) {
    // An error is no fault of the batch that is being handed over, and the next will meet it again.
    if (driver.is_interrupt()) throw;
  }
}

void Pass::fit_window_to(const Prefetcher::Batch& made, std::int64_t rows) {
  std::int64_t nbytes = bytes_of_rows(demand_, rows);
  for (const Leaf& leaf : made.leaves) {
    const Ragged* ragged = ragged_in(leaf);
    const Tensor& values = ragged != nullptr ? ragged->buffer() : leaf.tensor();
    if (values.defined()) nbytes += values.storage()->nbytes();
  }
  if (made.consignment) nbytes += made.consignment->nbytes();
  if (nbytes <= largest_batch_bytes_) return;
  largest_batch_bytes_ = nbytes;
  set_ahead(batches_in_budget(nbytes, window_));
  // Batches that vary fall into several classes of size, each with buffers of its own.
  constexpr std::int64_t kClassesOfSize = 4;
  pool_.make_room_for(std::min(kClassesOfSize * (ahead_ + kBatchesHeld) * nbytes,
                               std::max(kBudgetBytes, kBatchesHeld * nbytes)));
}

void Pass::set_ahead(std::int64_t batches) {
  ahead_ = batches;
  // With fewer batches under way than there are threads, several share the rows of each.
  const std::int64_t under_way = std::max<std::int64_t>(batches - 1, 1);
  threads_per_batch_ = static_cast<int>((num_threads_ + under_way - 1) / under_way);
}

// A forked child has the parent's objects but not its threads. Joining them would hang and their locks may be
// held, so there their owners are leaked.
void Pass::stop_threads() {
  if (std::exchange(fork_generation_, fork_generation()) != fork_generation()) {
    std::ignore = prefetcher_.release();
    std::ignore = read_ahead_.release();
  }
  read_ahead_.reset();
  prefetcher_.reset();
  recycler_.clear();
  released_ = next_;
}

}  // namespace batchtree
