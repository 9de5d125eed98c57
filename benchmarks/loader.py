"""Rows per second through batchtree's loader, its peers and the machine's limit, all in one run."""

from __future__ import annotations

import argparse
import statistics
from pathlib import Path

import torch

from limit import limit_for
from peers import check, peers_for
from plot import plot
from timing import RUNS, best_rates, sampled_trials, whole_trials, with_range
from workloads import MAIN_WORKLOADS, WORKLOADS, Epoch

ROUNDS = 7
# Some libraries take minutes over an epoch, so each is timed for at most this many seconds in a run.
LIBRARY_SECONDS = 0.4
LIMITS = ("limit", "limit on huge pages")

Rates = dict[str, float]


def measure(name: str, thread_counts: set[int], with_libraries: bool) -> list[Rates]:
    """Each contender's rate in each run. The fastest hand-written loop is also there as "best loop"."""
    torch.manual_seed(0)
    work = WORKLOADS[name]()
    peers = peers_for(name, work) if with_libraries else {}
    for epoch in peers.values():
        check(work, epoch)
    libraries = work.libraries | peers if with_libraries else {}

    default, unthreaded = work.loader(), work.loader(num_threads=0)
    ours: dict[str, Epoch] = {"batchtree": lambda: default, "batchtree, 0 threads": lambda: unthreaded}
    trials = whole_trials(ours, work.rows, {1}) | whole_trials(work.loops, work.rows, thread_counts)
    for label, fields in zip(LIMITS, ([*work.fields.values()], []), strict=True):
        if limit := limit_for(name, work.rows, fields):
            trials[label] = [limit]

    runs = []
    for _ in range(RUNS):
        rates = best_rates(trials, ROUNDS)
        rates["best loop"] = max(rates[loop] for loop in work.loops)
        runs.append(rates | best_rates(sampled_trials(libraries, work, thread_counts, LIBRARY_SECONDS), 1))
    return runs


def report(name: str, runs: list[Rates], medians: Rates) -> None:
    for contender, rate in medians.items():
        cells = [with_range(run[contender] / run["best loop"] for run in runs)]
        for limit in (limit for limit in LIMITS if limit in medians):
            cells.append(with_range((run[contender] / run[limit] for run in runs), "{:.0%}"))
        print(f"{name:17}{contender:26}{rate / 1e6:9.3f}", *(f"{cell:>22}" for cell in cells), flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("workloads", nargs="*", metavar="WORKLOAD", help=f"any of {', '.join(WORKLOADS)}")
    parser.add_argument("--quick", action="store_true", help="leave out the other libraries")
    parser.add_argument("--plot", type=Path, metavar="FILE", help="draw the four main workloads")
    arguments = parser.parse_args()
    if unknown := set(arguments.workloads) - set(WORKLOADS):
        parser.error(f"there is no workload {unknown.pop()!r}")

    results: dict[str, Rates] = {}
    leads: list[list[float]] = []
    thread_counts = {1, torch.get_num_threads()}
    print(
        f"{'workload':17}{'contender':26}{'M rows/s':>9}",
        *(f"{'/ ' + to:>22}" for to in ("best loop", *LIMITS)),
    )
    for name in arguments.workloads or WORKLOADS:
        runs = measure(name, thread_counts, not arguments.quick)
        results[name] = {
            contender: statistics.median(run[contender] for run in runs) for contender in runs[0]
        }
        report(name, runs, results[name])
        if name in MAIN_WORKLOADS:
            leads.append([run["batchtree"] / run["best loop"] for run in runs])
    if len(leads) == len(MAIN_WORKLOADS):
        means = map(statistics.geometric_mean, zip(*leads, strict=True))
        print(f"geometric mean of the four main workloads: {with_range(means)}")
    if arguments.plot:
        plot({name: results[name] for name in MAIN_WORKLOADS if name in results}, arguments.plot)


if __name__ == "__main__":
    main()
