"""Well-known datasets, read from files that are already on disk."""

from __future__ import annotations

import os

from batchtree import _core
from batchtree._dict import TensorDict

__all__ = ["mnist"]


def mnist(folder: str | os.PathLike[str], train: bool = True, *, framework: str = "numpy") -> TensorDict:
    """MNIST or Fashion-MNIST from the IDX files in `folder`, gzipped or not.

    The result has `image` (uint8, N x 1 x 28 x 28) and `label` (int64).
    """
    return TensorDict(_core.mnist(folder, bool(train)), framework=framework)
