#include "batchtree/transforms/auto_augment.h"

#include <cmath>
#include <numbers>
#include <utility>

#include "core/fail.h"
#include "transforms/augment_policies.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"
#include "transforms/recolor.h"
#include "transforms/warp.h"

namespace batchtree::transforms {
namespace {

using augment::Move;

// The number of ops is limited because each nests a call in a row's work.
constexpr std::int64_t kMostAugmentOps = 100;
constexpr std::int64_t kMostMagnitudeBins = std::int64_t{1} << 20;
constexpr std::int64_t kDrawnMoves = static_cast<std::int64_t>(Move::identity) + 1;

/// The strongest magnitude of each change.
struct AugmentRange {
  double shear;
  /// A shift is so many pixels plus this share of the side.
  double pixels, share;
  double degrees, factor, dropped_bits;
};
constexpr AugmentRange kUsualRange{0.3, 0, 150.0 / 331.0, 30, 0.9, 4};
constexpr AugmentRange kWideRange{0.99, 32, 0, 135, 0.99, 6};

struct Magnitude {
  std::int64_t bin, bins;

  /// An element of torch's `linspace`, which works in float32 from the nearer end.
  double between(double first, double last) const {
    const auto start = static_cast<float>(first), end = static_cast<float>(last);
    const float step = (end - start) / static_cast<float>(bins - 1);
    return bin < bins / 2 ? std::fma(step, static_cast<float>(bin), start)
                          : std::fma(-step, static_cast<float>(bins - 1 - bin), end);
  }
};

/// Makes changes to one row.
class Augmenter {
 public:
  Augmenter(LazyRow input, const AugmentRange& range, const Sampling& sampling, const BufferPool* scratch)
      : row(std::move(input)),
        planes_(planes_to_recolor(row.layout, {Recoloring::Kind::invert})),
        range_(range),
        sampling_(sampling),
        scratch_(scratch) {
    if (const std::int64_t given = std::ssize(sampling.fill); given > 1 && given != planes_.channels())
      fail<ShapeError>("fill has {} values for {} channels", given, planes_.channels());
  }

  void make(Move move, Magnitude magnitude, RandomKey sign) {
    using Change = Recoloring::Kind;
    const auto either_way = [&](double most) {
      return (sign.chance(0.5) ? -1 : 1) * magnitude.between(0, most);
    };
    const auto slant = [&] { return std::atan(either_way(range_.shear)) * (180 / std::numbers::pi); };
    const auto shift = [&](std::int64_t side) {
      return std::trunc(either_way(range_.pixels + range_.share * static_cast<double>(side)));
    };
    constexpr std::array<double, 2> kCorner{0, 0};
    switch (move) {
      case Move::shear_x: return warp({.shear = {slant(), 0}, .center = kCorner});
      case Move::shear_y: return warp({.shear = {0, slant()}, .center = kCorner});
      case Move::translate_x: return warp({.translate = {shift(planes_.width()), 0}});
      case Move::translate_y: return warp({.translate = {0, shift(planes_.height())}});
      case Move::rotate:
        row = rotated(row, {.angle = either_way(range_.degrees)}, sampling_, scratch_);
        return;
      case Move::brightness: return change({Change::brightness, 1 + either_way(range_.factor)});
      case Move::saturation: return change({Change::saturation, 1 + either_way(range_.factor)});
      case Move::contrast: return change({Change::contrast, 1 + either_way(range_.factor)});
      case Move::sharpness: return change({Change::sharpness, 1 + either_way(range_.factor)});
      case Move::posterize: {
        const auto bins_per_bit =
            static_cast<float>(static_cast<double>(magnitude.bins - 1) / range_.dropped_bits);
        return change(
            {Change::posterize, std::nearbyint(8 - static_cast<float>(magnitude.bin) / bins_per_bit)});
      }
      case Move::solarize:
        return change(
            {Change::solarize, (row.layout.dtype == DType::uint8 ? 255 : 1) * magnitude.between(1, 0)});
      case Move::autocontrast: return change({Change::autocontrast});
      case Move::equalize: return change({Change::equalize});
      case Move::identity: return;
      case Move::invert: return change({Change::invert});
    }
  }

  LazyRow row;

 private:
  void warp(const Affine& affine) { row = warped(row, affine, sampling_, scratch_); }
  void change(Recoloring how) { row = recolored(row, how, scratch_); }

