"""OpenCV on a thread for each core. It decodes whole files, and its bilinear resize does not antialias."""

from __future__ import annotations

import random
from collections.abc import Iterator
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import cv2
import numpy as np
import torch

from peers.common import CORES, Batch
from peers.photos import SHIFT, SIDE, SPREAD, Row, random_box, rows_in, shuffled_batches
from workloads import Epoch

TABLES = (np.arange(256, dtype=np.float32) - SHIFT[:, None]) / SPREAD[:, None]
"""Each channel's normalised value for each byte."""

cv2.setNumThreads(1)


def photo_batch(rows: list[Row]) -> Batch:
    images = np.empty((len(rows), 3, SIDE, SIDE), np.float32)
    for (path, _), planes in zip(rows, images, strict=True):
        image = cv2.imdecode(np.fromfile(path, np.uint8), cv2.IMREAD_COLOR)
        left, top, right, bottom = random_box(image.shape[1], image.shape[0])
        image = cv2.resize(image[top:bottom, left:right], (SIDE, SIDE), interpolation=cv2.INTER_LINEAR)
        if random.random() < 0.5:
            image = cv2.flip(image, 1)
        for channel, table, plane in zip(reversed(cv2.split(image)), TABLES, planes, strict=True):
            cv2.LUT(channel, table, plane)
    return [torch.from_numpy(images), torch.tensor([label for _, label in rows])]


def photo_epochs(folder: Path) -> dict[str, Epoch]:
    rows = rows_in(folder)

    def epoch() -> Iterator[Batch]:
        with ThreadPoolExecutor(CORES) as pool:
            yield from pool.map(photo_batch, shuffled_batches(rows))

    return {"OpenCV on threads": epoch}
