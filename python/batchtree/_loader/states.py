"""A loader's state as a dict that JSON can hold."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree import _core


def to_dict(state: _core.LoaderState) -> dict[str, Any]:
    return {
        "version": state.version,
        "seed": state.seed,
        "epoch": state.epoch,
        "position": state.position,
        "order": state.order,
        "rows": state.rows,
        "fingerprint": f"{state.fingerprint:016x}",
    }


def from_dict(state: Mapping[str, Any]) -> _core.LoaderState:
    expected = to_dict(_core.LoaderState())
    if not isinstance(state, Mapping) or "version" not in state:
        raise _core.ArgumentError(f"load_state_dict: expected what state_dict() gave but got {state!r:.80}")
    if state["version"] != expected["version"]:
        raise _core.FileFormatError(
            f"load_state_dict: the state is of version {state['version']!r}, "
            f"and this release reads version {expected['version']}"
        )
    values: dict[str, Any] = {}
    for key in expected:
        try:
            values[key] = int(state[key], 16) if key == "fingerprint" else state[key]
            _core.LoaderState(**values)
        except (KeyError, TypeError, ValueError):
            raise _core.ArgumentError(
                f"load_state_dict: the state's {key!r} is missing or not valid: {state.get(key)!r:.40}"
            ) from None
    return _core.LoaderState(**values)
