#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/transforms/image_ops.h"

/// torchvision's policies of augmentation, with its changes, magnitudes and signs. Each row draws its own.
/// They take 1 or 3 channels: uint8, treated as torchvision treats a PIL image, or floats from 0 to 1.
namespace batchtree::transforms {

struct AugmentOptions {
  Interpolation interpolation = Interpolation::nearest;
  /// For what a shear, a shift or a turn uncovers: one value, one for each channel, or none for zeros.
  std::vector<double> fill{};
  std::string stream{};
};

struct RandAugmentStrength {
  std::int64_t num_ops = 2;
  /// Which of the bins, counting from 0.
  std::int64_t magnitude = 9;
  std::int64_t num_magnitude_bins = 31;
};

/// Makes `num_ops` changes, each drawn from 14 kinds, all at one magnitude.
struct RandAugment : Transform {
  explicit RandAugment(const RandAugmentStrength& strength = {}, const AugmentOptions& options = {});
};

/// Makes one of those changes, at a random magnitude from a wider range.
struct TrivialAugmentWide : Transform {
  explicit TrivialAugmentWide(std::int64_t num_magnitude_bins = 31, const AugmentOptions& options = {});
};

enum class AutoAugmentPolicy : std::uint8_t { imagenet, cifar10, svhn };
AutoAugmentPolicy parse_auto_augment_policy(std::string_view text);

/// Makes one of the 25 pairs of changes that were learned on a dataset.
struct AutoAugment : Transform {
  explicit AutoAugment(AutoAugmentPolicy policy = AutoAugmentPolicy::imagenet,
                       const AugmentOptions& options = {});
};

}  // namespace batchtree::transforms
