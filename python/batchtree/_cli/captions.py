"""Writes under the pictures that `preview` draws."""

from __future__ import annotations

from typing import Any

import numpy as np

_HEIGHT = 14
# Narrower pictures have no room for a word.
_LEAST_WIDTH = 24


def added(images: Any, names: list[str]) -> Any:
    """Writes each name under its image, whose channels are last, if Pillow is installed."""
    _, _, width, channels = images.shape
    if not names or width < _LEAST_WIDTH:
        return images
    try:
        from PIL import Image, ImageDraw
    except ImportError:
        return images
    strips = []
    for name in names:
        strip = Image.new({1: "L", 3: "RGB", 4: "RGBA"}[channels], (width, _HEIGHT), "white")
        ImageDraw.Draw(strip).text(
            (1, 0), name[:width].encode("latin-1", "replace").decode("latin-1"), "black"
        )
        strips.append(np.atleast_3d(np.asarray(strip)))
    return np.concatenate([images, np.stack(strips)], axis=1)
