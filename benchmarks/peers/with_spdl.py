"""SPDL, which has no arrays of its own: its threads run the NumPy loop's body on batches of row numbers.

On photographs they run its own decoder, which is FFmpeg, or OpenCV.
"""

from __future__ import annotations

import itertools
import random
import threading
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import numpy as np
import spdl.io
import torch
from spdl.pipeline import PipelineBuilder

from peers import with_opencv
from peers.common import CORES, Batch, batch_reader
from peers.photos import SHIFT, SIDE, SPREAD, Row, random_box, rows_in, shuffled_batches
from workloads import Epoch, Workload

TASK_BYTES = 8 << 20
"""A task makes several batches, since it costs more than a small batch does."""


def on_threads(read: Callable[[Any], Batch], order: list[Any], count: int) -> Iterator[Batch]:
    """Reads each batch of `order`, `count` to a task."""
    groups = [order[start : start + count] for start in range(0, len(order), count)]
    pipeline = (
        PipelineBuilder()
        .add_source(groups)
        .pipe(lambda group: [read(rows) for rows in group], concurrency=CORES)
        .add_sink(2 * CORES)
        .build(num_threads=CORES, use_thread_output_queue=True)
    )
    pipeline.start()
    try:
        # Noticing the end and stopping each wait on a poll of 0.1 s, so neither is left on the clock.
        for group in itertools.islice(pipeline, len(groups)):
            yield from group
    except GeneratorExit:
        # With its queues full it takes 3 s to stop.
        groups.clear()
        for _ in pipeline:
            pass
        raise
    finally:
        threading.Thread(target=pipeline.stop).start()


def epochs(name: str, work: Workload) -> dict[str, Epoch]:
    read = batch_reader(name, work)
    count = max(1, TASK_BYTES // sum(each.nbytes for each in read(np.arange(work.batch_size))))
    return {"SPDL": lambda: on_threads(read, list(work.index_arrays()), count)}


def photo_batch(rows: list[Row]) -> Batch:
    images = np.empty((len(rows), 3, SIDE, SIDE), np.float32)
    for (path, _), planes in zip(rows, images, strict=True):
        packets = spdl.io.demux_image(str(path))
        left, top, right, bottom = random_box(packets.width, packets.height)
        flip = "hflip," if random.random() < 0.5 else ""
        steps = f"crop={right - left}:{bottom - top}:{left}:{top},scale={SIDE}:{SIDE}:flags=bilinear,{flip}"
        frames = spdl.io.decode_packets(packets, filter_desc=steps + "format=rgb24")
        planes[...] = np.moveaxis(spdl.io.to_numpy(spdl.io.convert_frames(frames)), 2, 0)
        planes -= SHIFT[:, None, None]
        planes *= 1 / SPREAD[:, None, None]
    return [torch.from_numpy(images), torch.tensor([label for _, label in rows])]


def photo_epochs(folder: Path) -> dict[str, Epoch]:
    rows = rows_in(folder)
    return {
        "SPDL: FFmpeg": lambda: on_threads(photo_batch, list(shuffled_batches(rows)), 1),
        "SPDL: OpenCV": lambda: on_threads(with_opencv.photo_batch, list(shuffled_batches(rows)), 1),
    }
