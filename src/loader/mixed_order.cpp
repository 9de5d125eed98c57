#include <algorithm>
#include <array>
#include <map>
#include <mutex>
#include <utility>

#include "core/fail.h"
#include "core/process.h"
#include "loader/mixing.h"

namespace batchtree {
namespace {

/// How a mixture goes through its sources.
struct Rounds {
  std::shared_ptr<const Mixing> mixing;
  bool shuffles;
  /// There is one sampler for each source.
  std::vector<std::shared_ptr<const Sampler>> samplers{};
};

/// One epoch of a mixture. A source's rows are an endless sequence of rounds, each an order of them all.
class MixedOrder {
 public:
  MixedOrder(Rounds rounds, std::uint64_t seed, std::int64_t epoch)
      : mixing_(std::move(rounds.mixing)),
        samplers_(std::move(rounds.samplers)),
        seeds_(RandomKey(seed).named("sources")),
        jitter_(rounds.shuffles ? std::optional(order_key(seed, epoch)) : std::nullopt),
        epoch_(epoch),
        rounds_(samplers_.size()) {}

  void read(std::int64_t first, std::span<std::int64_t> out) const {
    // A source's turns in a stretch of the epoch are consecutive.
    struct Turns {
      std::int64_t first;
      std::vector<std::int64_t*> indices{};
    };
    std::map<std::int64_t, Turns> by_member;
    for (std::int64_t& index : out) {
      const auto [member, turn] = mixing_->turn_at(first++, jitter_);
      by_member.try_emplace(member, Turns{turn}).first->second.indices.push_back(&index);
    }
    std::vector<std::int64_t> rows;
    for (const auto& [member, turns] : by_member) {
      rows.resize(turns.indices.size());
      read_source(member, static_cast<__uint128_t>(epoch_) * mixing_->count(member) + turns.first, rows);
      for (std::size_t i = 0; i < rows.size(); ++i) *turns.indices[i] = mixing_->drawn({member, rows[i]});
    }
  }

 private:
  struct Round {
    std::int64_t number;
    Sampler::Order order;
  };

  /// The rows that a source gives once it has given `taken`.
  void read_source(std::int64_t member, __uint128_t taken, std::span<std::int64_t> out) const {
    const std::int64_t rows = mixing_->members()[member].rows;
    while (!out.empty()) {
      const auto place = static_cast<std::int64_t>(taken % rows);
      const std::span<std::int64_t> run = out.first(std::min<std::int64_t>(std::ssize(out), rows - place));
      // The round's number wraps, but no training gets that far.
      order_of(member, static_cast<std::int64_t>(taken / rows % Mixing::kFirstDrawn))->order(place, run);
      taken += run.size();
      out = out.subspan(run.size());
    }
  }

  std::shared_ptr<const Round> order_of(std::int64_t member, std::int64_t round) const {
    // Threads that are on either side of a round's end use different places.
    std::shared_ptr<const Round>& kept = rounds_[member][round % 2];
    std::unique_lock lock(fork_safe_mutex());
    std::shared_ptr<const Round> found = kept;
    lock.unlock();
    if (found && found->number == round) return found;
    const std::int64_t rows = mixing_->members()[member].rows;
    auto made = std::make_shared<const Round>(
        Round{round, samplers_[member]->epoch_order(rows, seeds_.at(member).bits(), round)});
    lock.lock();
    // The old round moves to `found`, so that it is freed after the lock is released.
    found = std::exchange(kept, made);
    lock.unlock();
    return made;
  }

  std::shared_ptr<const Mixing> mixing_;
  std::vector<std::shared_ptr<const Sampler>> samplers_;
  RandomKey seeds_;
  std::optional<RandomKey> jitter_;
  std::int64_t epoch_;
  /// The latest two rounds of each source, guarded by `fork_safe_mutex()`.
  mutable std::vector<std::array<std::shared_ptr<const Round>, 2>> rounds_;
};

class MixedSampler final : public Sampler {
 public:
  MixedSampler(std::string name, Rounds rounds) : name_(std::move(name)), rounds_(std::move(rounds)) {}

  std::string name() const override { return name_; }
  std::int64_t count(std::int64_t /*rows*/) const override { return rounds_.mixing->size(); }
  Order order(std::int64_t rows, RandomKey key) const override { return epoch_order(rows, key.bits(), 0); }
  Order epoch_order(std::int64_t /*rows*/, std::uint64_t seed, std::int64_t epoch) const override {
    return std::bind_front(&MixedOrder::read, std::make_shared<const MixedOrder>(rounds_, seed, epoch));
  }

 private:
  std::string name_;
  Rounds rounds_;
};

}  // namespace

std::shared_ptr<const Sampler> mixed_sampler(const std::shared_ptr<const Mixing>& mixing,
                                             const std::shared_ptr<const Sampler>& sampler) {
  if (!mixing || !sampler->is_permutation()) return sampler;
  Rounds rounds{mixing, sampler->name() != samplers::sequential()->name()};
  for (const Mixing::Member& member : mixing->members())
    rounds.samplers.push_back(mixed_sampler(member.inner, sampler));
  return std::make_shared<MixedSampler>(sampler->name(), std::move(rounds));
}

std::shared_ptr<const Sampler> mixed_by_chunks(const DataView& mixture) {
  const Source whole(mixture);
  Rounds rounds{whole.mixing, true};
  RandomKey layout;
  for (const DataView& view : *whole.mixed) {
    const Source source(view);
    rounds.samplers.push_back(
        source.rests_on_chunks()
            ? samplers::by_chunks(view)
            : mixed_sampler(source.mixing, samplers::blocks(samplers::block_options(view))));
    layout = layout.named(rounds.samplers.back()->name());
  }
  return std::make_shared<MixedSampler>(
      fmt::format("the chunks of each source ({:08x})", layout.bits() >> 32), std::move(rounds));
}

bool gives_drawn_indices(const Sampler& sampler) {
  return dynamic_cast<const MixedSampler*>(&sampler) != nullptr;
}

}  // namespace batchtree
