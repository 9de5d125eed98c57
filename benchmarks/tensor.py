"""Casts, transpositions, addition and packing on 16M elements, beside NumPy, torch and Aidge in one run."""

from __future__ import annotations

import functools
import statistics
import time
from collections.abc import Callable, Iterator
from typing import Any

import aidge_backend_cpu  # noqa: F401
import aidge_core as aidge
import ml_dtypes
import numpy as np
import torch

import batchtree as bt
from timing import RUNS, with_range

ELEMENTS = 2**24
ROUNDS = 5
PEERS = ("NumPy", "torch", "Aidge")

Run = Callable[[], Any]
# Such a function is called off the clock before each run. Aidge converts in place, so it needs a fresh tensor
# every time.
Prepare = Callable[[], Run]
Case = tuple[str, dict[str, Run], Prepare | None]


def in_aidge(array: np.ndarray, change: Callable[[Any], Any], format: str = "default") -> Prepare:
    def prepare() -> Run:
        tensor = aidge.Tensor(array)
        tensor.to_dformat(getattr(aidge.dformat, format))
        return functools.partial(change, tensor)

    return prepare


def cast(values: np.ndarray, source: str, target: str) -> Case:
    tensor = torch.from_numpy(values).to(getattr(torch, source))
    array = values.astype(getattr(ml_dtypes, source, source))
    ours = bt.Tensor(array)
    runs: dict[str, Run] = {
        "batchtree": lambda: ours.to(target),
        "NumPy": lambda: array.astype(getattr(ml_dtypes, target, target)),
        "torch": lambda: tensor.to(getattr(torch, target)),
    }
    aidges = in_aidge(array, lambda each: each.to_dtype(getattr(aidge.dtype, target)))
    return f"{source} to {target}", runs, None if "bfloat16" in (source, target) else aidges


def transposition(values: np.ndarray, source: str, target: str, channels: int) -> Case:
    sizes = {"n": ELEMENTS // (channels * 128 * 128), "c": channels, "h": 128, "w": 128}
    shape = [sizes[axis] for axis in source]
    array = values[: np.prod(shape)].reshape(shape)
    order = [source.index(axis) for axis in target]
    ours, tensor = bt.Tensor(array, format=source), torch.from_numpy(array)
    runs: dict[str, Run] = {
        "batchtree": lambda: ours.to_format(target),
        "NumPy": lambda: np.ascontiguousarray(array.transpose(order)),
        "torch": lambda: tensor.permute(order).contiguous(),
    }
    aidges = in_aidge(array, lambda each: each.to_dformat(getattr(aidge.dformat, target)), source)
    return f"{source} to {target}, {channels} channels", runs, aidges


def addition(a: np.ndarray, b: np.ndarray) -> Case:
    def adding(convert: Callable[[np.ndarray], Any]) -> Run:
        left, right = convert(a), convert(b)
        return lambda: left + right

    runs = {"batchtree": adding(bt.Tensor), "NumPy": adding(np.asarray), "torch": adding(torch.from_numpy)}
    return "add", runs, lambda: adding(aidge.Tensor)


def packing(values: np.ndarray) -> Iterator[Case]:
    """The peers' versions do less: they take the values to be in range, where batchtree saturates."""

    def pack(x: Any) -> Any:
        return (x[0::2] & 15) | (x[1::2] << 4)

    def unpack(x: Any, library: Any) -> Any:
        both = library.empty((len(x), 2), dtype=library.int8)
        both[:, 0] = (x << 4) >> 4
        both[:, 1] = x >> 4
        return both.reshape(-1)

    ours, tensor = bt.Tensor(values), torch.from_numpy(values)
    runs: dict[str, Run] = {
        "batchtree": lambda: ours.to("dual_int4"),
        "NumPy": lambda: pack(values),
        "torch": lambda: pack(tensor),
    }
    yield "pack 4 bits", runs, None
    packed = {name: run() for name, run in runs.items()}
    runs = {
        "batchtree": lambda: packed["batchtree"].to("int8"),
        "NumPy": lambda: unpack(packed["NumPy"], np),
        "torch": lambda: unpack(packed["torch"], torch),
    }
    yield "unpack 4 bits", runs, None


def cases() -> Iterator[Case]:
    random = np.random.default_rng(0)
    floats = random.standard_normal(ELEMENTS, np.float32)
    for half in ("float16", "bfloat16"):
        yield cast(floats, "float32", half)
        yield cast(floats, half, "float32")
    yield cast(random.integers(0, 256, ELEMENTS, np.uint8), "uint8", "float32")
    for channels in (3, 64):
        yield transposition(floats, "nhwc", "nchw", channels)
        yield transposition(floats, "nchw", "nhwc", channels)
    yield addition(floats, floats[::-1].copy())
    yield from packing(random.integers(-8, 8, ELEMENTS, np.int8))


def milliseconds(run: Run) -> float:
    # torch's idle threads spin for a while, and would slow whoever comes next.
    time.sleep(0.02)
    began = time.perf_counter()
    run()
    return (time.perf_counter() - began) * 1e3


def medians(runs: dict[str, Run], prepare_aidge: Prepare | None) -> dict[str, float]:
    taken: dict[str, list[float]] = {contender: [] for contender in runs}
    for _ in range(ROUNDS):
        for contender, run in runs.items():
            taken[contender].append(milliseconds(run))
    if prepare_aidge is not None:
        taken["Aidge"] = [milliseconds(prepare_aidge())]
    return {contender: statistics.median(times) for contender, times in taken.items()}


def main() -> None:
    print(f"{'16M elements':28}{'batchtree ms':>13}" + "".join(f"{peer + ' / ours':>22}" for peer in PEERS))
    for name, runs, prepare_aidge in cases():
        results = [medians(runs, prepare_aidge) for _ in range(RUNS)]
        line = f"{name:28}{statistics.median(result['batchtree'] for result in results):13.1f}"
        for peer in PEERS:
            ratios = [result[peer] / result["batchtree"] for result in results if peer in result]
            cell = with_range(ratios) if ratios else "-"
            line += f"{cell:>22}"
        print(line, flush=True)


if __name__ == "__main__":
    main()
