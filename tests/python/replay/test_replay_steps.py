"""What a buffer takes as steps, what it gives back, and what it refuses."""

import collections
import dataclasses
import re

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch as btt
from support import TORCH_DTYPES, assert_same


def a_step(**changes):
    return {
        "obs": np.ones(3, "f4"),
        "action": 1,
        "reward": 0.5,
        "next": {"x": np.uint8(2)},
        "done": False,
    } | changes


def holding(*steps, kind=bt.ReplayBuffer, **options):
    buffer = kind(10, **options)
    for step in steps:
        buffer.add(step)
    return buffer


@pytest.mark.parametrize(
    ("convert", "array", "number"),
    [
        (np.asarray, np.ndarray, np.ones(1).dtype),
        (torch.from_numpy, torch.Tensor, torch.float32),
        (jnp.asarray, jax.Array, np.ones(1).dtype),
        (bt.Tensor, bt.Tensor, np.ones(1).dtype),
    ],
)
def test_an_array_comes_back_as_the_kind_that_went_in(convert, array, number):
    obs = np.arange(3, dtype="f4")
    batch = holding(*[{"obs": convert(obs), "reward": 0.5}] * 2).sample(4)
    assert (type(batch), batch.batch_size) == (bt.TensorDict, (4,))
    assert isinstance(batch["obs"], array)
    assert batch["obs"].tolist() == [obs.tolist()] * 4
    assert (batch["reward"].dtype, batch["reward"].tolist()) == (number, [0.5] * 4)


def test_the_torch_door_gives_only_torch_tensors():
    buffer = holding(a_step(), a_step(obs=jnp.ones(3)), kind=btt.ReplayBuffer, alpha=1)
    batch, info = buffer.sample(2, n_step=btt.NStep(1, last="next"), return_info=True)
    assert type(batch) is btt.TensorDict
    assert [str(each.dtype)[6:] for each in (*batch.values(True, True), *info.values())] == [
        *("float32", "int64", "float32", "uint8", "bool"),
        *("int64", "float32", "float32"),
    ]


def test_a_list_of_torch_tensors_is_one_tensor():
    rows = [torch.ones(2, requires_grad=True), torch.zeros(2)]
    assert_same(holding({"x": rows}, {"x": rows}).sample(1)["x"], torch.tensor([[[1.0, 1], [0, 0]]]))


def test_every_dtype_keeps_its_bits():
    dtypes = [*TORCH_DTYPES, torch.complex64, torch.complex128]
    step = {str(dtype): (torch.arange(3) * 1.25).to(dtype) for dtype in dtypes} | {"none": torch.ones(0, 2)}
    batch = holding(step, step).sample(5)
    for key, value in step.items():
        assert_same(batch[key], value.expand(5, *value.shape))


@pytest.mark.parametrize(
    "value",
    [
        [0, 2, 4],
        (0.0, 2.0, 4.0),
        np.arange(6, dtype="f4")[::2],
        np.array([4, 2, 0], "f4")[::-1],
        np.array([0, 2, 4], ">f4"),
        np.array([0, 2, 4]),
        torch.arange(6.0)[::2],
        torch.arange(-2.0, 6, 2)[1:],
        torch.tensor([0.0, 2, 4], requires_grad=True),
        torch.nn.Parameter(torch.tensor([0.0, 2, 4])),
        torch.tensor([0, -2j, -4j]).conj().imag,
        torch.tensor([0, 2, 4], dtype=torch.bfloat16),
        jnp.array([0, 2, 4]),
    ],
    ids=lambda value: type(value).__name__,
)
@pytest.mark.parametrize("wrap", [dict, collections.OrderedDict, bt.TensorDict])
def test_later_values_may_be_of_any_kind_and_layout(value, wrap):
    buffer = bt.ReplayBuffer(1)
    buffer.add({"x": np.zeros(3, "f4"), "y": 0})
    buffer.add(wrap({"y": True, "x": value}))
    assert_same(buffer.sample(1)["x"], np.array([[0, 2, 4]], "f4"))
    assert_same(buffer.sample(1)["y"], np.array([1]))


def test_a_step_is_copied_and_a_kept_batch_never_changes():
    buffer, obs = bt.ReplayBuffer(2), torch.zeros(3)
    kept = []
    for number in range(20):
        buffer.add({"obs": obs.fill_(number)})
        obs.fill_(-1)
        batch, info = buffer.sample(4, return_info=True)
        kept.append((batch["obs"] if number % 2 else batch, info["index"]))
        buffer.sample(4)["obs"].fill_(-2)
    for number, (batch, index) in enumerate(kept):
        assert_same(batch if number % 2 else batch["obs"], index[:, None].expand(4, 3).float())


@dataclasses.dataclass(frozen=True, slots=True)
class Plain:
    obs: np.ndarray
    done: bool
    more: object = None

    def __post_init__(self):
        assert np.ndim(self.done) == 0


@dataclasses.dataclass
class Broadcasting(bt.TensorDataclass):
    obs: np.ndarray
    done: bool
    more: object = None


