#include "indices.h"

#include "core/fail.h"
#include "errors.h"
#include "leaves.h"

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
  const Leaf leaf = to_leaf(index);
  Tensor values = leaf.to_tensor();
  if (kind_of(leaf) == Kind::torch && values.dtype() == DType::uint8) {
    fail<OutOfRangeError>("a torch.uint8 index could be a mask or positions; convert it to bool or int64");
  }
  return values;
}

}  // namespace

std::vector<Index> to_indices(nb::handle index) {
  if (!PyTuple_Check(index.ptr())) return {to_index(index)};
  std::vector<Index> indices;
  for (const nb::handle part : index) indices.push_back(to_index(part));
  return indices;
}

RowIndex to_row_index(nb::handle index, std::int64_t size) {
  if (index.is_none() || index.is(nb::ellipsis()) || PyBool_Check(index.ptr()) ||
      PyTuple_Check(index.ptr())) {
    raise_not_implemented(fmt::format("a TensorDict does not take an index of type {}", class_name(index)));
  }
  const Index parsed = to_index(index);
  if (const auto* position = std::get_if<std::int64_t>(&parsed)) return *position;
  if (const auto* slice = std::get_if<Slice>(&parsed)) return *slice;
  Rows rows(std::get<Tensor>(parsed), size);
  if (rows.shape().empty()) return rows.indices().front();
  return rows;
}

}  // namespace batchtree::python
