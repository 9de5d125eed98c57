"""Datasets written in Python, read by torch's worker processes. Importing this imports torch."""

from __future__ import annotations

import copy
import dataclasses
import os
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Self

from torch.utils import data as torch_data

from batchtree._loader.orders import Turns, is_stateful
from batchtree._loader.readers import Reader

_ENDED = "ended"


class Workers:
    """One pass's hold on a torch loader. Persistent workers go back to `idle` when it is dropped."""

    def __init__(self, options: dict[str, Any], idle: dict[int, Any]) -> None:
        self.options, self._idle, self._pid = options, idle, os.getpid()
        self._inner: Any = None

    def open(self, dataset: Any, *, afresh: bool = False, **options: Any) -> Any:
        # A forked child cannot use its parent's workers, nor a second iterator those of the first.
        self._inner = self._idle.pop(self._pid, None)
        if self._inner is None or afresh:
            self._inner = torch_data.DataLoader(dataset, **(self.options | options))
        return self._inner

    def __del__(self) -> None:
        if self._inner is not None and self._inner.persistent_workers:
            self._idle[self._pid] = self._inner


class _Relay:
    """A sampler of an order's payloads. It can be rewound, so that the same workers serve many passes."""

    turns: Turns
    asked = 0

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Any:
        self.asked += 1
        try:
            turn = self.turns(self.asked - 1, -1)
        except Exception:
            # The order raises the error again when the pass gets there.
            turn = None
        if turn is None:
            raise StopIteration
        return turn[0]


class InWorkers(Reader):
    """The batches of a dataset that is indexed."""

    def __init__(self, workers: Workers, dataset: Any, turns: Turns, *, batched: bool) -> None:
        self._workers, self._dataset, self._turns, self._batched = workers, dataset, turns, batched
        self._start(0, afresh=False)

    def _start(self, number: int, *, afresh: bool) -> None:
        options = {"batch_sampler": _Relay()} if self._batched else {"sampler": _Relay(), "batch_size": None}
        inner = self._workers.open(self._dataset, afresh=afresh, **options)
        self._relay = inner.batch_sampler if self._batched else inner.sampler
        self._relay.turns, self._relay.asked = self._turns, number
        self._batches = iter(inner)
        self._coming: int | None = number

    def read(self, number: int, payload: Any) -> Any:
        if number != self._coming:
            # There was an interrupt, which a terminal also sends to the workers, and which ends them.
            self._start(number, afresh=True)
        asked, self._coming = self._relay.asked, None
        try:
            batch = next(self._batches)
        except Exception:
            # torch asks for more indices whenever a batch comes back, good or bad, but not on a timeout.
            self._coming = number if self._relay.asked == asked else number + 1
            raise
        self._coming = number + 1
        return batch

    def still_owes(self, number: int) -> bool:
        return self._coming in (number, None)


class _AsIterableDataset(torch_data.IterableDataset[Any]):
    def __init__(self, samples: Iterable[Any]) -> None:
        self.samples = samples

    def __iter__(self) -> Iterator[Any]:
        return iter(self.samples)


def _workers_dataset() -> tuple[int, Any]:
    info: Any = torch_data.get_worker_info()
    return info.id, info.dataset.samples if isinstance(info.dataset, _AsIterableDataset) else info.dataset


@dataclasses.dataclass(frozen=True)
class _CollateWithState:
    collate: Callable[[Any], Any]
    batch_size: int | None
    resumed: list[Any]

    def __call__(self, samples: Any) -> tuple[int, Any, Any]:
        worker, dataset = _workers_dataset()
        if self.resumed[worker] == _ENDED:
            raise StopIteration
        # After a short batch its iterator has run out, and its state may be that of a fresh start.
        has_ended = self.batch_size is not None and len(samples) < self.batch_size
        # The state is copied, since a thread pickles it while the worker reads on.
        return worker, _ENDED if has_ended else copy.deepcopy(dataset.state_dict()), self.collate(samples)


@dataclasses.dataclass(frozen=True)
class _InitWithState:
    init: Callable[[int], None] | None
    states: list[Any]

    def __call__(self, worker: int) -> None:
        if self.init is not None:
            self.init(worker)
        if self.states[worker] not in (None, _ENDED):
            _workers_dataset()[1].load_state_dict(self.states[worker])


class WorkerStream:
    """The whole batches of an iterable dataset, in the order in which torch takes them from its workers."""

    def __init__(self, workers: Workers, dataset: Any, batch_size: int | None, drop_last: bool) -> None:
        self._workers, self._batching = workers, {"batch_size": batch_size, "drop_last": drop_last}
        self._dataset = (
            dataset if isinstance(dataset, torch_data.IterableDataset) else _AsIterableDataset(dataset)
        )
        self._count = workers.options["num_workers"] if is_stateful(dataset) else 0
        self._states: dict[str, Any] | None = None
        self._loaded: dict[str, Any] | None = None

    def state_dict(self) -> dict[str, Any] | None:
        return self._states

    def load_state_dict(self, states: dict[str, Any]) -> None:
        self._loaded = states

    def __iter__(self) -> Iterator[Any]:
        given, options = self._workers.options, dict[str, Any](self._batching)
        if not self._count:
            # An interrupt may lose the batch that torch's iterator waits for, so it must end a generator.
            return (batch for batch in self._workers.open(self._dataset, **options))
        self._states = self._loaded or {"workers": [None] * self._count, "next": 0}
        resumed = list(self._states["workers"])
        options["collate_fn"] = _CollateWithState(given["collate_fn"], options["batch_size"], resumed)
        if self._loaded:
            # These workers are set up for this pass alone.
            init = _InitWithState(given["worker_init_fn"], resumed)
            options.update(worker_init_fn=init, persistent_workers=False, afresh=True)
        batches = iter(self._workers.open(self._dataset, **options))
        return _recording(_rotated(batches, self._states["next"]), self._states)


def _rotated(batches: Iterator[tuple[int, Any, Any]], first: Any) -> Iterator[tuple[int, Any, Any]]:
    """torch's rounds begin at worker 0. These begin at `first`, as they would have had the pass gone on."""
    held: list[tuple[int, Any, Any]] = []
    previous = -1
    for batch in batches:
        if batch[0] <= previous:
            yield from held
            held.clear()
        previous = batch[0]
        if previous < first:
            held.append(batch)
        else:
            yield batch
    yield from held


def _recording(batches: Iterator[tuple[int, Any, Any]], states: dict[str, Any]) -> Iterator[Any]:
    for worker, state, batch in batches:
        states["workers"][worker], states["next"] = state, (worker + 1) % len(states["workers"])
        yield batch
