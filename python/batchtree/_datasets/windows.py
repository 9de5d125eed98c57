"""Stretches of a dataset's rows, whole or at chosen offsets."""

from __future__ import annotations

import itertools
import operator
from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.ragged import as_stack
from batchtree._arrays.string_frames import StringFrames, are_strings
from batchtree._base import records
from batchtree._base.versions import Versioned
from batchtree._base.warning import warn_user
from batchtree._base.wrong_calls import described
from batchtree._classes.dataclass import TensorDataclass
from batchtree._datasets import episode_ends
from batchtree._datasets.array_dict import ArrayDict, as_dataset, check_fields
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._trees.collation import collate
from batchtree._trees.fields import Path, field_paths, path_name, replaced, spelled, value_at, with_mask

# These are the engine's limits.
_MOST_FRAMES, _FARTHEST = 2**20, 2**61


class Windows(Versioned):
    """A dataset of every stretch of `length` consecutive rows that lies within one episode.

    stride: From one window's start to the next, counted afresh in each episode.
    ends: Flags that are true on each episode's last row, the key of a field that holds them, a list of such
        keys, or rising integers that are each one past such a row. They are read afresh by each pass and by
        `len`, but persistent workers keep those of their first pass.
    episodes: An id for each row, which changes where an episode begins, or the key of a field of them.
    offsets: In place of `length`, the rows to take of some fields, counted from the window's own row. Only
        those are read. The other fields are taken at offset 0, and get no axis of time.
    pad: With "edge" every row has a window, which repeats the edges of its episode where it reaches past
        them. A mask `<key>_is_pad` tells where.

    >>> next(iter(DataLoader(Windows(np.arange(6), 2, ends=[3, 6]), 9))).tolist()
    [[0, 1], [1, 2], [3, 4], [4, 5]]
    >>> window = Windows({"x": np.arange(6)}, offsets={"x": [-1, 0, 2]}, pad="edge")[0]
    >>> window["x"].tolist(), window["x_is_pad"].tolist()
    ([0, 0, 2], [True, False, False])
    """

    # Older pickles have none of these.
    episodes: Any = None
    offsets: dict[Any, list[int]] | None = None
    pad: str | None = None
    _starts: _core.WindowStarts | None = None

    def __init__(
        self,
        dataset: Any,
        length: int | None = None,
        stride: int = 1,
        ends: Any = None,
        *,
        episodes: Any = None,
        offsets: Mapping[Any, Iterable[int]] | None = None,
        pad: str | None = None,
    ) -> None:
        if (length is None) == (offsets is None):
            raise _core.ArgumentError("Windows: give either a length or offsets")
        if pad is not None and not (isinstance(pad, str) and pad == "edge"):
            raise _core.ArgumentError(f'Windows: expected "edge" or None for pad but got {described(pad)}')
        self.dataset, self.pad = as_dataset(dataset), pad
        self.length, self.stride = None if length is None else operator.index(length), operator.index(stride)
        if not all(number is None or 0 < number < 2**63 for number in (self.length, self.stride)):
            raise _core.ArgumentError(
                f"Windows: expected a positive length and stride but got {length} and {stride}"
            )
        if pad and (self.length or 0) > _MOST_FRAMES:
            raise _core.ArgumentError(f"Windows: expected a length of at most 2^20 to pad but got {length}")
        self.offsets = None if offsets is None else _checked_offsets(offsets)
        self.ends, self.episodes = episode_ends.checked_ends(ends), episode_ends.checked_ids(episodes)
        _check_rows(self.dataset)
        self._read_starts()

    def _read_starts(self) -> _core.WindowStarts:
        ends = episode_ends.of_dataset(self.dataset, self.ends, self.episodes)
        taken = [0, *itertools.chain(*(self.offsets or {}).values()), (self.length or 1) - 1]
        reach = min(taken), max(taken)
        self._starts = _core.WindowStarts(len(self.dataset), ends, reach, self.stride, self.pad is not None)
        return self._starts

    def _view_over(self, rows: _core.DataView) -> _core.DataView:
        """Makes the same windows for the engine, over a view of the dataset's rows."""
        if (self.pad or self.offsets) and (fields := _stored_fields(self.dataset)) is not None:
            self._check_dataclasses(fields)
        return rows.windows(self._read_starts(), self.length or 0, list((self.offsets or {}).items()))

    def _check_dataclasses(self, fields: Any) -> None:
        keys = [group[0] for group in _groups(fields, self.offsets)] if self.offsets else field_paths(fields)
        for key in keys:
            for depth in range(len(key)):
                owner = value_at(fields, key[:depth])
                if self.pad and records.as_dict(owner) is not None:
                    cause = "has no place for a mask"
                elif self.offsets and isinstance(owner, TensorDataclass):
                    cause = "would broadcast its other fields against the axis of time"
                else:
                    continue
                raise _core.DTypeError(
                    f"Windows: field {path_name(key)} is in a {type(owner).__name__}, which {cause}; "
                    "put that in a dict, and give offsets for its key"
                )

    def __len__(self) -> int:
        return len(self._read_starts())

    def __getitem__(self, index: int) -> Any:
        starts = self._read_starts() if self._starts is None else self._starts
        first = starts[index]
        if self.length is None or self.pad:
            return self._framed(starts, first)
        if self._can_slice():
            return _with_string_frames(self.dataset[first : first + self.length])
        return _with_string_frames(collate([self.dataset[row] for row in range(first, first + self.length)]))

    def _can_slice(self) -> bool:
        return (
            type(self.dataset) in (TensorDataset, ArrayDict, _core.Ragged)
            or isinstance(self.dataset, _core.TensorDict)
            or type(self.dataset).__getitem__ is ShardedDataset.__getitem__
        )

    def _framed(self, starts: _core.WindowStarts, first: int) -> Any:
        """Makes the window at row `first`, when there are offsets or padding."""
        samples: dict[int, Any] = {}

        def at(offsets: list[int]) -> tuple[list[Any], list[bool]]:
            rows = starts.rows_around(first, offsets)
            for row in rows:
                if row not in samples:
                    samples[row] = _without_batch_axes(self.dataset[row])
            is_pad = [row != first + offset for row, offset in zip(rows, offsets, strict=True)]
            return [samples[row] for row in rows], is_pad

        # A row alone does not show that its field is ragged.
        columns = _ragged_fields(self.dataset[:0]) if self._can_slice() else {}
        ((sample,), _), masks = at([0]), []
        self._check_dataclasses(sample)

        def joined(frames: list[Any], path: Path) -> Any:
            values = [value_at(frame, path) for frame in frames]
            if path in columns and columns[path].content == "arrays":
                return _core.Ragged(values)
            return (
                _string_frames(values, sample) if path in columns or are_strings(values) else collate(values)
            )

        if self.offsets is None:
            frames, is_pad = at(list(range(self.length or 0)))
            blanked = frames
            for path in columns:
                # Text takes the ragged rows' place for now, since every collation leaves text alone.
                blanked = [replaced(frame, path, "") for frame in blanked]
            window = _with_string_frames(collate(blanked))
            for path in columns:
                window = replaced(window, path, joined(frames, path))
            masks = [(path, path, is_pad) for path in field_paths(sample)]
        else:
            window = sample
            for key, paths, offsets in _groups(sample, self.offsets):
                frames, is_pad = at(offsets)
                for path in paths:
                    window = replaced(window, path, joined(frames, path))
                masks.append((key, paths[0], is_pad))
        return _with_masks(window, masks) if self.pad else window

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_starts": None}


