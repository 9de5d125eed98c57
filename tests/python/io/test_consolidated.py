"""The file of `consolidate`, which goes both ways between tensordict and us."""

import contextlib
import os
import random

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch as btt
from support import FIXTURES
from support.dict_chains import assert_matches
from support.runs import examples


def make(lib):
    entries = {
        "x": torch.arange(18.0).view(3, 2, 3).transpose(0, 1),
        "split": "train",
        "file": [["a", "b", "c"], ["d", "e", "f"]],
        "n": lib.TensorDict(
            {"half": torch.ones(2, 3, 1, dtype=torch.bfloat16), "done": torch.ones(2, 3, 1) > 0}, [2, 3, 1]
        ),
        "none": torch.zeros(2, 3, 0),
        "count": torch.arange(6).view(2, 3),
    }
    return lib.TensorDict(entries, [2, 3], names=["env", "time"])


@pytest.mark.parametrize(("writer", "reader"), [(btt, btt), (btt, tensordict), (tensordict, btt)])
def test_either_library_reads_the_others_file(writer, reader, tmp_path):
    make(writer).consolidate(tmp_path / "td.bin", metadata=True)
    read = reader.from_consolidated(tmp_path / "td.bin")
    assert_matches(*((read, make(tensordict)) if reader is btt else (make(btt), read)))
    assert len(read.keys()) == 6
    assert not read.is_locked


def test_a_file_of_this_version_keeps_opening():
    assert_matches(btt.TensorDict.from_consolidated(FIXTURES / "consolidated-1.bin"), make(tensordict))


def test_a_later_version_is_refused(tmp_path):
    content = (FIXTURES / "consolidated-1.bin").read_bytes()
    (tmp_path / "td.bin").write_bytes(content.replace(b'_version":1', b'_version":2'))
    with pytest.raises(bt.FileFormatError, match="format version 2"):
        btt.TensorDict.from_consolidated(tmp_path / "td.bin")


@pytest.mark.parametrize("start", [b"\xff" * 16, b"\0\0\x08\x01", b"\x1f\x8b\x08", b"PK\x03\x04", b""])
def test_load_reads_it_whatever_its_data_looks_like(start, tmp_path):
    bt.TensorDict(x=np.array(list(start), "u1")).consolidate(tmp_path / "td.bin")
    assert bt.load(tmp_path / "td.bin")["x"].tobytes() == start


def test_tensordicts_other_kinds_of_level_are_read_or_refused(tmp_path):
    class Step(tensordict.TensorClass):
        x: torch.Tensor

    rows = [tensordict.NonTensorData(each, batch_size=[2]) for each in "ab"]
    entries = {"step": Step(torch.ones(2, 2), batch_size=[2, 2]), "size": {"y": torch.ones(2, 2)}}
    theirs = tensordict.TensorDict(entries | {"rows": tensordict.NonTensorStack(*rows, stack_dim=1)}, [2, 2])
    theirs.consolidate(tmp_path / "td.bin")
    read = btt.TensorDict.from_consolidated(tmp_path / "td.bin")
    assert read["rows"] == theirs["rows"]
    assert read["step", "x"].all()
    assert read["size", "y"].all()
    tensordict.lazy_stack([theirs["size"]] * 2).consolidate(tmp_path / "td.bin")
    with pytest.raises(bt.FileFormatError, match="lazy stack"):
        btt.TensorDict.from_consolidated(tmp_path / "td.bin")


@pytest.mark.parametrize("inplace", [False, True])
@pytest.mark.parametrize("make_array", [np.zeros, torch.zeros])
def test_writes_to_the_result_reach_the_file_and_those_to_a_reader_do_not(make_array, inplace, tmp_path):
    td = bt.TensorDict({"n": {"y": make_array(2)}, "x": make_array(2)}, [2])
    result = td.consolidate(tmp_path / "td.bin", inplace=inplace)
    assert (result is td) == inplace
    assert result.is_locked
    assert result.is_consolidated()
    assert result.keys() == ["n", "x"]
    assert type(result["x"]) is type(make_array(1))
    result["x"][0] = 7
    bt.TensorDict.from_consolidated(tmp_path / "td.bin")["x"][1] = 8
    assert bt.TensorDict.from_consolidated(tmp_path / "td.bin")["x"].tolist() == [7, 0]
    assert result.consolidate(tmp_path / "td.bin")["x"].tolist() == [7, 0]


def test_a_tensorclass_comes_back_as_itself(tmp_path):
    class Step(btt.TensorClass):
        x: torch.Tensor

    assert isinstance(Step(torch.ones(2), batch_size=[2]).consolidate(tmp_path / "step.bin"), Step)
    assert Step.from_consolidated(tmp_path / "step.bin").x.tolist() == [1, 1]


@pytest.mark.parametrize("entry", [{"bad": object()}, {"bad": np.array(["a"])}, {"leaves": {"x": 1}}])
def test_what_the_format_cannot_hold_leaves_the_old_file(entry, tmp_path):
    bt.TensorDict(x=1).consolidate(tmp_path / "td.bin")
    with pytest.raises(bt.Error, match=next(iter(entry))):
        bt.TensorDict(x=2, **entry).consolidate(tmp_path / "td.bin")
    assert bt.TensorDict.from_consolidated(tmp_path / "td.bin")["x"] == 1
    assert os.listdir(tmp_path) == ["td.bin"]


def test_a_damaged_file_opens_or_is_refused_by_name(tmp_path):
    whole, path, draws = (FIXTURES / "consolidated-1.bin").read_bytes(), tmp_path / "td.bin", random.Random(0)
    for content in (b"", whole[:5], whole[:-20], whole[200:]):
        path.write_bytes(content)
        with pytest.raises(bt.FileFormatError, match=r"td\.bin"):
            btt.TensorDict.from_consolidated(path)
    for _ in range(examples(300)):
        damaged = bytearray(whole)
        damaged[draws.randrange(len(whole))] = draws.choice(b'0123456789-."[]x\0')
        path.write_bytes(damaged)
        with contextlib.suppress(bt.FileFormatError):
            btt.TensorDict.from_consolidated(path).clone()
