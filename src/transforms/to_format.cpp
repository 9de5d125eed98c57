#include "batchtree/transforms/ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

// The letters that `format` gives the axes of a row.
std::string row_letters(Format format, const Planner& planner) {
  std::string letters(axis_letters(format));
  const bool is_of_a_batch = planner.batched() || std::ssize(letters) > planner.shape().size();
  if (is_of_a_batch && letters.front() == 'n') letters.erase(0, 1);
  if (planner.batched() && letters.find('n') != std::string::npos) {
    fail<ShapeError>("a batch keeps its rows on the first axis, so it cannot be in format {}", name(format));
  }
  if (std::ssize(letters) != planner.shape().size()) {
    fail<ShapeError>("format {} does not fit shape {}", name(format), planner.describe_shape());
  }
  return letters;
}

Op to_format_op(Format format, Format source) {
  check_not_wildcard(format);
  check_not_wildcard(source);
  if (format == Format::unspecified) fail<ArgumentError>("ToFormat: \"default\" names no order of axes");
  const auto describe = [=](Planner& planner) {
    const std::string to = row_letters(format, planner);
    const std::string from = source == Format::unspecified ? planner.letters() : row_letters(source, planner);
    if (from.empty()) fail<ArgumentError>("the data has no format; say which it is in with source=");
    if (!planner.letters().empty() && from != planner.letters()) {
      fail<ArgumentError>("source is {} but the data is in format {}", name(source), name(planner.format()));
    }
    planner.reorder(axis_order(from, to), to);
  };
  return {.name = "ToFormat", .describe = describe, .reach = Op::Reach::row};
}

}  // namespace

ToFormat::ToFormat(Format format, const ToFormatOptions& options)
    : Transform(step_of(to_format_op(format, options.source))) {}

}  // namespace batchtree::transforms

std::vector<batchtree::OpMaker> batchtree::format_op_makers() {
  using namespace transforms;
  return {
      {"ToFormat",
       [](const OpArguments& given) -> Transform {
         return ToFormat(given.format("format"), {given.format("source")});
       }},
  };
}
