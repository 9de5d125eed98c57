"""What a format must say for its files to be read as a dataset. The engine does the rest."""

from __future__ import annotations

import abc
from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple, TypeVar

from batchtree import _core
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._io.places import File, map_concurrently
from batchtree._trees.joins import cat

Item = TypeVar("Item")


class Options(NamedTuple):
    """What the user asked of the source."""

    columns: Any = None
    fill: Any = None
    codes: Any = None
    episodes: str | None = None
    verify: bool = False
    cache_bytes: int | None = None

    def chunk_bytes(self, total: int) -> int:
        """Chooses a chunk's size, so that many fit the cache and each rank has several."""
        most = 4 << 20 if self.cache_bytes is None else min(4 << 20, self.cache_bytes // 48)
        return max(min(most, total // 256), 1 << 14)


def checked_options(operation: str, columns: Any, fill: Any, codes: Any, episodes: Any) -> Options:
    if episodes is not None and not isinstance(episodes, str):
        raise _core.DTypeError(
            f"{operation}: expected a pattern of groups for episodes but got {described(episodes)}"
        )
    return Options(columns, fill, codes, episodes)


class Chunk(NamedTuple):
    rows: int
    nbytes: int
    """About what the rows take once read. An order depends on it, so it is the same on every machine."""
    mapped_bytes: int = 0
    """The part of those that is mapped from a local file, and so takes no room in the cache."""


class Chunks(abc.ABC):
    """A source's rows as a sequence of chunks."""

    kind: str
    files: Sequence[File] = ()
    # These are the names of the `Options` that the format can follow.
    takes: tuple[str, ...] = ("columns",)
    metadata: Mapping[str, str] = {}
    # This tells a loader's state from one of other files, or of these in another order.
    files_hash = 0

    @property
    @abc.abstractmethod
    def chunks(self) -> Sequence[Chunk]: ...

    @abc.abstractmethod
    def read(self, number: int) -> TensorDict:
        """Reads all the rows of a chunk. Several threads call it at once, and so do forked children."""

    @abc.abstractmethod
    def no_rows(self) -> TensorDict:
        """Gives the fields that every chunk has, with no rows."""

    @abc.abstractmethod
    def name(self, number: int) -> str:
        """What messages call a chunk."""

    @property
    def length(self) -> int:
        return sum(chunk.rows for chunk in self.chunks)

    @property
    def categories(self) -> Mapping[str, Any]:
        return {}

    def view(self, framework: str | None) -> _core.DataView | None:
        """Gives a view of the rows if the engine can read them where they lie, with no cache."""
        return None

    def warn(self) -> None:  # noqa: B027
        """Says what the user should know of the fields, once."""

    def field(self, number: int, key: Any) -> TensorDict:
        """Reads a chunk with only the entry at `key`."""
        rows: TensorDict = self.read(number).select(key)
        return rows

    def whole(self, dict_type: type[TensorDict], framework: str | None, *, maps: bool) -> Any:
        """Reads all the rows for `load`. Unless it `maps`, the result is no view of a file."""
        if (view := self.view(framework)) is not None:
            return _core.gather_rows(view, range(self.length), dict_type, framework)
        return as_wanted(self.joined(self.read, self.no_rows()), dict_type, framework)

    def joined(self, read: Any, none: TensorDict) -> TensorDict:
        """Joins `read(number)` of every chunk in new memory."""
        parts = map_concurrently(read, range(len(self.chunks)), max(_core.get_num_threads(), 4))
        rows: TensorDict = cat([none, *parts])
        return rows

    def native_rows(self, number: int | None) -> Any:
        """Reads a chunk for the engine, which asks for `no_rows` with None."""
        return self.no_rows() if number is None else self.read(number)


def as_wanted(rows: Any, dict_type: type[TensorDict], framework: str | None) -> Any:
    fields = {
        key: as_wanted(field, dict_type, framework) if isinstance(field, _core.TensorDict) else field
        for key, field in rows.items()
    }
    return dict_type(fields, rows.batch_size, framework=framework)


def grouped(items: Iterable[Item], sizes: Iterable[int], most: int) -> Iterator[list[Item]]:
    """Groups neighbours whose sizes come to at most `most`. A larger item is a group by itself."""
    group: list[Item] = []
    total = 0
    for item, size in zip(items, sizes, strict=True):
        if group and total + size > most:
            yield group
            group, total = [], 0
        group.append(item)
        total += size
    if group:
        yield group
