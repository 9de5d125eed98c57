"""Everyday operations on dicts and dataclasses, beside tensordict and nerfstudio in one run."""

from __future__ import annotations

import dataclasses
import itertools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import jax
import tensordict
import torch
from nerfstudio.utils import tensor_dataclass

import batchtree as bt
import batchtree.torch as btt
from timing import RUNS, with_range

ROWS, STEPS, WIDTH = 256, 4, 8
ROUNDS, SECONDS_A_TURN = 7, 0.007

Run = Callable[[], Any]
# A column has our runs and the peer's, by the operation's name.
Column = tuple[dict[str, Run], dict[str, Run]]


def dict_operations(cls: Any, requires_grad: bool = False) -> dict[str, Run]:
    """The operations on 16 float32 tensors: eight at the top, and four in each of two nested dicts."""
    torch.manual_seed(0)

    def tensors(count: int) -> dict[str, Any]:
        return {f"k{n}": torch.randn(ROWS, STEPS, WIDTH, requires_grad=requires_grad) for n in range(count)}

    entries = {**tensors(8), "next": tensors(4), "info": tensors(4)}
    td = cls(entries, batch_size=[ROWS, STEPS])
    picked, mask = torch.randperm(ROWS)[:32], torch.rand(ROWS, STEPS) < 0.5
    rows, buffer = [td[n].clone() for n in range(32)], td.clone()
    one_row = td[0].clone()

    def set_row() -> None:
        # A buffer that records gradients is new each time, or its graph would grow with every turn.
        (td[:8].clone() if requires_grad else buffer)[5] = one_row

    return {
        "construct": lambda: cls(entries, batch_size=[ROWS, STEPS]),
        "get nested": lambda: td["next", "k1"],
        "row": lambda: td[3],
        "slice": lambda: td[16:48],
        "gather": lambda: td[picked],
        "mask": lambda: td[mask],
        "view": lambda: td.view(-1),
        "permute": lambda: td.permute(1, 0),
        "unsqueeze": lambda: td.unsqueeze(0),
        "split": lambda: td.split(ROWS // 8),
        "unbind": lambda: td.unbind(1),
        "stack": lambda: torch.stack(rows),
        "cat": lambda: torch.cat([td, td]),
        "clone": lambda: td.clone(),
        "set row": set_row,
        "flatten_keys": lambda: td.flatten_keys(),
        "select": lambda: td.select("k0", ("next", "k1")),
        "add": lambda: td + td,
        "to float16": lambda: td.to(torch.float16),
    }


def and_read(run: Run) -> Run:
    """Also fetches every leaf of the result, which makes the tensors that batchtree puts off making."""

    def run_and_read() -> Any:
        result = run()
        if result is None or isinstance(result, torch.Tensor):
            return result
        return [list(part.values(True, True)) for part in (result if isinstance(result, tuple) else [result])]

    return run_and_read


def dataclass_operations(base: Any) -> dict[str, Run]:
    """The operations on a bundle of 64 x 64 rays with six tensors. Each reads every field afterwards."""
    widths = {"origins": 3, "directions": 3, "areas": 1, "cameras": 1, "nears": 1, "fars": 1}
    rays = dataclasses.make_dataclass("Rays", widths, bases=(base,))(
        *(torch.rand(64, 64, n) for n in widths.values())
    )
    flat, picked = rays.flatten(), torch.randperm(64 * 64)[:256]

    def read(x: Any) -> tuple[Any, ...]:
        return x.origins, x.directions, x.areas, x.cameras, x.nears, x.fars

    return {
        "row": lambda: read(rays[3]),
        "slice": lambda: read(rays[8:24, :32]),
        "gather": lambda: read(flat[picked]),
        "reshape": lambda: read(rays.reshape((16, 256))),
        "flatten": lambda: read(rays.flatten()),
    }


def transform_operations(cls: Any) -> dict[str, Run]:
    """The transforms of two sets of 16 weights, as twin critics have."""
    td = cls({f"k{n}": torch.randn(2, WIDTH, WIDTH) for n in range(16)}, batch_size=[2])
    one, all_ = torch.vmap(lambda each: each["k0"].sum()), torch.vmap(lambda each: each * 2)
    gradient = torch.func.grad(lambda each: each["k0"].sum())
    return {"vmap, one read": lambda: one(td), "vmap, all": lambda: all_(td), "grad": lambda: gradient(td)}


def key_operations(cls: Any) -> dict[str, Run]:
    """The operations on a level of 20,000 entries."""
    x = torch.ones(2)
    td = cls({f"k{n}": x for n in range(20_000)}, batch_size=[2])
    turns = itertools.cycle(td.keys(sort=True))

    def delete() -> None:
        del td[key := next(turns)]
        td[key] = x

    def rename() -> None:
        td.rename_key_(key := next(turns), "other").rename_key_("other", key)

    return {"in keys()": lambda: next(turns) in td.keys(), "delete, set": delete, "rename twice": rename}  # noqa: SIM118


def jit_operations(make: Callable[[dict[str, Any]], Any]) -> dict[str, Run]:
    """The compiled calls on 16 small arrays, nested as those of `dict_operations` are."""

    def arrays(count: int) -> dict[str, Any]:
        return {f"k{n}": jax.numpy.ones((STEPS, WIDTH)) for n in range(count)}

    tree = make({**arrays(8), "next": arrays(4), "info": arrays(4)})
    one, all_ = (
        jax.jit(lambda each: each["k0"] + 1),
        jax.jit(lambda each: jax.tree.map(jax.numpy.negative, each)),
    )
    return {"takes": lambda: one(tree), "takes, returns": lambda: all_(tree)}


def compare(ours: Run, theirs: Run) -> tuple[float, float]:
    """Our best time in microseconds, and the peer's over it. They take turns, to meet the same noise."""
    timers = [timeit.Timer(ours), timeit.Timer(theirs)]
    ours(), theirs()
    counts = [max(3, int(SECONDS_A_TURN * 5 / timer.timeit(5))) for timer in timers]
    turns = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    mine, peer = map(min, zip(*turns, strict=True))
    return mine * 1e6, peer / mine


def measured(columns: dict[str, Column]) -> dict[str, dict[str, tuple[float, float]]]:
    """One run of a table, whose last row is the geometric mean."""
    rows = {
        name: {heading: compare(ours[name], theirs[name]) for heading, (ours, theirs) in columns.items()}
        for name in next(iter(columns.values()))[0]
    }
    means = {}
    for heading in columns:
        times, ratios = zip(*(row[heading] for row in rows.values()), strict=True)
        means[heading] = statistics.geometric_mean(times), statistics.geometric_mean(ratios)
    return rows | {"geometric mean": means}


def report(title: str, columns: dict[str, Column]) -> None:
    """Prints the medians of the runs with the ratios' ranges."""
    runs = [measured(columns) for _ in range(RUNS)]
    ratios = {
        name: {heading: [run[name][heading][1] for run in runs] for heading in columns} for name in runs[0]
    }
    print(f"{title:24}" + "".join(f"{heading + ', us':>12}{'ratio':>22}" for heading in columns))
    for name, row in ratios.items():
        line = f"{name:24}"
        for heading, each in row.items():
            line += f"{statistics.median(run[name][heading][0] for run in runs):12.2f}"
            line += with_range(each).rjust(22)
        print(line, flush=True)


def main() -> None:
    torch.set_num_threads(1)

    def both(change: Callable[[Run], Run], requires_grad: bool) -> Column:
        ours, theirs = (
            {name: change(run) for name, run in dict_operations(cls, requires_grad).items()}
            for cls in (bt.TensorDict, tensordict.TensorDict)
        )
        return ours, theirs

    dicts = {
        "alone": both(lambda run: run, False),
        "read": both(and_read, False),
        "grad": both(and_read, True),
    }
    report("TensorDict", dicts)
    records = dataclass_operations(bt.TensorDataclass), dataclass_operations(tensor_dataclass.TensorDataclass)
    report("TensorDataclass", {"read": records})
    for title, operations in (("torch.func", transform_operations), ("20,000 keys", key_operations)):
        report(title, {"call": (operations(btt.TensorDict), operations(tensordict.TensorDict))})
    jits = jit_operations(lambda entries: bt.TensorDict(entries, [STEPS])), jit_operations(dict)
    report("jax.jit, beside a dict", {"call": jits})


if __name__ == "__main__":
    main()
