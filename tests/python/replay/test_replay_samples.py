"""A sample's priorities, transforms, devices and errors, and samples beside other threads."""

import concurrent.futures
import ctypes
import gc
import re
import sys
import threading
import weakref

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import _core
from batchtree import transforms as T
from support import assert_same

FRAMES = np.random.default_rng(0).integers(256, size=(12, 3, 8, 8), dtype="u1")
KINDS = {
    "steps": {},
    "slices": {"length": 3},
    "offsets": {"offsets": {"obs": [-2, 0]}},
    "both": {"length": 3, "offsets": {"obs": range(2)}},
    "returns": {"n_step": bt.NStep(2, last=["obs", "done"])},
}


def filled(kind=bt.ReplayBuffer, frames=FRAMES, **options):
    buffer = kind(12, **options)
    buffer.extend({"obs": frames, "reward": np.ones(12, "f4"), "done": np.arange(12) % 6 == 5})
    return buffer


def weights_of(buffer):
    info = buffer.sample(2000, return_info=True)[1]
    return dict(sorted(zip(info["index"].tolist(), info["weight"].tolist(), strict=True)))


def test_new_steps_get_the_highest_priority_so_far_and_stale_updates_are_ignored():
    buffer = bt.ReplayBuffer(3, alpha=1)
    buffer.extend({"x": [0, 1, 2]})
    buffer.update_priority([0, 1], [4, 2])
    buffer.update_priority(0, 0.5)
    buffer.add({"x": 3})
    buffer.update_priority([0], [64.0])
    assert weights_of(buffer) == {1: 0.5, 2: 1, 3: 0.25}
    buffer.add({"x": 4})
    assert weights_of(buffer) == {2: 1, 3: 0.25, 4: 0.25}


@pytest.mark.parametrize(
    "priority",
    [
        [2, 4],
        np.array([[2], [4]], "f2"),
        torch.tensor([2.0, 0, 4])[::2],
        torch.tensor([1.0, 2], requires_grad=True) * 2,
        torch.tensor([2, 4], dtype=torch.bfloat16),
    ],
    ids=lambda value: type(value).__name__,
)
def test_priorities_may_be_of_any_kind(priority):
    buffer = bt.ReplayBuffer(3, alpha=1)
    buffer.extend({"x": [0, 1, 2]})
    buffer.update_priority(torch.tensor([2, 0], dtype=torch.int32), priority)
    assert weights_of(buffer) == {0: 0.25, 1: 1, 2: 0.5}


@pytest.mark.parametrize(
    ("index", "priority", "message"),
    [
        ([0, 1], [2, np.nan], "got nan at position 1"),
        ([0, 1], [2, -1e-9], "at least 0"),
        ([0, 1], [2, np.inf], "finite"),
        ([0, 1], [2, 1e200], "too large"),
        ([0, 1], [2, 2, 2], "a priority for each index"),
        ([0, 1], [[2, 2], [2, 2]], "a priority for each index"),
        ([0, 12], [2, 2], "index 12"),
        ([0, -1], [2, 2], "index -1"),
        ([0.0, 1.0], [2, 2], "integers for the index"),
        ([True, False], [2, 2], "integers for the index"),
        ([0, 1], [2, 2j], "real numbers"),
    ],
)
@pytest.mark.parametrize("convert", [list, np.array])
def test_a_bad_update_changes_nothing(index, priority, message, convert):
    buffer = filled(alpha=2)
    with pytest.raises(bt.Error, match=f"^update_priority: .*{message}"):
        buffer.update_priority(convert(index), convert(priority))
    assert set(weights_of(buffer).values()) == {1}


def test_a_uniform_buffer_takes_no_priorities():
    with pytest.raises(bt.ArgumentError, match="make it with an alpha"):
        filled().update_priority([0], [1])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"batch_size": 0}, "batch size of at least 1"),
        ({"batch_size": 2**62, "length": 4}, ""),
        ({"length": 0}, "length of at least 1"),
        ({"length": 7}, "no episode in the buffer has 7 steps"),
        ({"length": 2.0}, "length: expected an integer"),
        ({"length": 2, "beta": 0.4}, "slices are drawn uniformly"),
        ({"beta": -1}, "finite beta"),
        ({"offsets": {"image": [0]}}, 'offsets: there is no field "image"'),
        ({"offsets": {"obs": []}}, '"obs" has none'),
        ({"offsets": {"obs": [0.5]}}, "offsets: expected an integer"),
        ({"offsets": {"obs": 4}}, "expected integers for 'obs'"),
        ({"offsets": [0, 1]}, "offsets must map keys"),
        ({"n_step": 3}, "expected an NStep"),
        ({"n_step": bt.NStep(3)}, 'last: there is no field "next_obs"'),
        ({"n_step": bt.NStep(3, reward="r", last=[])}, 'there is no field "r"'),
        ({"n_step": bt.NStep(3, last=[]), "offsets": {"reward": [0]}}, "the reward that n_step sums"),
        ({"transforms": {"image": T.Identity()}}, 'transforms: there is no field "image"'),
        ({"transforms": T.Identity()}, "transforms must map fields"),
        ({"transforms": {"obs": T.RandomCrop(9)}}, '"obs"'),
        ({"transforms": {"obs": lambda x: x[:1]}}, '"obs"'),
    ],
)
def test_wrong_options_are_named(options, message):
    with pytest.raises(bt.Error, match=f"^.?sample: .*{re.escape(message)}"):
        filled(alpha=1).sample(**{"batch_size": 4} | options)


