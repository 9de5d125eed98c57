"""The loader's arguments and the state that lasts from pass to pass."""

from __future__ import annotations

import copy
import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar, Literal

from batchtree import _core
from batchtree._base.versions import Versioned
from batchtree._datasets.array_dict import as_dataset
from batchtree._dict import TensorDict
from batchtree._loader.arguments import check_batching, check_device, check_extras, check_workers
from batchtree._loader.explanation import explanation
from batchtree._loader.finishing import Finish, PortableCollate
from batchtree._loader.orders import Stream
from batchtree._loader.passes import BatchIterator
from batchtree._loader.sampler import BatchSampler, EpochBatches, EpochSampler, Order
from batchtree._loader.shards import Shard, checked_shard, rank_and_world
from batchtree._loader.sources import is_iterable, native_view, python_fingerprint, row_count
from batchtree._loader.states import from_dict, to_dict
from batchtree._trees import collation
from batchtree.samplers import Blocks, ByLength, Weighted, WithReplacement

_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "persistent_workers")


class DataLoader(Versioned):
    """Shuffled, transformed batches of any dataset. Those of arrays are prepared on native threads.

    It takes torch's arguments in torch's order, then these:

    transforms: `{field: step or [steps]}`. A field is a name, a nested key or a position. A step is an op
        of `batchtree.transforms` or any callable, and sees the field's whole batch.
    batch_transform: A callable from batch to batch, applied last.
    seed: Fixes order and augmentation. By default it is drawn when first needed, from `generator` or else
        the global generator.
    num_threads: The threads that prepare batches; by default this process's share of the cores. With 0 the
        calling thread does the work, and only then may the dataset be written to during a pass.
    framework: "torch", "numpy", "jax" or "batchtree", to get every field as that kind of array.
    shard: `(rank, world_size)`, or True to ask `torch.distributed` when a pass begins.
    uneven: When the rows do not divide among the ranks: "pad", "drop", or "exact" for each row once.
    device: Where the batches go, such as "cuda". Callables see them before they are moved.

    `shuffle="blocks"` reads a few hundred stretches of rows at a time, for files larger than memory.

    Each pass is the next epoch. Callables run on the iterating thread, in order.

    >>> loader = DataLoader(TensorDataset(x=[1, 2, 3]), batch_size=2)
    >>> [batch.x.tolist() for batch in loader]
    [[1, 2], [3]]
    """

    # What callables see, and the default of `framework`.
    _own_framework: ClassVar[str | None] = None
    _dict_type: ClassVar[type[_core.TensorDict]] = TensorDict
    _batch_sampler_type: ClassVar[Callable[..., Any]] = BatchSampler
    # With batches, and with `batch_size=None`.
    _default_collates: ClassVar[tuple[Callable[[Any], Any], ...]] = (collation.collate, collation.unchanged)
    __initialized = False
    # Set only if it is given, since a subclass may have a `device` of its own.
    device: Any = None

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | Literal["blocks"] | None = None,
        sampler: Any = None,
        batch_sampler: Any = None,
        num_workers: int = 0,
        collate_fn: Callable[[Any], Any] | None = None,
        pin_memory: bool = False,
        drop_last: bool = False,
        timeout: float = 0,
        worker_init_fn: Callable[[int], None] | None = None,
        multiprocessing_context: Any = None,
        generator: Any = None,
        *,
        prefetch_factor: int | None = None,
        persistent_workers: bool = False,
        pin_memory_device: str = "",
        in_order: bool = True,
        transforms: Mapping[Any, Any] | None = None,
        batch_transform: Callable[[Any], Any] | None = None,
        seed: int | None = None,
        num_threads: int | None = None,
        framework: str | None = None,
        shard: tuple[int, int] | bool | None = None,
        uneven: str = "pad",
        device: Any = None,
    ) -> None:
        if isinstance(sampler, ByLength) and batch_sampler is None:
            sampler, batch_sampler, batch_size = None, sampler, 1 if batch_size is None else batch_size
        self.dataset = as_dataset(dataset, batch_sampler if sampler is None else sampler)
        shuffle = self._apply_shuffle(shuffle)
        check_workers(num_workers, timeout, prefetch_factor, persistent_workers)
        check_batching(self.dataset, batch_size, shuffle, sampler, batch_sampler, drop_last)
        check_extras(batch_transform, generator, framework, uneven)
        check_device(device, framework)
        _core.thread_count(num_threads)
        if isinstance(collate_fn, PortableCollate) and transforms is None and batch_transform is None:
            # Built from another loader's parts, of which this one carries its transforms.
            transforms, batch_transform = collate_fn.finish.transforms, collate_fn.finish.batch_transform
            framework = framework or collate_fn.finish.framework

        self.batch_size = (
            None if batch_size is None or batch_sampler is not None else operator.index(batch_size)
        )
        self.drop_last = drop_last
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = 2 if num_workers > 0 and prefetch_factor is None else prefetch_factor
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.generator = generator
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device

        # Lightning rebuilds a loader from the attributes that are named like its arguments. The loader reads
        # its own copies, since a subclass written for torch may use these names too.
        self.transforms = transforms
        self.batch_transform = batch_transform
        self.framework = framework or self._own_framework
        self.shard = checked_shard(shard)
        self.uneven = uneven
        own_transforms = dict(transforms) if isinstance(transforms, Mapping) else transforms
        self._finish = Finish(own_transforms, batch_transform, self.framework, self._own_framework, device)
        self._num_threads = num_threads
        self._has_seed = seed is not None

        order: Order = sampler if isinstance(sampler, Blocks | Weighted | WithReplacement) else bool(shuffle)
        if isinstance(shuffle, str) and shuffle == "blocks":
            view = native_view(self.dataset, self._dict_type)
            order = Blocks() if view is None else Blocks(_core.Sampler.block_rows(view[0]))
        if isinstance(batch_sampler, ByLength):
            order, batch_sampler = batch_sampler, None
        self._order = self._sampler_type(order, self.shard)(
            self.dataset,
            order,
            min(self.batch_size or 1, sys.maxsize),
            seed,
            generator,
            self.shard,
            uneven,
            from_torch=self._own_framework == "torch",
        )
        self.sampler = self._order if sampler is None or sampler is order else sampler
        self._own_batch_sampler: Any = (
            None
            if self.batch_size is None
            else type(self)._batch_sampler_type(self.sampler, self.batch_size, drop_last)
        )
        if isinstance(order, ByLength):
            self._own_batch_sampler = EpochBatches(self._order)
        self.batch_sampler = self._own_batch_sampler if batch_sampler is None else batch_sampler
        self.collate_fn = collate_fn
        if device is not None:
            self.device = device
        if num_threads is not None:
            self.num_threads = num_threads
        if seed is not None:
            self.seed = self._order.seed

        # What the sampler or the dataset adds to the state of the latest pass.
        self._bookmark: dict[str, Any] = {}
        self._idle_workers: dict[int, Any] = {}
        self._pool = _core.BufferPool()
        steps = self._finish.steps()
        if native := self._native():
            _core.check_loadable(native[0], steps)
        self.__initialized = True

    def __setattr__(self, name: str, value: Any) -> None:
        if name in _FIXED and self.__initialized:
            raise _core.ArgumentError(f"{name} attribute should not be set after DataLoader is initialized")
        super().__setattr__(
            name, self._portable(value) if name == "collate_fn" and "_order" in vars(self) else value
        )

    @functools.cached_property
    def seed(self) -> int:
        """The seed of order and augmentation. Reading it draws it if it has not been."""
        return self._order.seed

    @functools.cached_property
    def num_threads(self) -> int:
        """The threads that prepare batches."""
        return _core.thread_count(None)

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass, and that of a sampler or iterable dataset that has `set_epoch`.

        >>> loader = DataLoader(np.arange(50), batch_size=50, shuffle=True)
        >>> (first,) = loader
        >>> loader.set_epoch(0)
        >>> np.array_equal(first, *loader)
        True
        """
        self._order.set_epoch(epoch)
        if (stream := self._stream()) is not None and stream.with_epochs is not None:
            stream.with_epochs.set_epoch(epoch)

    def __len__(self) -> int:
        if is_iterable(self.dataset):
            return self._batching().batch_count(len(self.dataset))
        if (stream := self._stream()) is not None:
            return len(stream)
        return self._batching().batch_count(self._order.native().count(row_count(self.dataset)))

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self)

    def state_dict(self) -> dict[str, Any]:
        """How far the latest pass has handed over batches. After its last, that is the next epoch's start."""
        stream = self._stream()
        state = to_dict(self._order.schedule.state(self._now(stream, self._native())))
        if stream is not None:
            extras = self._bookmark if state["position"] else {"own_state": stream.snapshot()}
            state |= {key: copy.deepcopy(value) for key, value in extras.items() if value is not None}
            if "own_state" in state and stream.replicas > 1:
                state["own_state_ranks"] = stream.replicas
        return state

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a state, with its seed, on any number of ranks.

        >>> loader, resumed = DataLoader(np.arange(6), 2), DataLoader(np.arange(6), 2)
        >>> next(iter(loader))
        array([0, 1])
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [array([2, 3]), array([4, 5])]
        """
        state, stream, own = from_dict(state_dict), self._stream(), self._order
        if stream is not None:
            stream.check_position(state.position)
        now = self._now(stream, self._native(), with_seed=False)
        own.schedule.load(state, now, own.native().count(now.rows) if stream is None else None)
        if state.seed is not None:
            if "seed" in vars(self) and self.seed == own.known_seed:
                self.seed = state.seed
            own.known_seed = state.seed
        self._bookmark = {key: copy.deepcopy(state_dict.get(key)) for key in ("sampler_epoch", "own_state")}
        if stream is None or stream.name != state.order:
            return
        if state_dict.get("own_state_ranks", 1) != stream.replicas:
            # A distributed sampler counts one rank's rows, so on other ranks it skips forward instead.
            self._bookmark["own_state"] = None
        if stream.with_epochs is not None and self._bookmark["sampler_epoch"] is not None:
            stream.with_epochs.set_epoch(self._bookmark["sampler_epoch"])
        if stream.stateful is not None and state.position == 0 and self._bookmark["own_state"] is not None:
            stream.stateful.load_state_dict(self._bookmark["own_state"])
            self._bookmark["may_be_spent"] = True

    def explain(self) -> str:
        """Prints and returns each field's stages: what is fused, and what runs in Python.

        >>> steps = {"x": transforms.OneHot(5)}
        >>> text = DataLoader(TensorDataset(x=[3, 4]), transforms=steps, num_threads=2).explain()
        order: sequential
        field "x"
          fused, on 2 threads: gather + OneHot -> int64 [N, 5]
        """
        text = explanation(self)
        print(text)
        return text

    def stats(self) -> dict[str, Any]:
        """Where the time of the latest pass went, in seconds.

        The loop spent `loop_seconds` on its own work and `wait_seconds` waiting for its `batches`. That wait
        went on `read_seconds`, `step_seconds` by field, and `batch_transform_seconds`. `prepare_seconds` is
        the engine's work on all threads.

        >>> loader = DataLoader(np.arange(6), 2)
        >>> len(list(loader)), loader.stats()["batches"]
        (3, 3)
        """
        stats = self._order.schedule.stats()
        times = ("loop", "wait", "read", "step", "batch_transform", "prepare")
        return {name: getattr(stats, name) for name in ("batches", *(f"{time}_seconds" for time in times))}

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        version, attributes = super().__getstate__()
        return version, attributes | {"_pool": None, "_idle_workers": {}}

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        super().__setstate__(state)
        self._pool = _core.BufferPool()

    def _sampler_type(self, order: Order, shard: Shard) -> type[EpochSampler]:
        return EpochSampler

    def _apply_shuffle(self, shuffle: Any) -> Any:
        """Gives `shuffle` to a dataset that shuffles itself, and returns what is left for the loader."""
        return shuffle

    def _needs_torchs_reader(self) -> bool:
        return self.num_workers > 0

    def _portable(self, collate: Any) -> Any:
        """`collate` as other libraries should see it."""
        batched, is_sharded = self.batch_sampler is not None, bool(self._order.shard)
        collate = collate.collate if isinstance(collate, PortableCollate) else collate
        collate = self._default_collates[not batched] if collate is None else collate
        if not self._finish.changes_batches() and not is_sharded:
            return collate
        return PortableCollate(
            collate,
            self._finish,
            self._formats(collate),
            batched,
            is_sharded,
            collate is self._default_collates[0],
        )

    def _collate(self) -> Callable[[Any], Any]:
        collate: Any = self.collate_fn
        return collate.collate if isinstance(collate, PortableCollate) else collate

    def _formats(self, collate: Any = None) -> list[str]:
        """Those of the fields, which their samples cannot carry through collation."""
        is_default = (collate or self._collate()) in self._default_collates
        view = native_view(self.dataset, self._dict_type) if is_default else None
        formats: list[str] = [] if view is None else _core.Source(view[0]).formats()
        return (
            formats
            if self.batch_sampler is not None
            else [name[1:] if name[0] == "n" and len(name) > 2 else "default" for name in formats]
        )

    def _native(self) -> tuple[_core.Source, type[Any]] | None:
        """The dataset as it is now and the class of a batch, unless Python must make the batches."""
        if self.batch_sampler is None or self._collate() is not self._default_collates[0]:
            return None
        view = native_view(self.dataset, self._dict_type)
        return view and (_core.Source(view[0]), view[1])

    def _batching(self) -> _core.Batching:
        batcher = self._own_batch_sampler
        size, drop_last = (
            (1, False)
            if batcher is None or isinstance(batcher, EpochBatches)
            else (batcher.batch_size, batcher.drop_last)
        )
        return _core.Batching(
            min(size, sys.maxsize), drop_last, *rank_and_world(self._order.shard), self._order.uneven
        )

    def _stream(self) -> Stream | None:
        """None if the order is one of the engine's."""
        own, batcher = self._order, self.batch_sampler
        if batcher is not self._own_batch_sampler:
            return Stream("batch sampler", batcher, None, False, own)
        if isinstance(batcher, EpochBatches):
            return None
        sampler, size, drop_last = (
            (self.sampler, None, False)
            if batcher is None
            else (batcher.sampler, batcher.batch_size, batcher.drop_last)
        )
        if not is_iterable(self.dataset):
            return None if sampler is own else Stream("sampler", sampler, size, drop_last, own)
        if self._needs_torchs_reader():
            return Stream(
                f"iterable, in batches of {size} from {self.num_workers} workers",
                self.dataset,
                None,
                False,
                own,
            )
        return Stream("iterable", self.dataset, size, drop_last, own)

    def _now(
        self, stream: Stream | None, native: tuple[_core.Source, type[Any]] | None, *, with_seed: bool = True
    ) -> _core.LoaderState:
        """What a position is a position in. It settles the seed if the batches depend on one."""
        own = self._order
        if with_seed and (own.shuffle or self._finish.is_random()):
            if own.known_seed is None and stream is not None and stream.distributed is not None:
                # Only one rank's state is saved, so they all need the same seed.
                own.known_seed = getattr(stream.distributed, "seed", 0) % 2**64
            own.known_seed = own.seed
        if native is not None:
            rows, fingerprint = native[0].length, native[0].fingerprint()
        else:
            is_sized = not is_iterable(self.dataset) and (stream is None or hasattr(self.dataset, "__len__"))
            rows, fingerprint = row_count(self.dataset) if is_sized else 0, python_fingerprint(self.dataset)
        order = own.native().name() if stream is None else stream.name
        return _core.LoaderState(seed=own.known_seed, order=order, rows=rows, fingerprint=fingerprint)
