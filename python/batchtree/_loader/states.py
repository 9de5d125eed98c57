"""A loader's state as a dict that JSON can hold: the engine's part, and a note from its order."""

from __future__ import annotations

import copy
import json
import operator
from collections.abc import Mapping
from typing import Any

from batchtree import _core

Note = dict[str, Any]
_NOTED = (
    "sampler_epoch",
    "sampler_seed",
    "sampler_ranks",
    "own_state",
    "own_state_ranks",
    "generator_state",
    "opening",
)
_ENGINES = ("version", "seed", "epoch", "position", "order", "rows", "fingerprint", "subset", "stints")


def to_dict(state: _core.LoaderState, note: Note) -> dict[str, Any]:
    return dict(json.loads(state.to_json()), **copy.deepcopy(note))


def from_dict(state: Mapping[str, Any]) -> tuple[_core.LoaderState, Note]:
    if not isinstance(state, Mapping) or "version" not in state:
        raise _core.ArgumentError(f"load_state_dict: expected what state_dict() gave but got {state!r:.80}")
    text = json.dumps({key: state[key] for key in _ENGINES if key in state}, default=_as_json)
    note = {key: copy.deepcopy(state[key]) for key in _NOTED if state.get(key) is not None}
    return _core.LoaderState.from_json(text), note


def _as_json(value: Any) -> Any:
    # A checkpoint may have turned the integers into NumPy's or torch's.
    return operator.index(value) if hasattr(value, "__index__") else repr(value)
