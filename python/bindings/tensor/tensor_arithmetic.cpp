#include <nanobind/stl/optional.h>

#include "batchtree/tensor/arithmetic.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/bindings.h"
#include "bindings/tensor/py_tensor.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

using Binary = Tensor (*)(const Operand&, const Operand&);
using InPlace = const Tensor& (*)(const Tensor&, const Operand&);
using Reducer = Tensor (*)(const Tensor&, const ReduceOptions&);

void define_binary(nb::class_<Tensor>& tensor, const std::string& method, Binary apply, bool reflected) {
  const std::string signature = fmt::format("def {}(self, other: object) -> Tensor", method);
  tensor.def(
      method.c_str(),
      [=](const Tensor& self, nb::handle other) -> nb::object {
        const std::optional<Operand> operand = as_operand(other);
        if (!operand) return nb::not_implemented();
        return nb::cast(reflected ? apply(*operand, follow_owner(self))
                                  : apply(follow_owner(self), *operand));
      },
      "other"_a.none(), nb::sig(signature.c_str()));
}

void define_arithmetic(nb::class_<Tensor>& tensor, std::string_view op, Binary apply, InPlace update) {
  define_binary(tensor, fmt::format("__{}__", op), apply, false);
  define_binary(tensor, fmt::format("__r{}__", op), apply, true);
  const std::string method = fmt::format("__i{}__", op);
  const std::string signature = fmt::format("def {}(self, other: object) -> typing.Self", method);
  tensor.def(
      method.c_str(),
      [=](nb::pointer_and_handle<Tensor> self, nb::handle other) {
        const Operand operand = to_operand(other);
        update(writable(*self.p), operand);
        return nb::borrow(self.h);
      },
      "other"_a.none(), nb::sig(signature.c_str()));
}

void define_reduction(nb::class_<Tensor>& tensor, const char* method, Reducer reduce, const char* doc) {
  tensor.def(
      method,
      [=](const Tensor& self, nb::handle dim, bool keepdim) {
        const ReduceOptions options{dim.is_none() ? Dims() : to_dims(dim), keepdim};
        return reduce(follow_owner(self), options);
      },
      "dim"_a = nb::none(), "keepdim"_a = false, doc);
}

// As in torch, the method gives the extreme of all values or, along `dim`, the extremes and their indices.
void define_extreme(nb::class_<Tensor>& tensor, const char* method, Reducer reduce) {
  const std::string signature =
      fmt::format("def {}(self, dim: int | None = None, keepdim: bool = False) -> typing.Any", method);
  tensor.def(
      method,
      [=](const Tensor& self, std::optional<int> dim, bool keepdim) -> nb::object {
        if (!dim) return nb::cast(reduce(follow_owner(self), {.keepdim = keepdim}));
        const Tensor values = reduce(follow_owner(self), {.axes = {*dim}, .keepdim = true});
        const auto shaped = [&](const Tensor& kept) {
          return keepdim || kept.rank() == 0 ? kept : kept.select(*dim, 0);
        };
        const nb::object pair = nb::module_::import_("batchtree._arrays.samples")
                                    .attr("sample_type")(nb::make_tuple("values", "indices"));
        return pair(shaped(values), shaped(index_of(self, values, *dim)));
      },
      "dim"_a = nb::none(), "keepdim"_a = false, nb::sig(signature.c_str()),
      "The extreme of all values. With `dim`, the extreme `values` along it and their `indices`.");
}

Tensor clip_between(const Tensor& self, nb::handle min, nb::handle max) {
  const auto bound = [](nb::handle given) {
    return given.is_none() ? std::nullopt : std::optional(to_operand(given));
  };
  const std::optional<Operand> low = bound(min), high = bound(max);
  return clip(follow_owner(self), low, high);
}

}  // namespace

void bind_tensor_arithmetic(nb::class_<Tensor>& tensor) {
  define_arithmetic(tensor, "add", batchtree::operator+, batchtree::operator+=);
  define_arithmetic(tensor, "sub", batchtree::operator-, batchtree::operator-=);
  define_arithmetic(tensor, "mul", batchtree::operator*, batchtree::operator*=);
  define_arithmetic(tensor, "truediv", batchtree::operator/, batchtree::operator/=);
  for (const auto& [method, compare] : std::initializer_list<std::pair<const char*, Binary>>{
           {"__eq__", batchtree::operator==}, {"__ne__", batchtree::operator!=}, {"__lt__", batchtree::operator<},
           {"__le__", batchtree::operator<=}, {"__gt__", batchtree::operator>}, {"__ge__", batchtree::operator>=}}) {
    define_binary(tensor, method, compare, false);
  }
  for (const auto& [method, apply] : std::initializer_list<std::pair<const char*, Tensor (*)(const Tensor&)>>{
           {"__neg__", batchtree::operator-}, {"__abs__", abs}, {"abs", abs}, {"sqrt", sqrt}, {"log", log}, {"exp", exp}}) {
    tensor.def(
        method, [call = apply](const Tensor& self) { return call(follow_owner(self)); },
        "The function of this name, applied to each element.");
  }
  define_reduction(tensor, "sum", sum, "The sum of the values. Integers sum in int64.");
  define_reduction(tensor, "mean", mean, "The mean of the values. For integers it is float32.");
  define_reduction(tensor, "amin", min, "The least values, without their indices.");
  define_reduction(tensor, "amax", max, "The greatest values, without their indices.");
  define_extreme(tensor, "min", min);
  define_extreme(tensor, "max", max);
  tensor
      .def("clip", &clip_between, "min"_a = nb::none(), "max"_a = nb::none(),
           "The values, limited to the range from `min` to `max`.")
      .def(
          "equal",
          [](const Tensor& self, nb::handle other) {
            const Tensor given = to_tensor(other);
            return equal(follow_owner(self), given);
          },
          "other"_a, "Whether dtype, shape, device and every value agree.");
  tensor.def(
      "__contains__",
      [](const Tensor& self, nb::handle value) {
        const Operand operand = to_operand(value);
        return sum(follow_owner(self) == operand).get<std::int64_t>({}) > 0;
      },
      "value"_a);
  tensor.def("__array_ufunc__", [](nb::handle /*self*/, const nb::args& args, const nb::kwargs& kwargs) {
    return nb::module_::import_("batchtree._arrays.ufuncs").attr("apply")(*args, **kwargs);
  });
  tensor.def("__array_function__", [](nb::handle /*self*/, const nb::args& args) {
    return nb::module_::import_("batchtree._arrays.ufuncs").attr("call")(*args);
  });
}

}  // namespace batchtree::python
