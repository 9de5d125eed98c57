"""What a dict makes of a value that is not already an array, a `dict` or a `TensorDict`."""

from __future__ import annotations

import numbers
import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import (
    NonTensorBase,
    NonTensorData,
    NonTensorStack,
    flattened,
    is_non_tensor,
    is_non_tensor_class,
)
from batchtree._base import records
from batchtree._dict import TensorDict
from batchtree._trees.joins import stack

NonTensorBase._dict_type = TensorDict


def is_leaf_nontensor(cls: type) -> bool:
    """An `is_leaf` under which the values that are not arrays count as leaves too.

    >>> TensorDict(x=1, more={"name": "run"}).keys(True, True, is_leaf=is_leaf_nontensor)
    ['x', ('more', 'name')]
    """
    if not isinstance(cls, type):
        raise _core.DTypeError(f"is_leaf_nontensor: expected a class but got {type(cls).__name__}")
    if is_non_tensor_class(cls):
        return True
    return not (hasattr(cls, "batch_dims") or hasattr(cls, "_as_tagged_dict"))


def adapt(value: Any, beside_torch: bool) -> Any:
    """Turns the value into an array, a `dict` or a `TensorDict`, or else wraps it as a non-tensor."""
    if (record := records.as_dict(value)) is not None:
        return record
    if (tree := records.from_foreign(value)) is not None:
        return tree
    if isinstance(value, Mapping):
        return dict(value)
    if isinstance(value, list | tuple) and (stacked := _stacked(value)) is not None:
        return stacked
    if _may_be_numbers(value):
        try:
            return _core.as_array(value, beside_torch)
        except (_core.DTypeError, ValueError):
            # The value holds text, objects, or rows of unequal length.
            pass
    if not isinstance(value, list):
        return NonTensorData(value)
    rows = NonTensorStack.from_list(value)
    rows._is_shape_guessed = rows.ndim > 1 and isinstance(value[0], list)
    return rows


def _may_be_numbers(value: Any) -> bool:
    if isinstance(value, list):
        # NumPy would first make every string as wide as the longest.
        return not (value and (isinstance(value[0], str) or is_non_tensor(value[0])))
    is_sequence = isinstance(value, numbers.Number | np.generic | tuple | range | memoryview)
    return is_sequence or (
        not isinstance(value, type) and any(hasattr(value, f"__{name}__") for name in ("array", "dlpack"))
    )


def _stacked(items: list[Any] | tuple[Any, ...]) -> Any:
    """Stacks dicts, or torch tensors of one shape, so that their gradients flow. Anything else gives None."""
    if items and all(isinstance(item, TensorDict) for item in items):
        return stack(items)
    shape, flat = flattened(list(items))
    if not flat or not all(map(_core.is_torch_tensor, flat)):
        return None
    if any(item.is_nested or item.shape != flat[0].shape for item in flat):
        return NonTensorStack.from_list(items)
    return sys.modules["torch"].stack(flat).unflatten(0, shape)
