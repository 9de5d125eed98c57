#include "batchtree/core/random.h"

#include <random>

namespace batchtree {

std::uint64_t fresh_seed() {
  std::random_device device;
  return std::uniform_int_distribution<std::uint64_t>()(device);
}

}  // namespace batchtree
