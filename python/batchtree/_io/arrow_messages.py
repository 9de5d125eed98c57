"""Finds the messages of an Arrow stream from their headers. pyarrow would read them whole."""

from __future__ import annotations

import struct
from collections.abc import Callable, Iterator, Sequence
from typing import NamedTuple

SCHEMA, DICTIONARY, BATCH = 1, 2, 3
# Most headers come with the first read.
_HEAD_BYTES = 512


class Message(NamedTuple):
    kind: int
    start: int
    end: int
    rows: int = 0
    is_compressed: bool = False
    # These are the numbers of the arrays that have nulls, counted depth first.
    with_nulls: Sequence[int] = ()
    # A dictionary's message says which one it is, and whether it adds to that one.
    dictionary: int = 0
    is_delta: bool = False


class _Table:
    """One of FlatBuffers' tables, whose fields are numbered."""

    def __init__(self, data: bytes, pointer: int) -> None:
        self._data = data
        self._start = pointer + self._read("<I", pointer)
        self._fields = self._start - self._read("<i", self._start)

    def _read(self, layout: str, at: int) -> int:
        if not 0 <= at <= len(self._data) - struct.calcsize(layout):
            raise ValueError("a message's header is damaged")
        value: int = struct.unpack_from(layout, self._data, at)[0]
        return value

    def offset(self, field: int) -> int:
        """Gives the field's offset in the table, or 0 if it is absent."""
        entry = 4 + 2 * field
        return self._read("<H", self._fields + entry) if entry < self._read("<H", self._fields) else 0

    def number(self, field: int, layout: str) -> int:
        return self._read(layout, self._start + offset) if (offset := self.offset(field)) else 0

    def second_of_pairs(self, field: int) -> list[int]:
        """Reads the second number of each pair in a vector of pairs of int64."""
        if not self.offset(field):
            return []
        vector = self._start + self.offset(field) + self.number(field, "<I")
        return [self._read("<q", vector + 12 + 16 * i) for i in range(self._read("<I", vector))]

    def table(self, field: int) -> _Table:
        return _Table(self._data, self._start + self.offset(field))


def messages(peek: Callable[[int, int], bytes], size: int) -> Iterator[Message]:
    """Raises `ValueError` with the cause. pyarrow checks the messages themselves when it reads them."""
    start = 0
    while start < size:
        head = peek(start, min(start + _HEAD_BYTES, size))
        if len(head) < 8:
            raise ValueError("it is cut short")
        marker, length = struct.unpack_from("<II", head)
        if marker != 0xFFFFFFFF:
            raise ValueError(f"there is no message of an Arrow stream at byte {start}")
        if length == 0:
            return
        body = start + 8 + length
        if body > size:
            raise ValueError("it is cut short")
        message = _Table(head[8:] if 8 + length <= len(head) else peek(start + 8, body), 0)
        kind, end = message.number(1, "B"), body + message.number(3, "<Q")
        if end > size:
            raise ValueError("it is cut short")
        if (kind == SCHEMA) != (start == 0) or kind not in (SCHEMA, DICTIONARY, BATCH):
            raise ValueError(f"the message at byte {start} is no part of a table")
        header = message.table(2)
        if kind == BATCH:
            with_nulls = [array for array, count in enumerate(header.second_of_pairs(1)) if count]
            if (rows := header.number(0, "<Q")) >= 2**48:
                raise ValueError(f"the message at byte {start} has {rows} rows")
            yield Message(kind, start, end, rows, header.offset(3) > 0, with_nulls)
        elif kind == DICTIONARY:
            yield Message(
                kind, start, end, dictionary=header.number(0, "<q"), is_delta=header.number(2, "B") > 0
            )
        else:
            yield Message(kind, start, end)
        start = end
