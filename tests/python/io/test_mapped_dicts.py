"""Dicts that write through to their folders, beside tensordict's."""

import copy
import io
import multiprocessing
import pickle
import warnings
from multiprocessing.reduction import ForkingPickler

import numpy as np
import pytest
import tensordict
import torch
import torch.multiprocessing

import batchtree as bt
import batchtree.torch as ours

BOTH = pytest.mark.parametrize("library", [tensordict, ours], ids=["tensordict", "batchtree"])


def sample(library):
    return library.TensorDict(
        {"x": torch.arange(4.0), "next": {"y": torch.ones(4, 2, dtype=torch.int16)}}, [4]
    )


def on_disk(folder):
    """What tensordict finds there, which is also what we find."""
    theirs = tensordict.TensorDict.load_memmap(folder, mode="r")
    found = {key: leaf.tolist() for key, leaf in theirs.items(True, True)}
    assert {key: leaf.tolist() for key, leaf in bt.load(folder).items(True, True)} == found
    return found


def state(td):
    return td.is_memmap(), td.is_locked, getattr(td, "saved_path", "none")


@BOTH
def test_memmap_in_place_writes_through(library, tmp_path):
    td = sample(library)
    nested = td["next"]
    assert state(td) == (False, False, "none")
    assert td.memmap_(tmp_path) is td
    assert (state(td), state(nested)) == ((True, True, tmp_path), (True, True, tmp_path / "next"))
    td["x"][0] = 7
    td[1] = td[3]
    nested["y"].add_(1)
    td[2:].set_("x", torch.zeros(2))
    assert on_disk(tmp_path) == {"x": [7, 3, 0, 0], ("next", "y"): [[2, 2]] * 4}
    assert (td[:2].is_memmap(), td[:2].saved_path) == (True, None)
    assert [each.is_memmap() for each in (td[[0]], td.clone(), td.unlock_())] == [False] * 3


@BOTH
def test_save_and_load_write_through(library, tmp_path):
    td = sample(library)
    td.save(tmp_path)["x"][0] = 7
    library.TensorDict.load(tmp_path)["x"][1] = 8
    library.TensorDict.load_memmap(tmp_path, mode="r+")["x"][2] = 9
    library.TensorDict.load(tmp_path, mode="r")["x"][3] = 10
    assert (on_disk(tmp_path)["x"], td["x"].tolist()) == ([7, 8, 9, 3], [0, 1, 2, 3])
    assert library.TensorDict.load(tmp_path, subpath="next")["y"].shape == (4, 2)


def test_the_defaults_of_memmap_and_load_memmap_are_copy_on_write(tmp_path):
    sample(ours).memmap(tmp_path)["x"][0] = 7
    ours.TensorDict.load_memmap(tmp_path)["x"][1] = 8
    assert on_disk(tmp_path)["x"] == [0, 1, 2, 3]


@BOTH
def test_memmap_like_gives_zeros_and_keeps_what_the_folder_has(library, tmp_path):
    model = sample(library)[0].expand(3)
    model.memmap_like(tmp_path)[1] = sample(library)[2]
    assert on_disk(tmp_path) == {"x": [0, 2, 0], ("next", "y"): [[0, 0], [1, 1], [0, 0]]}
    assert model.memmap_like(tmp_path)["x"].tolist() == [0, 2, 0]


def test_memmap_like_reads_no_value(tmp_path):
    model = ours.TensorDict({"x": torch.empty(1 << 20, 1 << 12, device="meta")}, [1 << 20])
    mapped = model.memmap_like(tmp_path)
    assert (mapped["x"].shape, mapped[-1]["x"].sum()) == (model["x"].shape, 0)
    (tmp_path / "x.memmap").unlink()


