"""Collates samples by torch's rules. The walk is native, and asks a set of rules about each type."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.string_frames import StringFrames
from batchtree._base import records
from batchtree._core import CollationRoute as Route
from batchtree._trees import joins, torch_collation
from batchtree._trees.fields import Path, path_name


def collate(samples: Any) -> Any:
    """Stacks arrays and numbers throughout the samples' structure. Each array stays the kind that it is."""
    # What `__getitems__` returns may be a batch already.
    if records.either_as_dict(samples) is not None:
        return samples
    rules = _Rules(beside_torch=_holds_torch(samples[0]))
    return _core.collate(samples if type(samples) is tuple else list(samples), rules)


def torch_collate(samples: Any) -> Any:
    """Gives the same batch, or raises the same error, as `torch.utils.data.default_collate`."""
    rules = torch_collation.rules()
    if type(samples) not in (list, tuple) or not samples:
        return rules.collate(samples, ())
    return _core.collate(samples, rules)


def unchanged(sample: Any) -> Any:
    return sample


def _holds_torch(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_torch, value.values() if isinstance(value, dict) else value))
    return _core.is_torch_tensor(value)


_NUMBERS = {bool: "?", int: "i8", float: "f8"}


class _Rules:
    """The rules of `collate`, which need no torch."""

    def __init__(self, *, beside_torch: bool) -> None:
        self._beside_torch = beside_torch

    def route(self, first: Any) -> Route:
        if isinstance(first, int | float | np.generic) or _core.is_array(first):
            return Route.values
        if isinstance(first, str | bytes | StringFrames) or records.either_as_dict(first) is not None:
            return Route.other
        if isinstance(first, Mapping):
            return Route.mapping
        return Route.sequence if isinstance(first, Sequence) else Route.other

    def empty(self, first: Any, count: int) -> Any:
        if type(first) in _NUMBERS and not self._beside_torch:
            return np.empty(count, _NUMBERS[type(first)])
        if isinstance(first, np.ndarray | np.generic):
            is_plain = first.dtype.kind in "biufc" and first.dtype.isnative
            return np.empty((count, *first.shape), first.dtype) if is_plain else None
        return torch_collation.rules().empty(first, count)

    def rebuilt(self, first: Any, fields: Any) -> Any:
        if isinstance(first, MutableMapping):
            batch = copy.copy(first)
            batch.update(fields)
            return batch
        return first._make(fields) if isinstance(fields, list) and hasattr(first, "_make") else fields

    def collate(self, samples: Sequence[Any], path: Path) -> Any:
        first = samples[0]
        if isinstance(first, str | bytes):
            return samples
        if isinstance(first, StringFrames):
            return list(map(list, samples))
        if isinstance(first, int | float | complex):
            return _core.convert(np.array(samples), "torch") if self._beside_torch else np.array(samples)
        if isinstance(first, np.generic):
            return np.array(samples)
        if _core.is_array(first):
            return _stack(samples, path)
        if records.either_as_dict(first) is not None:
            return joins.stack(samples)
        if isinstance(first, Sequence):
            _check_alike([len(sample) for sample in samples], "length", path)
        raise _core.DTypeError(
            f"collate: field {path_name(path)} is a {type(first).__name__}; expected arrays, numbers, "
            "strings, or dicts and lists of them. Give a collate_fn for anything else."
        )


def _check_alike(values: list[Any], what: str, path: Path) -> None:
    if values.count(values[0]) != len(values):
        row = next(row for row, value in enumerate(values) if value != values[0])
        raise _core.ShapeError(
            f"collate: field {path_name(path)} has {what} {values[0]} in item 0 "
            f"but {values[row]} in item {row}; PadSequence in transforms takes rows whose length varies"
        )


def _stack(arrays: Sequence[Any], path: Path) -> Any:
    _check_alike([list(array.shape) for array in arrays], "shape", path)
    first = arrays[0]
    if isinstance(first, np.ndarray):
        if any(map(np.ma.isMaskedArray, arrays)):
            return np.ma.stack(arrays)
        return np.array(arrays) if type(first) in (np.ndarray, np.matrix) else np.stack(arrays)
    if isinstance(first, _core.Tensor):
        return joins.stack(arrays)
    return sys.modules["torch" if _core.is_torch_tensor(first) else "jax.numpy"].stack(list(arrays))
