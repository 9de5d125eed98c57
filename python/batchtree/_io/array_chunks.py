"""Groups of arrays, as HDF5 and Zarr have them, as a dataset of the rows along their first axes."""

from __future__ import annotations

import abc
import collections
import contextlib
import fnmatch
import functools
import json
import math
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._dict.encoding import MAX_NESTING
from batchtree._io.chunks import Chunk, Chunks, Options, as_wanted
from batchtree._io.picking import Path, Picking
from batchtree._io.places import File, Folder

_EPISODE = ("episode",)
# This is the field of a source that is one array.
_LONE = ("data",)
# A row whose size varies is taken to have this many bytes.
_VARYING_BYTES = 256


class Stored(NamedTuple):
    """An array, as far as its metadata tells."""

    path: Path
    shape: tuple[int, ...]
    dtype: np.dtype[Any]
    rows_together: int = 1
    """How many rows must be decoded to get any of them."""
    offset: int | None = None
    """Where its bytes are in the file, if they are there as NumPy would have them."""
    content: Any = None
    """The content of rows whose size varies: "text", "bytes", or the dtype of their items."""
    fault: str | None = None
    """Why it cannot be read, which matters only if it is wanted."""

    @property
    def row_bytes(self) -> int:
        return math.prod(self.shape[1:]) * (
            _VARYING_BYTES if self.dtype.kind in "OT" else self.dtype.itemsize
        )


class Unreadable(NamedTuple):
    """Stands for an array or a group that cannot be read."""

    cause: str

    def at(self, path: Path) -> Stored:
        return Stored(path, (0,), np.dtype(np.uint8), fault=self.cause)


class _Group(NamedTuple):
    """Arrays whose rows belong together: those of an episode, or else of a file."""

    number: int
    source: int
    name: str
    arrays: dict[Path, Stored]


