"""A loader's order of rows, in the form that training frameworks look for."""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

from batchtree import _core
from batchtree._seeds import checked_seed, draw_seed


class EpochSampler:
    """Holds a loader's seed and next epoch. Iterating it gives that epoch's rows and counts as a pass."""

    def __init__(
        self, dataset: Any, schedule: _core.Schedule, seed: int | None, generator: Any, *, from_torch: bool
    ) -> None:
        self.data_source = dataset
        self.schedule = schedule
        self._seed = None if seed is None else checked_seed(seed)
        self._generator = generator
        self._from_torch = from_torch

    @property
    def seed(self) -> int:
        if self._seed is None:
            self._seed = draw_seed(self._generator, from_torch=self._from_torch)
        return self._seed

    def set_epoch(self, epoch: int) -> None:
        self.schedule.set_epoch(operator.index(epoch))

    def __len__(self) -> int:
        return len(self.data_source)

    def __iter__(self) -> Iterator[int]:
        length, step = len(self), 4096
        epoch = self.schedule.begin_epoch(length, self.seed if self.schedule.shuffle else 0)
        for first in range(0, length, step):
            yield from epoch.rows_at(first, step)
