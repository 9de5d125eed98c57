"""Photographs from WebDataset's tars, on this machine and from nginx, beside webdataset and LitData."""

from __future__ import annotations

import functools
import io
import os
import random
import shutil
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import requests
import torch
import webdataset

import batchtree.torch as bt
from parts import chosen_parts
from peers.photos import BATCH_SIZE, check_on_ramps, rows_in, write_ramps
from support.servers import Nginx
from timing import Trial, best_rates, whole_rate
from varied import photo_by_pillow, photo_steps, write_photographs
from workloads import Epoch

# LitData would otherwise be free to ask the network for a newer version of itself.
os.environ["LITDATA_DISABLE_VERSION_CHECK"] = "1"
os.environ["no_proxy"] = "127.0.0.1"

import litdata
from litdata.streaming import Cache, downloader, resolver

ROWS, SHARDS, ROUNDS, WORKERS = 2048, 8, 3, 2


class WebDownloader(downloader.Downloader):  # type: ignore[misc]
    """LitData has clients only for object stores, and takes others through this interface."""

    def download_file(self, url: str, path: str) -> None:
        if not os.path.exists(path):
            part = self._temp_download_path(path)
            answer = requests.get(url, headers={"Accept-Encoding": "identity"}, stream=True, timeout=60)
            with answer, open(part, "wb") as file:
                shutil.copyfileobj(answer.raw, file, 1 << 20)
            os.replace(part, path)


def write_formats(photos: Path, folder: Path) -> None:
    """The same files in one shuffled order, as tars and in LitData's format."""
    rows = random.Random(0).sample(rows_in(photos), len(rows_in(photos)))
    each = len(rows) // SHARDS
    (folder / "litdata").mkdir(parents=True)
    theirs = Cache(str(folder / "litdata"), chunk_size=each)
    with webdataset.ShardWriter(str(folder / "%03d.tar"), maxcount=each, verbose=0) as tars:
        for number, (path, label) in enumerate(rows):
            tars.write({"__key__": f"{number:06}", "jpg": path.read_bytes(), "cls": label})
            theirs[number] = {"jpg": path.read_bytes(), "cls": label}
    theirs.done()
    theirs.merge()


def with_pillow(sample: dict[str, Any]) -> tuple[torch.Tensor, int]:
    return photo_by_pillow(io.BytesIO(sample["jpg"])), int(sample["cls"])


def ours(place: str, cache: Path) -> Iterator[list[torch.Tensor]]:
    data = bt.open_dataset(f"{place}/{{000..{SHARDS - 1:03}}}.tar", ["jpg", "cls"], cache)
    shuffle: Any = "blocks" if "://" in place else True
    for batch in bt.DataLoader(data, BATCH_SIZE, shuffle=shuffle, transforms={"jpg": photo_steps()}):
        yield [batch["jpg"], batch["cls"]]


def with_webdataset(place: str, _cache: Path) -> Any:
    tars = webdataset.WebDataset(f"{place}/{{000..{SHARDS - 1:03}}}.tar", shardshuffle=SHARDS)
    batches = tars.shuffle(1000).map(with_pillow)
    return torch.utils.data.DataLoader(batches, BATCH_SIZE, num_workers=WORKERS)


def with_litdata(place: str, cache: Path) -> Any:
    source = resolver.Dir(url=f"{place}/litdata") if "://" in place else f"{place}/litdata"
    data = litdata.StreamingDataset(source, str(cache), shuffle=True, transform=with_pillow)
    return litdata.StreamingDataLoader(data, batch_size=BATCH_SIZE, num_workers=WORKERS)


def from_nothing(contender: Callable[[str, Path], Any], place: str) -> Iterator[Any]:
    """A first epoch, which opens the dataset and has an empty cache."""
    with tempfile.TemporaryDirectory() as cache:
        yield from contender(place, Path(cache))


def with_index(place: str) -> float:
    """A first epoch once the tars have been indexed, as LitData's files were when they were written."""
    with tempfile.TemporaryDirectory() as cache:
        bt.open_dataset(f"{place}/{{000..{SHARDS - 1:03}}}.tar", cache_dir=cache)
        return whole_rate(lambda: ours(place, Path(cache)), ROWS, 1)


def epochs(place: str) -> dict[str, Epoch]:
    contenders = {"batchtree": ours, "webdataset": with_webdataset, "LitData": with_litdata}
    return {name: functools.partial(from_nothing, each, place) for name, each in contenders.items()}


def main() -> None:
    chosen = chosen_parts(__doc__, ("local", "nginx"), "place")
    downloader.register_downloader("http://", WebDownloader)
    print(f"{'place':8}{'contender':22}{'rows/s':>9}{'batchtree / it':>17}")
    with tempfile.TemporaryDirectory() as home, Nginx(home) as server:
        for name, write in (("ramps", write_ramps), ("photos", lambda to: write_photographs(to, ROWS))):
            with tempfile.TemporaryDirectory() as photos:
                write(Path(photos))
                write_formats(Path(photos), server.root / name)
        os.sync()
        for where in chosen:
            root = str(server.root if where == "local" else server.url)
            for epoch in epochs(f"{root}/ramps").values():
                check_on_ramps(epoch)
            trials: dict[str, list[Trial]] = {
                name: [functools.partial(whole_rate, epoch, ROWS, 1)]
                for name, epoch in epochs(f"{root}/photos").items()
            }
            if where == "nginx":
                trials["batchtree, indexed"] = [functools.partial(with_index, f"{root}/photos")]
            measured = best_rates(trials, ROUNDS)
            for name, rate in measured.items():
                print(f"{where:8}{name:22}{rate:9,.0f}{measured['batchtree'] / rate:16.2f}x", flush=True)


if __name__ == "__main__":
    main()