def test_an_empty_buffer_and_a_wrong_nstep_are_errors():
    with pytest.raises(bt.ArgumentError, match="sample: the buffer is empty"):
        bt.ReplayBuffer(4).sample(1)
    for arguments in [(0,), (2, 1.5), (2, float("nan")), (1.5,), (2, 0.9, 3)]:
        with pytest.raises(bt.Error, match="NStep: "):
            bt.NStep(*arguments)


def test_options_that_are_changed_in_place_are_read_afresh():
    buffer, n_step, offsets = filled(), bt.NStep(1, gamma=1, last=[]), {"obs": [0]}
    for count in (1, 2, 3):
        batch = buffer.sample(200, n_step=n_step, offsets=offsets)
        assert (batch["reward"].max(), batch["obs"].shape[1]) == (count, count)
        n_step.steps += 1
        offsets["obs"].append(2**63 - count)


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_ops_and_callables_give_what_they_give_on_the_plain_sample(options):
    plain = filled().sample(5, **options)
    steps = {
        "obs": [T.CenterCrop(4), T.Normalize([1, 2, 3], [2, 4, 8]), lambda x: x + 1, T.Clip(max=50)],
        "reward": lambda x: -x,
    }
    batch = filled().sample(5, transforms=steps, **options)
    mean, std = np.array([[1, 2, 3], [2, 4, 8]], "f4")[..., None, None]
    assert_same(batch["obs"], ((plain["obs"][..., 2:6, 2:6] - mean) / std + 1).clip(max=50))
    assert_same(batch["reward"], -plain["reward"])
    resized = filled().sample(5, transforms={"obs": T.Resize((4, 4))}, **options)["obs"]
    assert_same(resized.reshape(-1, 3, 4, 4), T.Resize((4, 4)).batched(plain["obs"].reshape(-1, 3, 8, 8)))


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_frames_that_have_their_channels_last_can_be_turned(options):
    frames = FRAMES.transpose(0, 2, 3, 1)
    steps = {"obs": [T.ToFormat("nchw", source="nhwc"), T.CenterCrop(4)]}
    got = filled(frames=frames).sample(5, transforms=steps, **options)["obs"]
    assert_same(got, filled().sample(5, **options)["obs"][..., 2:6, 2:6])


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
@pytest.mark.parametrize("before", [[], [lambda x: x]], ids=["leading", "after a callable"])
def test_a_rows_frames_share_their_draws_and_rows_and_samples_do_not(options, before):
    same = np.broadcast_to(np.arange(64, dtype="u1").reshape(8, 8), FRAMES.shape)
    buffer, steps = filled(frames=same), {"obs": [*before, T.RandomCrop(3)]}
    first, second = (buffer.sample(40, transforms=steps, **options)["obs"] for _ in range(2))
    corners = first[..., 0, 0].reshape(40, -1)
    assert (corners == corners[:, :1]).all()
    assert len(np.unique(corners)) > 10
    assert (first != second).any()
    assert_same(filled(frames=same).sample(40, transforms=steps, **options)["obs"], first)


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_ops_follow_the_format_that_the_frames_were_added_with(options):
    frames = bt.Tensor(FRAMES.transpose(0, 2, 3, 1), format="nhwc")
    wanted = np.moveaxis(filled().sample(5, **options)["obs"][..., 2:6, 2:6], -3, -1)
    got = filled(frames=frames).sample(5, transforms={"obs": T.CenterCrop(4)}, **options)
    assert_same(got["obs"].numpy(), wanted)
    steps = {"obs": [lambda x: x, T.CenterCrop(4)]}
    if options is KINDS["both"]:
        with pytest.raises(bt.ArgumentError, match="put the ops before it"):
            filled(frames=frames).sample(5, transforms=steps, **options)
    else:
        assert_same(filled(frames=frames).sample(5, transforms=steps, **options)["obs"].numpy(), wanted)


