#include "leaves.h"

#include <array>
#include <utility>

#include "core/fail.h"
#include "errors.h"
#include "guest.h"
#include "numpy_arrays.h"
#include "torch_arrays.h"

namespace batchtree::python {
namespace {

constexpr auto kFrameworks = std::to_array<std::pair<std::string_view, Kind>>(
    {{"torch", Kind::torch}, {"numpy", Kind::numpy}, {"jax", Kind::jax}, {"batchtree", Kind::batchtree}});

Leaf::Origin origin(Kind kind, nb::handle object = {}) {
  return {static_cast<std::uint8_t>(kind), object ? hold(object) : nullptr};
}

bool has_dtype_kind(nb::handle numpy_array, std::string_view kinds) {
  return kinds.find(text_of(numpy_array.attr("dtype").attr("kind"))) != std::string_view::npos;
}

Leaf from_array(nb::handle array, Kind kind) {
  std::optional<Tensor> view;
  if (kind == Kind::batchtree) view = follow_owner(nb::cast<const Tensor&>(array));
  if (kind == Kind::numpy) view = view_numpy(array);
  if (kind == Kind::torch) view = view_torch(array);
  if (!view) return {make_guest(array, kind), origin(kind, array)};
  if (kind == Kind::numpy && view->dtype() == DType::bfloat16) kind = Kind::numpy_with_bfloat16;
  return {*std::move(view), origin(kind, array)};
}

nb::object export_tensor(const Tensor& tensor, Kind kind) {
  if (kind == Kind::torch) return to_torch(tensor);
  if (kind == Kind::jax)
    return nb::module_::import_("jax.numpy").attr("asarray")(to_numpy(follow_owner(tensor)));
  const bool numpy_has_it =
      kind == Kind::numpy_with_bfloat16 || (kind == Kind::numpy && tensor.dtype() != DType::bfloat16);
  return numpy_has_it ? to_numpy(follow_owner(tensor)) : nb::cast(tensor, nb::rv_policy::copy);
}

}  // namespace

std::optional<Kind> to_framework(nb::handle name) {
  if (name.is_none()) return std::nullopt;
  for (const auto& [text, kind] : kFrameworks) {
    if (nb::isinstance<nb::str>(name) && text_of(name) == text) return kind;
  }
  fail<ArgumentError>(R"(framework {} is not one of "torch", "numpy", "jax", "batchtree")",
                      text_of(nb::repr(name)));
}

nb::object framework_name(std::optional<Kind> framework) {
  for (const auto& [text, kind] : kFrameworks) {
    if (framework == kind) return to_str(text);
  }
  return nb::none();
}

std::optional<Kind> array_kind(nb::handle object) {
  if (is_torch_tensor(object)) return Kind::torch;
  if (is_numpy_array(object)) return Kind::numpy;
  if (nb::isinstance<Tensor>(object)) return Kind::batchtree;
  const nb::handle jax = imported("jax");
  if (jax && nb::hasattr(jax, "Array") && nb::isinstance(object, nb::getattr(jax, "Array"))) return Kind::jax;
  return std::nullopt;
}

Leaf to_leaf(nb::handle value, bool beside_torch) {
  return calling_python([&] {
    if (const std::optional<Kind> kind = array_kind(value)) return from_array(value, *kind);
    const bool only_dlpack = nb::hasattr(value, "__dlpack__") && !nb::hasattr(value, "__array__");
    const nb::object array = numpy().attr(only_dlpack ? "from_dlpack" : "asarray")(value);
    if (!has_dtype_kind(array, "biufc") && !view_numpy(array)) {
      fail<DTypeError>("expected an array, a number or a list of numbers but got {}", class_name(value));
    }
    if (!beside_torch) return from_array(array, Kind::numpy);
    // torch has its own default dtype for Python's floats.
    if (nb::hasattr(value, "__array__") || only_dlpack)
      return converted(from_array(array, Kind::numpy), Kind::torch);
    return from_array(nb::module_::import_("torch").attr("as_tensor")(value), Kind::torch);
  });
}

void refresh(Leaf& leaf) {
  if (leaf.guest() != nullptr) return;
  const Tensor tensor = leaf.tensor();
  if (kind_of(leaf) == Kind::torch) {
    const nb::object object =
        leaf.origin().object || owner_needs_grad(tensor) ? object_of(leaf) : nb::object();
    if (object && !still_views(tensor, object)) {
      Leaf current = from_array(object, Kind::torch);
      if (current.guest() == nullptr)
        current = Leaf(current.tensor().with_format(tensor.format()), current.origin());
      leaf = std::move(current);
    }
    if (object) return;
  }
  follow_owner(tensor);
}

Leaf converted(Leaf leaf, std::optional<Kind> framework) {
  const Kind kind = kind_of(leaf) == Kind::numpy_with_bfloat16 ? Kind::numpy : kind_of(leaf);
  if (!framework || kind == framework || kind == Kind::sequence) return leaf;
  if (leaf.guest() != nullptr && kind == Kind::numpy) {
    const nb::handle array = held(leaf.origin().object);
    // Strings, dates and objects exist nowhere else.
    if (has_dtype_kind(array, "OSUTMm")) return leaf;
    if (framework == Kind::torch && has_dtype_kind(array, "c")) {
      return to_leaf(nb::module_::import_("torch").attr("from_numpy")(in_native_order(array)));
    }
  }
  return {leaf.to_tensor(), origin(*framework)};
}

nb::object object_of(Leaf& leaf) {
  if (leaf.origin().object) return nb::borrow(held(leaf.origin().object));
  const Tensor tensor = leaf.tensor();
  const Kind kind = kind_of(leaf);
  nb::object object = export_tensor(tensor, kind);
  // NumPy's view of torch's memory would not follow it when it moves.
  if (kind == Kind::torch || kind == Kind::batchtree || !has_torch_owner(tensor))
    leaf.origin().object = hold(object);
  return object;
}

nb::object give_object(const Leaf& leaf) {
  if (leaf.origin().object) return nb::borrow(held(leaf.origin().object));
  return kind_of(leaf) == Kind::torch ? give_to_torch(leaf.tensor())
                                      : export_tensor(leaf.tensor(), kind_of(leaf));
}

}  // namespace batchtree::python
