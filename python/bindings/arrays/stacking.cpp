#include "bindings/arrays/stacking.h"

#include <algorithm>
#include <cstring>

#include "bindings/arrays/numpy_arrays.h"
#include "bindings/arrays/torch_api.h"

namespace batchtree::python {
namespace {

using Values = std::span<PyObject* const>;

// The start of NumPy's `PyArrayObject`, which is part of its ABI. The buffer protocol takes longer to
// describe a fresh array than a dataset takes to make it.
struct NumPyArray {
  PyObject head;
  std::byte* data;
  int rank;
  Py_ssize_t* shape;
  Py_ssize_t* strides;
  PyObject* base;
  PyObject* dtype;
  int flags;

  bool is_contiguous() const { return (flags & 1) != 0; }
};

const NumPyArray& fields_of(PyObject* array) { return *reinterpret_cast<const NumPyArray*>(array); }

struct NumPyTypes {
  nb::handle array, memmap, number, boolean;
};

const NumPyTypes& numpy_types() {
  static NumPyTypes types;
  if (!types.array) {
    const auto get = [](const char* name) { return nb::getattr(numpy(), name).release(); };
    types = {get("ndarray"), get("memmap"), get("number"), get("bool_")};
  }
  return types;
}

// Equal parts of the batch's memory, one for each value.
struct Places {
  std::byte* data;
  std::int64_t bytes_each;

