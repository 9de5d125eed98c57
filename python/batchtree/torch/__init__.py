"""batchtree for code written against torch: the same names, giving torch tensors.

`DataLoader` and `TensorDataset` are subclasses of torch's, and the rest of `torch.utils.data` is here too.
"""

from typing import TYPE_CHECKING as _TYPE_CHECKING

import batchtree as _batchtree
from batchtree._base.extras import needed as _needed

_torch_data = _needed("torch.utils.data", "batchtree.torch")

# ruff: noqa: E402
from batchtree._base.publishing import explain_wrong_calls as _explain_wrong_calls
from batchtree._base.publishing import publish as _publish
from batchtree._dict.absent import absent_names_of as _absent_names_of
from batchtree.torch import datasets as datasets
from batchtree.torch import pickling as pickling
from batchtree.torch._classes import DataLoader as DataLoader
from batchtree.torch._classes import ReplayBuffer as ReplayBuffer
from batchtree.torch._classes import TensorDataset as TensorDataset
from batchtree.torch._dicts import TensorClass as TensorClass
from batchtree.torch._dicts import TensorDict as TensorDict
from batchtree.torch._dicts import from_dataclass as from_dataclass
from batchtree.torch._dicts import from_module as from_module
from batchtree.torch._dicts import from_tensordict as from_tensordict
from batchtree.torch._dicts import make_tensordict as make_tensordict
from batchtree.torch._dicts import tensorclass as tensorclass
from batchtree.torch._files import from_table as from_table
from batchtree.torch._files import load as load
from batchtree.torch._files import open_dataset as open_dataset

# Type checkers must see that these give the dict of torch tensors.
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

# The names above win. Type checkers keep a name's first meaning, but a star import would replace it.
if _TYPE_CHECKING:
    from torch.utils.data import *  # type: ignore[assignment]  # noqa: F403

    from batchtree import *  # type: ignore[assignment, no-redef]  # noqa: F403
else:
    __all__ = sorted({*_batchtree.__all__, *_torch_data.__all__})
    for _module in (_batchtree, _torch_data):
        for _name in _module.__all__:
            globals().setdefault(_name, getattr(_module, _name))

    __getattr__ = _absent_names_of(__name__)
    _publish(__name__)
    _explain_wrong_calls(__name__, datasets.__name__)
