"""batchtree for code written against torch: the same names, giving torch tensors.

`DataLoader` and `TensorDataset` are subclasses of torch's, and the rest of `torch.utils.data` is here too.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import torch.utils.data as _torch_data

import batchtree as _batchtree
from batchtree import (
    ArgumentError,
    DTypeError,
    Error,
    FileFormatError,
    LengthError,
    MissingKeyError,
    OutOfRangeError,
    ShapeError,
    Tensor,
    __version__,
    dtype,
    format,
    transforms,
)
from batchtree.torch import datasets
from batchtree.torch._classes import DataLoader, TensorDataset, TensorDict

# Last for type checkers, which keep the first meaning of a name. At run time ours must win as well.
if _TYPE_CHECKING:
    from torch.utils.data import *  # type: ignore[assignment]  # noqa: F403
else:
    globals().update({name: getattr(_torch_data, name) for name in _torch_data.__all__ if name not in globals()})

__all__ = sorted({*_torch_data.__all__, *_batchtree.__all__})
