"""Instructions for each element that the GPU's tile kernel executes, counted from its PTX with no GPU.

A loader runs on the tests' late driver, which hands each launch to the compiled code. The batch must have
exactly the values of the CPU's.
"""

from __future__ import annotations

import argparse
import ctypes
import re
import subprocess
import sys
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import batchtree as bt
import ptx
from batchtree import _core
from batchtree import transforms as T

ROOT = Path(__file__).resolve().parent.parent
Case = tuple[tuple[int, ...], str, list[Any]]


def readme_steps(side: int) -> list[Any]:
    return [
        T.ToFormat("nchw", source="nhwc"),
        T.RandomCrop(side, padding=4),
        T.RandomHorizontalFlip(),
        T.Normalize([125.3, 123.0, 113.9], [63.0, 62.1, 66.7]),
    ]


def cases() -> dict[str, Case]:
    """The shape of a batch, its dtype and its steps."""
    photo = [
        T.RandomHorizontalFlip(),
        T.ToDtype("float32", scale=True),
        T.Normalize([0.5] * 3, [0.2, 0.3, 0.4]),
    ]
    return {
        "copy": ((256, 32, 32, 3), "uint8", []),
        "copy of floats": ((4096, 64), "float32", []),
        "the README's steps": ((256, 32, 32, 3), "uint8", readme_steps(32)),
        "the same, on odd sizes": ((32, 95, 95, 3), "uint8", readme_steps(95)),
        "the same, to bfloat16": ((256, 32, 32, 3), "uint8", [*readme_steps(32), T.ToDtype("bfloat16")]),
        "flip, scale and normalise": ((8, 3, 224, 224), "uint8", photo),
        "normalise": ((1024, 28, 28), "uint8", [T.Normalize(72.9, 90.0)]),
        "tokens to int64": ((256, 2048), "uint16", [T.ToDtype("int64")]),
    }


def compiled(nvcc: str, arch: str) -> tuple[ptx.Kernel, str]:
    """Compiles the kernel with the flags of cmake/cuda.cmake, and also reports its use of registers."""
    with tempfile.TemporaryDirectory() as folder:
        flags = ["-std=c++20", "-O2", f"-arch={arch}", "--fmad=false", "--expt-relaxed-constexpr"]
        paths = [f"-I{ROOT}/include", f"-I{ROOT}/src", f"{ROOT}/src/backends/cuda/tile_kernel.cu"]
        command = [nvcc, *flags, *paths, "-cubin", "--keep", "--resource-usage"]
        said = subprocess.run(command, cwd=folder, check=True, stderr=subprocess.PIPE, text=True).stderr
        usage = ", ".join(re.findall(r"\d+ registers|\d+ bytes spill stores", said))
        return ptx.Kernel((Path(folder) / "tile_kernel.ptx").read_text()), usage


def counted(kernel: ptx.Kernel, case: Case) -> tuple[float, float]:
    """Counts the instructions for each element of a shuffled batch of rows that are on the device."""
    shape, dtype, steps = case
    rows = np.random.default_rng(0).integers(256, size=shape).astype(dtype)
    counts = []

    def batch(device: str) -> Any:
        data = bt.TensorDataset(x=bt.Tensor(rows).to(device))
        loader = bt.DataLoader(data, shape[0], shuffle=True, seed=0, num_threads=0, transforms={"x": steps})
        return next(iter(loader)).x

    library = ctypes.CDLL(_core.__file__)
    library.batchtree_register_late_backend()
    launch = ctypes.CFUNCTYPE(None, ctypes.c_void_p, ctypes.c_uint32)(
        lambda job, blocks: counts.append(kernel.launch(job, blocks))
    )
    library.batchtree_register_tile_runner(launch)
    try:
        got = batch("late").to("cpu")
    finally:
        library.batchtree_register_tile_runner(None)
    wanted = batch("cpu")
    if len(counts) != 1 or not np.array_equal(got.to("float64").numpy(), wanted.to("float64").numpy()):
        sys.exit(f"the compiled code did not give the CPU's batch for {case}")
    elements = int(np.prod(wanted.shape))
    return counts[0].executed / elements, counts[0].issued / elements


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--nvcc", default="nvcc")
    parser.add_argument(
        "--arch", default="sm_75", help="whose PTX is run; a build assembles all from the oldest's"
    )
    arguments = parser.parse_args()
    kernel, usage = compiled(arguments.nvcc, arguments.arch)
    print(f"{arguments.arch}: {usage}; PTX instructions for each element")
    print(f"{'steps':28}{'batch':28}{'executed':>9}{'issued':>8}")
    for name, case in cases().items():
        executed, issued = counted(kernel, case)
        print(f"{name:28}{f'{case[1]} {list(case[0])}':28}{executed:9.1f}{issued:8.1f}", flush=True)


if __name__ == "__main__":
    main()
