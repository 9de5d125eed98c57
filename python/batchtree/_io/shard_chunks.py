"""Our own shards as chunks, for several folders at once or for some of their fields."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict
from batchtree._io.chunks import Chunk, Chunks, Options
from batchtree._io.picking import picked
from batchtree._io.places import Folder
from batchtree._trees.summary import summarize


class ShardChunks(Chunks):
    kind = "dataset"
    takes = ("columns", "verify")

    def __init__(self, folders: Sequence[Folder], options: Options) -> None:
        self._columns = options.columns
        self._shards: list[tuple[str, Any]] = []
        for folder in folders:
            assert folder.path is not None
            dataset, _ = _core.open_shards(folder.path, "private_map", options.verify, "numpy")
            self.metadata = self.metadata or dataset.metadata()
            for number in range(dataset.shard_count()):
                self._shards.append((f"{folder.name!r}, shard {number}", dataset.shard(number, TensorDict)))

    @property
    def chunks(self) -> list[Chunk]:
        sizes = [(len(rows), summarize(rows)["bytes"]) for _, rows in self._shards]
        return [Chunk(rows, nbytes, nbytes) for rows, nbytes in sizes]

    def read(self, number: int) -> TensorDict:
        return picked(self._shards[number][1], self._columns)

    def no_rows(self) -> TensorDict:
        return picked(self._shards[0][1][:0], self._columns)

    def name(self, number: int) -> str:
        return self._shards[number][0]
