"""Writes the fixtures that are missing, with the installed batchtree. One that exists is never rewritten.

Run it as `python -m support.write_fixtures` in tests/python.
"""

import json
import pickle
import tempfile
from pathlib import Path

import numpy as np
import torch

import batchtree as bt
import batchtree.torch as btt
from support import FIXTURES, hub, load_torchvision, vision  # noqa: F401
from support.files import timed_rows
from support.stored_loaders import LOADERS, resumed, two_passes
from support.stored_objects import OBJECTS, TorchStep, checkpoint, public_references
from support.stored_replay import future_of, stored_buffer


def ragged_rows():
    return {
        "tokens": bt.Ragged([[1, 2], [], [3]] * 2, dtype="int16"),
        "text": bt.Ragged(["é", "", "abc"] * 2),
        "file": bt.Ragged([b"\xff", b"", b"ab"] * 2),
        "next": {"half": bt.Tensor(np.arange(6.0), "bfloat16")},
    }


def mapped_dict():
    entries = {
        "x": torch.arange(6).view(3, 2),
        "empty": torch.zeros(3, 0),
        "a/b": torch.ones(3, dtype=torch.bfloat16),
        "step": TorchStep(torch.arange(3.0), batch_size=[3]),
        "config": bt.NonTensorData({"rate": 0.1}),
        "each": ["a", "b", "c"],
    }
    return btt.TensorDict(entries, [3], names=["row"])


def write_shards(path):
    with bt.DatasetWriter(path, shard_bytes=100, metadata={"classes": '["é"]'}) as writer:
        writer.append(ragged_rows())


def write_loader(name, path):
    """After two batches: the state, a loader that was given it, and what each of them goes on to give."""
    loader = LOADERS[name]()
    batches = iter(loader)
    next(batches), next(batches)
    state = json.loads(json.dumps(loader.state_dict()))
    pickled = pickle.dumps(resumed(name, state))
    path.with_suffix(".pickle").write_bytes(pickled)
    passes = {"resumed": two_passes(resumed(name, state)), "unpickled": two_passes(pickle.loads(pickled))}
    path.write_text(json.dumps({"state": state, **passes}) + "\n")


def write_vision_states(path):
    stored = {}
    for name, make in vision.STORED_LOADERS.items():
        with tempfile.TemporaryDirectory() as root:
            loader, again = make(Path(root)), make(Path(root))
            next(iter(loader))
            again.load_state_dict(state := json.loads(json.dumps(loader.state_dict())))
            stored[name] = {"state": state, "resumed": [vision.summary(again) for _ in range(2)]}
    path.write_text(json.dumps(stored) + "\n")


def write_hub_states(path):
    stored = {}
    for name, make in hub.STORED_LOADERS.items():
        torch.manual_seed(0)
        loader, again = make(), make()
        list(loader)
        next(iter(loader))
        again.load_state_dict(state := json.loads(json.dumps(loader.state_dict())))
        stored[name] = {"state": state, "resumed": [hub.summary(again) for _ in range(2)]}
    path.write_text(json.dumps(stored) + "\n")


def write_times(path):
    with bt.DatasetWriter(path, shard_bytes=120) as writer:
        writer.append(timed_rows())


def pickling(make):
    return lambda path: path.write_bytes(pickle.dumps(make()))


def writers():
    yield from ((f"pickles-1/{name}.pickle", pickling(make)) for name, make in OBJECTS.items())
    yield "pickles-1/references.pickle", pickling(public_references)
    yield "pickles-1/weights-only.pt", lambda path: torch.save(checkpoint(), path)
    yield "array-1.npy", lambda path: bt.save(np.array(["é", "two"]), path)
    yield "array-1.safetensors", lambda path: bt.save(bt.Ragged([[1], [2, 3]]), path)
    yield "compressed-1.npz", lambda path: bt.save({"a": {"x": np.arange(9)}}, path, compress=True)
    yield "dataset-1-ragged", write_shards
    yield "dataset-1-times", write_times
    yield "memmap-1-torch", mapped_dict().memmap
    yield "vision-states-1.json", write_vision_states
    yield "hub-states-1.json", write_hub_states
    yield "replay-1.safetensors", lambda path: stored_buffer().save(path)
    yield "replay-1.pickle", pickling(stored_buffer)
    yield "replay-1.json", lambda path: path.write_text(json.dumps(future_of(stored_buffer())) + "\n")
    for name in LOADERS:
        yield f"loaders-1/{name.replace(' ', '-')}.json", lambda path, name=name: write_loader(name, path)


if __name__ == "__main__":
    for name, write in writers():
        if not (FIXTURES / name).exists():
            (FIXTURES / name).parent.mkdir(exist_ok=True)
            write(FIXTURES / name)
