"""Chooses the rows that `preview` draws."""

from __future__ import annotations

import collections
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._cli import source

_LABEL_KEYS = ("label", "labels", "target")
# This many rows are tried for each place in the grid.
_ATTEMPTS = 16


def across_classes(
    data: source.Source, key: Any, count: int, picture: Callable[[Any, int], Any]
) -> tuple[list[Any], list[Any]]:
    """Draws up to `count` pictures, with their labels if any.

    A row without a picture gives way to the next.
    """
    labels = _labels(data)
    # A table does not know its length, and its rows are simply tried in turn.
    queues = [iter(range(data.rows or count * _ATTEMPTS))] if labels is None else _class_rows(labels, count)
    places = _shared_out(count, queues)
    found: dict[tuple[int, int], Any] = {}
    for _ in range(_ATTEMPTS):
        classes = {row: number for number, row in places}
        pictures = {row: picture(one_row, row) for row, one_row in _fetched(data, key, sorted(classes))}
        found |= {(classes[row], row): made for row, made in pictures.items() if made is not None}
        failed = (classes[row] for row, made in pictures.items() if made is None)
        places = [(number, row) for number in failed if (row := next(queues[number], -1)) >= 0]
    order = sorted(found)
    return [found[place] for place in order], [] if labels is None else labels[
        [row for _, row in order]
    ].tolist()


def _labels(data: source.Source) -> Any:
    first = next(iter(data.parts()))
    for key in _LABEL_KEYS:
        field = first.get(key, None)
        if isinstance(field, _core.Ragged) and field.content == "text":
            return np.array([text for part in data.parts() for text in part.get(key)], object)
        if isinstance(field, _core.Tensor) and len(field.shape) == 1 and "int" in str(field.dtype):
            return np.concatenate([part.get(key).to("int64").numpy() for part in data.parts()])
    return None


def _class_rows(labels: Any, most: int) -> list[Iterator[int]]:
    """Gives the rows of each class, or of `most` classes that are evenly spread."""
    order = np.argsort(labels, kind="stable")
    starts = [*np.unique(labels[order], return_index=True)[1], len(order)]
    classes = len(starts) - 1
    chosen = np.linspace(0, classes - 1, min(classes, most)).round().astype(int)
    return [map(int, order[starts[number] : starts[number + 1]]) for number in chosen]


def _shared_out(count: int, queues: list[Iterator[int]]) -> list[tuple[int, int]]:
    """Lists pairs of a class and a row. The classes take turns for as long as they have rows."""
    places: list[tuple[int, int]] = []
    turns = collections.deque(range(len(queues)))
    while turns and len(places) < count:
        number = turns.popleft()
        if (row := next(queues[number], None)) is not None:
            places.append((number, row))
            turns.append(number)
    return places


def _fetched(data: source.Source, key: Any, rows: list[int]) -> Iterator[tuple[int, Any]]:
    wanted, done = collections.deque(rows), 0
    for part in data.parts() if wanted else ():
        while wanted and wanted[0] < done + len(part):
            row = wanted.popleft()
            yield row, part.get(key)[row - done : row - done + 1]
        done += len(part)
        if not wanted:
            return
