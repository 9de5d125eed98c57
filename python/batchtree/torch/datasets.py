"""`batchtree.datasets`, giving torch tensors."""

from __future__ import annotations

import os

import batchtree
from batchtree.torch._dicts import TensorDict

__all__ = ["mnist"]


def mnist(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "torch") -> TensorDict:
    """MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not."""
    return TensorDict(batchtree.datasets.mnist(folder, train), framework=framework)
