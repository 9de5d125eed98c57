// The changes of shape that move no values.
#include <algorithm>
#include <numeric>

#include "batchtree/dict/shapes.h"
#include "dict/walks.h"

namespace batchtree {
namespace {

int batch_axis(std::string_view op, const TensorDict& dict, std::int64_t axis, int added = 0) {
  return with_context(op, [&] { return resolve_axis(axis, dict.batch_shape().size() + added); });
}

TensorDict reshaped(std::string_view op, const TensorDict& dict, const Shape& batch_shape,
                    const Dims* sources, bool may_copy) {
  const int rank = dict.batch_shape().size();
  const auto change = [&](const Leaf& leaf) {
    if (leaf.guest() == nullptr)
      return leaf.reshape(leaf.tensor().shape().spliced(0, rank, batch_shape), may_copy);
    const Leaf held = leaf;
    return held.reshape(held.shape().spliced(0, rank, batch_shape), may_copy);
  };
  return with_lock_of(dict,
                      with_context(op, [&] { return map_dict(dict, {rank, batch_shape, sources}, change); }));
}

TensorDict reshaped_without_names(std::string_view op, const TensorDict& dict, const Shape& wanted,
                                  bool may_copy) {
  const Shape batch_shape = with_context(op, [&] { return infer_size(wanted, dict.batch_shape()); });
  return batch_shape == dict.batch_shape() ? dict : reshaped(op, dict, batch_shape, nullptr, may_copy);
}

// `sizes` takes the place of `count` axes from `axis` on, with `sources` for its names.
TensorDict with_axes_replaced(std::string_view op, const TensorDict& dict, int axis, int count,
                              const Shape& sizes, const Dims& sources) {
  const Dims all_sources = identity_order(dict.batch_shape().size()).spliced(axis, count, sources);
  return reshaped(op, dict, dict.batch_shape().spliced(axis, count, sizes), &all_sources, true);
}

// `for_guest(guest)` does to a guest what `view` does to a tensor.
template <class ForGuest>
TensorDict restrided(const TensorDict& dict, const Restride& view, const ForGuest& for_guest) {
  return map_dict(dict, {view.from().size(), view.shape(), &view.sources()}, [&](const Leaf& leaf) {
    return leaf.guest() == nullptr ? leaf.restrided(view) : for_guest(*leaf.hold_guest());
  });
}

void link_parts(Node& part, const std::shared_ptr<Node>& next, int axis, bool keeps_axis) {
  part.next_part = {next, axis, keeps_axis};
  for (std::size_t i = 0; i < std::min(part.values.size(), next->values.size()); ++i) {
    const auto* nested = std::get_if<TensorDict>(&part.values[i]);
    const auto* following = std::get_if<TensorDict>(&next->values[i]);
    if (nested != nullptr && following != nullptr)
      link_parts(*nested->node(), following->node(), axis, keeps_axis);
  }
}

// Makes `count` views that differ on one axis. A guest makes all its parts in one call, which is one step of
// its autograd graph.
template <class AddAxis, class ForGuest>
std::vector<TensorDict> parts_along(const TensorDict& dict, int axis, std::int64_t count,
                                    const AddAxis& add_axis, const ForGuest& for_guest) {
  const Shape from = dict.batch_shape().first(axis + 1);
  std::vector<std::vector<Leaf>> parts_of_guests;
  std::vector<TensorDict> parts;
  parts.reserve(count);
  for (std::int64_t part = 0; part < count; ++part) {
    Restride view(from);
    for (int before = 0; before < axis; ++before) view.keep(before);
    add_axis(view, part);
    std::size_t next_guest = 0;
    parts.push_back(restrided(dict, view, [&](const Guest& guest) {
      if (part == 0) parts_of_guests.push_back(for_guest(guest));
      return std::move(parts_of_guests.at(next_guest++).at(part));
    }));
    if (part > 0) link_parts(*parts[part - 1].node(), parts[part].node(), axis, view.shape().size() > axis);
  }
  return parts;
}

}  // namespace

TensorDict view(const TensorDict& dict, const Shape& batch_shape) {
  return reshaped_without_names("view", dict, batch_shape, false);
}

TensorDict reshape(const TensorDict& dict, const Shape& batch_shape) {
  return reshaped_without_names("reshape", dict, batch_shape, true);
}

TensorDict flatten(const TensorDict& dict, int first, int last) {
  if (dict.batch_shape().empty() && first == 0 && (last == -1 || last == 0)) return unsqueeze(dict, 0);
  first = batch_axis("flatten", dict, first);
  const int count = batch_axis("flatten", dict, last) + 1 - first;
  if (count < 1) fail<AxisError>("flatten: axis {} comes before axis {}", last, first);
  const std::int64_t size = element_count(dict.batch_shape().from(first).first(count));
  return with_axes_replaced("flatten", dict, first, count, {size}, {-1});
}

TensorDict unflatten(const TensorDict& dict, int axis, const Shape& sizes) {
  axis = batch_axis("unflatten", dict, axis);
  if (sizes.empty()) fail<ShapeError>("unflatten: there are no sizes");
  Dims sources = sizes;
  for (int i = 0; i < sizes.size(); ++i) sources[i] = i + 1 == sizes.size() ? axis : -1;
  const Shape known =
      with_context("unflatten", [&] { return infer_size(sizes, {dict.batch_shape()[axis]}); });
  return with_axes_replaced("unflatten", dict, axis, 1, known, sources);
}

TensorDict squeeze(const TensorDict& dict) {
  Shape kept;
  Dims sources;
  for (int axis = 0; axis < dict.batch_shape().size(); ++axis) {
    if (dict.batch_shape()[axis] == 1) continue;
    kept.push_back(dict.batch_shape()[axis]);
    sources.push_back(axis);
  }
  return kept == dict.batch_shape() ? dict : reshaped("squeeze", dict, kept, &sources, true);
}

TensorDict squeeze(const TensorDict& dict, int axis) {
  axis = batch_axis("squeeze", dict, axis);
  return dict.batch_shape()[axis] == 1 ? with_axes_replaced("squeeze", dict, axis, 1, {}, {}) : dict;
}

TensorDict unsqueeze(const TensorDict& dict, int axis) {
  axis = batch_axis("unsqueeze", dict, axis, 1);
  Restride view(dict.batch_shape().first(axis));
  for (int before = 0; before < axis; ++before) view.keep(before);
  view.stretch(-1, 1);
  return with_lock_of(dict, restrided(dict, view, [&](const Guest& guest) {
                        return guest.reshape(guest.shape().spliced(axis, 0, {1}), true);
                      }));
}

TensorDict permute(const TensorDict& dict, const Dims& order) {
  Dims axes;
  for (const std::int64_t axis : order) axes.push_back(batch_axis("permute", dict, axis));
  const Dims unchanged = identity_order(axes.size());
  if (axes == unchanged) return dict;
  if (!std::ranges::is_permutation(axes, unchanged))
    fail<ShapeError>("permute: {} does not name each of the first {} axes once", to_string(order),
                     axes.size());
  Restride view(dict.batch_shape().first(axes.size()));
  for (const std::int64_t axis : axes) view.keep(static_cast<int>(axis));
  return with_lock_of(
      dict, restrided(dict, view, [&](const Guest& guest) {
        return guest.permute(identity_order(guest.shape().size()).spliced(0, axes.size(), axes));
      }));
}

TensorDict transpose(const TensorDict& dict, int first, int second) {
  Dims order = identity_order(dict.batch_shape().size());
  std::swap(order[batch_axis("transpose", dict, first)], order[batch_axis("transpose", dict, second)]);
  return permute(dict, order);
}

TensorDict expand(const TensorDict& dict, const Shape& batch_shape) {
  const Shape from = dict.batch_shape();
  const int added = batch_shape.size() - from.size();
  Restride view(from);
  bool fits = added >= 0;
  for (int axis = -added; fits && axis < from.size(); ++axis) {
    const std::int64_t size = batch_shape[axis + added];
    if (axis >= 0 && (size == -1 || size == from[axis])) {
      view.keep(axis);
    } else {
      fits = size >= 0 && (axis < 0 || from[axis] == 1);
      view.stretch(std::max(axis, -1), size);
    }
  }
  if (!fits)
    fail<ShapeError>("expand: batch shape {} does not broadcast to {}", to_string(from),
                     to_string(batch_shape));
  element_count(view.shape());
  return with_lock_of(dict, restrided(dict, view, [&](const Guest& guest) {
                        return guest.expand(guest.shape().spliced(0, from.size(), view.shape()));
                      }));
}

std::vector<TensorDict> split(const TensorDict& dict, std::span<const std::int64_t> sizes, int axis) {
  axis = batch_axis("split", dict, axis);
  std::int64_t left = dict.batch_shape()[axis];
  for (const std::int64_t size : sizes) left = size < 0 || size > left ? -1 : left - size;
  if (left != 0)
    fail<ShapeError>("split: the sizes must add up to {}, and none be negative", dict.batch_shape()[axis]);
  std::int64_t start = 0;
  std::vector<TensorDict> parts = parts_along(
      dict, axis, std::ssize(sizes),
      [&](Restride& view, std::int64_t part) {
        view.keep(axis, {.start = sizes[part] == 0 ? 0 : start, .count = sizes[part]});
        start += sizes[part];
      },
      [&](const Guest& guest) { return guest.split(axis, sizes); });
  for (const TensorDict& part : parts) with_lock_of(dict, part);
  return parts;
}

std::vector<TensorDict> split(const TensorDict& dict, std::int64_t size, int axis) {
  const std::int64_t length = dict.batch_shape()[batch_axis("split", dict, axis)];
  if (size < 0 || (size == 0 && length > 0))
    fail<ShapeError>("split: the size must be positive, not {}", size);
  std::vector<std::int64_t> sizes(length == 0 ? 0 : length / size, size);
  if (length == 0 || length % size != 0) sizes.push_back(length == 0 ? 0 : length % size);
  return split(dict, sizes, axis);
}

std::vector<TensorDict> chunk(const TensorDict& dict, std::int64_t count, int axis) {
  if (count < 1) fail<ShapeError>("chunk: the number of chunks must be positive, not {}", count);
  const std::int64_t length = dict.batch_shape()[batch_axis("chunk", dict, axis)];
  return length == 0 ? split(dict, std::vector<std::int64_t>(count), axis)
                     : split(dict, (length - 1) / count + 1, axis);
}

std::vector<TensorDict> unbind(const TensorDict& dict, int axis) {
  axis = batch_axis("unbind", dict, axis);
  return parts_along(
      dict, axis, dict.batch_shape()[axis], [&](Restride& view, std::int64_t part) { view.fix(axis, part); },
      [&](const Guest& guest) { return guest.unbind(axis); });
}

}  // namespace batchtree
