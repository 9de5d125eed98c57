"""Imports torchvision, which Lightning does too."""

import sys

import torch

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
