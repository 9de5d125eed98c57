"""tensordict's names that we lack, each with what to use in its place."""

from __future__ import annotations

import dis
import sys
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NoReturn

_STACK = "use stack, or pad_sequence where the lengths differ; there are no lazy stacks"
_STORE = "use memmap_ for a dict that lives in files, or open_dataset to read HDF5 and Zarr"
_FOLDER = "use TensorDict.save and TensorDict.load for a folder, or batchtree.save for one file"

# The table has the names of both tensordict's methods and its package's members.
_REMEDIES = {
    name: remedy
    for names, remedy in {
        "lazy_stack to_lazystack densify LazyStackedTensorDict lazy_legacy set_lazy_legacy": _STACK,
        "dense_stack_tds maybe_dense_stack": "use stack",
        "to_store to_h5 to_zarr PersistentTensorDict TensorDictStore LazyStackedTensorDictStore": _STORE,
        "from_h5 from_zarr from_csv from_parquet from_safetensors": "use batchtree.load, or open_dataset",
        "from_pandas from_arrow": "use batchtree.from_table",
        "from_json": "use batchtree.from_table(pandas.read_json(path))",
        "to_pandas to_csv to_json to_parquet": "use pandas.DataFrame(td.flatten_keys().numpy())",
        "to_arrow": "use pyarrow.table(td.flatten_keys().numpy())",
        "to_safetensors": "use batchtree.save",
        "to_mds append_memmap": "use batchtree.DatasetWriter",
        "memmap pack_memmap unpack_memmap is_memmap_archive refresh_archive_checksums": _FOLDER,
        "MemoryMappedTensor make_memmap_from_storage": "use a mapped dict's make_memmap",
        "pack PackLayout": "use consolidate, or cat_from_tensordict for one array",
        "from_schema": "use new_zeros or memmap_like on a dict of one row",
        "from_dict_instance": "use from_dict",
        "attrs TensorAttrs": "use batchtree.Spec, or read each array's shape, dtype and device",
        "map map_iter": "use chunk and cat, or a DataLoader with a batch_transform",
        "isend asend init_remote scatter": "use send, or broadcast",
        "irecv arecv from_remote_init": "use recv, or broadcast",
        "reduce": "use all_reduce",
        "gather_and_stack": "use all_gather and stack",
        "qint8 qint32 quint8 quint4x2": "use apply with torch.quantize_per_tensor, or Tensor.quantize",
        "TensorCollection": "use TensorDictBase, or is_tensor_collection",
        "TypedTensorDict": "use TensorClass",
        "UnbatchedTensor MetaData": "use NonTensorData, which holds one value for the whole batch",
        "NonTensorDataBase": "use NonTensorData, or is_non_tensor",
        "KEY_SEPARATOR": 'use "."',
        "collate": "use stack as the collate_fn, or leave that out",
        "unpad_sequence": "use unbind, and index each row with its mask",
        "group_by": "index with a mask for each value, as in td[td[key] == value]",
        "unravel_key_to_tuple": "use unravel_key",
        "default_is_leaf": "use is_leaf=None",
        "parse_tensor_dict_string": "build the TensorDict itself",
        "is_inexact is_floating is_integer is_bool": "test each array's dtype",
        "get_defaults_to_none set_get_defaults_to_none": "use td[key] for an error; get defaults to None",
        "capture_non_tensor_stack set_capture_non_tensor_stack": "use NonTensorData for a shared value",
        "list_to_stack set_list_to_stack": "use NonTensorData for a list that is not the rows' values",
        "get_printoptions set_printoptions": "print to_dict() to see the values",
        "nn as_tensordict_module TensorClassModuleBase TensorClassModuleWrapper TensorDictParams": (
            "import it from tensordict"
        ),
    }.items()
    for name in names.split()
}
_METHODS = """
    arecv asend attrs densify from_csv from_dict_instance from_h5 from_json from_pandas from_parquet
    from_remote_init from_schema from_zarr gather_and_stack init_remote irecv isend lazy_stack
    make_memmap_from_storage map map_iter pack qint32 qint8 quint4x2 quint8 reduce scatter to_csv to_h5
    to_json to_lazystack to_mds to_pandas to_parquet to_store to_zarr
"""


class AbsentMethod:
    """Reading this attribute raises, so `hasattr` is false.

    A `__getattr__` would slow the call of every other method.
    """

    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> NoReturn:
        raise AttributeError(f"{owner.__name__} has no {self._name}; {_REMEDIES[self._name]}")


class Absent:
    """The family of the methods that are not there."""


if not TYPE_CHECKING:
    for _name in _METHODS.split():
        setattr(Absent, _name, AbsentMethod(_name))


def absent_names_of(module: str) -> Callable[[str], NoReturn]:
    """Makes a public module's `__getattr__`, which names the remedy for one of tensordict's names."""

    def __getattr__(name: str) -> NoReturn:
        if name not in _REMEDIES:
            raise AttributeError(f"module {module!r} has no attribute {name!r}")
        # An import statement drops the message of an AttributeError, and `hasattr` needs one.
        caller = sys._getframe(1)
        is_import = dis.opname[caller.f_code.co_code[caller.f_lasti]] == "IMPORT_FROM"
        raise (ImportError if is_import else AttributeError)(f"{module} has no {name}; {_REMEDIES[name]}")

    return __getattr__
