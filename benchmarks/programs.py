"""The data pipelines of ordinary training scripts, before and after changing only the loader's import."""

from __future__ import annotations

import functools
import gzip
import os
import pickle
import runpy
import statistics
import tempfile
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any
from unittest import mock

import numpy as np
import torch
from torch.utils import data as torch_data

import batchtree.torch as bt
from batchtree import transforms as T
from parts import chosen_parts
from peers.photos import MEAN, STD
from timing import RUNS, Trial, best_rates, whole_trials, with_range
from varied import write_photographs

ROUNDS = 3
FASHION = Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))

# A program is a dataset, and the loader's arguments other than `shuffle` and `num_workers`.
Program = tuple[Any, dict[str, Any]]


@functools.cache
def vision() -> Any:
    """Imports torchvision, which needs the tests' help to load beside a torch without CUDA."""
    loaded = runpy.run_path(str(Path(__file__).parents[1] / "tests/python/support/load_torchvision.py"))
    __import__("torchvision.transforms.v2")
    return loaded["torchvision"]


def mnist(folder: Path) -> Program:
    unpacked = folder / "FashionMNIST" / "raw"
    unpacked.mkdir(parents=True)
    for packed in FASHION.glob("*.gz"):
        (unpacked / packed.stem).write_bytes(gzip.decompress(packed.read_bytes()))
    ops = vision().transforms
    steps = ops.Compose([ops.ToTensor(), ops.Normalize((0.286,), (0.353,))])
    return vision().datasets.FashionMNIST(folder, train=False, transform=steps), {"batch_size": 64}


def cifar(folder: Path, rows: int = 6000) -> Program:
    pixels = np.random.default_rng(0).integers(256, size=(rows, 3072), dtype=np.uint8)
    files = {
        "test_batch": {"data": pixels, "labels": [row % 10 for row in range(rows)]},
        "batches.meta": {"label_names": list("0123456789")},
    }
    (folder / "cifar-10-batches-py").mkdir()
    for name, content in files.items():
        (folder / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(content))
    ops = vision().transforms
    steps = [
        ops.RandomCrop(32, padding=4),
        ops.RandomHorizontalFlip(),
        ops.ToTensor(),
        ops.Normalize(MEAN, STD),
    ]
    # Random pixels do not have the real files' checksums.
    with mock.patch("torchvision.datasets.cifar.check_integrity", return_value=True):
        return vision().datasets.CIFAR10(folder, False, ops.Compose(steps)), {"batch_size": 128}


def photographs(folder: Path, steps: list[Any]) -> Program:
    write_photographs(folder, 512)
    return vision().datasets.ImageFolder(folder, vision().transforms.Compose(steps)), {"batch_size": 32}


def imagenet(folder: Path) -> Program:
    ops = vision().transforms
    return photographs(
        folder,
        [ops.RandomResizedCrop(224), ops.RandomHorizontalFlip(), ops.ToTensor(), ops.Normalize(MEAN, STD)],
    )


def imagenet_modern(folder: Path) -> Program:
    ops = vision().transforms.v2
    steps = [
        ops.RandomResizedCrop(224, interpolation=ops.InterpolationMode.BICUBIC),
        ops.RandomHorizontalFlip(),
        ops.RandAugment(),
        ops.ToImage(),
        ops.ToDtype(torch.float32, scale=True),
        ops.Normalize(MEAN, STD),
        ops.RandomErasing(0.25),
    ]
    return photographs(folder, steps)


def hub_table(_folder: Path, rows: int = 40_000) -> Program:
    import datasets

    random = np.random.default_rng(0)
    columns = {"x": random.standard_normal((rows, 32), np.float32), "label": random.integers(2, size=rows)}
    return datasets.Dataset.from_dict(columns).with_format("torch"), {"batch_size": 256}


