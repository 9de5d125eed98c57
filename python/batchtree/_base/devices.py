"""Devices as the native engine names them, and what it needs from a framework to work on a GPU."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._base.wrong_calls import described


def device_name(device: Any) -> str:
    """Gives a name such as "cpu" or "cuda:1" for a name, a `torch.device` or an accelerator's number."""
    if isinstance(device, str) and device == "cpu":
        return device
    torch = sys.modules.get("torch")
    if torch is None:
        return f"cuda:{device}" if isinstance(device, int) else str(device)
    backend = device.partition(":")[0] if isinstance(device, str) else "cpu"
    if (
        backend != "cpu"
        and _core.has_backend(backend)
        and not (backend == "cuda" and torch.cuda.is_available())
    ):
        return str(device)
    try:
        parsed = torch.device(device)
    except (TypeError, ValueError, RuntimeError) as error:
        raise _core.DTypeError(f"expected a device but got {described(device)}: {error}") from None
    if parsed.type in ("cpu", "meta"):
        return str(parsed.type)
    # A device without a number is the current one. Only making a tensor tells that for every type of device.
    return str(parsed if parsed.index is not None else torch.empty(0, device=parsed).device)


def is_native(name: str) -> bool:
    """Whether the engine has a backend for this device, and it is not the CPU."""
    backend = name.partition(":")[0]
    return backend != "cpu" and _core.has_backend(backend)


def backend_serves_torch(name: str) -> bool:
    """Whether the engine can use this GPU of torch's too. Its runtime may need a newer driver or GPU."""
    # A build for ROCm calls its devices "cuda" too.
    torch = sys.modules["torch"]
    return torch.version.cuda is not None and bool(torch.cuda.is_available()) and _can_start(name)


@functools.cache
def _can_start(name: str) -> bool:
    return _core.can_start(name)


def torch_place(index: int) -> tuple[Callable[[tuple[int, ...], Any], Any], Callable[[], int]] | None:
    """Gives two functions for a GPU: one allocates a torch tensor there, and one finds the current stream."""
    import torch

    if not backend_serves_torch(f"cuda:{index}"):
        return None
    torch.cuda.init()  # type: ignore[no-untyped-call]
    device = torch.device("cuda", index)
    # The public way makes a Stream object, which costs as much as the rest of a small batch.
    current_stream = functools.partial(torch._C._cuda_getCurrentRawStream, index)
    return lambda shape, dtype: torch.empty(shape, dtype=dtype, device=device), current_stream


def finish_torch_stream(name: str) -> None:
    import torch

    torch.cuda.current_stream(name).synchronize()


def copied_to(framework: str, tensor: _core.Tensor) -> Any:
    """Copies the tensor into the framework, which could not keep our own memory safe across its streams."""
    if framework == "torch":
        from torch.utils import dlpack

        return dlpack.from_dlpack(tensor).clone()
    import jax

    return jax.dlpack.from_dlpack(tensor).copy()
