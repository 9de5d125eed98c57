"""A shuffled epoch over a folder of Parquet, against `datasets` streaming it and pyarrow only scanning it."""

from __future__ import annotations

import itertools
import os
import tempfile
import time
from collections.abc import Callable, Iterable
from pathlib import Path
from typing import Any

os.environ |= {"HF_HUB_OFFLINE": "1", "HF_HUB_DISABLE_TELEMETRY": "1"}

import datasets
import numpy as np
import pyarrow as pa
import pyarrow.dataset
import pyarrow.parquet as pq

import batchtree.torch as bt
from parts import chosen_parts
from timing import best_rates

FILES, GROUPS, BATCH = 4, 8, 1024
# The cache holds a fraction of either table, so that chunks come and go as they do for data larger than
# memory.
CACHE_BYTES = 128 << 20


def clicks(random: np.random.Generator) -> pa.Table:
    """Makes rows as in click logs: a label, 13 measurements and 12 ids from vocabularies of many sizes."""
    rows = 1 << 16
    columns: dict[str, Any] = {"label": random.integers(0, 2, rows)}
    columns |= {f"dense_{i}": random.standard_normal(rows, np.float32) for i in range(13)}
    columns |= {f"id_{i}": random.integers(0, 4 ** (i + 1), rows) for i in range(12)}
    return pa.table(columns)


def embeddings(random: np.random.Generator) -> pa.Table:
    """An id, a label, a caption and a vector of 128 floats."""
    rows = 1 << 14
    words = np.array([f"word{i}" for i in range(5000)])
    return pa.table(
        {
            "id": random.integers(0, 2**62, rows),
            "label": random.integers(0, 1000, rows),
            "caption": [" ".join(row) for row in words[random.integers(0, len(words), (rows, 10))].tolist()],
            "vector": pa.FixedSizeListArray.from_arrays(random.standard_normal(rows * 128, np.float32), 128),
        }
    )


TABLES = {"clicks": clicks, "embeddings": embeddings}


def write(folder: Path, make: Callable[[np.random.Generator], pa.Table]) -> int:
    """Writes the files with pyarrow's default encodings and compression, and gives the number of rows."""
    random = np.random.default_rng(0)
    groups = [make(random) for _ in range(GROUPS)]
    for number in range(FILES):
        pq.write_table(pa.concat_tables(groups), folder / f"part-{number}.parquet", len(groups[0]))
    return FILES * sum(map(len, groups))


def whole_rate(epoch: Callable[[], Iterable[Any]], rows: int) -> float:
    """Opening the files is timed too, and nothing is kept from an earlier epoch."""
    began = time.perf_counter()
    assert sum(map(len, epoch())) == rows
    return rows / (time.perf_counter() - began)


def streaming_rate(folder: Path, form: str) -> float:
    """Measures the batches after the first, by which the stream's buffer is full."""
    stream = datasets.IterableDataset.from_parquet(sorted(map(str, folder.glob("*.parquet"))))
    batches = stream.shuffle(seed=0, buffer_size=10_000).with_format(form).iter(BATCH)
    next(batches)
    began = time.perf_counter()
    return BATCH * sum(1 for _ in itertools.islice(batches, 16)) / (time.perf_counter() - began)


def measure(folder: Path, rows: int) -> dict[str, float]:
    def ours() -> Iterable[Any]:
        return bt.DataLoader(bt.open_dataset(folder, cache_bytes=CACHE_BYTES), BATCH, shuffle="blocks")

    def scan() -> Iterable[Any]:
        return pyarrow.dataset.dataset(folder).to_batches()  # type: ignore[no-any-return]

    def file_by_file() -> Iterable[Any]:
        return (batch for path in folder.glob("*.parquet") for batch in pq.ParquetFile(path).iter_batches())

    contenders: dict[str, list[Callable[[], float]]] = {
        "batchtree": [lambda: whole_rate(ours, rows)],
        "pyarrow": [lambda: whole_rate(scan, rows), lambda: whole_rate(file_by_file, rows)],
        "datasets": [lambda: streaming_rate(folder, "torch"), lambda: streaming_rate(folder, "numpy")],
    }
    return best_rates(contenders, 5)


def main() -> None:
    datasets.disable_progress_bars()
    print(f"{'Parquet, rows a second':24}{'batchtree':>11}{'pyarrow scanning':>18}{'datasets streaming':>20}")
    for name in chosen_parts(__doc__, TABLES, "table"):
        with tempfile.TemporaryDirectory() as folder:
            ours, scan, stream = measure(Path(folder), write(Path(folder), TABLES[name])).values()
        print(f"  {name:22}{ours:11,.0f}{scan:12,.0f}{ours / scan:6.0%}{stream:13,.0f}{ours / stream:6.0f}x")


if __name__ == "__main__":
    main()
