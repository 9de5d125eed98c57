#include "dict/time_kinds.h"

#include "core/fail.h"

namespace batchtree {
namespace {

// The range of time kinds stays clear of the kinds that the bindings and `Ragged` use.
constexpr std::size_t kFirstTimeKind = 64;
// Each unit has two kinds: a point in time and a duration.
constexpr std::size_t kTimeKinds = 2 * kTimeUnits.size();

std::string numbered_time(std::size_t number) {
  return fmt::format("{}8[{}]", number % 2 == 0 ? 'M' : 'm', kTimeUnits[number / 2]);
}

}  // namespace

std::uint8_t time_kind(std::string_view name) {
  for (std::size_t number = 0; number < kTimeKinds; ++number) {
    if (numbered_time(number) == name) return static_cast<std::uint8_t>(kFirstTimeKind + number);
  }
  fail<DTypeError>("a dataset holds times of a plain unit, such as M8[s], but not {}", name);
}

bool is_time_kind(std::uint8_t kind) noexcept {
  return kind >= kFirstTimeKind && kind < kFirstTimeKind + kTimeKinds;
}

std::optional<std::string> time_name(const Leaf& leaf) {
  if (!is_time_kind(leaf.origin().kind) || leaf.dtype() != DType::int64) return std::nullopt;
  return numbered_time(leaf.origin().kind - kFirstTimeKind);
}

void check_same_time(const Leaf& wanted, const Leaf& given) {
  const std::optional<std::string> first = time_name(wanted), second = time_name(given);
  if (first != second)
    fail<DTypeError>("expected {} but got {}", first.value_or("no times"), second.value_or("no times"));
}

}  // namespace batchtree
