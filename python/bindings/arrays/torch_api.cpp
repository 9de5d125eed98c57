#include "bindings/arrays/torch_api.h"

#include <array>

#include "bindings/arrays/dlpack_types.h"
#include "bindings/base/extras.h"

namespace batchtree::python {
namespace {

// The table of DLPack 1's C exchange API, which older headers lack.
struct ExchangeApi {
  std::uint32_t major, minor;
  const void* previous;
  std::array<void (*)(), 2> unused_functions;
  decltype(Torch::adopt) adopt;
  decltype(Torch::describe) describe;
};

ExchangeApi find_exchange_api(nb::handle tensor_type) {
  const nb::object capsule = nb::getattr(tensor_type, "__dlpack_c_exchange_api__", nb::none());
  if (PyCapsule_IsValid(capsule.ptr(), "dlpack_exchange_api") == 0) return {};
  const auto* api =
      static_cast<const ExchangeApi*>(PyCapsule_GetPointer(capsule.ptr(), "dlpack_exchange_api"));
  return api->major == 1 ? *api : ExchangeApi{};
}

Torch find_torch() {
  const auto get = [](nb::handle owner, const char* name) { return nb::getattr(owner, name).release(); };
  const nb::handle module = import_extra("torch", "a torch tensor").release();
  // The public functions are Python wrappers around these, and cost as much again.
  const nb::handle native = get(module, "_C");
  const nb::handle autograd = get(native, "_autograd");
  const nb::handle tensor = get(module, "Tensor");
  const nb::handle storage = get(module, "UntypedStorage");
  const ExchangeApi exchange = find_exchange_api(tensor);
  return {.module = module,
          .tensor_type = tensor,
          .float32 = get(module, "float32"),
          .forward_ad = get(nb::module_::import_("torch.autograd.forward_ad"), "__dict__"),
          .current_level = PyUnicode_InternFromString("_current_level"),
          .default_creation = get(get(autograd, "CreationMeta"), "DEFAULT"),
          .to_dlpack = get(native, "_to_dlpack"),
          .from_dlpack = get(native, "_from_dlpack"),
          .is_grad_enabled = get(module, "is_grad_enabled"),
          .is_inference_mode_enabled = get(module, "is_inference_mode_enabled"),
          .increment_version = get(native, "_increment_version"),
          .is_tracing = get(native, "_is_tracing"),
          .dispatch_mode_count = get(native, "_len_torch_dispatch_stack"),
          .function_mode_count = get(native, "_len_torch_function_stack"),
          .get_default_dtype = get(module, "get_default_dtype"),
          .is_neg = get(tensor, "is_neg"),
          .untyped_storage = get(tensor, "untyped_storage"),
          .as_strided = get(tensor, "as_strided"),
          .storage_offset = get(tensor, "storage_offset"),
          .data_ptr = get(storage, "data_ptr"),
          .nbytes = get(storage, "nbytes"),
          .is_shared = get(storage, "is_shared"),
          .is_transforming = get(native, "_are_functorch_transforms_active"),
          .has_storage = get(native, "_has_storage"),
          .is_inference = get(tensor, "is_inference"),
          .unbind = get(tensor, "unbind"),
          .split_with_sizes = get(tensor, "split_with_sizes"),
          .set_creation_meta = get(autograd, "_set_creation_meta"),
          .get_item = get(nb::module_::import_("operator"), "getitem"),
          .is_view = get(tensor, "_is_view"),
          .swap_data_ptr = nb::getattr(storage, "_swap_data_ptr_", nb::none()).release(),
          .requires_grad = get(tensor, "requires_grad"),
          .dtype = get(tensor, "dtype"),
          .version = get(tensor, "_version"),
          .is_meta = get(tensor, "is_meta"),
          .describe = exchange.describe,
          .adopt = exchange.adopt};
}

// No guarded static: importing may let another thread in, which would then wait while holding the GIL.
Torch found_torch;

/// torch refuses to describe a tensor by an exception with a backtrace, which takes milliseconds. Asking
/// first would slow every plain tensor, so that is done only for a while after one has been refused.
class Refusals {
 public:
  bool foresees(nb::handle tensor) {
    if (wary_for_ == 0) return false;
    --wary_for_;
    if (only_in_transforms_ && !is_transforming()) return false;
    if (is_true(call_out(torch().has_storage, tensor)) && !is_true(read(torch().is_meta, tensor)))
      return false;
    wary_for_ = kWhile;
    return true;
  }

  void note() {
    only_in_transforms_ = (wary_for_ == 0 || only_in_transforms_) && is_transforming();
    wary_for_ = kWhile;
  }

 private:
  // So many questions cost about as much as one exception.
  static constexpr int kWhile = 20'000;

