"""DALI on the CPU, with the operators of its ImageNet example. It too decodes only the crop."""

from __future__ import annotations

from collections.abc import Iterator
from pathlib import Path
from typing import Any

from nvidia.dali import Pipeline, fn, types
from torch.utils.dlpack import from_dlpack

from peers.common import CORES, Batch
from peers.photos import BATCH_SIZE, SHIFT, SIDE, SPREAD, rows_in
from workloads import Epoch


def photo_epochs(folder: Path) -> dict[str, Epoch]:
    rows = rows_in(folder)
    pipeline: Any = Pipeline(BATCH_SIZE, CORES, device_id=None)
    with pipeline:
        files, labels = fn.readers.file(
            files=[str(path) for path, _ in rows],
            labels=[label for _, label in rows],
            shuffle_after_epoch=True,
        )
        images = fn.decoders.image_random_crop(
            files, random_area=[0.08, 1.0], random_aspect_ratio=[3 / 4, 4 / 3], num_attempts=10
        )
        images = fn.resize(images, size=[SIDE, SIDE], interp_type=types.INTERP_LINEAR, antialias=True)
        images = fn.crop_mirror_normalize(
            images,
            mean=SHIFT.tolist(),
            std=SPREAD.tolist(),
            mirror=fn.random.coin_flip(),
            output_layout="CHW",
        )
        pipeline.set_outputs(images, labels)
    pipeline.build()

    # It reads on into the next epoch, so it starts each with two batches made off the clock.
    def epoch() -> Iterator[Batch]:
        for _ in range(len(rows) // BATCH_SIZE):
            pixels, numbers = (from_dlpack(each.as_tensor()) for each in pipeline.run())
            yield [pixels, numbers.flatten().long()]

    return {"DALI": epoch}
