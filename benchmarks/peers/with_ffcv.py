"""FFCV: as it comes, and with the custom fields and compiled operations that its guides describe."""

from __future__ import annotations

import contextlib
import dataclasses
import io
import math
import multiprocessing
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
from ffcv import fields, transforms
from ffcv.fields.base import ARG_TYPE
from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
from ffcv.loader import Loader, OrderOption
from ffcv.pipeline import PipelineSpec
from ffcv.pipeline.allocation_query import AllocationQuery
from ffcv.pipeline.operation import Operation
from ffcv.writer import DatasetWriter
from numba import prange
from PIL import Image

from peers import photos
from peers.common import BORDER, CORES, Batch, arrays_of, finisher, padded_planes, stored_part, whole_epoch
from workloads import Epoch, Workload

Kernel = Callable[[np.ndarray, np.ndarray, np.ndarray, Any], np.ndarray]
"""A decoder's code. It takes row numbers, a buffer to fill, the field's metadata and the file."""

COMPILED: list[Any] = []
"""Never freed: FFCV alters a type that Numba has hashed, so Numba would print KeyErrors when freeing it."""


class Rows:
    def __init__(self, arrays: Sequence[Any]) -> None:
        self.arrays = arrays

    def __len__(self) -> int:
        return len(self.arrays[0])

    def __getitem__(self, row: int) -> list[Any]:
        return [array[row] for array in self.arrays]


class File:
    """A file in FFCV's format, which lasts as long as this object."""

    def __init__(self, arrays: Sequence[Any], layout: dict[str, Any]) -> None:
        self.folder = tempfile.TemporaryDirectory()
        self.path = f"{self.folder.name}/rows.beton"
        # The writer draws a progress bar.
        with contextlib.redirect_stderr(io.StringIO()):
            DatasetWriter(self.path, layout, num_workers=CORES).from_indexed_dataset(Rows(arrays))
        # This reaps the writer's finished processes.
        multiprocessing.active_children()


@contextlib.contextmanager
def torch_threads_kept() -> Iterator[None]:
    """FFCV sets torch's threads to its own number."""
    threads = torch.get_num_threads()
    try:
        yield
    finally:
        torch.set_num_threads(threads)


def stop(running: Any) -> None:
    """Its own close() leaves the thread working, then waiting, for half a second."""
    running.iter_ixes = iter(())
    for _ in running:
        pass


def compile_now(loader: Any) -> None:
    """The first batch compiles. Were that to fail, a consumer would wait for ever."""
    running = iter(loader)
    while running.is_alive() and running.output_queue.empty():
        time.sleep(0.05)
    if running.output_queue.empty():
        raise RuntimeError("FFCV's thread failed")
    stop(running)


def loaded(batch_size: int, file: File, workers: int, **options: Any) -> Epoch:
    with torch_threads_kept():
        loader = Loader(file.path, batch_size, workers, order=OrderOption.RANDOM, drop_last=False, **options)
        compile_now(loader)
    # It opens the file again when it runs.
    loader.file = file
    COMPILED.append(loader.code)

    def epoch() -> Iterator[Any]:
        # Twice, since it does so when it starts and again from its thread.
        with torch_threads_kept():
            with torch_threads_kept():
                running = iter(loader)
            try:
                yield from running
            except GeneratorExit:
                stop(running)
                raise
            finally:
                running.join()

    return epoch


def as_it_comes(name: str, work: Workload) -> Epoch:
    arrays, finish = stored_part(work), finisher(name, work)
    scalar = [array.ndim == 1 for array in arrays]
    layout: dict[str, Any] = {}
    for place, (key, array) in enumerate(zip(work.fields, arrays, strict=True)):
        if scalar[place] and array.dtype == np.int64:
            layout[key] = fields.IntField()
        else:
            arrays[place] = array[:, None] if scalar[place] else array
            layout[key] = fields.NDArrayField(array.dtype, arrays[place].shape[1:])
    steps: dict[str, list[Any]] = {}
    if name == "augment":
        layout["image"] = fields.RGBImageField(write_mode="raw")
        steps["image"] = [transforms.RandomTranslate(BORDER), transforms.RandomHorizontalFlip()]
    pipelines = {key: [field.get_decoder_class()(), *steps.get(key, [])] for key, field in layout.items()}
    batches = loaded(work.batch_size, File(arrays, layout), CORES, pipelines=pipelines)

    def one_pass() -> Iterator[Batch]:
        # Its own normalisation takes only RGB, and leaves the channels last.
        for parts in batches():
            batch = [part[:, 0] if flat else part for part, flat in zip(parts, scalar, strict=True)]
            if name == "augment":
                batch[0] = batch[0].transpose(0, 3, 1, 2)
            yield finish(batch)

    return whole_epoch(work, one_pass)


class InlineField(fields.Field):  # type: ignore[misc]
    """Values kept in the table of metadata, as IntField's are, which saves a binary search for each."""

    def __init__(self, flat: np.ndarray) -> None:
        self.metadata_dtype = np.dtype((flat.dtype, flat.shape[1:]))

    @property
    def metadata_type(self) -> np.dtype:
        return self.metadata_dtype

    def from_binary(self, binary: Any) -> InlineField:
        return self

    def to_binary(self) -> Any:
        return np.zeros(1, ARG_TYPE)[0]

    def encode(self, destination: np.ndarray, field: Any, malloc: Any) -> None:
        destination[0] = field

    def get_decoder_class(self) -> None:
        return None


