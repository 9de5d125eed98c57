"""Tuples as nested dicts, which is how tensordict takes an environment's tuple observation."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData


def laid_out(value: Any, batch_size: tuple[int, ...], present: Any = None) -> Any:
    """Replaces each tuple in `value` with a dict of its fields or its positions.

    A tuple stays if its items have no such rows, or if it is to be written to a leaf of `present`.
    """
    if isinstance(value, tuple):
        if isinstance(present, NonTensorBase):
            return NonTensorData(value)
        is_leaf = present is not None and not hasattr(present, "keys")
        if is_leaf or not _has_rows(value, batch_size):
            return value
        value = dict(zip(getattr(value, "_fields", map(str, range(len(value)))), value, strict=True))
    if type(value) is not dict:
        return value
    below = present if isinstance(present, _core.TensorDict) else getattr(present, "_tensordict", {})
    return {key: laid_out(item, batch_size, below.get(key)) for key, item in value.items()}


def _has_rows(value: Any, batch_size: tuple[int, ...]) -> bool:
    if not batch_size:
        return True
    if isinstance(value, tuple | Mapping) and not hasattr(value, "shape"):
        return all(
            _has_rows(item, batch_size) for item in (value if isinstance(value, tuple) else value.values())
        )
    if isinstance(value, list):
        return len(value) == batch_size[0]
    return isinstance(value, str) or tuple(getattr(value, "shape", ())[: len(batch_size)]) == batch_size


def for_rows(tree: Any, index: Any, value: Any) -> Any:
    """Lays `value` out as `tree[index] = value` writes it."""
    return laid_out(value, tuple(tree.select()[index].batch_size), tree)
