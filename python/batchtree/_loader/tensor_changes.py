"""Ways to keep or change a torch tensor.

The loader uses a batch's tensors again only after it has seen, on the installed torch, that it notices each
of these. Whatever a function returns is kept during that trial.
"""

from __future__ import annotations

import contextlib
import threading
from collections.abc import Callable
from typing import Any


def run_unobserved(trial: Callable[[], None]) -> None:
    """Runs the trial on a new thread, which has none of the user's modes, hooks and profilers.

    A trial that cannot run or that raises proves nothing, and the loader then makes every tensor anew.
    """

    def attempt() -> None:
        with contextlib.suppress(Exception):
            trial()

    thread = threading.Thread(target=attempt)
    with contextlib.suppress(RuntimeError):
        thread.start()
        thread.join()


def share_only_the_version(tensor: Any) -> Any:
    """Returns a tensor with memory of its own, whose writes still count as writes to this one."""
    other = tensor.detach()
    other.data = other.clone()
    return other


def _save_for_backward(tensor: Any) -> Any:
    return tensor * tensor.new_ones(()).requires_grad_()


def _need_grad_for_a_while(tensor: Any) -> None:
    tensor.requires_grad_().requires_grad_(False)


def _write(tensor: Any) -> None:
    tensor.zero_()


def _change_strides(tensor: Any) -> None:
    tensor.data = tensor.t()


def _change_dtype(tensor: Any) -> None:
    tensor.data = tensor.view(tensor.int().dtype)


def _change_storage(tensor: Any) -> None:
    tensor.data = tensor.clone()


def _swap(tensor: Any) -> None:
    import torch

    torch._C._swap_tensor_impl(tensor, tensor.clone())


CHANGES: tuple[Callable[[Any], Any], ...] = (
    lambda tensor: tensor.detach(),
    lambda tensor: tensor.untyped_storage(),
    share_only_the_version,
    _save_for_backward,
    _need_grad_for_a_while,
    _write,
    _change_strides,
    _change_dtype,
    _change_storage,
    _swap,
)
