"""Lets the engine read torchvision's datasets of images and labels, in place of their own code."""

from __future__ import annotations

import operator
import os
import sys
import weakref
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._adapters.originals import Lacking, check_unpatched
from batchtree._adapters.vision_steps import translate
from batchtree._adapters.vision_table import Picture
from batchtree._loader.registry import Native, Recognise, recognisers
from batchtree._loader.sources import overriding
from batchtree._loader.translation import Translation
from batchtree._transforms.composing import Compose
from batchtree._transforms.decoding import DecodeImage
from batchtree._transforms.native import native_steps, showing_rows_as
from batchtree._transforms.spatial import ToFormat
from batchtree._transforms.steps import Transform, to_steps

# This holds the images, their labels, the ops that make them channels-first pixels, and the number of
# channels.
Stored = tuple[Any, Any, list[Transform], int]


def _attribute(dataset: Any, name: str) -> Any:
    if hasattr(type(dataset), name) or name not in vars(dataset):
        # A property may answer differently for each item.
        raise Lacking(f"{type(dataset).__name__}.{name} is not a plain attribute")
    return vars(dataset)[name]


def _is_plain_array(value: Any) -> bool:
    if type(value) is np.ndarray:
        return value.dtype.kind in "biuf"
    torch = sys.modules["torch"]
    return type(value) is torch.Tensor and value.is_cpu and not value.requires_grad and not value.is_sparse


def _pixels(dataset: Any, kind: Any, *shapes: tuple[int | None, ...]) -> Any:
    """Gives the dataset's `data` if it is uint8 with rows of one of these shapes, where None is any size."""
    data = _attribute(dataset, "data")
    if kind is type(data) and _is_plain_array(data) and str(data.dtype).endswith("uint8"):
        for shape in shapes:
            sizes = zip(shape, data.shape[1:], strict=False)
            if len(shape) + 1 == data.ndim and all(wanted in (None, size) for wanted, size in sizes):
                return data
    raise Lacking(f"{type(dataset).__name__}.data is not the usual array of uint8 images")


def _labels(values: Any, count: int, *, as_int: bool = False) -> Any:
    """Stacks the first `count` labels as collation would. `as_int` applies `int()` to each first."""
    if type(values) in (list, tuple):
        kinds = set(map(type, values)) or {int}
        kind = kinds.pop()
        if not kinds and (kind in (bool, int, float) or issubclass(kind, np.integer | np.floating)):
            try:
                values = np.array(values, np.int64 if kind is int else kind)
            except OverflowError:
                raise Lacking("a label does not fit 64 bits") from None
            # The loader without torch leaves NumPy's numbers as they are.
            values = _core.convert(values, "torch") if kind in (bool, int, float) else values
    if not _is_plain_array(values) or values.ndim == 0 or len(values) < count:
        raise Lacking("its labels are not numbers of one type, one for each image")
    if not as_int:
        return values[:count]
    values = _core.convert(values[:count], "torch")
    if values.ndim != 1 or values.is_floating_point():
        raise Lacking("its labels are not integers")
    return values.long()


def _mnist(dataset: Any) -> Stored:
    data = _pixels(dataset, sys.modules["torch"].Tensor, (None, None))
    return data[:, None], _labels(_attribute(dataset, "targets"), len(data), as_int=True), [], 1


def _qmnist(dataset: Any) -> Stored:
    data = _pixels(dataset, sys.modules["torch"].Tensor, (None, None))
    labels = _labels(_attribute(dataset, "targets"), len(data))
    if _attribute(dataset, "compat"):
        labels = _labels(labels[:, 0] if labels.ndim == 2 else None, len(data), as_int=True)
    return data[:, None], labels, [], 1


def _cifar(dataset: Any) -> Stored:
    data = _pixels(dataset, np.ndarray, (None, None, 3), (None, None))
    labels = _labels(_attribute(dataset, "targets"), len(data))
    if data.ndim == 3:
        return _as_torch(data[:, None]), labels, [], 1
    return _as_torch(data), labels, [ToFormat("nchw", source="nhwc")], 3


def _svhn(dataset: Any) -> Stored:
    data = _pixels(dataset, np.ndarray, (3, None, None))
    return _as_torch(data), _labels(_attribute(dataset, "labels"), len(data), as_int=True), [], 3


