import os
import socket
import subprocess
import sys
import textwrap
from pathlib import Path

import torch

ROOT = Path(__file__).resolve().parents[3]
FIXTURES = ROOT / "tests" / "python" / "fixtures"
# The site's reference follows this order.
PUBLIC_MODULES = [
    "batchtree",
    "batchtree.transforms",
    "batchtree.samplers",
    "batchtree.datasets",
    "batchtree.torch",
    "batchtree.torch.datasets",
    "batchtree.transformers",
]

TORCH_DTYPES = [
    torch.bool,
    torch.int8,
    torch.int16,
    torch.int32,
    torch.int64,
    torch.uint8,
    torch.uint16,
    torch.uint32,
    torch.uint64,
    torch.float16,
    torch.bfloat16,
    torch.float32,
    torch.float64,
]


def assert_same(actual, expected):
    """Equal in kind, dtype, shape and every value."""
    assert type(actual) is type(expected)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0, equal_nan=True)


def run_python(*arguments):
    """What a fresh interpreter prints. It must exit cleanly."""
    paths = filter(None, [os.environ.get("PYTHONPATH"), str(FIXTURES.parent)])
    environment = os.environ | {"PYTHONPATH": os.pathsep.join(paths)}
    result = subprocess.run(
        [sys.executable, *arguments],
        capture_output=True,
        text=True,
        timeout=300,
        check=False,
        env=environment,
    )
    assert result.returncode == 0, result.stderr
    return result.stdout.strip()


def run_script(source):
    return run_python("-c", textwrap.dedent(source))


def free_port():
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        return probe.getsockname()[1]


def torchrun(script):
    """Runs it on two ranks."""
    options = ["--nproc-per-node=2", "--master-addr=127.0.0.1", f"--master-port={free_port()}"]
    return run_python("-m", "torch.distributed.run", *options, script)