class ArrayChunks(Chunks):
    """A subclass says how its library opens a source, and shows its groups and arrays."""

    takes = ("columns", "episodes")

    def __init__(self, sources: Sequence[File | Folder], options: Options) -> None:
        self.sources, self._options = sources, options
        self._groups: list[_Group] = []
        self._is_lone = False
        for number in range(len(sources)):
            with self._reading(number) as root:
                self._add_groups(number, root)
        paths = dict.fromkeys(path for group in self._groups for path in group.arrays)
        if options.episodes is not None and any(path[0] == _EPISODE[0] for path in paths):
            raise _core.ArgumentError(
                f"episodes= adds a field 'episode', which {sources[0].name!r} has already"
            )
        has_episodes = options.episodes is not None
        self._picking = Picking(options.columns, [*paths, _EPISODE] if has_episodes else paths)
        self._paths = [path for path in self._picking.paths if path in paths]
        if has_episodes:
            self._picking.fields.setdefault(_EPISODE, _EPISODE)
        if not self._paths:
            raise _core.FileFormatError(f"cannot load {self._groups[0].name}: it has no arrays with rows")
        for group in self._groups:
            self._check_readable(group)
        for group in self._groups:
            self._check_like_first(group)

    @abc.abstractmethod
    def opened(self, source: int) -> contextlib.AbstractContextManager[Any]:
        """Opens a source and gives its root, which is indexed by a path with slashes."""

    @abc.abstractmethod
    def children(self, node: Any) -> Mapping[str, Any] | None:
        """Gives a group's members by name, or None for an array."""

    @abc.abstractmethod
    def described(self, array: Any, path: Path) -> Stored | None:
        """Describes an array, or gives None for what has no rows, such as a single number."""

    def mapped(self, source: int) -> Any:
        """Maps the bytes of a local file."""
        return None

    @contextlib.contextmanager
    def _reading(self, source: int) -> Iterator[Any]:
        place = self.sources[source]
        try:
            with self.opened(source) as root:
                yield root
        except (MemoryError, ImportError, Warning, _core.Error):
            raise
        except Exception as error:
            # Both libraries, and their codecs, raise every kind of error for a damaged file.
            if getattr(error, "errno", None) is not None:
                raise
            if isinstance(place, File):
                place.check()
            raise _core.FileFormatError(f"cannot load {place.name!r}: {error}") from error

    def _add_groups(self, source: int, root: Any) -> None:
        name, pattern = self.sources[source].name, self._options.episodes
        if source == 0:
            self.metadata = {key: _as_text(value) for key, value in root.attrs.items()}
        if self.children(root) is None and pattern is None:
            self._is_lone, lone = True, self.described(root, ())
            self._groups.append(_Group(source, source, repr(name), {} if lone is None else {_LONE: lone}))
            return
        found = list(self._matches(root, (), [part for part in (pattern or "").split("/") if part]))
        if not found:
            known = ", ".join(map(repr, list(self.children(root) or ())[:10]))
            raise _core.MissingKeyError(f"episodes: no group of {name!r} matches {pattern!r}; it has {known}")
        for path, group in found:
            arrays = {stored.path[len(path) :]: stored for stored in self._arrays(group, path, ())}
            label = f"{name!r}, group {'/'.join(path)!r}" if path else repr(name)
            self._groups.append(_Group(len(self._groups), source, label, arrays))

    def _matches(self, node: Any, path: Path, pattern: list[str]) -> Iterator[tuple[Path, Any]]:
        if isinstance(node, Unreadable):
            raise ValueError(f"{'/'.join(path)!r} {node.cause}")
        if (children := self.children(node)) is None:
            return
        if not pattern:
            yield path, node
            return
        for name in sorted(
            (name for name in children if fnmatch.fnmatchcase(name, pattern[0])), key=by_number
        ):
            yield from self._matches(children[name], (*path, name), pattern[1:])

    def _arrays(self, node: Any, path: Path, above: tuple[Any, ...]) -> Iterator[Stored]:
        if isinstance(node, Unreadable):
            yield node.at(path)
        elif (children := self.children(node)) is None:
            if (stored := self.described(node, path)) is not None:
                yield stored
        elif len(above) >= MAX_NESTING:
            raise ValueError(f"its groups nest more than {MAX_NESTING} deep")
        elif node not in above:
            for name in sorted(children):
                yield from self._arrays(children[name], (*path, name), (*above, node))

    def _check_readable(self, group: _Group) -> None:
        faults = {path: stored.fault for path, stored in group.arrays.items() if stored.fault}
        for path, fault in faults.items():
            if any(each[: len(path)] == path for each in self._paths):
                others = [each for each in self._paths if all(each[: len(bad)] != bad for bad in faults)]
                raise _core.FileFormatError(f"{group.name}: {'/'.join(path)!r} {fault}; {_advice(others)}")

    def _check_like_first(self, group: _Group) -> None:
        first = self._groups[0]
        for path in self._paths:
            if path not in group.arrays:
                others = [each for each in self._paths if all(each in other.arrays for other in self._groups)]
                raise _core.KeyMismatchError(f"{group.name} has no {'/'.join(path)!r}; {_advice(others)}")
            wanted, given = (_row_type(each.arrays[path]) for each in (first, group))
            if given != wanted:
                raise _core.ShapeError(
                    f"{group.name} has rows of {given} in {'/'.join(path)!r}, and {first.name} of {wanted}; "
                    + _advice([each for each in self._paths if each != path])
                )

    def _length_of(self, group: _Group) -> int:
        lengths = {path: group.arrays[path].shape[0] for path in self._paths}
        (usual, _), *others = collections.Counter(lengths.values()).most_common()
        if not others:
            return usual
        alike = [path for path in lengths if lengths[path] == usual]
        odd = next(path for path in lengths if lengths[path] != usual)
        advice = _advice(alike)
        if self._options.episodes is None and (pattern := _numbered_groups(self._paths)):
            advice = f"to join groups of the same keys, give episodes={pattern!r}"
        raise _core.LengthError(
            f"{group.name} has {usual} rows in {'/'.join(alike[0])!r} but {lengths[odd]} in "
            f"{'/'.join(odd)!r}; {advice}"
        )

    @functools.cached_property
    def _listing(self) -> list[tuple[_Group, int, Chunk]]:
        """Lists each chunk after its group and its first row."""
        lengths = [self._length_of(group) for group in self._groups]
        row_bytes = max(sum(self._groups[0].arrays[path].row_bytes for path in self._paths), 1)
        wanted = self._options.chunk_bytes(sum(lengths) * row_bytes)
        kept = {source for source in self._picking.fields.values() if not isinstance(source, list)}
        listing = []
        for group, length in zip(self._groups, lengths, strict=True):
            arrays = [group.arrays[path] for path in self._paths]
            step = _rows_in_chunk(arrays, row_bytes, wanted, self._options.cache_bytes)
            mapped = 0
            if self.sources[group.source].path is not None:
                mapped = sum(
                    group.arrays[path].row_bytes
                    for path in kept & set(self._paths)
                    if _maps(group.arrays[path])
                )
            for first in range(0, length, step):
                rows = min(step, length - first)
                listing.append((group, first, Chunk(rows, rows * row_bytes, rows * mapped)))
        return listing

    @property
    def chunks(self) -> list[Chunk]:
        return [chunk for _, _, chunk in self._listing]

    def name(self, number: int) -> str:
        group, first, _ = self._listing[number]
        return f"{group.name}, from row {first}"

    def read(self, number: int) -> TensorDict:
        return self.field(number, ())

    def field(self, number: int, key: Any) -> TensorDict:
        group, first, chunk = self._listing[number]
        return self._rows(
            group, slice(first, first + chunk.rows), [chunk.rows], (key,) if isinstance(key, str) else key
        )

    def no_rows(self) -> TensorDict:
        return self._rows(self._groups[0], slice(0, 0), [0], ())

    def fields_apart(self) -> Iterator[tuple[Path, tuple[int, ...], Any]]:
        """Yields each array's key and shape, and its field without rows or the reason why it has none."""
        for path in self._paths:
            stored = self._groups[0].arrays[path]
            shape = (sum(group.arrays[path].shape[0] for group in self._groups), *stored.shape[1:])
            try:
                yield path, shape, _as_field(np.empty((0, *shape[1:]), stored.dtype), stored.content)
            except _core.DTypeError as error:
                yield path, shape, error

    def whole(self, dict_type: type[TensorDict], framework: str | None, *, maps: bool) -> Any:
        if len(self._groups) > 1 or self._options.episodes is not None:
            rows = super().whole(dict_type, framework, maps=maps)
        else:
            # Unlike a dataset's, the arrays of one file need not be of one length.
            lengths = {self._groups[0].arrays[path].shape[0] for path in self._paths}
            read = self._rows(self._groups[0], slice(None), list(lengths) if len(lengths) == 1 else [], ())
            rows = as_wanted(read if maps else read.clone(), dict_type, framework)
        return rows[_LONE] if self._is_lone and self._options.columns is None else rows

    def _rows(self, group: _Group, rows: slice, batch_size: list[int], under: Path) -> TensorDict:
        with contextlib.ExitStack() as stack:
            root = functools.cache(lambda: stack.enter_context(self._reading(group.source)))

            def read(path: Path) -> Any:
                if path not in group.arrays:
                    return np.full(batch_size, group.number, np.int64)
                stored = group.arrays[path]
                try:
                    return _as_field(self._values(group.source, stored, rows, root), stored.content)
                except _core.DTypeError as error:
                    advice = _advice([each for each in self._paths if each != path])
                    raise _core.DTypeError(f"{group.name}: {'/'.join(path)!r} {error}; {advice}") from None

            return self._picking.apply(read, batch_size, under)

    def _values(self, source: int, stored: Stored, rows: slice, root: Callable[[], Any]) -> Any:
        start, stop, _ = rows.indices(stored.shape[0])
        shape, place = (stop - start, *stored.shape[1:]), self.sources[source]
        if start == stop:
            return np.empty(shape, stored.dtype)
        if stored.offset is None or not isinstance(place, File):
            return (root()["/".join(stored.path)] if stored.path else root())[start:stop]
        start, stop = (stored.offset + row * stored.row_bytes for row in (start, stop))
        if stop > place.size:
            raise _core.FileFormatError(f"cannot load {place.name!r}: it is cut short")
        content = place.read(start, stop) if place.path is None else self.mapped(source)[start:stop]
        return content.view(stored.dtype).reshape(shape)


