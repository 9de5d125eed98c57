"""The op that turns a file's bytes into pixels."""

from __future__ import annotations

import operator
from typing import Any

from batchtree import _core
from batchtree._transforms.op_arguments import choice
from batchtree._transforms.steps import Transform

__all__ = ["DecodeImage"]


class DecodeImage(Transform):
    """The bytes of a JPEG or PNG file to uint8, channels first. Only what later crops keep is decoded.

    `mode` is "RGB", "RGB_ALPHA", "GRAY", "GRAY_ALPHA", or "UNCHANGED" for the stored channels, a palette's
    indices, and 16 bits as uint16. With `reduced_scale`, a JPEG that the next op shrinks may be decoded at
    1/2, 1/4 or 1/8 of its size, which changes pixels. An image of more than `max_pixels` is refused.

    >>> from PIL import Image
    >>> Image.new("RGB", (6, 4)).save("black.png")
    >>> DecodeImage()(Path("black.png").read_bytes()).shape
    (3, 4, 6)
    """

    def __init__(
        self,
        mode: Any = "RGB",
        apply_exif_orientation: bool = False,
        *,
        reduced_scale: bool = False,
        max_pixels: int = _core.Op.default_max_pixels,
    ) -> None:
        mode, turns, reduces = choice(mode, "name"), bool(apply_exif_orientation), bool(reduced_scale)
        self._define_op(
            "DecodeImage",
            mode=mode,
            apply_exif_orientation=turns,
            reduced_scale=reduces,
            max_pixels=operator.index(max_pixels),
        )
