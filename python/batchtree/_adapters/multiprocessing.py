"""Sends a mapped array to another process as its place in a file, instead of as its values."""

from __future__ import annotations

import importlib
import os
import pickle
import sys
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.pickling import is_sending
from batchtree._base.on_import import when_imported
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._dict import folders
from batchtree._trees.collation import unchanged

# Below this size, copying is cheaper than mapping.
_LEAST_BYTES = 256 << 10


def _reduce(pickler: Any, value: Any) -> Any:
    if isinstance(value, _core.TensorDict | _core.Ragged | TensorDataset):
        return NotImplemented if type(value) in pickler.dispatch_table else _reduce_container(value)
    if not _core.has_mappings():
        return NotImplemented
    if type(value) is np.ndarray:
        is_time = value.dtype.kind in "Mm" and value.dtype.isnative
        return _reduce_array(
            value.view(np.int64) if is_time else value, "numpy", value.dtype if is_time else None
        )
    if type(value) is _core.Tensor:
        return NotImplemented if value.has_grad() else _reduce_array(value, "batchtree")
    if not _core.is_torch_tensor(value):
        return NotImplemented
    torch = sys.modules["torch"]
    if type(value) is torch.Tensor and not value.requires_grad:
        return _reduce_array(value, "torch")
    is_variable = type(value) in (torch.Tensor, torch.nn.Parameter) and value.is_leaf
    if is_variable and folders.is_shared_map(data := value.detach()):
        return _restore_variable, (data, type(value) is not torch.Tensor, value.requires_grad)
    return NotImplemented


def _restore_variable(data: Any, is_parameter: bool, requires_grad: bool) -> Any:
    parameter = sys.modules["torch"].nn.Parameter
    return parameter(data, requires_grad) if is_parameter else data.requires_grad_(requires_grad)


def _reduce_container(container: Any) -> Any:
    token = is_sending.set(True)
    try:
        reduced = container.__reduce_ex__(pickle.DEFAULT_PROTOCOL)
    finally:
        is_sending.reset(token)
    folder = _core.mapped_folder(container) if isinstance(container, _core.TensorDict) else None
    if folder is None:
        return reduced
    is_watched = any(values._is_beside_maps for _, values in container._non_tensor_items())
    return _restore_dict, (*reduced[:2], os.fsdecode(folder) or None, is_watched), *reduced[2:]


def _restore_dict(restore: Any, arguments: tuple[Any, ...], folder: str | None, is_watched: bool) -> Any:
    tree = restore(*arguments)
    return folders.mark(folders.watch_values(tree) if is_watched else tree, folder)


def _reduce_array(array: Any, framework: str, dtype: Any = None) -> Any:
    if array.nbytes < _LEAST_BYTES and (access := _core.mapped_as(array)) != "shared":
        # torch would move all the memory that the view is part of.
        return (unchanged, (array.clone(),)) if access and framework == "torch" else NotImplemented
    place = _core.place_of(array)
    return NotImplemented if place is None else (_restore_array, (place, framework, dtype))


def _restore_array(place: tuple[Any, ...], framework: str, dtype: Any) -> Any:
    array: Any = _core.convert(_core.map_place(*place), framework)
    return array if dtype is None else array.view(dtype)


def _introduce() -> None:
    # A reducer for each class would replace torch's, or be replaced by it, whichever was imported last.
    pickler = importlib.import_module("multiprocessing.reduction").ForkingPickler
    earlier = getattr(pickler, "reducer_override", None)

    def reducer_override(self: Any, value: Any) -> Any:
        reduced = _reduce(self, value)
        return earlier(self, value) if reduced is NotImplemented and earlier else reduced

    pickler.reducer_override = reducer_override


when_imported("multiprocessing.reduction", _introduce)
