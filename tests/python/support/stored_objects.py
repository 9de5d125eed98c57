"""One of everything that can be pickled, as fixtures/pickles-1 holds it."""

import dataclasses
import importlib
import inspect
import pickle

import jax
import numpy as np
import torch
from torch.utils import _pytree

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T


@bt.tensorclass
class Step:
    obs: np.ndarray
    note: str


class TorchStep(btt.TensorClass, frozen=True):
    obs: torch.Tensor


@dataclasses.dataclass
class Rays(bt.TensorDataclass):
    origins: torch.Tensor
    extras: dict


class Doubled(T.Transform):
    def __call__(self, x):
        return 2 * x


def plain_dict():
    entries = {"x": np.arange(6).reshape(3, 2), "next": {"done": np.arange(3) > 1}}
    return bt.TensorDict(entries, [3], names=["row"])


def checkpoint():
    """What `torch.load(weights_only=True)` takes."""
    entries = {"x": torch.arange(3), "next": {"y": torch.ones(3, 2)}, "name": "a", "each": ["a", "b", "c"]}
    return {
        "torch": btt.TensorDict(entries, [3], device="cpu", names=["row"], lock=True),
        "plain": bt.TensorDict({"x": torch.arange(2.0)}, [2]),
    }


def rays():
    return Rays(torch.arange(6.0).view(2, 3), {"depth": torch.ones(2, 1)})


def with_gradient():
    tensor = bt.Tensor([1.0, 2.0])
    tensor.grad = bt.Tensor([0.5, 0.25])
    return tensor


def every_op():
    return [
        T.CenterCrop(3),
        T.Clip(0, 1),
        T.ColorJitter(0.1, 0.2, 0.3, 0.1),
        T.Compose([T.Pad(1), Doubled()]),
        T.CutMix(num_classes=3),
        T.DecodeImage("L"),
        T.Dequantize(0.5, 1),
        T.GaussianNoise(stream="a"),
        T.MixUp(alpha=0.5, num_classes=3),
        T.Normalize([1, 2], [3, 4]),
        T.OneHot(5),
        T.Pad((1, 2), padding_mode="edge"),
        T.PadSequence(-1, 8, 2, "left"),
        T.RandomCrop(3, 1),
        T.RandomErasing(0.25),
        T.RandomHorizontalFlip(),
        T.RandomResizedCrop(8),
        T.RandomVerticalFlip(0.25),
        T.Resize((4, 5)),
        T.ToDtype("float32", scale=True),
        T.ToFormat("nchw", "nhwc"),
    ]


OBJECTS = {
    "tensors": lambda: [
        bt.Tensor(np.arange(8, dtype="u1").reshape(1, 2, 2, 2), format="nchw"),
        bt.Tensor([[1, -2, 3]], "dual_int4"),
        bt.Tensor(["a", "é"]),
        with_gradient(),
    ],
    "enums": lambda: [bt.dtype.bfloat16, bt.format.nhwc],
    "errors": lambda: [bt.ShapeError("no"), bt.MissingKeyError("key"), bt.FileFormatError("file")],
    "dicts": lambda: [plain_dict(), *checkpoint().values(), bt.TensorDict({"rays": rays()}, [2])],
    "keys": lambda: plain_dict().keys(True, True),
    "extremes": lambda: btt.TensorDict({"x": torch.tensor([3, 1, 2])}, [3]).min(0),
    "values": lambda: [bt.NonTensorData({"a": 1}, [2]), bt.NonTensorStack("a", None)],
    "ragged": lambda: [bt.Ragged([[1], [], [2, 3]]), bt.Ragged(["é", ""]), bt.Ragged([b"\xff", b"ab"])],
    "classes": lambda: [
        Step(np.ones(2), "a", batch_size=[2]),
        TorchStep(torch.ones(2), batch_size=[2]),
        rays(),
    ],
    "datasets": lambda: [
        bt.TensorDataset(x=np.arange(3), y=np.ones(3)),
        btt.TensorDataset(torch.arange(2)),
        bt.Windows({"x": np.arange(6)}, 2, ends=[3, 6]),
        bt.Windows(bt.TensorDataset(x=np.arange(5), done=np.arange(5) == 2), 2, ends="done"),
    ],
    "corpora": lambda: [
        bt.Packed({"x": [[1, 2], [3], [4, 5, 6]]}, 4, split=False, pad={"x": -1}),
        bt.Mixture([np.arange(3), -np.arange(2)], [2, 1], 7),
    ],
    "samples": lambda: [bt.TensorDataset(x=np.arange(3), y=np.ones(3))[1:]],
    "specs": lambda: [bt.Spec({"x": bt.Field("float32", "nc", [None, 2])})],
    "samplers": lambda: [
        bt.samplers.Blocks(4, 2),
        bt.samplers.ByLength([3, 1, 2], 2),
        bt.samplers.Weighted([1, 2, 3], 5),
        bt.samplers.WithReplacement(4),
    ],
    "ops": every_op,
    "layouts": lambda: [
        flatten(tree)[1]
        for flatten in (_pytree.tree_flatten, jax.tree_util.tree_flatten)
        for tree in (checkpoint()["torch"], rays(), Step(np.ones(2), "a", batch_size=[2]))
    ],
}

MODULES = ["", ".datasets", ".samplers", ".transforms", ".torch", ".torch.datasets"]


def _can_be_named(function):
    try:
        return bool(pickle.dumps(function))
    except (pickle.PicklingError, AttributeError):
        return False


def public_references():
    """Each public class, function and method, which a pickle may name as a collate_fn or as a step."""
    found = {}
    for module in (importlib.import_module(f"batchtree{suffix}") for suffix in MODULES):
        for name in module.__all__:
            value = getattr(module, name)
            if not str(getattr(value, "__module__", "")).startswith("batchtree"):
                continue
            if inspect.isclass(value) or inspect.isfunction(inspect.unwrap(value)):
                found[f"{module.__name__}:{name}"] = value
            for member in dir(value) if inspect.isclass(value) else ():
                method = getattr(value, member, None)
                is_ours = inspect.isfunction(inspect.unwrap(method)) and method.__module__.startswith(
                    "batchtree"
                )
                if is_ours and not member.startswith("_") and _can_be_named(method):
                    found[f"{module.__name__}:{name}.{member}"] = method
    return found
