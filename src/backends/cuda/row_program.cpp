#include "backends/cuda/row_program.h"

#include <algorithm>
#include <cstring>
#include <utility>

#include "backends/cuda/tile_code.h"
#include "core/plan_rules.h"

namespace batchtree::cuda {

/// Follows a row's dtype and shape through a plan.
class RowProgram::Compiler {
 public:
  Compiler(RowProgram& program, const plan::Plan& plan)
      : program_(program),
        plan_(plan),
        exact_division_(truncates_floats(plan)),
        dtype_(unpacked(plan.dtype)),
        shape_(plan.shape) {}

  void compile() {
    program_.bytes_.resize(sizeof(Code) + sizeof(TileCode));
    program_.source_bytes_ = element_count(shape_) * item_size(dtype_);
    std::vector<SegmentCode> segments;
    segments.reserve(plan_.segments.size());
    for (const plan::Segment& segment : plan_.segments) segments.push_back(segment_code(segment));
    program_.result_elements_ = element_count(shape_);
    const Code code{.source = type_of(plan_.dtype),
                    .result = type_of(dtype_),
                    .normal_number = type_of(DType::float32),
                    .source_axes = {plan_.shape, {plan_.strides}},
                    .source_bytes = program_.source_bytes_,
                    .result_elements = program_.result_elements_,
                    .boxes = std::ssize(program_.erasures_),
                    .segments = table(segments),
                    .ziggurat = table(std::vector<Ziggurat>(needs_normal_numbers_ ? 1 : 0))};
    std::memcpy(program_.bytes_.data(), &code, sizeof code);
  }

 private:
  using Kind = StepCode::Kind;

  template <class T>
  Table<T> table(const std::vector<T>& values) {
    return append_table<T>(program_.bytes_, values);
  }

  template <class T>
  ChannelValues<T> along(int axis, const std::vector<T>& values) {
    return {table(values), values.size() > 1 ? element_count(shape_.from(axis + 1)) : 1};
  }

  Value converted(double number) const {
    return cast({bits_of(number)}, type_of(DType::float64), type_of(dtype_));
  }

  ChannelValues<Value> fill(int axis, const std::vector<double>& numbers) {
    std::vector<Value> values(numbers.size());
    std::ranges::transform(numbers, values.begin(), [&](double number) { return converted(number); });
    return along(axis, values);
  }

  Planes planes(int width_axis, bool has_height) const {
    return {has_height ? shape_[width_axis - 1] : 1, shape_[width_axis],
            element_count(shape_.from(width_axis + 1))};
  }

  SegmentCode segment_code(const plan::Segment& segment) {
    SegmentCode code{.has_window = segment.window.has_value()};
    if (segment.window) code.window = window_code(*segment.window);
    code.order = {shape_.permuted(segment.order), {contiguous_strides(shape_).permuted(segment.order)}};
    shape_ = shape_.permuted(segment.order);
    order_ = segment.order;
    std::vector<StepCode> chain;
    chain.reserve(segment.chain.size());
    for (const plan::PointwiseOp& op : segment.chain)
      chain.push_back(std::visit([&](const auto& step) { return step_code(step); }, op));
    code.chain = table(chain);
    if (segment.ending)
      code.ending = std::visit([&](const auto& step) { return ending_code(step); }, *segment.ending);
    code.ending.type = type_of(dtype_);
    return code;
  }

  WindowCode window_code(const plan::Window& window) {
    const bool has_height = !window.vertical.empty();
    const Planes before = planes(window.width_axis, has_height);
    if (has_height) shape_[window.width_axis - 1] = window.vertical.back().size_after;
    if (!window.horizontal.empty()) shape_[window.width_axis] = window.horizontal.back().size_after;
    return {before, planes(window.width_axis, has_height), table(window.vertical), table(window.horizontal),
            fill(window.fill_axis, window.fill)};
  }

  StepCode step(Kind kind, const std::vector<Numbers>& numbers, int axis = 0) {
    return {kind, type_of(dtype_), type_of(dtype_), along(axis, numbers)};
  }

  StepCode step_code(const plan::Cast& op) {
    const DType before = std::exchange(dtype_, unpacked(op.to));
    return {Kind::cast, type_of(before), type_of(dtype_)};
  }
  StepCode step_code(const plan::Multiply& op) { return step(Kind::multiply, {{converted(op.factor).real}}); }
  StepCode step_code(const plan::ClampFloat& op) {
    return step(Kind::clamp, {{converted(op.low).real, converted(op.high).real}});
  }
  StepCode step_code(const plan::ClampInteger& op) {
    return step(Kind::clamp, {{static_cast<Bits>(op.low.value_or(lowest_value(carrier(dtype_)))),
                               op.high ? static_cast<Bits>(*op.high) : highest_value(carrier(dtype_))}});
  }
  StepCode step_code(const plan::Shift& op) {
    return step(Kind::shift_bits, {{static_cast<Bits>(std::int64_t{op.bits})}});
  }
  StepCode step_code(const plan::Standardize& op) {
    const bool multiplies = dtype_ == DType::float32 && can_multiply(op, exact_division_);
    std::vector<Numbers> numbers(op.mean.size());
    for (std::size_t i = 0; i < numbers.size(); ++i) {
      numbers[i] = {converted(op.mean[i]).real, multiplies && !op.multiplies
                                                    ? bits_of(1 / static_cast<float>(op.std[i]))
                                                    : converted(op.std[i]).real};
    }
    return step(multiplies ? Kind::shift_and_multiply : Kind::shift_and_divide, numbers,
                static_cast<int>(std::ranges::find(order_, op.axis) - order_.begin()));
  }

  EndingCode ending_code(const plan::OneHot& op) {
    shape_.push_back(op.classes);
    program_.may_fault_ = true;
    return {.kind = EndingCode::Kind::one_hot, .classes = op.classes};
  }
  EndingCode ending_code(const plan::Noise& op) {
    needs_normal_numbers_ = true;
    return {.kind = EndingCode::Kind::noise, .noise = op};
  }
  EndingCode ending_code(const plan::Erase& op) {
    needs_normal_numbers_ = needs_normal_numbers_ || op.fill.empty();
    const Planes row = planes(op.width_axis, true);
    program_.erasures_.push_back({op, row.height, row.width});
    return {.kind = EndingCode::Kind::erase,
            .box = std::ssize(program_.erasures_) - 1,
            .planes = row,
            .fill = fill(op.fill_axis, op.fill),
            .stream = op.stream};
  }

  RowProgram& program_;
  const plan::Plan& plan_;
  bool exact_division_;
  DType dtype_;
  Shape shape_;
  Dims order_;
  bool needs_normal_numbers_ = false;
};

RowProgram::RowProgram(const plan::Plan& plan) {
  Compiler(*this, plan).compile();
  tiles_ = TileProgram(plan, bytes_);
}

std::int64_t RowProgram::box_bytes() const { return std::ssize(erasures_) * std::int64_t{sizeof(plan::Box)}; }

void RowProgram::draw_boxes(Draws draws, std::int64_t rows, std::byte* out) const {
  if (erasures_.empty()) return;
  auto* box = reinterpret_cast<plan::Box*>(out);
  for (std::int64_t row = 0; row < rows; ++row) {
    for (const auto& [erase, height, width] : erasures_)
      *box++ = draw_box(erase, height, width, draws.of_row(row));
  }
}

}  // namespace batchtree::cuda
