"""Image files for the tests, written by Pillow where it can."""

import functools
import io
import struct
import zlib

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image


@functools.cache
def photograph(height=75, width=100, top=150, left=200):
    return Image.fromarray(load_sample_image("china.jpg")[top : top + height, left : left + width])


def noise(*shape):
    return torch.randint(256, shape, dtype=torch.uint8, generator=torch.Generator().manual_seed(0))


def encoded(image, format="JPEG", **options):
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def channels_first(image):
    return np.atleast_3d(np.array(image)).transpose(2, 0, 1)


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, depth, color_type, lines, *, interlaced=False):
    """Writes the kinds of image that Pillow reads but does not write."""
    header = struct.pack(">IIBBBBB", width, height, depth, color_type, 0, 0, interlaced)
    pixels = zlib.compress(b"".join(b"\0" + line for line in lines))
    chunks = (b"IHDR", header), (b"IDAT", pixels), (b"IEND", b"")
    return b"\x89PNG\r\n\x1a\n" + b"".join(png_chunk(*chunk) for chunk in chunks)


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


@functools.cache
def further_kinds():
    """What only a folder from the wild has. Pillow decodes those from "bmp" on for us."""
    image, plain, lossless = photograph(), every_kind()["4:2:0"], every_kind()["png"]
    frames = {"save_all": True, "append_images": [image.rotate(40)]}
    grey = np.array(image.convert("L"))
    scans = every_kind()["progressive"].split(b"\xff\xda")
    return {
        "webp": encoded(image, "WEBP"),
        "odd webp": encoded(photograph(73, 97), "WEBP", quality=20),
        "lossless webp": encoded(image, "WEBP", lossless=True),
        "alpha webp": encoded(with_alpha(image), "WEBP"),
        "animated webp": encoded(with_alpha(image), "WEBP", **frames),
        "animated png": encoded(image, "PNG", **frames),
        "two pictures": encoded(image, "MPO", **frames),
        "2 bits": png(100, 75, 2, 0, [line[:25].tobytes() for line in grey]),
        "16-bit grey": encoded(Image.fromarray(grey.astype(np.uint16)), "PNG"),
        "16-bit grey alpha": png(100, 75, 16, 4, [line.tobytes() for line in np.array(with_alpha(image))]),
        "16-bit alpha": png(100, 75, 16, 6, [line.tobytes() * 2 for line in np.array(with_alpha(image))]),
        "bmp": encoded(image, "BMP"),
        "tiff": encoded(with_alpha(image), "TIFF", compression="tiff_lzw"),
        "one-bit tiff": encoded(image.convert("1"), "TIFF"),
        "gif": encoded(image, "GIF", **frames),
        "ppm": encoded(image, "PPM"),
        "pgm": encoded(image.convert("L"), "PPM"),
        "ends early": plain[: len(plain) // 2] + b"\xff\xd9",
        "wrong checksum": lossless[:-16] + bytes(4) + lossless[-12:],
        **{f"{count} scans": b"\xff\xda".join(scans[: count + 1]) + b"\xff\xd9" for count in (1, 2, 7)},
    }