@BOTH
def test_make_memmap_adds_an_array_that_others_see_once_they_refresh(library, tmp_path):
    td = sample(library).memmap_(tmp_path)
    other = library.TensorDict.load(tmp_path).memmap_()
    td.make_memmap(("deep", "er", "z"), torch.Size([4, 1]), dtype=torch.uint8)[1] = 5
    td["next"].make_memmap_from_tensor("w", torch.arange(4))
    assert td.make_memmap("plain", torch.Size([4])).dtype == torch.float32
    td["x"][0] = 7
    found = on_disk(tmp_path)
    assert (found["deep", "er", "z"], found["next", "w"], found["x"][0]) == (
        [[0], [5], [0], [0]],
        [0, 1, 2, 3],
        7,
    )
    assert (td.is_locked, "plain" in other.keys(), other["x"][0]) == (True, False, 7)  # noqa: SIM118
    assert other.memmap_refresh_()["next", "w"].tolist() == [0, 1, 2, 3]
    for target, key, shape in [(td, "x", [4]), (sample(library), "z", [4])]:
        with pytest.raises(RuntimeError):
            target.make_memmap(key, torch.Size(shape))


def test_an_array_that_does_not_fit_the_batch_is_not_added(tmp_path):
    td = sample(ours).memmap_(tmp_path)
    with pytest.raises(bt.ShapeError):
        td.make_memmap("z", [5])
    assert list(on_disk(tmp_path)) == td.keys(True, True) == ["x", ("next", "y")]


@BOTH
def test_load_memmap_in_place_replaces_the_entries(library, tmp_path):
    sample(library).memmap(tmp_path)
    td = library.TensorDict({"other": torch.ones(4)}, [4])
    assert td.load_memmap_(tmp_path) is td
    td["x"][0] = 7
    assert (set(td.keys()), on_disk(tmp_path)["x"][0]) == ({"x", "next"}, 7)


def test_saving_a_mapped_dict_again_keeps_its_other_maps_in_touch(tmp_path):
    td = sample(ours).memmap_(tmp_path)
    other = ours.TensorDict.load(tmp_path)
    td.unlock_().set("z", torch.ones(4)).memmap_()
    other["x"][0] = 7
    assert (td["x"][0], on_disk(tmp_path)["z"]) == (7, [1] * 4)


def test_numpy_arrays_stay_numpys_and_need_a_folder(tmp_path):
    td = bt.TensorDict({"a": np.arange(2), "b": torch.ones(2)}, [2]).memmap_(tmp_path)
    assert (type(td["a"]), type(td["b"])) == (np.ndarray, torch.Tensor)
    with pytest.raises(bt.DTypeError, match="'a' is not a torch tensor, so it needs a folder"):
        bt.TensorDict({"a": np.arange(2)}).memmap_()
    with pytest.raises(RuntimeError, match="would leave it"):
        sample(ours).memmap_(tmp_path).share_memory_()


@ours.tensorclass
class Step:
    x: torch.Tensor
    load: torch.Tensor = None


@ours.tensorclass
class Row:
    x: torch.Tensor


def test_tensorclasses_are_mapped_as_dicts_are(tmp_path):
    rows = Row(torch.ones(2), batch_size=[2]).memmap_like(tmp_path)
    rows.x[0] = 7
    Row.load(tmp_path).x[1] = 8
    assert (type(rows), rows.saved_path, rows.x.tolist()) == (Row, tmp_path, [7, 8])
    assert Step(torch.ones(2), torch.zeros(2), batch_size=[2]).memmap_(tmp_path).load.tolist() == [0, 0]


def test_a_write_that_cannot_reach_the_folder_warns(tmp_path):
    td = sample(ours).set("task", "walk").memmap_(tmp_path)
    for each in (td, pickle.loads(ForkingPickler.dumps(td))):
        with warnings.catch_warnings(action="error"):
            each[0] = each[1]
        with pytest.warns(UserWarning, match="stays in this process"):
            each[0] = {"task": "run"}


def fill(td, rows):
    for row in rows:
        td[row] = {"x": torch.full((3,), float(row)), "next": {"id": torch.tensor(row)}}


