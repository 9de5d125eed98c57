"""Samples to a batch by torch's rules, without torch, and with each array staying the kind that it is."""

from __future__ import annotations

import copy
import sys
from collections.abc import Mapping, MutableMapping, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base import records
from batchtree._trees import joins
from batchtree._trees.fields import Path, path_name


def collate(samples: Any) -> Any:
    """Stacks arrays, and turns numbers into arrays, throughout the samples' structure."""
    # What `__getitems__` returns may be a batch already.
    if records.either_as_dict(samples) is not None:
        return samples
    return _collate(samples, (), beside_torch=_holds_torch(samples[0]))


def unchanged(sample: Any) -> Any:
    return sample


def _holds_torch(value: Any) -> bool:
    if isinstance(value, dict | list | tuple):
        return any(map(_holds_torch, value.values() if isinstance(value, dict) else value))
    return _core.is_torch_tensor(value)


def _collate(samples: Sequence[Any], path: Path, *, beside_torch: bool) -> Any:
    def below(key: Any, values: Sequence[Any]) -> Any:
        return _collate(values, (*path, key), beside_torch=beside_torch)

    first = samples[0]
    if isinstance(first, str | bytes):
        return samples
    if isinstance(first, int | float | complex):
        return _core.convert(np.array(samples), "torch") if beside_torch else np.array(samples)
    if isinstance(first, np.generic):
        return np.array(samples)
    if _core.is_array(first):
        return _stack(samples, path)
    if records.either_as_dict(first) is not None:
        return joins.stack(samples)
    if isinstance(first, Mapping):
        fields = {key: below(key, [sample[key] for sample in samples]) for key in first}
        if not isinstance(first, MutableMapping):
            return fields
        batch = copy.copy(first)
        batch.update(fields)
        return batch
    if isinstance(first, Sequence):
        _check_alike([len(sample) for sample in samples], "length", path)
        columns = [
            below(key, column)
            for key, column in zip(
                getattr(first, "_fields", range(len(first))), zip(*samples, strict=True), strict=True
            )
        ]
        return first._make(columns) if hasattr(first, "_make") else columns
    raise _core.DTypeError(
        f"collate: field {path_name(path)} is a {type(first).__name__}; expected arrays, numbers, strings, "
        "or dicts and lists of them. Give a collate_fn for anything else."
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
        return np.array(arrays) if type(first) is np.ndarray else np.stack(arrays)
    if isinstance(first, _core.Tensor):
        return joins.stack(arrays)
    return sys.modules["torch" if _core.is_torch_tensor(first) else "jax.numpy"].stack(list(arrays))
