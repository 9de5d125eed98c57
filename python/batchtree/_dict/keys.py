"""What `keys()` returns."""

from __future__ import annotations

import functools
from collections import UserList
from collections.abc import Iterable, Iterator, Set
from typing import Any

from batchtree import _core


def is_key(value: object) -> bool:
    return isinstance(value, str) or (isinstance(value, tuple) and bool(value) and all(map(is_key, value)))


def normal_key(key: Any) -> Any:
    """Gives the key as a string, or as a flat tuple of at least two."""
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
        if isinstance(other, Keys | ManyKeys | Set):
            return set(self) == set(other)
        return super().__eq__(other)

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


class ManyKeys(UserList[Any]):
    """The keys of a large level, which `in` looks up. They are listed only for another use.

    It is no `list`, since native code would read one that has yet to be filled as empty.
    """

    def __init__(self, keys: _core.KeptNames | Iterable[Any] = ()) -> None:
        if isinstance(keys, _core.KeptNames):
            self._names = keys
        else:
            self.data = Keys(keys)

    @functools.cached_property
    def data(self) -> Keys:  # type: ignore[override]
        return Keys(self._names.listed())

    def __contains__(self, key: object) -> bool:
        if "data" in vars(self):
            return key in self.data
        name = normal_key(key)
        return isinstance(name, str) and name in self._names

    def __len__(self) -> int:
        return len(self.data if "data" in vars(self) else self._names)

    def __eq__(self, other: object) -> bool:
        return self.data == other

    def __iter__(self) -> Iterator[Any]:
        return iter(self.data)

    def __reduce__(self) -> tuple[Any, ...]:
        return Keys, (list(self),)

    def copy(self) -> Any:
        return self.data.copy()

    __copy__ = copy


for _name in [*map("__{}__".format, "le ge and or xor sub rand ror rxor rsub".split()), "isdisjoint"]:  # noqa: SIM905
    setattr(ManyKeys, _name, getattr(Keys, _name))
