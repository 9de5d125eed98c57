import struct
import zlib

import numpy as np

import batchtree as bt
from batchtree import transforms as T


def augmentation():
    return [
        T.ToFormat("nchw", source="nhwc"),
        T.RandomCrop(4, padding=1),
        T.RandomHorizontalFlip(),
        T.Normalize([1, 2, 3], [4, 5, 6]),
    ]


def batches(loader_type, data, **options):
    """One shuffled epoch, with every batch kept."""
    return list(
        loader_type(data, **{"batch_size": 8, "shuffle": True, "seed": 3, "num_threads": 2} | options)
    )


def png(pixels):
    """Encodes three channels of 8 or 16 bits without a library, since a GPU's machine may lack one."""

    def chunk(content):
        return struct.pack(">I", len(content) - 4) + content + struct.pack(">I", zlib.crc32(content))

    lines = b"".join(b"\0" + line.astype(pixels.dtype.newbyteorder(">")).tobytes() for line in pixels)
    header = struct.pack(">IIBBBBB", pixels.shape[1], pixels.shape[0], 8 * pixels.itemsize, 2, 0, 0, 0)
    chunks = (b"IHDR" + header, b"IDAT" + zlib.compress(lines), b"IEND")
    return b"\x89PNG\r\n\x1a\n" + b"".join(map(chunk, chunks))


def photo_files(rows=12):
    random = np.random.default_rng(0)
    return [png(random.integers(256, size=(20 + row, 31 - row, 3), dtype=np.uint8)) for row in range(rows)]


def photos():
    return bt.Ragged(photo_files())


def photo_steps():
    return [
        T.DecodeImage(),
        T.RandomResizedCrop(14),
        T.RandomHorizontalFlip(),
        T.ToDtype("float32", scale=True),
        T.Normalize([0.5, 0.4, 0.3], [0.2, 0.3, 0.4]),
    ]
