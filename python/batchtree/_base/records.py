"""Between dicts and the instances of users' classes that they can stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._core import present as present

# Each gives one of our dicts for another library's, and None for anything else. The adapters add them.
foreign_converters: list[Callable[[Any], Any]] = []
# The base classes of those dicts, once their libraries have been imported.
foreign_bases: list[type] = []


def from_foreign(value: Any) -> Any:
    """The entries of another library's dict in one of ours, or None if `value` is no such dict."""
    return next((tree for convert in foreign_converters if (tree := convert(value)) is not None), None)


def as_dict(value: Any) -> Any:
    """The dict of a `TensorDataclass` or of a tensorclass, which `present` turns back. None for the rest."""
    method = getattr(type(value), "_as_tagged_dict", None)
    return None if method is None else method(value)


def either_as_dict(value: Any) -> Any:
    """The same, but a `TensorDict` is itself."""
    return value if isinstance(value, _core.TensorDict) else as_dict(value)


def row_count(dataset: Any) -> int:
    """Counts a dataset's rows. A dataclass may give `len` another meaning, so its dict is asked instead."""
    record = as_dict(dataset)
    return len(dataset if record is None else record)
