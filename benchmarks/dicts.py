"""Everyday operations on dicts and dataclasses, beside tensordict and nerfstudio in one run."""

from __future__ import annotations

import dataclasses
import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import tensordict
import torch
from nerfstudio.utils import tensor_dataclass

import batchtree as bt

ROWS, STEPS, WIDTH = 256, 4, 8
ROUNDS, SECONDS_A_TURN = 9, 0.01

Run = Callable[[], Any]


def dict_operations(cls: Any, requires_grad: bool = False) -> dict[str, Run]:
    """On 16 float32 tensors: eight at the top, and four in each of two nested dicts."""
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
    """On a bundle of 64 x 64 rays with six tensors, whose fields are all read after each operation."""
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


def compare(ours: Run, theirs: Run) -> tuple[float, float]:
    """Our best time in microseconds, and the peer's over it. They take turns, to meet the same noise."""
    timers = [timeit.Timer(ours), timeit.Timer(theirs)]
    counts = [max(3, int(SECONDS_A_TURN * 5 / timer.timeit(5))) for timer in timers]
    turns = [
        [timer.timeit(count) / count for timer, count in zip(timers, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    mine, peer = map(min, zip(*turns, strict=True))
    return mine * 1e6, peer / mine


def table(title: str, columns: dict[str, tuple[dict[str, Run], dict[str, Run]]]) -> Iterator[str]:
    yield f"{title:16}" + "".join(f"{heading + ', us':>16}{'ratio':>8}" for heading in columns)
    ratios = []
    for name in next(iter(columns.values()))[0]:
        cells = [compare(ours[name], theirs[name]) for ours, theirs in columns.values()]
        ratios.append([ratio for _, ratio in cells])
        yield f"{name:16}" + "".join(f"{time:16.2f}{ratio:7.1f}x" for time, ratio in cells)
    means = (statistics.geometric_mean(column) for column in zip(*ratios, strict=True))
    yield f"{'geometric mean':16}" + "".join(f"{mean:23.1f}x" for mean in means)


def main() -> None:
    torch.set_num_threads(1)

    def both(change: Callable[[Run], Run], requires_grad: bool) -> tuple[dict[str, Run], dict[str, Run]]:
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
    records = {
        "read": (
            dataclass_operations(bt.TensorDataclass),
            dataclass_operations(tensor_dataclass.TensorDataclass),
        )
    }
    for title, columns in (("TensorDict", dicts), ("TensorDataclass", records)):
        for line in table(title, columns):
            print(line, flush=True)


if __name__ == "__main__":
    main()
