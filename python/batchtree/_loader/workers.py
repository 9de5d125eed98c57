"""Datasets written in Python, read by torch's worker processes. Importing this imports torch."""

from __future__ import annotations

import copy
import dataclasses
import itertools
import os
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any

import torch
from torch.utils import data as torch_data

from batchtree._loader.orders import Lookahead, Stream, Turn, is_stateful

if TYPE_CHECKING:
    from batchtree._loader.loader import DataLoader


_ENDED = "ended"


class _Relay:
    """A sampler whose indices can be replaced, so that the same workers serve one pass after another."""

    indices: Iterator[Any] = iter(())

    def __iter__(self) -> Iterator[Any]:
        return self.indices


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
        # Copied, since a thread pickles it while the worker reads on.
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


class Workers:
    """One pass's hold on a torch loader. Persistent workers go back to their loader when it is dropped."""

    def __init__(self, loader: DataLoader, collate: Callable[[Any], Any], seed: int | None) -> None:
        """`seed` is that of the workers' own generators. Without one, it is drawn as torch would."""
        self._loader = loader
        self._inner: Any = None
        self._pid = os.getpid()
        self._options: dict[str, Any] = {
            "num_workers": loader.num_workers,
            "collate_fn": collate,
            "timeout": loader.timeout,
            "worker_init_fn": loader.worker_init_fn,
            "multiprocessing_context": loader.multiprocessing_context,
            "generator": loader.generator if seed is None else torch.Generator().manual_seed(seed),
            "prefetch_factor": loader.prefetch_factor if loader.num_workers else None,
            "persistent_workers": loader.persistent_workers and loader.num_workers > 0,
        }

    def _open(self, dataset: Any, **options: Any) -> Any:
        # A forked child cannot use its parent's workers, nor a second iterator those of the first.
        self._inner = self._loader._idle_workers.pop(self._pid, None)
        if self._inner is None:
            self._inner = torch_data.DataLoader(dataset, **self._options, **options)
        return self._inner

    def __del__(self) -> None:
        if self._inner is not None and self._inner.persistent_workers:
            self._loader._idle_workers[self._pid] = self._inner

    def read_indexed(self, turns: Iterator[Turn], *, batched: bool) -> Callable[[], Turn | None]:
        options = {"batch_sampler": _Relay()} if batched else {"sampler": _Relay(), "batch_size": None}
        inner = self._open(self._loader.dataset, **options)
        ahead = (inner.batch_sampler if batched else inner.sampler).indices = Lookahead(turns)
        batches = iter(inner)

        def read(_held: Workers = self) -> Turn | None:
            requests = ahead.requests
            try:
                batch = next(batches)
            except StopIteration:
                if not ahead.waiting:
                    ahead.end()
                    return None
                ahead.waiting.popleft()
                raise
            except Exception:
                # torch asks for more indices whenever a batch comes back, good or bad, but not on a timeout.
                if ahead.requests != requests:
                    ahead.waiting.popleft()
                raise
            return ahead.waiting.popleft()._replace(payload=batch)

        return read

    def read_iterable(self, stream: Stream, position: int, snapshot: Any) -> Iterator[Turn]:
        """The stream's units are whole batches, in the order in which torch takes them from its workers."""
        loader, options = self._loader, self._options
        has_states = is_stateful(loader.dataset) and loader.num_workers > 0
        restores = has_states and position > 0 and snapshot is not None
        states: Any = (
            copy.deepcopy(snapshot) if restores else {"workers": [None] * loader.num_workers, "next": 0}
        )
        if has_states:
            resumed = list(states["workers"])
            options["collate_fn"] = _CollateWithState(options["collate_fn"], loader.batch_size, resumed)
        if restores:
            # These workers are set up for this pass alone.
            options.update(
                worker_init_fn=_InitWithState(options["worker_init_fn"], resumed), persistent_workers=False
            )
            loader._idle_workers.clear()
        dataset = loader.dataset
        if not isinstance(dataset, torch_data.IterableDataset):
            dataset = _AsIterableDataset(dataset)
        batches = iter(self._open(dataset, batch_size=loader.batch_size, drop_last=loader.drop_last))
        if has_states:
            batches = _recording(_rotated(batches, states["next"]), states)
        batches = itertools.islice(batches, 0 if restores else position, None)
        yield from stream.deal(batches, position, None, lambda: copy.deepcopy(states) if has_states else None)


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
