"""The fields of a batch that Python has put together, whatever its structure."""

from __future__ import annotations

import contextlib
import copy
import dataclasses
import zlib
from collections.abc import Callable, Iterator, Mapping, MutableMapping
from typing import Any

from batchtree import _core
from batchtree._arrays.samples import checked_names, sample_type
from batchtree._base import records

Path = tuple[Any, ...]


def _entries(value: Any) -> Any:
    """Gives a container's items by name or by position, or None for anything else."""
    if isinstance(value, Mapping):
        return value
    if (record := records.as_dict(value)) is not None:
        return record
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    if isinstance(value, list | tuple):
        return dict(zip(getattr(value, "_fields", range(len(value))), value, strict=True))
    return None


def field_paths(batch: Any, path: Path = ()) -> Iterator[Path]:
    """Yields each field's path. Below the top a list is one field, since it may hold an item for each row."""
    entries = None if path and isinstance(batch, list | tuple) else _entries(batch)
    if entries is None:
        yield path
        return
    for key, value in entries.items():
        yield from field_paths(value, (*path, key))


def find_field(batch: Any, field: Any) -> tuple[Path, int]:
    """Finds a field's path from its name, nested key or position, and the number that keys its draws."""
    paths = list(field_paths(batch))
    path = field if isinstance(field, tuple) else (field,)
    if not isinstance(field, int):
        if path in paths:
            return path, paths.index(path)
        with contextlib.suppress(_core.MissingKeyError):
            # The path may lead into a list below the top, which counts as one field.
            if not any(known[: len(path)] == path for known in paths):
                value_at(batch, path)
                return path, len(paths) + zlib.crc32(repr(path).encode()) // 2
    number = _core.find_field(list(map(spelled, paths)), field if isinstance(field, int) else spelled(path))
    return paths[number], number


def spelled(path: Path) -> tuple[str, ...]:
    """Gives the path as the engine's key, which has only strings."""
    return tuple(map(str, path or (0,)))


def path_name(path: Path) -> str:
    """Spells the path as the engine's messages spell a key."""
    parts = ", ".join(f'"{part}"' for part in spelled(path))
    return parts if len(path) < 2 else f"({parts})"


def value_at(batch: Any, path: Path) -> Any:
    for key in path:
        entries = _entries(batch)
        if entries is None or key not in entries:
            raise _core.MissingKeyError(f"there is no field {path_name(path)}")
        batch = entries[key]
    return batch


def replaced(batch: Any, path: Path, value: Any) -> Any:
    """Copies the containers along `path`, with `value` at its end."""
    if not path:
        return value
    return _with_entries(batch, {path[0]: replaced(_entries(batch)[path[0]], path[1:], value)})


def with_mask(batch: Any, key: Any, mask: Any) -> Any:
    """Adds the mask to a copy of `batch` as its last field."""
    path = key if isinstance(key, tuple) else (key,)
    entries = _entries(batch)
    if entries is not None and path[0] in entries and len(path) == 1:
        raise _core.ArgumentError(f"PadSequence: the mask's key {path_name(path)} is taken")
    if isinstance(batch, tuple) and hasattr(batch, "_fields"):
        return tuple.__new__(with_masks(type(batch), [key]), (*batch, mask))
    if entries is None or isinstance(batch, list | tuple):
        return [batch, mask] if entries is None else [*batch, mask]
    if not isinstance(batch, Mapping):
        raise _core.DTypeError(f"PadSequence: a {type(batch).__name__} has no place for a mask")
    if len(path) > 1 and not isinstance(batch, _core.TensorDict):
        key, mask = path[0], with_mask(entries.get(path[0], {}), path[1:], mask)
    return _with_entries(batch, {key if len(path) > 1 else path[0]: mask})


def with_masks(sample: Any, keys: list[Any]) -> type[tuple[Any, ...]]:
    """Gives the namedtuple class with the fields of `sample` and then those of masks."""
    try:
        return sample_type(checked_names((*sample._fields, *keys)))
    except _core.ArgumentError:
        raise _core.ArgumentError(
            f"PadSequence: the batch is a namedtuple, so a mask needs a plain name, not {keys!r}"
        ) from None


def _with_entries(container: Any, changes: dict[Any, Any]) -> Any:
    if (record := records.as_dict(container)) is not None:
        return records.present(_with_entries(record, changes))
    if isinstance(container, tuple):
        return getattr(container, "_make", type(container))((_entries(container) | changes).values())
    if isinstance(container, Mapping) and not isinstance(container, MutableMapping):
        return {**container, **changes}
    result: Any = container.copy() if isinstance(container, _core.TensorDict) else copy.copy(container)
    for key, value in changes.items():
        if isinstance(result, list | MutableMapping):
            result[key] = value
        else:
            # A frozen dataclass refuses plain assignment.
            object.__setattr__(result, key, value)
    return result


def mapped(
    value: Any, is_item: Callable[[Any], bool], change: Callable[[Path, Any], Any], path: Path = ()
) -> Any:
    """Applies `change` to the items in the containers of `value`.

    What does not change stays the same object.
    """
    if is_item(value):
        return change(path, value)
    entries = _entries(value)
    if entries is None:
        return value
    changes = {
        key: new
        for key, old in entries.items()
        if (new := mapped(old, is_item, change, (*path, key))) is not old
    }
    return _with_entries(value, changes) if changes else value


def converted(value: Any, framework: str) -> Any:
    """Converts every array in `value` to `framework`. What needs no change stays the same object."""
    if _core.is_array(value) or isinstance(value, _core.Ragged):
        return _core.convert(value, framework)
    if isinstance(value, _core.TensorDict):
        return value if _core.framework_of(value) == framework else _core.converted_dict(value, framework)
    if (record := records.as_dict(value)) is not None:
        return value if (changed := converted(record, framework)) is record else records.present(changed)
    entries = _entries(value)
    if entries is None:
        return value
    changes = {key: new for key, old in entries.items() if (new := converted(old, framework)) is not old}
    return _with_entries(value, changes) if changes else value
