"""How `Tensor` and `TensorDict` pickle. Stored pickles name the `restore_` functions, so they stay."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._core import Tensor, TensorDict
from batchtree._versions import PICKLE_VERSION, check_pickle_version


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
