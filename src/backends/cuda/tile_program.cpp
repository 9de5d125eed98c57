#include "backends/cuda/tile_program.h"

#include <algorithm>
#include <bit>
#include <cstdlib>
#include <cstring>
#include <span>
#include <utility>

#include "backends/cuda/tile_code.h"

namespace batchtree::cuda {
namespace {

constexpr std::int64_t kWidestAccess = 16;

std::int64_t pieces_of(std::int64_t total, std::int64_t each) { return (total + each - 1) / each; }

/// How many threads work side by side on lines of this many columns: a power of two that leaves few of them
/// idle, but enough that their accesses fill whole sectors.
std::int64_t span_for(std::int64_t columns, std::int64_t most) {
  constexpr std::int64_t kLeast = 8;
  std::int64_t span = std::min(most, static_cast<std::int64_t>(std::bit_ceil<std::uint64_t>(columns)));
  while (span > kLeast && pieces_of(columns, span) * span > columns + columns / 6) span /= 2;
  return span;
}

}  // namespace

/// The compiler takes its numbers from the `Code`, so that both kernels use the same ones.
class TileProgram::Compiler {
 public:
  Compiler(TileProgram& program, const plan::Plan& plan, std::vector<std::byte>& bytes)
      : program_(program), plan_(plan), bytes_(bytes), shape_(plan.shape) {
    std::memcpy(&code_, bytes.data(), sizeof code_);
    if (plan.segments.empty()) return;
    segment_ = plan.segments.front();
    segment_code_ = code_.segments.at(bytes.data(), 0);
  }

  std::optional<Tiling> compile() {
    program_.source_size_ = item_size(unpacked(plan_.dtype));
    program_.result_size_ = std::int64_t{code_.result.size} * (code_.result.is_complex ? 2 : 1);
    program_.width_ = code_.result_elements;
    if (plan_.segments.size() > 1 || segment_.ending || is_packed(plan_.dtype) || code_.source_bytes == 0 ||
        code_.result_elements == 0 || code_.result_elements >= TileCode::kLargestRow / kWidestAccess) {
      return std::nullopt;
    }
    const bool is_in_order = !segment_.window && is_contiguous(shape_.permuted(segment_.order),
                                                               plan_.strides.permuted(segment_.order));
    if (is_in_order && segment_.chain.empty()) return Tiling::copy;
    if (code_.source.is_complex || !read_chain() || !find_channels()) return std::nullopt;
    // A block for each row would be mostly idle.
    if (!is_in_order && (code_.result_elements < TilesJob::kThreads || !read_axes())) return std::nullopt;
    write_records();
    std::memcpy(bytes_.data() + sizeof(Code), &tiles_, sizeof tiles_);
    return is_in_order ? Tiling::flat : Tiling::window;
  }

 private:
  using Result = TileCode::Result;

  bool read_chain() {
    const Type &source = code_.source, &result = code_.result;
    tiles_.source = source.family;
    const std::int64_t count = segment_code_.chain.count;
    if (count == 0) return true;
    if (source.family == Family::boolean) return false;
    if (result.unpacked == DType::int64) {
      tiles_.result = Result::int64;
      return count == 1 && is_integer(source.unpacked) && step(0).kind == StepCode::Kind::cast;
    }
    tiles_.result = result.unpacked == DType::float16    ? Result::float16
                    : result.unpacked == DType::bfloat16 ? Result::bfloat16
                                                         : Result::float32;
    if (tiles_.result == Result::float32 && result.unpacked != DType::float32) return false;
    for (std::int64_t i = 0; i < count; ++i) {
      const StepCode each = step(i);
      const bool is_from_float = each.before.unpacked == DType::float32;
      if (each.kind != StepCode::Kind::cast) {
        if (!is_from_float || std::ssize(steps_) == TileCode::kMostSteps) return false;
        steps_.push_back(each);
        continue;
      }
      // float32 holds any value of two bytes exactly, so going through it on the way to a half rounds
      // nothing.
      const bool enters =
          i == 0 && (each.after.unpacked == DType::float32 || (count == 1 && source.size <= 2));
      if (!enters && !(is_from_float && i + 1 == count)) return false;
    }
    return true;
  }

  StepCode step(std::int64_t i) const { return segment_code_.chain.at(bytes_.data(), i); }

