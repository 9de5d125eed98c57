"""This process's place in `torch.distributed`."""

from __future__ import annotations

import sys


def process_group() -> tuple[int, int] | None:
    """The rank and the world size, if the program has started `torch.distributed`."""
    distributed = sys.modules.get("torch.distributed")
    if distributed is None or not distributed.is_available() or not distributed.is_initialized():
        return None
    return distributed.get_rank(), distributed.get_world_size()