def test_fields_with_one_stream_are_cropped_alike_whichever_step_they_come_from():
    buffer = bt.ReplayBuffer(12)
    same = np.broadcast_to(np.arange(64, dtype="u1").reshape(8, 8), FRAMES.shape)
    buffer.extend({"obs": same, "next_obs": same, "reward": np.ones(12), "done": np.zeros(12, bool)})
    crop = T.RandomCrop(3, stream="view")
    for options in ({}, {"n_step": bt.NStep(2)}, {"length": 2}, {"offsets": {"obs": [0]}}):
        batch = buffer.sample(20, transforms={"obs": crop, "next_obs": [lambda x: x, crop]}, **options)
        assert_same(batch["obs"].reshape(batch["next_obs"].shape), batch["next_obs"])
        batch = buffer.sample(20, transforms={"obs": crop, "next_obs": crop}, **options)
        assert_same(batch["obs"].reshape(batch["next_obs"].shape), batch["next_obs"])
    batch = buffer.sample(20, transforms=dict.fromkeys(["obs", "next_obs"], T.RandomCrop(3)))
    assert (batch["obs"] != batch["next_obs"]).any()


def test_a_buffer_that_its_own_callable_refers_to_is_collected():
    buffer = filled()
    buffer.sample(1, transforms={"obs": lambda x, buffer=buffer: x + len(buffer)})
    alive = weakref.ref(buffer)
    del buffer
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize("options", KINDS.values(), ids=KINDS)
def test_a_sample_on_a_device_is_the_hosts(options):
    ctypes.CDLL(_core.__file__).batchtree_register_late_backend()
    options = options | {"return_info": True, "transforms": {"obs": [T.RandomCrop(4), T.Normalize(1, 2)]}}
    here, wanted = filled(alpha=1).sample(5, **options)
    there, info = filled(alpha=1).sample(5, device="late:1", **options)
    assert there.device == "late:1"
    assert_same(info.pop("index"), wanted.pop("index"))
    for got, value in zip([*there.values(), *info.values()], [*here.values(), *wanted.values()], strict=True):
        assert got.device == "late:1"
        assert_same(got.numpy(), value)
    for device in ("meta", "cpu"):
        batch, info = filled(btt.ReplayBuffer).sample(5, device=device, **options)
        assert {each.device.type for each in (batch, *batch.values(), info["weight"])} == {device}
        assert info["index"].is_cpu


@pytest.mark.parametrize("width", [4, 40_000])
def test_threads_add_and_sample_at_once_with_no_torn_row(width):
    buffer, stop = bt.ReplayBuffer(8, alpha=1), threading.Event()

    def write(number):
        while not stop.wait(1e-4):
            buffer.add({"number": number, "wide": np.full(width, number)})
            number += 2

    def read():
        seen = set()
        while len(seen) < 100:
            batch, info = buffer.sample(4, return_info=True)
            assert (batch["wide"] == batch["number"][:, None]).all()
            buffer.update_priority(info["index"], batch["number"] + 1)
            seen.update(info["index"].tolist())

    buffer.add({"number": 0, "wide": np.zeros(width, int)})
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-4)
    with concurrent.futures.ThreadPoolExecutor(4) as pool:
        try:
            writers = [pool.submit(write, first) for first in (1, 2)]
            for reader in [pool.submit(read) for _ in range(2)]:
                reader.result(timeout=120)
        finally:
            stop.set()
            sys.setswitchinterval(interval)
    assert [writer.result() for writer in writers] == [None, None]


@pytest.mark.parametrize("call", ["extend", "sample"])
def test_a_large_copy_lets_other_threads_run(call):
    buffer, steps = bt.ReplayBuffer(64), {"x": np.zeros((64, 1 << 16), "u1")}
    buffer.extend(steps)
    buffer.sample(1)
    gate, ran = threading.Lock(), []
    gate.acquire()
    other = threading.Thread(target=lambda: (gate.acquire(), ran.append(True)))
    other.start()
    interval = sys.getswitchinterval()
    # No thread is then made to give up the GIL, so the other runs only if the call lets go of it.
    sys.setswitchinterval(1000)
    try:
        gate.release()
        for _ in range(2000):
            if not ran:
                getattr(buffer, call)(steps if call == "extend" else 64)
        assert ran
    finally:
        sys.setswitchinterval(interval)
        other.join()
