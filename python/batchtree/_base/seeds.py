"""Seeds, given by users or drawn from the generators that they have seeded."""

from __future__ import annotations

import operator
from typing import Any

import numpy as np

from batchtree._core import ArgumentError


def checked_seed(seed: int) -> int:
    """Gives `seed` as 64 unsigned bits. Negative seeds wrap, as in torch."""
    seed = operator.index(seed)
    if not -(2**63) <= seed < 2**64:
        raise ArgumentError(f"seed {seed} does not fit in 64 bits")
    return seed % 2**64


def is_generator(value: Any) -> bool:
    return isinstance(value, np.random.Generator | np.random.RandomState) or hasattr(value, "initial_seed")


def draw_seed(generator: Any, *, from_torch: bool) -> int:
    """Draws a seed from a torch or NumPy `generator`, or else from torch's or NumPy's global one."""
    if isinstance(generator, np.random.Generator):
        return int(generator.integers(2**63))
    if isinstance(generator, np.random.RandomState) or (generator is None and not from_torch):
        return int((generator or np.random).randint(2**63, dtype=np.int64))
    import torch

    device = "cpu" if generator is None else generator.device
    return int(torch.empty((), dtype=torch.int64, device=device).random_(generator=generator))
