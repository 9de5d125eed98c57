"""Hugging Face's `datasets`."""

from __future__ import annotations

import sys
from typing import Any

from batchtree._loader.registry import after_resuming


def _forget_state(stream: Any) -> None:
    # A stream would otherwise start every later epoch at the state that it was given.
    stream_type: Any = getattr(sys.modules.get("datasets"), "IterableDataset", ())
    if isinstance(stream, stream_type):
        stream.load_state_dict(None)


after_resuming.append(_forget_state)
