"""The generator of one of torch's random samplers, whose state decides the sampler's order."""

from __future__ import annotations

import base64
import contextlib
import sys
from collections.abc import Iterator
from typing import Any


def _generator(sampler: Any) -> Any:
    return sys.modules["torch"].default_generator if sampler.generator is None else sampler.generator


def generator_state(sampler: Any) -> str:
    return base64.b64encode(_generator(sampler).get_state().numpy().tobytes()).decode()


def set_generator_state(sampler: Any, state: str) -> None:
    torch = sys.modules["torch"]
    _generator(sampler).set_state(torch.frombuffer(bytearray(base64.b64decode(state)), dtype=torch.uint8))


@contextlib.contextmanager
def replaying(sampler: Any, state: str) -> Iterator[None]:
    """Has the sampler draw as it once did.

    The global generator is the user's, so it is put back afterwards.
    """
    before = generator_state(sampler)
    set_generator_state(sampler, state)
    try:
        yield
    finally:
        if sampler.generator is None:
            set_generator_state(sampler, before)
