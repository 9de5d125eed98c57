#include "bindings/dict/records.h"

#include <algorithm>

#include "batchtree/dict/record.h"
#include "bindings/arrays/guest.h"
#include "bindings/arrays/torch_api.h"
#include "bindings/base/bindings.h"
#include "bindings/base/errors.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

// A recipe is (class, fields), where a plain dict's class is None. A field is (key, name, value): the name of
// its entry in the dict, or None and the value that is carried along. Pickles hold recipes, so the form
// stays.

struct RecordApi {
  nb::handle base, layout_of, deepcopy, shape_name, custom_dimensions_name;
};

const RecordApi& record_api() {
  static RecordApi api;
  if (api.custom_dimensions_name) return api;
  from_package(api.base, "batchtree._classes.dataclass", "TensorDataclass");
  from_package(api.layout_of, "batchtree._classes.dataclass", "layout_of");
  from_package(api.deepcopy, "copy", "deepcopy");
  api.shape_name = PyUnicode_InternFromString("_shape");
  api.custom_dimensions_name = PyUnicode_InternFromString("_field_custom_dimensions");
  return api;
}

nb::handle item_of(nb::handle tuple, Py_ssize_t position) { return PyTuple_GET_ITEM(tuple.ptr(), position); }

bool is_dataclass(nb::handle value) {
  return PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(record_api().base.ptr())) != 0;
}

void force_attribute(nb::handle object, nb::handle name, nb::handle value) {
  if (PyObject_GenericSetAttr(object.ptr(), name.ptr(), value.ptr()) != 0) throw nb::python_error();
}

using Fields = std::vector<std::pair<nb::object, nb::object>>;

Fields fields_of(nb::handle value, int depth) {
  if (depth >= kMaxNesting) fail<ArgumentError>("fields may nest at most {} deep", kMaxNesting);
  Fields fields;
  if (PyDict_Check(value.ptr())) {
    for (const auto& [key, item] : nb::borrow<nb::dict>(value))
      fields.emplace_back(nb::borrow(key), nb::borrow(item));
    return fields;
  }
  const nb::object layout = call_out(record_api().layout_of, value.type());
  const auto names = nb::borrow<nb::tuple>(item_of(layout, 0));
  fields.reserve(names.size());
  for (const nb::handle name : names) fields.emplace_back(nb::borrow(name), nb::getattr(value, name));
  return fields;
}

bool has_torch_field(const Fields& fields, int depth) {
  return std::ranges::any_of(fields, [](const auto& field) { return is_torch_tensor(field.second); }) ||
         std::ranges::any_of(fields, [&](const auto& field) {
           const nb::handle value = field.second;
           return (PyDict_Check(value.ptr()) || is_dataclass(value)) &&
                  has_torch_field(fields_of(value, depth + 1), depth + 1);
         });
}

/// Makes the dict of one instance, whose rules also hold in the plain dicts among its fields.
class Reader {
 public:
  Reader(nb::handle instance, Standing standing, int depth)
      : instance_(instance),
        fields_(fields_of(instance, depth)),
        custom_dimensions_(nb::getattr(instance, record_api().custom_dimensions_name)),
        is_torch_(has_torch_field(fields_, depth)),
        standing_(standing),
        depth_(depth) {}

  bool is_torch() const { return is_torch_; }
  TensorDict read() const { return read(instance_.type(), fields_, depth_); }

  /// The batch shape, if the fields are torch tensors that all have it and hold no others, as a derived
  /// instance's mostly are.
  std::optional<Shape> shape_if_settled() const {
    std::optional<Shape> common;
    for (const auto& [key, value] : fields_) {
      if (PyDict_Check(value.ptr()) || is_dataclass(value)) return std::nullopt;
      if (!is_torch_tensor(value)) continue;
      const int features = feature_rank(key, value);
      if (!value.type().is(torch().tensor_type)) return std::nullopt;
      const Described seen(value);
      if (!seen || std::ssize(seen.shape()) < features) return std::nullopt;
      const Shape shape(seen.shape().first(seen.shape().size() - features));
      if (common && shape != *common) return std::nullopt;
      common = shape;
    }
    return common;
  }