def _as_torch(array: Any) -> Any:
    return _core.convert(array, "torch")


# This keeps, by a dataset's id, its last samples and working directory, and the columns made of them.
_listings: dict[int, tuple[Sequence[Any], str, Any, Any]] = {}


def _listed(dataset: Any) -> tuple[Any, Any]:
    """Gives a folder's files and labels.

    They are kept, since comparing samples is much quicker than reading them.
    """
    samples, here, known = _attribute(dataset, "samples"), os.getcwd(), _listings.get(id(dataset))
    if type(samples) not in (list, tuple):
        raise Lacking(f"{type(dataset).__name__}.samples is not a list")
    if (
        known
        and known[1] == here
        and len(known[0]) == len(samples)
        and all(map(operator.is_, known[0], samples))
    ):
        return known[2:]
    kinds = set(map(type, samples))
    if not kinds <= {tuple, list} or not set(map(len, samples)) <= {2}:
        raise Lacking(f"{type(dataset).__name__}.samples are not pairs of a path and a label")
    try:
        files = _as_torch(_core.Ragged.from_files([sample[0] for sample in samples]))
    except _core.Error as error:
        raise Lacking(f"{type(dataset).__name__}.samples has no paths ({error})") from None
    labels = _labels([sample[1] for sample in samples], len(samples))
    if not known:
        weakref.finalize(dataset, _listings.pop, id(dataset), None)
    # A pair that is a list can change unseen.
    _listings[id(dataset)] = () if list in kinds else tuple(samples), here, files, labels
    return files, labels


def _folder(dataset: Any) -> Stored:
    vision, read = sys.modules["torchvision"], _attribute(dataset, "loader")
    module = vision.datasets.folder
    is_default = read is module.default_loader and vision.get_image_backend() == "PIL"
    if not (is_default or read is module.pil_loader):
        raise Lacking(
            f"{type(dataset).__name__} has the loader {getattr(read, '__name__', type(read).__name__)}"
        )
    check_unpatched(module, ("default_loader", "pil_loader"), ("torchvision",))
    # Pillow warns above its limit, and refuses above twice that.
    limit = module.Image.MAX_IMAGE_PIXELS
    most = sys.maxsize if limit is None else min(2 * limit, sys.maxsize)
    return *_listed(dataset), [DecodeImage(max_pixels=int(most))], 3


# The first match is taken, so a class must come before its bases.
_READERS: dict[str, Callable[[Any], Stored]] = {
    "QMNIST": _qmnist,
    "MNIST": _mnist,
    "CIFAR10": _cifar,
    "SVHN": _svhn,
    "DatasetFolder": _folder,
}


def _native(dataset: Any, stored: Callable[[Any], Stored]) -> Native:
    name = type(dataset).__name__
    check_unpatched(type(dataset), ("__getitem__", "__len__"), ("torchvision",))
    if "__getitems__" in vars(dataset):
        raise Lacking(f"{name} has been given a __getitems__")
    if _attribute(dataset, "target_transform") is not None:
        raise Lacking(f"{name} has a target_transform")
    images, labels, ops, channels = stored(dataset)
    transform = _attribute(dataset, "transform")
    try:
        more, picture = translate(Compose([]) if transform is None else transform, Picture("pil", channels))
        if picture.form == "pil":
            raise Lacking("no step makes a tensor of the PIL image")
        # The dataset's own code would give its functions torch's tensors.
        steps = showing_rows_as(to_steps(ops + more), "torch")
        has_functions = any(step.on_sample for step in native_steps(steps))
        if has_functions or not isinstance(images, _core.Ragged):
            # What the ops refuse is left to torchvision, to do or to refuse in its own words.
            _core.apply(steps, images[:1], True, 0)
    except (Lacking, _core.Error) as cause:
        raise Lacking(f"in the transform of {name}, {cause}") from None
    view = _core.DataView(_core.dict_of_fields([images, labels], None))
    return Native(view, list, Translation((steps,), picture.form))


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    datasets = sys.modules.get("torchvision.datasets")
    for name, stored in _READERS.items():
        base: Any = getattr(datasets, name, ())
        if isinstance(dataset, base):
            try:
                return overriding(dataset, base) or _native(dataset, stored)
            except Lacking as cause:
                return str(cause)
    return None


recognisers.append(_recognise)
