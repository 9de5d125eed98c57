#include "bindings/dict/dict_values.h"

#include <utility>

#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_api.h"
#include "bindings/base/errors.h"
#include "bindings/dict/ragged.h"
#include "bindings/tensor/py_tensor.h"
#include "core/fail.h"
#include "dict/walks.h"

namespace batchtree::python {
namespace {

bool has_torch_leaf(const TensorDict& dict) {
  return any_leaf(dict, [](const Leaf& leaf) { return kind_of(leaf) == Kind::torch; });
}

bool has_torch_value(nb::handle value, int depth) {
  if (const PyDict* dict = as_py_dict(value)) return has_torch_leaf(dict->dict);
  if (!PyDict_Check(value.ptr())) return is_torch_tensor(value);
  if (depth > kMaxNesting) fail<ArgumentError>("dicts may nest at most {} deep", kMaxNesting);
  for (const auto& [key, item] : nb::borrow<nb::dict>(value)) {
    if (has_torch_value(item, depth + 1)) return true;
  }
  return false;
}

class Builder {
 public:
  /// `whole` is all that is being stored in `target`.
  Builder(const PyDict& target, nb::handle whole) : target_(target), whole_(whole) {}

  TensorDict::Value value_for(const TensorDict& parent, const Path& path, nb::handle value) {
    const auto context = [&] { return "set: " + path(); };
    if (!PyDict_CheckExact(value.ptr())) {
      if (const PyDict* nested = as_py_dict(value))
        return with_context(context, [&] { return shared(parent, *nested); });
      if (const std::optional<Kind> kind = array_kind(value))
        return with_context(context, [&] { return leaf_for(parent, value, *kind); });
      if (is_ragged(value)) return converted(ragged_leaf(value), target_.framework);
      if (is_non_tensor(value)) return guest_leaf(value, Kind::non_tensor, Standing::settled);
      return value_for(parent, path, with_context(context, [&] { return adapted(value); }));
    }
    const TensorDict child = child_of(parent, path);
    fill(child, &path, value);
    return child;
  }

  void fill(const TensorDict& dict, const Path* parent, nb::handle mapping) {
    const auto items = nb::borrow<nb::dict>(mapping);
    dict.node()->reserve(dict.values().size() + items.size());
    for (const auto& item : items) {
      // The key and the value are held, since converting a value may run code that changes the mapping.
      const nb::object key = nb::borrow(item.first), value = nb::borrow(item.second);
      if (PyUnicode_Check(key.ptr())) {
        add(dict, {parent, text_of(key)}, value);
      } else {
        add_below(dict, parent, required_key(key).parts(), value);
      }
    }
  }

 private:
  // Whether this is the usual entry: a plain torch tensor that fits, with nothing to convert or to move.
  bool is_ready(const Node& node, nb::handle value) const {
    if (target_.framework.value_or(Kind::torch) != Kind::torch || (node.traits && node.traits->device) ||
        !is_torch_tensor(value) || !value.type().is(torch().tensor_type)) {
      return false;
    }
    const Described seen(value);
    return seen && Shape(seen.shape()).starts_with(node.batch_shape);
  }

  void add(const TensorDict& dict, const Path& path, nb::handle value) {
    if (is_ready(*dict.node(), value)) {
      dict.node()->put(path.name, TensorDict::Value(std::in_place_type<Leaf>, MadeInPlace{[&] {
                                                      return guest_leaf(value, Kind::torch,
                                                                        Standing::unexamined);
                                                    }}));
      return;
    }
    const auto* present =
        PyDict_CheckExact(value.ptr()) ? std::get_if<TensorDict>(dict.node()->find(path.name)) : nullptr;
    if (present != nullptr) {
      fill(unshared(dict, path.name), &path, value);
    } else {
      store(dict, path.name, conformed(dict, path, value_for(dict, path, value)));
    }
  }

  void add_below(const TensorDict& dict, const Path* parent, std::span<const std::string> parts,
                 nb::handle value) {
    const Path path{parent, parts.front()};
    if (parts.size() == 1) return add(dict, path, value);
    if (dict.node()->find(path.name) == nullptr) store(dict, path.name, child_of(dict, path));
    if (std::holds_alternative<Leaf>(*dict.node()->find(path.name)))
      fail<MissingKeyError>("set: {} is a tensor and cannot hold entries", path());
    add_below(unshared(dict, path.name), &path, parts.subspan(1), value);
  }

  // The nested dict that is there, or a copy in its place if it is the caller's and must not be added to.
  static TensorDict unshared(const TensorDict& dict, std::string_view name) {
    const auto& nested = std::get<TensorDict>(*dict.node()->find(name));
    if (nested.node().use_count() > 1) store(dict, name, nested.copy());
    return std::get<TensorDict>(*dict.node()->find(name));
  }

  Leaf leaf_for(const TensorDict& parent, nb::handle array, Kind kind) const {
    Leaf leaf = to_stored_leaf(array, kind);
    if (!target_.framework || target_.framework == kind) return leaf;
    leaf = converted(std::move(leaf), target_.framework);
    if (use_for(parent) == Use::framework) refresh(leaf, Use::framework);
    return leaf;
  }

