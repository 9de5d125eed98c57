"""Steps of any structure as the plain, nested dicts that the engine takes."""

from __future__ import annotations

import sys
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base.records import from_foreign
from batchtree._base.wrong_calls import described
from batchtree._classes.dataclass import TensorDataclass, layout_of
from batchtree._classes.tensorclass import is_tensorclass
from batchtree._dict.encoding import MAX_NESTING
from batchtree._trees.fields import Path, path_name

_NUMBERS = (int, float, complex, np.number, np.bool_)


def on_host(value: Any) -> Any:
    """Detaches a torch tensor and moves it to the host, since the buffer keeps no graph and no device."""
    if _core.is_torch_tensor(value) and (value.requires_grad or not value.is_cpu):
        return value.detach().cpu()
    return value


def field_names(cls: Any) -> tuple[str, ...] | None:
    """Gives the field names of a dataclass or a namedtuple, and None for any other class."""
    if hasattr(cls, "__dataclass_fields__"):
        return layout_of(cls)[0]
    return getattr(cls, "_fields", None) if issubclass(cls, tuple) else None


class PlainSteps:
    """The `entries` of one step or of many, and the `classes` that their levels had, by key."""

    def __init__(self, steps: Any) -> None:
        self.classes: dict[Path, type] = {}
        self.has_torch = False
        entries = self._level(steps, (), None)
        if entries is None:
            raise _core.DTypeError(f"expected a dict, a TensorDict or a dataclass but got {described(steps)}")
        self.entries = entries

    def _level(self, value: Any, path: Path, owner: TensorDataclass | None) -> dict[str, Any] | None:
        """Gives the entries of a value that has fields, or None.

        `owner` is the `TensorDataclass` that holds it.
        """
        names = None if type(value) is dict else field_names(type(value))
        if is_tensorclass(value) or (names is not None and from_foreign(value) is not None):
            self.classes[path], items = type(value), value._tensordict.items()
        elif names is not None:
            self.classes[path] = type(value)
            items = [(name, item) for name in names if (item := getattr(value, name, None)) is not None]
            owner = value if isinstance(value, TensorDataclass) else None
        elif isinstance(value, Mapping):
            items = value.items()
        else:
            return None
        if len(path) >= MAX_NESTING:
            raise _core.ArgumentError(f"fields may nest at most {MAX_NESTING} deep")
        entries = {}
        for name, item in items:
            if not isinstance(name, str):
                raise _core.KeyMismatchError(f"expected strings as keys but got {described(name)}")
            entries[name] = self._entry(item, (*path, name), owner)
        return entries

    def _entry(self, value: Any, path: Path, owner: TensorDataclass | None) -> Any:
        if type(value) in (list, tuple) and _are_like_tensors(value):
            value = sys.modules["torch"].stack(value)
        if _core.is_array(value):
            self.has_torch = self.has_torch or _core.is_torch_tensor(value)
            return on_host(value)
        if isinstance(value, _NUMBERS):
            return value if owner is None else _as_field_of(owner, value)
        if isinstance(value, str | bytes | None) or _is_non_tensor(value):
            raise _core.DTypeError(f"field {path_name(path)}: expected numbers but got {described(value)}")
        level = self._level(value, path, owner)
        return value if level is None else level


def _are_like_tensors(items: Any) -> bool:
    return bool(items) and all(_core.is_torch_tensor(item) and item.shape == items[0].shape for item in items)


def _is_non_tensor(value: Any) -> bool:
    theirs = sys.modules.get("tensordict")
    return isinstance(value, NonTensorBase) or (theirs is not None and theirs.is_non_tensor(value))


def _as_field_of(owner: TensorDataclass, number: Any) -> Any:
    """A `TensorDataclass` takes an array's last axis for the field's own, so a batch of numbers needs one."""
    shape = (*owner.shape, 1)
    if type(owner.shape) is tuple:
        return np.full(shape, number)
    return sys.modules["torch"].as_tensor(number).expand(shape)
