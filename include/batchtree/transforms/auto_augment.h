#pragma once

#include <cstdint>
#include <string>
#include <string_view>
#include <vector>

#include "batchtree/transforms/image_ops.h"

/// These ops are torchvision's augmentation policies, with the same changes, magnitudes and signs. Each row
/// draws its own changes. The ops take 1 or 3 channels of floats from 0 to 1, or of uint8, which they treat
/// as torchvision treats a PIL image.
namespace batchtree::transforms {

struct AugmentOptions {
  Interpolation interpolation = Interpolation::nearest;
  /// Fills the area that a shear, a shift or a rotation uncovers. It holds one value, one for each channel,
  /// or none for zeros.
  std::vector<double> fill{};
  std::string stream{};
};

struct RandAugmentStrength {
  std::int64_t num_ops = 2;
  /// The index of the magnitude among the bins, counting from 0.
  std::int64_t magnitude = 9;
  std::int64_t num_magnitude_bins = 31;
};

/// Makes `num_ops` changes, each drawn from 14 kinds, all at one magnitude.
struct RandAugment : Transform {
  explicit RandAugment(const RandAugmentStrength& strength = {}, const AugmentOptions& options = {});
};

/// Makes one change of the kinds that `RandAugment` has, at a random magnitude from a wider range.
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