def test_two_spawned_processes_fill_a_folder(tmp_path):
    model = ours.TensorDict({"x": torch.ones(3), "next": {"id": torch.tensor(0)}}).expand(10)
    on_file, in_memory = model.memmap_like(tmp_path), model.memmap_like()
    context = multiprocessing.get_context("spawn")
    jobs = [
        [(on_file, range(5)), (in_memory, range(5))],
        [(on_file[5:], range(5)), (in_memory, range(5, 10))],
    ]
    workers = [context.Process(target=fill_each, args=(each,)) for each in jobs]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    ids = [*range(5)] * 2
    assert on_disk(tmp_path) == {"x": [[row] * 3 for row in ids], ("next", "id"): ids}
    assert (on_file["next", "id"].tolist(), in_memory["next", "id"].tolist()) == (ids, list(range(10)))


def fill_each(jobs):
    for td, rows in jobs:
        fill(td, rows)


def sent(value):
    message = ForkingPickler.dumps(value)
    assert len(message) < 4000
    return pickle.loads(message)


@pytest.fixture
def large(tmp_path):
    values = np.arange(1 << 20).reshape(1 << 10, -1)
    bt.save(
        {"x": values, "t": values.view("M8[s]"), "r": bt.Ragged([values, values])[:2]},
        tmp_path / "all.safetensors",
    )
    bt.save({"x": values}, tmp_path / "a.safetensors")
    return values


@pytest.mark.parametrize("framework", ["numpy", "torch", "batchtree"])
def test_a_mapped_array_is_sent_as_its_place(large, tmp_path, framework):
    td = bt.load(tmp_path / "a.safetensors", framework)
    dataset = bt.TensorDataset(td["x"][100:])
    for arrived, expected in [
        (sent(td)["x"], large),
        (sent(td[300::2])["x"], large[300::2]),
        (sent(td["x"][:, 7:900]), large[:, 7:900]),
        (sent(dataset).tensors[0], large[100:]),
    ]:
        assert (type(arrived), bt._core.mapped_as(arrived)) == (type(td["x"]), "private_map")
        np.testing.assert_array_equal(np.asarray(arrived), expected)
    assert bt._core.mapped_as(td["x"]) == "private_map"


def test_times_ragged_rows_and_reversed_views_are_sent_as_their_places(large, tmp_path):
    td = bt.load(tmp_path / "all.safetensors")
    arrived = sent(td)
    np.testing.assert_array_equal(arrived["t"], large.view("M8[s]"), strict=True)
    np.testing.assert_array_equal(arrived["r"][1], large)
    np.testing.assert_array_equal(sent(td["x"][::-1].T), large[::-1].T)


@pytest.mark.parametrize("framework", ["numpy", "torch"])
@pytest.mark.parametrize("change", ["written", "saved over", "removed"])
def test_an_array_that_its_file_does_not_hold_is_sent_as_its_values(large, tmp_path, framework, change):
    td = bt.load(tmp_path / "a.safetensors", framework)
    if change == "written":
        td["x"][500, 500] = large[500, 500] = -1
    elif change == "saved over":
        bt.save({"x": -large}, tmp_path / "a.safetensors")
    else:
        (tmp_path / "a.safetensors").unlink()
    np.testing.assert_array_equal(pickle.loads(ForkingPickler.dumps(td))["x"], large)


def test_sending_one_row_leaves_the_rest_in_the_file(large, tmp_path):
    x = ours.load(tmp_path / "a.safetensors")["x"]
    assert (sent(x[3]).tolist(), x.is_shared()) == (large[3].tolist(), False)


def test_pickles_and_copies_hold_the_values(tmp_path):
    td = sample(ours).memmap_(tmp_path)
    torch.save(td, saved := io.BytesIO())
    kept = pickle.dumps(td), copy.deepcopy(td)
    td["x"].zero_()
    saved.seek(0)
    for each in (pickle.loads(kept[0]), kept[1], torch.load(saved)):
        assert (each["x"].tolist(), each.is_memmap()) == ([0, 1, 2, 3], False)
