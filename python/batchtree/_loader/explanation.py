"""What `DataLoader.explain` prints."""

from __future__ import annotations

from typing import TYPE_CHECKING, Any

from batchtree import _core
from batchtree._trees.fields import path_name

if TYPE_CHECKING:
    from batchtree._loader.loader import DataLoader


def explanation(loader: DataLoader) -> str:
    own, stream, native, finish = loader._order, loader._stream(), loader._native(), loader._finish
    text = f"order: {own.native().name() if stream is None else f'{_name(stream.units)}, in Python'}"
    text += f", rank {own.rank} of {own.num_replicas} ({own.uneven})\n" if own.shard else "\n"
    if native is not None:
        threads = _core.thread_count(loader._num_threads)
        text += _core.explain_fields(
            native[0], finish.steps(), threads, finish.field_framework, finish.field_device()
        )
    else:
        where = (
            f"in {loader.num_workers} worker processes" if loader.num_workers else "on the iterating thread"
        )
        text += f"samples\n  Python, {where}: {_name(loader.dataset)}, then {_name(loader._collate())}\n"
        for field, steps in finish.steps():
            text += f"field {path_name(field if isinstance(field, tuple) else (field,))}\n"
            text += _core.Pipeline(steps, 0, True, None).explain()
    if finish.batch_transform is not None:
        language = "native" if finish.mixes else "Python"
        text += f"batch_transform\n  {language}, on the iterating thread: {_name(finish.batch_transform)}\n"
    if finish.device is not None and (native is None or finish.batch_transform is not None):
        text += f"the batch is then moved to {finish.device_now()}"
    return text.rstrip()


def _name(value: Any) -> str:
    return str(getattr(value, "__name__", type(value).__name__))
