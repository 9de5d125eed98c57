"""The private members that tensordict and TorchRL expect of a dict.

Those that are called at every step are written here. The rest are tensordict's own, run on a mirror.
"""

from __future__ import annotations

import functools
import inspect
import sys
from collections.abc import Callable
from typing import Any

from batchtree._adapters.tensordict.conversion import their_entry
from batchtree._adapters.tensordict.mirror import mirror_of, store, through_mirror
from batchtree._adapters.tensordict.vmap import VmapProtocol
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._dict import TensorDict

_package: Any = sys.modules["tensordict"]


class _Relay(dict[str, Any]):
    """The entries of a dict of theirs that is filled after it has been stored in one of ours."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._target._set_str(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _read_only(read: Callable[[Any], Any]) -> property:
    """Makes a property that ignores assignment, since tensordict sets flags that ours works out itself."""
    return property(read, lambda _self, _value: None)


class _Protocol(VmapProtocol):
    """The private members that our dict is given, with tensordict's signatures."""

    _batch_size = property(lambda self: self.batch_size)
    _device = property(lambda self: self.device)
    _td_dim_names = property(lambda self: self._maybe_names())
    _is_locked = property(lambda self: self.is_locked)
    _is_shared = _read_only(lambda self: self.is_shared())
    _is_memmap = _read_only(lambda self: self.is_memmap())
    _lock_parents_weakrefs = _read_only(lambda self: [])

    @classmethod
    def _new_unsafe(
        cls: Any,
        source: Any = None,
        batch_size: Any = None,
        device: Any = None,
        names: Any = None,
        **options: Any,
    ) -> Any:
        return cls(source, batch_size, device, names, lock=options.get("lock", False))

    def _has_names(self: Any) -> bool:
        return any(name is not None for name in self.names)

    def _maybe_names(self: Any) -> Any:
        return self.names if self._has_names() else None

    def _get_str(self: Any, key: Any, default: Any, **_options: Any) -> Any:
        value = self.get(key)
        if value is None:
            return self[key] if default is _package.base.NO_DEFAULT else default
        return their_entry(value)

    _get_tuple = _get_str

    def _get_tuple_maybe_non_tensor(self: Any, key: Any, default: Any, **_options: Any) -> Any:
        return self[key] if default is _package.base.NO_DEFAULT or key in self else default

    def _set_str(
        self: Any, key: Any, value: Any, *, inplace: Any = False, ignore_lock: bool = False, **_options: Any
    ) -> Any:
        # Any other value than True or False asks for a write in place only if the entry is there.
        if inplace is True or (inplace is not False and key in self):
            return self.set_(key, value)
        store(self, key, value, ignore_lock)
        if type(value) is _package.TensorDict and not value._tensordict:
            value._tensordict = _Relay(self.get(key))
        return self

    _set_tuple = _set_str

    def _create_nested_str(self: Any, key: str) -> Any:
        return self.create_nested(key).get(key)

    def _get_sub_tensordict(self: Any, idx: Any) -> Any:
        return _package.TensorDict._get_sub_tensordict(self, idx)

    def _fast_apply(self: Any, *arguments: Any, **options: Any) -> Any:
        result = through_mirror("_fast_apply")(self, *arguments, **options)
        if type(result) is not _package.TensorDict or result is options.get("out"):
            return result
        if -1 in result.batch_size:
            # Only tensordict's dict can have a jagged batch dimension.
            return result
        return self._empty(result.batch_size, result.device, result.names).update(result)

    def _memmap_(self: Any, **options: Any) -> Any:
        # An executor's threads would fill the mirror too late for their entries to be copied back.
        return through_mirror("_memmap_")(self, **options | {"executor": None})

    def _propagate_lock(self: Any, *_parents: Any, **_options: Any) -> None:
        self.is_locked = True

    def _propagate_unlock(self: Any) -> list[Any]:
        self.is_locked = False
        return []

    def _check_unlock(self: Any, first_attempt: bool = True) -> None:
        """`_propagate_unlock` has raised already if a parent forbids it."""

    def _custom_listing(self: Any, part: int, nested: bool, leaves: bool, is_leaf: Any, sort: bool) -> Any:
        if not (getattr(is_leaf, "__module__", None) or "").startswith(("tensordict", "torchrl")):
            return TensorDict._custom_listing(self, part, nested, leaves, is_leaf, sort)
        # tensordict's own code is asking, and it stores what it gets without checking its class.
        test = functools.partial(_is_their_leaf, is_leaf)
        items = TensorDict._custom_listing(self, 2, nested, leaves, test, sort)
        if part == 0:
            return [key for key, _ in items]
        return [(key, their_entry(value)) if part == 2 else their_entry(value) for key, value in items]


def _is_their_leaf(is_leaf: Callable[[type], bool], kind: type) -> bool:
    return is_leaf(_package.NonTensorData if issubclass(kind, NonTensorBase) else kind)


def _private_members(cls: type) -> dict[str, Any]:
    names = (name for name in dir(cls) if name.startswith("_") and "__" not in name)
    return {name: inspect.getattr_static(cls, name) for name in names}


def dict_members(dict_type: type) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, member in _private_members(_package.TensorDict).items():
        if hasattr(dict_type, name):
            continue
        if inspect.isfunction(member):
            members[name] = through_mirror(name)
        elif isinstance(member, property):
            members[name] = property(
                functools.partial(lambda name, self: getattr(mirror_of(self), name), name)
            )
        elif member is None or isinstance(member, bool | str):
            members[name] = member
    return members | _private_members(_Protocol)
