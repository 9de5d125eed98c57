#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

#include "batchtree/transforms/batch_transform.h"
#include "batchtree/transforms/image_ops.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/base/gil.h"
#include "bindings/dict/py_dict.h"
#include "bindings/loader/steps.h"
#include "core/fail.h"
#include "transforms/op_makers.h"
#include "transforms/per_row.h"
#include "transforms/pipeline.h"

namespace batchtree::python {
namespace {

namespace ops = transforms;

/// The keywords that a Python op was defined with.
class Keywords final : public OpArguments {
 public:
  explicit Keywords(nb::dict values) : values_(std::move(values)) {}

  bool has(Name name) const override { return !at(name).is_none(); }
  bool is_text(Name name) const override { return nb::isinstance<nb::str>(at(name)); }
  std::string text(Name name) const override { return std::string(text_of(nb::str("{}").format(at(name)))); }
  DType dtype(Name name) const override { return to_dtype(at(name)); }
  Format format(Name name) const override { return to_format(at(name)); }
  Key key(Name name) const override { return required_key(at(name)); }

  std::vector<ops::Number> numbers(Name name) const override {
    const auto number = [&](nb::handle value) -> ops::Number {
      if (PyFloat_Check(value.ptr())) return PyFloat_AS_DOUBLE(value.ptr());
      return with_context(name, [&] { return to_int64(value); });
    };
    const nb::handle given = at(name);
    if (!PyList_Check(given.ptr()) && !PyTuple_Check(given.ptr())) return {number(given)};
    std::vector<ops::Number> all;
    for (const nb::handle each : nb::tuple(given)) all.push_back(number(each));
    return all;
  }

  std::vector<Transform> transforms(Name name) const override {
    std::vector<Transform> all;
    for (const nb::handle steps : at(name)) all.emplace_back(nb::cast<std::vector<Transform>>(steps));
    return all;
  }

  nb::handle at(Name name) const {
    PyObject* const found = PyDict_GetItemString(values_.ptr(), name);
    return found != nullptr ? found : Py_None;
  }

 private:
  nb::dict values_;
};

/// The function is held weakly, and the op's Python object keeps it alive. A function that refers back to its
/// op would otherwise make a cycle that the garbage collector cannot see.
Transform python_per_row(const Keywords& given) {
  const auto call = [function = hold(nb::weakref(given.at("function"))),
                     shown_as = to_framework(given.at("shown_as"))](const Tensor& row,
                                                                    const RowContext& context) {
    // The row may be the dataset's own memory, and functions do write to what they are given.
    const Leaf copy(row.clone(), {.kind = shown_as ? static_cast<std::uint8_t>(*shown_as) : context.kind});
    return with_gil([&] {
      const nb::object alive = call_out(held(function));
      if (alive.is_none()) fail<ArgumentError>("the op no longer exists");
      // The result is read after the GIL has gone, when Python could change it.
      return to_leaf(call_out(alive, give_object(copy), nb::int_(context.key.bits()))).to_tensor().clone();
    });
  };
  Op op =
      ops::per_row_op(call, {given.has("gives_one_shape") && given.flag("gives_one_shape"), given.stream()});
  op.is_random = given.flag("is_random");
  return Transform(step_of(std::move(op)));
}

nb::object apply(const nb::list& steps, nb::handle array, bool batched, std::optional<std::uint64_t> seed) {
  std::vector<Leaf> masks;
  const Leaf result =
      apply_transform(to_transform(steps, batched, std::nullopt),
                      takes_rows(steps) ? rows_leaf(array, batched) : to_leaf(array), batched, seed, &masks);
  if (masks.empty()) return give_object(result);
  nb::list results;
  results.append(give_object(result));
  for (const Leaf& mask : masks) results.append(give_object(mask));
  return nb::tuple(results);
}

template <class Op>
BatchTransform make_mix(double alpha, std::optional<std::int64_t> num_classes) {
  return Op({.alpha = alpha, .num_classes = num_classes});
}

nb::tuple mix(const BatchTransform& op, nb::handle images, nb::handle labels, std::uint64_t seed) {
  const Leaf image = to_leaf(images);
  const Leaf label = to_leaf(labels);
  const TensorDict mixed =
      op(TensorDict({{"image", image.to_tensor()}, {"label", label.to_tensor()}}, {}), RandomKey(seed));
  return nb::make_tuple(give_object(image.derived(mixed.at("image"))),
                        give_object(label.derived(mixed.at("label"))));
}

}  // namespace

void bind_transforms(nb::module_& module) {
  nb::class_<Transform> op(module, "Op");
  op.def(
        "__init__",
        [](Transform* self, const std::string& name, const nb::dict& arguments) {
          const Keywords given(arguments);
          new (self) Transform(name == "PerRow" ? python_per_row(given) : make_op(name, given));
        },
        "name"_a, "arguments"_a)
      .def_prop_ro("is_random", &Transform::is_random)
      .def_prop_ro("mask_keys", [](const Transform& self) {
        nb::list keys;
        for (const Key& key : mask_keys(self)) keys.append(to_python(key));
        return keys;
      });
  op.attr("default_max_pixels") = ops::kDefaultMaxPixels;

  nb::class_<BatchTransform>(module, "Mix")
      .def_static("mix_up", &make_mix<ops::MixUp>, "alpha"_a, "num_classes"_a.none())
      .def_static("cut_mix", &make_mix<ops::CutMix>, "alpha"_a, "num_classes"_a.none())
      .def("__call__", &mix, "images"_a, "labels"_a, "seed"_a,
           nb::sig("def __call__(self, images: object, labels: object, seed: int) -> tuple[typing.Any, "
                   "typing.Any]"));

  module.def("takes_rows", [](const nb::list& steps) { return takes_rows(steps); }, "steps"_a);
  module.def("apply", &apply, "steps"_a, "array"_a.none(), "batched"_a, "seed"_a.none());
}

}  // namespace batchtree::python