  Planes planes_;
  const AugmentRange& range_;
  const Sampling& sampling_;
  const BufferPool* scratch_;
};

/// `draw(augmenter, key)` makes a row's changes.
template <class Draw>
Op augment_op(std::string_view name, const AugmentRange& range, const AugmentOptions& options,
              Arithmetic arithmetic, const Draw& draw) {
  const Sampling sampling{options.interpolation, options.fill, arithmetic};
  check_sampling(name, sampling);
  const auto on_row = [=](const LazyRow& input, const RowContext& context) {
    Augmenter augmenter(input, range, sampling, context.scratch);
    draw(augmenter, context.key);
    return std::move(augmenter.row);
  };
  return {.name = name,
          .describe = {},
          .is_random = true,
          .stream = options.stream,
          .reach = Op::Reach::row,
          .on_row = on_row};
}

void check_magnitude_bins(std::string_view op, std::int64_t bins) {
  if (bins < 2 || bins > kMostMagnitudeBins)
    fail<ArgumentError>("{}: expected a num_magnitude_bins from 2 to 2^20 but got {}", op, bins);
}

Move drawn_move(RandomKey key) { return static_cast<Move>(key.below(kDrawnMoves)); }

Op rand_augment_op(const RandAugmentStrength& strength, const AugmentOptions& options,
                   Arithmetic arithmetic = Arithmetic::usual) {
  const Magnitude magnitude{strength.magnitude, strength.num_magnitude_bins};
  check_magnitude_bins("RandAugment", magnitude.bins);
  if (magnitude.bin < 0 || magnitude.bin >= magnitude.bins)
    fail<ArgumentError>("RandAugment: expected a magnitude from 0 to {} but got {}", magnitude.bins - 1,
                        magnitude.bin);
  if (strength.num_ops < 0 || strength.num_ops > kMostAugmentOps)
    fail<ArgumentError>("RandAugment: expected a num_ops from 0 to {} but got {}", kMostAugmentOps,
                        strength.num_ops);
  return augment_op("RandAugment", kUsualRange, options, arithmetic,
                    [=](Augmenter& augmenter, RandomKey key) {
                      for (std::int64_t i = 0; i < strength.num_ops; ++i)
                        augmenter.make(drawn_move(key.at(i).at(0)), magnitude, key.at(i).at(1));
                    });
}

Op trivial_augment_op(std::int64_t bins, const AugmentOptions& options,
                      Arithmetic arithmetic = Arithmetic::usual) {
  check_magnitude_bins("TrivialAugmentWide", bins);
  return augment_op("TrivialAugmentWide", kWideRange, options, arithmetic,
                    [=](Augmenter& augmenter, RandomKey key) {
                      augmenter.make(drawn_move(key.at(0)), {key.at(1).below(bins), bins}, key.at(2));
                    });
}

Op auto_augment_op(AutoAugmentPolicy policy, const AugmentOptions& options,
                   Arithmetic arithmetic = Arithmetic::usual) {
  const augment::Policy* const pairs = policy == AutoAugmentPolicy::imagenet  ? &augment::kImagenetPolicy
                                       : policy == AutoAugmentPolicy::cifar10 ? &augment::kCifar10Policy
                                                                              : &augment::kSvhnPolicy;
  return augment_op("AutoAugment", kUsualRange, options, arithmetic,
                    [=](Augmenter& augmenter, RandomKey key) {
                      const auto take = [&](const augment::PolicyStep& step, RandomKey draws) {
                        if (draws.at(0).below(10) < step.tenths)
                          augmenter.make(step.move, {step.bin, 10}, draws.at(1));
                      };
                      const augment::PolicyPair& pair = (*pairs)[key.at(0).below(std::ssize(*pairs))];
                      take(pair.first, key.at(1));
                      take(pair.second, key.at(2));
                    });
}

AugmentOptions augment_options(const OpArguments& given) {
  return {parse_interpolation(given.text("interpolation")),
          given.has("fill") ? given.reals("fill") : std::vector<double>(), given.stream()};
}

}  // namespace

AutoAugmentPolicy parse_auto_augment_policy(std::string_view text) {
  if (text == "imagenet") return AutoAugmentPolicy::imagenet;
  if (text == "cifar10") return AutoAugmentPolicy::cifar10;
  if (text == "svhn") return AutoAugmentPolicy::svhn;
  fail<ArgumentError>("AutoAugment: policy {:?} is not one of imagenet, cifar10, svhn", text);
}

RandAugment::RandAugment(const RandAugmentStrength& strength, const AugmentOptions& options)
    : Transform(step_of(rand_augment_op(strength, options))) {}

TrivialAugmentWide::TrivialAugmentWide(std::int64_t num_magnitude_bins, const AugmentOptions& options)
    : Transform(step_of(trivial_augment_op(num_magnitude_bins, options))) {}

AutoAugment::AutoAugment(AutoAugmentPolicy policy, const AugmentOptions& options)
    : Transform(step_of(auto_augment_op(policy, options))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::augment_op_makers() {
  using namespace transforms;
  return {
      {"RandAugment",
       [](const OpArguments& given) -> Transform {
         const RandAugmentStrength strength{given.integer("num_ops"), given.integer("magnitude"),
                                            given.integer("num_magnitude_bins")};
         return Transform(step_of(rand_augment_op(strength, augment_options(given), arithmetic_of(given))));
       }},
      {"TrivialAugmentWide",
       [](const OpArguments& given) -> Transform {
         const std::int64_t bins = given.integer("num_magnitude_bins");
         return Transform(step_of(trivial_augment_op(bins, augment_options(given), arithmetic_of(given))));
       }},
      {"AutoAugment",
       [](const OpArguments& given) -> Transform {
         const AutoAugmentPolicy policy = parse_auto_augment_policy(given.text("policy"));
         return Transform(step_of(auto_augment_op(policy, augment_options(given), arithmetic_of(given))));
       }},
  };
}
