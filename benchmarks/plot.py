"""Draws the loader benchmark: a panel for each workload, and a bar for each contender's best way."""

from __future__ import annotations

from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

COLOURS = {"batchtree": "#1f6fb5", "limit": "#d9d9d9", "limit on huge pages": "#d9d9d9"}


def best_ways(rates: dict[str, float]) -> dict[str, float]:
    best: dict[str, float] = {}
    for contender, rate in sorted(rates.items(), key=lambda item: item[1]):
        name = contender.partition(":")[0].partition(",")[0]
        name = "hand-written loop" if name.endswith(" loop") else name
        best.pop(name, None)
        best[name] = rate
    return best


def plot(results: dict[str, dict[str, float]], path: Path) -> None:
    figure = Figure(figsize=(10, 6), layout="constrained")
    for number, (workload, rates) in enumerate(results.items(), 1):
        axes, best = figure.add_subplot(2, 2, number), best_ways(rates)
        millions = [rate / 1e6 for rate in best.values()]
        bars = axes.barh(list(best), millions, color=[COLOURS.get(name, "#8c8c8c") for name in best])
        axes.bar_label(bars, fmt="%.2f", padding=3)
        axes.set(title=workload, xlabel="millions of rows a second", xlim=(0, 1.15 * max(millions)))
        axes.spines[["top", "right"]].set_visible(False)
    with matplotlib.rc_context({"svg.fonttype": "none", "svg.hashsalt": "batchtree"}):
        figure.savefig(path, metadata={"Date": None})
