"""Pillow, for the images that our decoders lack or refuse. The engine calls it on any thread."""

from __future__ import annotations

import io
from typing import Any

import numpy as np

from batchtree._base.extras import how_to_install

_MODES = (None, "L", "LA", "RGB", "RGBA")


def decode(file: bytes, channels: int, upright: bool, reduction: int, max_pixels: int) -> Any:
    """Gives pixels with the channels last, or text that says why not. 0 channels means as stored."""
    try:
        from PIL import Image, ImageOps, UnidentifiedImageError
    except ImportError:
        return f"Pillow reads more, but it is not installed; {how_to_install('PIL')}"
    try:
        image: Image.Image = Image.open(io.BytesIO(file))
        if image.format == "EPS":
            return "PostScript is a program, and is not run"
        if image.width * image.height > max_pixels:
            return f"the image is {image.width} by {image.height} pixels, and max_pixels is {max_pixels}"
        if upright:
            ImageOps.exif_transpose(image, in_place=True)
        if channels or image.mode == "1":
            image = image.convert(_MODES[channels] or "L")
        pixels = np.atleast_3d(np.asarray(image if reduction == 1 else image.reduce(reduction)))
    except MemoryError:
        raise
    except UnidentifiedImageError:
        return "Pillow does not know it either"
    except Exception as error:
        return f"Pillow says {str(error)!a:.200}"
    return pixels.astype(pixels.dtype.newbyteorder("="))
