#include "bindings/replay/step_packer.h"

#include <cmath>
#include <cstring>
#include <limits>

#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_arrays.h"
#include "bindings/dict/py_dict.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

/// The elements of a contiguous array, valid until Python code next runs.
struct Dense {
  const std::byte* data;
  DType dtype;
  Shape shape;

  Tensor view() const {
    return Tensor::from_memory(const_cast<std::byte*>(data), dtype, shape, contiguous_strides(shape), nullptr,
                               false);
  }
};

std::optional<Dense> dense_in_torch(nb::handle tensor) {
  const Torch& api = torch();
  if (!tensor.type().is(api.tensor_type) || is_true(ask(api.is_neg, tensor))) return std::nullopt;
  const Described seen(tensor);
  const std::optional<DType> dtype = seen.dtype_on_cpu();
  if (!dtype || is_complex(*dtype) || seen.data() == nullptr || std::ssize(seen.shape()) > kMaxRank)
    return std::nullopt;
  Dense dense{seen.data(), *dtype, Shape(seen.shape())};
  if (!is_contiguous(dense.shape, seen.strides())) return std::nullopt;
  // A storage can be shrunk under its tensors.
  const std::int64_t end = to_int64(ask(api.storage_offset, tensor)) + element_count(dense.shape);
  if (end * item_size(*dtype) > to_int64(ask(api.nbytes, ask(api.untyped_storage, tensor))))
    return std::nullopt;
  return dense;
}

std::optional<Dense> dense_in_numpy(nb::handle value) {
  static nb::handle array, number, boolean, duration;
  if (!duration) {
    array = nb::getattr(numpy(), "ndarray").release();
    number = nb::getattr(numpy(), "number").release();
    boolean = nb::getattr(numpy(), "bool_").release();
    duration = nb::getattr(numpy(), "timedelta64").release();
  }
  const nb::handle type = value.type();
  if (!type.is(array) && !type.is(boolean) &&
      (type.is(duration) ||
       PyObject_TypeCheck(value.ptr(), reinterpret_cast<PyTypeObject*>(number.ptr())) == 0))
    return std::nullopt;
  Py_buffer buffer;
  if (PyObject_GetBuffer(value.ptr(), &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT) != 0) {
    PyErr_Clear();
    return std::nullopt;
  }
  const std::unique_ptr<Py_buffer, void (*)(Py_buffer*)> release(&buffer, PyBuffer_Release);
  const std::optional<DType> dtype = dtype_of_buffer(buffer);
  if (!dtype || buffer.ndim > kMaxRank) return std::nullopt;
  Dense dense{static_cast<const std::byte*>(buffer.buf), *dtype, {}};
  for (int axis = 0; axis < buffer.ndim; ++axis) dense.shape.push_back(buffer.shape[axis]);
  return dense;
}

std::optional<Dense> dense_in(nb::handle value) {
  std::optional<Dense> dense = is_torch_tensor(value) ? dense_in_torch(value) : dense_in_numpy(value);
  if (dense && reinterpret_cast<std::uintptr_t>(dense->data) % alignment(dense->dtype) != 0) dense.reset();
  return dense;
}

template <class Number>
bool put(Number number, std::byte* out) {
  std::memcpy(out, &number, sizeof number);
  return true;
}

bool put_float(double number, DType dtype, std::byte* out) {
  if (dtype == DType::float64) return put(number, out);
  return dtype == DType::float32 && !(std::abs(number) > std::numeric_limits<float>::max()) &&
         put(static_cast<float>(number), out);
}

/// Returns false unless the value is one of Python's numbers and the dtype is a usual one for it.
bool put_number(nb::handle value, DType dtype, std::byte* out) {
  if (PyFloat_Check(value.ptr())) return put_float(PyFloat_AS_DOUBLE(value.ptr()), dtype, out);
  if (!PyLong_Check(value.ptr())) return false;
  int overflow = 0;
  const std::int64_t number = PyLong_AsLongLongAndOverflow(value.ptr(), &overflow);
  if (overflow != 0) return false;
  if (dtype == DType::int64) return put(number, out);
  if (dtype == DType::boolean) return (number == 0 || number == 1) && put(number == 1, out);
  // Larger integers would be rounded twice.
  return number > -(1LL << 53) && number < (1LL << 53) && put_float(static_cast<double>(number), dtype, out);
}

}  // namespace

std::optional<Tensor> borrow_dense(nb::handle value) {
  const std::optional<Dense> dense = dense_in(value);
  return dense ? std::optional(dense->view()) : std::nullopt;
}

