"""Draw rows of an image field as a grid, some of each class."""

from __future__ import annotations

import argparse
import json
import math
import warnings
from typing import Any

import numpy as np

from batchtree import _core, transforms
from batchtree._base.paths import expanded
from batchtree._base.text import printable
from batchtree._cli import captions, sampling, source
from batchtree._dict.keys import key_parts

_GAP = 2
_THUMBNAIL = 128
_CHANNELS = (1, 3, 4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("-o", "--output", required=True, metavar="PNG")
    parser.add_argument(
        "--field", help='with dots between nested keys; by default "image" or the first that fits'
    )
    parser.add_argument("--episodes", metavar="PATTERN", help="the groups of HDF5 or Zarr to join")
    parser.add_argument("-n", "--rows", type=int, default=64, metavar="N", help="how many to draw (64)")


def run(options: argparse.Namespace) -> None:
    if options.rows < 1 or not options.output.lower().endswith(".png"):
        raise _core.ArgumentError("expected a positive number of rows and an output that ends in .png")
    data = source.read(options.path, episodes=options.episodes)
    first = next(iter(data.parts()))
    key = _image_key(first, options)
    labels: list[Any] = []
    if first.batch_size and str(getattr(first.get(key), "format", "")) not in ("chw", "hwc", "chwn"):
        pictures, labels = sampling.across_classes(data, key, options.rows, _picture)
        if not pictures:
            raise _core.FileFormatError(f"{options.path!r} has no image that can be read")
        images = _as_bytes(np.stack(pictures))
    else:
        images = _as_bytes(_images(first.get(key), options.rows))
    classes = _classes(data)
    names = [printable(str(classes.get(label, label))) for label in labels]
    across = math.ceil(math.sqrt(len(images)))
    _core.save_png(_grid(captions.added(images, names), across), expanded(options.output, "preview"))
    # The picture may have no room for a name, or no letters for it.
    for start in range(0, len(names) if classes else 0, across):
        print(*names[start : start + across], sep="  |  ")


def _image_key(part: Any, options: argparse.Namespace) -> Any:
    keys = {".".join(key_parts(key)): key for key in source.fields_of(part)}
    for name in (
        [options.field] if options.field is not None else sorted(keys, key=lambda name: name != "image")
    ):
        field = part.get(keys[name]) if name in keys else None
        if source.holds_image_files(field) or (
            isinstance(field, _core.Tensor) and _images(field, 1) is not None
        ):
            return keys[name]
    wanted = "no field" if options.field is None else f"no field {options.field!r}"
    raise _core.ArgumentError(
        f"{options.path!r} has {wanted} that holds images; the fields are {list(keys)[:20]}"
    )


def _classes(data: source.Source) -> dict[Any, Any]:
    try:
        names = json.loads(data.metadata.get("classes", "[]"))
    except (ValueError, RecursionError):
        return {}
    return dict(enumerate(names)) if isinstance(names, list) else {}


def _picture(one_row: Any, number: int) -> Any:
    """Gives a row's picture with the channels last, or None if it is broken."""
    try:
        return _images(one_row, 1)[0]
    except (_core.FileFormatError, OSError) as error:
        (cause,) = _core.broken_images(one_row, number) or [error]
        warnings.warn(f"left out {cause}", stacklevel=1)
        return None


def _images(field: Any, rows: int) -> Any:
    """Gives the first rows with channels last, or None if they are not images."""
    if isinstance(field, _core.Ragged) and field.content in ("files", "bytes"):
        steps = [
            transforms.DecodeImage(apply_exif_orientation=True),
            transforms.Resize(_THUMBNAIL),
            transforms.CenterCrop(_THUMBNAIL),
        ]
        field = _core.convert(transforms.Compose(steps).batched(field[:rows]), "batchtree")
    if not isinstance(field, _core.Tensor) or len(field.shape) not in (3, 4) or 0 in field.shape:
        return None
    label = str(field.format)
    if label in ("chw", "hwc"):
        field, label = field[None], "n" + label
    elif label == "chwn":
        field, label = field.permute(3, 0, 1, 2), "nchw"
    images = field[:rows].numpy()
    if images.ndim == 3:
        images = images[..., None]
    elif label == "nchw" or (label != "nhwc" and images.shape[1] in _CHANNELS):
        images = images.transpose(0, 2, 3, 1)
    return images if images.shape[3] in _CHANNELS and images.dtype.kind in "biuf" else None


def _as_bytes(images: Any) -> Any:
    """Values from 0 to 1 are scaled, and any others but uint8 are stretched over their range."""
    if images.dtype == np.uint8:
        return images
    values = images.astype(np.float64)
    finite = values[np.isfinite(values)]
    low, high = (finite.min(), finite.max()) if finite.size else (0, 1)
    if low >= 0 and high <= 1:
        low, high = 0, 1
    return np.rint(np.nan_to_num((values - low) / (high - low or 1)).clip(0, 1) * 255).astype(np.uint8)


def _grid(images: Any, across: int) -> Any:
    count, height, width, channels = images.shape
    down = math.ceil(count / across)
    cells = np.pad(images, ((0, across * down - count), (0, _GAP), (0, _GAP), (0, 0)))
    grid = cells.reshape(down, across, height + _GAP, width + _GAP, channels).swapaxes(1, 2)
    return grid.reshape(down * (height + _GAP), -1, channels)[:-_GAP, :-_GAP]
