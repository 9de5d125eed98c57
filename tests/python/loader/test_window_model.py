"""Windows of every kind, over every kind of dataset, against a plain model."""

import itertools
import random

import numpy as np
import pytest
import torch
from torch.utils.data import ConcatDataset, Subset

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T
from support.runs import examples

DATA_KEYS = [("id",), ("image",), ("obs", "a"), ("obs", "b"), ("text",)]


class InPython:
    def __init__(self, rows):
        self.rows = rows

    def __len__(self):
        return len(self.rows)

    def __getitem__(self, row):
        return self.rows[row]


def random_steps(rng, first, count):
    steps, episode = [], rng.randrange(3)
    for number in range(first, first + count):
        episode += rng.random() < 0.15
        steps.append(
            {
                "id": number,
                "image": [[(number * 7 + 3 * y + x) % 256 for x in range(3)] for y in range(2)],
                "obs": {"a": number / 2, "b": [number, -number]},
                "text": "é" * (number % 3) + str(number),
                "episode": episode,
                "terminated": rng.random() < 0.1,
                "truncated": rng.random() < 0.1,
            }
        )
    return steps


def at(tree, path):
    for key in path:
        tree = tree[key]
    return tree


def columns(rng, steps):
    def column(*path, dtype=None):
        values = np.array([at(step, path) for step in steps], dtype)
        spaced, flipped = np.repeat(values, 2, 0)[::2], values[..., ::-1].copy()[..., ::-1]
        return rng.choice([values, values, spaced, flipped])

    fields = {key: column(key) for key in ("id", "episode", "terminated", "truncated")}
    return fields | {
        "image": column("image", dtype=np.uint8),
        "obs": {"a": column("obs", "a", dtype=np.float32), "b": column("obs", "b", dtype=np.int16)},
        "text": bt.Ragged([step["text"] for step in steps]),
    }


def random_dataset(rng):
    """A dataset, its steps, and for each of those its part and the steps of that part up to it."""
    parts = [random_steps(rng, 100 * part, rng.randint(1, 14)) for part in range(rng.choice([1, 1, 2, 3]))]
    is_dict = len(parts) == 1 and rng.random() < 0.5
    held = [columns(rng, steps) for steps in parts]
    if is_dict:
        return held[0], [(0, parts[0][: row + 1]) for row in range(len(parts[0]))]
    held = [bt.TensorDict(fields, [len(steps)]) for fields, steps in zip(held, parts, strict=True)]
    dataset = held[0] if len(held) == 1 else ConcatDataset(held)
    rows = [(number, steps[: row + 1]) for number, steps in enumerate(parts) for row in range(len(steps))]
    if rng.random() < 0.3:
        chosen = sorted(rng.sample(range(len(rows)), rng.randint(1, len(rows))))
        return Subset(dataset, chosen), [rows[row] for row in chosen]
    return dataset, rows


def random_episodes(rng, rows):
    """The options that tell them, and the steps of each."""
    flags = rng.choice([[], ["terminated"], ["terminated", "truncated"]])
    by_ids = rng.random() < 0.5
    options = {
        "ends": (flags[0] if len(flags) == 1 else flags) or None,
        "episodes": "episode" if by_ids else None,
    }

    def episode_of(row):
        part, steps = row
        ends = sum(
            any(step[flag] for flag in flags) or (by_ids and step["episode"] != following["episode"])
            for step, following in itertools.pairwise(steps)
        )
        return (part, ends) if flags or by_ids else 0

    episodes = [[steps[-1] for _, steps in group] for _, group in itertools.groupby(rows, episode_of)]
    if (flags or by_ids) and rng.random() < 0.3:
        sizes = list(map(len, episodes))
        ids = np.repeat(np.arange(len(sizes)), sizes)
        options = rng.choice(
            [
                {"ends": np.cumsum(sizes)},
                {"ends": np.append(np.diff(ids) > 0, False)},
                {"episodes": ids % 2},
                {"episodes": [f"demo {number}" for number in ids]},
            ]
        )
    return options, episodes


