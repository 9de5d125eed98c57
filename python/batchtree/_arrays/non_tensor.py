"""Values that are not arrays, which travel with a dict's rows."""

from __future__ import annotations

import math
import operator
import reprlib
from collections.abc import Callable, Iterable, Iterator, Sequence
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np
import numpy.typing as npt

from batchtree import _core
from batchtree._base import records
from batchtree._base.text import printable
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version

Objects = npt.NDArray[np.object_]
MAX_RANK = 16


def _as_a_dicts(name: str) -> Callable[..., Any]:
    def method(self: NonTensorBase, /, *args: Any, **kwargs: Any) -> Any:
        return out_of_dicts(getattr(self._in_a_dict(), name)(*args, **kwargs))

    method.__name__ = method.__qualname__ = name
    method.__doc__ = f"As `TensorDict.{name}`."
    return method


class NonTensorBase:
    """`td.get(key)` gives one of these, and `td[key]` gives its `data`."""

    def _hold(self, array: Objects) -> None:
        # The garbage collector cannot see into the array itself.
        self._held = _core.HeldObjects(array)

    if TYPE_CHECKING:
        _array: Objects
    else:
        _array = property(operator.attrgetter("_held.array"), _hold)
    # This is true in a dict whose arrays write through to files or to shared memory.
    _is_beside_maps = False
    # This is true if the dimensions were only read off nested lists, so that a dict's batch size overrules
    # them.
    _is_shape_guessed = False
    # A batch of values is indexed and reshaped as the only entry of a dict. `_dict.values` gives the class.
    _dict_type: ClassVar[Any]

    @property
    def batch_size(self) -> tuple[int, ...]:
        """The shape over which it has values."""
        return self._array.shape

    shape = batch_size

    @property
    def ndim(self) -> int:
        """The number of batch dimensions."""
        return self._array.ndim

    batch_dims = ndim

    @property
    def device(self) -> None:
        """None, since such values stay on the host."""

    @property
    def data(self) -> Any:
        """The value of each row, in nested lists. Assigning to an item of those writes to the stack."""
        return _linked(self._array.tolist(), self, ())

    def tolist(self) -> Any:
        """The value of each row, in nested lists."""
        return self._array.tolist()

    def maybe_to_stack(self) -> NonTensorBase:
        """A copy whose rows can be written to one by one."""
        return from_objects(self._array.copy())

    def _in_a_dict(self) -> Any:
        return self._dict_type({"value": self}, self._array.shape)

    def __len__(self) -> int:
        return len(self._array) if self._array.ndim else 0

    def __bool__(self) -> bool:
        return True

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str):
            raise _core.OutOfRangeError(f"{type(self).__name__} is indexed by position")
        return self._in_a_dict()[index].get("value")

    def __iter__(self) -> Iterator[Any]:
        yield from self.unbind(0)

    def __eq__(self, other: object) -> Any:
        return equal_rows(self, other) if isinstance(other, NonTensorBase) else NotImplemented

    def __ne__(self, other: object) -> Any:
        return ~equal_rows(self, other) if isinstance(other, NonTensorBase) else NotImplemented

    __hash__ = object.__hash__

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        return np.array(self._array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        values = self.data if isinstance(self, NonTensorData) else self._array.ravel().tolist()
        return restore_non_tensor, (PICKLE_VERSION, isinstance(self, NonTensorData), values, self.shape)

    @classmethod
    def __torch_function__(cls, function: Any, _types: Any, args: Any = (), kwargs: Any = None) -> Any:
        options = {name: in_dicts(value) for name, value in (kwargs or {}).items()}
        return out_of_dicts(function(*map(in_dicts, args), **options))

    dim, size, numel = _as_a_dicts("dim"), _as_a_dicts("size"), _as_a_dicts("numel")
    view, reshape, expand = _as_a_dicts("view"), _as_a_dicts("reshape"), _as_a_dicts("expand")
    flatten, unflatten = _as_a_dicts("flatten"), _as_a_dicts("unflatten")
    squeeze, unsqueeze = _as_a_dicts("squeeze"), _as_a_dicts("unsqueeze")
    permute, transpose = _as_a_dicts("permute"), _as_a_dicts("transpose")
    split, chunk, unbind = _as_a_dicts("split"), _as_a_dicts("chunk"), _as_a_dicts("unbind")
    repeat, repeat_interleave = _as_a_dicts("repeat"), _as_a_dicts("repeat_interleave")
    gather, clone, to = _as_a_dicts("gather"), _as_a_dicts("clone"), _as_a_dicts("to")


class NonTensorData(NonTensorBase):
    """One value for the whole batch. A dict that it is stored in gives it its own batch size.

    `device` and `names` are tensordict's, and have no effect.

    >>> TensorDict({"shape": NonTensorData([28, 28])}, [5])[0]["shape"]
    [28, 28]
    """

    def __init__(
        self, data: Any, batch_size: Sequence[int] | int | None = (), *, device: Any = None, names: Any = None
    ) -> None:
        if is_non_tensor(data):
            data = as_ours(data)
            data = data.data if isinstance(data, NonTensorData) else data.tolist()
        self._data = data
        try:
            self._array = np.broadcast_to(boxed([data]).reshape(()), () if batch_size is None else batch_size)
        except ValueError as error:
            raise _core.ShapeError(f"NonTensorData: batch_size {batch_size!r:.80} is no shape") from error

    @property
    def data(self) -> Any:
        """The value."""
        return self._data if self._held.array.ndim else self._array[()]

    def __repr__(self) -> str:
        return f"NonTensorData({_printable(self.data)}, batch_size={list(self.shape)})"


class NonTensorStack(NonTensorBase):
    """A value for each row, which may be a list. Stacks among the rows give it further dimensions.

    It is indexed, reshaped and joined as a dict is.

    >>> TensorDict({"file": NonTensorStack("a.png", "b.png")}, [2])[1]["file"]
    'b.png'
    >>> NonTensorStack(["hello"], ["hi", "there"])[::-1].tolist()
    [['hi', 'there'], ['hello']]
    """

    def __init__(self, *values: Any, stack_dim: int = 0) -> None:
        self._array = _stacked(values)
        if not -self.ndim <= stack_dim < self.ndim:
            raise _core.AxisError(f"stack_dim {stack_dim} is out of range for {self.ndim} dimensions")
        if stack_dim:
            self._array = np.moveaxis(self._array, 0, stack_dim)

    @classmethod
    def from_list(cls, non_tensors: Iterable[Any]) -> NonTensorStack:
        """Nested lists of equal length become dimensions. A list in a `NonTensorData` stays a value.

        >>> NonTensorStack.from_list([["a", "b"], ["c", "d"]]).shape
        (2, 2)
        """
        shape, items = flattened(list(non_tensors))
        stack, rows = cls(), _stacked(items)
        stack._array = rows.reshape((*shape, *rows.shape[1:]))
        return stack

    def __setitem__(self, index: Any, value: Any) -> None:
        shape = self[index].shape
        if not is_non_tensor(value):
            is_listed = shape and isinstance(value, list)
            value = from_lists(value, len(shape)) if is_listed else NonTensorData(value)
        holder = self._in_a_dict().set_at_("value", value, index)
        # Rows that shared one value, as an expanded stack's do, have been given their own.
        self._array = holder.get("value")._array

    def __repr__(self) -> str:
        return f"NonTensorStack({_printable(self._array.flat[:7].tolist())}, batch_size={list(self.shape)})"


def _unlinking(name: str) -> Callable[..., Any]:
    def method(self: LinkedRows, /, *args: Any, **kwargs: Any) -> Any:
        self.stack = None
        return getattr(list, name)(self, *args, **kwargs)

    return method


class LinkedRows(list[Any]):
    """A stack's values. Assigning to items writes to the stack, until the list is resized or reordered."""

    stack: Any = None
    place: tuple[int, ...] = ()

    def tolist(self) -> list[Any]:
        """A plain copy."""
        return [row.tolist() if isinstance(row, LinkedRows) else row for row in self]

    def __setitem__(self, index: Any, value: Any) -> None:
        if self.stack is not None and isinstance(index, slice):
            value = list(value)
            if len(value) != len(self[index]):
                self.stack = None
        if self.stack is None:
            return super().__setitem__(index, value)
        self.stack[(*self.place, index)] = value
        rows = self.stack._array[self.place]
        for row in range(len(self))[index] if isinstance(index, slice) else [index]:
            is_last = rows.ndim == 1
            written = rows[row] if is_last else _linked(rows[row].tolist(), self.stack, (*self.place, row))
            super().__setitem__(row, written)
        return None

    def __reduce__(self) -> tuple[Any, ...]:
        return list, (self.tolist(),)


for _name in "append extend insert pop remove clear sort reverse __delitem__ __iadd__ __imul__".split():  # noqa: SIM905
    setattr(LinkedRows, _name, _unlinking(_name))


def _linked(rows: list[Any], stack: NonTensorBase, place: tuple[int, ...]) -> LinkedRows:
    if len(place) + 1 < stack._array.ndim:
        rows = [_linked(row, stack, (*place, number)) for number, row in enumerate(rows)]
    linked = LinkedRows(rows)
    linked.stack, linked.place = stack, place
    return linked


def is_non_tensor(data: Any) -> bool:
    """Whether it is a `NonTensorData` or a `NonTensorStack`, of ours or of tensordict's.

    >>> td = TensorDict(x=1, name="run")
    >>> is_non_tensor(td.get("name")), is_non_tensor(td.get("x"))
    (True, False)
    """
    return is_non_tensor_class(type(data))


def is_non_tensor_class(cls: type) -> bool:
    return issubclass(cls, NonTensorBase) or bool(getattr(cls, "_is_non_tensor", False))


def as_ours(value: Any) -> Any:
    """Converts tensordict's `NonTensorData` or `NonTensorStack` to ours, and leaves any other value alone."""
    is_foreign = is_non_tensor(value) and not isinstance(value, NonTensorBase)
    return records.from_foreign(value) if is_foreign else value


def in_dicts(value: Any) -> Any:
    """Wraps each batch of values inside `value` as the only entry of a dict."""
    if type(value) in (list, tuple):
        return type(value)(map(in_dicts, value))
    return as_ours(value)._in_a_dict() if is_non_tensor(value) else value


def out_of_dicts(result: Any) -> Any:
    if type(result) in (list, tuple):
        return type(result)(map(out_of_dicts, result))
    return result.get("value") if isinstance(result, _core.TensorDict) else result


def flattened(items: list[Any], rank: int = MAX_RANK) -> tuple[list[int], list[Any]]:
    """Gives the shape of nested lists as far as they are even, and what they hold at that depth."""
    shape = [len(items)]
    above: set[int] = set()
    # A list that holds itself would never come to an end.
    while items and len(shape) < rank and id(items[0]) not in above:
        if not all(type(item) in (list, LinkedRows) and len(item) == len(items[0]) > 0 for item in items):
            break
        above.add(id(items[0]))
        shape.append(len(items[0]))
        items = [item for row in items for item in row]
    return shape, items


def from_lists(rows: list[Any], rank: int) -> NonTensorBase:
    """Makes a stack of `rank` dimensions, or of fewer if the lists are uneven above that depth."""
    shape, items = flattened(rows, rank)
    return from_objects(folded(_stacked(items), 1).reshape(shape))


def deepened(array: Objects, rank: int) -> Objects:
    """Turns the lists in the array into further dimensions, as far as they are even and up to `rank`."""
    shape, items = flattened(array.ravel().tolist(), rank - array.ndim + 1)
    return boxed(items).reshape((*array.shape, *shape[1:])) if len(shape) > 1 else array


def folded(array: Objects, rank: int) -> Objects:
    """Turns the dimensions after the first `rank` into lists."""
    if array.ndim <= rank:
        return array
    kept = array.shape[:rank]
    return boxed(array.reshape((math.prod(kept), *array.shape[rank:])).tolist()).reshape(kept)


def alike(arrays: list[Objects], free_axis: int = -1) -> list[Objects]:
    """Gives the arrays one shape apart from `free_axis`, by folding the dimensions that differ into lists."""
    shapes = {array.shape for array in arrays}
    rank = min(map(len, shapes))
    if len(shapes) == 1:
        return arrays
    uneven = (axis for axis in range(rank) if axis != free_axis and len({each[axis] for each in shapes}) > 1)
    rank = next(uneven, rank)
    return [folded(array, rank) for array in arrays]


def _stacked(values: Sequence[Any]) -> Objects:
    if not any(map(is_non_tensor_class, set(map(type, values)))):
        return boxed(values)
    rows = [as_ours(each)._array if is_non_tensor(each) else boxed([each]).reshape(()) for each in values]
    if all(row.ndim == 0 for row in rows):
        return boxed([row[()] for row in rows])
    return np.stack(alike(rows))


def _printable(value: Any) -> str:
    return printable(reprlib.repr(value))


def boxed(values: Sequence[Any]) -> Objects:
    """Makes a flat array of the objects themselves, even of those that are sequences."""
    return np.fromiter(values, object, len(values))


def from_objects(array: Objects) -> NonTensorBase:
    """Wraps the array without a copy, so that a write to a row's value reaches the stack it is from."""
    values: NonTensorBase = object.__new__(NonTensorStack if array.ndim else NonTensorData)
    values._array = array
    return values


def are_equal(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (ValueError, RuntimeError):
        # The values hold arrays, whose comparison has no one truth value.
        if isinstance(a, dict) and isinstance(b, dict):
            return a.keys() == b.keys() and all(are_equal(item, b[key]) for key, item in a.items())
        if isinstance(a, list | tuple) and isinstance(b, list | tuple):
            return len(a) == len(b) and all(map(are_equal, a, b))
        if isinstance(a, np.ndarray) and isinstance(b, np.ndarray):
            return np.array_equal(a, b)
        both_torch = _core.is_torch_tensor(a) and _core.is_torch_tensor(b)
        return both_torch and a.device == b.device and not (a.is_meta or a.is_nested) and a.equal(b)


_EQUAL = np.frompyfunc(are_equal, 2, 1)


def equal_rows(a: NonTensorBase, b: NonTensorBase) -> npt.NDArray[np.bool_]:
    if isinstance(a, NonTensorData) and isinstance(b, NonTensorData) and a.shape == b.shape:
        return np.full(a.shape, are_equal(a.data, b.data))
    try:
        np.broadcast_shapes(a.shape, b.shape)
    except ValueError:
        raise _core.ShapeError(f"shapes {list(a.shape)} and {list(b.shape)} do not broadcast") from None
    return np.asarray(_EQUAL(a._array, b._array), bool)


def restore_non_tensor(version: int, *contents: Any) -> NonTensorBase:
    """Rebuilds a pickled `NonTensorData` or `NonTensorStack`."""
    check_pickle_version(version, "value")
    is_uniform, values, shape = contents
    return NonTensorData(values, shape) if is_uniform else from_objects(boxed(values).reshape(shape))
