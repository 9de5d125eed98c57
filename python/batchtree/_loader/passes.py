"""Puts an order, a reader and a finish together as one of the engine's passes."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Sized
from typing import Any, Self

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorStack
from batchtree._base.extras import needed
from batchtree._base.seeds import draw_seed
from batchtree._datasets.windows import reread_windows
from batchtree._dict import TensorDict
from batchtree._loader.dealing import Dealing
from batchtree._loader.finishing import Finishing
from batchtree._loader.mixtures import continued, warn_if_held_back
from batchtree._loader.orders import Keyed, Sequenced, Turns
from batchtree._loader.packed import warn_if_unpacked
from batchtree._loader.readers import Here, Reader, Relayed, feed, quickest
from batchtree._loader.registry import Native
from batchtree._loader.setup import Setup
from batchtree._loader.shards import check_ranks_differ
from batchtree._loader.skipping import ForgivingDataset, collate_survivors, init_forgiving_worker
from batchtree._loader.sources import is_iterable
from batchtree._loader.translation import Collation
from batchtree._trees.fields import with_masks


class BatchIterator(_core.Batches):
    """The batches of one pass, which begins at the first `next`. Dropping it stops its threads."""

    def __init__(self, loader: Sized, setup: Callable[[], Setup]) -> None:
        super().__init__()
        self._loader, self._setup = loader, setup
        # This readies the next pass. After the first, it is set only if a resumed pass may be empty.
        self._prepare: Callable[[], None] | None = lambda: None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def _begin(self) -> _core.Pass | None:
        if (prepare := self._prepare) is None:
            return None
        prepare()
        setup = self._setup()
        own, before = setup.own, setup.own.schedule.copy()
        try:
            start = _Start(setup)
            made = start.open()
            self._prepare = start.after_nothing
            return made
        except BaseException:
            # A pass that could not start uses up neither an epoch nor a loaded state.
            own.schedule, self._prepare = before, prepare
            raise


class _Start:
    """Takes the next epoch from the loader's schedule."""

    def __init__(self, setup: Setup) -> None:
        self._setup, own, order, schedule = setup, setup.own, setup.order, setup.own.schedule
        is_own_choice = isinstance(order, Keyed) or is_iterable(setup.dataset)
        check_ranks_differ(own.shard, must_be_told=setup.finish.shown_as is None and is_own_choice)
        self._loaded = schedule.note() if schedule.has_loaded_state() else {}
        pending = schedule.pending()
        if (
            pending
            and isinstance(order, Sequenced)
            and self._loaded.get("sampler_epoch", order.sampler_epoch()) != order.sampler_epoch()
        ):
            # Frameworks tell only the sampler that they have gone on to another epoch.
            own.set_epoch(pending.epoch + 1)
        self._progress = schedule.begin_pass(setup.now())
        self._state = state = self._progress.state()
        if isinstance(order, Sequenced) and order.distributed is not None:
            self._progress.separate_draws(order.distributed.rank)
        warn_if_unpacked(setup.dataset, setup.collate)
        if state.epoch:
            warn_if_held_back(setup.dataset, order, own)
        # A pass that resumes exactly goes on from a run that had made torch's draw already.
        is_exact = isinstance(order, Keyed) or "generator_state" in self._loaded
        # The same holds for any later epoch of persistent workers.
        persisted = state.epoch and setup.workers and setup.workers.get("persistent_workers")
        has_drawn = (state.position and is_exact) or (persisted and "generator_state" in self._loaded)
        self._draws = setup.draws_as_torch and not has_drawn
        self.after_nothing: Callable[[], None] | None = None
        if "own_state" in self._loaded and not state.position:
            # The stream's own state may be from the last epoch's end, and then this one has yet to begin.
            self.after_nothing = lambda: own.set_epoch(state.epoch)

    def open(self) -> _core.Pass:
        setup, order = self._setup, self._setup.order
        # With a batch sampler given as `sampler`, the dataset's items are batches.
        has_batches = order.name == "sampler" and hasattr(getattr(order, "units", None), "batch_size")
        finishing = Finishing(
            setup.finish, self._progress, batched=setup.is_batched or has_batches, pins=setup.pins
        )
        if isinstance(setup.source, str):
            reread_windows(setup.dataset)
            return self._collating(None, finishing)
        if isinstance(order, Keyed):
            if not setup.own.shuffle:
                self._draw()
            return self._gathering(setup.source, order.epoch(self._state), finishing)
        turns = self._turns()
        self._draw()
        if _gives_rows(turns):
            return self._gathering(setup.source, feed(turns, Reader(), lambda rows: rows), finishing)
        if setup.must_be_native:
            raise _core.ArgumentError(
                "DataLoader: native=True, but the sampler gives indices other than integers"
            )
        return self._collating(turns, finishing)

    def _turns(self, units: Any = None) -> Turns:
        own, order = self._setup.own, self._setup.order
        if isinstance(order, Keyed):
            return order.turns(self._state)
        dealing = Dealing(order, self._state.position, self._loaded, units)
        if dealing.may_have_ended and (own.uneven != "exact" or own.num_replicas == 1):
            self.after_nothing = lambda: None
        return continued(dealing, self._setup.dataset, order, self._state)

    def _draw(self) -> None:
        if self._draws:
            draw_seed(self._setup.generator, from_torch=True)

    def _gathering(self, source: Native, order: Any, finishing: Finishing) -> _core.Pass:
        setup, finish = self._setup, self._setup.finish
        structure, steps = source.structure, source.leading(finishing.steps)
        if structure is dict:
            steps = [(field, [*map(_given_lists, each[:1]), *each[1:]]) for field, each in steps]
        gather = setup.gather(source, steps)
        # JAX puts a new array on its default device, which need not be the one that is wanted.
        if gather.delivers() and finish.field_framework != "jax":
            finishing.device = None
        present: Callable[[Any, int], Any] | None = finishing.whole if finishing.changes_whole() else None
        if isinstance(source.translation, Collation):
            present = _presenting(source.translation.assembler(gather.mask_keys()), present)
        elif structure is dict:
            structure, present = TensorDict, lambda batch, first: finishing.whole(_plain(batch), first)
        elif (masks := gather.mask_keys()) and (structure is object or issubclass(structure, tuple)):
            structure = list if structure is object else with_masks(structure, masks)
        return _core.Pass(order, gather, steps, structure, present, *self._engine())

    def _engine(self) -> tuple[_core.Progress, int, _core.BufferPool, bool]:
        return self._progress, self._setup.num_threads, self._setup.pool, self._setup.finish.skips

    def _collating(self, turns: Turns | None, finishing: Finishing) -> _core.Pass:
        setup, finish = self._setup, self._setup.finish
        collate = finish.taking_rows(setup.collate) if setup.is_default_collate else quickest(setup.collate)
        dataset, workers = None if is_iterable(setup.dataset) else setup.dataset, dict(setup.workers or {})
        if finish.skips:
            collate = functools.partial(
                collate_survivors, collate, setup.is_batched, setup.is_default_collate
            )
            if dataset is not None:
                dataset = ForgivingDataset(dataset)
                workers["worker_init_fn"] = functools.partial(
                    init_forgiving_worker, workers.get("worker_init_fn")
                )
        if setup.workers is not None:
            turns, reader = self._in_workers(dataset, workers | {"collate_fn": collate}, turns)
        else:
            if turns is None:
                turns = self._turns()
                self._draw()
            reader = Here(dataset, collate, batched=setup.is_batched)
        is_plain = not finish.changes_batches() and not finishing.changes_whole()
        finishing.formats = setup.formats() if finishing.steps else ()
        # Reading ahead on this thread would change the order of the user's random numbers.
        has_ops = any(isinstance(step, _core.Op) for _, steps in finishing.steps for step in steps[:1])
        split = _unsplit if is_plain else finishing.split
        return _core.Pass(
            feed(turns, reader, operator.methodcaller("split", split) if finish.skips else split),
            has_ops and setup.workers is not None and setup.workers["num_workers"] > 0,
            finish.field_framework,
            None if is_plain else finishing.join,
            *self._engine(),
        )

    def _in_workers(self, dataset: Any, options: dict[str, Any], turns: Turns | None) -> tuple[Turns, Reader]:
        needed("torch", "DataLoader with num_workers above 0")
        from batchtree._loader.workers import InWorkers, Workers, WorkerStream

        setup, state = self._setup, self._state
        if not self._draws and state.seed is None and hasattr(setup.generator, "clone_state"):
            # A sampler may share the generator, and the run that saved the state drew nothing here.
            options["generator"] = setup.generator.clone_state()
        elif not self._draws:
            # Each rank keeps a share of one iterable dataset, so their workers must draw alike.
            place = 0 if is_iterable(setup.dataset) else state.position + setup.own.rank
            has_seed = state.seed is not None
            keyed = (
                self._progress if has_seed else _core.Progress(_core.LoaderState(setup.own.seed, state.epoch))
            )
            options["generator"] = sys.modules["torch"].Generator().manual_seed(keyed.batch_seed(-1 - place))
        workers = Workers(options, setup.idle_workers)
        if is_iterable(setup.dataset):
            stream = WorkerStream(workers, setup.dataset, *setup.batching)
            return self._turns(stream), Relayed(has_callables=setup.finish.has_callables())
        turns = turns or self._turns()
        return turns, InWorkers(workers, dataset, turns, batched=setup.is_batched)


_NO_STEPS = _core.Finish([], True, None)


def _unsplit(batch: Any) -> tuple[_core.Finish, list[Any], Any]:
    return _NO_STEPS, [], batch


def _gives_rows(turns: Turns) -> bool:
    """Whether the sampler gives integers. Only the dataset's own code can look up keys, slices or lists."""
    try:
        turn = turns(0, -1)
    except Exception:
        # The order raises the error again when the pass asks.
        return True
    try:
        # `len` refuses an iterator, which the check would use up.
        if turn is not None and len(turn[0]):
            _core.check_indices(turn[0])
    except TypeError:
        return False
    return True


def _given_lists(step: Any) -> Any:
    """A callable gets a dict's strings as the list that they were, which is what a tokenizer takes."""
    return step if isinstance(step, _core.Op) else lambda values: step(_plain(values))


def _presenting(
    assemble: Callable[[Any], Any], whole: Callable[[Any, int], Any] | None
) -> Callable[[Any, int], Any]:
    if whole is None:
        return lambda fields, _: assemble(fields)
    return lambda fields, first: whole(assemble(fields), first)


def _plain(value: Any) -> Any:
    if isinstance(value, _core.TensorDict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, NonTensorStack) else value
