#pragma once

#include <cstddef>
#include <cstdint>

#include "backends/cuda/row_code.h"
#include "core/plan_rules.h"

namespace batchtree::cuda {

/// One element of a fused kernel. It is traced back through the segments to the source element or the fill
/// that it comes from, and that value is then taken forward through them. So no row is ever stored half done.
class RowElement {
 public:
  BATCHTREE_PORTABLE RowElement(const RowsJob& job, std::int64_t element)
      : job_(job),
        block_(job.program),
        code_(*reinterpret_cast<const Code*>(job.program)),
        row_(element / code_.result_elements),
        position_(element - row_ * code_.result_elements),
        key_(job.draws.of_row(row_)) {}

  BATCHTREE_PORTABLE Value value() const {
    const Trace origin = traced_to(0);
    Value value = origin.fill != nullptr ? *origin.fill : read_source(origin.position);
    for (std::int64_t number = origin.segment; number < code_.segments.count; ++number)
      value = finished(code_.segments.at(block_, number), value, traced_to(number + 1).position);
    return value;
  }

 private:
  /// The element as it enters a segment, or the fill that the segment's window puts in its place.
  struct Trace {
    std::int64_t segment;
    std::int64_t position;
    const Value* fill = nullptr;
  };

  BATCHTREE_PORTABLE Trace traced_to(std::int64_t first_segment) const {
    Trace trace{code_.segments.count, position_};
    while (trace.segment > first_segment && trace.fill == nullptr) {
      const SegmentCode& segment = code_.segments.at(block_, --trace.segment);
      if (segment.ending.kind == EndingCode::Kind::one_hot) trace.position /= segment.ending.classes;
      trace.position = segment.order.offsets(trace.position)[0];
      if (segment.has_window) trace_window(segment.window, trace);
    }
    return trace;
  }

  BATCHTREE_PORTABLE plan::Run trace_axis(const Table<plan::AxisStep>& steps, std::int64_t index) const {
    plan::Run run{.start = index, .length = 1};
    for (std::int64_t i = steps.count - 1; i >= 0 && !run.is_fill; --i)
      plan::trace_step(steps.at(block_, i), key_, run);
    return run;
  }

  BATCHTREE_PORTABLE void trace_window(const WindowCode& window, Trace& trace) const {
    const Planes &before = window.before, &after = window.after;
    const std::int64_t pixel = trace.position / after.pixel;
    const std::int64_t line = pixel / after.width;
    const std::int64_t plane = line / after.height;
    const plan::Run down = trace_axis(window.vertical, line - plane * after.height);
    const plan::Run across = trace_axis(window.horizontal, pixel - line * after.width);
    if (down.is_fill || across.is_fill) {
      trace.fill = &window.fill.of_element(block_, trace.position);
    } else {
      const std::int64_t source_pixel = (plane * before.height + down.start) * before.width + across.start;
      trace.position += (source_pixel - pixel) * after.pixel;
    }
  }

  BATCHTREE_PORTABLE Value read_source(std::int64_t position) const {
    const std::int64_t start = job_.starts != nullptr ? job_.starts[row_] : row_ * code_.source_bytes;
    const std::int64_t offset = code_.source_axes.offsets(position)[0];
    return code_.source.per_byte > 1 ? load(job_.source, start + offset, code_.source)
                                     : load(job_.source + start, offset, code_.source);
  }

  // `position` is the element's as it leaves the segment.
  BATCHTREE_PORTABLE Value finished(const SegmentCode& segment, Value value, std::int64_t position) const {
    const EndingCode& ending = segment.ending;
    const std::int64_t in_chain =
        ending.kind == EndingCode::Kind::one_hot ? position / ending.classes : position;
    for (std::int64_t i = 0; i < segment.chain.count; ++i)
      value = stepped(segment.chain.at(block_, i), value, in_chain);
    switch (ending.kind) {
      case EndingCode::Kind::one_hot: return one_hot(ending, as_signed(value.real), position);
      case EndingCode::Kind::erase: return erased(ending, value, position);
      case EndingCode::Kind::noise: return {noisy(ending, value.real, position)};
      default: return value;
    }
  }

