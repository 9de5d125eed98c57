"""Saved, pickled and mapped buffers."""

import copy
import dataclasses
import json
import os
import pickle
import random
import struct

import numpy as np
import pytest
import safetensors.torch
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import FIXTURES, assert_same
from support.runs import examples
from support.stored_replay import future_of, moment, stored_buffer

SAVED = FIXTURES / "replay-1.safetensors"


def test_the_released_file_and_pickle_go_on_with_the_same_draws():
    wanted = json.loads((FIXTURES / "replay-1.json").read_text())
    assert future_of(bt.ReplayBuffer.load(SAVED)) == wanted
    assert future_of(pickle.loads((FIXTURES / "replay-1.pickle").read_bytes())) == wanted
    assert future_of(stored_buffer()) == wanted


def test_a_saved_or_copied_buffer_goes_on_as_the_original_does(tmp_path):
    buffer = stored_buffer(folder=tmp_path / "steps")
    buffer.save(tmp_path / "saved")
    content = (tmp_path / "saved").read_bytes()
    copies = [
        bt.ReplayBuffer.load(tmp_path / "saved"),
        bt.ReplayBuffer.load(tmp_path / "saved", folder=tmp_path / "steps"),
        pickle.loads(pickle.dumps(buffer)),
        copy.deepcopy(buffer),
    ]
    wanted = future_of(buffer)
    assert [future_of(each) for each in copies] == [wanted] * 4
    assert (tmp_path / "saved").read_bytes() == content
    assert b"batchtree._" not in pickle.dumps((buffer, bt.NStep(2)))


def test_frameworks_formats_and_the_draws_of_ops_are_restored(tmp_path):
    buffer, path = bt.ReplayBuffer(4), tmp_path / "saved"
    image = bt.Tensor(np.arange(48, dtype="u1").reshape(1, 4, 4, 3), format="nhwc")
    buffer.extend({"image": image, "a": torch.ones(1), "b": np.ones(1)})
    buffer.save(path)
    steps = {"image": T.RandomCrop(2)}
    wanted, got = (each.sample(9, transforms=steps) for each in (buffer, bt.ReplayBuffer.load(path)))
    assert [type(each) for each in got.values()] == [bt.Tensor, torch.Tensor, np.ndarray]
    assert (got["image"].format, got["image"].tolist()) == ("nhwc", wanted["image"].tolist())
    assert {type(each) for each in btt.ReplayBuffer.load(path).sample(1).values()} == {torch.Tensor}


def test_an_empty_buffer_is_saved_with_its_settings(tmp_path):
    bt.ReplayBuffer(5, envs=2, alpha=0.5).save(tmp_path / "saved")
    loaded = bt.ReplayBuffer.load(tmp_path / "saved")
    loaded.add(moment(0))
    assert repr(loaded) == "ReplayBuffer(2 steps, capacity=5, envs=2, alpha=0.5)"


def test_other_readers_open_the_file():
    assert_same(safetensors.torch.load_file(SAVED)["steps.reward"], btt.load(SAVED)["steps", "reward"])
    assert sorted(bt.load(SAVED)["steps", "reward"] * 4) == list(range(7, 28))


def test_a_class_that_cannot_be_found_comes_back_with_the_next_step(tmp_path):
    @dataclasses.dataclass
    class Local:
        x: int

    buffer = bt.ReplayBuffer(4)
    buffer.add(Local(1))
    for _ in range(2):
        buffer.save(tmp_path / "saved")
        with pytest.warns(UserWarning, match="Local, which no imported module has"):
            buffer = bt.ReplayBuffer.load(tmp_path / "saved")
    assert type(buffer.sample(1)) is bt.TensorDict
    buffer.add(Local(2))
    assert type(buffer.sample(1)) is Local


