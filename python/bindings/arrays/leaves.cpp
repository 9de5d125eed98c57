#include "bindings/arrays/leaves.h"

#include <array>
#include <utility>

#include "batchtree/tensor/arithmetic.h"
#include "bindings/arrays/dlpack_protocol.h"
#include "bindings/arrays/guest.h"
#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/times.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/base/enums.h"
#include "bindings/base/errors.h"
#include "bindings/base/extras.h"
#include "bindings/dict/gpus.h"
#include "bindings/dict/ragged.h"
#include "core/fail.h"
#include "dict/time_kinds.h"

namespace batchtree::python {
namespace {

constexpr auto kFrameworks = std::to_array<std::pair<std::string_view, Kind>>(
    {{"torch", Kind::torch}, {"numpy", Kind::numpy}, {"jax", Kind::jax}, {"batchtree", Kind::batchtree}});

Leaf::Origin origin(Kind kind, nb::handle object = {}) {
  return {static_cast<std::uint8_t>(kind), object ? hold(object) : nullptr};
}

Leaf from_array(nb::handle array, Kind kind) {
  std::optional<Tensor> view;
  if (kind == Kind::batchtree) view = follow_owner(nb::cast<const Tensor&>(array));
  if (kind == Kind::numpy) view = view_numpy(array);
  if (kind == Kind::torch) view = view_torch(array);
  if (!view) return guest_leaf(array, kind, Standing::settled);
  if (kind == Kind::numpy && view->dtype() == DType::bfloat16) kind = Kind::numpy_with_bfloat16;
  return {*std::move(view), origin(kind, array)};
}

// JAX narrows 64-bit integers unless it is told not to, and would wrap those that do not fit.
nb::object to_jax(const Tensor& tensor) {
  nb::object array = import_extra("jax.numpy", "framework='jax'").attr("asarray")(to_numpy(pinned(tensor)));
  const DType taken = to_dtype(nb::getattr(array, "dtype"));
  if (is_integer(taken) && taken != tensor.dtype() && !equal(tensor.to(taken).to(tensor.dtype()), tensor)) {
    fail<DTypeError>("a value does not fit in JAX's {}; turn on jax_enable_x64", name(taken));
  }
  return array;
}

nb::object export_tensor(const Tensor& tensor, Kind kind) {
  const bool lacks_dtype =
      !is_ordinary(tensor.dtype()) || (kind == Kind::numpy && tensor.dtype() == DType::bfloat16);
  if (kind == Kind::batchtree || lacks_dtype || !tensor.device().is_cpu())
    return nb::cast(tensor, nb::rv_policy::copy);
  if (kind == Kind::torch) return to_torch(tensor);
  if (is_time_kind(static_cast<std::uint8_t>(kind))) return times_object({tensor, origin(kind)});
  return kind == Kind::jax ? to_jax(tensor) : to_numpy(pinned(tensor));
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
  // JAX's own test is slow, because for a tracer the answer depends on the instance.
  static nb::handle concrete_jax_type;
  if (object.type().is(concrete_jax_type)) return Kind::jax;
  const nb::handle jax = imported("jax");
  if (!jax || !nb::hasattr(jax, "Array") || !nb::isinstance(object, nb::getattr(jax, "Array")))
    return std::nullopt;
  if (!concrete_jax_type && std::string_view(Py_TYPE(object.ptr())->tp_name).ends_with("ArrayImpl"))
    concrete_jax_type = object.type().inc_ref();
  return Kind::jax;
}

Leaf to_leaf(nb::handle value, bool beside_torch) {
  return calling_python([&] {
    if (const std::optional<Kind> kind = array_kind(value)) return from_array(value, *kind);
    if (is_ragged(value)) return ragged_leaf(value);
    if (nb::hasattr(value, "__dlpack__")) {
      if (std::optional<Tensor> view = view_dlpack(value))
        return Leaf(*std::move(view), origin(beside_torch ? Kind::torch : Kind::numpy));
    }
    static nb::handle as_array;
    const nb::object array =
        call_out(from_package(as_array, "batchtree._arrays.array_likes", "as_array"), value);
    if (!has_dtype_kind(array, "biufc") && !view_numpy(array)) {
      fail<DTypeError>(
          "expected an array, a number or a list of numbers but got {} (as an array, {}); text goes in a "
          "bt.Tensor",
          class_name(value), text_of(nb::str("{}").format(array.attr("dtype"))));
    }
    if (!beside_torch) return from_array(array, Kind::numpy);
    // torch has its own default dtype for Python's floats.
    if (nb::hasattr(value, "__array__")) return converted(from_array(array, Kind::numpy), Kind::torch);
    return from_array(nb::module_::import_("torch").attr("as_tensor")(value), Kind::torch);
  });
}

Leaf to_stored_leaf(nb::handle array, Kind kind) {
  if (kind == Kind::torch) return guest_leaf(array, kind, Standing::unexamined);
  return calling_python([&] { return from_array(array, kind); });
}

void refresh(Leaf& leaf, Use use) {
  const nb::object stored = nb::borrow(held(leaf.origin().object));
  if (const Ragged* ragged = ragged_in(leaf)) {
    follow_owner(ragged->buffer());
    return;
  }
  if (leaf.guest() != nullptr) {
    if (use == Use::framework || !is_unexamined(leaf)) return;
    if (const std::optional<Tensor> view = view_torch(stored)) {
      const Format format = format_of_guest(leaf);
      leaf = Leaf(format == Format::unspecified ? *view : view->with_format(format),
                  origin(Kind::torch, stored));
    } else {
      settle(leaf);
    }
    return;
  }
  const Tensor tensor = leaf.tensor();
  if (stored && nb::isinstance<Tensor>(stored)) {
    // The Python object may have been resized.
    leaf = Leaf(follow_owner(nb::cast<const Tensor&>(stored)), leaf.origin());
  } else if (goes_to_torch(leaf) && (stored || use == Use::framework || owner_needs_grad(tensor) ||
                                     (use == Use::write && !tensor.storage()->writable()))) {
    const nb::object object = object_of(leaf);
    if (use != Use::framework && owner_agrees(*tensor.storage(), object, OwnerCheck::to_read) &&
        Described(object).matches(tensor) && tensor.fits_storage()) {
      return;
    }
    leaf = guest_leaf(object, Kind::torch, Standing::unexamined, tensor.format());
    refresh(leaf, use);
  } else {
    follow_owner(tensor);
  }
}

bool goes_to_torch(const Leaf& leaf) {
  return kind_of(leaf) == Kind::torch && is_ordinary(leaf.tensor().dtype()) &&
         leaf.tensor().device().is_cpu();
}

Leaf converted(Leaf leaf, std::optional<Kind> framework) {
  if (const Ragged* ragged = ragged_in(leaf); ragged != nullptr && framework) {
    const auto wanted = static_cast<std::uint8_t>(*framework);
    return ragged->kind() == wanted ? leaf : Leaf(ragged->with_kind(wanted)).reshape(leaf.shape());
  }
  const Kind kind = kind_of(leaf) == Kind::numpy_with_bfloat16 ? Kind::numpy : kind_of(leaf);
  if (!framework || kind == framework || kind >= Kind::sequence) return leaf;
  // Other frameworks have no strings, dates or objects.
  const bool is_numpy_only =
      leaf.guest() != nullptr && kind == Kind::numpy &&
      has_dtype_kind(held(leaf.origin().object), framework == Kind::batchtree ? "OSMm" : "OSUTMm");
  if (is_numpy_only) return leaf;
  refresh(leaf);
  Tensor tensor = leaf.to_tensor();
  if ((framework == Kind::torch || framework == Kind::jax) && tensor.defined() && is_cuda(tensor.device()) &&
      is_ordinary(tensor.dtype()))
    return guest_leaf(copied_to(framework_name(framework), tensor), *framework, Standing::settled,
                      tensor.format());
  return {std::move(tensor), origin(*framework)};
}

nb::object object_of(Leaf& leaf) {
  if (leaf.origin().object) return nb::borrow(held(leaf.origin().object));
  if (ragged_in(leaf) != nullptr) {
    nb::object object = ragged_object(leaf);
    leaf.origin().object = hold(object);
    return object;
  }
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
  if (ragged_in(leaf) != nullptr) return ragged_object(leaf);
  return goes_to_torch(leaf) ? give_to_torch(leaf.tensor()) : export_tensor(leaf.tensor(), kind_of(leaf));
}

}  // namespace batchtree::python
