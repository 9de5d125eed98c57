#include "py_dict.h"

#include <algorithm>
#include <utility>
#include <vector>

#include "batchtree/loader/tensor_dataset.h"
#include "core/fail.h"
#include "dict/node.h"
#include "torch_arrays.h"

namespace batchtree::python {
namespace {

bool append_parts(nb::handle key, int depth, std::vector<std::string>& parts) {
  if (nb::isinstance<nb::str>(key)) {
    parts.emplace_back(text_of(key));
    return true;
  }
  if (!PyTuple_Check(key.ptr()) || depth > kMaxNesting) return false;
  for (const nb::handle part : key) {
    if (!append_parts(part, depth + 1, parts)) return false;
  }
  return true;
}

bool is_mapping(nb::handle value) {
  return PyDict_Check(value.ptr()) ||
         (!array_kind(value) &&
          nb::isinstance(value, nb::getattr(nb::module_::import_("collections.abc"), "Mapping")));
}

// A TensorDict, ours or tensordict's, has one.
Shape own_batch_shape(nb::handle mapping) {
  return PyDict_Check(mapping.ptr()) || !nb::hasattr(mapping, "batch_size")
             ? Shape()
             : to_dims(mapping.attr("batch_size"));
}

bool has_torch_leaf(const TensorDict& dict) {
  return std::ranges::any_of(dict.values(), [](const TensorDict::Value& value) {
    const auto* nested = std::get_if<TensorDict>(&value);
    return nested != nullptr ? has_torch_leaf(*nested) : kind_of(std::get<Leaf>(value)) == Kind::torch;
  });
}

// Works on copies, because calling torch may let another thread set entries, which moves them.
void refresh_below(TensorDict dict, const Key& path) {
  for (std::size_t i = 0; i < dict.names().size(); ++i) {
    if (const auto* nested = std::get_if<TensorDict>(&dict.values()[i])) {
      refresh_below(*nested, path.child(dict.names()[i]));
      continue;
    }
    const Leaf before = std::get<Leaf>(dict.values()[i]);
    Leaf after = before;
    try {
      refresh(after);
      check_batch_shape(after, dict.batch_shape());
    } catch (...) {
      rethrow_with_context(to_string(path.child(dict.names()[i])));
    }
    replace_if_unchanged(dict.values_unchecked()[i], before, std::move(after));
  }
}

/// Turns Python values into entries of a dict.
class Builder {
 public:
  Builder(TensorDict target, std::optional<Kind> framework) : target_(target), framework_(framework) {}

  void add(const Key& key, nb::handle value) {
    if (nb::isinstance<PyDict>(value)) {
      const auto& nested = nb::cast<const PyDict&>(value);
      const auto convert = [&](Leaf leaf) {
        refresh(leaf);
        return converted(std::move(leaf), framework_);
      };
      target_.set(key, !framework_ || nested.framework == framework_
                           ? nested.dict
                           : nested.dict.map_leaves(0, {}, convert));
    } else if (is_mapping(value)) {
      const TensorDict::Value* present = target_.find(key);
      if (present == nullptr || std::holds_alternative<Leaf>(*present))
        target_.set(key, TensorDict(own_batch_shape(value)));
      add_items(key, value);
    } else if (array_kind(value)) {
      add_leaf(key, value, false);
    } else {
      // It holds the key's place until it is known what the value stands beside.
      target_.set(key, TensorDict());
      plain_values_.emplace_back(key, nb::borrow(value));
    }
  }

  void add_items(const Key& path, nb::handle mapping) {
    for (const nb::handle item : nb::list(mapping.attr("items")())) {
      const Key key = required_key(nb::object(item[0]));
      Key full = path;
      for (const std::string& part : key.parts()) full = full.child(part);
      add(full, nb::object(item[1]));
    }
  }

  /// Numbers and lists become torch tensors if the dict, or `beside`, has any.
  void finish(const TensorDict& beside) {
    if (plain_values_.empty()) return;
    const bool beside_torch =
        framework_ ? framework_ == Kind::torch : has_torch_leaf(target_) || has_torch_leaf(beside);
    for (const auto& [key, value] : plain_values_) add_leaf(key, value, beside_torch);
  }

