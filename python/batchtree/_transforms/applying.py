"""Applies steps outside a loader: to arrays, and to one sample, which may be a picture or any object."""

from __future__ import annotations

import sys
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.seeds import checked_seed, draw_seed
from batchtree._transforms import pictures
from batchtree._transforms.native import NativeStep, Step, is_random, native_steps

_CONVERSIONS = {"ToTensor", "ToImage", "PILToTensor"}
# The results of these ops cannot be turned back into pictures.
_FOR_ARRAYS = _CONVERSIONS | {
    *("ToDtype", "Normalize", "Dequantize", "Clip", "GaussianNoise", "OneHot"),
    *("ToFormat", "DecodeImage", "PadSequence"),
}


def draw_seed_for(sample: Any) -> int:
    """Draws from torch's global generator for a tensor, and from NumPy's for other arrays.

    For anything else it is torch's if that is in use, since torchvision's ops draw from it.
    """
    is_for_torch = _core.is_torch_tensor(sample) or (not _core.is_array(sample) and "torch" in sys.modules)
    return draw_seed(None, from_torch=is_for_torch)


def apply_to_array(steps: list[Step], array: Any, *, batched: bool, seed: int | None = None) -> Any:
    if seed is None:
        seed = draw_seed(None, from_torch=_core.is_torch_tensor(array)) if is_random(steps) else 0
    return _core.apply(steps, pictures.for_ops(array, steps), batched, checked_seed(seed))


def apply_to_sample(steps: Sequence[Step], sample: Any) -> Any:
    """Applies steps as torchvision does: a callable gets the last step's result, and a picture stays one."""
    left = [step.on_sample or step if isinstance(step, NativeStep) else step for step in steps]
    while left:
        first = left[0]
        if not isinstance(first, _core.Op) and not _core.is_array(sample):
            sample, taken = first(sample), 1
        elif pictures.is_picture(sample):
            sample, taken = _on_picture(left, sample)
        else:
            sample, taken = _on_array(left, sample)
        left = left[taken:]
    return sample


def _name(step: Step) -> str | None:
    return step.name if isinstance(step, NativeStep) else None


def _as_tensor(planes: Any) -> Any:
    import torch

    return torch.from_numpy(np.array(planes, order="C"))


def _suits_pictures(step: Step) -> bool:
    return isinstance(step, NativeStep) and not any(each.name in _FOR_ARRAYS for each in native_steps([step]))


# `_on_picture` and `_on_array` apply some of the steps, and return the sample and the number applied.


def _on_picture(steps: list[Step], picture: Any) -> tuple[Any, int]:
    ops: list[Step] = []
    for step in steps:
        if not (isinstance(step, NativeStep) and _suits_pictures(step)):
            break
        ops.append(step.with_argument("arithmetic", pictures.arithmetic()))
    if _name(steps[0]) == "Grayscale" and picture.mode not in ("L", "RGB"):
        picture = picture.convert("L")
    pictures.check_mode(picture, ops)
    planes = pictures.channels_first(picture)
    if ops:
        planes = _core.apply(ops, planes, False, draw_seed_for(picture) if is_random(ops) else 0)
    if len(ops) < len(steps) and _name(steps[len(ops)]) in _CONVERSIONS:
        return _as_tensor(planes), len(ops)
    if ops:
        return pictures.picture_like(picture, planes), len(ops)
    if pictures.names_its_axes(steps):
        return np.asarray(picture), 0
    raise _core.DTypeError(f"{_name(steps[0])}: expected an array but got a PIL image; put ToImage() first")


class _BecamePicture(Exception):
    """Takes a callable's result, and the number of steps done, out of the engine."""


def _watched(function: Callable[[Any], Any], taken: int) -> Callable[[Any], Any]:
    def call(sample: Any) -> Any:
        result = function(sample)
        if pictures.is_picture(result):
            raise _BecamePicture(result, taken)
        return result

    return call


def _on_array(steps: list[Step], sample: Any) -> tuple[Any, int]:
    if _name(steps[0]) in ("ToTensor", "ToImage"):
        if isinstance(sample, np.ndarray):
            sample = _as_tensor(pictures.channels_first(sample))
        elif _core.is_torch_tensor(sample) and sample.ndim == 2:
            sample = sample[None]
    # The engine runs the callables too, which keeps the format and the order of the draws across them.
    run: list[Step] = []
    for step in steps:
        if run and not isinstance(run[-1], _core.Op) and _name(step) in _CONVERSIONS:
            break
        run.append(step if isinstance(step, _core.Op) else _watched(step, len(run) + 1))
    try:
        return apply_to_array(run, sample, batched=False), len(run)
    except _BecamePicture as stop:
        return stop.args[0], stop.args[1]