  /// Returns false if values vary along more than one axis.
  bool find_channels() {
    if (segment_.window) {
      const plan::Window& window = *segment_.window;
      if (!window.vertical.empty()) shape_[window.width_axis - 1] = window.vertical.back().size_after;
      if (!window.horizontal.empty()) shape_[window.width_axis] = window.horizontal.back().size_after;
      if (window.fill.size() > 1) channel_axis_ = window.fill_axis;
    }
    for (const plan::PointwiseOp& op : segment_.chain) {
      const auto* standardize = std::get_if<plan::Standardize>(&op);
      if (standardize == nullptr || standardize->mean.size() == 1) continue;
      if (channel_axis_ >= 0 && channel_axis_ != standardize->axis) return false;
      channel_axis_ = standardize->axis;
    }
    tiles_.record_bytes = static_cast<std::uint32_t>((1 + steps_.size()) * sizeof(Bits));
    if (channel_axis_ < 0) return true;
    tiles_.channels = static_cast<std::uint32_t>(shape_[channel_axis_]);
    const auto place = static_cast<int>(segment_.order.inverse()[channel_axis_]);
    tiles_.run_length =
        static_cast<std::uint32_t>(element_count(shape_.permuted(segment_.order).from(place + 1)));
    return std::int64_t{tiles_.channels} * tiles_.record_bytes < TileCode::kLargestRow;
  }

  /// Returns false if the source's row reaches too far for 32 bits.
  bool read_axes() {
    std::vector<TileAxis> axes;
    std::int64_t reach = 0;
    for (int place = shape_.size(); place-- > 0;) {
      const auto axis = static_cast<int>(segment_.order[place]);
      const std::int64_t last = plan_.shape[axis] - 1;
      const std::int64_t stride = last == 0 ? 0 : plan_.strides[axis] * program_.source_size_;
      reach += last * std::abs(stride);
      if (reach >= TileCode::kLargestRow || last >= TileCode::kLargestRow) return false;
      if (stride < 0) tiles_.lowest += last * stride;
      TileAxis made{static_cast<std::uint32_t>(shape_[axis]), static_cast<std::int32_t>(stride),
                    static_cast<std::int32_t>(stride < 0 ? last : 0),
                    axis == channel_axis_ ? tiles_.record_bytes : 0};
      if (segment_.window && axis == segment_.window->width_axis)
        made.steps = segment_code_.window.horizontal;
      if (segment_.window && axis + 1 == segment_.window->width_axis)
        made.steps = segment_code_.window.vertical;
      if (last > 0 || made.steps.count > 0) axes.push_back(made);
    }
    // The squarest cut leaves the fewest places to trace.
    std::size_t inner = axes.size();
    std::int64_t width = code_.result_elements;
    for (std::size_t count = axes.size(); count > 1; --count) {
      width /= axes[count - 1].size;
      if (width + code_.result_elements / width >= program_.width_ + program_.lines_) continue;
      program_.width_ = width;
      program_.lines_ = code_.result_elements / width;
      inner = count - 1;
    }
    for (std::size_t i = 0; i < inner; ++i) tiles_.has_channels_across |= axes[i].record_stride != 0;
    tiles_.across = append_table(bytes_, std::span<const TileAxis>(axes).first(inner));
    tiles_.down = append_table(bytes_, std::span<const TileAxis>(axes).subspan(inner));
    return true;
  }

  template <class T>
  T of_channel(const ChannelValues<T>& values, std::int64_t channel) const {
    if (values.values.count == 0) return {};
    return values.values.at(bytes_.data(), values.values.count == 1 ? 0 : channel);
  }

  void write_records() {
    using Kind = StepCode::Kind;
    std::vector<Bits> records;
    for (std::int64_t channel = 0; channel < tiles_.channels; ++channel) {
      records.push_back(of_channel(segment_code_.window.fill, channel).real);
      for (const StepCode& each : steps_) {
        const auto [first, second] = of_channel(each.numbers, channel);
        // A plain multiplication gets a shift of zero, which changes no number.
        records.push_back(each.kind == Kind::multiply ? first << 32 : first | second << 32);
      }
    }
    tiles_.records = append_table<Bits>(bytes_, records);
    bool only_multiplies = true;
    for (std::size_t i = 0; i < steps_.size(); ++i) {
      const std::uint32_t kind = steps_[i].kind == Kind::clamp              ? TileCode::kClamp
                                 : steps_[i].kind == Kind::shift_and_divide ? TileCode::kDivide
                                                                            : TileCode::kMultiply;
      tiles_.steps |= kind << (i * TileCode::kStepBits);
      only_multiplies = only_multiplies && kind == TileCode::kMultiply;
    }
    if (only_multiplies && code_.source.unpacked == DType::uint8)
      tiles_.products = static_cast<std::uint8_t>(steps_.size());
  }

