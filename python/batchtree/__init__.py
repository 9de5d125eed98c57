"""Named, nested tensors under one batch shape, and a loader that batches them at the speed of memory.

This package needs only NumPy. `batchtree.torch` has the same names for code written against torch.
The examples in docstrings take its names as imported, with NumPy as `np` and pathlib's `Path`.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

from batchtree import _compat, _core, datasets, samplers, transforms
from batchtree import pickling as pickling
from batchtree._adapters import collator_table as _collator_table  # noqa: F401
from batchtree._adapters import datasets as _datasets_adapter  # noqa: F401
from batchtree._adapters import dynamo as _dynamo  # noqa: F401
from batchtree._adapters import hub_tables as _hub_tables  # noqa: F401
from batchtree._adapters import multiprocessing as _multiprocessing  # noqa: F401
from batchtree._adapters import torch_datasets as _torch_datasets  # noqa: F401
from batchtree._adapters import torch_hooks as _torch_hooks  # noqa: F401
from batchtree._adapters import torchvision as _torchvision  # noqa: F401
from batchtree._adapters.tensordict.conversion import from_tensordict, to_tensordict
from batchtree._arrays.non_tensor import NonTensorData, NonTensorStack, is_non_tensor
from batchtree._base.publishing import explain_wrong_calls as _explain_wrong_calls
from batchtree._base.publishing import publish as _publish
from batchtree._classes.dataclass import TensorDataclass
from batchtree._classes.from_dataclass import from_dataclass
from batchtree._classes.tensorclass import TensorClass, is_tensor_collection, is_tensorclass, tensorclass
from batchtree._core import (
    ArgumentError,
    AxisError,
    DeviceError,
    DTypeError,
    Error,
    FileFormatError,
    KeyMismatchError,
    LengthError,
    LockedError,
    MissingKeyError,
    OutOfMemoryError,
    OutOfRangeError,
    Ragged,
    ShapeError,
    SpecError,
    Tensor,
    available_backends,
    dtype,
    empty,
    empty_gpu_cache,
    format,
    get_num_threads,
    set_num_threads,
    zeros,
)
from batchtree._datasets.mixture import Mixture
from batchtree._datasets.sharded import ShardedDataset
from batchtree._datasets.spec import Field, Spec
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._datasets.windows import Windows
from batchtree._dict import TensorDict
from batchtree._dict.absent import absent_names_of as _absent_names_of
from batchtree._dict.closeness import assert_close
from batchtree._dict.functions import (
    NestedKey,
    from_module,
    make_tensordict,
    merge_tensordicts,
    unravel_key,
    unravel_key_list,
)
from batchtree._dict.sequences import pad_sequence
from batchtree._dict.values import is_leaf_nontensor
from batchtree._io.chunked_dataset import ChunkedDataset
from batchtree._io.files import load, save
from batchtree._io.open_dataset import open_dataset
from batchtree._io.sharded import DatasetWriter
from batchtree._io.tables import from_table
from batchtree._loader.loader import DataLoader
from batchtree._loader.packed import Packed
from batchtree._replay.buffer import ReplayBuffer
from batchtree._replay.sampling import NStep
from batchtree._trees.joins import cat, pad, stack

__version__: str = _core.version

# tensordict's programs test instances against this name.
TensorDictBase = TensorDict
# tensordict still has this older name.
assert_allclose_td = assert_close
# tensordict has these class methods as functions too.
from_any = TensorDict.from_any
from_consolidated = TensorDict.from_consolidated
from_dict = TensorDict.from_dict
from_modules = TensorDict.from_modules
from_namedtuple = TensorDict.from_namedtuple
from_pytree = TensorDict.from_pytree
from_struct_array = TensorDict.from_struct_array
from_tuple = TensorDict.from_tuple
fromkeys = TensorDict.fromkeys
load_memmap = TensorDict.load_memmap

__all__ = [
    "ArgumentError",
    "AxisError",
    "ChunkedDataset",
    "DTypeError",
    "DataLoader",
    "DatasetWriter",
    "DeviceError",
    "Error",
    "Field",
    "FileFormatError",
    "KeyMismatchError",
    "LengthError",
    "LockedError",
    "MissingKeyError",
    "Mixture",
    "NStep",
    "NestedKey",
    "NonTensorData",
    "NonTensorStack",
    "OutOfMemoryError",
    "OutOfRangeError",
    "Packed",
    "Ragged",
    "ReplayBuffer",
    "ShapeError",
    "ShardedDataset",
    "Spec",
    "SpecError",
    "Tensor",
    "TensorClass",
    "TensorDataclass",
    "TensorDataset",
    "TensorDict",
    "TensorDictBase",
    "Windows",
    "__version__",
    "assert_allclose_td",
    "assert_close",
    "available_backends",
    "cat",
    "datasets",
    "dtype",
    "empty",
    "empty_gpu_cache",
    "format",
    "from_any",
    "from_consolidated",
    "from_dataclass",
    "from_dict",
    "from_module",
    "from_modules",
    "from_namedtuple",
    "from_pytree",
    "from_struct_array",
    "from_table",
    "from_tensordict",
    "from_tuple",
    "fromkeys",
    "get_num_threads",
    "is_leaf_nontensor",
    "is_non_tensor",
    "is_tensor_collection",
    "is_tensorclass",
    "load",
    "load_memmap",
    "make_tensordict",
    "merge_tensordicts",
    "open_dataset",
    "pad",
    "pad_sequence",
    "samplers",
    "save",
    "set_num_threads",
    "stack",
    "tensorclass",
    "to_tensordict",
    "transforms",
    "unravel_key",
    "unravel_key_list",
    "zeros",
]

if not _TYPE_CHECKING:
    __getattr__ = _absent_names_of(__name__)

_publish(__name__)
_explain_wrong_calls(__name__, datasets.__name__, samplers.__name__, transforms.__name__)
_compat.install()