 private:
  void add_leaf(const Key& key, nb::handle value, bool beside_torch) {
    Leaf leaf;
    try {
      leaf = converted(to_leaf(value, beside_torch), framework_);
    } catch (...) {
      rethrow_with_context("set: " + to_string(key));
    }
    target_.set(key, std::move(leaf));
  }

  TensorDict target_;
  std::optional<Kind> framework_;
  std::vector<std::pair<Key, nb::object>> plain_values_;
};

}  // namespace

nb::object wrap(nb::handle type, PyDict contents) {
  nb::object instance = nb::inst_alloc(type);
  new (nb::inst_ptr<PyDict>(instance)) PyDict(std::move(contents));
  nb::inst_mark_ready(instance);
  return instance;
}

std::optional<Key> as_key(nb::handle key) {
  std::vector<std::string> parts;
  if (!append_parts(key, 0, parts) || parts.empty()) return std::nullopt;
  return Key(std::move(parts));
}

Key required_key(nb::handle key) {
  if (std::optional<Key> parsed = as_key(key)) return *std::move(parsed);
  fail<MissingKeyError>("keys are strings or tuples of them, not {}", text_of(nb::repr(key)));
}

nb::object to_python(const Key& key) {
  if (key.parts().size() == 1) return to_str(key.parts().front());
  nb::list parts;
  for (const std::string& part : key.parts()) parts.append(to_str(part));
  return nb::tuple(parts);
}

void replace_if_unchanged(TensorDict::Value& entry, const Leaf& before, Leaf after) {
  auto* stored = std::get_if<Leaf>(&entry);
  if (stored == nullptr || stored->guest() != nullptr || before.guest() != nullptr) return;
  const Tensor& now = stored->tensor();
  const Tensor& then = before.tensor();
  if (stored->origin().object == before.origin().object && now.storage() == then.storage() &&
      now.offset() == then.offset() && now.shape() == then.shape() && now.strides() == then.strides()) {
    std::swap(*stored, after);
  }
}

void refresh(TensorDict& dict) { refresh_below(dict, {}); }

void set_entry(PyDict& target, const Key& key, nb::handle value) {
  // Built aside under the same path, so that errors name it whole and leave the target alone.
  const TensorDict aside(target.dict.batch_shape());
  Builder builder(aside, target.framework);
  builder.add(key, value);
  builder.finish(target.dict);
  target.dict.set(key, aside.get(key));
}

PyDict make_dict(nb::handle source, nb::handle batch_size, std::optional<Kind> framework) {
  const bool is_dict = nb::isinstance<PyDict>(source);
  PyDict result{TensorDict(batch_size.is_none() ? own_batch_shape(source) : to_dims(batch_size)), framework};
  if (is_dict) {
    TensorDict given = nb::cast<const PyDict&>(source).dict;
    refresh(given);
    const TensorDict own =
        given.map_leaves(0, {}, [&](const Leaf& leaf) { return converted(leaf, framework); });
    for (std::size_t i = 0; i < own.names().size(); ++i) result.dict.set(own.names()[i], own.values()[i]);
  } else if (!source.is_none()) {
    if (!is_mapping(source))
      fail<DTypeError>("TensorDict: expected a mapping but got {}", class_name(source));
    Builder builder(result.dict, framework);
    builder.add_items({}, source);
    builder.finish(result.dict);
  }
  return result;
}

PyDict make_dict_of_fields(nb::handle tensors, nb::handle names, std::optional<Kind> framework) {
  std::vector<std::string> texts;
  if (!names.is_none()) {
    for (const nb::handle name : names) texts.emplace_back(text_of(name));
  }
  bool beside_torch = framework == Kind::torch;
  for (const nb::handle tensor : tensors) beside_torch = beside_torch || is_torch_tensor(tensor);
  std::vector<Leaf> leaves;
  for (const nb::handle tensor : tensors) {
    try {
      leaves.push_back(converted(to_leaf(tensor, beside_torch), framework));
    } catch (...) {
      const std::size_t i = leaves.size();
      rethrow_with_context(
          fmt::format("TensorDataset: field {:?}", i < texts.size() ? texts[i] : std::to_string(i)));
    }
  }
  return {dict_of_fields(leaves, texts), framework};
}

}  // namespace batchtree::python
