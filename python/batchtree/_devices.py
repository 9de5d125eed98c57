"""Devices, as the native engine names them."""

from __future__ import annotations

import sys
from typing import Any


def device_name(device: Any) -> str:
    """Such as "cpu" or "cuda:1", from a name, a `torch.device` or an accelerator's number."""
    if isinstance(device, str) and device == "cpu":
        return device
    torch = sys.modules.get("torch")
    if torch is None:
        return str(device)
    parsed = torch.device(device)
    if parsed.type in ("cpu", "meta"):
        return str(parsed.type)
    # Without a number it is the current one, which only a tensor on it tells for every type of device.
    return str(parsed if parsed.index is not None else torch.empty(0, device=parsed).device)
