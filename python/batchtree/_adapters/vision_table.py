"""The table of translations from the steps of torchvision and timm to our ops.

What a step does depends on what it is given: a PIL image goes through Pillow, and a tensor through torch.
"""

from __future__ import annotations

import dataclasses
import platform
import sys
from collections.abc import Callable
from typing import Any, Literal, NamedTuple

from batchtree._adapters.originals import Lacking
from batchtree._transforms import (
    augmenting,
    color,
    conversions,
    functions,
    geometry,
    pictures,
    spatial,
    values,
)
from batchtree._transforms.op_arguments import choice, reals
from batchtree._transforms.steps import Transform, with_arithmetic

Library = Literal["v1", "v2", "timm", "batchtree"]


class Picture(NamedTuple):
    """The kind of image that reaches a step."""

    form: str
    """"pil", or a tensor's dtype, or "tensor" if that is not known."""
    channels: int | None


@dataclasses.dataclass
class Step:
    """One step of a library, with the picture that it is given, which its rule changes to the result."""

    name: str
    library: Library
    arguments: dict[str, Any]
    picture: Picture

    @property
    def is_on_pil(self) -> bool:
        return self.picture.form == "pil"

    def needs(self, *forms: str) -> None:
        form = self.picture.form
        if form not in forms and not (form == "tensor" and forms != ("pil",)):
            given = {"pil": "a PIL image", "tensor": "a tensor"}.get(form, f"a {form} tensor")
            raise Lacking(f"{self.name} is given {given}")

    def gives(self, form: str | None = None, channels: int | None = None) -> None:
        self.picture = Picture(form or self.picture.form, channels or self.picture.channels)

    def made(self, op: Callable[..., Transform]) -> list[Transform]:
        """Makes the op with this step's arguments, and with the arithmetic that the step would use."""
        made = op(**self.arguments)
        if self.is_on_pil:
            return [with_arithmetic(made, pictures.arithmetic())]
        return [made if self.library == "batchtree" else with_arithmetic(made, "torch")]

    def check_per_channel(self, name: str) -> None:
        """torchvision broadcasts some mismatches and refuses others."""
        given, channels = self.arguments.get(name), self.picture.channels
        if given is None or isinstance(given, str):
            return
        numbers = reals(f"{self.name}: {name}", given)
        if channels is not None and len(numbers) not in (1, channels):
            raise Lacking(f"{self.name} has {len(numbers)} values of {name} for {channels} channels")
        if self.picture.form in ("pil", "uint8") and not all(number in range(256) for number in numbers):
            raise Lacking(f"{self.name} has {name}={given!r}, which is not a byte")


Rule = Callable[[Step], list[Transform]]

_FLOATS = ("float32", "float64")
_BYTES = ("pil", "uint8")
_ANY = (*_BYTES, *_FLOATS)
_ARM = ("aarch64", "arm64")


def _same(op: Callable[..., Transform], *forms: str) -> Rule:
    """Makes the rule for a step that has the same arguments as our op."""

    def rule(step: Step) -> list[Transform]:
        step.needs(*(forms or _ANY))
        for name in ("fill", "value"):
            step.check_per_channel(name)
        return step.made(op)

    return rule


def _nothing(step: Step) -> list[Transform]:
    return []


def _to_bytes(step: Step) -> list[Transform]:
    if step.name == "PILToTensor" and step.library == "v1":
        step.needs("pil")
    if not step.is_on_pil:
        return []
    step.gives("uint8")
    return [conversions.ToImage()]


def _to_tensor(step: Step) -> list[Transform]:
    if step.name == "ToTensor" and step.library in ("v1", "batchtree"):
        step.needs("pil")
    if not step.is_on_pil:
        return []
    op = values.ToDtype(step.arguments.pop("default_dtype"), scale=True, **step.arguments)
    step.gives(vars(op)["dtype"].name)
    return [conversions.ToTensor()] if step.picture.form == "float32" else [conversions.ToImage(), op]


def _to_dtype(step: Step) -> list[Transform]:
    if step.is_on_pil and step.library == "v2":
        return []
    step.needs("uint8", *_FLOATS)
    if isinstance(step.arguments["dtype"], dict):
        raise Lacking(f"{step.name} has a dtype for each class of input")
    op = values.ToDtype(**{"scale": True} | step.arguments)
    dtype = vars(op)["dtype"].name
    if step.picture.form in _FLOATS and "float" not in dtype:
        # The last bit of a float would decide a whole level.
        raise Lacking(f"{step.name} turns floats into {dtype}")
    # v1 divides by 255, as `ToTensor` does, and v2 multiplies by the reciprocal.
    divides = step.library == "v1" and (step.picture.form, dtype) == ("uint8", "float32")
    step.gives(dtype)
    return [conversions.ToTensor() if divides else op]


def _normalize(step: Step) -> list[Transform]:
    step.needs(*_FLOATS)
    step.check_per_channel("mean")
    step.check_per_channel("std")
    return step.made(values.Normalize)


def _resize(step: Step) -> list[Transform]:
    picks = geometry.interpolation_name(step.arguments["interpolation"]).startswith("nearest")
    if step.picture.form == "uint8" and not picks and step.library != "batchtree":
        capability = sys.modules["torch"].backends.cpu.get_cpu_capability()
        if step.library != "v2" or not (capability.startswith("AVX") or platform.machine() in _ARM):
            # Torch then resizes in floats, whose last bit can decide a level.
            raise Lacking(f"{step.name} is given a uint8 tensor")
    return _same(geometry.Resize)(step)


