#include "row_index.h"

#include "core/fail.h"
#include "errors.h"
#include "leaves.h"

namespace batchtree::python {

RowIndex to_row_index(nb::handle index, std::int64_t size) {
  if (PyLong_CheckExact(index.ptr())) return to_int64(index);
  if (PySlice_Check(index.ptr())) {
    Py_ssize_t start = 0;
    Py_ssize_t stop = 0;
    Py_ssize_t step = 0;
    if (PySlice_Unpack(index.ptr(), &start, &stop, &step) != 0) throw nb::python_error();
    return Slice{start, stop, step};
  }
  if (index.is_none() || index.is(nb::ellipsis()) || PyBool_Check(index.ptr()) ||
      PyTuple_Check(index.ptr())) {
    raise_not_implemented(fmt::format("an index of type {} is not supported here", class_name(index)));
  }
  if (!array_kind(index) && !PyList_Check(index.ptr()) && !PyRange_Check(index.ptr())) {
    if (PyIndex_Check(index.ptr()) != 0) return to_int64(index);
    fail<OutOfRangeError>("expected an integer, a slice, a list or an array as an index but got {}",
                          class_name(index));
  }
  const Leaf leaf = to_leaf(index);
  const Tensor values = leaf.to_tensor();
  if (kind_of(leaf) == Kind::torch && values.dtype() == DType::uint8) {
    fail<OutOfRangeError>("a torch.uint8 index could be a mask or positions; convert it to bool or int64");
  }
  Rows rows(values, size);
  if (values.rank() == 0) return rows.indices().front();
  return rows;
}

}  // namespace batchtree::python