class Ours(bt.TensorClass):
    obs: np.ndarray
    done: bool
    more: object = None


@tensordict.tensorclass
class Theirs:
    obs: torch.Tensor
    done: torch.Tensor
    more: object = None


Named = collections.namedtuple("Named", "obs done more", defaults=[None])


@pytest.mark.parametrize("cls", [Plain, Broadcasting, Ours, Theirs, Named])
def test_a_dataclass_comes_back_as_itself(cls, tmp_path):
    buffer = bt.ReplayBuffer(10)
    for number in range(4):
        done = torch.tensor(number == 1) if cls is Theirs else number == 1
        buffer.add(cls(torch.full((3,), number), done))
    buffer.save(tmp_path / "saved")
    for each in (buffer, bt.ReplayBuffer.load(tmp_path / "saved")):
        batch = each.sample(20, length=2)
        assert (type(batch), batch.more) == (cls, None)
        assert batch.obs.shape == (20, 2, 3)
        assert set(map(tuple, batch.obs[..., 0].tolist())) == {(0, 1), (2, 3)}
        assert_same(batch.done.reshape(20, 2), batch.obs[..., 0] == 1)
        assert cls in (Plain, Named) or batch.shape == (20, 2)


def test_classes_nest_in_each_other_and_in_dicts():
    def ones(cls, more=None):
        return cls(torch.ones(3), torch.zeros(1, dtype=torch.bool), more)

    inner = ones(Broadcasting, {"deep": ones(Broadcasting), "number": 2})
    batch = holding(*[Plain(np.ones(3), False, {"a": inner, "b": ones(Ours), "c": ones(Named)})] * 2).sample(
        4
    )
    more = batch.more
    assert [type(each) for each in (batch, more, *more.values())] == [
        *(Plain, bt.TensorDict),
        *(Broadcasting, Ours, bt.TensorDict),
    ]
    assert more["a"].more["deep"].shape == (4,)
    assert_same(more["a"].more["number"], torch.full((4, 1), 2))
    assert type(holding(Named(1, False, ones(Named))).sample(1).more) is Named


def test_rollouts_of_any_class_are_taken_along_their_first_axis():
    obs, done = torch.arange(10).view(5, 2, 1), torch.zeros(5, 2, 1, dtype=torch.bool)
    for steps in (
        tensordict.TensorDict({"obs": obs, "done": done}, [5, 2]),
        btt.TensorDict({"obs": obs, "done": done}, [5, 2]),
        Broadcasting(obs, False),
        Ours(obs, done, batch_size=[5, 2]),
    ):
        buffer = bt.ReplayBuffer(100, envs=2)
        buffer.extend(steps[:0])
        buffer.extend(steps[:4])
        buffer.add(steps[4])
        batch = buffer.sample(20, length=5)
        got = batch["obs"] if isinstance(batch, bt.TensorDict) else batch.obs
        assert set(map(tuple, got[..., 0].tolist())) == {(0, 2, 4, 6, 8), (1, 3, 5, 7, 9)}


def test_offsets_are_refused_where_a_class_would_broadcast_them():
    with pytest.raises(bt.ShapeError, match=r'"obs" .* its Broadcasting'):
        holding(Broadcasting(np.ones(2), False)).sample(2, offsets={"obs": [-1, 0]})
    assert holding(Ours(np.ones(3), False)).sample(2, offsets={"obs": [-1, 0]}).obs.shape == (2, 2, 3)


def without(key):
    return {name: value for name, value in a_step().items() if name != key}