  TensorDict shared(const TensorDict& parent, const PyDict& nested) const {
    const std::optional<Kind> framework = target_.framework;
    const auto is_another_kind = [&](const Leaf& leaf) {
      return leaf.is_array() && kind_of(leaf) != framework;
    };
    TensorDict dict = nested.dict;
    if (framework && (nested.framework != framework || any_leaf(dict, is_another_kind))) {
      refresh(dict);
      dict = dict.map_leaves(0, {}, [&](const Leaf& leaf) { return converted(leaf, framework); });
    }
    if (use_for(parent) == Use::framework) refresh(dict, Use::framework);
    return dict;
  }

  // Converts a value to an array, a dict or a wrapped value that is not an array. Numbers become torch
  // tensors beside torch tensors.
  nb::object adapted(nb::handle value) {
    static nb::handle adapt;
    if (!beside_torch_) {
      beside_torch_ = target_.framework ? target_.framework == Kind::torch
                                        : has_torch_leaf(target_.dict) || has_torch_value(whole_, 0);
    }
    return calling_python([&] {
      return call_out(from_package(adapt, "batchtree._dict.values", "adapt"), value,
                      nb::bool_(*beside_torch_));
    });
  }

  const PyDict& target_;
  nb::handle whole_;
  std::optional<bool> beside_torch_;
};

}  // namespace

std::optional<Device> to_optional_device(nb::handle device) {
  static nb::handle resolve;
  if (device.is_none()) return std::nullopt;
  return Device(text_of(call_out(from_package(resolve, "batchtree._base.devices", "device_name"), device)));
}

std::vector<std::string> to_axis_names(nb::handle names) {
  std::vector<std::string> texts;
  if (names.is_none()) return texts;
  for (const nb::handle name : names) {
    if (!name.is_none() && !PyUnicode_Check(name.ptr()))
      fail<DTypeError>("names: expected strings or None but got {}", class_name(name));
    if (texts.size() > kMaxRank) break;
    texts.emplace_back(name.is_none() ? "" : text_of(name));
  }
  return texts;
}

Shape own_batch_shape(nb::handle mapping) {
  return PyDict_Check(mapping.ptr()) || !nb::hasattr(mapping, "batch_size")
             ? Shape()
             : to_dims(mapping.attr("batch_size"));
}

Use use_for(const TensorDict& target) {
  const auto& traits = target.node()->traits;
  return traits && traits->device && !traits->device->is_cpu() ? Use::framework : Use::read;
}

void fill_dict(const PyDict& target, nb::handle source) {
  Builder builder(target, source);
  if (PyDict_CheckExact(source.ptr())) return builder.fill(target.dict, nullptr, source);
  const bool is_dict = as_py_dict(source) != nullptr;
  const TensorDict holder;
  const TensorDict::Value given = builder.value_for(holder, {nullptr, "source"}, source);
  const auto* dict = std::get_if<TensorDict>(&given);
  if (dict == nullptr) fail<SpecError>("TensorDict: expected a mapping but got {}", class_name(source));
  if (is_dict) refresh(*dict, use_for(target.dict));
  TensorDict filled = target.dict;
  const std::vector<std::string> names = dict->names();
  for (const std::string& name : names) filled.set(name, dict->get(name));
}

TensorDict::Value to_entry(const PyDict& target, const Key& key, nb::handle value) {
  // The entry is built under the whole path, so that errors name it, and like the deepest dict that is there.
  const auto build = [&](const auto& recurse, const TensorDict& parent, std::span<const std::string> parts,
                         const Path* above) -> TensorDict::Value {
    const Path path{above, parts.front()};
    if (parts.size() == 1) return Builder(target, value).value_for(parent, path, value);
    const auto* nested = std::get_if<TensorDict>(parent.node()->find(path.name));
    return recurse(recurse, nested != nullptr ? TensorDict(*nested) : child_of(parent, path),
                   parts.subspan(1), &path);
  };
  return build(build, target.dict, key.parts(), nullptr);
}

TensorDict::Value to_argument(const PyDict& target, nb::handle value, Use use) {
  if (const PyDict* dict = as_py_dict(value);
      dict != nullptr && (!target.framework || dict->framework == target.framework)) {
    refresh(dict->dict, use);
    return dict->dict;
  }
  const bool is_number =
      PyLong_Check(value.ptr()) || PyFloat_Check(value.ptr()) || PyComplex_Check(value.ptr());
  if (is_number) return Leaf(to_operand(value));
  if (const std::optional<Kind> kind = array_kind(value)) {
    Leaf leaf = to_stored_leaf(value, *kind);
    refresh(leaf, use);
    return leaf;
  }
  const TensorDict holder;
  if (PyDict_CheckExact(value.ptr())) {
    Builder(target, value).fill(holder, nullptr, value);
    refresh(holder, use);
    return holder;
  }
  store(holder, "value", Builder(target, value).value_for(holder, {nullptr, "value"}, value));
  refresh(holder, use);
  return holder.values().front();
}

}  // namespace batchtree::python
