#include "batchtree/tensor/selection.h"

#include <algorithm>
#include <array>
#include <numeric>
#include <utility>

#include "core/fail.h"
#include "tensor/dispatch.h"

namespace batchtree {

/// One index tensor, and the axes of the view that it picks from.
struct Selection::Term {
  int axis;
  int axis_count;
  bool is_mask;
  /// The positions are row-major among those axes.
  std::vector<std::int64_t> positions;
  Shape shape;
};

namespace {

int axes_taken_by(const Index& part) {
  if (const auto* tensor = std::get_if<Tensor>(&part))
    return tensor->dtype() == DType::boolean ? tensor->rank() : 1;
  return std::holds_alternative<std::int64_t>(part) || std::holds_alternative<Slice>(part) ? 1 : 0;
}

std::vector<std::int64_t> positions_of_true(const Tensor& mask) {
  const Tensor flags = mask.to(Device()).contiguous();
  const std::span chosen(flags.data(), flags.numel());
  // With a spare place, every position can be written and then kept or not without a branch.
  std::vector<std::int64_t> positions(chosen.size() - std::ranges::count(chosen, std::byte{0}) + 1);
  std::size_t count = 0;
  for (std::size_t i = 0; i < chosen.size(); ++i) {
    positions[count] = static_cast<std::int64_t>(i);
    count += chosen[i] != std::byte{0} ? 1 : 0;
  }
  positions.pop_back();
  return positions;
}

}  // namespace

Selection::Selection(const Shape& from, std::span<const Index> indices) : view_(from) {
  int spare_axes = from.size();
  int ellipses = 0;
  for (const Index& part : indices) {
    spare_axes -= axes_taken_by(part);
    ellipses += std::holds_alternative<Ellipsis>(part) ? 1 : 0;
  }
  if (spare_axes < 0) fail<AxisError>("too many indices for shape {}", to_string(from));
  if (ellipses > 1) fail<AxisError>("an index may have only one ellipsis");

  std::vector<Term> terms;
  int axis = 0;
  const auto keep = [&](int count) {
    for (; count > 0; --count) view_.keep(axis++);
  };
  for (const Index& part : indices) {
    if (const auto* position = std::get_if<std::int64_t>(&part)) {
      view_.fix(axis, resolve_index(*position, from[axis]));
      ++axis;
    } else if (const auto* slice = std::get_if<Slice>(&part)) {
      view_.keep(axis, resolve_slice(*slice, from[axis]));
      ++axis;
    } else if (std::holds_alternative<NewAxis>(part)) {
      view_.stretch(-1, 1);
    } else if (std::holds_alternative<Ellipsis>(part)) {
      keep(spare_axes);
    } else if (const auto& index = std::get<Tensor>(part); index.dtype() == DType::boolean) {
      if (const Shape sizes = from.from(axis).first(index.rank()); index.shape() != sizes) {
        fail<OutOfRangeError>("expected a mask of shape {} for axis {} but got {}", to_string(sizes), axis,
                              to_string(index.shape()));
      }
      Term& term = terms.emplace_back(
          Term{view_.shape().size(), std::max(index.rank(), 1), true, positions_of_true(index), {}});
      term.shape = {std::ssize(term.positions)};
      if (index.rank() == 0) view_.stretch(-1, 1);
      keep(index.rank());
    } else {
      index.check_defined();
      const Tensor integers = integer_index(index);
      const auto positions = integers.values<const std::int64_t>();
      if (index.rank() == 0) {
        view_.fix(axis, resolve_index(positions.front(), from[axis]));
        ++axis;
        continue;
      }
      terms.push_back({view_.shape().size(), 1, false, {positions.begin(), positions.end()}, index.shape()});
      keep(1);
    }
  }
  keep(from.size() - axis);
  if (!terms.empty()) pick(terms);
}

void Selection::pick(std::span<Term> terms) {
  picks_ = std::make_unique<Picks>();
  Picks& picks = *picks_;
  for (const Term& term : terms) {
    try {
      picks.shape = broadcast_shapes(picks.shape, term.shape);
    } catch (const ShapeError& error) {
      fail<OutOfRangeError>("index tensors: {}", error.what());
    }
    for (int axis = term.axis; axis < term.axis + term.axis_count; ++axis) {
      picks.axes.push_back(axis);
      picks.axis_sizes.push_back(view_.shape()[axis]);
    }
  }
  const std::int64_t count = element_count(picks.shape);
  for (Term& term : terms.first(count == 0 ? 0 : terms.size())) {
    const std::int64_t size = element_count(view_.shape().from(term.axis).first(term.axis_count));
    if (!term.is_mask) {
      for (std::int64_t& position : term.positions) position = resolve_index(position, size);
    }
    if (terms.size() == 1) {
      picks.positions = std::move(term.positions);
      break;
    }
    picks.positions.resize(count);
    const Tensor spread =
        Tensor::from_values(term.positions).reshape(term.shape).expand(picks.shape).contiguous();
    std::ranges::transform(picks.positions, spread.values<const std::int64_t>(), picks.positions.begin(),
                           [size](std::int64_t outer, std::int64_t inner) { return outer * size + inner; });
  }

  const bool is_adjacent = picks.axes[picks.axes.size() - 1] - picks.axes[0] + 1 == picks.axes.size();
  picks.place = is_adjacent ? static_cast<int>(picks.axes[0]) : 0;
  Shape other_sizes;
  Dims other_sources;
  for (int axis = 0; axis < view_.shape().size(); ++axis) {
    if (std::ranges::find(picks.axes, axis) != picks.axes.end()) continue;
    other_sizes.push_back(view_.shape()[axis]);
    other_sources.push_back(view_.sources()[axis]);
  }
  picks.takes_whole_rows = picks.axes == Dims{0} && view_.is_identity();
  picks.result_shape = other_sizes.spliced(picks.place, 0, picks.shape);
  picks.sources = other_sources.spliced(picks.place, 0, sources_of(terms));
}

// An axis of the picks runs along an axis of `from` if only that one's index varies on it.
Dims Selection::sources_of(std::span<const Term> terms) const {
  const int rank = picks_->shape.size();
  Dims sources;
  std::array<bool, kMaxRank> varies{};
  for (int axis = 0; axis < rank; ++axis) {
    Dims present, varying;
    for (const Term& term : terms) {
      const int own = axis - (rank - term.shape.size());
      if (own < 0 || view_.sources()[term.axis] < 0) continue;
      for (int i = 0; i < term.axis_count; ++i)
        (term.is_mask || term.shape[own] != 1 ? varying : present).push_back(view_.sources()[term.axis + i]);
    }
    varies[axis] = !varying.empty();
    const Dims& found = varies[axis] ? varying : present;
    sources.push_back(found.size() == 1 ? found[0] : -1);
  }
  Dims unique = sources;
  for (int axis = 0; axis < rank; ++axis) {
    for (int other = 0; other < rank; ++other) {
      if (other != axis && sources[other] == sources[axis] && (varies[other] || !varies[axis]))
        unique[axis] = -1;
    }
  }
  return unique;
}

Tensor Selection::picked_axes_first(const Tensor& tensor) const {
  Tensor view = view_(tensor);
  Dims order = picks_->axes;
  if (order[order.size() - 1] == order.size() - 1) return view;
  for (int axis = 0; axis < view.rank(); ++axis) {
    if (std::ranges::find(picks_->axes, axis) == picks_->axes.end()) order.push_back(axis);
  }
  return view.permute(order);
}

std::vector<std::int64_t> Selection::offsets_in(const Tensor& arranged) const {
  std::vector<std::int64_t> offsets = picks_->positions;
  for (std::int64_t& offset : offsets) {
    std::int64_t rest = std::exchange(offset, 0);
    for (int axis = picks_->axes.size() - 1; axis > 0; rest /= picks_->axis_sizes[axis--])
      offset += rest % picks_->axis_sizes[axis] * arranged.strides()[axis];
    offset += rest * arranged.strides()[0];
  }
  return offsets;
}

// The picks' axes come first in a gather, and this takes them to their place.
Dims Selection::result_order(int rank) const {
  const int leading = picks_->shape.size();
  return identity_order(rank).from(leading).spliced(picks_->place, 0, identity_order(leading));
}

Tensor Selection::gather(const Tensor& tensor) const {
  if (picks_->takes_whole_rows && tensor.format() == Format::unspecified &&
      tensor.shape().starts_with(view_.from()))
    return gather_rows(tensor, rows_of(tensor, picks_->positions), 1, picks_->shape);
  const Tensor source = picked_axes_first(tensor);
  const int picked = picks_->axes.size();
  const std::optional<Strides> merged =
      view_strides(picks_->axis_sizes, source.strides().first(picked), {element_count(picks_->axis_sizes)});
  const std::vector<std::int64_t> offsets = merged ? std::vector<std::int64_t>() : offsets_in(source);
  Tensor rows = gather_rows(
      source, merged ? rows_at(source, picks_->positions, (*merged)[0]) : rows_at(source, offsets, 1), picked,
      picks_->shape);
  if (picks_->place > 0) rows = rows.permute(result_order(rows.rank())).contiguous();
  if (tensor.format() != Format::unspecified && picked == 1 && picks_->shape.size() == 1)
    rows = rows.with_format(view_(tensor).axes_format());
  return rows;
}

void Selection::check_write(const Tensor& tensor, const Tensor& value) const {
  const bool may_refuse = !tensor.storage()->writable() || !tensor.shape().starts_with(view_.from()) ||
                          std::ranges::find(tensor.strides(), 0) != tensor.strides().end();
  if (may_refuse) check_writable(is_basic() ? view_(tensor) : without_repeats(view_(tensor)));
  if (value.dtype() != tensor.dtype()) check_castable(value.dtype(), tensor.dtype());
  check_assignable(value.shape(), tensor.shape().spliced(0, view_.from().size(), shape()));
}

void Selection::write(const Tensor& tensor, const Tensor& value) const {
  if (is_basic()) {
    view_(tensor).copy_(value);
    return;
  }
  const Tensor target = picked_axes_first(tensor);
  check_writable(without_repeats(target));
  const int picked = picks_->axes.size();
  const Shape row_shape = target.shape().from(picked);
  Tensor rows =
      Tensor::empty(picks_->shape.followed_by(row_shape), unpacked(target.dtype()), target.device());
  rows.permute(result_order(rows.rank())).copy_(value);
  if (target.dtype() == DType::string) rows = in_table_of(target, rows);
  ArrayRef out = array_of(target);
  out.strides = out.strides.from(picked);
  kernels_for(target.device()).scatter(row_shape, out, offsets_in(target), rows.data());
}

std::vector<Index> Selection::picks() const {
  if (is_basic()) return {};
  std::vector<Index> parts(picks_->axes[picks_->axes.size() - 1] + 1, Slice{});
  std::int64_t inner = 1;
  for (int i = picks_->axes.size() - 1; i >= 0; inner *= picks_->axis_sizes[i--]) {
    const Tensor along = Tensor::empty(picks_->shape, DType::int64);
    std::ranges::transform(picks_->positions, along.values<std::int64_t>().begin(),
                           [&](std::int64_t position) { return position / inner % picks_->axis_sizes[i]; });
    parts[picks_->axes[i]] = along;
  }
  return parts;
}

std::vector<Index> Selection::coordinates() const {
  const Shape& from = view_.from();
  std::vector<Index> parts;
  parts.reserve(from.size());
  for (int axis = 0; axis < from.size(); ++axis)
    parts.emplace_back(read(positions_along(from, axis).expand(from)).clone());
  return parts;
}

Tensor positions_along(const Shape& shape, int axis) {
  Shape thin = shape;
  for (int other = 0; other < shape.size(); ++other) thin[other] = other == axis ? shape[axis] : 1;
  Tensor positions = Tensor::empty(thin, DType::int64);
  std::iota(positions.values<std::int64_t>().begin(), positions.values<std::int64_t>().end(), 0);
  return positions;
}

Tensor index(const Tensor& tensor, const std::vector<Index>& indices) {
  tensor.check_defined();
  return Selection(tensor.shape(), indices).read(tensor);
}

void assign(const Tensor& tensor, const std::vector<Index>& indices, const Operand& value) {
  tensor.check_defined();
  const Selection selection(tensor.shape(), indices);
  check_storable(value, tensor.dtype());
  selection.write(tensor, value.tensor());
}

}  // namespace batchtree
