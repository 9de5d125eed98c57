"""The memory that a loader adds to a process, in batches, beside torch's loader. Linux only.

Each case runs in a process of its own, with a consumer slow enough for the prefetch queue to fill.
"""

from __future__ import annotations

import time
from collections.abc import Iterable
from typing import Any

import torch
from torch.utils import data as torch_data

import batchtree.torch as bt
from process import fresh_processes, resident_bytes

BATCH_SIZE = 4096
ROW_BYTES = 1024
BATCHES = 48


def added_batches(rows: int, num_threads: int | None) -> float:
    """Measures batchtree's loader, or for torch's loader without workers if `num_threads` is None."""
    # One row repeated, so that the dataset can have any length.
    tensor = torch.ones(1, ROW_BYTES, dtype=torch.uint8).expand(rows, -1)
    loader: Iterable[Any]
    if num_threads is None:
        loader = torch_data.DataLoader(torch_data.TensorDataset(tensor), BATCH_SIZE, shuffle=True)
    else:
        loader = bt.DataLoader(bt.TensorDataset(tensor), BATCH_SIZE, shuffle=True, num_threads=num_threads)
    before = peak = resident_bytes()
    for _ in range(2):
        for _ in zip(range(BATCHES), loader, strict=False):
            time.sleep(0.005)
            peak = max(peak, resident_bytes())
    return (peak - before) / (BATCH_SIZE * ROW_BYTES)


def main() -> None:
    lengths = (200_000, 20_000_000)
    print(
        f"{'added memory, in batches of 4 MiB':39}" + "".join(f"{f'{rows:,} rows':>18}" for rows in lengths)
    )
    with fresh_processes() as pool:
        for threads in (0, 1, 4, None):
            name = "torch DataLoader, no workers" if threads is None else f"batchtree, {threads} threads"
            added = [pool.submit(added_batches, rows, threads).result() for rows in lengths]
            print(f"{name:39}" + "".join(f"{batches:18.1f}" for batches in added), flush=True)


if __name__ == "__main__":
    main()
