"""Pillow's images as arrays and back. Pillow is imported only by those who have one."""

from __future__ import annotations

import sys
from collections.abc import Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._transforms.native import NativeStep, Step, native_steps

_MOVES = {"Pad", "CenterCrop", "RandomCrop", "RandomHorizontalFlip", "RandomVerticalFlip"}
_RESAMPLES = {"Resize", "RandomResizedCrop", "RandomAffine", "RandomRotation"}


def is_picture(value: Any) -> bool:
    module = sys.modules.get("PIL.Image")
    return module is not None and isinstance(value, module.Image)


def arithmetic() -> str:
    """Gives the engine's name for the arithmetic of the installed Pillow."""
    return "pillow" if int(sys.modules["PIL"].__version__.partition(".")[0]) >= 13 else "pillow-12"


def channels_first(picture: Any) -> Any:
    """Views a picture, or an array in a picture's order, with the channels first."""
    pixels = np.asarray(picture)
    if pixels.ndim not in (2, 3):
        raise _core.ShapeError(f"expected an image of [H, W] or [H, W, C] but got shape {list(pixels.shape)}")
    if not pixels.dtype.isnative:
        pixels = pixels.astype(pixels.dtype.newbyteorder("="))
    return np.atleast_3d(pixels).transpose(2, 0, 1)


def picture_like(model: Any, planes: Any) -> Any:
    from PIL import Image

    pixels = planes[0] if len(planes) == 1 else planes.transpose(1, 2, 0)
    if model.mode in ("L", "RGB") or planes.dtype != np.uint8:
        return Image.fromarray(pixels)
    picture = Image.frombytes(model.mode, pixels.shape[1::-1], pixels.tobytes())
    if model.palette is not None:
        picture.putpalette(model.getpalette(None), model.palette.mode)
    picture.info.update(model.info)
    return picture


def check_mode(picture: Any, steps: Sequence[Step]) -> None:
    """Pillow has rules of its own for palettes and alpha, so such pixels may only be moved."""
    if picture.mode in ("L", "RGB"):
        return
    for step in native_steps(steps):
        picks = step.name in _RESAMPLES and step.arguments["interpolation"].startswith("nearest")
        if not (picks or step.name in _MOVES or "branches" in step.arguments):
            raise _core.DTypeError(
                f"{step.name}: expected a PIL image of mode RGB or L but got {picture.mode}; "
                'call convert("RGB") first'
            )


def names_its_axes(steps: Sequence[Step]) -> bool:
    """Whether a `ToFormat` says in which order the axes come, so that a picture is given as it lies."""
    return any(step.name == "ToFormat" and step.arguments["source"] for step in native_steps(steps))


def for_ops(value: Any, steps: Sequence[Step], first: int = 0) -> Any:
    """Puts the channels of a picture, or of a list of them, first if the step at `first` is the engine's."""
    is_list = isinstance(value, list | tuple) and bool(value) and is_picture(value[0])
    if not (is_list or is_picture(value)) or first >= len(steps) or not isinstance(steps[first], NativeStep):
        return value
    convert = np.asarray if names_its_axes(steps[first:]) else channels_first
    return [convert(each) for each in value] if is_list else convert(value)
