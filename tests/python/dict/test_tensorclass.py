"""`@tensorclass`, beside tensordict's."""

import copy
import dataclasses
import pickle

import jax
import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch
from support import assert_same
from support.dict_chains import outcome


def make(decorator):
    @decorator
    class Inner:
        z: torch.Tensor

    @decorator
    class Step:
        obs: torch.Tensor
        inner: Inner
        note: str = "text"
        mask: torch.Tensor = None

        def total(self):
            return self.obs.sum()

    return Step(
        torch.arange(12.0).view(2, 3, 2), Inner(z=torch.ones(2, 3), batch_size=[2, 3]), batch_size=[2, 3]
    )


def assigned(step):
    step[0] = step[1].clone()
    step.mask = torch.ones(2, 3)
    return step


def in_block(step):
    with step.view(-1) as flat:
        flat.obs = flat.obs + 1
    return step


CALLS = [
    lambda x: x[0],
    lambda x: x[:, [2, 0]],
    lambda x: x.view(-1),
    lambda x: x.permute(1, 0).clone(),
    lambda x: x.unbind(1)[2],
    lambda x: next(iter(x)),
    lambda x: torch.cat([x, x], 1),
    lambda x: x * 2 + x,
    lambda x: x.apply(lambda leaf: leaf + 1),
    lambda x: x.to(torch.float64),
    lambda x: x.zero_(),
    lambda x: x.replace(obs=x.obs * 2),
    lambda x: torch.zeros_like(x),
    lambda x: type(x).from_tensordict(x.to_tensordict(retain_none=False)),
    copy.deepcopy,
    assigned,
    in_block,
]


@pytest.mark.parametrize("call", CALLS)
def test_a_call_gives_what_tensordicts_does(call):
    ours, theirs = call(make(batchtree.torch.tensorclass)), call(make(tensordict.tensorclass))
    assert (type(ours).__name__, ours.batch_size, ours.note, ours.mask is None) == (
        "Step",
        theirs.batch_size,
        theirs.note,
        theirs.mask is None,
    )
    assert type(ours.inner).__name__ == "Inner"
    assert_same(ours.total(), theirs.total())
    assert_same(ours.inner.z, theirs.inner.z)


@pytest.mark.parametrize(
    "fail",
    [
        lambda x: setattr(x, "obs", torch.ones(5)),
        lambda x: setattr(x, "unknown", torch.ones(2, 3)),
        lambda x: x.unknown,
        lambda x: x["obs"],
        lambda x: type(x)(batch_size=[]),
        lambda x: setattr(x.lock_(), "obs", x.obs),
    ],
)
def test_errors_are_of_tensordicts_types(fail):
    (_, ours), (_, theirs) = (
        outcome(fail, make(decorator)) for decorator in (bt.tensorclass, tensordict.tensorclass)
    )
    assert theirs is not None
    assert isinstance(ours, type(theirs))


class Base(bt.TensorClass):
    x: np.ndarray
    rate: float = 0.5


class Derived(Base):
    y: np.ndarray = None

    def __post_init__(self):
        self.y = self.x * 2


def test_classes_derive_pickle_load_and_are_pytrees():
    data = Derived(np.arange(4.0), batch_size=[4])
    assert [field.name for field in dataclasses.fields(data)] == ["x", "rate", "y"]
    for other in (
        pickle.loads(pickle.dumps(data)),
        bt.cat(list(bt.DataLoader(data, 3))),
        jax.jit(lambda x: x)(data),
        jax.vmap(lambda x: x)(data),
    ):
        assert (type(other), other.batch_size, other.y.tolist(), other.rate) == (
            Derived,
            (4,),
            [0, 2, 4, 6],
            0.5,
        )


def test_a_frozen_class_refuses_assignment():
    @bt.tensorclass(frozen=True)
    class Frozen:
        x: np.ndarray

    with pytest.raises(dataclasses.FrozenInstanceError):
        Frozen(np.ones(2), batch_size=[2])[0].x = np.ones(())


def test_a_field_named_like_a_method_needs_shadow():
    fields = {"__annotations__": {"mean": np.ndarray}}
    with pytest.raises(AttributeError, match="shadow"):
        bt.tensorclass(type("Stats", (), fields))
    assert bt.tensorclass(type("Stats", (), fields), shadow=True)(np.ones(2), batch_size=[2])[0].mean == 1


def test_settings_hold_for_the_whole_batch_and_methods_belong_to_the_class():
    class Frames(batchtree.torch.TensorClass):
        x: torch.Tensor
        crop: tuple
        options: dict

        def clone(self):
            return super().clone().mul_(2)

    frames = Frames(torch.ones(2), (64, 32), {"rate": 0.1}, batch_size=[2])
    for each in (frames[0], frames.mean(0), frames.clone(), Frames.cat([frames, frames])):
        assert (each.crop, each.get("options")) == ((64, 32), {"rate": 0.1})
    assert torch.utils.data.default_collate(list(frames.clone())).x.tolist() == [2, 2]
    del frames.x
    assert frames.x is None
    with pytest.raises(AttributeError, match="no field 'y'"):
        frames.update({"y": torch.ones(2)})


def test_a_class_that_is_a_dataclass_already_compares_elementwise():
    data = bt.tensorclass(dataclasses.make_dataclass("Data", ["x"]))(np.arange(2), batch_size=[2])
    assert (data == data).x.tolist() == [True, True]
