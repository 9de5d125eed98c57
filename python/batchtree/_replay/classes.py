"""Gives a batch the classes that the first step had."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Iterable
from typing import Any

from batchtree import _core
from batchtree._classes.dataclass import TensorDataclass, from_fields
from batchtree._classes.tensorclass import is_tensorclass
from batchtree._replay.steps import field_names
from batchtree._trees.fields import Path, path_name

Classes = dict[Path, type]


def name_of(cls: type) -> str:
    return f"{cls.__module__}:{cls.__qualname__}"


def class_named(name: str) -> type | None:
    """Finds a class only in modules that are imported already, so that a file never picks code to run."""
    module, _, inner = name.partition(":")
    found: Any = sys.modules.get(module)
    for part in inner.split("."):
        found = getattr(found, "__dict__", {}).get(part)
    return found if isinstance(found, type) and field_names(found) is not None else None


def check_offsets(classes: Classes, keys: Iterable[Path]) -> None:
    """A `TensorDataclass` would broadcast its other fields against the axis that the offsets add."""
    for key in keys:
        for path in (key[:length] for length in range(len(key))):
            if issubclass(classes.get(path, object), TensorDataclass):
                raise _core.ShapeError(
                    f"offsets: field {path_name(key)} cannot have more batch axes than the rest of its "
                    f"{classes[path].__name__}; add the steps as dicts, or as a plain dataclass"
                )


def presented(batch: Any, classes: Classes, path: Path = (), *, as_dict: bool = False) -> Any:
    """Gives the level at `path` its class. With `as_dict`, a level without a class becomes a plain dict."""
    cls: Any = classes.get(path)
    if cls is None and not as_dict:
        return _with_inner_classes(batch, classes, path)
    names = field_names(cls) or () if cls else ()
    if cls and (unknown := [name for name in batch.keys() if name not in names]):  # noqa: SIM118
        raise _core.KeyMismatchError(f"{cls.__name__} has no field {unknown[0]!r}")
    if _is_own_tensorclass(cls):
        return cls._from_tensordict(_with_inner_classes(batch, classes, path))
    holds_dicts = cls is None or issubclass(cls, TensorDataclass) or is_tensorclass(cls)
    fields = dict.fromkeys(names) | {
        name: presented(value, classes, (*path, name), as_dict=holds_dicts)
        if isinstance(value, _core.TensorDict)
        else value
        for name, value in batch.items()
    }
    if cls is None:
        return fields
    if issubclass(cls, TensorDataclass):
        return from_fields(cls, fields)
    if is_tensorclass(cls):
        return cls(**fields, batch_size=batch.batch_size, device=batch.device)
    if not dataclasses.is_dataclass(cls):
        return tuple.__new__(cls, fields.values())
    # The dataclass's own `__init__` has already seen each step, and need not take a batch.
    instance = object.__new__(cls)  # type: ignore[arg-type]
    for name, value in fields.items():
        object.__setattr__(instance, name, value)
    return instance


def _is_own_tensorclass(cls: Any) -> bool:
    return hasattr(cls, "_as_tagged_dict") and is_tensorclass(cls)


def _with_inner_classes(batch: Any, classes: Classes, path: Path) -> Any:
    """A TensorDict can hold only our own classes, so the levels of any other stay TensorDicts."""
    for name in {key[len(path)] for key in classes if len(key) > len(path) and key[: len(path)] == path}:
        inner = (*path, name)
        if not isinstance(level := batch.get(name, None), _core.TensorDict):
            continue
        if hasattr(classes.get(inner), "_as_tagged_dict"):
            batch[name] = presented(level, classes, inner)
        else:
            _with_inner_classes(level, classes, inner)
    return batch
