#include "batchtree/transforms/ops.h"
#include "core/fail.h"
#include "transforms/op.h"
#include "transforms/op_makers.h"

namespace batchtree::transforms {
namespace {

constexpr char kTime = 't';

// The letters that `format` gives the axes of a row, or of each frame of a window.
std::string row_letters(Format format, int rank, const Planner& planner) {
  std::string letters(axis_letters(format));
  const bool is_of_a_batch = planner.batched() || std::ssize(letters) > rank;
  if (is_of_a_batch && letters.front() == 'n') letters.erase(0, 1);
  if (planner.batched() && letters.find('n') != std::string::npos) {
    fail<ShapeError>("a batch keeps its rows on the first axis, so it cannot be in format {}", name(format));
  }
  if (std::ssize(letters) + 1 == rank) {
    // Time stays first. It is the next spatial axis outwards if a format has it so.
    const auto lacks = [&](char letter) { return letters.find(letter) == std::string::npos; };
    const char outward = lacks('w') ? 'w' : (lacks('h') ? 'h' : 'd');
    return (batch_format(outward + letters) != Format::unspecified ? outward : kTime) + letters;
  }
  if (std::ssize(letters) != rank) {
    fail<ShapeError>("format {} does not fit shape {}", name(format), planner.describe_shape());
  }
  return letters;
}

// Time may go by two names, and `letters` gives it the one that `other` has.
std::string named_like(std::string letters, std::string_view other) {
  const auto is_missing_in = [](std::string_view those) {
    return [those](char letter) { return those.find(letter) == std::string_view::npos; };
  };
  const auto theirs = std::ranges::find_if(other, is_missing_in(letters));
  if (letters.starts_with(kTime) && theirs != other.end()) letters.front() = *theirs;
  return letters;
}

Op to_format_op(Format format, Format source) {
  check_not_wildcard(format);
  check_not_wildcard(source);
  if (format == Format::unspecified) fail<ArgumentError>("ToFormat: \"default\" names no order of axes");
  const auto describe = [=](Planner& planner) {
    const int rank = planner.shape().size();
    const std::string to = row_letters(format, rank, planner);
    const bool has_frames = planner.letters().empty() && planner.frame_format() != Format::unspecified;
    const std::string own =
        has_frames ? row_letters(planner.frame_format(), rank, planner) : planner.letters();
    const std::string from = source == Format::unspecified ? own : row_letters(source, rank, planner);
    if (from.empty()) fail<ArgumentError>("the data has no format; say which it is in with source=");
    if (!own.empty() && named_like(from, own) != named_like(own, from)) {
      fail<ArgumentError>("source is {} but the data is in format {}", name(source),
                          name(has_frames ? planner.frame_format() : planner.format()));
    }
    planner.reorder(axis_order(named_like(from, to), named_like(to, from)), to);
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
