"""The loader's arguments and the state that lasts from pass to pass."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable, Iterator, Mapping
from typing import TYPE_CHECKING, Any, ClassVar, Generic, Literal

from batchtree import _core
from batchtree._base.libraries import is_ours, is_torchs
from batchtree._base.versions import check_pickle_version, upgrades
from batchtree._datasets.array_dict import as_dataset
from batchtree._dict import TensorDict
from batchtree._loader.arguments import check_batching, check_device, check_extras, check_workers
from batchtree._loader.collating import batches_of
from batchtree._loader.fingerprints import with_current_hash
from batchtree._loader.finishing import Finish, PortableCollate
from batchtree._loader.orders import Keyed, Sequenced
from batchtree._loader.passes import BatchIterator
from batchtree._loader.registry import Native
from batchtree._loader.sampler import BatchSampler, EpochBatches, EpochSampler, Order
from batchtree._loader.setup import Setup
from batchtree._loader.shards import Shard, checked_shard
from batchtree._loader.sources import chunked_view, is_iterable, stored_view
from batchtree._loader.states import from_dict, to_dict
from batchtree._trees import collation
from batchtree.samplers import Blocks, ByLength, Weighted, WithReplacement

if TYPE_CHECKING:
    from typing_extensions import TypeVar

    Sample_co = TypeVar("Sample_co", covariant=True, default=Any)
else:
    from typing import TypeVar

    Sample_co = TypeVar("Sample_co", covariant=True)

_FIXED = ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler", "persistent_workers")
_FOR_WORKERS = ("num_workers", "timeout", "worker_init_fn", "multiprocessing_context", "generator")
# `__init__` derives these from the arguments, so a pickle leaves them out.
_DERIVED = ("_finish", "_order", "_own_batch_sampler", "_has_seed", "_is_native", "_idle_workers", "_pool")


class DataLoader(Generic[Sample_co]):
    """Shuffled, transformed batches of any dataset. Those of arrays are prepared on native threads.

    It takes torch's arguments in torch's order, then these:

    transforms: `{field: step or [steps]}`. A field is a name, a nested key or a position. A step is an op
        of `batchtree.transforms` or any callable, and sees the field's whole batch.
    batch_transform: A callable from batch to batch, applied last.
    seed: Fixes order and augmentation. By default it is drawn when first needed, from `generator` or else
        the global generator.
    num_threads: The threads that prepare batches; by default `get_num_threads()`. With 0 the calling
        thread does the work, and only then may a NumPy array be written to during a pass.
    framework: "torch", "numpy", "jax" or "batchtree", to get every field as that kind of array.
    shard: `(rank, world_size)`, or True to ask `torch.distributed` when a pass begins.
    uneven: When the rows do not divide among the ranks: "pad", "drop", or "exact" for each row once.
    device: Where the batches go, such as "cuda". Callables see them before they are moved.
    native: True raises unless the engine itself can read the dataset, and False always reads it in Python.
    on_error: With "skip", a row that cannot be read or decoded is left out of its batch, with a warning.

    `shuffle="blocks"` mixes a few stretches of rows or chunks at a time, for data larger than memory.

    Each pass is the next epoch. Callables run on the iterating thread, in order.

    >>> loader = DataLoader(TensorDataset(x=[1, 2, 3]), batch_size=2)
    >>> [batch.x.tolist() for batch in loader]
    [[1, 2], [3]]
    """

    # Callables see this framework's arrays, and it is the default of `framework`.
    _own_framework: ClassVar[str | None] = None
    _dict_type: ClassVar[type[_core.TensorDict]] = TensorDict
    _batch_sampler_type: ClassVar[Callable[..., Any]] = BatchSampler
    # The first collates batches, and the second serves `batch_size=None`.
    _default_collates: ClassVar[tuple[Callable[[Any], Any], ...]] = (collation.collate, collation.unchanged)
    __initialized = False
    # An instance sets this only if it is given, since a subclass may have a `device` of its own.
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
        native: bool | None = None,
        on_error: Literal["raise", "skip"] = "raise",
    ) -> None:
        if isinstance(sampler, ByLength) and batch_sampler is None:
            sampler, batch_sampler, batch_size = None, sampler, 1 if batch_size is None else batch_size
        self.dataset = as_dataset(dataset, batch_sampler if sampler is None else sampler)
        shuffle = self._apply_shuffle(shuffle)
        check_workers(num_workers, timeout, prefetch_factor, persistent_workers)
        check_batching(self.dataset, batch_size, shuffle, sampler, batch_sampler, drop_last)
        check_extras(batch_transform, generator, framework, uneven, native, on_error)
        check_device(device, framework)
        _core.thread_count(num_threads)
        if isinstance(collate_fn, PortableCollate) and transforms is None and batch_transform is None:
            # This loader is being built from another's parts, and that `collate_fn` carries the other's
            # transforms.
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
        self.uneven, self.on_error = uneven, on_error
        self.native = self._is_native = native
        own_transforms = dict(transforms) if isinstance(transforms, Mapping) else transforms
        self._finish = Finish(
            own_transforms, batch_transform, self.framework, self._own_framework, device, on_error == "skip"
        )
        self._has_seed = seed is not None

        order: Order = sampler if isinstance(sampler, Blocks | Weighted | WithReplacement) else bool(shuffle)
        if isinstance(shuffle, str) and shuffle == "blocks":
            order = self._order_in_blocks()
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

        self._idle_workers: dict[int, Any] = {}
        self._pool = _core.BufferPool()
        self._check_dataset()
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

    @property
    def num_threads(self) -> int:
        """The threads that prepare batches. Setting it, to None for the default, changes the next pass."""
        given: int | None = vars(self).get("num_threads")
        return _core.thread_count(None) if given is None else given

    @num_threads.setter
    def num_threads(self, count: int | None) -> None:
        # A subclass written for torch may mean something else by the name.
        if is_ours(type(self)):
            _core.thread_count(count)
        vars(self)["num_threads"] = count

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass, and that of a sampler or iterable dataset that has `set_epoch`.

        >>> loader = DataLoader(np.arange(50), batch_size=50, shuffle=True)
        >>> (first,) = loader
        >>> loader.set_epoch(0)
        >>> np.array_equal(first, *loader)
        True
        """
        self._current_order().set_epoch(epoch)
        if is_iterable(self.dataset) and hasattr(self.dataset, "set_epoch"):
            # Persistent workers have their own copies of it.
            self._idle_workers.clear()

    def __len__(self) -> int:
        if is_iterable(self.dataset):
            return self._order.batching(*self._batch_size_now()).batch_count(len(self.dataset))
        return len(self._current_order())

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self, self._setup)

    def state_dict(self) -> dict[str, Any]:
        """How far the latest pass has handed over batches. After its last, that is the next epoch's start."""
        setup, schedule = self._setup(), self._order.schedule
        state = schedule.state(setup.now())
        return to_dict(state, schedule.note() if state.position else setup.order.note_between_epochs())

    def load_state_dict(self, state_dict: Mapping[str, Any]) -> None:
        """Makes the next pass go on from a state, with its seed, on any number of ranks.

        >>> loader, resumed = DataLoader(np.arange(6), 2), DataLoader(np.arange(6), 2)
        >>> next(iter(loader))
        array([0, 1])
        >>> resumed.load_state_dict(loader.state_dict())
        >>> list(resumed)
        [array([2, 3]), array([4, 5])]
        """
        state_dict = with_current_hash(state_dict, self.dataset)
        (state, note), setup, own = from_dict(state_dict), self._setup(), self._order
        setup.order.load(state, setup.now(with_seed=False), note)
        if state.seed is not None:
            if "seed" in vars(self) and self.seed == own.known_seed:
                self.seed = state.seed
            own.known_seed, own.is_provisional = state.seed, False

    def explain(self) -> str:
        """Prints and returns each field's stages: what is fused, and what runs in Python and why.

        >>> steps = {"x": transforms.OneHot(5)}
        >>> text = DataLoader(TensorDataset(x=[3, 4]), transforms=steps, num_threads=2).explain()
        order: sequential
        field "x"
          fused, on 2 threads: gather + OneHot -> int64 [N, 5]
        """
        text = self._setup().explain()
        print(text)
        return text

    def stats(self) -> dict[str, Any]:
        """Where the time of the latest pass went, in seconds.

        The loop spent `loop_seconds` on its own work and `wait_seconds` waiting for its `batches`. That wait
        went on `read_seconds`, `step_seconds` by field, and `batch_transform_seconds`. `prepare_seconds` is
        the engine's work on all threads. `skipped` counts the rows that `on_error="skip"` left out.

        >>> loader = DataLoader(np.arange(6), 2)
        >>> len(list(loader)), loader.stats()["batches"]
        (3, 3)
        """
        stats = self._order.schedule.stats()
        times = ("loop", "wait", "read", "step", "batch_transform", "prepare")
        names = ("batches", "skipped", *(f"{time}_seconds" for time in times))
        return {name: getattr(stats, name) for name in names}

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        own, finish, attributes = self._order, self._finish, dict(vars(self))
        for name in (*_DERIVED, "dataset", "collate_fn", "_DataLoader__initialized"):
            del attributes[name]
        if self.sampler is own:
            del attributes["sampler"]
        order: dict[str, Any] = {"shuffle" if isinstance(own.order, bool | str) else "sampler": own.order}
        if attributes.pop("batch_sampler") is not self._own_batch_sampler:
            order = {"batch_sampler": self.batch_sampler}
        elif not isinstance(own.order, ByLength):
            order["batch_size"], order["drop_last"] = self._batch_size_now()
            if (sampler := getattr(self.batch_sampler, "sampler", self.sampler)) is not own:
                order |= {"shuffle": None, "sampler": sampler}
        arguments = {
            name: getattr(finish, name) for name in ("transforms", "batch_transform", "framework", "device")
        }
        arguments |= {name: getattr(own, name) for name in ("generator", "shard", "uneven")}
        arguments |= {"dataset": self.dataset, "collate_fn": self._collate(), "native": self._is_native}
        arguments |= {"seed": own.known_seed if self._has_seed else None, **order}
        arguments |= {"on_error": "skip"} if finish.skips else {}
        state = {"seed": own.known_seed, "is_provisional": own.is_provisional, "place": own.place()}
        return 2, {"arguments": arguments, "attributes": attributes, "state": state}

    def __setstate__(self, pickled: tuple[int, dict[str, Any]]) -> None:
        version, contents = pickled
        check_pickle_version(version, "DataLoader", 2)
        contents = upgrades["DataLoader"](contents) if version == 1 else contents
        # A subclass's properties may need its attributes, and those that were set later must last.
        vars(self).update(contents["attributes"])
        DataLoader.__init__(self, **contents["arguments"])
        vars(self).update(contents["attributes"])
        own, state = self._order, contents["state"]
        own.known_seed, own.is_provisional = state["seed"], state["is_provisional"]
        own.go_to(*state["place"])

    def _check_dataset(self) -> None:
        """Raises now, rather than at the first pass, if the engine must refuse the dataset or its steps."""
        steps = self._finish.steps()
        if not (steps or self._is_native) and is_torchs(self.dataset, "ConcatDataset"):
            # Examining thousands of parts costs as much as a short epoch, and the pass examines them anyway.
            return
        if not isinstance(source := self._source(), str):
            _core.check_loadable(_core.Source(source.view), source.leading(steps))

    def _order_in_blocks(self) -> Order:
        if chunked_view(self.dataset) is not None:
            return "blocks"
        view = stored_view(self.dataset, self._dict_type)
        return Blocks() if view is None else Blocks(_core.Sampler.block_rows(view))

    def _sampler_type(self, order: Order, shard: Shard) -> type[EpochSampler]:
        return EpochSampler

    def _apply_shuffle(self, shuffle: Any) -> Any:
        """Gives `shuffle` to a dataset that shuffles itself, and returns what is left for the loader."""
        return shuffle

    def _needs_torchs_reader(self) -> bool:
        return self.num_workers > 0

    def _portable(self, collate: Any) -> Any:
        """Wraps `collate` so that a loader which another library rebuilds from ours keeps our transforms."""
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
        """Gives the formats of the fields, which their samples cannot carry through collation."""
        is_default = (collate or self._collate()) in self._default_collates
        view = stored_view(self.dataset, self._dict_type) if is_default else None
        formats: list[str] = [] if view is None else _core.Source(view).formats()
        return (
            formats
            if self.batch_sampler is not None
            else [name[1:] if name[0] == "n" and len(name) > 2 else "default" for name in formats]
        )

    def _source(self) -> Native | str:
        """Gives the dataset as the engine would read it now, or says why Python must make the batches."""
        if self._is_native is False:
            return "native=False"
        if self.batch_sampler is None:
            found: Native | str = "batch_size is None"
        else:
            collate = None if self._collate() is self._default_collates[0] else self._collate()
            steps = self._finish.steps()
            found = batches_of(self.dataset, collate, steps, self._dict_type, self._own_framework)
        if isinstance(found, str) and self._is_native:
            raise _core.ArgumentError(
                f"DataLoader: native=True, but {found}, so Python would read the dataset"
            )
        return found

    def _batch_size_now(self) -> tuple[int | None, bool]:
        """Gives the batch size and `drop_last`. As in torch, both may be changed on the batch sampler."""
        batcher = self._own_batch_sampler
        return getattr(batcher, "batch_size", None), getattr(batcher, "drop_last", False)

    def _current_order(self) -> Keyed | Sequenced:
        own, batcher = self._order, self.batch_sampler
        if batcher is not self._own_batch_sampler:
            return Sequenced("batch sampler", batcher, None, False, own)
        (size, drop_last), sampler = self._batch_size_now(), getattr(batcher, "sampler", self.sampler)
        if not is_iterable(self.dataset):
            if sampler is own:
                return Keyed(own, size, drop_last, batched=batcher is not None)
            return Sequenced("sampler", sampler, size, drop_last, own)
        if self._needs_torchs_reader():
            name = f"iterable, in batches of {size} from {self.num_workers} workers"
            return Sequenced(name, self.dataset, None, False, own)
        return Sequenced("iterable", self.dataset, size, drop_last, own)

    def _setup(self) -> Setup:
        workers = {name: getattr(self, name) for name in _FOR_WORKERS}
        # torch's loader is to do this work itself, whatever the timeout's class may ask of it.
        workers["timeout"] = vars(self).get("timeout", workers["timeout"])
        if self.num_workers:
            workers |= {
                "prefetch_factor": self.prefetch_factor,
                "persistent_workers": self.persistent_workers,
            }
        threads, is_for_torch = vars(self).get("num_threads"), self._own_framework == "torch"
        return Setup(
            dataset=self.dataset,
            own=self._order,
            order=self._current_order(),
            source=self._source(),
            must_be_native=bool(self._is_native),
            batching=self._batch_size_now(),
            is_batched=self.batch_sampler is not None,
            collate=self._collate(),
            is_default_collate=self._collate() is self._default_collates[0],
            formats=self._formats,
            workers=workers if self._needs_torchs_reader() else None,
            idle_workers=self._idle_workers,
            finish=self._finish,
            pins=self.pin_memory,
            num_threads=_core.thread_count(threads if hasattr(threads, "__index__") else None),
            pool=self._pool,
            generator=self.generator,
            draws_as_torch=not self._has_seed
            and (is_for_torch if self.generator is None else hasattr(self.generator, "initial_seed")),
        )