  std::byte* operator[](std::size_t row) const { return data + static_cast<std::int64_t>(row) * bytes_each; }
};

template <class Number, class Read>
bool copy_numbers(Values values, Places places, const Read& read) {
  if (places.bytes_each != sizeof(Number)) return false;
  for (std::size_t row = 0; row < values.size(); ++row) {
    Number number{};
    if (!read(values[row], number)) return false;
    std::memcpy(places[row], &number, sizeof number);
  }
  return true;
}

bool copy_bools(Values values, Places places) {
  return copy_numbers<bool>(values, places, [](PyObject* value, bool& number) {
    number = value == Py_True;
    return true;
  });
}

bool copy_ints(Values values, Places places) {
  return copy_numbers<std::int64_t>(values, places, [](PyObject* value, std::int64_t& number) {
    int overflow = 0;
    number = PyLong_AsLongLongAndOverflow(value, &overflow);
    return overflow == 0;
  });
}

bool copy_floats(Values values, Places places) {
  return copy_numbers<double>(values, places, [](PyObject* value, double& number) {
    number = PyFloat_AS_DOUBLE(value);
    return true;
  });
}

// A NumPy scalar's value follows its header.
bool copy_scalars(Values values, Places places) {
  if (places.bytes_each != to_int64(nb::getattr(values[0], "itemsize"))) return false;
  for (std::size_t row = 0; row < values.size(); ++row)
    std::memcpy(places[row], values[row] + 1, places.bytes_each);
  return true;
}

bool copy_arrays(Values values, Places places) {
  const std::int64_t item_bytes = to_int64(nb::getattr(values[0], "itemsize"));
  if (places.bytes_each != to_int64(nb::getattr(values[0], "nbytes"))) return false;
  const NumPyArray& first = fields_of(values[0]);
  // Rows of a shuffled dataset are far apart, and making their views has not touched them.
  constexpr std::size_t kRowsAhead = 16;
  for (std::size_t row = 0; row < values.size(); ++row) {
    if (row + kRowsAhead < values.size()) {
      const std::byte* ahead = fields_of(values[row + kRowsAhead]).data;
      const std::int64_t reach = std::min<std::int64_t>(places.bytes_each + 63, 256);
      for (std::int64_t at = 0; at < reach; at += 64) __builtin_prefetch(ahead + at);
    }
    const NumPyArray& array = fields_of(values[row]);
    if (array.rank != first.rank || !std::equal(first.shape, first.shape + first.rank, array.shape) ||
        (array.dtype != first.dtype && !nb::handle(array.dtype).equal(nb::handle(first.dtype))))
      return false;
    // torch refuses strides that step back or fall between elements, even along an axis of one.
    const auto is_odd = [&](Py_ssize_t stride) { return stride < 0 || (stride & (item_bytes - 1)) != 0; };
    if (std::any_of(array.strides, array.strides + array.rank, is_odd)) return false;
    if (array.is_contiguous()) {
      std::memcpy(places[row], array.data, places.bytes_each);
    } else if (array.rank == 1) {
      for (Py_ssize_t i = 0; i < array.shape[0]; ++i)
        std::memcpy(places[row] + i * item_bytes, array.data + i * array.strides[0], item_bytes);
    } else {
      return false;
    }
  }
  return true;
}

// torch chooses the batch's layout from that of tensors that are not contiguous.
bool is_dense_on_cpu(const Described& seen) {
  return seen.dtype_on_cpu() && seen.strides() == contiguous_strides(Shape(seen.shape()));
}

bool copy_tensors(Values values, Places places) {
  const Described first(values[0]);
  const std::optional<DType> dtype = first.dtype_on_cpu();
  if (!dtype || is_complex(*dtype)) return false;
  const Shape shape(first.shape());
  if (places.bytes_each != element_count(shape) * item_size(*dtype)) return false;
  const Torch& api = torch();
  for (std::size_t row = 0; row < values.size(); ++row) {
    const nb::handle tensor = values[row];
    if (records_gradient(tensor) || is_true(ask(api.is_neg, tensor)) || !Described(tensor)) return false;
    // A storage can be shrunk under its tensors.
    const std::int64_t end =
        to_int64(ask(api.storage_offset, tensor)) * item_size(*dtype) + places.bytes_each;
    if (end > to_int64(ask(api.nbytes, ask(api.untyped_storage, tensor)))) return false;
    const Described seen(tensor);
    if (!is_dense_on_cpu(seen) || seen.dtype_on_cpu() != dtype || Shape(seen.shape()) != shape ||
        seen.data() == nullptr)
      return false;
    std::memcpy(places[row], seen.data(), places.bytes_each);
  }
  return true;
}

using Copier = bool (*)(Values, Places);

Copier copier_for(nb::handle first) {
  if (PyBool_Check(first.ptr())) return copy_bools;
  if (PyLong_CheckExact(first.ptr())) return copy_ints;
  if (PyFloat_CheckExact(first.ptr())) return copy_floats;
  const nb::handle type = first.type();
  const NumPyTypes& types = numpy_types();
  if (type.is(types.array) || type.is(types.memmap)) return copy_arrays;
  if (is_torch_tensor(first)) {
    const bool is_plain = type.is(torch().tensor_type) && !is_tracing() && !records_gradient(first);
    return is_plain && is_dense_on_cpu(Described(first)) ? copy_tensors : nullptr;
  }
  const bool is_numpys_own = PyType_HasFeature(Py_TYPE(first.ptr()), Py_TPFLAGS_HEAPTYPE) == 0;
  return is_numpys_own && (type.is(types.boolean) || nb::isinstance(first, types.number)) ? copy_scalars
                                                                                          : nullptr;
}

}  // namespace

nb::object stack_alike(Values values, nb::handle rules) {
  const Copier copy = copier_for(values[0]);
  const auto is_like_first = [&](PyObject* value) { return Py_TYPE(value) == Py_TYPE(values[0]); };
  if (copy == nullptr || !std::ranges::all_of(values, is_like_first)) return {};
  nb::object batch = call_out(nb::getattr(rules, "empty"), nb::handle(values[0]), nb::int_(values.size()));
  if (batch.is_none()) return {};
  Places places{nullptr, to_int64(nb::getattr(batch, "nbytes")) / std::ssize(values)};
  if (is_numpy_array(batch)) {
    places.data = fields_of(batch.ptr()).data;
  } else if (!is_tracing()) {
    if (const Described seen(batch); seen.dtype_on_cpu()) places.data = const_cast<std::byte*>(seen.data());
  }
  return places.data != nullptr && places.bytes_each > 0 && copy(values, places) ? batch : nb::object();
}

}  // namespace batchtree::python
