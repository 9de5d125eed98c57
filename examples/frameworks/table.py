"""What the examples in this folder share: a table, a NumPy transform of its batches, and a log of them."""

import json
import os
from pathlib import Path
from typing import Any

import numpy as np

import batchtree as bt

ROWS, COLUMNS, BATCH_SIZE = 240, 6, 16


def make_table() -> bt.TensorDataset:
    counts = np.random.default_rng(0).poisson(20, (ROWS, COLUMNS)).astype(np.float32)
    target = np.log1p(counts) @ np.linspace(-1, 1, COLUMNS, dtype=np.float32)
    return bt.TensorDataset(features=counts, target=target[:, None], row=np.arange(ROWS))


def log_ratios(batch: Any) -> Any:
    """A `batch_transform`: each row's logarithms, less their mean."""
    logs = np.log1p(np.asarray(batch.features))
    return batch._replace(features=logs - logs.mean(1, keepdims=True))


def log_batch(name: str, epoch: int, rank: int, batch: Any) -> None:
    """Records what a rank has seen in the folder `BATCH_LOG`, if that is set."""
    if folder := os.environ.get("BATCH_LOG"):
        with Path(folder, f"{name}-{epoch}-{rank}.jsonl").open("a") as log:
            features, _, rows = batch
            print(json.dumps([rows.tolist(), features.tolist()]), file=log)