def hub_text(_folder: Path, rows: int = 8000) -> Program:
    import datasets
    import transformers

    random = np.random.default_rng(0)
    tokens = [random.integers(1000, 20_000, length).tolist() for length in random.integers(8, 256, rows)]
    masks = [[1] * len(row) for row in tokens]
    table = datasets.Dataset.from_dict(
        {"input_ids": tokens, "attention_mask": masks, "label": [0, 1] * (rows // 2)}
    )
    # Padding needs only the special tokens, so nothing is downloaded.
    special = {token: number for number, token in enumerate(["[PAD]", "[UNK]", "[CLS]", "[SEP]", "[MASK]"])}
    collate = transformers.DataCollatorWithPadding(transformers.DistilBertTokenizer(vocab=special))
    return table, {"batch_size": 32, "collate_fn": collate}


class Table(torch_data.Dataset[dict[str, Any]]):
    def __init__(self, rows: int) -> None:
        self.x, self.y = np.random.default_rng(0).standard_normal((rows, 32), np.float32), np.arange(rows)

    def __len__(self) -> int:
        return len(self.y)

    def __getitem__(self, row: int) -> dict[str, Any]:
        return {"x": self.x[row], "y": self.y[row]}


def own_class(_folder: Path) -> Program:
    return Table(60_000), {"batch_size": 256}


def tensors(_folder: Path, rows: int = 60_000) -> Program:
    return torch_data.TensorDataset(torch.randn(rows, 32), torch.arange(rows)), {"batch_size": 256}


PROGRAMS: dict[str, Callable[[Path], Program]] = {
    make.__name__: make
    for make in (mnist, cifar, imagenet, imagenet_modern, hub_table, hub_text, own_class, tensors)
}
PREPARED = [f"prepared_{name}" for name in ("mnist", "cifar", "hub_table", "hub_text", "tensors")]


def first_epoch_rate(loader_type: Callable[..., Any], dataset: Any, **options: Any) -> float:
    """Measures the rows a second from making the loader to its last batch."""
    began = time.perf_counter()
    for _ in loader_type(dataset, shuffle=True, **options):
        pass
    return len(dataset) / (time.perf_counter() - began)


def trials(
    loader_type: Callable[..., Any], program: Program, workers: tuple[int, ...] = (0, 2)
) -> list[Trial]:
    dataset, options = program
    return [
        functools.partial(first_epoch_rate, loader_type, dataset, num_workers=count, **options)
        for count in workers
    ]


class Files(torch_data.Dataset[dict[str, Any]]):
    """Leaves the decoding to the loader."""

    def __init__(self, folder: Path) -> None:
        self.paths = sorted(folder.glob("*/*.jpg"))

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, index: int) -> dict[str, Any]:
        return {"image": self.paths[index].read_bytes(), "label": int(self.paths[index].parent.name)}


def decoding(folder: Path) -> dict[str, list[Trial]]:
    """The same ops after a dataset written in Python, and on the engine's own folder of images."""
    write_photographs(folder, 2048)
    options = {"batch_size": 64, "transforms": {"image": [T.DecodeImage(), T.RandomResizedCrop(224)]}}
    return {
        "Python dataset": trials(bt.DataLoader, (Files(folder), options)),
        "native folder": trials(bt.DataLoader, (bt.datasets.image_folder(folder), options), (0,)),
    }


def by_accelerate(ranks: int, dataset: Any, **options: Any) -> Any:
    from accelerate.data_loader import prepare_data_loader

    ours = bt.DataLoader(dataset, **options)
    return prepare_data_loader(ours, torch.device("cpu"), ranks, 0, put_on_device=True)


def as_by_ray(ranks: int, dataset: Any, **options: Any) -> Any:
    """Ray Train's own function makes this call, but runs only inside one of its workers."""
    ours = bt.DataLoader(dataset, **options)
    parts = {name: getattr(ours, name) for name in ("dataset", "batch_size", "collate_fn", "timeout")}
    return torch_data.DataLoader(**parts, sampler=torch_data.DistributedSampler(dataset, ranks, 0))


def show_prepared(name: str, program: Program) -> None:
    """The time of the first rank's epoch once a framework has rebuilt our loader, over its time as it is."""
    dataset, options = program
    makers: dict[str, Callable[..., Any]] = {
        "one": bt.DataLoader,
        "two": functools.partial(bt.DataLoader, shard=(0, 2), seed=0),
        "Accelerate": functools.partial(by_accelerate, 1),
        "Accelerate of 2": functools.partial(by_accelerate, 2),
        "Ray of 2": functools.partial(as_by_ray, 2),
    }
    loaders = {key: make(dataset, shuffle=True, num_threads=0, **options) for key, make in makers.items()}
    epochs = {key: loader.__iter__ for key, loader in loaders.items()}
    runs = [best_rates(whole_trials(epochs, len(dataset), {1}), ROUNDS) for _ in range(RUNS)]
    times = (
        f"{key:>18} {with_range((run['two' if '2' in key else 'one'] / run[key] for run in runs), '{:.1f}x')}"
        for key in makers
        if key not in ("one", "two")
    )
    print(f"{name:19}{statistics.median(run['one'] for run in runs):12,.0f}", *times, flush=True)


def contenders(name: str, folder: Path) -> dict[str, list[Trial]]:
    if name == "decoding":
        return decoding(folder)
    program = PROGRAMS[name](folder)
    return {"batchtree": trials(bt.DataLoader, program), "torch": trials(torch_data.DataLoader, program)}


def main() -> None:
    os.environ.update(HF_HUB_OFFLINE="1", HF_HUB_DISABLE_TELEMETRY="1")
    chosen = chosen_parts(__doc__, [*PROGRAMS, *PREPARED, "decoding"], "program")
    print("Rows a second, with the better of 0 and 2 workers")
    for name in chosen:
        with tempfile.TemporaryDirectory() as folder:
            if name in PREPARED:
                show_prepared(name, PROGRAMS[name.removeprefix("prepared_")](Path(folder)))
                continue
            both = contenders(name, Path(folder))
            runs = [[*best_rates(both, ROUNDS).values()] for _ in range(RUNS)]
        rates = (f"{who:>15}{statistics.median(each):12,.0f}" for who, *each in zip(both, *runs, strict=True))
        print(f"{name:19}", *rates, with_range(ours / theirs for ours, theirs in runs), flush=True)


if __name__ == "__main__":
    main()
