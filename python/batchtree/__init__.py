"""Named, nested tensors under one batch shape, and a loader that batches them at the speed of memory.

This package needs only NumPy. `batchtree.torch` has the same names for code written against torch.
"""

from batchtree import _core, datasets, transforms
from batchtree._core import (
    ArgumentError,
    DTypeError,
    Error,
    FileFormatError,
    LengthError,
    MissingKeyError,
    OutOfRangeError,
    ShapeError,
    Tensor,
    TensorDict,
    dtype,
    format,
)
from batchtree._loader import DataLoader
from batchtree._tensor_dataset import TensorDataset

__version__: str = _core.version

__all__ = [
    "ArgumentError",
    "DTypeError",
    "DataLoader",
    "Error",
    "FileFormatError",
    "LengthError",
    "MissingKeyError",
    "OutOfRangeError",
    "ShapeError",
    "Tensor",
    "TensorDataset",
    "TensorDict",
    "__version__",
    "datasets",
    "dtype",
    "format",
    "transforms",
]

# Pickles name a class by its module, so that is the public one.
for _cls in (DataLoader, TensorDataset):
    _cls.__module__ = __name__
