"""Collation for a dataset written in Python, where a field's ops take rows of any length."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.string_frames import StringFrames, are_strings
from batchtree._transforms.pictures import channels_first, is_picture
from batchtree._trees.fields import find_field, path_name, replaced, value_at


@dataclasses.dataclass(frozen=True)
class RowCollate:
    """Makes a `Ragged` of each of `fields` that `collate` could not stack, and leaves the rest to it."""

    collate: Callable[[Any], Any]
    fields: tuple[tuple[Any, bool], ...]
    """Each field comes with whether its ops take pictures with the channels last."""

    def __call__(self, samples: Any) -> Any:
        # What `__getitems__` returns may be a batch already.
        if not isinstance(samples, list) or not samples:
            return self.collate(samples)
        ragged, is_tree = {}, isinstance(samples[0], _core.TensorDict)
        for field, wants_channels_last in self.fields:
            path = () if _is_row(samples[0]) else find_field(samples[0], field)[0]
            rows = [value_at(sample, path) for sample in samples]
            if isinstance(rows[0], StringFrames) or (is_tree and are_strings(rows[0])):
                continue
            if isinstance(rows[0], _core.Ragged):
                raise _core.DTypeError(
                    f"collate: field {path_name(path)} has a Ragged in each sample; windows of one are "
                    "padded only if the loader reads them natively, and explain() says why it does not"
                )
            if is_picture(rows[0]):
                rows = [np.array(row if wants_channels_last else channels_first(row)) for row in rows]
                samples = [replaced(sample, path, row) for sample, row in zip(samples, rows, strict=True)]
            if all(map(_core.is_array, rows)) and len({tuple(row.shape) for row in rows}) == 1:
                continue
            try:
                ragged[path] = _core.Ragged(rows)
            except _core.Error as error:
                _core.add_context(error, f"collate: field {path_name(path)}: ")
                raise
            # Text takes the rows' place for now, since every collation leaves text alone.
            samples = [replaced(sample, path, "") for sample in samples]
        batch = self.collate(samples)
        for path, column in ragged.items():
            batch = replaced(batch, path, column)
        return batch


def _is_row(sample: Any) -> bool:
    """Whether the sample is a list of numbers or a window of strings, rather than a list of fields."""
    if isinstance(sample, StringFrames):
        return True
    return isinstance(sample, list) and all(isinstance(item, int | float) for item in sample)
