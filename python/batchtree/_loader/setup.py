"""What a pass, a state and an explanation need to know of their loader."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._base.records import row_count
from batchtree._loader.courier import courier_for
from batchtree._loader.fingerprints import files_hash, python_fingerprint, subset_hash
from batchtree._loader.finishing import Finish
from batchtree._loader.orders import Keyed, Sequenced
from batchtree._loader.registry import Native
from batchtree._loader.sampler import EpochSampler
from batchtree._loader.sources import is_iterable
from batchtree._loader.translation import Collation, Translation
from batchtree._transforms.native import is_random
from batchtree._trees.fields import spelled


@dataclasses.dataclass
class Setup:
    """A loader as it is at one moment."""

    dataset: Any
    own: EpochSampler
    order: Keyed | Sequenced
    source: Native | str
    """The dataset for the engine, or why Python reads it."""
    must_be_native: bool
    batching: tuple[int | None, bool]
    is_batched: bool
    collate: Callable[[Any], Any]
    is_default_collate: bool
    formats: Callable[[], list[str]]
    workers: dict[str, Any] | None
    """The arguments of torch's loader, if that is to read a Python dataset."""
    idle_workers: dict[int, Any]
    finish: Finish
    pins: bool
    num_threads: int
    pool: _core.BufferPool
    generator: Any
    draws_as_torch: bool
    """Whether each pass draws a seed as torch's loader does, so that users' random numbers stay the same."""

    @functools.cached_property
    def rows(self) -> _core.Source:
        assert not isinstance(self.source, str)
        return _core.Source(self.source.view)

    def now(self, *, with_seed: bool = True) -> _core.LoaderState:
        """Identifies the order and the data that a position refers to.

        It settles the seed if batches need one.
        """
        own, order, dataset = self.own, self.order, self.dataset
        translation = None if isinstance(self.source, str) else self.source.translation
        is_augmented = isinstance(translation, Translation) and any(map(is_random, translation.by_part))
        if with_seed and (own.shuffle or self.finish.is_random() or is_augmented):
            if own.known_seed is None and isinstance(order, Sequenced) and order.distributed is not None:
                # Only one rank's state is saved, so they all need the same seed.
                own.known_seed = getattr(order.distributed, "seed", 0) % 2**64
            own.known_seed = own.seed
        # A state must fit its dataset whether the dataset's own code runs or its translation does.
        if translation is not None or isinstance(self.source, str):
            is_sized = not is_iterable(dataset) and (isinstance(order, Keyed) or hasattr(dataset, "__len__"))
            data = row_count(dataset) if is_sized else 0, python_fingerprint(dataset), subset_hash(dataset)
        else:
            data = self.rows.length, self.rows.fingerprint(), self.rows.choice
        data = *data[:2], (data[2] + files_hash(dataset)) % 2**64
        ranks = own.ranks_in_order if isinstance(order, Keyed) else 0
        return _core.LoaderState(own.known_seed, 0, order.name, *data, ranks)

    def gather(self, source: Native, steps: list[Any]) -> _core.Gather:
        finish, translation = self.finish, source.translation
        # Stored arrays come back as their own kind, but a collation decides the kind itself.
        kind = translation.framework if isinstance(translation, Collation) else None
        shown_as, framework = finish.shown_as or kind, finish.field_framework or kind
        device = finish.field_device()
        return _core.Gather(self.rows, steps, shown_as, framework, device, courier_for(device))

    def explain(self) -> str:
        own, finish, steps = self.own, self.finish, self.finish.steps()
        order = self.order.description + (
            f", rank {own.rank} of {own.num_replicas} ({own.uneven})" if own.shard else ""
        )
        device, transform = finish.device_now(), finish.batch_transform
        if isinstance(self.source, str):
            count = self.workers["num_workers"] if self.workers else 0
            where = f"in {count} worker processes" if count else "on the iterating thread"
            stages = f"samples\n  Python, {where}: {_name(self.dataset)}, then {_name(self.collate)}\n"
            fields = [
                (spelled(key if isinstance(key, tuple) else (key,)), each, 0, None) for key, each in steps
            ]
            stages += f"  because {self.source}\n" + _core.Finish(fields, True, None).explain(
                self.num_threads
            )
        else:
            gather = self.gather(self.source, self.source.leading(steps))
            stages, device = gather.explain(self.num_threads), None if gather.delivers() else device
        language = "native" if finish.draws_for_batch() else "Python"
        last = "" if transform is None else f"{language}, on the iterating thread: {_name(transform)}"
        moves_whole = isinstance(self.source, str) or transform is not None
        return _core.explanation(order, stages, last, device, moves_whole).rstrip()


def _name(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))
