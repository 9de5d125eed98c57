"""The dict of fields that a step returns, as a tokenizer does."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict


class _StepFields(TensorDict):
    """Carries the fields through the rest of a pass. The loop gets them as a nested dict of its batch."""

    _is_from_step = True


def as_fields(result: Any, rows: int) -> TensorDict:
    """Raises, naming the key, unless each value has an item for each row."""
    if not (isinstance(result, Mapping) or hasattr(result, "batch_size")):
        raise _core.DTypeError(
            f"a step returned {type(result).__name__}; expected an array, a dict or a list"
        )
    return _StepFields(_checked(result, rows), [rows])


def _checked(fields: Any, rows: int) -> dict[str, Any]:
    checked = {}
    for key, value in fields.items():
        if not isinstance(key, str):
            raise _core.DTypeError(f"a step returned a dict with the key {key!r}; expected names")
        if isinstance(value, Mapping):
            checked[key] = _checked(value, rows)
            continue
        shape = (len(value),) if isinstance(value, list | _core.Ragged) else getattr(value, "shape", ())
        if tuple(shape[:1]) != (rows,):
            raise _core.ShapeError(
                f"a step was given {rows} rows but returned {key!r} of shape {list(shape)}; "
                "only batch_transform may change the rows"
            )
        # Lists become a `Ragged` even if they have one length, so that every batch has the same type.
        is_ragged = isinstance(value, list) and all(isinstance(row, list) for row in value)
        checked[key] = _ragged(value) if is_ragged else value
    return checked


def _ragged(rows: list[Any]) -> Any:
    try:
        return _core.Ragged(rows)
    except (_core.DTypeError, _core.ShapeError):
        # The rows hold something other than numbers, such as the tokens as text.
        return rows
