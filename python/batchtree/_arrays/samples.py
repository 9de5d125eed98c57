"""The namedtuples of named datasets."""

from __future__ import annotations

import collections
import functools
import keyword
import unicodedata
from collections.abc import Iterable
from typing import Any

from batchtree._arrays.pickling import compact
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._core import ArgumentError


def checked_names(names: Iterable[str]) -> tuple[str, ...]:
    """Gives `names` as a tuple, and raises unless each can be an attribute of a namedtuple."""
    if isinstance(names, str | bytes | set | frozenset):
        raise ArgumentError(
            f"TensorDataset: names must be a sequence with a name for each tensor, not {names!r}"
        )
    names = tuple(names)
    for name in names:
        if (
            not isinstance(name, str)
            or not name.isidentifier()
            or unicodedata.normalize("NFKC", name) != name
        ):
            raise ArgumentError(f"TensorDataset: the name {name!r} is not a Python identifier")
        if keyword.iskeyword(name):
            raise ArgumentError(f"TensorDataset: the name {name!r} is a Python keyword")
        if name.startswith("_"):
            raise ArgumentError(f"TensorDataset: the name {name!r} starts with an underscore")
    return tuple(map(str, names))


@functools.cache
def sample_type(names: tuple[str, ...]) -> type[tuple[Any, ...]]:
    """Gives the one class for these names. It pickles by the names, so any process can rebuild it."""
    make: Any = collections.namedtuple
    cls = make("Sample", names)
    cls.__reduce__ = lambda sample: (restore_sample, (PICKLE_VERSION, names, tuple(map(compact, sample))))
    cls.__copy__ = lambda sample: cls._make(sample)
    return cls  # type: ignore[no-any-return]


def restore_sample(version: int, *contents: Any) -> tuple[Any, ...]:
    """Rebuilds a pickled sample or batch of a named dataset."""
    check_pickle_version(version, "sample")
    names, values = contents
    return tuple.__new__(sample_type(checked_names(names)), values)
