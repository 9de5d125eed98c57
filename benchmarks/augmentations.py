"""The colour ops, the policies of augmentation and the mixes, beside torchvision's in one run."""

from __future__ import annotations

import functools
import statistics
import timeit
from collections.abc import Callable
from typing import Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_image

from batchtree import transforms as T
from programs import vision

v2 = vision().transforms.v2

ROUNDS = 5
# The side of an image, and the rows of a batch.
BATCHES = ((32, 256), (224, 32))
OPS: dict[str, tuple[Any, ...]] = {
    "Grayscale": (3,),
    "RandomSolarize": (128, 1),
    "RandomAutocontrast": (1,),
    "RandomEqualize": (1,),
    "RandomAdjustSharpness": (2, 1),
    "GaussianBlur": (9,),
    "RandAugment": (),
    "TrivialAugmentWide": (),
    "AutoAugment": (),
}


def comparison(ours: Callable[[], Any], theirs: Callable[[], Any], rows: int) -> str:
    """The two take turns, so that a change in the machine's load reaches both."""
    times = [[timeit.timeit(run, number=1) for run in (ours, theirs)] for _ in range(ROUNDS)]
    own, other = map(statistics.median, zip(*times, strict=True))
    return f"{own / rows * 1e6:16.1f}{other / own:17.1f}x"


def compare_op(name: str, pixels: np.ndarray, rows: int) -> str:
    """Compares an op on one thread, from a decoder's interleaved pixels. torchvision gets a PIL image."""
    ours, theirs = getattr(T, name)(*OPS[name]), getattr(v2, name)(*OPS[name])
    batch, picture = np.stack([pixels] * rows).transpose(0, 3, 1, 2), Image.fromarray(pixels)
    return comparison(lambda: ours.batched(batch), lambda: [theirs(picture) for _ in range(rows)], rows)


def compare_mix(name: str, side: int, rows: int) -> str:
    batch = torch.rand(rows, 3, side, side), torch.randint(1000, (rows,))
    ours, theirs = (functools.partial(getattr(each, name)(num_classes=1000), *batch) for each in (T, v2))
    return comparison(ours, theirs, rows)


def main() -> None:
    photo = Image.fromarray(load_sample_image("china.jpg"))
    threads = torch.get_num_threads()
    for side, rows in BATCHES:
        print(f"{f'{rows} images of {side} x {side}':24}{'ours, µs a row':>16}{'theirs / ours':>18}")
        torch.set_num_threads(1)
        for name in OPS:
            print(f"{name:24}{compare_op(name, np.array(photo.resize((side, side))), rows)}", flush=True)
        torch.set_num_threads(threads)
        for name in ("MixUp", "CutMix"):
            print(f"{name:24}{compare_mix(name, side, rows)}", flush=True)


if __name__ == "__main__":
    main()
