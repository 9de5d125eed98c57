"""Image files for the tests, written by Pillow where it can."""

import functools
import io
import struct
import zlib

import numpy as np
from PIL import Image
from sklearn.datasets import load_sample_image


@functools.cache
def photograph(height=75, width=100, top=150, left=200):
    return Image.fromarray(load_sample_image("china.jpg")[top : top + height, left : left + width])


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def channels_first(image):
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1)


def png(width, height, depth, color_type, lines, *, interlaced=False):
    """For what Pillow reads but does not write."""

    def chunk(name, data):
        return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))

    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + line for line in lines))
    return b"\x89PNG\r\n\x1a\n" + chunk(b"IHDR", header) + chunk(b"IDAT", pixels) + chunk(b"IEND", b"")


def interlaced_png(image):
    pixels = np.array(image)
    passes = [
        (0, 0, 8, 8),
        (0, 4, 8, 8),
        (4, 0, 8, 4),
        (0, 2, 4, 4),
        (2, 0, 4, 2),
        (0, 1, 2, 2),
        (1, 0, 2, 1),
    ]
    lines = [line.tobytes() for y, x, down, across in passes for line in pixels[y::down, x::across]]
    return png(image.width, image.height, 8, 2, lines, interlaced=True)


def with_alpha(image):
    image = image.copy()
    image.putalpha(Image.linear_gradient("L").resize(image.size))
    return image


def with_black_ink(image):
    *inks, _ = image.convert("CMYK").split()
    return Image.merge("CMYK", (*inks, Image.linear_gradient("L").resize(image.size)))


@functools.cache
def every_kind():
    image = photograph()
    deep = (np.array(image).astype(np.uint16) * 256 + 200).astype(">u2")
    plain = encoded(image, quality=90)
    return {
        "4:2:0": plain,
        "4:2:2": encoded(image, subsampling="4:2:2"),
        "4:4:4": encoded(image, subsampling="4:4:4"),
        "progressive": encoded(image, progressive=True),
        "restarts": encoded(image, restart_marker_blocks=3),
        "trailer": plain + b"what cameras append",
        "stray bytes": plain.replace(b"\xff\xdb", b"\0\0\xff\xdb", 1),
        "grey": encoded(image.convert("L")),
        "cmyk": encoded(with_black_ink(image)),
        "stored as rgb": encoded(image, keep_rgb=True),
        "png": encoded(image, "PNG"),
        "interlaced": interlaced_png(image),
        "alpha": encoded(with_alpha(image), "PNG"),
        "grey png": encoded(image.convert("L"), "PNG"),
        "grey alpha": encoded(with_alpha(image.convert("L")), "PNG"),
        "one bit": encoded(image.convert("1"), "PNG"),
        "palette": encoded(image.quantize(200), "PNG"),
        "small palette": encoded(image.quantize(13), "PNG", transparency=2),
        "16 bits": png(image.width, image.height, 16, 2, [line.tobytes() for line in deep]),
    }
