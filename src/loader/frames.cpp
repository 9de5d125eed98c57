#include "loader/frames.h"

#include <algorithm>
#include <numeric>

#include "core/fail.h"
#include "dict/key_messages.h"
#include "dict/nested_keys.h"

namespace batchtree {
namespace {

void keep_first_axis(TensorDict level) {
  if (level.batch_shape().size() > 1) level.set_batch_shape(level.batch_shape().first(1));
  for (const TensorDict::Value& value : level.values()) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) keep_first_axis(*nested);
  }
}

void check_offsets(const FieldOffsets& given) {
  if (given.offsets.empty() || std::ssize(given.offsets) > Frames::kMost) {
    fail<ArgumentError>("expected 1 to {} offsets for field {} but got {}", Frames::kMost,
                        to_string(given.key), given.offsets.size());
  }
  for (const std::int64_t offset : given.offsets) {
    if (offset < -Frames::kFarthest || offset > Frames::kFarthest)
      fail<ArgumentError>("offset {} of field {} is beyond 2^61", offset, to_string(given.key));
  }
}

}  // namespace

Frames::Frames(const Part& part, std::span<const FieldOffsets> given, bool pads)
    : structure(part.structure.copy()) {
  keep_first_axis(structure);
  for (const FieldOffsets& each : given) {
    check_offsets(each);
    offsets.insert(offsets.end(), each.offsets.begin(), each.offsets.end());
  }
  std::ranges::sort(offsets);
  offsets.erase(std::ranges::unique(offsets).begin(), offsets.end());
  const auto place_of = [&](std::int64_t offset) {
    return std::ranges::lower_bound(offsets, offset) - offsets.begin();
  };
  fields.assign(part.keys.size(), {{place_of(0)}});

  for (const auto& [key, own] : given) {
    std::vector<std::int64_t> places(own.size());
    std::ranges::transform(own, places.begin(), place_of);
    Field* first = nullptr;
    for (std::size_t i = 0; i < fields.size(); ++i) {
      if (key.parts().empty() || !lies_under(part.keys[i], key)) continue;
      if (fields[i].has_axis) fail<ArgumentError>("field {} is given offsets twice", to_string(part.keys[i]));
      fields[i] = {places, true};
      if (first == nullptr) first = &fields[i];
    }
    if (first == nullptr)
      fail<MissingKeyError>("there is no field {}; the fields are {}", to_string(key), first_keys(part.keys));
    if (!pads) continue;
    const Key mask = key.parent().child(key.parts().back() + "_is_pad");
    if (structure.contains(mask)) fail<ArgumentError>("the mask's key {} is taken", to_string(mask));
    first->mask = mask;
  }
}

Frames Frames::padded(const Part& part, std::int64_t length) {
  if (length > kMost) fail<ArgumentError>("expected a length of at most {} to pad but got {}", kMost, length);
  std::vector<std::int64_t> all(length);
  std::iota(all.begin(), all.end(), 0);
  std::vector<FieldOffsets> given;
  given.reserve(part.keys.size());
  for (const Key& key : part.keys) given.push_back({key, all});
  return {part, given, true};
}

}  // namespace batchtree
