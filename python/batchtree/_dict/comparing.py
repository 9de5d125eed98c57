"""`==` and `!=` of two dicts, where either holds a value that is not an array."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, alike, are_equal, equal_rows, from_objects


def compare_with_values(name: str, tree: Any, other: Any) -> Any:
    keys = dict.fromkeys(key for side in (tree, other) for key, _ in side._non_tensor_items())
    for key in keys:
        if key not in tree or key not in other:
            raise _core.KeyMismatchError(f"{name}: {key!r} is not in every TensorDict")
    result = tree._pointwise(name, (tree.exclude(*keys), other.exclude(*keys)))
    result.is_locked = False
    beside_torch = bool(tree._torch_leaves() or other._torch_leaves())
    for key in keys:
        flags = _equal(tree.get(key), other.get(key), tree.batch_dims, other.batch_dims)
        flags = np.array(flags == (name == "eq"))
        if flags.ndim < result.batch_dims:
            flags = np.broadcast_to(flags, result.batch_size).copy()
        result[key] = _core.convert(flags, "torch") if beside_torch else flags
    return result


def _equal(a: Any, b: Any, a_rank: int, b_rank: int) -> Any:
    if not isinstance(a, NonTensorBase):
        return _equal(b, a, b_rank, a_rank)
    if not isinstance(b, NonTensorBase):
        rank = min(len(b.shape), max(a.ndim, b_rank))
        return np.vectorize(_holds, [bool])(a._array, _rows_of(b, rank))
    if a_rank == b_rank and a.shape[:a_rank] == b.shape[:b_rank] and a.shape != b.shape:
        a, b = map(from_objects, alike([a._array, b._array]))
    return equal_rows(a, b)


def _rows_of(array: Any, rank: int) -> Any:
    rows = np.empty(tuple(array.shape[:rank]), object)
    for place in np.ndindex(rows.shape):
        rows[place] = array[place[0] if rank == 1 else place] if rank else array
    return rows


def _holds(value: Any, row: Any) -> bool:
    if hasattr(row, "to_dict"):
        return are_equal(row.to_dict(), value)
    if not getattr(row, "shape", None) and isinstance(value, int | float | complex):
        # The array's own framework rounds the number to its dtype.
        return are_equal(row, value)
    plain = [each.tolist() if hasattr(each, "tolist") else each for each in (row, value)]
    return are_equal(plain[0], list(value) if isinstance(value, tuple) else plain[1])
