"""Times loaders against each other."""

from __future__ import annotations

import functools
import itertools
import statistics
import time
from collections.abc import Callable, Iterable

import torch

from workloads import Epoch, Workload

# Makes one measurement, in rows a second.
Trial = Callable[[], float]
# A ratio is published as the median of this many runs, with their range.
RUNS = 3


def with_range(values: Iterable[float], form: str = "{:.2f}x") -> str:
    """The median, and in brackets the lowest and the highest."""
    ordered = sorted(values)
    low, middle, high = map(form.format, (ordered[0], statistics.median(ordered), ordered[-1]))
    return f"{middle} ({low.removesuffix('x')}-{high.removesuffix('x')})"


def whole_rate(epoch: Epoch, rows: int, torch_threads: int) -> float:
    torch.set_num_threads(torch_threads)
    began = time.perf_counter()
    for _ in epoch():
        pass
    return rows / (time.perf_counter() - began)


def sampled_rate(epoch: Epoch, work: Workload, torch_threads: int, seconds: float) -> float:
    """For an epoch that may be long. Past `seconds` it is cut short, and then its start is not counted."""
    torch.set_num_threads(torch_threads)
    began = time.perf_counter()
    batches = iter(epoch())
    next(batches)
    running, count, stretch = time.perf_counter(), 0, 1
    while sum(1 for _ in itertools.islice(batches, stretch)) == stretch:
        count += stretch
        if (passed := time.perf_counter() - running) > seconds:
            return count * work.batch_size / passed
        stretch = 1 + count // 4
    return work.rows / (time.perf_counter() - began)


def whole_trials(epochs: dict[str, Epoch], rows: int, torch_threads: set[int]) -> dict[str, list[Trial]]:
    return {
        name: [functools.partial(whole_rate, epoch, rows, count) for count in torch_threads]
        for name, epoch in epochs.items()
    }


def sampled_trials(
    epochs: dict[str, Epoch], work: Workload, torch_threads: set[int], seconds: float
) -> dict[str, list[Trial]]:
    return {
        name: [functools.partial(sampled_rate, epoch, work, count, seconds) for count in torch_threads]
        for name, epoch in epochs.items()
    }


def best_rates(contenders: dict[str, list[Trial]], rounds: int) -> dict[str, float]:
    """Each contender's median rate, in whichever of its trials suits it.

    They take turns within a round, so that a change in the machine's load reaches them all.
    """
    rates: dict[Trial, list[float]] = {trial: [] for trials in contenders.values() for trial in trials}
    for _ in range(rounds):
        for trial, measured in rates.items():
            # torch's idle threads spin for a while, and would slow whoever comes next.
            time.sleep(0.03)
            measured.append(trial())
    return {
        name: max(statistics.median(rates[trial]) for trial in trials) for name, trials in contenders.items()
    }


def rates(epochs: dict[str, Epoch], rows: int, torch_threads: set[int], rounds: int) -> dict[str, float]:
    """Over whole epochs, on whichever number of torch threads suits each."""
    return best_rates(whole_trials(epochs, rows, torch_threads), rounds)
