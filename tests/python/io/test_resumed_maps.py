"""Folders that several jobs, runs or kinds of writer come back to."""

import pickle
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import torch

import batchtree as bt
from batchtree.torch import TensorDict


def template(rows=4, **entries):
    return TensorDict(entries or {"x": torch.zeros(2)}).expand(rows)


def test_a_job_that_starts_again_finds_what_it_added(tmp_path):
    template().memmap_like(tmp_path).make_memmap(("more", "z"), (4,))[:] = 3
    with pytest.warns(UserWarning, match='keeps its field "more"'):
        again = template().memmap_like(tmp_path)
    assert list(again.keys()) == ["x"]
    assert again.make_memmap(("more", "z"), (4,)).tolist() == [3] * 4
    with pytest.raises(bt.ShapeError, match="has an entry of that name"):
        TensorDict.load(tmp_path).del_("more").make_memmap(("more", "z"), (4, 2))


def test_the_strings_of_rows_outlast_a_new_start(tmp_path):
    TensorDict({"name": ["cat", "dog"], "x": torch.ones(2)}, [2]).memmap(tmp_path)
    again = TensorDict({"name": ["?", "?"], "x": torch.zeros(2)}, [2]).memmap_like(tmp_path)
    assert (list(again["name"]), again["x"].tolist()) == (["cat", "dog"], [1, 1])


@pytest.mark.parametrize(
    "other", [template(8, y=torch.zeros(2)), template(x={"inner": torch.zeros(2)}), template(x="text")]
)
def test_a_template_that_would_lose_an_array_is_refused(other, tmp_path):
    template().memmap_like(tmp_path)["x"][:] = 5
    with pytest.raises(bt.ShapeError, match=r'"x".*would be lost'):
        other.memmap_like(tmp_path)
    assert (bt.load(tmp_path)["x"] == 5).all()


def test_saving_again_keeps_what_another_process_added_unless_the_dict_is_unlocked(tmp_path):
    mine = template().memmap_like(tmp_path)
    TensorDict.load(tmp_path).make_memmap("theirs", (4,))[:] = 1
    with pytest.warns(UserWarning, match='keeps its field "theirs"'):
        mine.memmap_()
    assert mine.memmap_refresh_()["theirs"].tolist() == [1] * 4
    mine.unlock_().del_("theirs").memmap_()
    assert list(bt.load(tmp_path).keys()) == ["x"]


def test_rows_that_a_save_dropped_do_not_come_back(tmp_path):
    TensorDict({"x": torch.arange(8)}, [8]).memmap_(tmp_path)[:3].save(tmp_path)
    assert template(8, x=torch.tensor(0)).memmap_like(tmp_path)["x"].tolist() == [0, 1, 2, 0, 0, 0, 0, 0]


def test_a_dataset_is_not_written_over_a_memmap_folder(tmp_path):
    template().memmap(tmp_path / "mapped")
    with pytest.raises(bt.ArgumentError, match="is a memmap folder"):
        bt.DatasetWriter(tmp_path / "mapped")
    with pytest.raises(bt.FileFormatError, match="open it with load"):
        bt.open_dataset(tmp_path / "mapped")
    (tmp_path / "meta.json").write_text('{"author": "someone"}')
    with bt.DatasetWriter(tmp_path) as writer:
        writer.append({"x": np.arange(3)})
    assert len(bt.open_dataset(tmp_path)) == 3


def send_as_parameter(array):
    received = pickle.loads(ForkingPickler.dumps(torch.nn.Parameter(array)))
    assert (type(received), received.requires_grad) == (torch.nn.Parameter, True)


@pytest.mark.parametrize(
    "share", [torch.Tensor.share_memory_, lambda array: array[1:].share_memory_(), send_as_parameter]
)
def test_sharing_a_mapped_tensor_leaves_it_in_its_file(share, tmp_path):
    mapped, other = template().memmap_like(tmp_path), torch.zeros(3)
    share(mapped["x"])
    mapped["x"][0] = 5
    assert bt.load(tmp_path)["x"][0].tolist() == [5, 5]
    assert other.share_memory_().is_shared()


def test_an_entry_of_a_mapped_row_cannot_be_replaced_in_vain(tmp_path):
    mapped = template().memmap_like(tmp_path / "shared")
    with pytest.raises(bt.LockedError):
        mapped[1]["x"] = torch.ones(2)
    with pytest.raises(bt.ShapeError, match="not mapped for writing"):
        mapped.select("x").make_memmap("z", (4,))
    assert not mapped[[1, 2]].is_locked
    assert not template().memmap(tmp_path / "private")[1].is_locked


def test_a_private_map_never_comes_to_write_to_its_folder(tmp_path):
    for private in (template().memmap(tmp_path), TensorDict.load_memmap(tmp_path, mode="r")):
        private.memmap_refresh_()["x"][0] = 9
        with pytest.raises(bt.ArgumentError, match="name a folder"):
            private.memmap()
        assert not bt.load(tmp_path)["x"].any()


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda td: td.load_memmap(td.saved_path, out=3), "out must be a TensorDict"),
        (lambda td: td.load_memmap(td.saved_path, other=3), r"load_memmap\(\) got an unexpected"),
        (lambda td: td.memmap_(other=3), r"memmap_\(\) got an unexpected"),
        (lambda td: td.make_memmap("z", (4, -3)), "no negative sizes"),
        (lambda td: td.make_memmap_from_tensor("z", None), "expected an array"),
        (lambda td: bt.load(td.saved_path, mmap="r+"), "writes never reach the file"),
    ],
)
def test_a_wrong_argument_is_named(call, message, tmp_path):
    with pytest.raises(bt.Error, match=message):
        call(template().memmap_like(tmp_path))
