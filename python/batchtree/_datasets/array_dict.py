"""A dict of arrays, taken as a dataset of their rows."""

from __future__ import annotations

from collections.abc import KeysView
from typing import Any

from batchtree import _core
from batchtree._base import records
from batchtree._base.versions import Versioned
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict


class ArrayDict(Versioned):
    """A sample is a dict with the same keys. Arrays put into the dict later are seen."""

    def __init__(self, arrays: dict[str, Any]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        first = self.arrays
        while isinstance(first, dict):
            first = next(iter(first.values()))
        return records.row_count(first)

    def __getitem__(self, index: Any) -> Any:
        # A sampler of names treats the dataset as a dict of samples.
        return self.arrays[index] if isinstance(index, str) else _rows_of(self.arrays, index)

    def _as_dict(self) -> _core.TensorDict:
        return TensorDict(_with_ragged_bytes(self.arrays), [len(self)])


def as_dataset(data: Any, sampler: Any = None) -> Any:
    """Wraps a dict of arrays by name as an `ArrayDict`.

    A dict whose keys are sampled holds samples, so it stays.
    """
    return (
        ArrayDict(data)
        if isinstance(data, dict) and _holds_arrays(data) and not _lists_names(sampler)
        else data
    )


def check_fields(fields: dict[Any, Any], operation: str) -> None:
    """Names the field that keeps a dict from being a dataset of its rows."""
    for key, value in fields.items():
        if not _holds_arrays({key: value}):
            raise _core.DTypeError(
                f"{operation}: field {key!r}: expected an array, a list of strings or a dict of those "
                f"but got {described(value)}; make it an array, or a Ragged if its rows differ in length"
            )


def _lists_names(sampler: Any) -> bool:
    if isinstance(sampler, list | tuple | KeysView):
        return _lists_names(next(iter(sampler), None))
    return isinstance(sampler, str)


def _holds_arrays(value: Any) -> bool:
    if isinstance(value, list):
        return bool(value) and any(all(isinstance(row, kind) for row in value) for kind in (str, bytes))
    if records.as_dict(value) is not None:
        return len(records.as_dict(value).batch_size) > 0
    if not isinstance(value, dict):
        return isinstance(value, _core.Ragged) or (_core.is_array(value) and len(value.shape) > 0)
    return bool(value) and all(isinstance(key, str) and _holds_arrays(item) for key, item in value.items())


def _with_ragged_bytes(value: Any) -> Any:
    """The engine decodes bytes only from a `Ragged`."""
    if isinstance(value, dict):
        return {key: _with_ragged_bytes(item) for key, item in value.items()}
    return _core.Ragged(value) if isinstance(value, list) and value and isinstance(value[0], bytes) else value


def _rows_of(arrays: dict[str, Any], index: Any) -> dict[str, Any]:
    return {
        key: _rows_of(item, index) if isinstance(item, dict) else item[index] for key, item in arrays.items()
    }
