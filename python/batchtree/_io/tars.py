"""WebDataset's tars. The engine indexes and reads them, and this fetches what it asks for."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, cast

from batchtree import _core
from batchtree._base.warning import warn_user
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._io.chunks import Chunk, Chunks, Options
from batchtree._io.places import File, map_concurrently
from batchtree._io.places.job import from_own_share

# A smaller local tar is indexed faster than its index is found.
_KEPT_FROM_BYTES = 16 << 20


class TarChunks(Chunks):
    """Local tars are mapped. The others are read in pieces, or whole if they are gzipped."""

    kind = "tar"

    def __init__(self, files: Sequence[File], options: Options) -> None:
        self.files = files
        columns = _column_names(options.columns)
        is_local = all(file.path for file in files)
        in_turn = from_own_share(files)
        found = dict(zip(in_turn, map_concurrently(_index_of, in_turn, 8 if is_local else 32), strict=True))
        indices = [found[file] for file in files]
        # Each piece costs two requests, so a small dataset is cut into fewer than other formats are.
        piece_bytes = options.chunk_bytes(4 * sum(file.size for file in files))
        self._tars = _core.Tars.open([file.name for file in files], indices, columns, piece_bytes)
        self._pieces: list[tuple[int, int, int, int, bool]] = self._tars.pieces()
        self._is_mapped = is_local and not any(is_gzipped for *_, is_gzipped in self._pieces)

    @property
    def chunks(self) -> list[Chunk]:
        return [Chunk(rows, end - start) for _, rows, start, end, _ in self._pieces]

    def view(self, framework: str | None) -> _core.DataView | None:
        if not self._is_mapped:
            return None
        view = self._tars.mapped([str(file.path) for file in self.files], framework)
        for file in self.files:
            file.check()
        return view

    def read(self, number: int) -> TensorDict:
        tar, _, start, end, is_gzipped = self._pieces[number]
        content = self.files[tar].read() if is_gzipped else self.files[tar].read(start, end)
        return cast(TensorDict, self._tars.read(number, content, TensorDict))

    def no_rows(self) -> TensorDict:
        return cast(TensorDict, self._tars.no_rows(TensorDict))

    def name(self, number: int) -> str:
        tar, _, start, end, _ = self._pieces[number]
        return f"{self.files[tar].name!r}, bytes {start} to {end}"

    def warn(self) -> None:
        for warning in self._tars.warnings():
            warn_user(warning)


def _column_names(columns: Any) -> list[str]:
    if columns is None:
        return []
    names = [columns] if isinstance(columns, str) else columns
    if not isinstance(names, list | tuple) or not all(isinstance(name, str) for name in names):
        raise _core.DTypeError(
            f"columns: expected a list of extensions for tars but got {described(columns)}"
        )
    if not names:
        raise _core.ArgumentError("columns: the list is empty")
    return list(names)


def _index_of(file: File) -> bytes:
    def work_out() -> bytes:
        is_distant = file.path is None and file.has_ranges()
        index = _core.index_distant_tar(file.name, file.size, file.peek) if is_distant else None
        if index is None:
            # What is fetched for this stays in the cache, and serves the pieces too.
            with file.local() as path:
                index = _core.index_tar(file.name, path)
        file.check()
        return cast(bytes, index)

    if file.path and file.size < _KEPT_FROM_BYTES:
        return work_out()
    return file.note(f"tar index {_core.tar_index_version}", work_out)