  int wary_for_ = 0;
  bool only_in_transforms_ = false;
};

Refusals refusals;

}  // namespace

const Torch& torch() {
  if (!found_torch.module) found_torch = find_torch();
  return found_torch;
}

bool is_torch_tensor(nb::handle object) {
  // No object is a tensor before its type's module has been imported, and that is a long name to look up.
  if (!found_torch.module &&
      !(PyType_HasFeature(Py_TYPE(object.ptr()), Py_TPFLAGS_HEAPTYPE) && imported("torch.utils.dlpack")))
    return false;
  return PyObject_TypeCheck(object.ptr(), reinterpret_cast<PyTypeObject*>(torch().tensor_type.ptr())) != 0;
}

nb::object torch_dtype(DType dtype) {
  return nb::getattr(torch().module, to_str(dtype == DType::boolean ? "bool" : name(dtype)));
}

nb::object read(nb::handle property, nb::handle tensor) {
  PyObject* value = Py_TYPE(property.ptr())->tp_descr_get(property.ptr(), tensor.ptr(), tensor.type().ptr());
  if (value == nullptr) throw nb::python_error();
  return nb::steal(value);
}

nb::object ask(nb::handle method, nb::handle object) {
  const PyMethodDef* native = Py_IS_TYPE(method.ptr(), &PyMethodDescr_Type)
                                  ? reinterpret_cast<PyMethodDescrObject*>(method.ptr())->d_method
                                  : nullptr;
  if (native == nullptr || native->ml_flags != METH_NOARGS) return call_out(method, object);
  PyObject* answer = native->ml_meth(object.ptr(), nullptr);
  if (answer == nullptr) throw nb::python_error();
  return nb::steal(answer);
}

bool records_gradient(nb::handle tensor) {
  const Torch& api = torch();
  if (is_true(read(api.requires_grad, tensor))) return true;
  PyObject* level = PyDict_GetItem(api.forward_ad.ptr(), api.current_level.ptr());
  return level != nullptr && to_int64(level) >= 0 &&
         !api.forward_ad["unpack_dual"](tensor).attr("tangent").is_none();
}

bool is_grad_enabled() { return is_true(call_out(torch().is_grad_enabled)); }

bool defaults_to_float32() {
  return !found_torch.module || call_out(found_torch.get_default_dtype).is(found_torch.float32);
}

bool is_transforming() { return is_true(call_out(torch().is_transforming)); }

bool is_tracing() {
  return is_true(call_out(torch().is_tracing)) || to_int64(call_out(torch().dispatch_mode_count)) > 0 ||
         is_transforming();
}

nb::object as_index(nb::handle tensor) {
  nb::object inner = nb::borrow(tensor);
  if (!is_transforming()) return inner;
  const nb::object functorch = torch().module.attr("_C").attr("_functorch");
  while (is_true(functorch.attr("is_gradtrackingtensor")(inner)))
    inner = functorch.attr("get_unwrapped")(inner);
  return inner;
}

Described::Described(nb::handle tensor) {
  if (refusals.foresees(tensor)) return;
  if (const auto describe = torch().describe) {
    is_valid_ = describe(tensor.ptr(), &view_) == 0;
  } else {
    capsule_ = nb::steal(PyObject_CallOneArg(torch().to_dlpack.ptr(), tensor.ptr()));
    const void* managed = capsule_ ? PyCapsule_GetPointer(capsule_.ptr(), "dltensor") : nullptr;
    is_valid_ = managed != nullptr;
    if (is_valid_) view_ = static_cast<const DLManagedTensor*>(managed)->dl_tensor;
  }
  if (is_valid_) return;
  if (PyErr_ExceptionMatches(PyExc_Exception) == 0) throw nb::python_error();
  const nb::python_error refusal;
  if (!torch().describe && std::string_view(nb::str(refusal.value()).c_str()).starts_with("setStorage")) {
    // An older torch will not describe a tensor that reaches past its storage, but would itself read there.
    view_ = Described(tensor.attr("new_empty")(0)).view_;
    const nb::object numbers = tensor.attr("shape") + tensor.attr("stride")();
    std::vector<std::int64_t> layout(nb::len(numbers));
    for (std::size_t i = 0; i < layout.size(); ++i) layout[i] = to_int64(numbers[i]);
    const nb::bytes kept(layout.data(), layout.size() * sizeof(std::int64_t));
    capsule_ = kept;
    view_.data = PyLong_AsVoidPtr(tensor.attr("data_ptr")().ptr());
    view_.ndim = static_cast<int>(layout.size() / 2);
    view_.shape = static_cast<std::int64_t*>(const_cast<void*>(kept.data()));
    view_.strides = view_.shape + view_.ndim;
    is_valid_ = true;
    return;
  }
  refusals.note();
}

Strides Described::strides() const {
  if (view_.strides == nullptr) return contiguous_strides(Shape(shape()));
  return Strides(std::span<const std::int64_t>(view_.strides, shape().size()));
}

std::optional<DType> Described::dtype_on_cpu() const {
  // Pinned memory is the host's too.
  const bool is_on_host = view_.device.device_type == kDLCPU || view_.device.device_type == kDLCUDAHost;
  if (!is_valid_ || !is_on_host || view_.dtype.lanes != 1) return std::nullopt;
  return from_dlpack_type(view_.dtype.code, view_.dtype.bits);
}

std::optional<std::pair<DType, int>> Described::dtype_and_cuda_device() const {
  if (!is_valid_ || view_.device.device_type != kDLCUDA || view_.dtype.lanes != 1) return std::nullopt;
  const std::optional<DType> dtype = from_dlpack_type(view_.dtype.code, view_.dtype.bits);
  return dtype ? std::optional(std::pair(*dtype, view_.device.device_id)) : std::nullopt;
}

bool Described::matches(const Tensor& view) const {
  const DLDataType dtype = to_dlpack_type(view.dtype());
  if (!is_valid_ || view_.ndim != view.rank() || view_.dtype.code != dtype.code ||
      view_.dtype.bits != dtype.bits)
    return false;
  if (view_.strides == nullptr)
    return data() == view.data() && Shape(shape()) == view.shape() && view.is_contiguous();
  bool has_elements = true, same_steps = true;
  for (int axis = 0; axis < view_.ndim; ++axis) {
    if (view_.shape[axis] != view.shape()[axis]) return false;
    has_elements = has_elements && view_.shape[axis] != 0;
    same_steps = same_steps && view_.strides[axis] == view.strides()[axis];
  }
  return !has_elements || (same_steps && data() == view.data());
}

}  // namespace batchtree::python
