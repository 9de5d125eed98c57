"""The four workloads at other batch sizes, on one core, and at ten times the rows."""

from __future__ import annotations

import argparse
import dataclasses
import os

import torch

from limit import limit_for
from process import added_by, fresh_processes
from timing import RUNS, Trial, best_rates, sampled_trials, whole_trials, with_range
from workloads import MAIN_WORKLOADS, WORKLOADS, Epoch, Workload

BATCH_SIZES = (1, 8, 64, 512, 8192)
ROUNDS = 3


def over_best_loop(work: Workload, torch_threads: set[int]) -> str:
    loader = work.loader()
    ours: dict[str, Epoch] = {"batchtree": lambda: loader}
    # Only epochs of many batches are cut short, so that leaving out the first favours nobody.
    seconds = 0.05 if work.rows // work.batch_size > 1000 else float("inf")
    trials = sampled_trials(ours, work, {1}, seconds) | sampled_trials(
        work.loops, work, torch_threads, seconds
    )
    runs = [best_rates(trials, ROUNDS) for _ in range(RUNS)]
    return with_range(run.pop("batchtree") / max(run.values()) for run in runs)


def batch_sizes(name: str, work: Workload) -> None:
    usual, ratios, torch_threads = work.batch_size, [], {1, len(os.sched_getaffinity(0))}
    for work.batch_size in BATCH_SIZES:
        ratios.append(f"{work.batch_size}: {over_best_loop(work, torch_threads)}")
    work.batch_size = usual
    print(f"{name:9}over the best loop, by batch size   {'   '.join(ratios)}", flush=True)


def one_core(name: str, work: Workload) -> None:
    cores = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(cores)})
    print(f"{name:9}over the best loop, on one core     {over_best_loop(work, {1})}", flush=True)
    os.sched_setaffinity(0, cores)


def repeated(work: Workload, times: int) -> Workload:
    fields = {key: torch.cat([tensor] * times) for key, tensor in work.fields.items()}
    return dataclasses.replace(work, fields=fields, loops={}, libraries={})


def added_by_epoch(name: str, times: int) -> int:
    return added_by(repeated(WORKLOADS[name](), times).loader)


def more_rows(name: str, work: Workload) -> None:
    trials: dict[str, list[Trial]] = {}
    sizes = {times: repeated(work, times) for times in (1, 10)}
    for times, sized in sizes.items():
        loader, limit = sized.loader(), limit_for(name, sized.rows, [*sized.fields.values()])
        assert limit is not None
        trials |= whole_trials({f"batchtree {times}": loader.__iter__}, sized.rows, {1})
        trials[f"limit {times}"] = [limit]
    runs = [best_rates(trials, ROUNDS) for _ in range(RUNS)]
    growth = [
        f"{who} {with_range((10 * run[f'{who} 1'] / run[f'{who} 10'] for run in runs), '{:.1f}x')}"
        for who in ("batchtree", "limit")
    ]
    print(f"{name:9}time at ten times the rows          {'   '.join(growth)}", flush=True)


def more_rows_in_memory(name: str, _work: Workload) -> None:
    with fresh_processes() as pool:
        small, large = (pool.submit(added_by_epoch, name, times).result() / 1e6 for times in (1, 10))
    print(
        f"{name:9}memory that an epoch adds           {small:.1f} MB, and {large:.1f} at ten times",
        flush=True,
    )


PARTS = {"sizes": batch_sizes, "core": one_core, "rows": more_rows, "memory": more_rows_in_memory}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=PARTS)
    only = parser.parse_args().only
    for name in MAIN_WORKLOADS:
        work = WORKLOADS[name]()
        for part in [only] if only else PARTS:
            PARTS[part](name, work)


if __name__ == "__main__":
    main()
