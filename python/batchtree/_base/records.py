"""Converts between dicts and the instances of users' classes that they can stand for."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._core import present as present

# The adapters add functions here that convert another library's dict to ours, and give None for the rest.
foreign_converters: list[Callable[[Any], Any]] = []
# The adapters add the base classes of those dicts once their libraries have been imported.
foreign_bases: list[type] = []


def from_foreign(value: Any) -> Any:
    """Puts the entries of another library's dict in one of ours. Any other value gives None."""
    return next((tree for convert in foreign_converters if (tree := convert(value)) is not None), None)


def as_dict(value: Any) -> Any:
    """Gives the dict of a `TensorDataclass` or a tensorclass, which `present` turns back, and else None."""
    method = getattr(type(value), "_as_tagged_dict", None)
    return None if method is None else method(value)


def either_as_dict(value: Any) -> Any:
    """Does what `as_dict` does, but also accepts a `TensorDict`, which it returns as it is."""
    return value if isinstance(value, _core.TensorDict) else as_dict(value)


def row_count(dataset: Any) -> int:
    """Counts a dataset's rows. A dataclass may give `len` another meaning, so its dict is asked instead."""
    record = as_dict(dataset)
    return len(dataset if record is None else record)
