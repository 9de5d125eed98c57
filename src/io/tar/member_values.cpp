#include "io/tar/member_values.h"

#include <algorithm>
#include <charconv>

#include "batchtree/dict/ragged.h"
#include "io/base/arrays.h"
#include "io/base/strings.h"
#include "io/numpy/npy.h"

namespace batchtree::io {
namespace {

std::int64_t class_in(std::string_view member) {
  constexpr std::string_view kSpaces = " \t\r\n";
  std::string_view digits = member.substr(std::min(member.find_first_not_of(kSpaces), member.size()));
  digits = digits.substr(0, digits.find_last_not_of(kSpaces) + 1);
  if (digits.starts_with('+') && !digits.starts_with("+-")) digits.remove_prefix(1);
  std::int64_t value = 0;
  const auto [end, error] = std::from_chars(digits.data(), digits.data() + digits.size(), value);
  if (error != std::errc() || end != digits.data() + digits.size())
    refuse("expected an integer of 64 bits but got {:?}", member.substr(0, 40));
  return value;
}

Leaf array_members(const ArrayRows& arrays, std::span<const std::string_view> members, std::size_t& current) {
  const DType dtype = arrays.dtype.value_or(DType::uint8);
  const Shape item = arrays.is_ragged ? arrays.shape.from(1) : arrays.shape;
  const Tensor offsets = Tensor::zeros({std::ssize(members) + 1}, DType::int64);
  const std::span<std::int64_t> ends = offsets.values<std::int64_t>();
  std::vector<std::string_view> elements(members.size());
  std::vector<Tensor> rearranged;
  NpyHeaders headers;
  for (current = 0; current < members.size(); ++current) {
    const std::string_view member = members[current];
    ends[current + 1] = ends[current] + (arrays.is_ragged ? 0 : 1);
    if (member.data() == nullptr) continue;
    const NpyArray& array = headers.parse(member, std::ssize(member));
    if (array.dtype != dtype || array.shape.size() != arrays.shape.size() ||
        array.shape.from(arrays.is_ragged ? 1 : 0) != item)
      refuse("it has changed since it was indexed");
    if (arrays.is_ragged) ends[current + 1] += array.shape[0];
    elements[current] = array.is_as_in_memory ? member.substr(array.data_start)
                                              : bytes_of(rearranged.emplace_back(read_npy_array(member)));
  }
  const Tensor values = Tensor::empty(Shape{ends.back()}.followed_by(item), dtype);
  const std::int64_t item_bytes = dense_size(dtype, item);
  for (std::size_t i = 0; i < members.size(); ++i) {
    char* const to = reinterpret_cast<char*>(values.data()) + ends[i] * item_bytes;
    std::fill(std::ranges::copy(elements[i], to).out, to + (ends[i + 1] - ends[i]) * item_bytes, '\0');
  }
  return arrays.is_ragged ? Leaf(Ragged::from_offsets(values, offsets)) : Leaf(values);
}

}  // namespace

Leaf member_values(MemberKind kind, const ArrayRows& arrays, std::span<const std::string_view> members,
                   std::size_t& current) {
  switch (kind) {
    case MemberKind::array: return array_members(arrays, members, current);
    case MemberKind::integer: {
      const Tensor classes = Tensor::empty({std::ssize(members)}, DType::int64);
      const std::span<std::int64_t> values = classes.values<std::int64_t>();
      for (current = 0; current < members.size(); ++current)
        values[current] = members[current].data() == nullptr ? 0 : class_in(members[current]);
      return classes;
    }
    case MemberKind::text:
      for (current = 0; current < members.size(); ++current) {
        if (!is_utf8(members[current])) refuse("it is not UTF-8");
      }
      return Ragged::from_strings(members);
    case MemberKind::bytes: break;
  }
  return Ragged::from_strings(members, Ragged::Content::bytes);
}

}  // namespace batchtree::io
