// A dict's batch shape, axis names and device.
#include <algorithm>
#include <set>

#include "dict/walks.h"

namespace batchtree {
namespace {

void rebatch(const TensorDict& dict, const Shape& shape, const Path* parent, bool only_checks) {
  for_each_entry(dict, parent, [&](const Path& path, std::size_t, const TensorDict::Value& value) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      if (!nested->batch_shape().starts_with(shape)) rebatch(TensorDict(*nested), shape, &path, only_checks);
      return;
    }
    with_context(path, [&] {
      const Leaf& leaf = std::get<Leaf>(value);
      if (leaf.is_array()) {
        if (only_checks) check_batch_shape(leaf, shape);
        return;
      }
      Leaf fitted = leaf.hold_guest()->fitted(shape);
      check_batch_shape(fitted, shape);
      if (!only_checks) dict.node()->put(path.name, std::move(fitted));
    });
  });
  if (only_checks) return;
  Node& node = *dict.node();
  if (node.has_axis_names())
    node.change_traits([&](Traits& traits) { traits.axis_names.resize(shape.size()); });
  node.batch_shape = shape;
}

void name_first_axes(const TensorDict& dict, const std::vector<std::string>& first, bool only_checks) {
  std::vector<std::string> names = dict.axis_names();
  std::copy_n(first.begin(), std::min(first.size(), names.size()), names.begin());
  std::set<std::string_view> seen;
  for (const std::string& name : names) {
    if (!name.empty() && !seen.insert(name).second)
      fail<ArgumentError>("names: {:?} is given to two axes", name);
  }
  if (!only_checks) dict.node()->change_traits([&](Traits& traits) { traits.axis_names = names; });
  for (const TensorDict::Value& value : dict.values()) {
    if (const auto* nested = std::get_if<TensorDict>(&value)) name_first_axes(*nested, first, only_checks);
  }
}

}  // namespace

const Shape& TensorDict::batch_shape() const noexcept { return node_->batch_shape; }

std::int64_t TensorDict::length() const {
  if (batch_shape().empty())
    fail<ShapeError>("the TensorDict has no rows, because its batch shape is []; give it a batch_size");
  return batch_shape()[0];
}

void set_batch_shape(const TensorDict& dict, const Shape& batch_shape, const Path* path) {
  element_count(batch_shape);
  for (const bool only_checks : {true, false}) rebatch(dict, batch_shape, path, only_checks);
}

void TensorDict::set_batch_shape(const Shape& batch_shape) {
  with_context("batch_size", [&] { batchtree::set_batch_shape(*this, Shape(batch_shape), nullptr); });
}

void TensorDict::infer_batch_shape(int max_rank) {
  std::optional<Shape> common;
  for_each_entry(*this, nullptr, [&](const Path&, std::size_t, const Value& value) {
    Shape shape;
    if (const auto* nested = std::get_if<TensorDict>(&value)) {
      TensorDict level = *nested;
      level.infer_batch_shape(max_rank);
      shape = level.batch_shape();
      if (!any_leaf(level, &Leaf::is_array) && (shape.empty() || level.leaves().empty())) return;
    } else {
      const Leaf leaf = std::get<Leaf>(value);
      shape = leaf.shape();
      if (!leaf.is_array() && shape.empty()) return;
    }
    if (!common) common = shape;
    common = shape.first(static_cast<int>(std::ranges::mismatch(shape, *common).in1 - shape.begin()));
  });
  const Shape shape = common.value_or(batch_shape());
  set_batch_shape(shape.first(std::clamp(max_rank, 0, shape.size())));
}

std::vector<std::string> TensorDict::axis_names() const {
  return node_->has_axis_names() ? node_->traits->axis_names : std::vector<std::string>(batch_shape().size());
}

void TensorDict::set_axis_names(const std::vector<std::string>& names) {
  const std::size_t rank = batch_shape().size();
  if (!names.empty() && names.size() != rank)
    fail<ArgumentError>("names: expected one for each of {} batch axes but got {}", rank, names.size());
  for (const bool only_checks : {true, false})
    name_first_axes(*this, names.empty() ? std::vector<std::string>(rank) : names, only_checks);
}

std::optional<Device> TensorDict::device() const {
  return node_->traits ? node_->traits->device : std::nullopt;
}

void TensorDict::clear_device() {
  node_->change_traits([](Traits& traits) { traits.device.reset(); });
  for (Value& value : node_->values) {
    if (auto* nested = std::get_if<TensorDict>(&value)) nested->clear_device();
  }
}

}  // namespace batchtree
