"""`on_error="skip"` for a dataset written in Python. The engine's pass warns and counts."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.string_frames import are_strings
from batchtree._base import records
from batchtree._trees.fields import mapped


@dataclasses.dataclass
class Survivors:
    """The samples that could be read, or their batch, and the fault of each other sample by its place."""

    content: Any
    faults: dict[int, str]
    is_empty: bool = False
    # This counts the batch's rows, or is 0 if single rows cannot be taken out of it.
    rows: int = 0

    def split(self, split: Callable[[Any], tuple[Any, ...]]) -> tuple[Any, ...]:
        fields = (None, [], None) if self.is_empty else split(self.content)
        return *fields, self.rows, list(self.faults), list(self.faults.values())


@dataclasses.dataclass(frozen=True)
class ForgivingDataset:
    """What the loader's readers index in place of `dataset`."""

    dataset: Any

    def __len__(self) -> int:
        return len(self.dataset)

    def __getitem__(self, index: Any) -> Survivors:
        samples, faults = _each(self.dataset.__getitem__, [index])
        return Survivors(None if faults else samples[0], faults, is_empty=bool(faults))

    def __getitems__(self, indices: Any) -> Survivors:
        if not (many := getattr(self.dataset, "__getitems__", None)):
            samples, faults = _each(self.dataset.__getitem__, indices)
            return Survivors(samples, faults, is_empty=bool(faults) and not samples)
        if whole := _each(many, [indices])[0]:
            return Survivors(whole[0], {})
        parts, faults = _each(lambda index: many([index]), indices)
        if all(type(part) is list for part in parts):
            return Survivors([sample for part in parts for sample in part], faults, is_empty=not parts)
        return Survivors(many([index for place, index in enumerate(indices) if place not in faults]), faults)


def init_forgiving_worker(init: Callable[[int], None] | None, worker: int) -> None:
    """Lets `get_worker_info` show the user's own dataset."""
    info = sys.modules["torch"].utils.data.get_worker_info()
    object.__setattr__(info, "dataset", info.dataset.dataset)
    if init is not None:
        init(worker)


def _each(read: Callable[[Any], Any], indices: Any) -> tuple[list[Any], dict[int, str]]:
    samples, faults = [], {}
    for place, index in enumerate(indices):
        try:
            samples.append(read(index))
        except MemoryError:
            raise
        except Exception as error:
            # An OSError shows its path only as text.
            faults[place] = f"row {index!a:.80}: {type(error).__name__}: {str(error)!a}"
    return samples, faults


def collate_survivors(collate: Callable[[Any], Any], batched: bool, is_default: bool, read: Any) -> Survivors:
    """Collates the samples that were read.

    Only the default collation is known to put rows first in every field.
    """
    found = read if isinstance(read, Survivors) else Survivors(read, {})
    if not found.is_empty:
        found.rows = (
            len(found.content) if is_default and isinstance(found.content, list) else int(not batched)
        )
        found.content = collate(found.content)
    return found


def only_rows(batch: Any, kept: Sequence[int]) -> Any:
    """Keeps these rows of a batch that the default collation has made."""

    def is_column(value: Any) -> bool:
        if isinstance(value, list | tuple):
            # Windows of strings are a list for each row. What collation has transposed is in tuples.
            return len(value) > 0 and (
                isinstance(value[0], str | bytes) or (isinstance(value[0], list) and are_strings(value[0]))
            )
        return (
            _core.is_array(value)
            or isinstance(value, _core.Ragged)
            or records.either_as_dict(value) is not None
        )

    def taken(_path: Any, column: Any) -> Any:
        return (
            type(column)(column[row] for row in kept)
            if isinstance(column, list | tuple)
            else column[np.array(kept)]
        )

    return mapped(batch, is_column, taken)
