"""Windows of tokens and of steps beside NumPy, packing beside Grain, and a mixture of a trillion tokens."""

from __future__ import annotations

import statistics
import tempfile
import time
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

import grain
import numpy as np

import batchtree as bt
from batchtree import transforms as T
from parts import chosen_parts
from process import resident_bytes
from timing import rates
from workloads import Epoch

LENGTH = 2048
BATCH_SIZE = 32


def report(measured: dict[str, float], unit: str, notes: dict[str, str] | None = None) -> None:
    best_peer = max(rate for name, rate in measured.items() if not name.startswith("batchtree"))
    for name, rate in measured.items():
        note = (notes or {}).get(name, "")
        print(f"  {name:40}{rate / 1e6:10,.1f} million {unit}/s{rate / best_peer:8.1f}x  {note}", flush=True)


def windows(folder: Path, tokens: int = 100_000_000, batches: int = 2000) -> None:
    """Random windows of 1,024 uint16 tokens from a mapped file, 32 a batch, as they are and as int64."""
    length, rng = 1024, np.random.default_rng(0)
    rng.integers(50_000, size=tokens, dtype=np.uint16).tofile(folder / "train.bin")
    data = np.asarray(np.memmap(folder / "train.bin", np.uint16, "r"))
    view = np.lib.stride_tricks.sliding_window_view(data, length)
    rows = bt.Windows(bt.load(folder / "train.bin", dtype="uint16"), length)

    def ours(dtype: str, **options: Any) -> Epoch:
        steps = {0: T.ToDtype(dtype)}
        sampler = bt.samplers.WithReplacement(batches * BATCH_SIZE)
        loader = bt.DataLoader(rows, BATCH_SIZE, sampler=sampler, transforms=steps, **options)
        return lambda: loader

    def theirs(line: Any, dtype: str) -> Epoch:
        return lambda: (
            line(starts).astype(dtype, copy=False)
            for starts in rng.integers(len(view), size=(batches, BATCH_SIZE))
        )

    for dtype in ("uint16", "int64"):
        epochs = {
            f"batchtree, {dtype}": ours(dtype),
            "batchtree, 0 threads": ours(dtype, num_threads=0),
            "NumPy: np.stack of slices": theirs(
                lambda ix: np.stack([data[i : i + length] for i in ix]), dtype
            ),
            "NumPy: sliding_window_view(...)[starts]": theirs(view.__getitem__, dtype),
        }
        report(rates(epochs, batches * BATCH_SIZE * length, {1}, 7), "tokens")


def offsets(_folder: Path, steps: int = 10_000, batches: int = 20) -> None:
    """Two images of 96x96x3 and 16 actions from episodes of 200 steps, 64 a batch."""
    size, rng = 64, np.random.default_rng(0)
    fields: dict[str, Any] = {
        "image": rng.integers(256, size=(steps, 96, 96, 3), dtype=np.uint8),
        "action": rng.random((steps, 7), np.float32),
        "episode": np.arange(steps) // 200,
    }
    wanted = {"image": np.arange(-1, 1), "action": np.arange(16)}

    def ours(rows: bt.Windows, **options: Any) -> Epoch:
        loader = bt.DataLoader(rows, size, sampler=bt.samplers.WithReplacement(batches * size), **options)
        return lambda: loader

    def indexed() -> Iterator[Any]:
        for rows in rng.integers(steps, size=(batches, size, 1)):
            first, batch = rows // 200 * 200, {"episode": fields["episode"][rows[:, 0]]}
            for key, own in wanted.items():
                inside = np.clip(rows + own, first, first + 199)
                batch[key], batch[f"{key}_is_pad"] = fields[key][inside], inside != rows + own
            yield batch

    chosen = bt.Windows(fields, offsets=wanted, episodes="episode", pad="edge")
    epochs = {
        "batchtree, offsets": ours(chosen),
        "batchtree, 0 threads": ours(chosen, num_threads=0),
        "batchtree, whole windows of 17": ours(bt.Windows(fields, 17, episodes="episode")),
        "NumPy: an index of the same frames": indexed,
    }
    measured = rates(epochs, batches * size, {1}, 7)
    for name, rate in measured.items():
        ratio = measured["batchtree, offsets"] / rate
        print(f"  {name:40}{rate:10,.0f} windows/s  offsets are {ratio:.1f}x", flush=True)


