"""Rows per second through batchtree's loader and through its peers, all in one run."""

from __future__ import annotations

import argparse
import statistics
import time

import torch

from workloads import WORKLOADS, Epoch, Workload

ROUNDS = 7


def seconds_for(epoch: Epoch, torch_threads: int) -> float:
    torch.set_num_threads(torch_threads)
    began = time.perf_counter()
    for _ in epoch():
        pass
    return time.perf_counter() - began


def rates(epochs: dict[str, Epoch], rows: int, thread_counts: set[int], rounds: int) -> dict[str, float]:
    """Each contender's median rate, on whichever number of torch threads suits it.

    Contenders take turns within a round, so that a change in the machine's load reaches them all.
    """
    seconds: dict[tuple[str, int], list[float]] = {
        (name, count): [] for name in epochs for count in thread_counts
    }
    for _ in range(rounds):
        for (name, count), taken in seconds.items():
            # torch's idle threads spin for a while, and would slow whoever comes next.
            time.sleep(0.03)
            taken.append(seconds_for(epochs[name], count))
    return {
        name: rows / min(statistics.median(seconds[name, count]) for count in thread_counts)
        for name in epochs
    }


def report(name: str, work: Workload, thread_counts: set[int], *, with_libraries: bool) -> None:
    default, unthreaded = work.loader(), work.loader(num_threads=0)
    ours: dict[str, Epoch] = {"batchtree": lambda: default, "batchtree, 0 threads": lambda: unthreaded}
    measured = rates(ours | work.loops, work.rows, thread_counts, ROUNDS)
    if with_libraries:
        measured |= rates(work.libraries, work.rows, thread_counts, 1)
    best_loop = max(measured[loop] for loop in work.loops)
    for contender, rate in measured.items():
        print(f"{name:17}{contender:22}{rate / 1e6:9.3f}{rate / best_loop:12.2f}x", flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--quick", action="store_true", help="leave out tensordict and torch's DataLoader")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")

    thread_counts = {1, torch.get_num_threads()}
    print(f"{'workload':17}{'contender':22}{'M rows/s':>9}{'/ best loop':>13}")
    for name in arguments.workloads or WORKLOADS:
        torch.manual_seed(0)
        report(name, WORKLOADS[name](), thread_counts, with_libraries=not arguments.quick)


if __name__ == "__main__":
    main()
