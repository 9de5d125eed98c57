// Work on the values of every leaf.
#include <nanobind/stl/string_view.h>

#include "batchtree/dict/arithmetic.h"
#include "bindings/arrays/torch_api.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/dict/dict_values.h"
#include "core/fail.h"
#include "dict/walks.h"

namespace batchtree::python {
namespace {

// torch computes what the library would not give the same bits for.
Use use_of(const Pointwise& function) {
  return function.is_exact && defaults_to_float32() ? Use::read : Use::framework;
}

std::vector<TensorDict::Value> operands_of(const Self& self, const nb::tuple& given, Use use, Use own_use) {
  std::vector<TensorDict::Value> operands;
  operands.reserve(given.size());
  for (const nb::handle operand : given) {
    operands.push_back(operand.is(self.h) ? self.p->dict : to_argument(*self.p, operand, use));
    if (!std::holds_alternative<Leaf>(operands.back()) || std::get<Leaf>(operands.back()).is_array())
      continue;
    fail<DTypeError>("expected a TensorDict, an array or a number but got {}", class_name(operand));
  }
  refresh(self.p->dict, own_use);
  return operands;
}

nb::object pointwise_of(const Self& self, std::string_view name, const nb::tuple& given, nb::handle absent) {
  const Use use = use_of(pointwise_function(name));
  std::optional<Leaf> stand_in;
  if (!absent.is_none()) {
    const TensorDict::Value value = to_argument(*self.p, absent, use);
    if (!std::holds_alternative<Leaf>(value))
      fail<DTypeError>("{}: the default must be an array or a number", name);
    stand_in = std::get<Leaf>(value);
  }
  return derived(self, pointwise(name, operands_of(self, given, use, use), stand_in));
}

nb::object pointwise_in_place(const Self& self, std::string_view name, const nb::tuple& given) {
  const Use use = use_of(pointwise_function(name));
  pointwise_(name, operands_of(self, given, use, use == Use::read ? Use::write : use));
  return nb::borrow(self.h);
}

// Applies `function` to each array, with `leading` in place of the first `replaced` batch axes.
nb::object map_arrays(const Self& self, nb::handle function, int replaced, nb::handle leading) {
  const Shape shape = to_dims(leading);
  // Each array is made here, so that it is this dict's own from now on.
  self.h.attr("values")(true, true);
  return derived(self, self.p->dict.map_leaves(replaced, shape, [&](Leaf leaf) {
    if (!leaf.is_array() && replaced == 0) return leaf.guest()->carried();
    if (!leaf.is_array()) return leaf.guest()->fitted(shape.followed_by(leaf.shape().from(replaced)));
    return calling_python([&] {
      const nb::object result = call_out(function, object_of(leaf));
      const std::optional<Kind> kind = array_kind(result);
      return converted(kind ? to_stored_leaf(result, *kind) : to_leaf(result), self.p->framework);
    });
  }));
}

template <TensorDict (*kCopy)(const TensorDict&)>
nb::object copied(const Self& self) {
  refresh(self.p->dict);
  return derived(self, kCopy(self.p->dict));
}

}  // namespace

void bind_dict_arithmetic(nb::module_& module, nb::class_<PyDict>& dict) {
  const auto copy = [](const Self& self) { return derived(self, self.p->dict.copy()); };
  dict.def("copy", copy, nb::sig("def copy(self) -> typing.Self"),
           "Copies the dict and its nested dicts. The arrays are shared.")
      .def("__copy__", copy)
      .def(
          "clone",
          [copy](const Self& self, bool recurse) { return recurse ? copied<clone>(self) : copy(self); },
          "recurse"_a = true, nb::sig("def clone(self, recurse: bool = True) -> typing.Self"),
          "Copies the dict and every array in it. With `recurse=False`, the arrays are shared.")
      .def("contiguous", &copied<contiguous>, nb::sig("def contiguous(self) -> typing.Self"))
      .def(
          "_consolidate",
          [](const Self& self, bool by_rows) {
            refresh(self.p->dict);
            return derived(self,
                           consolidate(self.p->dict, by_rows ? BlockLayout::rows : BlockLayout::fields));
          },
          "by_rows"_a = false, nb::sig("def _consolidate(self, by_rows: bool = False) -> typing.Self"))
      .def(
          "_cast",
          [](const Self& self, DType dtype) {
            // Floats that an integer cannot hold saturate here and wrap in torch.
            refresh(self.p->dict, is_integer(dtype) && is_ordinary(dtype) ? Use::framework : Use::read);
            return derived(self, to(self.p->dict, dtype));
          },
          nb::sig("def _cast(self, dtype: object, /) -> typing.Self"))
      .def(
          "_move",
          [](const Self& self, nb::handle target) {
            const Device device = to_optional_device(target).value();
            refresh(self.p->dict, device.is_cpu() ? Use::read : Use::framework);
            return derived(self, to(self.p->dict, device));
          },
          nb::sig("def _move(self, device: object, /) -> typing.Self"))
      .def(
          "_map", &map_arrays, "function"_a, "replaced"_a = 0, "leading"_a = nb::tuple(),
          nb::sig("def _map(self, function: object, replaced: int = 0, leading: object = ()) -> typing.Self"))
      .def("_pointwise", &pointwise_of, "name"_a, "operands"_a, "absent"_a = nb::none(),
           nb::sig("def _pointwise(self, name: str, operands: tuple[object, ...], absent: object = None) -> "
                   "typing.Self"))
      .def("_pointwise_", &pointwise_in_place,
           nb::sig("def _pointwise_(self, name: str, operands: tuple[object, ...], /) -> typing.Self"))
      .def(
          "_reduce",
          [](const Self& self, std::string_view name, nb::handle axes, bool features, bool keepdim,
             double correction) {
            const DictReduceOptions options{to_dims(axes), features, keepdim, correction};
            refresh(self.p->dict, Use::framework);
            return derived(self, reduce(name, self.p->dict, options));
          },
          nb::sig("def _reduce(self, name: str, dims: object, features: bool, keepdim: bool, correction: "
                  "float, /) -> "
                  "typing.Self"));

  module.def("pointwise_functions", [] {
    nb::dict arities;
    for (const Pointwise& function : pointwise_functions()) arities[to_str(function.name)] = function.arity;
    return arities;
  });
  module.def("to_dtype", &to_dtype, "dtype"_a);
}

}  // namespace batchtree::python
