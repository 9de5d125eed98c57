#include "transforms/op_makers.h"

#include <variant>

#include "core/fail.h"

namespace batchtree {
namespace {

constexpr std::array kOpFamilies{
    affine_op_makers,        //
    augment_op_makers,       //
    blur_op_makers,          //
    choosing_op_makers,      //
    color_jitter_op_makers,  //
    color_op_makers,         //
    conversion_op_makers,    //
    decode_op_makers,        //
    format_op_makers,        //
    padding_op_makers,       //
    resize_op_makers,        //
    spatial_op_makers,       //
    token_op_makers,         //
    value_op_makers,         //
};

double real_argument(const transforms::Number& number) {
  return std::visit([](auto value) { return static_cast<double>(value); }, number.value);
}

std::int64_t integer_argument(const transforms::Number& number, OpArguments::Name name) {
  if (const auto* integer = std::get_if<std::int64_t>(&number.value)) return *integer;
  fail<DTypeError>("expected an integer for {} but got {}", name, real_argument(number));
}

}  // namespace

transforms::Number OpArguments::number(Name name) const {
  const std::vector<transforms::Number> all = numbers(name);
  if (all.size() != 1) fail<DTypeError>("expected one number for {} but got {}", name, all.size());
  return all[0];
}

double OpArguments::real(Name name) const { return real_argument(number(name)); }

std::int64_t OpArguments::integer(Name name) const { return integer_argument(number(name), name); }

std::optional<std::int64_t> OpArguments::optional_integer(Name name) const {
  return has(name) ? std::optional(integer(name)) : std::nullopt;
}

std::vector<double> OpArguments::reals(Name name) const {
  std::vector<double> all;
  for (const transforms::Number& each : numbers(name)) all.push_back(real_argument(each));
  return all;
}

std::vector<std::int64_t> OpArguments::integers(Name name) const {
  std::vector<std::int64_t> all;
  for (const transforms::Number& each : numbers(name)) all.push_back(integer_argument(each, name));
  return all;
}

std::array<double, 2> OpArguments::bounds(Name name) const {
  const std::vector<double> pair = reals(name);
  if (pair.size() != 2) fail<DTypeError>("expected two numbers for {} but got {}", name, pair.size());
  return {pair[0], pair[1]};
}

transforms::Size OpArguments::size(Name name) const {
  const std::vector<std::int64_t> sides = integers(name);
  if (sides.empty() || sides.size() > 2)
    fail<ArgumentError>("expected a {} of 1 or 2 numbers but got {}", name, sides.size());
  return {sides.front(), sides.back()};
}

transforms::Padding OpArguments::padding(Name name) const {
  const std::vector<std::int64_t> sides = integers(name);
  if (sides.size() == 4) return {sides[0], sides[1], sides[2], sides[3]};
  if (sides.empty() || sides.size() > 2)
    fail<ArgumentError>("expected a {} of 1, 2 or 4 numbers but got {}", name, sides.size());
  return {sides.front(), sides.back()};
}

Transform make_op(std::string_view name, const OpArguments& given) {
  for (const auto& family : kOpFamilies) {
    for (const OpMaker& maker : family()) {
      if (maker.name == name) return maker.make(given);
    }
  }
  fail<ArgumentError>("there is no op named {:?}", name);
}

}  // namespace batchtree