def with_settings(**changes):
    """The released file, with other values among its settings."""
    content = SAVED.read_bytes()
    end = 8 + struct.unpack("<Q", content[:8])[0]
    header = json.loads(content[8:end])
    layout = json.loads(header["__metadata__"]["batchtree"])
    entry = next(each for each in layout["entries"] if each["key"] == "replay_buffer")
    entry["value"] = json.dumps(json.loads(entry["value"]) | changes)
    header["__metadata__"]["batchtree"] = json.dumps(layout)
    text = json.dumps(header).encode()
    return struct.pack("<Q", len(text)) + text + content[end:]


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"version": 2}, "version 2"),
        ({"capacity": 22}, "expected 22 steps"),
        ({"capacity": 0}, "capacity"),
        ({"added": 27}, "cannot have come from 2 environments"),
        ({"added": 0}, "none was added"),
        ({"ends": [["absent"]]}, 'no field "absent"'),
        ({"ends": [["reward"]]}, "flags of 0 and 1"),
        ({"highest": 2}, "a priority cannot be"),
        ({"alpha": "high"}, "alpha is not a number"),
        ({"seed": -1}, "seed"),
        *(
            ({"notes": notes}, "notes")
            for notes in ("[", "[]", '{"frameworks": ["other"]}', '{"classes": [[]]}', '{"classes": 1}')
        ),
    ],
    ids=str,
)
def test_a_file_that_no_buffer_could_have_written_is_refused(changes, message, tmp_path):
    (tmp_path / "saved").write_bytes(with_settings(**changes))
    with pytest.raises(bt.FileFormatError, match=f'cannot load ".*saved": .*{message}'):
        bt.ReplayBuffer.load(tmp_path / "saved")


def test_a_file_names_no_code_to_import_or_to_call(tmp_path):
    for name in ("os:system", "this:s", "builtins:dict"):
        (tmp_path / "saved").write_bytes(with_settings(notes=json.dumps({"classes": [[name]]})))
        with pytest.warns(UserWarning, match="no imported module has"):
            assert type(bt.ReplayBuffer.load(tmp_path / "saved").sample(1)) is bt.TensorDict


def test_other_files_and_damaged_ones_are_errors(tmp_path):
    for name in ("layout-1.safetensors", "array-1.npy"):
        with pytest.raises(bt.FileFormatError, match="not a replay buffer"):
            bt.ReplayBuffer.load(FIXTURES / name)
    with pytest.raises(FileNotFoundError):
        bt.ReplayBuffer.load(tmp_path / "absent")
    content, draws, refused = SAVED.read_bytes(), random.Random(0), 0
    for _ in range(examples(500)):
        damaged = bytearray(content if draws.random() < 0.9 else content[: draws.randrange(1, len(content))])
        damaged[draws.randrange(len(damaged))] = draws.choice(b'0129-"[]\xff')
        (tmp_path / "saved").write_bytes(damaged)
        try:
            assert len(bt.ReplayBuffer.load(tmp_path / "saved").sample(3)) == 3
        except bt.FileFormatError:
            refused += 1
    assert refused > examples(500) // 2


def test_a_mapped_buffer_has_a_file_while_it_lives_and_removes_only_such_files(tmp_path):
    (tmp_path / "notes.txt").write_text("mine")
    (tmp_path / "batchtree-steps-mine").write_text("mine")
    before = set(tmp_path.iterdir())
    first = stored_buffer(folder=tmp_path)
    (own,) = set(tmp_path.iterdir()) - before
    # What a killed process leaves is such a file without a lock.
    abandoned = own.with_name(own.name[:-4] + ("0000" if not own.name.endswith("0000") else "1111"))
    abandoned.write_bytes(own.read_bytes())
    second = stored_buffer(folder=tmp_path)
    assert (own.exists(), abandoned.exists()) == (True, False)
    batch = first.sample(4)
    kept = batch["reward"].copy()
    del first, second
    assert set(tmp_path.iterdir()) == before
    assert_same(batch["reward"], kept)


@pytest.mark.filterwarnings("ignore:.*fork")
def test_a_forked_process_has_a_copy_of_a_buffer_but_not_of_a_mapped_one(tmp_path):
    def numbers(**options):
        buffer = bt.ReplayBuffer(1, **options)
        buffer.add({"x": 1})
        return buffer

    plain, mapped = numbers(), numbers(folder=tmp_path)
    if (child := os.fork()) == 0:
        status = 1
        try:
            plain.add({"x": 2})
            assert plain.sample(1)["x"] == 2
            with pytest.raises(bt.ArgumentError, match="forked process"):
                mapped.add({"x": 2})
            del mapped
            status = 0
        finally:
            os._exit(status)
    assert os.waitpid(child, 0)[1] == 0
    assert (plain.sample(1)["x"], mapped.sample(1)["x"], len(list(tmp_path.iterdir()))) == (1, 1, 1)
