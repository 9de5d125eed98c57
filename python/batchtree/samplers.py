"""Random orders to give a `DataLoader` as `sampler`.

They follow the loader's seed and epoch, shard with it, and resume without reading what came before.
"""

from __future__ import annotations

import operator
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.array_likes import as_array
from batchtree._base.publishing import publish
from batchtree._base.seeds import draw_seed
from batchtree._base.versions import Versioned

__all__ = ["Blocks", "ByLength", "Weighted", "WithReplacement"]


class Blocks(Versioned):
    """Shuffles blocks of `block_rows` consecutive rows, and then the rows of up to `mixed_blocks` at a time.

    It is for files that the page cache cannot hold. `shuffle="blocks"` makes one with blocks of about 2 MiB.

    >>> loader = DataLoader(np.arange(1000), 100, sampler=Blocks(block_rows=50, mixed_blocks=2))
    >>> sorted(np.concatenate(list(loader))) == list(range(1000))
    True
    """

    def __init__(self, block_rows: int = 1024, mixed_blocks: int = 256) -> None:
        self.block_rows, self.mixed_blocks = operator.index(block_rows), operator.index(mixed_blocks)
        self._native()

    def _native(self) -> _core.Sampler:
        return _core.Sampler.blocks(self.block_rows, self.mixed_blocks)


class ByLength(Versioned):
    """Batches of rows of similar length, to give a loader as `batch_sampler` or `sampler`.

    A batch has at most `batch_size` rows, and its rows times its longest come to at most `max_tokens`.
    `lengths` has one for each row, or is a `Ragged`. Without `shuffle`, batches go from short to long.

    >>> list(ByLength([9, 2, 8, 3], batch_size=2, shuffle=False))
    [[1, 3], [2, 0]]
    """

    def __init__(
        self,
        lengths: Any,
        batch_size: int | None = None,
        max_tokens: int | None = None,
        *,
        shuffle: bool = True,
    ) -> None:
        lengths = lengths.lengths if isinstance(lengths, _core.Ragged) else lengths
        if isinstance(lengths, list | tuple) and lengths and isinstance(lengths[0], list | tuple):
            raise _core.ArgumentError(
                "ByLength: expected the rows' lengths but got rows; give len(row) for each"
            )
        self._lengths = np.array(_core.convert(lengths, "numpy"))
        self._limits = [None if limit is None else _limit(limit) for limit in (batch_size, max_tokens)]
        self._shuffle = bool(shuffle)
        self._sampler: _core.Sampler | None = None
        self._native()

    def _native(self) -> _core.Sampler:
        if self._sampler is None:
            self._sampler = _core.Sampler.by_length(
                self._lengths, self._limits[0], self._limits[1], self._shuffle
            )
        return self._sampler

    def __len__(self) -> int:
        return self._native().count(0)

    def __iter__(self) -> Iterator[list[int]]:
        """Outside batchtree's loader, each iteration takes a seed from NumPy's global generator."""
        seed = draw_seed(None, from_torch=False) if self._shuffle else 0
        start = _core.LoaderState(seed=seed, rows=len(self._lengths))
        epoch = _core.Epoch(_core.Batching(1, False, 0, 1, "pad"), self._native(), start)
        for batch in range(len(epoch)):
            yield epoch[batch]

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_sampler": None}


class Weighted(Versioned):
    """Draws `num_samples` rows in proportion to `weights`, by default as many as there are.

    Each pass reads an array of weights afresh, so it may be updated in place between epochs.

    >>> next(iter(DataLoader(np.array([5, 6, 7]), 4, sampler=Weighted([0, 1, 0], 4))))
    array([6, 6, 6, 6])
    """

    def __init__(self, weights: Any, num_samples: int | None = None, replacement: bool = True) -> None:
        self.weights = weights if _core.is_array(weights) else as_array(weights)
        self.num_samples = None if num_samples is None else _count(num_samples)
        self.replacement = bool(replacement)
        self._native()

    def _native(self) -> _core.Sampler:
        return _core.Sampler.weighted(self.weights, self.num_samples, self.replacement)

    def __len__(self) -> int:
        return self._native().count(0)

    def __iter__(self) -> Iterator[int]:
        """Outside a loader, each iteration takes a seed from NumPy's global generator."""
        start = _core.LoaderState(seed=draw_seed(None, from_torch=False), rows=len(self.weights))
        epoch = _core.Epoch(_core.Batching(4096, False, 0, 1, "pad"), self._native(), start)
        for batch in range(len(epoch)):
            yield from epoch[batch]


class WithReplacement(Versioned):
    """Draws `num_samples` rows, each from the whole dataset as it is when the pass begins.

    >>> [len(batch) for batch in DataLoader(np.arange(3), 4, sampler=WithReplacement(10))]
    [4, 4, 2]
    """

    def __init__(self, num_samples: int) -> None:
        self.num_samples = _count(num_samples)

    def _native(self) -> _core.Sampler:
        return _core.Sampler.with_replacement(self.num_samples)

    def __len__(self) -> int:
        return self.num_samples


def _limit(limit: int) -> int:
    return max(-(2**62), min(operator.index(limit), 2**62))


def _count(num_samples: int) -> int:
    if not 1 <= operator.index(num_samples) <= 2**62:
        raise _core.ArgumentError(f"expected num_samples from 1 to 2^62 but got {num_samples}")
    return operator.index(num_samples)


publish(__name__)