class Decoder(Operation):  # type: ignore[misc]
    def __init__(self, kernel: Kernel, shape: tuple[int, ...], dtype: np.dtype) -> None:
        super().__init__()
        self.kernel, self.shape, self.dtype = kernel, shape, dtype

    def generate_code(self) -> Kernel:
        return self.kernel

    def declare_state_and_memory(self, previous_state: Any) -> tuple[Any, Any]:
        state = dataclasses.replace(previous_state, jit_mode=True, shape=self.shape, dtype=self.dtype)
        return state, AllocationQuery(self.shape, self.dtype)


def parallel(kernel: Kernel) -> Kernel:
    kernel.is_parallel = True  # type: ignore[attr-defined]
    return kernel


def copying(width: int) -> Kernel:
    def kernel(rows: np.ndarray, out: np.ndarray, table: np.ndarray, _: Any) -> np.ndarray:
        flat = out.reshape(len(rows), width)
        for i in range(len(rows)):
            for j in range(width):
                flat[i, j] = table[rows[i], j]
        return out

    return kernel


def normalising(work: Workload) -> Kernel:
    # Two points give by_hand's line for each element.
    shape = next(iter(work.fields.values())).shape[1:]
    offset, far = (work.by_hand(torch.full(shape, x), *work.constants).numpy().ravel() for x in (0.0, 256.0))
    factor, width = (far - offset) / 256, len(offset)

    def kernel(rows: np.ndarray, out: np.ndarray, table: np.ndarray, _: Any) -> np.ndarray:
        flat = out.reshape(len(rows), width)
        for i in prange(len(rows)):
            # Nothing is copied: this tells Numba the stride, so that it vectorises.
            row = np.ascontiguousarray(table[rows[i]])
            for j in range(width):
                flat[i, j] = np.float32(row[j]) * factor[j] + offset[j]
        return out

    return parallel(kernel)


def augmenting(work: Workload) -> Kernel:
    """From padded NCHW, the head start that the hand-written loop has too."""
    _, height, width, channels = work.fields["image"].shape
    tall, wide = height + 2 * BORDER, width + 2 * BORDER
    shift, factor = (constant.numpy().ravel() for constant in work.constants[:2])

    def kernel(rows: np.ndarray, out: np.ndarray, table: np.ndarray, _: Any) -> np.ndarray:
        for i in prange(len(rows)):
            image = np.ascontiguousarray(table[rows[i]]).reshape(channels, tall, wide)
            top, left = np.random.randint(2 * BORDER + 1), np.random.randint(2 * BORDER + 1)
            mirrored = np.random.random() < 0.5
            for c in range(channels):
                mean, scale = shift[c], factor[c]
                for y in range(height):
                    line, target = image[c, top + y, left : left + width], out[i, c, y]
                    if mirrored:
                        for x in range(len(line)):
                            # Unsigned, or Numba tests for a negative index and does not vectorise.
                            target[x] = (np.float32(line[np.uint64(len(line) - 1 - x)]) - mean) * scale
                    else:
                        for x in range(len(line)):
                            target[x] = (np.float32(line[x]) - mean) * scale
        return out

    return parallel(kernel)


def with_kernels(name: str, work: Workload) -> dict[str, Epoch]:
    arrays = arrays_of(work)
    decoders = [Decoder(copying(math.prod(each.shape[1:])), each.shape[1:], each.dtype) for each in arrays]
    if name == "augment":
        _, height, width, channels = arrays[0].shape
        decoders[0] = Decoder(augmenting(work), (channels, height, width), np.dtype(np.float32))
        arrays[0] = padded_planes(arrays[0])
    elif work.steps:
        decoders[0] = Decoder(normalising(work), arrays[0].shape[1:], np.dtype(np.float32))
    arrays = [array.reshape(work.rows, -1) for array in arrays]
    layout = {key: InlineField(array) for key, array in zip(work.fields, arrays, strict=True)}
    pipelines = {key: PipelineSpec(key, decoder) for key, decoder in zip(work.fields, decoders, strict=True)}
    file = File(arrays, layout)

    def on(workers: int) -> Epoch:
        batches = loaded(work.batch_size, file, workers, pipelines=pipelines, custom_fields=layout)
        return lambda: ([torch.from_numpy(part) for part in parts] for parts in batches())

    return {"FFCV: custom kernels": on(1), "FFCV: custom kernels on threads": on(CORES)}


def epochs(name: str, work: Workload) -> dict[str, Epoch]:
    return {"FFCV: as it comes": as_it_comes(name, work)} | with_kernels(name, work)


class Pictures:
    def __init__(self, paths: Sequence[Path]) -> None:
        self.paths = paths

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, row: int) -> np.ndarray:
        with Image.open(self.paths[row]) as picture:
            return np.array(picture)


def photo_epochs(folder: Path) -> dict[str, Epoch]:
    """From its own file, into which it encodes the photographs anew. Its channels stay last in memory."""
    paths, labels = zip(*photos.rows_in(folder), strict=True)
    layout = {"image": fields.RGBImageField("jpg", jpeg_quality=90), "label": fields.IntField()}
    steps = [
        RandomResizedCropRGBImageDecoder((photos.SIDE, photos.SIDE)),
        transforms.RandomHorizontalFlip(),
        transforms.NormalizeImage(photos.SHIFT, photos.SPREAD, np.float32),
    ]
    file = File([Pictures(paths), labels], layout)
    batches = loaded(photos.BATCH_SIZE, file, CORES, pipelines={"image": steps, "label": [IntDecoder()]})

    def epoch() -> Iterator[Batch]:
        for images, numbers in batches():
            yield [torch.from_numpy(images).permute(0, 3, 1, 2), torch.from_numpy(numbers[:, 0])]

    return {"FFCV": epoch}