def random_shape(rng):
    options = {"stride": rng.choice([1, 1, 2, 3]), "pad": rng.choice([None, "edge"])}
    if rng.random() < 0.35:
        return options | {"length": rng.randint(1, 4)}
    keys = rng.sample(["id", "image", "text", rng.choice(["obs", ("obs", "b")])], rng.randint(1, 3))
    reach = rng.choice([1, 2, 20 if options["pad"] else 3])
    some = lambda: [rng.randint(-reach, reach) for _ in range(rng.randint(1, 3))]  # noqa: E731
    return options | {"offsets": {key: rng.choice([some(), range(reach)]) for key in keys}}


def model(episodes, stride, pad, length=None, offsets=None):
    """The values of each window by path."""
    given = {(key,) if isinstance(key, str) else key: own for key, own in (offsets or {}).items()}
    given = given or dict.fromkeys(DATA_KEYS, range(length))
    taken = [0, *itertools.chain(*given.values())]
    windows = []
    for steps in episodes:
        rows = range(len(steps))
        for row in [row for row in rows if pad or all(row + offset in rows for offset in taken)][::stride]:
            window = {path: at(steps[row], path) for path in DATA_KEYS}
            for key, own in given.items():
                frames = [steps[min(max(row + offset, 0), rows[-1])] for offset in own]
                for path in DATA_KEYS:
                    if path[: len(key)] == key:
                        window[path] = [at(frame, path) for frame in frames]
                if pad:
                    window[(*key[:-1], key[-1] + "_is_pad")] = [row + offset not in rows for offset in own]
            windows.append(window)
    return windows


def listed(value):
    return value.tolist() if hasattr(value, "tolist") else list(value) if isinstance(value, tuple) else value


@pytest.mark.parametrize("seed", range(4))
def test_windows_are_those_of_a_plain_model(seed):
    rng, seen = random.Random(seed), 0
    for _ in range(examples(75)):
        dataset, rows = random_dataset(rng)
        (bounds, episodes), shape = random_episodes(rng, rows), random_shape(rng)
        windows, expected = bt.Windows(dataset, **shape, **bounds), model(episodes, **shape)
        assert len(windows) == len(expected), (shape, bounds)
        if not expected:
            continue
        seen += 1
        number = rng.randrange(len(expected))
        for path, values in expected[number].items():
            assert listed(at(windows[number], path)) == values, (path, shape, bounds)

        order = [rng.randrange(len(expected)) for _ in range(5)]
        steps = rng.choice([None, {"image": T.ToDtype("int32")}, {"id": lambda ids: ids + 0}])
        for native in (True, False):
            # torch's collation refuses the negative strides in a dict's arrays.
            takes_torchs = rng.random() < 0.5 and (native or not isinstance(dataset, dict))
            make = batchtree.torch.DataLoader if takes_torchs else bt.DataLoader
            threads = rng.choice([0, 2])
            batches = list(
                make(windows, 3, sampler=order, transforms=steps, native=native, num_threads=threads)
            )
            for path in expected[0]:
                given = [row for batch in batches for row in listed(at(batch, path))]
                assert given == [expected[number][path] for number in order], (path, native, shape, bounds)
    assert seen > examples(75) // 2


@pytest.mark.parametrize("make", [bt.DataLoader, torch.utils.data.DataLoader])
def test_a_dataset_in_python_gives_the_same_windows(make):
    rng = random.Random(9)
    for _ in range(examples(50)):
        steps, shape = random_steps(rng, 0, 12), random_shape(rng)
        ids = [step["episode"] for step in steps]
        episodes = [list(group) for _, group in itertools.groupby(steps, lambda step: step["episode"])]
        samples = [
            step
            | {
                "image": np.array(step["image"]),
                "obs": {key: np.array(value) for key, value in step["obs"].items()},
            }
            for step in steps
        ]
        expected = model(episodes, **shape)
        batches = list(make(bt.Windows(InPython(samples), episodes=ids, **shape), 4))
        assert sum(len(batch["id"]) for batch in batches) == len(expected)
        for path in expected[0] if expected else ():
            given = [row for batch in batches for row in listed(at(batch, path))]
            assert given == [window[path] for window in expected], (path, shape)
