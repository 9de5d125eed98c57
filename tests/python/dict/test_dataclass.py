"""`TensorDataclass`, beside nerfstudio's."""

import copy
import dataclasses
import enum
import pickle
from typing import Any, Generic, TypeVar

import jax
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from nerfstudio.utils import tensor_dataclass

import batchtree as bt
from batchtree.torch import DataLoader, TensorDataclass
from support import assert_same
from support.dict_chains import indices, outcome, sizes_like

BASES = (TensorDataclass, tensor_dataclass.TensorDataclass)
Head = enum.Enum("Head", ["RGB", "DEPTH"])


@dataclasses.dataclass
class Pair(TensorDataclass):
    a: Any
    b: Any
    c: Any = None


def test_the_example_of_nerfstudios_page():
    test = Pair(a=torch.ones((2, 3, 4, 2)), b=torch.ones((4, 3)))
    assert (test.shape, test.a.shape, test.b.shape) == ((2, 3, 4), (2, 3, 4, 2), (2, 3, 4, 3))
    assert (test.reshape((6, 4)).shape, test.flatten().shape) == ((6, 4), (24,))
    assert (test[..., 0].shape, test[:, 0, :].shape) == ((2, 3), (2, 4))
    assert (test.size, test.ndim, len(test), isinstance(test.shape, torch.Size)) == (24, 3, 2, True)


def samples(base):
    @dataclasses.dataclass
    class Frustums(base):
        origins: torch.Tensor
        pose: torch.Tensor
        _field_custom_dimensions = {"pose": 2}  # noqa: RUF012

    @dataclasses.dataclass
    class Samples(base):
        frustums: Frustums
        deltas: torch.Tensor
        outputs: dict
        table: np.ndarray
        times: torch.Tensor | None = None

    def values(*shape):
        return torch.arange(np.prod(shape)).view(shape)

    outputs = {Head.RGB: values(3, 1, 3), "more": {"x": values(1)}, "label": "text"}
    return Samples(Frustums(values(2, 1, 1, 3), values(4, 3, 4)), values(2, 3, 4, 1), outputs, np.arange(5))


def assert_same_fields(ours, theirs):
    if dataclasses.is_dataclass(theirs):
        assert (type(ours).__name__, ours.shape, ours.size) == (
            type(theirs).__name__,
            theirs.shape,
            theirs.size,
        )
        assert_same_fields(vars(ours), vars(theirs))
    elif isinstance(theirs, dict):
        assert list(ours) == list(theirs)
        for key, value in theirs.items():
            assert_same_fields(ours[key], value)
    elif isinstance(theirs, torch.Tensor | np.ndarray):
        assert_same(ours, theirs)
    else:
        assert ours == theirs


@given(st.data())
def test_chains_match_nerfstudio(data):
    ours, theirs = map(samples, BASES)
    for _ in range(3):
        shape = tuple(theirs.shape)
        step = data.draw(
            st.one_of(
                indices(shape).map(
                    lambda index: (
                        lambda x: x[
                            index if isinstance(index, tuple | int | slice | torch.Tensor) else (index,)
                        ]
                    )
                ),
                sizes_like(shape).map(lambda sizes: lambda x: x.reshape(sizes)),
                st.sampled_from([lambda x: x.flatten(), lambda x: x.to("cpu"), dataclasses.replace]),
            )
        )
        (ours, our_error), (theirs, their_error) = outcome(step, ours), outcome(step, theirs)
        if their_error is not None:
            assert isinstance(our_error, type(their_error))
            return
        assert our_error is None
        assert_same_fields(ours, theirs)


def test_broadcast_to_reaches_nested_dataclasses():
    ours, theirs = (samples(base) for base in BASES)
    assert_same_fields(ours.frustums.broadcast_to((5, 2, 3, 4)), theirs.frustums.broadcast_to((5, 2, 3, 4)))
    # nerfstudio's takes a nested dataclass for a tensor, and gives it a dimension too many.
    assert_same_fields(ours.broadcast_to((5, 2, 3, 4))[4], theirs)


def custom(base, count):
    cls = dataclasses.make_dataclass(
        "Custom", ["x"], bases=(base,), namespace={"_field_custom_dimensions": {"x": count}}
    )
    return cls(torch.ones(2, 2))


def pair(base, *fields):
    return dataclasses.make_dataclass("Pair", ["a", "b"], bases=(base,))(*fields)


@pytest.mark.parametrize(
    "fail",
    [
        lambda base: pair(base, None, "text"),
        lambda base: pair(base, torch.ones(2, 1), torch.ones(3, 1)),
        lambda base: pair(base, torch.ones(2, 1), torch.ones(())),
        lambda base: custom(base, 1),
        lambda base: type("Plain", (base,), {})().__post_init__(),
        lambda base: len(pair(base, torch.ones(3), None)),
        lambda base: bool(pair(base, torch.ones(0, 3), None)),
        lambda base: pair(base, torch.ones(2, 3), None).__setitem__(0, 1),
        lambda base: pair(base, torch.ones(2, 3), None)[2],
        lambda base: pair(base, torch.ones(2, 3), None)[0, 0],
        lambda base: pair(base, torch.ones(2, 3), None).broadcast_to((3,)),
    ],
)
def test_errors_are_of_nerfstudios_types(fail):
    (_, ours), (_, theirs) = (outcome(fail, base) for base in BASES)
    assert theirs is not None
    assert isinstance(ours, type(theirs))


def test_a_misfit_is_named():
    with pytest.raises(bt.ShapeError, match=r'Pair: "b".*\[2\].*\[3\]'):
        Pair(torch.ones(2, 1), torch.ones(3, 1))


