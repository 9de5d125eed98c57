"""Several datasets as one, in set proportions."""

from __future__ import annotations

import numbers
import operator
from collections.abc import Iterable, Mapping
from typing import Any

from batchtree import _core
from batchtree._base import records
from batchtree._base.versions import Versioned
from batchtree._base.wrong_calls import described
from batchtree._datasets.array_dict import as_dataset


class Mixture(Versioned):
    """Rows of several datasets, evenly interleaved. Each has its weight's share of an epoch, to within a row.

    A `DataLoader` goes on through each dataset from epoch to epoch, and repeats no row until all have come.
    Its `shuffle` sets the order within each. Indexing gives the rows of the first epoch, unshuffled.

    num_samples: The rows of an epoch. By default, as many as the datasets have together.

    >>> loader = DataLoader(Mixture([np.arange(5), np.array([-1, -2])], [3, 1], num_samples=4), 4)
    >>> [batch.tolist() for epoch in range(3) for batch in loader]
    [[0, 1, 2, -1], [3, 4, 0, -2], [1, 2, 3, -1]]
    """

    # This caches the plan, after the lengths that it was made for.
    _plan: tuple[list[int], _core.Mixing] | None = None

    def __init__(
        self, datasets: Iterable[Any], weights: Iterable[float], num_samples: int | None = None
    ) -> None:
        is_one_dataset = isinstance(datasets, str | Mapping) or hasattr(datasets, "shape")
        if is_one_dataset or not isinstance(datasets, Iterable):
            raise _core.DTypeError(f"Mixture: expected a list for datasets but got {described(datasets)}")
        self.datasets = tuple(map(as_dataset, datasets))
        self.weights = _checked_weights(weights)
        self.num_samples = None if num_samples is None else operator.index(num_samples)
        if self.num_samples is not None and not 0 < self.num_samples <= 2**62:
            raise _core.ArgumentError(f"Mixture: expected num_samples from 1 to 2^62 but got {num_samples}")
        self._mixing()

    def _mixing(self) -> _core.Mixing:
        """Gives the plan for the lengths that the datasets have now."""
        rows = [_row_count(number, dataset) for number, dataset in enumerate(self.datasets)]
        inners = [each._mixing() if isinstance(each, Mixture) else None for each in self.datasets]
        if self._plan is None or self._plan[0] != rows or any(each is not None for each in inners):
            self._plan = rows, _core.Mixing(rows, inners, self.weights, self.num_samples)
        return self._plan[1]

    def _choice_of_rows(self) -> int:
        return self._mixing().hash()

    def __len__(self) -> int:
        return len(self._mixing())

    def __getitem__(self, index: int) -> Any:
        number, row = (self._mixing() if self._plan is None else self._plan[1]).locate(index)
        return self.datasets[number][row]

    def __repr__(self) -> str:
        return f"Mixture({len(self.datasets)} datasets, weights={list(self.weights)}, rows={len(self)})"

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_plan": None}


def _checked_weights(weights: Any) -> tuple[float, ...]:
    given = weights.tolist() if hasattr(weights, "tolist") else weights
    if isinstance(given, Iterable) and not isinstance(given, Mapping | str | bytes | set):
        listed = list(given)
        if all(isinstance(each, numbers.Real) for each in listed) and all(
            abs(each) < 1e308 for each in listed
        ):
            return tuple(map(float, listed))
    raise _core.ArgumentError(
        f"Mixture: expected a list of finite numbers for weights but got {described(weights)}"
    )


def _row_count(number: int, dataset: Any) -> int:
    record = records.as_dict(dataset)
    rows = dataset if record is None else record
    if isinstance(rows, str | bytes) or not (hasattr(rows, "__len__") and hasattr(rows, "__getitem__")):
        raise _core.DTypeError(
            f"Mixture: expected datasets with a length and rows by index, but datasets[{number}] is "
            f"{described(dataset)}"
        )
    return len(rows)
