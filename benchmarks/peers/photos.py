"""The photo pipeline that every contender runs, and proof that it does."""

from __future__ import annotations

import math
import random
from collections.abc import Iterator
from pathlib import Path

import numpy as np
import torch
from PIL import Image

from workloads import Epoch

HEIGHT, WIDTH, SIDE, BATCH_SIZE = 375, 500, 224, 64
MEAN, STD = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)
SHIFT, SPREAD = 255 * np.array(MEAN, np.float32), 255 * np.array(STD, np.float32)
"""The same for values up to 255."""

Row = tuple[Path, int]
"""A file and its label."""


def rows_in(folder: Path) -> list[Row]:
    return [(path, int(path.parent.name)) for path in sorted(folder.glob("*/*.jpg"))]


def shuffled_batches(rows: list[Row]) -> Iterator[list[Row]]:
    order = random.sample(rows, len(rows))
    return (order[start : start + BATCH_SIZE] for start in range(0, len(order), BATCH_SIZE))


def random_box(width: int, height: int) -> tuple[int, int, int, int]:
    """torchvision's draw for `RandomResizedCrop` as (left, top, right, bottom), without torch."""
    for _ in range(10):
        area, ratio = width * height * random.uniform(0.08, 1), (4 / 3) ** random.uniform(-1, 1)
        columns, rows = round(math.sqrt(area * ratio)), round(math.sqrt(area / ratio))
        if columns <= width and rows <= height:
            left, top = random.randint(0, width - columns), random.randint(0, height - rows)
            return left, top, left + columns, top + rows
    return 0, 0, width, height


def write_ramps(folder: Path) -> None:
    """Pictures whose red tells the column, whose green tells the line, and whose blue tells the label."""
    red, green = np.meshgrid(np.linspace(0, 255, WIDTH), np.linspace(0, 255, HEIGHT))
    for label in range(2):
        (folder / str(label)).mkdir()
        pixels = np.dstack([red, green, np.full_like(red, 50 + 150 * label)]).round().astype(np.uint8)
        for number in range(2 * BATCH_SIZE):
            Image.fromarray(pixels).save(folder / str(label) / f"{number}.jpg", quality=90)


def check_on_ramps(epoch: Epoch) -> None:
    """Asserts that an epoch over them holds shuffled, normalised random crops, half of them flipped."""
    shares, flips = [], []
    for batch in epoch():
        images, labels = batch
        assert (images.shape, images.dtype) == ((BATCH_SIZE, 3, SIDE, SIDE), torch.float32), (
            "the layout differs"
        )
        assert (labels.shape, labels.dtype) == ((BATCH_SIZE,), torch.int64), "the labels' layout differs"
        assert 0.2 < labels.float().mean() < 0.8, "the rows are not shuffled"
        red, green, blue = np.moveaxis(images.numpy(), 1, 0) * SPREAD[:, None, None, None]
        blue = blue.mean((1, 2)) + SHIFT[2]
        assert np.abs(blue - (50 + 150 * labels.numpy())).max() < 3, "an image is not its label's, normalised"
        across, down = red.mean(1), green.mean(2)
        for ramps in (across, down):
            straight = np.linspace(ramps[:, 0], ramps[:, -1], SIDE, axis=1)
            assert np.abs(ramps - straight).max() < 4, "an image is no resized crop"
        widths, heights = across[:, -1] - across[:, 0], down[:, -1] - down[:, 0]
        shares += list(np.abs(widths) * heights / 255**2)
        flips += list(widths < 0)
    assert len(shares) == 4 * BATCH_SIZE, "rows are missing"
    # torchvision's boxes cover 43% of these pictures on average.
    assert abs(np.mean(shares) - 0.43) < 0.06, f"the boxes cover {np.mean(shares):.0%} on average"
    assert np.std(shares) > 0.15, "the boxes do not vary"
    assert 0.35 < np.mean(flips) < 0.65, "the flips are not random"