def packing(_folder: Path, count: int = 20_000) -> None:
    """Documents of 8 to 512 int32 tokens into rows of 2,048, 32 a batch. Planning is on the clock."""
    rng = np.random.default_rng(0)
    offsets = np.concatenate([[0], rng.integers(8, 513, count).cumsum()])
    values = rng.integers(1, 50_000, offsets[-1], np.int32)
    column = bt.Ragged.from_offsets(values, offsets)
    documents: Any = [{"input_ids": each} for each in np.split(values, offsets[1:-1])]

    def ours(split: bool, **options: Any) -> Epoch:
        return lambda: bt.DataLoader(bt.Packed(column, LENGTH, split), BATCH_SIZE, shuffle=True, **options)

    def theirs(name: str, **options: Any) -> Epoch:
        def batches() -> Iterator[Any]:
            # No threads, as Grain advises for data in memory.
            source = grain.MapDataset.source(documents).to_iter_dataset(grain.ReadOptions(0, 0))
            packer = getattr(grain.experimental, f"{name}IterDataset")
            yield from packer(source, length_struct={"input_ids": LENGTH}, **options).batch(BATCH_SIZE)

        return batches

    def waste(batches: Iterable[Any]) -> str:
        sizes = np.array(
            [(np.count_nonzero(batch["input_ids"]), batch["input_ids"].size) for batch in batches]
        )
        tokens, room = sizes.sum(0)
        if tokens != len(values):
            raise RuntimeError(f"{tokens} of {len(values)} tokens were packed")
        return f"{1 - tokens / room:.2%} padding"

    whole = {
        f"Grain: {name}, {bins} bins": theirs(name, num_packing_bins=bins)
        for name in ("FirstFitPack", "BestFitPack")
        for bins in (32, 256)
    }
    for split, peers in ((True, {"Grain: ConcatThenSplit": theirs("ConcatThenSplit")}), (False, whole)):
        epochs = {
            f"batchtree, {split=}": ours(split),
            "batchtree, 0 threads": ours(split, num_threads=0),
            **peers,
        }
        notes = {name: waste(epoch()) for name, epoch in epochs.items()}
        report(rates(epochs, len(values), {1}, 3), "tokens", notes)


def mixture(folder: Path, files: int = 10) -> None:
    """Every window of 2,048 in a trillion uint16 tokens, in ten sparse files, 32 a batch."""
    paths = [folder / f"{number}.bin" for number in range(files)]
    for path in paths:
        with path.open("wb") as file:
            file.truncate(2 * 10**12 // files)

    def first_batch(state: dict[str, Any] | None) -> tuple[float, dict[str, Any]]:
        began = time.perf_counter()
        sources = [bt.Windows(bt.load(path, dtype="uint16"), LENGTH) for path in paths]
        loader = bt.DataLoader(bt.Mixture(sources, range(1, files + 1)), BATCH_SIZE, shuffle=True)
        if state is not None:
            loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        return time.perf_counter() - began, loader.state_dict()

    before = resident_bytes()
    starts = [first_batch(None) for _ in range(5)]
    resumes = [first_batch(state | {"epoch": 3, "position": 9 * 10**11}) for _, state in starts]
    for name, runs in (
        ("from opening the files to a batch", starts),
        ("the same, resumed late in epoch 3", resumes),
    ):
        print(f"  {name:40}{statistics.median(seconds for seconds, _ in runs):10.3f} s")
    print(f"  {'memory added':40}{(resident_bytes() - before) / 2**20:10.1f} MiB")


def main() -> None:
    parts = {part.__name__: part for part in (windows, offsets, packing, mixture)}
    for name in chosen_parts(__doc__, parts):
        print(f"{name}: {parts[name].__doc__}", flush=True)
        with tempfile.TemporaryDirectory() as folder:
            parts[name](Path(folder))


if __name__ == "__main__":
    main()
