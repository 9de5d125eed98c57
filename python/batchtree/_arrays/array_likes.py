"""Numbers, lists and other libraries' objects as NumPy arrays."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchtree._base.wrong_calls import described
from batchtree._core import DTypeError, ShapeError, is_torch_tensor

# Through these methods a subclass can change its rows, or hand something on to them.
_ROW_HOOKS = ("__getitem__", "__len__", "__array_finalize__")


def as_array(value: Any) -> Any:
    """Does what `numpy.asarray` does, but keeps masks and raises the library's errors."""
    is_list = isinstance(value, list | tuple)
    try:
        if is_list and value and _holds_masked(value):
            return np.ma.stack([as_array(item) for item in value])
        array = np.asanyarray(value)
    except ValueError as error:
        if not is_list:
            raise
        raise ShapeError(
            f"expected an array, or lists of equal length, but got {described(value)} whose items differ in "
            "shape; rows of any length go in a bt.Ragged"
        ) from error
    except TypeError as error:
        raise DTypeError(f"expected an array or numbers but got {described(value)}: {error}") from error
    return array if hasattr(array, "_mask") else np.asarray(array)


def is_nested_tensor(value: Any) -> bool:
    return is_torch_tensor(value) and (is_jagged(value) or value.is_nested)


def is_jagged(tensor: Any) -> bool:
    # Asking a jagged tensor for its layout, or for any other of torch's properties, is slow.
    return hasattr(tensor, "_ragged_idx")


def rows_axis(jagged: Any) -> int:
    """The axis of a jagged tensor's values along which its rows lie."""
    # Programs assign to this attribute, and `shape` does not follow it.
    return int(jagged._ragged_idx) - 1


def even_shape(array: Any) -> tuple[int, ...]:
    """Gives the array's shape, which for one of torch's nested tensors ends before the jagged dimension."""
    if not is_nested_tensor(array):
        return tuple(array.shape)
    if not is_jagged(array):
        return (array.size(0),)
    return (array.offsets().numel() - 1, *array._values.shape[: rows_axis(array)])


def is_only_numbers(array: np.ndarray[Any, Any]) -> bool:
    """Whether the array's rows are numbers with nothing more to them, such as a mask or a unit."""
    return array.dtype.kind in "biufc" and any(
        all(getattr(type(array), hook) is getattr(plain, hook) for hook in _ROW_HOOKS)
        for plain in (np.ndarray, np.memmap)
    )


def _holds_masked(items: Any, depth: int = 0) -> bool:
    """Lists of numbers are not searched, since NumPy itself warns of a masked one."""
    if not items or depth > 64 or not isinstance(items[0], list | tuple | np.ndarray):
        return False
    return any(
        _holds_masked(item, depth + 1) if isinstance(item, list | tuple) else hasattr(item, "_mask")
        for item in items
    )
