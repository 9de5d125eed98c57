"""Rows of varying size, through batchtree's loader, torch's and its peers, in one run."""

from __future__ import annotations

import random
import tempfile
from collections.abc import Callable
from pathlib import Path
from typing import IO, Any

import numpy as np
import torch
from PIL import Image
from sklearn.datasets import load_sample_images
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data

import batchtree.torch as bt
from batchtree import transforms as T
from limit import jpeg_limit_for
from parts import chosen_parts
from peers import photo_peers
from peers.photos import (
    BATCH_SIZE,
    HEIGHT,
    MEAN,
    SHIFT,
    SIDE,
    SPREAD,
    STD,
    WIDTH,
    check_on_ramps,
    random_box,
    write_ramps,
)
from timing import Trial, best_rates, whole_trials
from workloads import Epoch

ROUNDS = 5
_SHIFT, _FACTOR = torch.from_numpy(SHIFT)[:, None, None], torch.from_numpy(1 / SPREAD)[:, None, None]

# A contest has the trials that measure each contender.
Contest = dict[str, list[Trial]]


def tokens(_folder: Path, rows: int = 200_000) -> Contest:
    """Shuffled int64 rows of 8 to 512 tokens, padded, 64 a batch."""
    lengths = torch.randint(8, 513, (rows,))
    sequences: Any = list(torch.split(torch.randint(50_000, (int(lengths.sum()),)), lengths.tolist()))
    data = bt.TensorDataset(tokens=bt.Ragged(sequences))

    def ours(**options: Any) -> Epoch:
        loader = bt.DataLoader(data, 64, shuffle=True, transforms={"tokens": T.PadSequence()}, **options)
        return lambda: loader

    def pad(batch: list[torch.Tensor]) -> torch.Tensor:
        return pad_sequence(batch, batch_first=True)

    def theirs(**options: Any) -> Epoch:
        loader = torch_data.DataLoader(sequences, 64, shuffle=True, collate_fn=pad, **options)
        return lambda: loader

    epochs = {
        "batchtree": ours(),
        "batchtree, 0 threads": ours(num_threads=0),
        "torch, 0 workers": theirs(),
        "torch, 2 workers": theirs(num_workers=2, persistent_workers=True),
    }
    return whole_trials(epochs, rows, {1})


def write_photographs(folder: Path, count: int) -> None:
    """500 x 375 crops of scikit-learn's two photographs, as JPEGs of quality 90."""
    places = np.random.default_rng(0)
    for label, photograph in enumerate(load_sample_images().images):
        (folder / str(label)).mkdir()
        for number in range(count // 2):
            top, left = places.integers(np.subtract(photograph.shape[:2], (HEIGHT, WIDTH)) + 1)
            crop = Image.fromarray(photograph[top : top + HEIGHT, left : left + WIDTH])
            crop.save(folder / str(label) / f"{number}.jpg", quality=90)


def photo_steps() -> list[T.Transform]:
    return [
        T.DecodeImage(),
        T.RandomResizedCrop(SIDE),
        T.RandomHorizontalFlip(),
        T.ToDtype(torch.float32, scale=True),
        T.Normalize(MEAN, STD),
    ]


def photo_by_pillow(source: Path | IO[bytes]) -> torch.Tensor:
    """Makes the calls to Pillow that torchvision's transforms make, and then normalises in place."""
    with Image.open(source) as file:
        image = file.crop(random_box(*file.size)).resize((SIDE, SIDE), Image.Resampling.BILINEAR)
    if random.random() < 0.5:
        image = image.transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    pixels = torch.from_numpy(np.array(image)).permute(2, 0, 1).contiguous()
    return pixels.float().sub_(_SHIFT).mul_(_FACTOR)


class WithPillow(torch_data.Dataset[tuple[torch.Tensor, int]]):
    """It does the work of torchvision's `ImageFolder` with its transforms."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> tuple[torch.Tensor, int]:
        return photo_by_pillow(self.paths[index]), int(self.paths[index].parent.name)


def photo_epochs(folder: Path) -> dict[str, Epoch]:
    data = bt.datasets.image_folder(folder)

    def ours(**options: Any) -> Epoch:
        loader = bt.DataLoader(data, BATCH_SIZE, shuffle=True, transforms={"image": photo_steps()}, **options)
        return lambda: ([batch["image"], batch["label"]] for batch in loader)

    theirs = torch_data.DataLoader(
        WithPillow(folder), BATCH_SIZE, shuffle=True, num_workers=2, persistent_workers=True
    )
    # Its workers are forked now, before the peers have started their threads.
    for _ in theirs:
        pass
    return {
        "batchtree": ours(),
        "batchtree, 0 threads": ours(num_threads=0),
        "torch, 2 workers": lambda: theirs,
    } | photo_peers(folder)


def images(folder: Path, rows: int = 2048) -> Contest:
    """JPEG files read, decoded, cropped to 224 x 224, flipped and normalised, 64 a batch."""
    with tempfile.TemporaryDirectory() as ramps:
        write_ramps(Path(ramps))
        for name, epoch in photo_epochs(Path(ramps)).items():
            try:
                check_on_ramps(epoch)
            except AssertionError as error:
                error.add_note(f"in an epoch of {name}")
                raise
    write_photographs(folder, rows)
    files = [path.read_bytes() for path in folder.glob("*/*.jpg")]
    limit = jpeg_limit_for(files, lambda: random_box(WIDTH, HEIGHT))
    return {"libjpeg-turbo alone": [limit]} | whole_trials(photo_epochs(folder), rows, {1})


CONTESTS: dict[str, Callable[[Path], Contest]] = {"tokens": tokens, "images": images}


def main() -> None:
    chosen = chosen_parts(__doc__, CONTESTS, "workload")
    print(f"{'workload':10}{'contender':22}{'rows/s':>11}{'batchtree / it':>17}")
    for name in chosen:
        torch.manual_seed(0)
        with tempfile.TemporaryDirectory() as folder:
            measured = best_rates(CONTESTS[name](Path(folder)), ROUNDS)
        for contender, rate in measured.items():
            print(f"{name:10}{contender:22}{rate:11,.0f}{measured['batchtree'] / rate:16.2f}x", flush=True)


if __name__ == "__main__":
    main()