def _rows_in_chunk(arrays: list[Stored], row_bytes: int, wanted: int, cache_bytes: int | None) -> int:
    """Chooses a multiple of the widest array's block of rows, so large that the others waste little."""
    widest = max(arrays, key=lambda stored: stored.row_bytes)
    together = [min(stored.rows_together, stored.shape[0]) for stored in arrays]
    wasted = sum(
        rows * stored.row_bytes
        for stored, rows in zip(arrays, together, strict=True)
        if widest.rows_together % max(stored.rows_together, 1)
    )
    rows = max(max(wanted, wasted) // row_bytes // widest.rows_together, 1) * widest.rows_together
    # Decoding a block several times is slow, but holding one that outgrows the cache could be fatal.
    most = max((cache_bytes or _core.cache_bytes) // 3, wanted) // row_bytes
    return max(min(rows, most), 1)


def _maps(stored: Stored) -> bool:
    is_plain = stored.dtype.kind in "biufc" and stored.dtype.isnative
    return is_plain and stored.offset is not None and stored.offset % stored.dtype.alignment == 0


def _row_type(stored: Stored) -> str:
    name = stored.dtype.newbyteorder("=") if stored.content is None else f"{stored.content} of any length"
    return f"{name} {list(stored.shape[1:])}"


def _as_field(values: Any, content: Any) -> Any:
    if values.dtype.names is not None:
        return {name: _as_field(values[name], content_of(values.dtype[name])) for name in values.dtype.names}
    if content is None and values.dtype.kind in "biufcMm" and values.dtype.char not in "gG":
        return np.require(values, values.dtype.newbyteorder("="), "A")
    if content is None or values.ndim != 1:
        what = values.dtype if content is None else f"{content} along several axes"
        raise _core.DTypeError(f"holds {what}, which no field can")
    if isinstance(content, np.dtype):
        items = np.concatenate([np.empty(0, content), *values]).astype(content.newbyteorder("="), copy=False)
        return _core.Ragged.from_offsets(items, np.cumsum([0, *map(len, values)]))
    rows = [row.encode() if isinstance(row, str) else bytes(row) for row in values.tolist()]
    joined = np.frombuffer(bytearray().join(rows), np.uint8)
    return _core.Ragged.from_offsets(joined, np.cumsum([0, *map(len, rows)]), content=content)


def content_of(dtype: np.dtype[Any]) -> Any:
    """Finds a dtype's `Stored.content`. h5py notes in a dtype what its objects are."""
    notes: Mapping[str, Any] = dtype.base.metadata or {}
    if dtype.base.kind in "UT" or notes.get("vlen") is str or notes.get("h5py_encoding") == "utf-8":
        return "text"
    if dtype.base.kind == "S" or notes.get("vlen") is bytes:
        return "bytes"
    return np.dtype(notes["vlen"]) if "vlen" in notes and np.dtype(notes["vlen"]).kind in "biufc" else None


def _numbered_groups(paths: list[Path]) -> str | None:
    """Suggests a pattern for the most groups whose names differ only in a number at their end."""
    groups = {"/".join(path[:depth]) for path in paths for depth in range(1, len(path))}
    stems = collections.Counter(group.rstrip("0123456789") for group in sorted(groups) if group[-1].isdigit())
    return next((f"{stem}*" for stem, count in stems.most_common(1) if count > 1), None)


def _advice(paths: list[Path]) -> str:
    names = ["/".join(path) for path in paths]
    return f"choose among them with columns={names[:12]}" if names else "no array is left without it"


def by_number(name: str) -> list[Any]:
    """Gives a key for sorting under which demo_2 comes before demo_10."""
    return [(len(part), part) if i % 2 else part for i, part in enumerate(re.split("0*([0-9]+)", name))]


def _as_text(value: Any) -> str:
    if isinstance(value, str | bytes):
        return value if isinstance(value, str) else value.decode(errors="replace")
    return json.dumps(value, default=lambda each: each.tolist() if hasattr(each, "tolist") else str(each))