def test_views_share_memory_and_other_fields_are_copied():
    first = Pair(torch.zeros(2, 3, 1), torch.zeros(2, 3, 2), ["note"])
    first.reshape(6).a[4] = 1
    first.broadcast_to((5, 2, 3)).b[4, 0, 0] = 2
    assert (first.a[1, 1].item(), first.b[0, 0].tolist()) == (1, [2, 2])
    assert first[0].c == first.c
    assert first[0].c is not first.c
    assert [row.shape for row in first] == [(3,), (3,)]


def test_numpy_fields_are_batched_only_without_torch():
    assert Pair(np.ones((4, 3)), np.ones(2))[:2].b.shape == (2, 2)
    assert Pair(torch.ones(4, 3), np.ones(2))[:2].b.shape == (2,)
    assert Pair({"x": torch.ones(4, 3)}, np.ones(2))[:2].b.shape == (2,)


def test_attributes_that_are_assigned_later_are_the_truth():
    rays = Pair(torch.zeros(4, 3), {})
    rays.c = torch.arange(4.0)[:, None]
    rays.b["late"] = torch.ones(2)
    assert (rays[2].c.tolist(), rays[1:].b["late"].shape) == ([2], (3, 2))


def test_a_derived_object_runs_its_own_init_and_post_init():
    @dataclasses.dataclass(init=False)
    class Cameras(TensorDataclass):
        focal: torch.Tensor

        def __init__(self, focal):
            self.focal = focal
            self.inverse = 1 / focal
            self.__post_init__()

        def __post_init__(self):
            super().__post_init__()
            self.count = self.size

        def __len__(self):
            return self.size

    cameras = Cameras(torch.full((2, 3, 1), 4.0))[1]
    assert (type(cameras), cameras.inverse.tolist(), cameras.count) == (Cameras, [[0.25]] * 3, 3)
    assert [batch.count for batch in DataLoader(Cameras(torch.ones(3, 2, 1)), 2)] == [4, 2]


def test_fields_may_be_named_like_the_added_methods_and_be_generic_or_slotted():
    Kind = TypeVar("Kind")

    @dataclasses.dataclass(slots=True)
    class Views(TensorDataclass, Generic[Kind]):
        view: Kind
        split: str
        stack: int = 3
        late: Any = dataclasses.field(init=False, default=None)

    views = Views[torch.Tensor](torch.ones(4, 2), "train")
    joined = torch.stack([views, views]).permute(1, 0)[0]
    assert (joined.view.shape, joined.split, joined.stack) == ((2, 2), "train", 3)


def test_the_added_operations_keep_the_class():
    first = samples(TensorDataclass)
    parts = first.permute(2, 0, 1).contiguous().view(4, 6).split(3)
    assert [part.shape for part in parts] == [(3, 6), (1, 6)]
    for joined in (bt.cat(parts), torch.cat(parts), type(first).cat(parts)):
        assert_same_fields(joined.reshape((4, 2, 3)).permute(1, 2, 0), first)
    assert_same_fields(bt.stack(first.unbind(1), 1), first)


def test_gradients_flow():
    weight = torch.ones(3, requires_grad=True)
    rays = Pair(weight, torch.ones(4, 5, 1))
    torch.stack([rays[0], rays.flatten()[[1, 2, 3, 4, 5]]]).a.sum().backward()
    assert weight.grad.tolist() == [10] * 3


def test_the_loader_gives_batches_of_the_class():
    rays = Pair(torch.arange(6.0)[:, None], {"x": torch.ones(2)}, "scene")
    batches = list(DataLoader(rays, 4, transforms={"a": torch.neg}))
    assert [(type(batch), batch.b["x"].shape, batch.c) for batch in batches] == [
        (Pair, (4, 2), "scene"),
        (Pair, (2, 2), "scene"),
    ]
    assert torch.cat(batches).a.flatten().tolist() == [0, -1, -2, -3, -4, -5]


def test_it_is_a_pytree():
    rays = Pair(torch.ones(4, 3), Pair(torch.ones(2), None), "scene")
    result = torch.vmap(lambda ray: dataclasses.replace(ray, a=ray.a * len(ray.b.a)))(rays)
    assert (result.shape, result.a[0].tolist(), result.c) == ((4,), [2, 2, 2], "scene")
    in_jax = Pair(jax.numpy.ones((4, 3)), {"x": np.ones(2)}, "scene")
    assert jax.jit(lambda rays: rays[1:])(in_jax).b["x"].shape == (3, 2)
    assert jax.vmap(lambda ray: ray.broadcast_to((5,)))(in_jax).shape == (4, 5)


def test_it_pickles_copies_and_nests_in_a_dict():
    rays = Pair(torch.arange(4.0)[:, None], torch.ones(2), "scene")
    for other in (
        pickle.loads(pickle.dumps(rays)),
        copy.deepcopy(rays),
        bt.TensorDict({"rays": rays}, [4]).clone()["rays"],
    ):
        assert_same_fields(other, rays)


def test_nerfstudios_hook_for_subclasses():
    ours, theirs = (samples(base)._apply_fn_to_fields(lambda x: x.to(torch.float64)) for base in BASES)
    assert_same_fields(ours, theirs)


def test_inside_a_dict_the_entries_are_the_truth():
    td = bt.TensorDict({"rays": Pair(torch.ones(3, 2), None, "old")}, [3])
    td.update({"rays": Pair(torch.zeros(3, 2), None, "new")})
    td["rays", "b"] = torch.ones(3, 1)
    for each in (td, pickle.loads(pickle.dumps(td))):
        assert (each["rays"].a.sum(), each["rays"].b.shape, each["rays"].c) == (0, (3, 1), "new")
    assert torch.utils.data.default_collate(list(td["rays"])).shape == (3,)
