#include "bindings/arrays/torch_writes.h"

#include <algorithm>
#include <array>
#include <bit>
#include <set>

#include "bindings/arrays/torch_api.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

bool requires_grad(nb::handle operand) {
  return is_torch_tensor(operand) && is_true(read(torch().requires_grad, operand));
}

// Other subclasses may do anything with an operation.
bool is_plain_or_parameter(nb::handle tensor) {
  static nb::handle parameter;
  return tensor.type().is(torch().tensor_type) ||
         tensor.type().is(from_package(parameter, "torch.nn", "Parameter"));
}

void check_autograd(const nb::list& operands) {
  const nb::object target = operands[0];
  const bool is_known = is_plain_or_parameter(target);
  if (is_known && is_true(ask(torch().is_inference, target)) &&
      !is_true(call_out(torch().is_inference_mode_enabled)))
    fail<DTypeError>(
        "a tensor made in inference_mode cannot be written to in place outside it; clone it first");
  bool records = false;
  for (const nb::handle operand : operands) records = records || requires_grad(operand);
  if (!records || !is_grad_enabled()) return;
  const nb::object base = is_known ? nb::getattr(target, "_base") : nb::object(nb::none());
  if (requires_grad(target) && is_true(nb::getattr(base.is_none() ? target : base, "is_leaf")))
    fail<DTypeError>("a leaf tensor that requires grad cannot be written to in place");
  if (base.is_none() ||
      !(is_true(target.attr("is_floating_point")()) || is_true(target.attr("is_complex")())))
    return;
  const nb::object autograd = torch().module.attr("_C").attr("_autograd");
  if (!autograd.attr("_get_creation_meta")(target).equal(torch().default_creation)) {
    fail<DTypeError>(
        "autograd cannot follow a write to a view that was made under no_grad, or by split or unbind; clone "
        "it first");
  }
}

/// All that torch's refusal depends on beside shapes and autograd: the name, and three numbers for each
/// operand.
using Signature = std::array<std::int64_t, 10>;

std::optional<Signature> signature_of(std::string_view name, const nb::list& operands) {
  Signature signature{static_cast<std::int64_t>(std::hash<std::string_view>()(name))};
  std::size_t next = 1;
  const auto add = [&](nb::handle type, std::int64_t value, std::int64_t flag) {
    for (const std::int64_t each : {reinterpret_cast<std::int64_t>(type.ptr()), value, flag})
      signature.at(next++) = each;
  };
  for (const nb::handle operand : operands) {
    if (PyComplex_Check(operand.ptr())) {
      add(operand.type(), nb::hash(operand), PyComplex_ImagAsDouble(operand.ptr()) == 0 ? 0 : 1);
    } else if (!is_torch_tensor(operand)) {
      add(operand.type(), std::bit_cast<std::int64_t>(PyFloat_AsDouble(operand.ptr())), 0);
    } else if (!is_plain_or_parameter(operand)) {
      return std::nullopt;
    } else if (const Described seen(operand); seen.dtype_on_cpu()) {
      const bool is_scalar = seen.shape().empty();
      add(read(torch().dtype, operand), 0, is_scalar ? 0 : 1);
    } else {
      add(read(torch().dtype, operand), nb::hash(operand.attr("device")),
          to_int64(operand.attr("ndim")) == 0 ? 2 : 3);
    }
  }
  return signature;
}

// Does the write on one element, the first time that such a write is seen.
void rehearse(std::string_view name, const nb::list& operands, const TorchWrite& write) {
  constexpr std::size_t kKept = 1024;
  static std::set<Signature> passed;
  const std::optional<Signature> signature = signature_of(name, operands);
  // A trace would record the rehearsal.
  if (!signature || passed.contains(*signature) || (is_tracing() && !is_transforming())) return;
  nb::list small;
  for (const nb::handle operand : operands) {
    small.append(!is_torch_tensor(operand)
                     ? nb::borrow(operand)
                     : torch().module.attr("ones")(
                           to_int64(operand.attr("ndim")) == 0 ? nb::tuple() : nb::make_tuple(1),
                           nb::arg("dtype") = operand.attr("dtype"),
                           nb::arg("device") = operand.attr("device")));
  }
  write(small);
  if (passed.size() == kKept) passed.clear();
  passed.insert(*signature);
}

bool is_expanded(nb::handle tensor) {
  if (!is_plain_or_parameter(tensor)) return false;
  const Described seen(tensor);
  if (!seen || std::ssize(seen.shape()) > kMaxRank || std::ranges::count(seen.shape(), 0) > 0) return false;
  const Strides strides = seen.strides();
  for (int axis = 0; axis < strides.size(); ++axis) {
    if (strides[axis] == 0 && seen.shape()[axis] > 1) return true;
  }
  return false;
}

}  // namespace

void check_torch_write(std::string_view name, const nb::list& operands, const TorchWrite& write) {
  check_autograd(operands);
  if (write) rehearse(name, operands, write);
}

void check_not_expanded(nb::handle target, nb::handle view) {
  if (is_expanded(target) && (!view || is_expanded(nb::object(target[view]))))
    fail<ShapeError>("cannot write to an expanded view, whose elements share memory; clone it first");
}

bool copy_aliases(nb::list& operands) {
  const auto storage_of = [](const nb::object& operand) {
    return is_torch_tensor(operand) && is_plain_or_parameter(operand) && Described(operand)
               ? ask(torch().untyped_storage, operand)
               : nb::object();
  };
  const nb::object own = storage_of(operands[0]);
  bool found = false;
  for (std::size_t i = 1; own && i < operands.size(); ++i) {
    if (!storage_of(operands[i]).is(own)) continue;
    operands[i] = operands[i].attr("clone")();
    found = true;
  }
  return found;
}

}  // namespace batchtree::python
