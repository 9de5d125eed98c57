"""`columns=` for sources whose fields are a tree of arrays."""

from __future__ import annotations

from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._dict.encoding import MAX_NESTING

Path = tuple[str, ...]


class Picking:
    """The fields to make of the arrays at `paths`. A name is an array's or a group's, as "obs/image"."""

    def __init__(self, columns: Any, paths: Iterable[Path]) -> None:
        self._known = list(paths)
        # A list stands for arrays that are stacked.
        self.fields: dict[Path, Path | list[Path]] = {}
        if columns is None:
            self.fields = {path: path for path in self._known}
        elif isinstance(columns, Mapping):
            self._add((), columns)
        else:
            for name in _names(columns):
                self.fields |= {path: path for path in self._under(name)[1]}
        sources = (each if isinstance(each, list) else [each] for each in self.fields.values())
        self.paths = list(dict.fromkeys(path for each in sources for path in each))

    def apply(self, read: Callable[[Path], Any], batch_size: Sequence[int], under: Path = ()) -> TensorDict:
        """Reads the fields whose keys begin with `under`."""
        rows = TensorDict({}, batch_size)
        for key, source in self.fields.items():
            if key[: len(under)] == under:
                rows[key] = _stacked(source, read) if isinstance(source, list) else read(source)
        return rows

    def _add(self, key: Path, wanted: Any) -> None:
        if len(key) > MAX_NESTING:
            raise _core.ArgumentError(f"columns: a dict may nest at most {MAX_NESTING} deep")
        if isinstance(wanted, Mapping):
            for name, inner in wanted.items():
                if not isinstance(name, str):
                    raise _core.DTypeError(f"columns: expected names as keys but got {described(name)}")
                if not key and isinstance(inner, str) and name == inner:
                    self.fields |= {path: path for path in self._under(name)[1]}
                else:
                    self._add((*key, name), inner)
        elif isinstance(wanted, str):
            depth, paths = self._under(wanted)
            self.fields |= {key + path[depth:]: path for path in paths}
        elif stack := [path for name in _names(wanted) for path in self._under(name)[1]]:
            self.fields[key] = stack
        else:
            raise _core.ArgumentError("columns: a group of columns is empty")

    def _under(self, name: str) -> tuple[int, list[Path]]:
        """Gives the depth of what has the name, and the arrays that it stands for."""
        for parts in ((name,), tuple(name.strip("/").split("/")), tuple(name.split("."))):
            if paths := [path for path in self._known if path[: len(parts)] == parts]:
                return len(parts), paths
        known = ", ".join(repr("/".join(path)) for path in self._known[:20])
        raise _core.MissingKeyError(f"columns: nothing is named {name!r}; the arrays are {known}")


def picked(rows: TensorDict, columns: Any) -> TensorDict:
    if columns is None:
        return rows
    paths = (key if isinstance(key, tuple) else (key,) for key in rows.keys(True, True, is_leaf=_is_field))
    return Picking(columns, paths).apply(rows.get, rows.batch_size)


def _is_field(kind: type) -> bool:
    return not issubclass(kind, _core.TensorDict)


def _names(columns: Any) -> list[str]:
    names = [columns] if isinstance(columns, str) else columns
    if isinstance(names, Iterable) and getattr(names, "ndim", 1) == 1:
        names = list(names)
        if all(isinstance(name, str) for name in names):
            return names
    raise _core.DTypeError(
        f"columns: expected a name, or a list or dict of names, but got {described(columns)}"
    )


def _stacked(paths: list[Path], read: Callable[[Path], Any]) -> Any:
    parts = [read(path) for path in paths]
    for path, part in zip(paths, parts, strict=True):
        if (
            not _core.is_array(part)
            or np.asarray(part).dtype.kind not in "biufc"
            or part.shape != parts[0].shape
        ):
            raise _core.DTypeError(
                f"columns: {'/'.join(path)!r} is not numbers of the shape of {'/'.join(paths[0])!r}"
            )
    return np.stack(parts, 1)
