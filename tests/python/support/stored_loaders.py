"""A loader of each order and each kind of dataset, as fixtures/loaders-1 holds it."""

import numpy as np
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T

ROWS = 24


class Rows(torch_data.Dataset):
    def __len__(self):
        return ROWS

    def __getitem__(self, row):
        return {"x": np.float32([row, -row]), "y": row}


class Tokens(Rows):
    def __getitem__(self, row):
        return {"tokens": np.arange(row % 5 + 1), "y": row}


class Numbers(torch_data.IterableDataset):
    def __iter__(self):
        worker = torch_data.get_worker_info()
        return iter(range(ROWS) if worker is None else range(worker.id, ROWS, worker.num_workers))


class Resumable(torch_data.IterableDataset):
    """It keeps a state of its own."""

    position = start = 0

    def __iter__(self):
        self.position, self.start = self.start, 0
        while self.position < ROWS:
            self.position += 1
            yield self.position - 1

    def state_dict(self):
        return {"position": self.position}

    def load_state_dict(self, state):
        self.start = state["position"]


def negated(batch):
    return [-batch[0]]


def summed(samples):
    return sum(int(sample[0]) for sample in samples)


def counting():
    return btt.TensorDataset(torch.arange(ROWS))


def noise(field):
    return {field: [T.ToDtype("float32"), T.GaussianNoise(clip=False)]}


def seeded():
    return torch.Generator().manual_seed(3)


LOADERS = {
    "sequential": lambda: btt.DataLoader(counting(), 4),
    "shuffled": lambda: btt.DataLoader(counting(), 5, shuffle=True, seed=2**63 + 1, drop_last=True),
    "numpy": lambda: bt.DataLoader({"x": np.arange(ROWS)}, 4, shuffle=True, seed=1, transforms=noise("x")),
    "unbatched": lambda: bt.DataLoader(np.arange(ROWS), None, shuffle=True, seed=1),
    "dict": lambda: btt.DataLoader(btt.TensorDict({"x": torch.arange(ROWS)}, [ROWS]), 4, True, seed=1),
    "blocks": lambda: btt.DataLoader(counting(), 4, sampler=bt.samplers.Blocks(3, 2), seed=1),
    "blocks by name": lambda: btt.DataLoader(counting(), 4, shuffle="blocks", seed=1),
    "weighted": lambda: btt.DataLoader(counting(), 4, sampler=bt.samplers.Weighted(range(ROWS)), seed=1),
    "replacement": lambda: btt.DataLoader(counting(), 4, sampler=bt.samplers.WithReplacement(30), seed=1),
    "by length": lambda: btt.DataLoader(
        counting(), batch_sampler=bt.samplers.ByLength(np.arange(ROWS) % 7 + 1, max_tokens=12), seed=1
    ),
    "sharded": lambda: btt.DataLoader(counting(), 2, shuffle=True, seed=1, shard=(1, 3), uneven="exact"),
    "subset": lambda: btt.DataLoader(torch_data.Subset(counting(), range(3, 23)), 4, True, seed=1),
    "listed subset": lambda: btt.DataLoader(torch_data.Subset(counting(), [7, 3, 9, 1] * 5), 4, True, seed=1),
    "joined": lambda: btt.DataLoader(torch_data.ConcatDataset([counting()] * 2), 8, True, seed=1),
    "mixture": lambda: btt.DataLoader(
        bt.Mixture([np.arange(30), -np.arange(5)], [2, 1], 20), 4, True, seed=1
    ),
    "packed": lambda: btt.DataLoader(bt.Packed([[n] * n for n in range(14)], 5), 4, True, seed=1),
    "windows": lambda: btt.DataLoader(bt.Windows(counting(), 3, ends=[10]), 4, True, seed=1),
    "mixed": lambda: btt.DataLoader(
        btt.TensorDataset(torch.arange(ROWS * 1.0).view(-1, 1, 1, 1), torch.arange(ROWS) % 2),
        4,
        seed=1,
        batch_transform=T.MixUp(num_classes=2),
    ),
    "callable": lambda: btt.DataLoader(counting(), 4, True, seed=1, batch_transform=negated, num_threads=0),
    "collated": lambda: btt.DataLoader(counting(), 4, True, seed=1, collate_fn=summed),
    "python": lambda: btt.DataLoader(Rows(), 4, shuffle=True, seed=1, transforms=noise("x")),
    "python to numpy": lambda: btt.DataLoader(Rows(), 4, framework="numpy"),
    "padded": lambda: bt.DataLoader(Tokens(), 4, transforms={"tokens": T.PadSequence()}),
    "workers": lambda: btt.DataLoader(Rows(), 4, shuffle=True, seed=1, num_workers=2),
    "list sampler": lambda: btt.DataLoader(counting(), 4, sampler=list(range(ROWS))[::-1]),
    "batch sampler": lambda: btt.DataLoader(counting(), batch_sampler=[[1, 2], [3], [5, 8, 13], [0], [7]]),
    "torch sampler": lambda: btt.DataLoader(
        counting(), 4, sampler=torch_data.RandomSampler(range(ROWS), generator=seeded())
    ),
    "distributed": lambda: btt.DataLoader(
        counting(), 2, sampler=torch_data.DistributedSampler(range(ROWS), 2, 1, seed=5)
    ),
    "iterable": lambda: btt.DataLoader(Numbers(), 4),
    "iterable with workers": lambda: btt.DataLoader(Numbers(), 4, num_workers=2),
    "iterable with a state": lambda: btt.DataLoader(Resumable(), 4),
}


def as_lists(batch):
    if hasattr(batch, "items"):
        return {key: as_lists(value) for key, value in batch.items()}
    if isinstance(batch, list | tuple):
        return list(map(as_lists, batch))
    return batch.tolist() if hasattr(batch, "tolist") else batch


def two_passes(loader):
    return [list(map(as_lists, loader)) for _ in range(2)]


def resumed(name, state):
    loader = LOADERS[name]()
    loader.load_state_dict(state)
    return loader
