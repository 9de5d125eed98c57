"""The loader's arguments and the state that lasts from pass to pass."""

from __future__ import annotations

import functools
import operator
import sys
import warnings
from collections.abc import Callable, Iterator, Mapping
from typing import Any, ClassVar

from batchtree import _core, _records
from batchtree._dict import TensorDict
from batchtree._passes import BatchIterator, batch_source
from batchtree._sampler import EpochSampler
from batchtree._samples import sample_type
from batchtree._seeds import is_generator
from batchtree._steps import Step, is_random, to_steps
from batchtree._tensor_dataset import TensorDataset


class DataLoader:
    """Shuffled, transformed batches of a `TensorDataset` or `TensorDict`, prepared on native threads.

    It takes torch's arguments in torch's order, then these:

    transforms: `{field: step or [steps]}`. A field is a name, a nested key or a position. A step is an op
        of `batchtree.transforms` or any callable, and sees the field's whole batch.
    batch_transform: A callable from batch to batch, applied last.
    seed: Fixes order and augmentation. By default it is drawn when first needed, from `generator` or else
        the global generator.
    num_threads: The threads that prepare batches; by default one for each usable core. With 0 the calling
        thread does the work, and only then may the dataset be written to during a pass.
    framework: "torch", "numpy", "jax" or "batchtree", to get every field as that kind of array.

    Each pass is the next epoch. Callables run on the iterating thread, in order.

    >>> loader = DataLoader(TensorDataset(x=[1, 2, 3]), batch_size=2)
    >>> [batch.x.tolist() for batch in loader]
    [[1, 2], [3]]
    """

    # What callables see, and the default of `framework`.
    _own_framework: ClassVar[str | None] = None
    _dict_type: ClassVar[type[_core.TensorDict]] = TensorDict

    def __init__(
        self,
        dataset: Any,
        batch_size: int | None = 1,
        shuffle: bool | None = None,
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
    ) -> None:
        for name, value in (
            ("sampler", sampler),
            ("batch_sampler", batch_sampler),
            ("collate_fn", collate_fn),
        ):
            if value is not None:
                raise NotImplementedError(f"DataLoader: {name} is not supported")
        if batch_size is None:
            raise NotImplementedError("DataLoader: batch_size=None is not supported")
        if isinstance(batch_size, bool) or not hasattr(batch_size, "__index__"):
            raise _core.ArgumentError(
                f"DataLoader: batch_size should be a positive integer, but got {batch_size!r}"
            )
        if not isinstance(drop_last, bool):
            raise _core.ArgumentError(f"DataLoader: drop_last should be a boolean, but got {drop_last!r}")
        if num_workers < 0 or timeout < 0:
            raise _core.ArgumentError("DataLoader: num_workers and timeout should be non-negative")
        if batch_transform is not None and not callable(batch_transform):
            raise _core.DTypeError(
                f"DataLoader: batch_transform must be callable, not {type(batch_transform).__name__}"
            )
        if generator is not None and not is_generator(generator):
            raise _core.DTypeError(
                f"DataLoader: generator must be torch's or NumPy's, not {type(generator).__name__}"
            )
        _core.check_framework(framework)
        if pin_memory:
            warnings.warn("DataLoader: pin_memory is not supported, so batches are not pinned", stacklevel=2)

        self.dataset = dataset
        self.batch_size = operator.index(batch_size)
        self.drop_last = drop_last
        schedule = _core.Schedule(min(self.batch_size, sys.maxsize), bool(shuffle), drop_last)
        self.sampler = EpochSampler(
            dataset, schedule, seed, generator, from_torch=self._own_framework == "torch"
        )
        # The loader reads its own copies, since a subclass written for torch may use these names too.
        self.transforms = self._transforms = transforms
        self.batch_transform = self._batch_transform = batch_transform
        self.num_threads = self._num_threads = _core.thread_count(num_threads)
        self.framework = self._framework = framework or self._own_framework
        # They matter only to worker processes, which these datasets do not need.
        self.num_workers = num_workers
        self.timeout = timeout
        self.worker_init_fn = worker_init_fn
        self.multiprocessing_context = multiprocessing_context
        self.prefetch_factor = prefetch_factor
        self.persistent_workers = persistent_workers
        self.in_order = in_order
        self.generator = generator
        self.pin_memory = pin_memory
        self.pin_memory_device = pin_memory_device
        self._pool = _core.BufferPool()
        _core.check_loadable(self._fields()[0], self._steps())

    def __setattr__(self, name: str, value: Any) -> None:
        if name == "collate_fn":
            raise NotImplementedError("DataLoader: collate_fn is not supported")
        if name in ("dataset", "batch_size", "drop_last", "sampler", "batch_sampler") and "_pool" in vars(
            self
        ):
            raise _core.ArgumentError(f"{name} attribute should not be set after DataLoader is initialized")
        super().__setattr__(name, value)

    @functools.cached_property
    def seed(self) -> int:
        """The seed of order and augmentation. Reading it draws it if it has not been."""
        return self.sampler.seed

    def set_epoch(self, epoch: int) -> None:
        """Sets the epoch of the next pass."""
        self.sampler.set_epoch(epoch)

    def __len__(self) -> int:
        return self.sampler.schedule.batch_count(len(self.dataset))

    def __iter__(self) -> Iterator[Any]:
        return BatchIterator(self)

    def _fields(self) -> tuple[_core.TensorDict, type]:
        """The dataset's arrays as they are now, and the class of a batch."""
        dataset = self.dataset
        if (record := _records.as_dict(dataset)) is not None:
            return record, self._dict_type
        torch_data = sys.modules.get("torch.utils.data")
        bases = [TensorDict, TensorDataset, *([torch_data.TensorDataset] if torch_data else [])]
        base = next((base for base in bases if isinstance(dataset, base)), None)
        if base is None:
            raise _core.DTypeError(
                f"DataLoader: expected a TensorDataset or a TensorDict but got {type(dataset).__name__}"
            )
        for method in ("__getitem__", "__getitems__", "__len__"):
            if getattr(type(dataset), method, None) is not getattr(base, method, None):
                raise NotImplementedError(
                    f"DataLoader: {type(dataset).__name__} overrides {method}, which the loader "
                    "would not call; use transforms= instead"
                )
        if base is TensorDict:
            return dataset, self._dict_type if type(dataset) is TensorDict else type(dataset)
        if base is not TensorDataset:
            return _core.dict_of_fields(dataset.tensors, None), list
        return dataset._as_dict(), list if dataset._names is None else sample_type(dataset._names)

    def _steps(self) -> list[tuple[Any, list[Step]]]:
        if self._transforms is None:
            return []
        if not isinstance(self._transforms, Mapping):
            raise _core.DTypeError(
                "DataLoader: transforms must map fields to steps, as in {0: step}, "
                f"but is a {type(self._transforms).__name__}"
            )
        steps = []
        for field, step in self._transforms.items():
            try:
                steps.append((field, to_steps(step)))
            except _core.Error as error:
                _core.add_context(error, f"transforms: field {field!r}: ")
                raise
        return steps

    def _begin_pass(self) -> Callable[[], Any]:
        fields, structure = self._fields()
        steps = self._steps()
        needs_seed = self.sampler.schedule.shuffle or any(is_random(each) for _, each in steps)
        native = _core.Pass(
            fields,
            steps,
            self.sampler.schedule,
            self.sampler.seed if needs_seed else 0,
            self._num_threads,
            self._pool,
            shown_as=self._own_framework,
            framework=self._framework if self._batch_transform is None else self._own_framework,
        )
        return batch_source(native, steps, structure, self._batch_transform, self._framework)
