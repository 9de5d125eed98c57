#include "replay/sample_reader.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>

#include "batchtree/core/threads.h"
#include "core/fail.h"
#include "core/host.h"
#include "dict/key_messages.h"
#include "dict/nested_keys.h"
#include "loader/field_transforms.h"
#include "tensor/dispatch.h"

namespace batchtree {
namespace {

/// The field at `key`, or those of the nested dict there.
std::vector<std::size_t> fields_under(const Key& key, const StepLayout& layout, std::string_view option) {
  std::vector<std::size_t> found;
  for (std::size_t i = 0; i < layout.keys.size() && !key.parts().empty(); ++i) {
    if (lies_under(layout.keys[i], key)) found.push_back(i);
  }
  if (found.empty()) {
    fail<MissingKeyError>("{}: there is no field {}; the fields are {}", option, to_string(key),
                          first_keys(layout.keys));
  }
  return found;
}

std::size_t reward_field(const NStep& n_step, const StepLayout& layout) {
  if (n_step.steps < 1 || !(n_step.gamma >= 0 && n_step.gamma <= 1)) {
    fail<ArgumentError>("n_step: expected at least 1 step and a gamma from 0 to 1 but got {} and {}",
                        n_step.steps, n_step.gamma);
  }
  const std::size_t field = fields_under(n_step.reward, layout, "n_step").front();
  if (layout.keys[field] != n_step.reward || !is_real(layout.fields[field].dtype))
    fail<DTypeError>("n_step: expected the reward {} to be a field of real numbers",
                     to_string(n_step.reward));
  return field;
}

DType dtype_of_sums(DType rewards) { return rewards == DType::float64 ? rewards : DType::float32; }

/// Splits the axis of time into the last two of `leading`. No format has names for both.
Leaf with_two_time_axes(const Leaf& windows, const Shape& leading, const Transform& transform) {
  const auto is_op = [](const Transform::Step& step) { return step.index() == 0; };
  if (windows.guest() == nullptr && windows.tensor().format() != Format::unspecified &&
      !std::ranges::is_partitioned(transform.steps(), is_op)) {
    fail<ArgumentError>("slices with offsets lose their format at a function, so put the ops before it");
  }
  return windows.reshape(leading.followed_by(windows.shape().from(2)));
}

Prefetcher::Batch batch_for(const Gather& gather) {
  Prefetcher::Batch made;
  if (gather.finish().has_masks) made.masks.resize(gather.finish().fields.size());
  return made;
}

}  // namespace

SampleReader::SampleReader(std::shared_ptr<StepStore> store, const SampleOptions& options,
                           std::optional<std::uint8_t> kind)
    : store_(std::move(store)),
      layout_(store_->layout()),
      length_(options.length.value_or(0)),
      n_step_(options.n_step),
      destination_{options.device, kind},
      wants_episodes_(options.n_step || !options.offsets.empty()) {
  if (options.length && length_ < 1)
    fail<ArgumentError>("expected a length of at least 1 but got {}", length_);
  if (layout_ == nullptr) fail<ArgumentError>("the buffer is empty");
  if (layout_->lacks_ends && (wants_episodes_ || length_ > 0)) {
    fail<MissingKeyError>(
        "the steps have no field \"done\" to tell their episodes by; give the buffer the ends that they "
        "have, or none if episodes never end");
  }
  if ((wants_episodes_ || length_ > 0) && store_->options().ends == ReplayOptions().ends &&
      std::ranges::count(layout_->keys, Key{"next", "done"}) > 0) {
    warn(R"(episodes end at "done", but the steps also have ("next", "done"), which is where TorchRL marks )"
         "an end; if so, give the buffer that key as its ends");
  }
  if (n_step_) reward_ = reward_field(*n_step_, *layout_);
  transforms_ = transforms_by_field(layout_->keys, options.transforms);
  for (std::size_t i = 0; i < transforms_.size(); ++i) finish_.add(layout_->keys[i], transforms_[i], i);
  plan_takes(options);
  delivers_ = !reward_;
  for (Take& take : takes_) {
    TensorDict columns(Shape{store_->capacity()});
    std::vector<Transform> transforms;
    for (const std::size_t field : take.fields) {
      columns.set(layout_->keys[field], store_->column(field));
      transforms.push_back(take.is_copied ? Transform() : transforms_[field]);
    }
    take.gather = std::make_unique<Gather>(Source(Part(columns)), transforms,
                                           take.is_copied ? Destination() : destination_, take.fields);
    delivers_ = delivers_ && !take.is_copied && take.gather->delivers();
    step_bytes_ +=
        take.gather->demand(0).row_bytes * static_cast<double>(std::max<std::size_t>(take.offsets.size(), 1));
  }
}

void SampleReader::plan_takes(const SampleOptions& options) {
  const std::size_t count = layout_->fields.size();
  std::vector<std::vector<std::int64_t>> offsets(count);
  for (const auto& [key, distances] : options.offsets) {
    if (distances.empty()) fail<ArgumentError>("offsets: field {} has none", to_string(key));
    for (const std::size_t field : fields_under(key, *layout_, "offsets")) {
      if (!offsets[field].empty() || field == reward_) {
        fail<ArgumentError>("offsets: field {} is {}", to_string(layout_->keys[field]),
                            field == reward_ ? "the reward that n_step sums" : "given twice");
      }
      offsets[field] = distances;
    }
  }
  std::vector<bool> is_from_final(count);
  for (const Key& key : n_step_ ? n_step_->last : std::vector<Key>()) {
    for (const std::size_t field : fields_under(key, *layout_, "n_step: last")) is_from_final[field] = true;
  }
  for (std::size_t field = 0; field < count; ++field) {
    if (field == reward_) continue;
    const bool is_copied =
        length_ > 0 || !offsets[field].empty() || finish_.fields[field].pipeline.leads_by_row();
    auto take = std::ranges::find_if(takes_, [&](const Take& other) {
      return other.is_from_final == is_from_final[field] && other.offsets == offsets[field] &&
             other.is_copied == is_copied;
    });
    if (take == takes_.end())
      take = takes_.insert(take, Take{is_from_final[field], offsets[field], is_copied});
    take->fields.push_back(field);
  }
}

std::vector<std::int64_t> SampleReader::slots_of(const Take& take, const Drawn& drawn) const {
  if (!take.is_from_final && take.offsets.empty()) return drawn.slots;
  const std::vector<std::int64_t> itself{0};
  const std::vector<std::int64_t>& offsets = take.offsets.empty() ? itself : take.offsets;
  std::vector<std::int64_t> slots(element_count({std::ssize(drawn.slots), std::ssize(offsets)}));
  auto next = slots.begin();
  for (std::size_t i = 0; i < drawn.slots.size(); ++i) {
    const Episode& episode = drawn.episodes[i];
    const std::int64_t from = take.is_from_final ? steps_summed(episode) - 1 : 0;
    for (const std::int64_t offset : offsets)
      *next++ = store_->slot_at(drawn.slots[i], episode.at(from, offset));
  }
  return slots;
}

Tensor SampleReader::returns_of(const Drawn& drawn) const {
  // The rewards are read in pieces, since a sum may run over a whole long episode.
  constexpr std::size_t kTogether = 4096;
  const Tensor column = store_->column(*reward_).tensor();
  const Shape shape = column.shape().from(1);
  const std::int64_t width = element_count(shape);
  const Tensor sums = Tensor::zeros(Shape{std::ssize(drawn.slots)}.followed_by(shape), DType::float64);
  const std::span<double> totals = sums.values<double>();
  std::vector<std::int64_t> slots, rows;
  std::vector<double> factors;
  const auto add_up = [&] {
    const Tensor piece =
        gather_rows(column, rows_of(column, slots), 1, {std::ssize(slots)}).to(DType::float64);
    const std::span<const double> rewards = piece.values<const double>();
    for (std::int64_t i = 0; i < std::ssize(slots); ++i) {
      for (std::int64_t j = 0; j < width; ++j)
        totals[rows[i] * width + j] += factors[i] * rewards[i * width + j];
    }
    slots.clear();
    rows.clear();
    factors.clear();
  };
  for (std::int64_t row = 0; row < std::ssize(drawn.slots); ++row) {
    double factor = 1;
    for (std::int64_t distance = 0; distance < steps_summed(drawn.episodes[row]); ++distance) {
      slots.push_back(store_->slot_at(drawn.slots[row], distance));
      rows.push_back(row);
      factors.push_back(std::exchange(factor, factor * n_step_->gamma));
      if (slots.size() == kTogether) add_up();
    }
  }
  if (!slots.empty()) add_up();
  return sums.to(dtype_of_sums(column.dtype()));
}

Leaf SampleReader::lead_copy(std::size_t field, const Leaf& copy, std::int64_t frames,
                             const Shape& batch_shape, Draws draws, std::vector<Leaf>& masks) const {
  const Shape leading = frames > 0 ? batch_shape.followed_by({frames}) : batch_shape;
  const Shape& own = layout_->fields[field].shape;
  if (transforms_[field].steps().empty())
    return leading.size() == 1 ? copy : copy.derived(copy.tensor().reshape(leading.followed_by(own)));

  // The loader's own windows tell the ops which axis is time. A slice's steps and their frames share that one
  // axis.
  const std::int64_t rows = leading[0], window = element_count(leading.from(1));
  TensorDict stacked(Shape{rows * window});
  stacked.set(layout_->keys[field], copy);
  const DataView view = leading.size() > 1 ? windows(stacked, window, {.stride = window}) : stacked;
  const Gather gather(Source(view), {&transforms_[field], 1}, destination_, {&field, 1});
  Turn turn{.rows = std::vector<std::int64_t>(rows)};
  std::iota(turn.rows.begin(), turn.rows.end(), 0);
  const Workplace place{draws, store_->pool(), get_num_threads()};
  Prefetcher::Batch made = batch_for(gather);
  outside_host([&] { gather.read(turn, place, made); });
  std::vector<Leaf> leaves = gather.receive(turn, rows, place, made);
  if (!made.masks.empty()) masks = std::move(made.masks[0]);
  if (leading.size() < 3) return std::move(leaves[0]);
  return in_field(layout_->keys[field],
                  [&] { return with_two_time_axes(leaves[0], leading, transforms_[field]); });
}

SampleReader::Sample SampleReader::read(std::int64_t rows, std::optional<double> beta, bool with_info) const {
  constexpr double kBatchesHeld = 4, kMostHeld = 0x1p40;
  if (rows < 1) fail<ArgumentError>("expected a batch size of at least 1 but got {}", rows);
  if (beta && !(*beta >= 0 && std::isfinite(*beta)))
    fail<ArgumentError>("expected a finite beta of at least 0 but got {}", *beta);
  if (beta && length_ > 0 && store_->options().alpha)
    fail<ArgumentError>("slices are drawn uniformly and not by priority, so they take no beta");
  Sample sample{length_ > 0 ? Shape{rows, length_} : Shape{rows}};
  const double nbytes = step_bytes_ * static_cast<double>(element_count(sample.batch_shape));
  const BufferPool& pool = store_->pool();
  pool.make_room_for(static_cast<std::int64_t>(std::min(kBatchesHeld * nbytes, kMostHeld)));

  // All the ops draw from one key, so that fields with the same `stream` are changed alike.
  const auto place_of = [&](const Drawn& steps) { return Workplace{{steps.key.at(1)}, pool}; };
  std::vector<std::pair<Turn, Prefetcher::Batch>> made(takes_.size());
  Tensor returns;
  const StepStore::Request request{rows, length_, wants_episodes_, with_info, nbytes};
  const Drawn drawn = store_->draw(request, [&](const Drawn& steps) {
    for (std::size_t i = 0; i < takes_.size(); ++i) {
      auto& [turn, batch] = made[i];
      turn.rows = slots_of(takes_[i], steps);
      batch = batch_for(*takes_[i].gather);
      takes_[i].gather->read(turn, place_of(steps), batch);
    }
    if (reward_) returns = returns_of(steps);
  });

  sample.fields.resize(layout_->fields.size());
  const auto finish = [&](std::size_t field, Leaf&& leaf, bool is_copied, std::int64_t frames,
                          std::vector<Leaf> masks) {
    const Finish::Field& own = finish_.fields[field];
    if (is_copied) leaf = lead_copy(field, leaf, frames, sample.batch_shape, place_of(drawn).draws, masks);
    if (own.pipeline.has_functions()) {
      leaf = in_field(own.key, [&] { return own.pipeline.finish(std::move(leaf), place_of(drawn), masks); });
    }
    sample.fields[field] = std::move(leaf);
    for (std::size_t i = 0; i < masks.size(); ++i) sample.masks.emplace_back(own.mask_keys[i], masks[i]);
  };
  for (std::size_t i = 0; i < takes_.size(); ++i) {
    const Take& take = takes_[i];
    auto& [turn, batch] = made[i];
    std::vector<Leaf> leaves = take.gather->receive(turn, turn.size(), place_of(drawn), batch);
    for (std::size_t j = 0; j < leaves.size(); ++j)
      finish(take.fields[j], std::move(leaves[j]), take.is_copied, std::ssize(take.offsets),
             masks_of(batch, j));
  }
  if (reward_) finish(*reward_, Leaf(returns, {.kind = layout_->fields[*reward_].kind}), true, 0, {});
  if (with_info) add_info(drawn, beta.value_or(1), sample);
  return sample;
}

void SampleReader::add_info(const Drawn& drawn, double beta, Sample& sample) const {
  const auto fresh = [&](DType dtype) {
    return tensor_over(backend_for({}).allocate(std::ssize(drawn.steps) * item_size(dtype), 0),
                       sample.batch_shape, dtype);
  };
  sample.index = fresh(DType::int64);
  std::ranges::copy(drawn.steps, sample.index.values<std::int64_t>().begin());
  sample.weight = fresh(DType::float32);
  const std::span<float> weights = sample.weight.values<float>();
  if (drawn.rarities.empty()) std::ranges::fill(weights, 1.0F);
  std::ranges::transform(drawn.rarities, weights.begin(), [beta](double rarity) {
    // The power takes half the time in float32, but tiny values need float64's range.
    return rarity > 1e-30 ? std::pow(static_cast<float>(rarity), static_cast<float>(beta))
                          : static_cast<float>(std::pow(rarity, beta));
  });
  if (!reward_) return;
  const Tensor discounts = fresh(DType::float64);
  std::ranges::transform(drawn.episodes, discounts.values<double>().begin(), [&](const Episode& episode) {
    return std::pow(n_step_->gamma, static_cast<double>(steps_summed(episode)));
  });
  sample.discount = discounts.to(dtype_of_sums(layout_->fields[*reward_].dtype));
}

TensorDict SampleReader::assemble(Sample& sample) const {
  TensorDict batch = layout_->assemble(std::move(sample.fields), sample.batch_shape);
  for (auto& [key, mask] : sample.masks) batch.set(key, std::move(mask));
  return batch;
}

}  // namespace batchtree