def windows_in(dataset: Any) -> list[Windows]:
    """Finds the outermost `Windows` in torch's subsets and concatenations, or `dataset` itself."""
    if isinstance(dataset, Windows):
        return [dataset]
    return [windows for part in episode_ends.parts_of(dataset) for windows in windows_in(part)]


def reread_windows(dataset: Any) -> None:
    """Has the `Windows` in the dataset read their episode ends afresh."""
    for windows in windows_in(dataset):
        windows._read_starts()


def _check_rows(dataset: Any) -> None:
    """Refuses what has no numbered rows, and warns of rows that are not in the order of time."""
    # The `len` of such a dict counts its keys, so there would silently be no windows.
    if type(dataset) is dict and isinstance(next(iter(dataset), None), str):
        if as_dataset(dataset) is not dataset:
            raise _core.DTypeError(
                "Windows: a Subset or a ConcatDataset cannot index a dict of arrays; make it a TensorDict"
            )
        check_fields(dataset, "Windows")
    parts = episode_ends.parts_of(dataset)
    if parts and not hasattr(dataset, "cumulative_sizes") and _look_shuffled(dataset.indices):
        warn_user(
            "Windows: the Subset's rows are in a random order, as random_split leaves them, so its windows "
            "are not stretches of time; split by episodes, or split the Windows"
        )
    for part in parts:
        _check_rows(part)


def _look_shuffled(indices: Any) -> bool:
    """Shuffled rows go back at every other step, and shuffled episodes far less often."""
    steps = np.diff([int(indices[row]) for row in range(min(len(indices), 256))])
    return len(steps) >= 16 and bool(0.3 < np.mean(steps < 0) < 0.7)


