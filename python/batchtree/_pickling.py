"""How `Tensor` and `TensorDict` pickle. Stored pickles name the `restore_` functions, so they stay."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._core import Tensor, TensorDict
from batchtree._versions import PICKLE_VERSION, check_pickle_version

# 2 adds the device, the dimension names, the lock, and the class that the dict stands for.
DICT_VERSION = 2


def compact(value: Any) -> Any:
    """`value`, or a copy if it is a torch view, which would pickle all the memory that it is part of."""
    # Shared memory is left alone, because another process is meant to see the same bytes.
    if not _core.is_torch_tensor(value) or str(value.layout) != "torch.strided" or value.is_shared():
        return value
    if value.untyped_storage().nbytes() <= value.nbytes:
        return value
    return value.detach().clone().requires_grad_(value.requires_grad)


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    data: Any = None
    if tensor.defined:
        data = tensor.reshape(tensor.numel()).tolist() if tensor.dtype == "string" else tensor.tobytes()
    contents = (data, str(tensor.dtype), tensor.shape, str(tensor.format))
    return restore_tensor, (PICKLE_VERSION, *contents, *([tensor.grad] if tensor.has_grad() else []))


def restore_tensor(version: int, *contents: Any) -> Tensor:
    check_pickle_version(version, "Tensor")
    data, dtype, shape, format_name, *grad = contents
    if data is None:
        return Tensor(dtype=dtype, format=format_name)
    tensor = (
        Tensor(data, dtype).reshape(shape) if dtype == "string" else Tensor.from_bytes(data, dtype, shape)
    )
    tensor = tensor.to_format(format_name, enforce=True)
    if grad:
        tensor.grad = grad[0]
    return tensor


def reduce_dict(tree: TensorDict) -> tuple[Any, ...]:
    entries = {key: compact(value) for key, value in tree._raw_items()}
    contents = (type(tree), entries, tuple(tree.batch_size), _core.framework_of(tree), _core.formats_of(tree))
    labels = (TensorDict.device.__get__(tree), tree.names, tree.is_locked, _core.tag_of(tree))
    return restore_dict, (DICT_VERSION, *contents, *labels), getattr(tree, "__dict__", None) or None


def restore_dict(version: int, *contents: Any) -> TensorDict:
    check_pickle_version(version, "TensorDict", DICT_VERSION)
    if version == 1:
        contents = (*contents, None, None, False, None)
    cls, entries, batch_size, framework, formats, device, names, is_locked, tag = contents
    if cls is TensorDict:
        # What is now the native base was the public class in version 1.
        from batchtree import TensorDict as cls
    tree: TensorDict = cls.__new__(cls)
    # The device is only a label here if a loader has mapped the tensors to another.
    moved = {str(value.device) for value in entries.values() if _core.is_torch_tensor(value)} - {device}
    TensorDict.__init__(tree, entries, batch_size, None if moved else device, names, framework=framework)
    for key, name in formats.items():
        _core.set_format(tree, key, name)
    tree.is_locked = is_locked
    _core.set_tag(tree, tag)
    return tree
