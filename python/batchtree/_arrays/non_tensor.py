"""Values that are not arrays, which travel with a dict's rows."""

from __future__ import annotations

import reprlib
from collections.abc import Sequence
from typing import Any

import numpy as np
import numpy.typing as npt

from batchtree._base.versions import PICKLE_VERSION, check_pickle_version

Objects = npt.NDArray[np.object_]
MAX_RANK = 16


class NonTensorBase:
    """`td.get(key)` gives one of these, and `td[key]` gives its `data`."""

    _array: Objects
    # Whether it is in a dict whose arrays write through to files or to shared memory.
    _is_beside_maps = False

    @property
    def batch_size(self) -> tuple[int, ...]:
        return self._array.shape

    shape = batch_size

    @property
    def data(self) -> Any:
        return self.tolist()

    def tolist(self) -> Any:
        """The value of each row, in nested lists."""
        return self._array.tolist()

    def __reduce__(self) -> tuple[Any, ...]:
        values = self.data if isinstance(self, NonTensorData) else self._array.ravel().tolist()
        return restore_non_tensor, (PICKLE_VERSION, isinstance(self, NonTensorData), values, self.shape)


class NonTensorData(NonTensorBase):
    """One value for the whole batch. A dict that it is stored in gives it its own batch size.

    >>> TensorDict({"shape": NonTensorData([28, 28])}, [5])[0]["shape"]
    [28, 28]
    """

    def __init__(self, data: Any, batch_size: Sequence[int] = ()) -> None:
        self._data = data
        self._array = np.broadcast_to(boxed([data]).reshape(()), tuple(batch_size))

    @property
    def data(self) -> Any:
        return self._data if self._array.ndim else self._array[()]

    def __repr__(self) -> str:
        return f"NonTensorData({_printable(self.data)}, batch_size={list(self.shape)})"


class NonTensorStack(NonTensorBase):
    """A value for each row. Lists of equal length among them become further dimensions.

    >>> TensorDict({"file": NonTensorStack("a.png", "b.png")}, [2])[1]["file"]
    'b.png'
    """

    def __init__(self, *values: Any) -> None:
        shape, items = flattened([_unwrapped(value) for value in values])
        self._array = boxed(items).reshape(shape)

    def __repr__(self) -> str:
        return f"NonTensorStack({_printable(self._array.flat[:7].tolist())}, batch_size={list(self.shape)})"


def flattened(items: list[Any]) -> tuple[list[int], list[Any]]:
    """The shape of nested lists as far as they are of equal length, and what they hold at that depth."""
    shape = [len(items)]
    above: set[int] = set()
    # A list that holds itself would never come to an end.
    while items and len(shape) < MAX_RANK and id(items[0]) not in above:
        if not all(type(item) is list and len(item) == len(items[0]) > 0 for item in items):
            break
        above.add(id(items[0]))
        shape.append(len(items[0]))
        items = [item for row in items for item in row]
    return shape, items


def _unwrapped(value: Any) -> Any:
    return value.tolist() if isinstance(value, NonTensorBase) else value


def _printable(value: Any) -> str:
    return "".join(each if each.isprintable() else ascii(each)[1:-1] for each in reprlib.repr(value))


def boxed(values: list[Any]) -> Objects:
    """A flat array of the objects themselves, even of those that are sequences."""
    return np.fromiter(values, object, len(values))


def from_objects(array: Objects) -> NonTensorBase:
    """Over the same memory, so that writing to one row's value reaches the stack that it is from."""
    values: NonTensorBase = object.__new__(NonTensorStack if array.ndim else NonTensorData)
    values._array = array
    return values


def are_equal(a: Any, b: Any) -> bool:
    try:
        return a is b or bool(a == b)
    except (ValueError, RuntimeError):
        # Arrays, whose comparison has no one truth value.
        return False


def restore_non_tensor(version: int, *contents: Any) -> NonTensorBase:
    """Rebuilds a pickled `NonTensorData` or `NonTensorStack`."""
    check_pickle_version(version, "value")
    is_uniform, values, shape = contents
    return NonTensorData(values, shape) if is_uniform else from_objects(boxed(values).reshape(shape))
