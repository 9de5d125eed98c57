"""The functions that take tensors, dicts and dataclasses alike."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Sequence
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import in_dicts, is_non_tensor, out_of_dicts
from batchtree._base import records


def _as_dict(item: Any) -> Any:
    tree = records.either_as_dict(item)
    return records.from_foreign(item) if tree is None and hasattr(item, "batch_size") else tree


def _join(
    tensors: Iterable[Any], dim: int, out: Any, of_dicts: Callable[..., Any], of_arrays: Callable[..., Any]
) -> Any:
    items = list(tensors)
    result = of_dicts(items, dim)
    if result is None and items and all(map(is_non_tensor, items)):
        result = out_of_dicts(of_dicts(in_dicts(items), dim))
    if result is None:
        dicts = [_as_dict(item) for item in items]
        if all(each is None for each in dicts):
            result = of_arrays(items, dim)
        elif any(each is None for each in dicts):
            raise _core.DTypeError("dicts and dataclasses can be joined only with others of their like")
        else:
            result = records.present(of_dicts(dicts, dim))
    if out is None:
        return result
    if tuple(out.shape) != tuple(result.shape):
        raise _core.ShapeError(f"out has shape {list(out.shape)} but the result has {list(result.shape)}")
    target = records.either_as_dict(out)
    if target is None:
        out[...] = result
    else:
        target.update(result, inplace=True)
    return out


def stack(tensors: Iterable[Any], dim: int = 0, *, out: Any = None) -> Any:
    """Joins dicts or dataclasses along a new batch dimension, or arrays into a `Tensor`.

    >>> stack([TensorDict({"x": [1, 2]}, [2])] * 3, dim=1).batch_size
    (2, 3)
    """
    return _join(tensors, dim, out, _core.stack_dicts, _core.stack)


def cat(tensors: Iterable[Any], dim: int = 0, *, out: Any = None) -> Any:
    """Joins dicts or dataclasses along a batch dimension, arrays into a `Tensor`, or `Ragged`s.

    >>> cat([TensorDict({"x": [1, 2]}, [2]), TensorDict({"x": [3]}, [1])])["x"]
    array([1, 2, 3])
    >>> cat([Ragged([[1, 2], []]), Ragged([[3]])]).tolist()
    [[1, 2], [], [3]]
    """
    return _join(tensors, dim, out, _core.cat_dicts, _cat_arrays)


def _cat_arrays(items: list[Any], dim: int) -> Any:
    if not items or not all(isinstance(item, _core.Ragged) for item in items):
        return _core.cat(items, dim)
    if dim != 0:
        raise _core.AxisError(f"cat: a Ragged is joined along dimension 0, not {dim}")
    return _core.cat_ragged(items)


def pad(
    tensordict: Any, pad_size: Sequence[int], value: float = 0.0, inplace: bool = False, safe: bool = True
) -> Any:
    """`tensordict.pad(pad_size, value)`.

    >>> pad(TensorDict({"x": [1, 2]}, [2]), [1, 2])["x"]
    array([0, 1, 2, 0, 0])
    """
    return tensordict.pad(pad_size, value, inplace, safe)
