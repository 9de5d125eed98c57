import os
import sys
from pathlib import Path

import pytest
import torch
from hypothesis import settings

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")

try:
    import torchvision
except RuntimeError:
    # torchvision's compiled detection operators do not load beside a CPU-only torch, and its import stops
    # at their absence. Its transforms do not use them, so declaring the two it looks for is enough.
    for module in [name for name in sys.modules if name.startswith("torchvision")]:
        del sys.modules[module]
    for operator in ("nms", "qnms"):
        torch.library.define(
            f"torchvision::{operator}", "(Tensor boxes, Tensor scores, float limit) -> Tensor"
        )
    import torchvision  # noqa: F401


@pytest.fixture(scope="session")
def fashion_folder():
    return Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))
