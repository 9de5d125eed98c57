"""Between dicts and the instances of users' classes that they can stand for."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._core import present as present


def as_dict(value: Any) -> Any:
    """The dict of a `TensorDataclass` or of a tensorclass, which `present` turns back. None for the rest."""
    method = getattr(type(value), "_as_tagged_dict", None)
    return None if method is None else method(value)


def either_as_dict(value: Any) -> Any:
    """The same, but a `TensorDict` is itself."""
    return value if isinstance(value, _core.TensorDict) else as_dict(value)