@pytest.mark.parametrize(
    ("step", "message"),
    [
        (without("reward"), '"reward" is missing'),
        (without("reward") | {"rewards": 1.0}, '"reward" is missing'),
        (a_step(extra=1), '"extra" was not in the first step'),
        (a_step(next={"x": 1, "y": 2}), '("next", "y") was not'),
        (a_step(next=1), '("next", "x") is missing'),
        (a_step(obs={"x": 1}), '"obs" is missing'),
        (a_step(obs=np.ones(4)), '"obs": expected shape [3] but got [4]'),
        (a_step(obs=1.0), '"obs": expected shape [3] but got []'),
        (a_step(obs=np.ones((1, 3), "f4")), '"obs": expected shape [3] but got [1, 3]'),
        (a_step(obs=np.full(3, 1e300)), '"obs": the first step made it float32'),
        (a_step(obs=np.ones(3) * 1j), '"obs": expected float32'),
        (a_step(obs=np.ma.array(np.ones(3, "f4"), mask=[0, 1, 0])), '"obs"'),
        (a_step(obs=[[1], [2, 3]]), '"obs"'),
        (a_step(obs=np.array(["a", "b", "c"])), '"obs"'),
        (a_step(action=0.5), '"action": the first step made it int64'),
        (a_step(action=float("nan")), '"action": the first step made it int64'),
        (a_step(action=2**63), '"action"'),
        (a_step(action=np.timedelta64(1, "s")), '"action"'),
        (a_step(action=None), '"action": expected numbers but got None'),
        (a_step(action="left"), "\"action\": expected numbers but got 'left'"),
        (a_step(next={"x": 256}), '("next", "x"): the first step made it uint8'),
        (a_step(next={"x": np.int8(-1)}), '("next", "x"): the first step made it uint8'),
        (a_step(done=2), '"done": the first step made it bool'),
        (a_step() | {1: 2}, "expected strings as keys"),
        ([1, 2], "expected a dict, a TensorDict or a dataclass but got a list"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_a_step_that_does_not_fit_is_named_and_adds_nothing(step, message):
    buffer = bt.ReplayBuffer(1)
    buffer.add(a_step(obs=np.zeros(3, "f4")))
    with pytest.raises(bt.Error, match=f"^.?add: .*{re.escape(message)}"):
        buffer.add(step)
    batch, info = buffer.sample(1, return_info=True)
    assert (batch["obs"].tolist(), info["index"].tolist()) == ([[0, 0, 0]], [0])


def test_a_rollout_with_one_bad_step_adds_nothing():
    buffer = bt.ReplayBuffer(10)
    for _ in range(2):
        count = len(buffer)
        with pytest.raises(bt.ShapeError, match=r'extend: field "done"'):
            buffer.extend({"x": np.arange(3), "done": np.zeros(2, int)})
        with pytest.raises(bt.ArgumentError, match=r'"done": expected flags of 0 and 1 .* got 2'):
            buffer.extend({"x": np.arange(3), "done": np.arange(3)})
        assert len(buffer) == count
        buffer.add({"x": 1, "done": 0})
    with pytest.raises(bt.ArgumentError, match=r'add: field "done": expected flags'):
        buffer.add({"x": 1, "done": 2})


def test_a_first_step_that_is_refused_fixes_nothing():
    buffer = bt.ReplayBuffer(10, envs=2, ends=["terminated", ("next", "cut")])
    good = {"terminated": [0, 0], "next": {"cut": [[False], [True]]}}
    for step, message in [
        (Named([1, 2], [0, 0]), 'ends: there is no field "terminated"'),
        (good | {"x": np.ones(3)}, '"x": expected a shape that begins with [2]'),
        (good | {"terminated": np.zeros((2, 2))}, "one flag for each step"),
        (good | {"x": np.array(["a", "b"])}, '"x"'),
        (good | {"x": bt.Ragged([[1], [2, 3]])}, '"x"'),
        ({}, "at least one field"),
    ]:
        with pytest.raises(bt.Error, match=re.escape(message)):
            buffer.add(step)
    buffer.add(good)
    assert (len(buffer), type(buffer.sample(1))) == (2, bt.TensorDict)


def test_a_step_that_holds_itself_is_refused():
    step = {"x": 1}
    step["again"] = step
    with pytest.raises(bt.ArgumentError, match="nest at most"):
        holding(step)


def test_without_the_default_flag_only_single_steps_are_drawn():
    assert holding({"x": 1}).sample(2)["x"].tolist() == [1, 1]
    assert holding({"x": 1}, {"x": 2}, ends=None).sample(1, length=2)["x"].tolist() == [[1, 2]]
    with pytest.raises(bt.MissingKeyError, match='no field "done"'):
        holding({"x": 1}, {"x": 2}).sample(1, length=2)


def test_torchrls_flag_beside_the_default_one_is_warned_of():
    steps = [{"x": x, "done": False, "next": {"done": x == 0}} for x in range(3)]
    with pytest.warns(UserWarning, match="where TorchRL marks an end"):
        holding(*steps).sample(1, length=2)
    assert holding(*steps, ends=("next", "done")).sample(9, length=2)["x"].tolist() == [[1, 2]] * 9


@pytest.mark.parametrize(
    ("capacity", "options", "message"),
    [
        (0, {}, "capacity from 1"),
        (1e6, {}, "capacity"),
        (3, {"envs": 4}, "capacity from 4"),
        (3, {"envs": 0}, "envs from 1"),
        (3, {"alpha": -1}, "finite alpha"),
        (3, {"alpha": float("nan")}, "finite alpha"),
        (3, {"ends": [1]}, "ends: expected a string"),
    ],
)
def test_wrong_settings_are_refused(capacity, options, message):
    with pytest.raises(bt.Error, match=f"^ReplayBuffer: .*{message}"):
        bt.ReplayBuffer(capacity, **options)


def test_it_shows_its_size_and_settings():
    assert repr(holding(a_step(), alpha=0.5)) == "ReplayBuffer(1 steps, capacity=10, alpha=0.5)"


def test_a_buffer_that_exceeds_the_memory_says_how_large_it_is():
    buffer = bt.ReplayBuffer(2**36)
    with pytest.raises(MemoryError, match=r"68719476736 steps of 28224 bytes needs 1939538\.5 GB.*folder"):
        buffer.add({"obs": np.zeros((4, 84, 84), np.uint8)})
    assert len(buffer) == 0


def test_a_wrong_batch_size_names_the_method_once():
    with pytest.raises(bt.DTypeError, match=r"^sample: expected an integer for batch_size"):
        holding(a_step()).sample(2.0)
