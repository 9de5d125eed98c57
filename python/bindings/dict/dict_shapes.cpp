// Changes to the batch dimensions.
#include <nanobind/stl/optional.h>
#include <nanobind/stl/vector.h>

#include "batchtree/dict/arithmetic.h"
#include "batchtree/dict/shapes.h"
#include "batchtree/dict/writes.h"
#include "bindings/arrays/torch_api.h"
#include "bindings/base/bindings.h"
#include "bindings/base/enums.h"
#include "bindings/dict/dict_values.h"
#include "bindings/tensor/py_tensor.h"
#include "core/fail.h"
#include "dict/node.h"

namespace batchtree::python {
namespace {

const TensorDict& ready(const Self& self, Use use) {
  refresh(self.p->dict, use);
  return self.p->dict;
}

TensorDict back_to_shape(const TensorDict& block, const TensorDict& source) {
  return reshape(block, source.batch_shape());
}

// Entries that are new keep the dtype that they have.
TensorDict back_to_dtypes(const TensorDict& block, const TensorDict& source) {
  TensorDict restored;
  for (const Key& key : block.leaf_keys()) {
    const auto* before = std::get_if<Leaf>(source.find(key));
    const std::optional<DType> dtype = before == nullptr ? std::nullopt : before->dtype();
    const TensorDict one({{"leaf", block.get(key)}}, {});
    refresh(one, Use::framework);
    restored.set(key, (dtype ? view(one, *dtype) : one).get("leaf"));
  }
  return restored;
}

nb::object reshaped_dict(const Self& self, const TensorDict& result, bool in_place = false) {
  return in_place ? finished(self, result, true) : invertible(self, result, &back_to_shape);
}

nb::object permuted_dict(const Self& self, Dims order) {
  const TensorDict result = permute(ready(self, Use::view), order);
  for (int i = 0; i < order.size(); ++i) order[i] = resolve_axis(order[i], result.batch_shape().size());
  return invertible(self, result,
                    decltype(Undo::run)([order](const TensorDict& block, const TensorDict& source) {
                      write_back(source, permute(block, order.inverse()));
                    }));
}

Dims sizes_of(const nb::args& sizes, nb::handle keyword) {
  if (keyword.is_none()) return dims_of(sizes);
  if (!sizes.empty()) fail<DTypeError>("the sizes are given both by position and by keyword");
  return to_dims(keyword);
}

bool names_a_dtype(nb::handle value) {
  if (PyLong_Check(value.ptr()) || PyTuple_Check(value.ptr()) || PyList_Check(value.ptr()) ||
      array_kind(value))
    return false;
  return value.is_type() || PyUnicode_Check(value.ptr()) ||
         !(nb::hasattr(value, "__index__") || nb::hasattr(value, "__iter__"));
}

nb::object view_dict(const Self& self, const nb::args& shape, nb::handle size, nb::handle batch_size) {
  if (shape.size() != 1 || !names_a_dtype(shape[0])) {
    const Shape wanted = sizes_of(shape, size);
    return reshaped_dict(self, view(ready(self, Use::view), wanted));
  }
  const DType dtype = to_dtype(shape[0]);
  const std::optional<Shape> batch_shape =
      batch_size.is_none() ? std::nullopt : std::optional(to_dims(batch_size));
  return invertible(self, view(ready(self, Use::framework), dtype, batch_shape), &back_to_dtypes);
}

nb::tuple tuple_of(const Self& self, const std::vector<TensorDict>& parts) {
  nb::list objects;
  for (const TensorDict& part : parts) objects.append(derived(self, part));
  return nb::tuple(objects);
}

std::vector<std::int64_t> integers_of(nb::handle values) {
  std::vector<std::int64_t> integers;
  for (const nb::handle value : values) integers.push_back(to_int64(value));
  return integers;
}

nb::tuple split_dict(const Self& self, nb::handle size, int axis) {
  if (!is_iterable(size)) {
    const std::int64_t each = to_int64(size);
    return tuple_of(self, split(ready(self, Use::view), each, axis));
  }
  const std::vector<std::int64_t> sizes = integers_of(size);
  return tuple_of(self, split(ready(self, Use::view), sizes, axis));
}

// Positions and counts decide a result's shape, so they are read wherever they are.
Tensor on_host(nb::handle values) {
  return to_tensor(is_torch_tensor(values) ? as_index(values.attr("cpu")()) : nb::borrow(values));
}

// Returns None unless the items are all dicts.
template <TensorDict (*kJoin)(std::span<const TensorDict>, int)>
nb::object join_py_dicts(const nb::list& items, int axis) {
  std::vector<TensorDict> dicts;
  dicts.reserve(items.size());
  for (const nb::handle item : items) {
    const PyDict* dict = as_py_dict(item);
    if (dict == nullptr) return nb::none();
    dicts.push_back(dict->dict);
  }
  if (dicts.empty()) return nb::none();
  const nb::object first = items[0];
  refresh(dicts, Use::read);
  return derived({as_py_dict(first), first}, kJoin(dicts, axis));
}

void bind_dict_views(nb::class_<PyDict>& dict) {
  const auto in_place = "inplace"_a = false;
  dict.def("view", &view_dict, "shape"_a, "size"_a = nb::none(), "batch_size"_a = nb::none(),
           nb::sig("def view(self, *shape: object, size: object = None, batch_size: object = None) -> "
                   "typing.Self"),
           "Views the same memory with another batch size or dtype. One of the sizes may be -1.\n\n"
           "It is an error if a leaf would have to be copied; `reshape` does that. With a dtype, "
           "`batch_size` is the "
           "result's. As a context manager it writes the block's entries back.")
      .def(
          "reshape",
          [](const Self& self, const nb::args& shape, nb::handle size, bool in_place) {
            const Shape wanted = sizes_of(shape, size);
            return reshaped_dict(self, reshape(ready(self, Use::read), wanted), in_place);
          },
          "shape"_a, "size"_a = nb::none(), in_place,
          nb::sig(
              "def reshape(self, *shape: object, size: object = None, inplace: bool = False) -> typing.Self"),
          "Works like `view`, but copies the leaves that cannot be viewed.")
      .def(
          "flatten",
          [](const Self& self, std::optional<int> first, std::optional<int> last, bool in_place) {
            return reshaped_dict(self, flatten(ready(self, Use::read), first.value_or(0), last.value_or(-1)),
                                 in_place);
          },
          "start_dim"_a = nb::none(), "end_dim"_a = nb::none(), nb::kw_only(), in_place,
          nb::sig("def flatten(self, start_dim: int | None = None, end_dim: int | None = None, *, inplace: "
                  "bool = False) "
                  "-> typing.Self"),
          "Merges the batch dimensions from `start_dim` to `end_dim`, or else all.")
      .def(
          "unflatten",
          [](const Self& self, int axis, nb::handle sizes, bool in_place) {
            const Shape parsed = to_dims(sizes);
            return reshaped_dict(self, unflatten(ready(self, Use::view), axis, parsed), in_place);
          },
          "dim"_a, "unflattened_size"_a, nb::kw_only(), in_place,
          nb::sig("def unflatten(self, dim: int, unflattened_size: object, *, inplace: bool = False) -> "
                  "typing.Self"),
          "Splits a batch dimension into several.")
      .def(
          "squeeze",
          [](const Self& self, std::optional<int> axis) {
            const TensorDict& source = ready(self, Use::view);
            return reshaped_dict(self, axis ? squeeze(source, *axis) : squeeze(source));
          },
          "dim"_a = nb::none(), nb::sig("def squeeze(self, dim: int | None = None) -> typing.Self"),
          "A view without the batch dimensions of size 1, or only without `dim`.")
      .def(
          "unsqueeze",
          [](const Self& self, int axis) {
            return reshaped_dict(self, unsqueeze(ready(self, Use::view), axis));
          },
          "dim"_a, nb::sig("def unsqueeze(self, dim: int) -> typing.Self"),
          "A view with a new batch dimension of size 1.")
      .def(
          "permute",
          [](const Self& self, const nb::args& order, nb::handle dims) {
            return permuted_dict(self, sizes_of(order, dims));
          },
          "order"_a, "dims"_a = nb::none(),
          nb::sig("def permute(self, *order: object, dims: object = None) -> typing.Self"),
          "A view with the batch dimensions in another order.")
      .def(
          "transpose",
          [](const Self& self, int first, int second) {
            return invertible(self, transpose(ready(self, Use::view), first, second),
                              decltype(Undo::run)([=](const TensorDict& block, const TensorDict& source) {
                                write_back(source, transpose(block, first, second));
                              }));
          },
          "dim0"_a, "dim1"_a, nb::sig("def transpose(self, dim0: int, dim1: int) -> typing.Self"),
          "A view with two batch dimensions swapped.")
      .def(
          "expand",
          [](const Self& self, const nb::args& shape, nb::handle size) {
            const Shape wanted = sizes_of(shape, size);
            return derived(self, expand(ready(self, Use::view), wanted));
          },
          "shape"_a, "size"_a = nb::none(),
          nb::sig("def expand(self, *shape: object, size: object = None) -> typing.Self"),
          "A view that is broadcast to another batch size.")
      .def("split", &split_dict, "split_size"_a, "dim"_a = 0,
           nb::sig("def split(self, split_size: object, dim: int = 0) -> tuple[typing.Self, ...]"),
           "Views of one size, or of a list of sizes, along a batch dimension.")
      .def(
          "chunk",
          [](const Self& self, std::int64_t count, int axis) {
            return tuple_of(self, chunk(ready(self, Use::view), count, axis));
          },
          "chunks"_a, "dim"_a = 0,
          nb::sig("def chunk(self, chunks: int, dim: int = 0) -> tuple[typing.Self, ...]"),
          "At most `chunks` views along a batch dimension.")
      .def(
          "unbind",
          [](const Self& self, int axis) { return tuple_of(self, unbind(ready(self, Use::view), axis)); },
          "dim"_a = 0, nb::sig("def unbind(self, dim: int = 0) -> tuple[typing.Self, ...]"),
          "A view for each position along a batch dimension.");
}

}  // namespace

void bind_dict_shapes(nb::module_& module, nb::class_<PyDict>& dict) {
  bind_dict_views(dict);
  dict.def(
          "repeat",
          [](const Self& self, const nb::args& repeats, bool in_place) {
            const Dims counts = dims_of(repeats);
            return finished(self, repeat(ready(self, Use::read), counts), in_place);
          },
          "repeats"_a, "inplace"_a = false,
          nb::sig("def repeat(self, *repeats: object, inplace: bool = False) -> typing.Self"),
          "A copy that is tiled, with a count for each batch dimension.")
      .def(
          "_repeat_interleave",
          [](const Self& self, nb::handle repeats, int axis) {
            const Tensor counts = on_host(repeats);
            return derived(self, repeat_interleave(ready(self, Use::read), counts, axis));
          },
          nb::sig("def _repeat_interleave(self, repeats: object, dim: int, /) -> typing.Self"))
      .def(
          "_gather",
          [](const Self& self, int axis, nb::handle index) {
            const Tensor positions = on_host(index);
            return derived(self, gather(ready(self, Use::read), axis, positions));
          },
          nb::sig("def _gather(self, dim: int, index: object, /) -> typing.Self"))
      .def(
          "_zeros",
          [](const Self& self, nb::handle sizes) {
            const Shape shape = to_dims(sizes);
            return derived(self, zeros_like(ready(self, Use::view), shape));
          },
          nb::sig("def _zeros(self, batch_size: object, /) -> typing.Self"))
      .def(
          "pad",
          [](const Self& self, nb::handle sizes, nb::handle value, bool in_place, bool /*safe*/) {
            const std::vector<std::int64_t> amounts = integers_of(sizes);
            const Leaf filler(to_operand(value));
            return finished(self, pad(ready(self, Use::read), amounts, filler), in_place);
          },
          "pad_size"_a, "value"_a = 0.0, "inplace"_a = false, "safe"_a = true,
          nb::sig("def pad(self, pad_size: object, value: object = 0.0, inplace: bool = False, safe: bool = "
                  "True) -> typing.Self"),
          "Returns a padded copy. `pad_size` has an amount before and an amount after for each batch "
          "dimension, from the first on.");
  module.def("stack_dicts", &join_py_dicts<&stack>, "items"_a, "dim"_a);
  module.def("cat_dicts", &join_py_dicts<&cat>, "items"_a, "dim"_a);
}

}  // namespace batchtree::python
