"""How arrays pickle."""

from __future__ import annotations

import contextvars
from typing import Any

from batchtree import _core
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._core import Tensor

# This is true while a container is taken apart for another process, which can map the same files.
is_sending = contextvars.ContextVar("is_sending", default=False)


def compact(value: Any) -> Any:
    """Copies a torch view, which would pickle all the memory that it is part of.

    Other values stay as they are.
    """
    if not _core.is_torch_tensor(value):
        return value
    if value.is_nested:
        is_part = str(value.layout) == "torch.jagged" and _is_part(value._values)
    else:
        is_part = str(value.layout) == "torch.strided" and _is_part(value)
    return value.detach().clone().requires_grad_(value.requires_grad) if is_part else value


def _is_part(tensor: Any) -> bool:
    # Shared memory is left alone, because another process is meant to see the same bytes.
    if tensor.is_shared() or tensor.untyped_storage().nbytes() <= tensor.nbytes:
        return False
    return not (is_sending.get() and _core.place_of(tensor))


def reduce_tensor(tensor: Tensor) -> tuple[Any, ...]:
    data: Any = None
    if tensor.defined:
        data = tensor.reshape(tensor.numel()).tolist() if tensor.dtype == "string" else tensor.tobytes()
    contents = (data, str(tensor.dtype), tensor.shape, str(tensor.format))
    return restore_tensor, (PICKLE_VERSION, *contents, *([tensor.grad] if tensor.has_grad() else []))


def restore_tensor(version: int, *contents: Any) -> Tensor:
    """Rebuilds a pickled `Tensor`."""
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
