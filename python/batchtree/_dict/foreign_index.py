"""Indexing with arrays whose values cannot be read: they are on an accelerator, or are being traced."""

from __future__ import annotations

import math
import sys
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, are_equal


def _is_dict(value: Any) -> bool:
    return isinstance(value, _core.TensorDict)


def _parts(tree: Any, index: Any) -> tuple[tuple[Any, ...], tuple[int, ...]]:
    """Spells out the index's ellipsis over the batch dimensions, and finds the batch size of the result."""
    parts = index if isinstance(index, tuple) else (index,)
    arrays = [part for part in parts if _core.is_array(part)]
    on_device = [array for array in arrays if _core.is_torch_tensor(array) and not array.is_cpu]
    if any(map(_core.is_torch_tensor, arrays)):
        blank = sys.modules["torch"].empty((), dtype=bool, device=on_device[0].device if on_device else "cpu")
        shape = blank.expand(tree.batch_size)[parts].shape
    else:
        shape = sys.modules["jax"].numpy.zeros(tree.batch_size, bool)[parts].shape
    taken = sum(
        part.ndim if "bool" in str(getattr(part, "dtype", "")) else 1
        for part in parts
        if part is not None and part is not ... and not isinstance(part, bool)
    )
    whole = [slice(None)] * (tree.batch_dims - taken)
    return tuple(each for part in parts for each in (whole if part is ... else [part])), tuple(shape)


def _on_host(index: Any) -> Any:
    parts = index if isinstance(index, tuple) else (index,)
    return tuple(part.cpu() if _core.is_torch_tensor(part) else part for part in parts)


def _is_elsewhere(tree: Any, index: Any) -> bool:
    """Whether there are rows on the host, or names, for which an accelerator's index has to be fetched."""
    parts = index if isinstance(index, tuple) else (index,)
    if not any(_core.is_torch_tensor(part) and not (part.is_cpu or part.is_meta) for part in parts):
        return False
    on_host = any(not _core.is_torch_tensor(leaf) or leaf.is_cpu for leaf in tree.values(True, True))
    return on_host or any(tree.names) or tree._has_non_tensor()


def _has_stack(tree: Any) -> bool:
    return any(not isinstance(value, NonTensorData) for _, value in tree._non_tensor_items())


def _names_after(tree: Any, parts: tuple[Any, ...]) -> Any:
    """Finds the result's names.

    The index's values do not matter, so the engine is asked about the first row.
    """
    if not any(tree.names) or 0 in tree.batch_size:
        return None

    def first(part: Any) -> Any:
        if "bool" in str(part.dtype):
            return np.arange(math.prod(part.shape)).reshape(tuple(part.shape)) == 0
        return np.zeros([1] * part.ndim, np.int64)

    return tree.select()[tuple(first(part) if _core.is_array(part) else part for part in parts)].names


def read(tree: Any, index: Any) -> Any:
    if _is_elsewhere(tree, index):
        return tree[_on_host(index)]
    if _has_stack(tree):
        raise _core.DTypeError(
            "index: a traced index cannot pick among values that are not arrays; exclude those first"
        )
    parts, shape = _parts(tree, index)
    framework = "torch" if any(map(_core.is_torch_tensor, parts)) else "jax"

    def rows(leaf: Any) -> Any:
        is_own = _core.is_torch_tensor(leaf) if framework == "torch" else hasattr(leaf, "at")
        own: Any = leaf if is_own else _core.convert(leaf, framework)
        return own[parts]

    result = tree._map(rows, tree.batch_dims, shape)
    result.names = _names_after(tree, parts)
    return result


def can_gather(tree: Any, index: Any) -> bool:
    """Whether the index is being traced by torch, which can then gather every entry."""
    return (
        _core.is_torch_tensor(index)
        and sys.modules["torch"].compiler.is_compiling()
        and index.ndim == tree.batch_dims
        and all(map(_core.is_torch_tensor, tree.values(True, True)))
        and not _has_stack(tree)
    )


def gather(tree: Any, dim: int, index: Any) -> Any:
    def rows(leaf: Any) -> Any:
        features = leaf.shape[index.ndim :]
        return leaf.gather(dim, index[(..., *[None] * len(features))].expand(*index.shape, *features))

    return tree._map(rows, index.ndim, index.shape)


def _is_there(tree: Any, key: Any, value: NonTensorBase) -> bool:
    """Whether every row has this value already."""
    present = tree.get(key)
    return type(present) is type(value) is NonTensorData and are_equal(present.data, value.data)


def write(tree: Any, index: Any, value: Any) -> None:
    value = (
        value if _core.is_array(value) or isinstance(value, int | float | complex) else tree._as_dict(value)
    )
    keys = (value if _is_dict(value) else tree).keys(True, True)
    has_more = _is_dict(value) and not (
        all(key in tree for key in keys)
        and all(_is_there(tree, key, each) for key, each in value._non_tensor_items())
    )
    if has_more or _is_elsewhere(tree, index):
        if _core.TensorDict._is_foreign_index(_on_host(index)):
            raise _core.DTypeError(
                "assign: a traced index can only write arrays to the entries that are there"
            )
        tree[_on_host(index)] = value
        return
    parts, _ = _parts(tree, index)
    for key in keys:
        write_entry(tree, key, parts, value.get(key) if _is_dict(value) else value)


def write_entry(tree: Any, key: Any, index: Any, value: Any) -> None:
    entry = tree.get(key) if key in tree else tree[key]
    if isinstance(entry, NonTensorBase):
        tree._set_at(key, value, _on_host(index))
    elif hasattr(entry, "at"):
        tree[key] = entry.at[index].set(value)
    else:
        entry[index] = value