  BATCHTREE_PORTABLE Value stepped(const StepCode& step, Value value, std::int64_t position) const {
    if (step.kind == StepCode::Kind::cast) return cast(value, step.before, step.after);
    const Numbers numbers = step.numbers.of_element(block_, position);
    const Bits x = value.real;
    if (step.kind == StepCode::Kind::shift_bits) {
      const std::int64_t left = as_signed(numbers.first);
      return {left >= 0 ? x << left : static_cast<Bits>(as_signed(x) >> -left)};
    }
    switch (step.before.family) {
      case Family::float32: return {float_step<float>(step.kind, x, numbers)};
      case Family::float64: return {float_step<double>(step.kind, x, numbers)};
      case Family::signed_integer:
        return {
            static_cast<Bits>(clamped(as_signed(x), as_signed(numbers.first), as_signed(numbers.second)))};
      default: return {clamped(x, numbers.first, numbers.second)};
    }
  }

  template <class Float>
  BATCHTREE_PORTABLE static Bits float_step(StepCode::Kind kind, Bits bits, Numbers numbers) {
    const auto x = as<Float>(bits), first = as<Float>(numbers.first), second = as<Float>(numbers.second);
    switch (kind) {
      case StepCode::Kind::multiply: return bits_of(x * first);
      case StepCode::Kind::shift_and_multiply: return bits_of((x - first) * second);
      case StepCode::Kind::shift_and_divide: return bits_of((x - first) / second);
      default: return bits_of(clamped(x, first, second));
    }
  }

  BATCHTREE_PORTABLE Value one_hot(const EndingCode& ending, std::int64_t label,
                                   std::int64_t position) const {
    if (label < 0 || label >= ending.classes) *job_.fault = {label, ending.classes};
    return {label == position % ending.classes ? Bits{1} : Bits{0}};
  }

  BATCHTREE_PORTABLE float normal(RandomKey key, std::int64_t position) const {
    return static_cast<float>(code_.ziggurat.at(block_, 0)(key.at(position)));
  }

  BATCHTREE_PORTABLE Value erased(const EndingCode& ending, Value value, std::int64_t position) const {
    const plan::Box& box = reinterpret_cast<const plan::Box*>(job_.boxes)[row_ * code_.boxes + ending.box];
    const std::int64_t pixel = position / ending.planes.pixel;
    const std::int64_t x = pixel % ending.planes.width - box.left;
    const std::int64_t y = pixel / ending.planes.width % ending.planes.height - box.top;
    if (x < 0 || x >= box.width || y < 0 || y >= box.height) return value;
    if (ending.fill.values.count > 0) return ending.fill.of_element(block_, position);
    return cast({bits_of(normal(plan::filling_key(key_, ending.stream), position))}, code_.normal_number,
                ending.type);
  }

  BATCHTREE_PORTABLE Bits noisy(const EndingCode& ending, Bits x, std::int64_t position) const {
    const float number = normal(key_.at(ending.noise.stream), position);
    switch (ending.type.family) {
      case Family::float32: return bits_of(plan::with_noise(as<float>(x), number, ending.noise));
      case Family::float64: return bits_of(plan::with_noise(as<double>(x), number, ending.noise));
      default: return plan::with_noise(static_cast<std::uint8_t>(x), number, ending.noise);
    }
  }

  const RowsJob& job_;
  const std::byte* block_;
  const Code& code_;
  std::int64_t row_;
  std::int64_t position_;
  RandomKey key_;
};

BATCHTREE_PORTABLE void run_element(const RowsJob& job, std::int64_t element) {
  store(job.out, element, reinterpret_cast<const Code*>(job.program)->result,
        RowElement(job, element).value());
}

}  // namespace batchtree::cuda