 private:
  TensorDict read(nb::handle type, const Fields& fields, int depth) const {
    Broadcast entries(fields.size());
    nb::list recipe;
    for (const auto& [key, value] : fields) {
      const bool is_level = PyDict_Check(value.ptr()) || is_dataclass(value);
      const Kind kind =
          is_level || value.is_none() ? Kind::non_tensor : array_kind(value).value_or(Kind::non_tensor);
      if (!is_level && (is_torch_ ? kind != Kind::torch : kind == Kind::non_tensor)) {
        recipe.append(nb::make_tuple(key, nb::none(), value));
        continue;
      }
      // Keys of other types may print alike, so each gets a suffix that no ordinary string key has.
      const nb::object name =
          PyUnicode_Check(key.ptr()) ? key : nb::str("{}\x1f{}").format(key, recipe.size());
      if (!is_level) {
        entries.add(std::string(text_of(name)), leaf_for(value, kind), feature_rank(key, value));
      } else {
        entries.add(std::string(text_of(name)), PyDict_Check(value.ptr())
                                                    ? read(nb::none(), fields_of(value, depth + 1), depth + 1)
                                                    : Reader(value, standing_, depth + 1).read());
      }
      recipe.append(nb::make_tuple(key, name, nb::none()));
    }
    TensorDict dict = std::move(entries).to_dict();
    dict.node()->traits = std::make_shared<Traits>(Traits{.tag = hold(nb::make_tuple(type, recipe))});
    return dict;
  }

  Leaf leaf_for(nb::handle array, Kind kind) const {
    return kind == Kind::torch ? guest_leaf(array, kind, standing_) : to_stored_leaf(array, kind);
  }

  int feature_rank(nb::handle key, nb::handle array) const {
    PyObject* custom = PyDict_Check(custom_dimensions_.ptr())
                           ? PyDict_GetItem(custom_dimensions_.ptr(), key.ptr())
                           : nullptr;
    if (custom == nullptr) return 1;
    const std::int64_t wanted = to_int64(custom);
    return static_cast<int>(std::clamp<std::int64_t>(wanted, 0, to_int64(nb::getattr(array, "ndim"))));
  }

  nb::handle instance_;
  Fields fields_;
  nb::object custom_dimensions_;
  bool is_torch_;
  Standing standing_;
  int depth_;
};

nb::object carried(nb::handle value, bool copies) {
  PyObject* object = value.ptr();
  const bool is_atom = value.is_none() || PyLong_CheckExact(object) || PyFloat_CheckExact(object) ||
                       PyBool_Check(object) || PyUnicode_CheckExact(object) || PyFunction_Check(object);
  return copies && !is_atom ? call_out(record_api().deepcopy, value) : nb::borrow(value);
}

nb::object rebuild(const TensorDict& dict, nb::handle recipe, bool copies);

nb::object value_at(const TensorDict& dict, std::size_t position, bool copies) {
  const auto* nested = std::get_if<TensorDict>(&dict.node()->values[position]);
  if (nested == nullptr) {
    const bool is_array = std::get<Leaf>(dict.node()->values[position]).is_array();
    const nb::object object = leaf_object(dict, position);
    return is_array ? object : object.attr("data");
  }
  const TensorDict level = *nested;
  const nb::object own = nb::borrow(held(level.node()->traits_or_none().tag));
  return rebuild(level, own && PyTuple_Check(own.ptr()) ? own : nb::make_tuple(nb::none(), nb::list()),
                 copies);
}

// The dict's entries are the truth, since they may have been set or removed since the recipe was made.
nb::dict values_of(const TensorDict& dict, nb::handle recipe, bool copies) {
  nb::dict values;
  std::size_t found = 0;
  for (const nb::handle field : nb::cast<nb::list>(recipe[1])) {
    const nb::object key = field[0], name = field[1];
    const nb::handle wanted = name.is_none() ? key : name;
    const std::size_t position =
        PyUnicode_Check(wanted.ptr()) ? dict.node()->names->position_of(text_of(wanted)) : Names::kAbsent;
    found += position == Names::kAbsent ? 0 : 1;
    values[key] =
        position == Names::kAbsent ? carried(nb::object(field[2]), copies) : value_at(dict, position, copies);
  }
  for (std::size_t i = 0; found < dict.names().size() && i < dict.names().size(); ++i) {
    const nb::str name = to_str(dict.names()[i]);
    if (!values.contains(name) && dict.names()[i].find('\x1f') == std::string::npos)
      values[name] = value_at(dict, i, copies);
  }
  return values;
}

