"""What `keys()` returns."""

from __future__ import annotations

from collections.abc import Iterable, Set
from typing import Any


def is_key(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, tuple) and bool(value) and all(map(is_key, value)))


def normal_key(key: Any) -> Any:
    """A string, or a flat tuple of at least two."""
    if not isinstance(key, tuple):
        return key
    parts = key_parts(key)
    return parts[0] if len(parts) == 1 else parts


def key_parts(key: Any) -> tuple[Any, ...]:
    return tuple(part for each in key for part in key_parts(each)) if isinstance(key, tuple) else (key,)


class Keys(list[Any]):
    """A list that also compares and combines as a set does, as the keys of a `dict` do."""

    def __contains__(self, key: object) -> bool:
        return super().__contains__(normal_key(key))

    def __eq__(self, other: object) -> bool:
        return set(self) == set(other) if isinstance(other, Keys | Set) else super().__eq__(other)

    def __ne__(self, other: object) -> bool:
        return not self == other

    def __le__(self, other: Iterable[Any]) -> bool:
        return set(self).issubset(other)

    def __ge__(self, other: Iterable[Any]) -> bool:
        return set(self).issuperset(other)

    def __and__(self, other: Iterable[Any]) -> set[Any]:
        return set(self).intersection(other)

    def __or__(self, other: Iterable[Any]) -> set[Any]:
        return set(self).union(other)

    def __xor__(self, other: Iterable[Any]) -> set[Any]:
        return set(self).symmetric_difference(other)

    def __sub__(self, other: Iterable[Any]) -> set[Any]:
        return set(self).difference(other)

    def __rsub__(self, other: Iterable[Any]) -> set[Any]:
        return set(other).difference(self)

    __rand__, __ror__, __rxor__ = __and__, __or__, __xor__

    def isdisjoint(self, other: Iterable[Any]) -> bool:
        return set(self).isdisjoint(other)
