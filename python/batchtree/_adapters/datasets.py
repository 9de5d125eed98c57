"""Lets the loader resume the streams of Hugging Face's `datasets`."""

from __future__ import annotations

import sys
from typing import Any

from batchtree._base.libraries import is_a
from batchtree._loader.registry import after_resuming, state_marks


def _is_stream(value: Any) -> bool:
    return is_a(value, "datasets", "IterableDataset")


def _forget_state(stream: Any) -> None:
    # A stream would otherwise start every later epoch at the state that it was given.
    if _is_stream(stream):
        stream.load_state_dict(None)


def _state_mark(stream: Any) -> Any:
    if not _is_stream(stream):
        return stream
    # A stream's state leaves out the rows in a shuffle's buffer, and each `iter()` replaces the one that it
    # keeps.
    buffered = getattr(sys.modules["datasets.iterable_dataset"], "BufferShuffledExamplesIterable", ())
    stages: list[Any] = [getattr(stream, "_ex_iterable", None)]
    for stage in stages:
        if isinstance(stage, buffered):
            return None
        stages += [stage.ex_iterable] if hasattr(stage, "ex_iterable") else getattr(stage, "ex_iterables", [])
    return getattr(stream, "_state_dict", None) or stream


after_resuming.append(_forget_state)
state_marks.append(_state_mark)