StepPacker::StepPacker(StepStore& store) : store_(store), layout_(*store.layout()) {
  constexpr std::int64_t kAlignment = 16;
  std::size_t next_field = 0;
  entries_ = entries_of(layout_.structure, next_field);
  for (const StepLayout::Field& field : layout_.fields) {
    shapes_.push_back(store.step_axes().followed_by(field.shape));
    places_.push_back(nbytes_);
    nbytes_ += (field.nbytes * store.lanes() + kAlignment - 1) / kAlignment * kAlignment;
  }
}

std::vector<StepPacker::Entry> StepPacker::entries_of(const TensorDict& level, std::size_t& next_field) {
  std::vector<Entry> entries;
  for (const std::string& name : level.names()) {
    PyObject* key = to_str(name).release().ptr();
    // Interning lets the keys of a dict literal be found by their address.
    PyUnicode_InternInPlace(&key);
    Entry& entry = entries.emplace_back(Entry{name, nb::steal(key)});
    if (const auto* nested = std::get_if<TensorDict>(&level.get(name))) {
      entry.entries = entries_of(*nested, next_field);
    } else {
      entry.field = next_field++;
    }
  }
  return entries;
}

// The values are copied out first, since waiting for the store lets other threads run Python code.
bool StepPacker::try_add(nb::handle step) const {
  constexpr std::int64_t kMostBytes = 1 << 17;
  if (nbytes_ > kMostBytes) return false;
  const auto packed = std::make_unique_for_overwrite<std::byte[]>(nbytes_);
  try {
    if (!pack_level(entries_, step, packed.get())) return false;
    std::vector<const std::byte*> values(places_.size());
    for (std::size_t i = 0; i < values.size(); ++i) values[i] = packed.get() + places_[i];
    store_.append(values, store_.lanes());
    return true;
  } catch (const Error&) {
    return false;
  }
}

bool StepPacker::pack_level(std::span<const Entry> entries, nb::handle level, std::byte* out) const {
  if (!PyDict_CheckExact(level.ptr())) {
    const PyDict* dict = as_py_dict(level);
    return dict != nullptr && pack_level(entries, TensorDict(dict->dict), out);
  }
  if (PyDict_GET_SIZE(level.ptr()) != std::ssize(entries)) return false;
  for (const Entry& entry : entries) {
    const nb::object value = nb::borrow(PyDict_GetItem(level.ptr(), entry.key.ptr()));
    if (!value ||
        !(entry.field ? pack_value(*entry.field, value, out) : pack_level(entry.entries, value, out)))
      return false;
  }
  return true;
}

bool StepPacker::pack_level(std::span<const Entry> entries, const TensorDict& level, std::byte* out) const {
  // A dataclass's recipe may carry values of its own.
  const nb::handle tag = held(level.node()->traits_or_none().tag);
  if (level.names().size() != entries.size() || (tag && PyTuple_Check(tag.ptr()))) return false;
  for (std::size_t i = 0; i < entries.size(); ++i) {
    const Entry& entry = entries[i];
    const TensorDict::Value* value = level.node()->find(entry.name, i);
    if (const auto* nested = std::get_if<TensorDict>(value)) {
      if (entry.field || !pack_level(entry.entries, TensorDict(*nested), out)) return false;
      continue;
    }
    const auto* leaf = std::get_if<Leaf>(value);
    if (leaf == nullptr || !entry.field) return false;
    if (const nb::object object = nb::borrow(held(leaf->origin().object))) {
      if (!pack_value(*entry.field, object, out)) return false;
    } else if (leaf->guest() != nullptr || kind_of(*leaf) > Kind::jax ||
               !pack_tensor(*entry.field, follow_owner(Tensor(leaf->tensor())), out)) {
      return false;
    }
  }
  return true;
}

bool StepPacker::pack_value(std::size_t field, nb::handle value, std::byte* out) const {
  const StepLayout::Field& own = layout_.fields[field];
  if (shapes_[field].empty() && put_number(value, own.dtype, out + places_[field])) return true;
  const std::optional<Dense> dense = dense_in(value);
  if (!dense || dense->shape != shapes_[field]) return false;
  if (dense->dtype != own.dtype) return pack_tensor(field, dense->view(), out);
  if (own.nbytes > 0) std::memcpy(out + places_[field], dense->data, own.nbytes * store_.lanes());
  return true;
}

bool StepPacker::pack_tensor(std::size_t field, const Tensor& tensor, std::byte* out) const {
  if (!is_ordinary(tensor.dtype()) || !tensor.device().is_cpu() || tensor.shape() != shapes_[field])
    return false;
  const Tensor values = cast_without_loss(tensor, layout_.fields[field].dtype).contiguous();
  if (values.numel() > 0) std::memcpy(out + places_[field], values.data(), values.nbytes());
  return true;
}

}  // namespace batchtree::python
