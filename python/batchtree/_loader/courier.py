"""Takes batches through torch to a GPU that the engine's own backend cannot reach."""

from __future__ import annotations

import collections
import functools
import sys
from typing import TYPE_CHECKING, Any

from batchtree._base.devices import backend_serves_torch

if TYPE_CHECKING:
    import torch

# As in the backend, the device holds only a few crates above this size at a time.
_SMALL_BYTES = 1 << 18
_MOST_LARGE = 3


class Courier:
    """Sends crates of pinned bytes. torch itself keeps such memory from reuse until its copies are done."""

    def __init__(self, device: str) -> None:
        self._torch, self._device = sys.modules["torch"], device
        self._side = self._torch.cuda.Stream(device)
        # These events tell when the loop's stream will have read each of the latest large crates.
        self._read: collections.deque[Any] = collections.deque(maxlen=_MOST_LARGE)

    def crate(self, nbytes: int) -> torch.Tensor:
        """Allocates pinned bytes. The loader's threads call this and then fill them."""
        # A new thread's device is the first, on which pinning might start a context.
        with self._torch.cuda.device(self._device):
            pinned: torch.Tensor = self._torch.empty(
                nbytes, dtype=self._torch.uint8, device="cpu", pin_memory=True
            )
        return pinned

    def send(self, crate: torch.Tensor) -> tuple[torch.Tensor, Any]:
        if len(self._read) == _MOST_LARGE and crate.nbytes > _SMALL_BYTES:
            self._read[0].synchronize()
        with self._torch.cuda.stream(self._side):
            return crate.to(self._device, non_blocking=True), self._side.record_event()

    def unpack(
        self, sent: tuple[torch.Tensor, Any], places: list[tuple[int, int, torch.dtype, tuple[int, ...]]]
    ) -> list[torch.Tensor]:
        there, arrived = sent
        current = self._torch.cuda.current_stream(self._device)
        current.wait_event(arrived)
        there.record_stream(current)
        # A copy belongs to the loop's stream, and keeping it does not keep the other fields.
        fields = [there[at : at + size].view(dtype).view(shape).clone() for at, size, dtype, shape in places]
        if there.nbytes > _SMALL_BYTES:
            self._read.append(current.record_event(self._torch.cuda.Event(blocking=True)))
        return fields

    def carry(self, array: Any) -> Any:
        """Queues the move of a plain tensor that was finished elsewhere, and passes anything else by."""
        torch = self._torch
        if type(array) is not torch.Tensor or not array.is_cpu or array.layout != torch.strided:
            return array
        if array.requires_grad or array.is_nested or array.is_quantized:
            return array
        # Even a pinned tensor is copied, since its owner may write to it before the transfer has run.
        with torch.cuda.device(self._device):
            pinned = torch.empty_like(array, device="cpu", pin_memory=True)
        return pinned.copy_(array).to(self._device, non_blocking=True)


# Each device gets one courier and so one side stream, since torch keeps freed memory apart by stream.
_courier_to = functools.cache(Courier)


def courier_for(device: str | None) -> Courier | None:
    """Gives the courier to a GPU that only torch can reach, and None for any other device."""
    torch = sys.modules.get("torch")
    if device is None or not device.startswith("cuda") or torch is None or not torch.cuda.is_available():
        return None
    return None if backend_serves_torch(device) else _courier_to(device)
