"""Finds the fields that say where a dataset's episodes end. The engine reads them."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.array_likes import as_array
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base import records
from batchtree._base.libraries import is_torchs
from batchtree._base.wrong_calls import described
from batchtree._datasets.array_dict import ArrayDict
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._trees.fields import value_at

# Ends are rising numbers, each one past an episode's last row.
Ends = np.ndarray[Any, np.dtype[np.int64]]
# A sign is an option's name, what was given for it, and the function that finds the ends in its values.
_Sign = tuple[str, Any, Callable[[Any, int], Any]]

_NONE: Ends = np.empty(0, np.int64)


def is_key(value: Any) -> bool:
    is_nested = isinstance(value, tuple) and len(value) > 0 and all(isinstance(part, str) for part in value)
    return is_nested or isinstance(value, str)


def checked_ends(ends: Any) -> Any:
    """Checks that `ends` is None, a key, a list of keys or an array."""
    if ends is None or is_key(ends):
        return ends
    if isinstance(ends, list) and ends and all(map(is_key, ends)):
        return list(ends)
    values = ends if _core.is_array(ends) else as_array(ends)
    if not _has_rows_of_numbers(values):
        raise _core.DTypeError(
            f"Windows: expected keys, flags or rising integers for ends but got {described(ends)}"
        )
    return values


def checked_ids(ids: Any) -> Any:
    """Checks that `ids` is None, a key, or an id for each row."""
    if ids is None or is_key(ids) or isinstance(ids, _core.Ragged):
        return ids
    values = ids if _core.is_array(ids) else as_array(ids)
    if len(values.shape) == 0:
        raise _core.DTypeError(
            f"Windows: expected a key or an id for each row as episodes but got {described(ids)}"
        )
    return values


def of_dataset(dataset: Any, ends: Any, ids: Any) -> Ends:
    """Reads the ends that the options give now.

    With either option, the borders of a `ConcatDataset` count too.
    """
    signs: list[_Sign] = [("episodes", ids, _of_ids)] if ids is not None else []
    if ends is not None:
        signs += [
            ("ends", each, _core.ends_of_flags if is_key(each) else _as_given)
            for each in (ends if isinstance(ends, list) else [ends])
        ]
    if not signs:
        return _NONE
    within = _within(dataset, [sign for sign in signs if is_key(sign[1])])
    return _union([within, *(_read(dataset, sign) for sign in signs if not is_key(sign[1]))])


def parts_of(dataset: Any) -> list[Any]:
    """Lists the datasets inside torch's `Subset` or `ConcatDataset`. Any other dataset has none."""
    if is_torchs(dataset, "Subset"):
        return [dataset.dataset]
    return list(dataset.datasets) if is_torchs(dataset, "ConcatDataset") else []


def _within(dataset: Any, fields: list[_Sign]) -> Ends:
    if not (parts := parts_of(dataset)):
        return _union([_read(dataset, sign) for sign in fields])
    if hasattr(dataset, "cumulative_sizes"):
        starts = [0, *dataset.cumulative_sizes]
        inner = [start + _within(part, fields) for start, part in zip(starts, parts, strict=False)]
        ends: Ends = np.unique(np.concatenate([starts, *inner]))[1:]
        return ends
    # A subset's episodes come from all the rows, since it may leave out the rows that mark their ends.
    if not len(ends := _within(parts[0], fields)) and not fields:
        return ends
    indices = dataset.indices
    rows = np.asarray(
        indices if _core.is_array(indices) else [indices[row] for row in range(len(indices))], np.int64
    )
    rows = np.where(rows < 0, rows + len(parts[0]), rows)
    # Going back begins the episode anew, as when it is chosen twice.
    goes_back = (np.diff(rows) < 0) & bool(fields)
    return np.flatnonzero(goes_back | (np.diff(np.searchsorted(ends, rows, "right")) != 0)) + 1


def _union(found: list[Ends]) -> Ends:
    return functools.reduce(np.union1d, [ends for ends in found if len(ends)] or [_NONE])


def _read(dataset: Any, sign: _Sign) -> Ends:
    option, given, ends_of = sign
    try:
        ends: Ends = ends_of(_field(dataset, given) if is_key(given) else given, len(dataset))
    except _core.Error as error:
        _core.add_context(error, f"Windows: {option}: " + (f"field {given!r}: " if is_key(given) else ""))
        raise
    return ends


def _field(dataset: Any, key: Any) -> Any:
    if isinstance(dataset, TensorDataset):
        return dataset._as_dict()[key]
    if isinstance(dataset, ArrayDict):
        return value_at(dataset.arrays, (key,) if isinstance(key, str) else key)
    if isinstance(dataset, ShardedDataset):
        return dataset._flags(key)
    if (tree := records.either_as_dict(dataset)) is not None:
        return tree[key]
    if hasattr(dataset, "with_format") and key in getattr(dataset, "column_names", ()):
        # This is a Hugging Face dataset, whose own format would convert the column row by row.
        return dataset.select_columns([key]).with_format("arrow")[:][key].to_numpy()
    raise _core.DTypeError(f"a {type(dataset).__name__} has no such field; give an array in place of the key")


def _as_given(ends: Any, rows: int) -> Any:
    # Values that are all 0 or 1 are flags. If they could also be rising integers, both readings agree.
    if len(ends) != rows or str(ends.dtype).endswith("bool") or ((ends != 0) * (ends != 1)).sum():
        return _core.ends_as_given(ends, rows)
    return _core.ends_of_flags(ends, rows)


def _of_ids(ids: Any, rows: int) -> Any:
    if isinstance(ids, list | NonTensorBase | _core.Ragged) or (
        _core.is_array(ids) and not _has_rows_of_numbers(ids)
    ):
        names = ids.tolist() if hasattr(ids, "tolist") else list(ids)
        ids = _core.Tensor(list(map(repr, names))) if rows else _NONE
    return _core.ends_of_ids(ids, rows)


def _has_rows_of_numbers(values: Any) -> bool:
    return len(values.shape) > 0 and getattr(values.dtype, "kind", "i") in "biuf"
