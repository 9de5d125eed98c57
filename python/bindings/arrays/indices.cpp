#include "bindings/arrays/indices.h"

#include "bindings/arrays/leaves.h"
#include "bindings/arrays/torch_api.h"
#include "core/fail.h"

namespace batchtree::python {
namespace {

Index to_index(nb::handle index) {
  if (PyLong_CheckExact(index.ptr())) return to_int64(index);
  if (PySlice_Check(index.ptr())) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(index.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    return Slice{start, stop, step};
  }
  if (index.is_none()) return NewAxis{};
  if (index.is(nb::ellipsis())) return Ellipsis{};
  const bool is_sequence =
      PyList_Check(index.ptr()) || PyTuple_Check(index.ptr()) || PyRange_Check(index.ptr());
  if (!array_kind(index) && !is_sequence && !PyBool_Check(index.ptr())) {
    if (PyIndex_Check(index.ptr()) != 0) return to_int64(index);
    fail<OutOfRangeError>("expected an integer, a slice, a list or an array as an index but got {}",
                          class_name(index));
  }
  const Leaf leaf = to_leaf(is_torch_tensor(index) ? as_index(index) : nb::borrow(index));
  Tensor values = leaf.to_tensor();
  if (kind_of(leaf) == Kind::torch && values.dtype() == DType::uint8) {
    fail<OutOfRangeError>("a torch.uint8 index could be a mask or positions; convert it to bool or int64");
  }
  return values;
}

}  // namespace

std::vector<Index> to_indices(nb::handle index) {
  std::vector<Index> indices;
  if (PyTuple_Check(index.ptr())) {
    indices.reserve(nb::len(index));
    for (const nb::handle part : nb::borrow<nb::tuple>(index)) indices.push_back(to_index(part));
  } else {
    indices.push_back(to_index(index));
  }
  return indices;
}

bool has_foreign_part(nb::handle index) {
  const auto is_foreign = [](nb::handle part) {
    if (PyLong_CheckExact(part.ptr()) || PySlice_Check(part.ptr())) return false;
    const std::optional<Kind> kind = array_kind(part);
    if (kind == Kind::torch)
      return !part.type().is(torch().tensor_type) || !Described(as_index(part)).dtype_on_cpu();
    return kind == Kind::jax && nb::isinstance(part, nb::getattr(imported("jax").attr("core"), "Tracer"));
  };
  if (!PyTuple_Check(index.ptr())) return is_foreign(index);
  for (const nb::handle part : nb::borrow<nb::tuple>(index)) {
    if (is_foreign(part)) return true;
  }
  return false;
}

}  // namespace batchtree::python
