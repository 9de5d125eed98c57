"""The checks of a loader's arguments, with the exception types that torch's loader raises."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._base.seeds import is_generator
from batchtree._core import ArgumentError, DTypeError
from batchtree._datasets.array_dict import check_fields
from batchtree._loader.sources import is_iterable


def check_workers(
    num_workers: int, timeout: float, prefetch_factor: int | None, persistent_workers: bool
) -> None:
    if num_workers < 0 or timeout < 0 or (prefetch_factor or 0) < 0:
        raise ArgumentError("DataLoader: num_workers, timeout and prefetch_factor should be non-negative")
    if num_workers == 0 and (prefetch_factor is not None or persistent_workers):
        raise ArgumentError("DataLoader: prefetch_factor and persistent_workers need num_workers > 0")


def check_batching(
    dataset: Any, batch_size: Any, shuffle: Any, sampler: Any, batch_sampler: Any, drop_last: Any
) -> None:
    if is_iterable(dataset):
        if shuffle or sampler is not None or batch_sampler is not None:
            raise ArgumentError(
                "DataLoader: an IterableDataset has its own order, so it takes no shuffle or sampler"
            )
    elif not hasattr(type(dataset), "__getitem__") and not hasattr(dataset, "__getitems__"):
        raise DTypeError(
            f"DataLoader: a dataset needs __getitem__ or __iter__, and {type(dataset).__name__} has neither"
        )
    is_frame = type(dataset).__name__ == "DataFrame" and type(dataset).__module__.startswith("pandas")
    if is_frame and sampler is None and batch_sampler is None and 0 not in dataset.columns:
        raise DTypeError(
            "DataLoader: indexing a DataFrame gives columns; give bt.from_table(frame) for its rows"
        )
    if (
        type(dataset) is dict
        and sampler is None
        and batch_sampler is None
        and all(isinstance(key, str) for key in dataset)
    ):
        # No row's number is among its keys, so it can only be meant as fields.
        check_fields(dataset, "DataLoader")
    if sampler is not None and shuffle:
        raise ArgumentError("DataLoader: sampler option is mutually exclusive with shuffle")
    if batch_sampler is not None:
        if batch_size != 1 or shuffle or sampler is not None or drop_last:
            raise ArgumentError(
                "DataLoader: batch_sampler option is mutually exclusive with batch_size, "
                "shuffle, sampler, and drop_last"
            )
    elif batch_size is None:
        if drop_last:
            raise ArgumentError("DataLoader: batch_size=None is mutually exclusive with drop_last")
    elif isinstance(batch_size, bool) or not hasattr(batch_size, "__index__") or batch_size < 1:
        raise ArgumentError(f"DataLoader: batch_size should be a positive integer, but got {batch_size!r}")
    elif not isinstance(drop_last, bool):
        raise ArgumentError(f"DataLoader: drop_last should be a boolean, but got {drop_last!r}")


def check_device(device: Any, framework: str | None) -> None:
    """Checks the device without starting a driver, so that the process may still fork."""
    if device is None:
        return
    if isinstance(device, bool) or not (isinstance(device, str | int) or type(device).__name__ == "device"):
        raise DTypeError(f"DataLoader: device must be a name, a number or a torch.device, not {device!r}")
    if framework == "numpy" and str(device).partition(":")[0] != "cpu":
        raise ArgumentError(f"DataLoader: NumPy arrays cannot be on device {str(device)!r}")


def check_extras(
    batch_transform: Any, generator: Any, framework: Any, uneven: Any, native: Any, on_error: Any
) -> None:
    if not isinstance(on_error, str) or on_error not in ("raise", "skip"):
        raise ArgumentError(f'DataLoader: on_error must be "raise" or "skip", not {on_error!r}')
    if native is not None and not isinstance(native, bool):
        raise ArgumentError(f"DataLoader: native must be True, False or None, not {native!r}")
    if batch_transform is not None and not callable(batch_transform):
        raise DTypeError(
            f"DataLoader: batch_transform must be callable, not {type(batch_transform).__name__}"
        )
    if generator is not None and not is_generator(generator):
        raise DTypeError(f"DataLoader: generator must be torch's or NumPy's, not {type(generator).__name__}")
    _core.check_framework(framework)
    _core.Batching(1, False, 0, 1, uneven)