def _resize_in_proportion(step: Step) -> list[Transform]:
    given = step.arguments
    if given.pop("random_scale_prob") or given.pop("random_aspect_prob"):
        raise Lacking(f"{step.name} is random")
    for unused in ("random_scale_range", "random_scale_area", "random_aspect_range"):
        del given[unused]
    given["fit"] = {0.0: "cover", 1.0: "inside"}[given.pop("longest")]
    return _resize(step)


def _crop_or_pad(step: Step) -> list[Transform]:
    if (mode := step.arguments.pop("padding_mode")) != "constant":
        raise Lacking(f"{step.name} pads by {mode!r}")
    return _same(spatial.CenterCrop)(step)


def _trim(step: Step) -> list[Transform]:
    step.arguments["padding"] = -step.arguments.pop("border_size")
    return _same(spatial.Pad)(step)


def _ours(op: Callable[..., Transform], form: str | None = None) -> Rule:
    """Makes the rule for an op on tensors that only we have.

    `form` is its result's dtype, if that is known.
    """

    def rule(step: Step) -> list[Transform]:
        if step.library != "batchtree":
            raise Lacking(f"there is no op for {step.name}")
        step.needs("uint8", *_FLOATS)
        ops = step.made(op)
        step.picture = Picture(form or "tensor", step.picture.channels if form else None)
        return ops

    return rule


def _random_crop(step: Step) -> list[Transform]:
    if step.library == "v2" and step.arguments["padding"] is not None:
        left, right, top, bottom = step.arguments["padding"]
        step.arguments["padding"] = left, top, right, bottom
    return _same(spatial.RandomCrop)(step)


def _erasing(step: Step) -> list[Transform]:
    if step.arguments["value"] is None:
        step.arguments["value"] = "random"
    return _same(spatial.RandomErasing, "uint8", *_FLOATS)(step)


def _grayscale(step: Step) -> list[Transform]:
    ops = _same(color.Grayscale, "pil", *_FLOATS)(step)
    step.gives(channels=step.arguments["num_output_channels"])
    return ops


def _rgb(step: Step) -> list[Transform]:
    if step.picture.channels is None:
        raise Lacking("RGB depends on the number of channels")
    ops: list[Transform] = [color.Grayscale(3)] if step.picture.channels == 1 else []
    step.gives(channels=3)
    return ops


def _auto_augment(step: Step) -> list[Transform]:
    step.arguments["policy"] = choice(step.arguments["policy"], "value")
    return _same(augmenting.AutoAugment, *_BYTES)(step)


def _classification(step: Step) -> list[Transform]:
    """Translates the preset that `transforms()` of a model's weights gives."""
    given, ops = step.arguments, []
    resize = {
        "size": given.pop("resize_size"),
        **{key: given.pop(key) for key in ("interpolation", "antialias")},
    }
    for rule, arguments in (
        (_resize, resize),
        (TABLE["CenterCrop"], {"size": given.pop("crop_size")}),
        (_to_bytes, {}),
        (_to_dtype, {"dtype": "float32"}),
        (_normalize, given),
    ):
        step.arguments = arguments
        ops += rule(step)
    return ops


# The keys are the classes' names in their libraries. `vision_steps` handles steps that hold others.
TABLE: dict[str, Rule] = {
    "Identity": _nothing,
    "ToPureTensor": _nothing,
    "ToImage": _to_bytes,
    "PILToTensor": _to_bytes,
    "MaybePILToTensor": _to_bytes,
    "ToTensor": _to_tensor,
    "MaybeToTensor": _to_tensor,
    "ToDtype": _to_dtype,
    "ConvertImageDtype": _to_dtype,
    "Normalize": _normalize,
    "ImageClassification": _classification,
    "Clip": _ours(values.Clip),
    "Dequantize": _ours(values.Dequantize, "float32"),
    "PerRow": _ours(functions.PerRow),
    "Resize": _resize,
    "ResizeKeepRatio": _resize_in_proportion,
    "CenterCropOrPad": _crop_or_pad,
    "TrimBorder": _trim,
    "RandomResizedCrop": _same(geometry.RandomResizedCrop),
    "RandomResizedCropAndInterpolation": _same(geometry.RandomResizedCrop),
    "RandomAffine": _same(geometry.RandomAffine),
    "RandomRotation": _same(geometry.RandomRotation),
    "Pad": _same(spatial.Pad),
    "CenterCrop": _same(spatial.CenterCrop),
    "RandomCrop": _random_crop,
    "RandomHorizontalFlip": _same(spatial.RandomHorizontalFlip),
    "RandomVerticalFlip": _same(spatial.RandomVerticalFlip),
    "RandomErasing": _erasing,
    "GaussianNoise": _same(values.GaussianNoise, "uint8", *_FLOATS),
    "GaussianBlur": _same(color.GaussianBlur),
    "ColorJitter": _same(color.ColorJitter),
    "Grayscale": _grayscale,
    "RGB": _rgb,
    "RandomGrayscale": _same(color.RandomGrayscale),
    "RandomSolarize": _same(color.RandomSolarize),
    "RandomPosterize": _same(color.RandomPosterize, *_BYTES),
    "RandomEqualize": _same(color.RandomEqualize, *_BYTES),
    "RandomAutocontrast": _same(color.RandomAutocontrast),
    "RandomInvert": _same(color.RandomInvert),
    "RandomAdjustSharpness": _same(color.RandomAdjustSharpness),
    "RandAugment": _same(augmenting.RandAugment, *_BYTES),
    "TrivialAugmentWide": _same(augmenting.TrivialAugmentWide, *_BYTES),
    "AutoAugment": _auto_augment,
}
