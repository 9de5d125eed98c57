"""Moves a finished batch of any structure to a device."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._base import records
from batchtree._base.devices import is_native
from batchtree._dict import TensorDict
from batchtree._loader.courier import courier_for
from batchtree._trees.fields import Path, mapped


def _is_leaf(value: Any) -> bool:
    return _core.is_array(value) or isinstance(value, _core.Ragged)


def _is_movable(value: Any) -> bool:
    return _is_leaf(value) or callable(getattr(value, "to", None))


def _queued(arrays: Any, device: str) -> Any:
    """Queues the move.

    Unlike `to`, it does not wait for the training step that the current stream is running.
    """
    if (courier := courier_for(device)) is not None:
        arrays = arrays._map(courier.carry)
    return (_core.ship(arrays, device) if is_native(device) else arrays)._move(device)


def _moved_whole(item: Any, device: str) -> Any:
    if isinstance(item, _core.TensorDict):
        return _queued(item, device)
    record = records.as_dict(item)
    return item.to(device) if record is None else records.present(_queued(record, device))


def moved(batch: Any, device: str, context: str = "") -> Any:
    """Moves a batch's arrays together. An object with its own `to`, such as a `PackedSequence`, uses that."""
    names: dict[Path, str] = {}
    arrays: dict[str, Any] = {}

    def note(path: Path, item: Any) -> Any:
        if _is_leaf(item):
            # Errors show this name.
            name = ".".join(map(str, path)) or "0"
            while name in arrays:
                name += "'"
            names[path], arrays[name] = name, item
        return item

    try:
        mapped(batch, _is_movable, note)
        there = _queued(TensorDict(arrays, batch_size=[]), device) if arrays else {}
        return mapped(
            batch,
            _is_movable,
            lambda path, item: there[names[path]] if path in names else _moved_whole(item, device),
        )
    except Exception as error:
        _core.add_context(error, f"{context}moving a batch to {device!r}: ")
        raise