nb::object rebuild(const TensorDict& dict, nb::handle recipe, bool copies) {
  const nb::object type = recipe[0];
  if (type.is_none()) return values_of(dict, recipe, copies);
  const nb::dict values = values_of(dict, recipe, true);
  const nb::object layout = call_out(record_api().layout_of, type);
  Fields later;
  for (const nb::handle name : nb::borrow<nb::tuple>(item_of(layout, 1)))
    later.emplace_back(nb::borrow(name), values.attr("pop")(name));
  nb::object instance = nb::steal(PyObject_VectorcallDict(type.ptr(), nullptr, 0, values.ptr()));
  if (!instance) throw nb::python_error();
  for (const auto& [name, value] : later) force_attribute(instance, name, value);
  return instance;
}

void set_shape(nb::handle instance, const Shape& batch_shape, bool is_torch) {
  static nb::handle size_type;
  const nb::tuple shape = to_tuple(batch_shape);
  force_attribute(instance, record_api().shape_name,
                  is_torch ? call_out(from_package(size_type, "torch", "Size"), shape) : nb::object(shape));
}

void broadcast_fields(nb::handle instance) {
  const Reader reader(instance, Standing::settled, 0);
  if (const std::optional<Shape> shape = reader.shape_if_settled()) return set_shape(instance, *shape, true);
  const TensorDict dict = with_context([&] { return class_name(instance); }, [&] { return reader.read(); });
  if (!any_leaf(dict, &Leaf::is_array)) fail<ArgumentError>("TensorDataclass must have at least one tensor");
  const nb::object recipe = nb::borrow(held(dict.node()->traits->tag));
  for (const auto& [name, value] : values_of(dict, recipe, false)) force_attribute(instance, name, value);
  set_shape(instance, dict.batch_shape(), reader.is_torch());
}

}  // namespace

nb::object present(const Self& self, const TensorDict& dict) {
  const nb::object tag = nb::borrow(held(dict.node()->traits_or_none().tag));
  if (!tag) return derived(self, dict);
  return PyTuple_Check(tag.ptr()) ? rebuild(dict, tag, true)
                                  : tag.attr("_from_tensordict")(derived(self, dict));
}

void bind_records(nb::module_& module) {
  module.def("broadcast_fields", &broadcast_fields, "instance"_a);
  module.def(
      "dict_of_dataclass",
      [](nb::handle instance, const nb::type_object_t<PyDict>& type, bool for_views) {
        // Every field of the result is read at once, so torch may as well make the views itself.
        const Reader reader(instance, for_views ? Standing::settled : Standing::unexamined, 0);
        return wrap(type, with_context([&] { return class_name(instance); }, [&] { return reader.read(); }));
      },
      "instance"_a, "type"_a, "for_views"_a = false,
      nb::sig("def dict_of_dataclass(instance: object, type: type, for_views: bool = False) -> typing.Any"));
  module.def(
      "present", [](const Self& self) { return present(self, self.p->dict); }, "dict"_a,
      nb::sig("def present(dict: object) -> typing.Any"));
  module.def(
      "set_tag",
      [](const PyDict& self, nb::handle tag) {
        self.dict.node()->change_traits(
            [&](Traits& traits) { traits.tag = tag.is_none() ? nullptr : hold(tag); });
      },
      "dict"_a, nb::arg("tag").none(), nb::sig("def set_tag(dict: object, tag: object) -> None"));
  module.def(
      "tag_of",
      [](const PyDict& self) {
        const nb::handle tag = held(self.dict.node()->traits_or_none().tag);
        return tag ? nb::borrow(tag) : nb::none();
      },
      "dict"_a);
}

}  // namespace batchtree::python