  TileProgram& program_;
  const plan::Plan& plan_;
  std::vector<std::byte>& bytes_;
  /// The row's shape after the window and before the reordering.
  Shape shape_;
  Code code_{};
  plan::Segment segment_{
      .dtype = plan_.dtype, .shape = plan_.shape, .order = identity_order(plan_.shape.size())};
  SegmentCode segment_code_{};
  std::vector<StepCode> steps_;
  int channel_axis_ = -1;
  TileCode tiles_{};
};

TileProgram::TileProgram(const plan::Plan& plan, std::vector<std::byte>& bytes) {
  tiling_ = Compiler(*this, plan, bytes).compile();
}

std::optional<TilesJob> TileProgram::job_for(const RowsJob& job, std::int64_t rows,
                                             std::int64_t start_bits) const {
  // Longer walks save little more, and with fewer tiles a small batch would leave much of the device idle.
  constexpr std::int64_t kLongestWalk = 8, kEnoughTiles = 128;
  if (!tiling_ || rows >= TileCode::kLargestRow) return std::nullopt;
  const bool is_window = tiling_ == Tiling::window;
  const auto address = [](const std::byte* data) { return reinterpret_cast<std::intptr_t>(data); };
  std::int64_t width = width_, lines = is_window ? lines_ : rows, unit = source_size_, per_column = 4;
  if (tiling_ == Tiling::copy) {
    width *= source_size_;
    // Rows that follow each other are as good as one, whose units may then straddle them.
    if (job.starts == nullptr && width % kWidestAccess != 0 && width * rows < TileCode::kLargestRow)
      width *= std::exchange(lines, 1);
  }
  const std::int64_t source_step = tiling_ == Tiling::copy ? width : width * source_size_;
  const std::int64_t source_bits =
      address(job.source) | (job.starts != nullptr ? start_bits : (lines > 1 ? source_step : 0));
  if (tiling_ == Tiling::copy) {
    const std::int64_t bits = source_bits | address(job.out) | (lines > 1 ? width : 0) | kWidestAccess;
    per_column = unit = bits & -bits;
  }

  const std::int64_t columns = pieces_of(width, per_column);
  const std::int64_t most_span = is_window ? TilesJob::kWindowColumns / 4 : TilesJob::kThreads;
  const std::int64_t side_by_side = TilesJob::kThreads / std::bit_floor<std::uint64_t>(lines);
  const std::int64_t span = std::max(span_for(columns, most_span), std::min(side_by_side, most_span));
  const std::int64_t across = pieces_of(columns, span), step = TilesJob::kThreads / span;
  const std::int64_t walks = pieces_of(lines, step);
  const std::int64_t walk = is_window
                                ? pieces_of(walks, pieces_of(lines, TilesJob::kWindowLines))
                                : std::clamp<std::int64_t>(across * walks / kEnoughTiles, 1, kLongestWalk);
  const std::int64_t down = pieces_of(walks, walk), tiles = across * down * (is_window ? rows : 1);
  if (tiles > TiledBatchJob::kMostTilesOfField) return std::nullopt;
  const auto is_aligned = [](std::int64_t bits, std::int64_t size) {
    return bits % std::min(4 * size, kWidestAccess) == 0;
  };
  return TilesJob{.program = job.program,
                  .source = job.source,
                  .starts = job.starts,
                  .draws = job.draws,
                  .out = job.out,
                  .width = static_cast<std::uint32_t>(width),
                  .lines = static_cast<std::uint32_t>(lines),
                  .tiles = static_cast<std::uint32_t>(tiles),
                  .tiles_across = static_cast<std::uint32_t>(across),
                  .tiles_down = static_cast<std::uint32_t>(down),
                  .tile_lines = static_cast<std::uint16_t>(walk * step),
                  .span_bits = static_cast<std::uint8_t>(std::countr_zero<std::uint64_t>(span)),
                  .unit = static_cast<std::uint8_t>(unit),
                  .tiling = *tiling_,
                  .loads_whole = is_aligned(source_bits, source_size_),
                  .stores_whole = width % 4 == 0 && is_aligned(address(job.out), result_size_)};
}

}  // namespace batchtree::cuda