def _checked_offsets(offsets: Any) -> dict[Any, list[int]]:
    if not isinstance(offsets, Mapping) or not offsets:
        raise _core.ArgumentError(
            f'Windows: expected offsets such as {{"image": [-1, 0]}} but got {described(offsets)}'
        )
    checked = {}
    for key, given in offsets.items():
        if not episode_ends.is_key(key) and type(key) is not int:
            raise _core.DTypeError(
                f"Windows: expected a key or a position in offsets but got {described(key)}"
            )
        try:
            own = checked[key] = list(map(operator.index, itertools.islice(given, _MOST_FRAMES + 1)))
        except TypeError:
            raise _core.DTypeError(
                f"Windows: expected whole numbers as the offsets of {key!r} but got {described(given)}"
            ) from None
        if not 0 < len(own) <= _MOST_FRAMES or max(map(abs, own)) > _FARTHEST:
            raise _core.ArgumentError(f"Windows: expected 1 to 2^20 offsets for {key!r}, each within 2^61")
    return checked


def _groups(sample: Any, offsets: dict[Any, list[int]]) -> list[tuple[Path, list[Path], list[int]]]:
    """Lists each key of `offsets` with its fields and its offsets, in the order of the fields."""
    paths, groups, seen = list(field_paths(sample)), [], set[Path]()
    for field, own in offsets.items():
        if isinstance(field, int):
            key = paths[field] if -len(paths) <= field < len(paths) else (field,)
            named = [key] if key in paths else []
        else:
            key = (field,) if isinstance(field, str) else field
            named = [path for path in paths if spelled(path)[: len(key)] == key]
        if not named:
            known = ", ".join(map(path_name, paths[:20]))
            raise _core.MissingKeyError(
                f"Windows: there is no field {path_name(key)}; the fields are {known}"
            )
        if twice := seen.intersection(named):
            raise _core.ArgumentError(f"Windows: field {path_name(twice.pop())} is given offsets twice")
        seen.update(named)
        groups.append((key, named, own))
    return sorted(groups, key=lambda group: paths.index(group[1][0]))


def _with_masks(window: Any, masks: list[tuple[Path, Path, list[bool]]]) -> Any:
    """Adds the masks. Each comes as its field's key, a field whose kind of array it takes, and its values."""
    result = window
    for key, field, is_pad in masks:
        *outer, name = spelled(key)
        path = (*outer, f"{name}_is_pad")
        if any(spelled(known)[: len(path)] == path for known in field_paths(window)):
            raise _core.ArgumentError(f"Windows: the mask's key {path_name(path)} is taken")
        mask = _core.convert(np.array(is_pad), _framework_for(value_at(window, field)))
        is_bare = isinstance(result, StringFrames)
        result = [result, mask] if is_bare else with_mask(result, path if outer else path[0], mask)
    return result


def _framework_for(field: Any) -> str:
    if _core.is_torch_tensor(field):
        return "torch"
    if isinstance(field, _core.Tensor):
        return "batchtree"
    return "jax" if _core.is_array(field) and not isinstance(field, np.ndarray) else "numpy"


def _stored_fields(dataset: Any) -> Any:
    """Gives the container of the dataset's columns, if it has one that could hold dataclasses."""
    while parts := episode_ends.parts_of(dataset):
        dataset = parts[0]
    if isinstance(dataset, ArrayDict):
        return dataset.arrays
    return None if records.either_as_dict(dataset) is None else dataset


def _without_batch_axes(sample: Any) -> Any:
    """Clears a dict's batch size, since fields with an axis of time share no batch axes with the others."""
    if not isinstance(sample, _core.TensorDict):
        return sample
    flat: Any = sample.copy()
    flat.batch_size = []
    for key, value in list(flat.items()):
        if isinstance(value, _core.TensorDict):
            flat[key] = _without_batch_axes(value)
    return flat


def _ragged_fields(rows: Any) -> dict[Path, _core.Ragged]:
    fields = {path: value_at(rows, path) for path in field_paths(rows)}
    return {path: value for path, value in fields.items() if isinstance(value, _core.Ragged)}


def _string_frames(strings: Any, window: Any) -> Any:
    """Gives the strings in a form that `window` can hold, and that stacks with those of other windows."""
    is_tree = records.either_as_dict(window) is not None
    return as_stack(list(strings)) if is_tree else StringFrames(strings)


def _with_string_frames(window: Any) -> Any:
    if are_strings(window):
        return StringFrames(window)
    # The lists that a TensorDict gives are stacks already.
    takes_lists = records.either_as_dict(window) is None
    for path in list(field_paths(window)):
        value = value_at(window, path)
        if (
            value.content != "arrays"
            if isinstance(value, _core.Ragged)
            else takes_lists and are_strings(value)
        ):
            window = replaced(window, path, _string_frames(value, window))
    return window
