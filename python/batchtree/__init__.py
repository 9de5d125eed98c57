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
    SpecError,
    Tensor,
    TensorDict,
    available_backends,
    cat,
    dtype,
    empty,
    format,
    stack,
    zeros,
)
from batchtree._loader import DataLoader
from batchtree._spec import Field, Spec
from batchtree._tensor_dataset import TensorDataset

__version__: str = _core.version

__all__ = [
    "ArgumentError",
    "DTypeError",
    "DataLoader",
    "Error",
    "Field",
    "FileFormatError",
    "LengthError",
    "MissingKeyError",
    "OutOfRangeError",
    "ShapeError",
    "Spec",
    "SpecError",
    "Tensor",
    "TensorDataset",
    "TensorDict",
    "__version__",
    "available_backends",
    "cat",
    "datasets",
    "dtype",
    "empty",
    "format",
    "stack",
    "transforms",
    "zeros",
]

# Pickles name a class by its module, so that is the public one.
for _cls in (DataLoader, Field, Spec, TensorDataset):
    _cls.__module__ = __name__
