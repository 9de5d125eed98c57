#include "batchtree/loader/samplers.h"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <utility>
#include <vector>

#include "core/fail.h"
#include "loader/permutation.h"

namespace batchtree::samplers {
namespace {

void check_num_samples(std::string_view sampler, std::int64_t count) {
  if (count < 1) fail<ArgumentError>("{}: expected a positive num_samples but got {}", sampler, count);
}

class Sequential final : public Sampler {
 public:
  std::string name() const override { return "sequential"; }
  bool is_permutation() const override { return true; }
  Order order(std::int64_t /*rows*/, RandomKey /*key*/) const override {
    return [](std::int64_t first, std::span<std::int64_t> out) { std::iota(out.begin(), out.end(), first); };
  }
};

class Shuffled final : public Sampler {
 public:
  std::string name() const override { return "shuffled"; }
  bool is_permutation() const override { return true; }
  Order order(std::int64_t rows, RandomKey key) const override {
    return std::bind_front(&Permutation::read, Permutation(rows, key).tabulated());
  }
};

class WithReplacement final : public Sampler {
 public:
  explicit WithReplacement(std::int64_t count) : count_(count) {
    check_num_samples("WithReplacement", count);
  }

  std::string name() const override { return fmt::format("{} rows with replacement", count_); }
  std::int64_t count(std::int64_t /*rows*/) const override { return count_; }
  Order order(std::int64_t rows, RandomKey key) const override {
    if (rows == 0) fail<ArgumentError>("WithReplacement: the dataset is empty");
    return [=](std::int64_t first, std::span<std::int64_t> out) {
      for (std::int64_t& row : out) row = key.at(first++).below(rows);
    };
  }

 private:
  std::int64_t count_;
};

/// Walker's method: a draw picks a column, and then either the column's own row or its alias.
Sampler::Order alias_order(const std::vector<double>& weights, RandomKey key) {
  struct Column {
    double own_share;
    std::int64_t alias;
  };
  const double mean =
      std::accumulate(weights.begin(), weights.end(), 0.0) / static_cast<double>(weights.size());
  std::vector<Column> columns;
  columns.reserve(weights.size());
  std::vector<std::int64_t> light;
  std::vector<std::int64_t> heavy;
  for (std::int64_t row = 0; row < std::ssize(weights); ++row) {
    columns.push_back({weights[row] / mean, row});
    (columns.back().own_share < 1 ? light : heavy).push_back(row);
  }
  while (!light.empty() && !heavy.empty()) {
    Column& filled = columns[light.back()];
    light.pop_back();
    filled.alias = heavy.back();
    columns[filled.alias].own_share -= 1 - filled.own_share;
    if (columns[filled.alias].own_share < 1) {
      light.push_back(filled.alias);
      heavy.pop_back();
    }
  }
  return [columns = std::move(columns), key](std::int64_t first, std::span<std::int64_t> out) {
    for (std::int64_t& row : out) {
      const RandomKey draw = key.at(first++);
      row = draw.below(std::ssize(columns));
      row = draw.at(0).chance(columns[row].own_share) ? row : columns[row].alias;
    }
  };
}

/// Each row arrives after an exponential time whose rate is its weight, and the first `count` are taken.
Sampler::Order race_order(const std::vector<double>& weights, std::int64_t count, RandomKey key) {
  std::vector<std::pair<double, std::int64_t>> arrivals;
  for (std::int64_t row = 0; row < std::ssize(weights); ++row) {
    if (weights[row] > 0) arrivals.emplace_back(-std::log(1 - key.at(row).uniform()) / weights[row], row);
  }
  if (count > std::ssize(arrivals)) {
    fail<ArgumentError>("Weighted: cannot draw {} rows without replacement from {} with a positive weight",
                        count, arrivals.size());
  }
  std::ranges::nth_element(arrivals, arrivals.begin() + count - 1);
  arrivals.resize(count);
  std::ranges::sort(arrivals);
  return [arrivals = std::move(arrivals)](std::int64_t first, std::span<std::int64_t> out) {
    for (std::int64_t& row : out) row = arrivals[first++].second;
  };
}

class Weighted final : public Sampler {
 public:
  Weighted(Tensor weights, const WeightedOptions& options)
      : weights_(std::move(weights)),
        count_(options.num_samples.value_or(weights_.numel())),
        replaces_(options.replacement) {
    if (weights_.rank() != 1 || weights_.numel() == 0) {
      fail<ShapeError>("Weighted: expected a weight for each row but got shape {}",
                       to_string(weights_.shape()));
    }
    if (!is_real(weights_.dtype())) {
      fail<DTypeError>("Weighted: expected real weights but got {}", batchtree::name(weights_.dtype()));
    }
    check_num_samples("Weighted", count_);
  }

  std::string name() const override {
    return fmt::format("{} weighted rows {} replacement", count_, replaces_ ? "with" : "without");
  }
  std::int64_t count(std::int64_t /*rows*/) const override { return count_; }
  Order order(std::int64_t rows, RandomKey key) const override {
    if (rows != weights_.numel())
      fail<ShapeError>("Weighted: got {} weights for {} rows", weights_.numel(), rows);
    return replaces_ ? alias_order(scaled_weights(), key) : race_order(scaled_weights(), count_, key);
  }

 private:
  // Scales the weights so that the largest is 1, which keeps their sum finite.
  std::vector<double> scaled_weights() const {
    const Tensor plain = weights_.to(Device()).to(DType::float64).contiguous();
    const std::span<const double> given = plain.values<const double>();
    for (const double& weight : given) {
      if (!std::isfinite(weight) || weight < 0) {
        fail<ArgumentError>("Weighted: weights[{}] is {}; expected a finite number of 0 or more",
                            &weight - given.data(), weight);
      }
    }
    const double largest = std::ranges::max(given);
    if (largest == 0) fail<ArgumentError>("Weighted: every weight is 0");
    std::vector<double> weights(given.size());
    std::ranges::transform(given, weights.begin(), [=](double weight) { return weight / largest; });
    return weights;
  }

  Tensor weights_;
  std::int64_t count_;
  bool replaces_;
};

}  // namespace

std::shared_ptr<const Sampler> sequential() { return std::make_shared<Sequential>(); }

std::shared_ptr<const Sampler> shuffled() { return std::make_shared<Shuffled>(); }

std::shared_ptr<const Sampler> with_replacement(std::int64_t num_samples) {
  return std::make_shared<WithReplacement>(num_samples);
}

std::shared_ptr<const Sampler> weighted(const Tensor& weights, const WeightedOptions& options) {
  return std::make_shared<Weighted>(weights, options);
}

}  // namespace batchtree::samplers
