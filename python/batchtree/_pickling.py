"""How `Tensor` and `TensorDict` pickle. Stored pickles name the `restore_` functions, so they stay."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._core import Tensor, TensorDict
from batchtree._versions import PICKLE_VERSION, check_pickle_version


def compact(value: Any) -> Any:
    """`value`, or a copy if it is a torch view, which would pickle all the memory that it is part of."""
    if not _core.is_torch_tensor(value) or value.requires_grad or value._base is None or value.is_shared():
        return value
    return value.clone() if value.untyped_storage().nbytes() > value.nbytes else value


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    data = _core.tensor_to_bytes(tensor)
    return restore_tensor, (PICKLE_VERSION, data, str(tensor.dtype), tensor.shape, str(tensor.format))


def restore_tensor(version: int, *contents: Any) -> Tensor:
    check_pickle_version(version, "Tensor")
    return _core.tensor_from_bytes(*contents)


def reduce_dict(tree: TensorDict) -> tuple[Any, ...]:
    entries = {key: compact(value) for key, value in tree.items()}
    contents = (type(tree), entries, tuple(tree.batch_size), _core.framework_of(tree), _core.formats_of(tree))
    return restore_dict, (PICKLE_VERSION, *contents), getattr(tree, "__dict__", None) or None


def restore_dict(version: int, *contents: Any) -> TensorDict:
    check_pickle_version(version, "TensorDict")
    cls, entries, batch_size, framework, formats = contents
    tree: TensorDict = cls.__new__(cls)
    TensorDict.__init__(tree, entries, batch_size, framework=framework)
    for key, name in formats.items():
        _core.set_format(tree, key, name)
    return tree
