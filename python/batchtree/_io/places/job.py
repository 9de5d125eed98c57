"""What one rank works out for all the machines of a job, through the store of `torch.distributed`."""

from __future__ import annotations

import hashlib
import os
import sys
import time
from collections.abc import Callable, Sequence
from typing import Any, TypeVar

from batchtree._base.ranks import process_group

Item = TypeVar("Item")

# The store takes no value of over 8 MiB.
_PART_BYTES = 4 << 20
# A rank that began the work may have been killed, and the store outlives a restart.
_PATIENCE_SECONDS = 120
_shares_a_connection = False


def _note_fork() -> None:
    global _shares_a_connection
    _shares_a_connection = process_group() is not None


os.register_at_fork(after_in_child=_note_fork)


def _store() -> Any:
    if _shares_a_connection or (process_group() or (0, 1))[1] == 1:
        return None
    return sys.modules["torch.distributed"].distributed_c10d._get_default_store()


def from_own_share(items: Sequence[Item]) -> list[Item]:
    """Rotates the items, so that each rank begins where no other does."""
    rank, ranks = process_group() or (0, 1)
    first = len(items) * rank // ranks
    return [*items[first:], *items[:first]]


def once_in_the_job(key: object, work_out: Callable[[], bytes]) -> bytes:
    """The first rank to ask does the work. No rank has to ask, so this is not a collective call."""
    name = f"batchtree/{hashlib.sha256(ascii(key).encode()).hexdigest()}"
    if (store := _store()) is None:
        return work_out()
    if store.add(f"{name}/askers", 1) > 1:
        given = _awaited(store, name)
        return work_out() if given is None else given
    parts = -1
    try:
        content = work_out()
        starts = range(0, len(content), _PART_BYTES)
        for number, start in enumerate(starts):
            store.set(f"{name}/{number}", content[start : start + _PART_BYTES])
        parts = len(starts)
        return content
    finally:
        store.set(f"{name}/parts", str(parts))


def _awaited(store: Any, name: str) -> bytes | None:
    """Waits for another rank's result.

    It gives None if that rank failed, so that each meets the fault itself.
    """
    # The store's own way to wait would block this rank's other threads, whose results others wait for.
    began = time.monotonic()
    while not store.check([f"{name}/parts"]):
        if (waited := time.monotonic() - began) > _PATIENCE_SECONDS:
            return None
        time.sleep(min(0.005 + waited / 20, 1))
    parts = int(store.get(f"{name}/parts"))
    return None if parts < 0 else b"".join(store.get(f"{name}/{number}") for number in range(parts))
