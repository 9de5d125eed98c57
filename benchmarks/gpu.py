"""Rows per second delivered on a GPU, by batchtree's loader and by its peers, all in one run.

From the host the peer is torch's loader with pinned memory, which sends raw rows and transforms them on the
GPU. From the GPU it is a hand-written loop. Each clock stops only when the GPU has finished.
"""

from __future__ import annotations

import argparse
import dataclasses
import itertools
import os
import statistics
import time
from collections.abc import Callable, Iterable, Iterator
from typing import Any
from unittest import mock

import torch
from torch.utils import data as torch_data

import workloads
from batchtree._loader import courier
from workloads import Epoch, Workload

ROUNDS = 3
# This many batches use up what torch's workers have made before the clock starts.
WARM_UP_BATCHES = 20


def fashion_sized() -> Workload:
    """Random pixels in Fashion-MNIST's shape, so that no file is needed."""
    images = torch.randint(256, (60_000, 28, 28), dtype=torch.uint8)
    return workloads.normalised_images({"image": images, "label": torch.randint(10, (len(images),))})


WORKLOADS: dict[str, Callable[[], Workload]] = {
    "fashion": fashion_sized,
    "augment": workloads.augment,
    "tabular": workloads.tabular,
    "replay": workloads.replay,
}


def rate(epoch: Epoch, device: str, seconds: float) -> float:
    """The median over a few stretches of endless epochs."""
    finish = torch.get_device_module(device).synchronize
    batches = (batch for _ in itertools.count() for batch in epoch())
    for _ in range(WARM_UP_BATCHES):
        next(batches)
    rates = []
    for _ in range(ROUNDS):
        finish()
        rows, began = 0, time.perf_counter()
        while time.perf_counter() - began < seconds:
            rows += next(batches)[0].shape[0]
        finish()
        rates.append(rows / (time.perf_counter() - began))
    return statistics.median(rates)


def transformed(work: Workload, device: str, epoch: Callable[[], Iterable[list[torch.Tensor]]]) -> Epoch:
    constants = [constant.to(device) for constant in work.constants]

    def batches() -> Iterator[Any]:
        for batch in epoch():
            batch[0] = work.by_hand(batch[0], *constants)
            yield batch

    return batches


def pinned_loader(work: Workload, device: str, workers: int) -> Epoch:
    loader = torch_data.DataLoader(
        torch_data.TensorDataset(*work.fields.values()),
        work.batch_size,
        shuffle=True,
        num_workers=workers,
        persistent_workers=workers > 0,
        pin_memory=device != "cpu",
    )
    return transformed(
        work, device, lambda: ([x.to(device, non_blocking=True) for x in batch] for batch in loader)
    )


def resident_loop(work: Workload, device: str) -> Epoch:
    def batches() -> Iterator[list[torch.Tensor]]:
        for rows in torch.randperm(work.rows, device=device).split(work.batch_size):  # type: ignore[no-untyped-call]
            yield [tensor.index_select(0, rows) for tensor in work.fields.values()]

    return transformed(work, device, batches)


def report(name: str, work: Workload, device: str, seconds: float) -> None:
    def line(source: str, ours: Iterable[Any], peers: list[Epoch], target: int) -> None:
        own, best = rate(lambda: ours, device, seconds), max(rate(peer, device, seconds) for peer in peers)
        print(
            f"{name:10}{source:8}{own / 1e6:11.3f}{best / 1e6:9.3f}{own / best:9.2f}x{target:7}x", flush=True
        )

    workers = min(8, len(os.sched_getaffinity(0)))
    peers = [pinned_loader(work, device, count) for count in (0, workers)]
    line("host", work.loader(device=device), peers, 10)
    with mock.patch.object(courier, "backend_serves_torch", return_value=False):
        line("host*", work.loader(device=device), peers, 1)
    there = dataclasses.replace(work, fields={key: x.to(device) for key, x in work.fields.items()})
    line("device", there.loader(), [resident_loop(there, device)], 2)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--device", default="cuda", help="'cpu' only shows that the benchmark runs")
    parser.add_argument("--seconds", type=float, default=0.5, help="the length of one round")
    arguments = parser.parse_args()
    device = arguments.device
    if device != "cpu" and not torch.cuda.is_available():
        parser.error("torch finds no GPU")
    if not arguments.seconds > 0:
        parser.error("--seconds must be positive")

    hardware = device if device == "cpu" else torch.cuda.get_device_name(device)
    print(f"{hardware}, {len(os.sched_getaffinity(0))} cores, torch {torch.__version__}; M rows/s")
    print(f"{'workload':10}{'data on':8}{'batchtree':>11}{'peer':>9}{'ratio':>10}{'target':>8}")
    for name, make in WORKLOADS.items():
        torch.manual_seed(0)
        report(name, make(), device, arguments.seconds)
    print("* through torch, as in a build without the backend")


if __name__ == "__main__":
    main()
