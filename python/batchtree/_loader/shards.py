"""Which of several ranks this process is."""

from __future__ import annotations

import operator
import os
from typing import Any

from batchtree._base.ranks import process_group
from batchtree._core import ArgumentError

Shard = tuple[int, int] | bool | None


def checked_shard(shard: Any) -> Shard:
    if shard is None or isinstance(shard, bool):
        return shard
    try:
        rank, world_size = map(operator.index, shard)
    except (TypeError, ValueError):
        rank = world_size = 0
    if not 0 <= rank < world_size <= 2**31:
        raise ArgumentError(
            f"DataLoader: shard must be True, False or (rank, world_size) "
            f"with 0 <= rank < world_size, not {shard!r}"
        )
    return rank, world_size


def rank_and_world(shard: Shard) -> tuple[int, int]:
    if isinstance(shard, tuple):
        return shard
    return (process_group() if shard else None) or (0, 1)


def check_ranks_differ(shard: Shard, *, must_be_told: bool) -> None:
    """Refuses to start a pass in which, by an oversight, every rank would read every row."""
    if shard is True and process_group() is None and os.environ.get("WORLD_SIZE", "1") != "1":
        raise ArgumentError(
            f"DataLoader: WORLD_SIZE is {os.environ['WORLD_SIZE']} but torch.distributed has not been "
            "initialised; do that first, or give shard=(rank, world_size)"
        )
    if shard is None and must_be_told and (world_size := rank_and_world(True)[1]) > 1:
        raise ArgumentError(
            f"DataLoader: this process is one of {world_size} ranks; give shard=True to share out the rows, "
            "or shard=False to read them all on each"
        )
