"""The loader in training scripts: Python datasets, a NumPy transform, a whole epoch, and starting up."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
import torch
from torch import nn
from torch.utils import data as torch_data

import batchtree.torch as bt
from parts import chosen_parts
from process import fresh_processes, resident_bytes
from timing import RUNS, rates, with_range
from workloads import Epoch, fashion

ROUNDS = 5


class Samples(torch_data.Dataset[Any]):
    """A dataset written in Python."""

    def __init__(self, rows: int, sample: Callable[[int], Any]) -> None:
        self.rows, self.sample = rows, sample

    def __len__(self) -> int:
        return self.rows

    def __getitem__(self, index: int) -> Any:
        return self.sample(index)


def compare(name: str, rows: int, ours: Epoch, peers: dict[str, Epoch], thread_counts: set[int]) -> None:
    runs = [rates({"batchtree": ours} | peers, rows, thread_counts, ROUNDS) for _ in range(RUNS)]
    for peer in peers:
        rate, peer_rate = (statistics.median(run[who] for run in runs) / 1e3 for who in ("batchtree", peer))
        ratio = with_range(run["batchtree"] / run[peer] for run in runs)
        print(f"{name:28}{rate:10.1f}{peer_rate:10.1f}{ratio:>24}  {peer}", flush=True)


def python_datasets() -> None:
    """Fashion-MNIST normalised image by image, 256 rows a batch."""
    images, labels = fashion().fields.values()
    dataset = Samples(30_000, lambda row: ((images[row].float() - 72.9) / 90.0, labels[row]))
    for workers in (0, 2):
        ours, theirs = (
            functools.partial(kind, dataset, 256, True, num_workers=workers)
            for kind in (bt.DataLoader, torch_data.DataLoader)
        )
        compare(f"Python dataset, {workers} workers", len(dataset), ours, {"torch DataLoader": theirs}, {1})


def numpy_transform() -> None:
    """The logarithms of 32 columns, less each row's mean, 256 rows a batch."""
    features, target = np.random.default_rng(0).random((50_000, 32), np.float32), np.zeros(50_000, np.float32)

    def log_ratios(values: Any) -> Any:
        logs = np.log1p(values)
        return logs - logs.mean(-1, keepdims=True)

    ours = bt.DataLoader(
        bt.TensorDataset(features, target),
        256,
        True,
        batch_transform=lambda batch: (log_ratios(batch[0].numpy()), batch[1]),
    )
    by_sample = Samples(len(target), lambda row: (log_ratios(features[row]), target[row]))
    peers: dict[str, Epoch] = {
        f"torch DataLoader, {workers} workers": functools.partial(
            torch_data.DataLoader, by_sample, 256, True, num_workers=workers
        )
        for workers in (0, 2)
    }
    compare("NumPy batch_transform", len(target), lambda: ours, peers, {1})


def whole_epochs() -> None:
    """SGD on a 784-128-10 network over Fashion-MNIST, 256 rows a batch."""
    work = fashion()
    model = nn.Sequential(nn.Flatten(), nn.Linear(784, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), 0.01)

    def trained(batches: Epoch) -> Iterator[None]:
        for image, label in batches():
            optimizer.zero_grad()
            torch.autograd.backward(nn.functional.cross_entropy(model(image), label))
            optimizer.step()
            yield

    # A head start that batchtree does not get: four times the memory, normalised before the clock starts.
    floats, labels = (work.fields["image"].float() - 72.9) / 90.0, work.fields["label"]

    def from_floats() -> Iterable[Any]:
        return ((floats.index_select(0, rows), labels.index_select(0, rows)) for rows in work.index_batches())

    loader = work.loader()
    loops = work.loops | {"torch loop over floats": from_floats}
    peers: dict[str, Epoch] = {name: functools.partial(trained, loop) for name, loop in loops.items()}
    compare("MLP epoch", work.rows, lambda: trained(lambda: loader), peers, {1, torch.get_num_threads()})


def first_batch(rows: int, resumes: bool) -> tuple[float, float]:
    """The microseconds from nothing to a first batch of 256, and the KiB added while it is held."""
    dataset = Samples(rows, int)
    state = bt.DataLoader(dataset, 256, True).state_dict() | {"position": rows // 2}
    torch_data.default_collate([0])
    before, seconds, peak = resident_bytes(), [], 0
    for _ in range(300):
        began = time.perf_counter()
        loader = bt.DataLoader(dataset, 256, True, seed=0)
        if resumes:
            loader.load_state_dict(state)
        batches = iter(loader)
        next(batches)
        seconds.append(time.perf_counter() - began)
        peak = max(peak, resident_bytes() - before)
    return statistics.median(seconds) * 1e6, peak / 1024


def starting() -> None:
    print(f"\n{'first shuffled batch':28}{'µs':>10}{'KiB':>10}")
    with fresh_processes() as pool:
        for name in ("start", "resume"):
            for rows in (1000, 10**9):
                microseconds, memory = pool.submit(first_batch, rows, name == "resume").result()
                print(f"{f'{name}, {rows:,} rows':28}{microseconds:10.1f}{memory:10.0f}", flush=True)


PARTS = {"python": python_datasets, "numpy": numpy_transform, "epoch": whole_epochs, "start": starting}


def main() -> None:
    parts = chosen_parts(__doc__, PARTS)
    threads = torch.get_num_threads()
    print(f"{'thousand rows a second':28}{'batchtree':>10}{'peer':>10}{'ratio':>24}")
    for name in parts:
        torch.set_num_threads(threads)
        PARTS[name]()


if __name__ == "__main__":
    main()
