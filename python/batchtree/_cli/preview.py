"""Draw the first rows of an image field as a grid."""

from __future__ import annotations

import argparse
import math
from typing import Any

import numpy as np

from batchtree import _core, transforms
from batchtree._base.paths import expanded
from batchtree._cli import source
from batchtree._dict.keys import key_parts
from batchtree._trees import joins

_GAP = 2
_THUMBNAIL = 128
_CHANNELS = (1, 3, 4)


def add_arguments(parser: argparse.ArgumentParser) -> None:
    parser.add_argument("path", metavar="PATH")
    parser.add_argument("-o", "--output", required=True, metavar="PNG")
    parser.add_argument(
        "--field", help='with dots between nested keys; by default "image" or the first that fits'
    )
    parser.add_argument("-n", "--rows", type=int, default=64, metavar="N", help="how many to draw (64)")


def run(options: argparse.Namespace) -> None:
    if options.rows < 1 or not options.output.lower().endswith(".png"):
        raise _core.ArgumentError("expected a positive number of rows and an output that ends in .png")
    data = _first_rows(source.read(options.path), options.rows)
    fields = {".".join(key_parts(key)): leaf for key, leaf in source.fields_of(data).items()}
    names = [options.field] if options.field is not None else sorted(fields, key=lambda name: name != "image")
    images = next(
        (found for name in names if (found := _images(fields.get(name), options.rows)) is not None), None
    )
    if images is None:
        wanted = "no field" if options.field is None else f"no field {options.field!r}"
        raise _core.ArgumentError(
            f"{options.path!r} has {wanted} that holds images; the fields are {list(fields)[:20]}"
        )
    _core.save_png(_grid(_as_bytes(images)), expanded(options.output, "preview"))


def _first_rows(data: source.Source, rows: int) -> Any:
    parts = iter(data.parts())
    first = next(parts)
    while first.batch_size and len(first) < rows and (more := next(parts, None)) is not None:
        first = joins.cat([first, more[: rows - len(first)]])
    return first


def _images(field: Any, rows: int) -> Any:
    """The first rows with channels last, or None if they are not images."""
    if source.holds_image_files(field):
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


def _grid(images: Any) -> Any:
    count, height, width, channels = images.shape
    across = math.ceil(math.sqrt(count))
    down = math.ceil(count / across)
    cells = np.pad(images, ((0, across * down - count), (0, _GAP), (0, _GAP), (0, 0)))
    grid = cells.reshape(down, across, height + _GAP, width + _GAP, channels).swapaxes(1, 2)
    return grid.reshape(down * (height + _GAP), -1, channels)[:-_GAP, :-_GAP]
