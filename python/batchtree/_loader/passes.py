"""A loader's iterator, and one pass from choosing its reader to handing over its batches."""

from __future__ import annotations

import itertools
import sys
import warnings
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from batchtree import _core
from batchtree._base.seeds import draw_seed
from batchtree._datasets.windows import reread_windows
from batchtree._loader.finishing import FieldSteps
from batchtree._loader.moving import moved
from batchtree._loader.orders import Stream, epoch_turns
from batchtree._loader.readers import Reader, batch_taker, fetcher, read_epoch, read_fed, read_here
from batchtree._loader.shards import check_ranks_differ
from batchtree._loader.sources import is_iterable
from batchtree._trees.collation import unchanged

if TYPE_CHECKING:
    from batchtree._loader.loader import DataLoader
    from batchtree._loader.workers import Workers

END = object()


class BatchIterator:
    """The batches of one pass, which begins at the first `next`. Dropping it stops its threads."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._pass: Pass | None = None
        self._has_ended = False

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._has_ended:
            raise StopIteration
        try:
            batch = self._first_batch() if self._pass is None else self._pass.next()
        except StopIteration as error:
            # It would end the epoch early without a word.
            raise RuntimeError(f"a dataset or a transform raised StopIteration: {error}") from error
        if batch is END:
            self._pass, self._has_ended = None, True
            raise StopIteration
        return batch

    def _first_batch(self) -> Any:
        loader = self._loader
        before = loader._order.schedule.copy(), loader._bookmark
        try:
            self._pass = Pass(loader)
        except BaseException:
            # A pass that could not start uses up neither an epoch nor a loaded state.
            loader._order.schedule, loader._bookmark = before
            raise
        batch = self._pass.next()
        if batch is END and before[1].get("may_be_spent"):
            # The stream's own state was of the end of the last epoch, and only now begins this one.
            loader._order.schedule = before[0]
        if batch is END and (self._pass.may_resume_at_end or before[1].get("may_be_spent")):
            self._pass = Pass(self._loader)
            return self._pass.next()
        return batch


class Pass:
    """Reads the loader's dataset and attributes as they are when it is made."""

    def __init__(self, loader: DataLoader) -> None:
        own, stream, native = loader._order, loader._stream(), loader._native()
        if native is None:
            reread_windows(loader.dataset)
        check_ranks_differ(
            own.shard,
            must_be_told=loader._own_framework is None and (stream is None or is_iterable(loader.dataset)),
        )
        self._finish = loader._finish
        # A native pass only borrows the callables in here.
        self._steps = self._finish.steps()
        self._field_steps: FieldSteps | None = None
        # Where a batch has yet to go once it is finished.
        self._device = self._finish.device_now()
        self._pin = _pinner() if loader.pin_memory and self._device in (None, "cpu") else None

        pending = own.schedule.pending()
        if pending and stream is not None and loader._bookmark.get("sampler_epoch") != stream.epoch():
            # Frameworks tell only the sampler that they have gone on to another epoch.
            own.set_epoch(pending.epoch + 1)
        progress = self._progress = own.schedule.begin_pass(loader._now(stream, native))
        start = progress.state()
        if stream is not None and stream.distributed is not None:
            progress.separate_draws(stream.distributed.rank)
        snapshot = loader._bookmark.get("own_state") if start.position else None
        self._bookmark = loader._bookmark = {
            "sampler_epoch": None if stream is None else stream.epoch(),
            "own_state": snapshot,
        }
        # A stream of unknown length shows only now whether its state was taken after its last batch.
        self.may_resume_at_end = (
            stream is not None and start.position > 0 and (own.uneven != "exact" or own.num_replicas == 1)
        )
        self._is_batched = loader.batch_sampler is not None
        # If the engine leaves nothing to do: what takes its next batch, and what notes that the loop has it.
        self._finished: tuple[Callable[[], Any], Callable[[], None]] | None = None
        self._read = self._open(loader, stream, native, snapshot)

    def _open(
        self,
        loader: DataLoader,
        stream: Stream | None,
        native: tuple[_core.Source, type[Any]] | None,
        snapshot: Any,
    ) -> Reader:
        start, dataset, batched = self._progress.state(), loader.dataset, loader.batch_sampler is not None
        collate = loader._collate()
        if native is None and collate is loader._default_collates[0]:
            collate = self._finish.taking_rows(collate)
        if stream is None:
            epoch = _core.Epoch(loader._batching(), loader._order.native(), start)
            if native is not None:
                engine = self._native_pass(loader, native[0], epoch)
                if self._finish.batch_transform is None and self._device is None and self._pin is None:
                    self._finished = batch_taker(engine, native[1]), engine.handed_over
                return read_epoch(engine, native[1])
            turns = epoch_turns(epoch, batched=batched)
        else:
            turns = stream.turns(start.position, snapshot)

        if native is not None:
            self._draw_as_torch(loader, stream)
            first = list(itertools.islice(turns, 1))
            turns = itertools.chain(first, turns)
            if not first or _are_rows(first[0].payload):
                size = len(first[0].payload) if first else 1
                return read_fed(self._native_pass(loader, native[0], size), native[1], turns)

        if self._finish.changes_batches():
            self._field_steps = FieldSteps(self._finish, loader._formats())
        if (
            stream is not None
            and stream.name == "sampler"
            and not batched
            and hasattr(stream.units, "batch_size")
        ):
            # A batch sampler given as `sampler`, so that the dataset's items are batches.
            self._is_batched = True
        if loader._needs_torchs_reader():
            workers = self._workers(loader, stream, collate)
            if stream is not None and is_iterable(dataset):
                return read_here(workers.read_iterable(stream, start.position, snapshot), unchanged)
            return workers.read_indexed(turns, batched=batched)
        if native is None:
            self._draw_as_torch(loader, stream)
        return read_here(
            turns, collate if is_iterable(dataset) else fetcher(dataset, collate, batched=batched)
        )

    def _native_pass(self, loader: DataLoader, source: _core.Source, order: _core.Epoch | int) -> _core.Pass:
        native = _core.Pass(
            source,
            self._steps,
            order,
            self._progress,
            _core.thread_count(loader._num_threads),
            loader._pool,
            shown_as=self._finish.shown_as,
            framework=self._finish.field_framework,
            device=self._finish.field_device(),
        )
        # JAX puts a new array on its default device, which need not be the one that is wanted.
        if native.delivers() and self._finish.field_framework != "jax":
            self._device = None
        return native

    def _follows_torchs_generator(self, loader: DataLoader, stream: Stream | None) -> bool:
        """torch's loader draws a seed at each pass. Doing so too keeps users' random numbers as they were.

        A pass that resumes one of the engine's orders goes on from a run that had made that draw already.
        """
        is_torchs = hasattr(loader.generator, "initial_seed") or (
            loader.generator is None and loader._own_framework == "torch"
        )
        return (
            is_torchs
            and not loader._has_seed
            and (stream is not None or self._progress.state().position == 0)
        )

    def _draw_as_torch(self, loader: DataLoader, stream: Stream | None) -> None:
        if self._follows_torchs_generator(loader, stream):
            draw_seed(loader.generator, from_torch=True)

    def _workers(self, loader: DataLoader, stream: Stream | None, collate: Callable[[Any], Any]) -> Workers:
        try:
            from batchtree._loader.workers import Workers
        except ModuleNotFoundError as error:
            error.add_note("DataLoader: worker processes are torch's; install it, or set num_workers=0")
            raise
        if self._follows_torchs_generator(loader, stream):
            return Workers(loader, collate, None)
        # The ranks of an iterable dataset each keep a share of one stream, so their workers must draw alike.
        own, start = loader._order, self._progress.state()
        place = 0 if is_iterable(loader.dataset) else start.position + own.rank
        keyed = (
            self._progress
            if start.seed is not None
            else _core.Progress(_core.LoaderState(seed=own.seed, epoch=start.epoch))
        )
        return Workers(loader, collate, keyed.batch_seed(-1 - place))

    def next(self) -> Any:
        """The next batch, or `END`. The state moves only when one is handed over."""
        progress = self._progress
        progress.asked()
        if self._finished is not None:
            take, handed_over = self._finished
            if (batch := take()) is not None:
                handed_over()
                return batch
        turn = self._read()
        if turn is None:
            progress.finish()
            return END
        batch, first, end, is_last, snapshot = turn
        progress.read()
        if self._field_steps is not None:
            batch = self._field_steps(batch, progress, first, batched=self._is_batched)
        if self._finish.batch_transform is not None:
            batch = self._finish.transform_batch(batch, progress, first)
        if self._device is not None:
            batch = moved(batch, self._device)
        if self._pin is not None:
            batch = self._pin(batch)
        self._bookmark["own_state"] = snapshot
        progress.handed_over(end, is_last)
        return batch


def _are_rows(indices: Any) -> bool:
    """False if a sampler gives keys, slices or lists, which only the dataset's own code can look up."""
    try:
        # Not an iterator, which checking would use up.
        len(indices)
        _core.check_indices(indices)
    except TypeError:
        return False
    return True


def _pinner() -> Callable[[Any], Any] | None:
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not torch.accelerator.is_available()
        or torch.accelerator.current_accelerator().type == "mps"
    ):
        warnings.warn(
            "DataLoader: pin_memory is set but torch has no accelerator for it, so batches are not pinned",
            stacklevel=2,
        )
        return None
    pin: Callable[[Any], Any] = torch.utils.data._utils.pin_memory.pin_memory
    return pin
