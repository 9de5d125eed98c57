"""Cases that have caught out users of such dicts, and what must hold when an operation fails."""

import copy
import pickle
import threading

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
from batchtree.torch import TensorDict
from support import assert_same
from support.dict_chains import assert_matches


def test_a_dict_without_fields_is_indexed_by_its_batch_size():
    assert TensorDict({}, [3, 4])[0, ..., None].batch_size == (4, 1)


def test_one_list_for_each_dimension_picks_elements():
    picked = TensorDict({"x": torch.arange(4).view(2, 2)}, [2, 2])[[0], [1]]
    assert (picked.batch_size, picked["x"].tolist()) == ((1,), [1])


@pytest.mark.parametrize("flags", [[True, False, True], [False] * 3])
def test_a_numpy_mask_picks_torch_rows(flags):
    td = TensorDict({"x": torch.arange(6).view(3, 2)}, [3])
    assert_same(td[np.array(flags)]["x"], td["x"][torch.tensor(flags)])
    assert td[np.array(flags)].batch_size == (sum(flags),)


@pytest.mark.parametrize("wrap", [dict, TensorDict])
def test_one_record_broadcasts_into_a_slice(wrap):
    td = TensorDict({"x": torch.zeros(4, 2), "y": torch.zeros(4)}, [4])
    td[1:3] = wrap({"x": torch.tensor([1.0, 2.0]), "y": 5, "new": torch.ones(2, dtype=torch.int8)})
    assert td.to_dict(convert_tensors=True) == {
        "x": [[0, 0], [1, 2], [1, 2], [0, 0]],
        "y": [0, 5, 5, 0],
        "new": [[0, 0], [1, 1], [1, 1], [0, 0]],
    }


def test_a_split_leaves_a_shorter_last_part_and_refuses_sizes_below_one():
    td = TensorDict({"x": torch.zeros(7, 2), "n": {"y": torch.zeros(7)}}, [7])
    assert [(len(part), len(part["x"]), len(part["n", "y"])) for part in td.split(5)] == [
        (5, 5, 5),
        (2, 2, 2),
    ]
    for size in (0, -1):
        with pytest.raises(ValueError, match="positive"):
            td.split(size)


def test_squeeze_keeps_feature_dimensions():
    td = TensorDict(
        {"x": torch.zeros(1, 3, 1, 1), "n": {"y": torch.zeros(1, 3, 1)}}, [1, 3, 1], names=list("abc")
    )
    assert (td.squeeze()["x"].shape, td.squeeze()["n"].names) == ((3, 1), ["b"])
    assert td[:, :1].squeeze()["n", "y"].shape == ()


def test_flatten_keys_names_a_collision():
    with pytest.raises(KeyError, match=r'\("a", "b"\).*"a\.b"'):
        TensorDict({"a.b": 1, "a": {"b": 2}}).flatten_keys()


def test_a_column_reversed_array_comes_as_a_torch_tensor():
    td = TensorDict({"x": np.arange(6).reshape(2, 3)[:, ::-1]}, [2])
    assert td[1]["x"].tolist() == [5, 4, 3]
    assert (td + 1).view(1, 2)["x"].tolist() == [[[3, 2, 1], [6, 5, 4]]]


@pytest.mark.parametrize("shape", [(0,), (0, 3), (2, 0)])
def test_empty_fields_keep_shape_and_dtype(shape):
    td = TensorDict({"x": torch.zeros(shape, dtype=torch.int16)}, shape[:1])
    for result in (
        td.clone(),
        td + td,
        td.view(1, shape[0])[0],
        pickle.loads(pickle.dumps(td)),
        td.consolidate(),
        bt.stack([td])[0],
    ):
        assert_same(result["x"], td["x"])


def test_one_row_pickles_as_one_row():
    assert len(pickle.dumps(TensorDict({"x": torch.zeros(1024, 1024)}, [1024])[3])) < 3 * 4096


WRITES = {
    "row": lambda td: td.__setitem__(0, {"x": torch.ones(2)}),
    "mask": lambda td: td.__setitem__(torch.tensor([True] * 4), 3),
    "set_": lambda td: td.set_("x", torch.ones(4, 2)),
    "update_": lambda td: td.update_({"x": torch.ones(4, 2)}),
    "add_": lambda td: td.add_(1),
    "zero_": lambda td: td.zero_(),
    "through a view": lambda td: td.view(2, 2).mul_(2),
}


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("origin", ["torch", "clone", "consolidated"])
def test_overwriting_what_a_forward_pass_used_is_torchs_error(write, origin):
    td = TensorDict({"x": torch.full((4, 2), 2.0), "other": torch.zeros(4, dtype=torch.int8)}, [4])
    td = {"torch": td, "clone": td.clone(), "consolidated": td.select("other", "x").consolidate()}[origin]
    td["other"]
    loss = (td[:1]["x"] * torch.ones((), requires_grad=True)).sum()
    WRITES[write](td)
    with pytest.raises(RuntimeError, match="inplace operation"):
        loss.backward()


def test_writing_one_entry_leaves_the_others_versions_alone():
    td = TensorDict({"x": torch.ones(4), "y": torch.ones(4)}, [4])
    weight = torch.ones((), requires_grad=True)
    loss = (td["x"] * weight).sum()
    td[0] = {"y": 2}
    loss.backward()
    assert weight.grad == 4


@pytest.mark.parametrize(
    "index", [1, slice(None, None, -2), [3, 1], torch.tensor([False, True, False, True])]
)
def test_a_gradient_enters_a_buffer_through_assignment(index):
    buffer, weight = TensorDict({"x": torch.zeros(4, 2)}, [4]).clone(), torch.ones(2, requires_grad=True)
    buffer[index] = {"x": weight * 3, "new": weight[0] * 2}
    count = 1 if isinstance(index, int) else 2
    (buffer.clone()["x"].sum() + buffer[[0, 1, 2, 3]]["new"].sum()).backward()
    assert weight.grad.tolist() == [5 * count, 3 * count]


def test_a_view_taken_without_grad_has_no_graph():
    values = torch.ones(4)
    td = TensorDict({"x": values}, [4])
    td[0]
    values.requires_grad_()
    with torch.no_grad():
        row = td[:2]
    assert row["x"].grad_fn is None


def test_a_view_that_is_given_a_gradient_passes_it_on():
    part = TensorDict({"x": torch.ones(4)}, [4])[:2].requires_grad_()
    part[0]["x"].backward()
    assert part.grad["x"].tolist() == [1, 0]


FAILING = {
    "row": lambda td: td.__setitem__(0, {"a": 1, "new": 1, "b": np.ones(5)}),
    "update": lambda td: td.update({"a": np.ones(4), "new": np.ones(4), "b": np.ones(5)}),
    "update_": lambda td: td.update_({"a": np.ones(4), "b": np.ones(5)}),
    "add_": lambda td: td.add_(0.5),
    "number": lambda td: td.__setitem__(0, 300),
    "rename": lambda td: td.rename_key_("a", ("b", "below")),
    "batch_size": lambda td: setattr(td, "batch_size", [4, 2]),
}


@pytest.mark.parametrize("name", FAILING)
def test_a_write_that_fails_names_the_field_and_changes_nothing(name):
    td = bt.TensorDict(
        {"a": np.zeros((4, 2))[:, 0] if name != "batch_size" else np.zeros((4, 2)), "b": np.zeros(4, "u1")},
        [4],
    )
    before = td.to_dict(convert_tensors=True)
    with pytest.raises(bt.Error, match='"b"'):
        FAILING[name](td)
    assert (td.to_dict(convert_tensors=True), td.batch_size) == (before, (4,))


def test_a_stack_names_the_field_and_the_item():
    rows = [bt.TensorDict({"next": {"obs": np.zeros((4, 17 - (i == 3)))}}, [4]) for i in range(4)]
    with pytest.raises(bt.ShapeError, match=r'stack: \("next", "obs"\).*\[4, 17\].*item 3.*\[4, 16\]'):
        bt.stack(rows)


def test_copies_keep_the_memory_format():
    images = torch.rand(4, 3, 5, 5).to(memory_format=torch.channels_last)
    td = TensorDict({"x": images}, [4])
    for result in (td.clone(), td * 2, td.double()):
        assert result["x"].is_contiguous(memory_format=torch.channels_last)
    assert td.contiguous()["x"].is_contiguous()


def test_a_format_follows_the_batch_axes():
    td = bt.TensorDict({"x": bt.zeros((2, 3, 4, 5), "uint8", format="nchw")}, [2])
    assert [each["x"].format for each in (td[0], td[[1]], td.clone(), bt.stack(td.unbind(0)))] == [
        "chw",
        "nchw",
        "nchw",
        "nchw",
    ]


def test_a_nested_dict_is_one_object_and_shares_its_changes():
    inner = TensorDict({"x": torch.ones(2)}, [2])
    td = TensorDict({"inner": inner, ("inner", "y"): torch.ones(2), "same": inner}, [2])
    assert td["same"] is inner is td.select("same")["same"]
    assert (inner.keys(), td["inner"].keys()) == (["x"], ["x", "y"])


def test_a_device_moves_what_is_set():
    td = TensorDict({"x": torch.ones(2), "n": TensorDict({"y": np.ones(2)}, [2]).clone()}, [2], device="meta")
    td["z"] = [1, 2]
    td.update(TensorDict({"u": torch.ones(2)}, [2]).clone())
    td[0] = {"v": 1.0}
    for result in (
        td,
        td[[1]],
        td.view(1, 2).clone() + 1,
        torch.cat([td, td]),
        td.pad([1, 0]),
        td[torch.zeros(3, dtype=torch.int64, device="meta")],
    ):
        assert result.device == result["n"].device == torch.device("meta")
        assert all(leaf.is_meta for leaf in result.values(True, True))
    assert len(td.keys()) == 5
    assert td.to("meta") is td


def test_consolidated_leaves_are_in_one_storage():
    td = TensorDict({"x": torch.arange(3, dtype=torch.int8), "n": {"y": torch.rand(3, 2).double()}}, [3])
    joined = td.consolidate()
    assert joined.is_consolidated()
    assert joined.is_locked
    assert len({leaf.untyped_storage().data_ptr() for leaf in joined.values(True, True)}) == 1
    assert (joined == td).all()


def test_share_memory_moves_every_leaf_and_views_follow():
    td = TensorDict({"x": torch.zeros(4)}, [4]).clone()
    earlier = td[1:]
    assert td.share_memory_().is_shared()
    td.add_(2)
    assert earlier.clone()["x"].tolist() == [2, 2, 2]
    with pytest.raises(TypeError, match="'x' is not a torch tensor"):
        bt.TensorDict({"x": np.ones(2)}).share_memory_()


def test_pin_memory_does_what_torch_does():
    td = TensorDict({"x": torch.ones(2)}, [2])
    if torch.cuda.is_available():
        assert td.pin_memory()["x"].is_pinned()
    else:
        with pytest.raises(RuntimeError, match='"x"'):
            td.pin_memory()


def assigned(td, row):
    td[1] = row
    return td


LABELLED = {
    "row": lambda td: td[1],
    "list": lambda td: td[[2, 0]],
    "view": lambda td: td.view(3, 1),
    "stack": lambda td: torch.stack([td, td], 1),
    "cat": lambda td: torch.cat([td, td]),
    "split": lambda td: td.split(2)[1],
    "expand": lambda td: td.select("x", "each").expand(2, 3),
    "pad": lambda td: td.exclude("none").pad([1, 1]),
    "add": lambda td: td + 1,
    "equal": lambda td: td == td[[0, 0, 2]],
    "assign": lambda td: assigned(td, {"each": "w", "one": "other"}),
    "assign the same": lambda td: assigned(td, {"one": "all"}),
    "update_": lambda td: td.update_({"one": "other"}),
    "deepcopy": copy.deepcopy,
    "pickle": lambda td: pickle.loads(pickle.dumps(td)),
}


@pytest.mark.parametrize("name", LABELLED)
def test_values_that_are_not_arrays_travel_as_in_tensordict(name):
    ours, theirs = (
        LABELLED[name](
            cls({"x": torch.arange(3), "one": "all", "none": None, "each": ["a", "b", {"c"}]}, [3])
        )
        for cls in (TensorDict, tensordict.TensorDict)
    )
    assert_matches(ours, theirs)
    assert ours.keys(True, True) == list(theirs.keys(True, True))


def test_a_loader_batches_values_that_are_not_arrays():
    td = bt.TensorDict({"x": np.arange(3), "name": ["a", "b", "c"], "source": "file"}, [3], names=["row"])
    batches = list(bt.DataLoader(td, 2))
    assert [(batch["name"], batch["source"], batch.names) for batch in batches] == [
        (["a", "b"], "file", ["row"]),
        (["c"], "file", ["row"]),
    ]


def test_a_list_that_holds_itself_is_only_an_object():
    items = []
    items += [items, items]
    assert bt.TensorDict({"x": ["a", items]}, [2])[1]["x"] is items


def test_arrays_of_text_and_dates_take_part():
    td = bt.TensorDict(
        {"s": np.array(["a", "bc"]), "d": np.array([1, 2], "M8[D]"), "t": bt.Tensor(["x", "y"])}, [2]
    )
    joined = bt.cat([td, td.flip([0])]).pad([0, 1]).to("float32")
    joined[0] = td[1]
    assert (joined["s"].tolist(), joined["t"].tolist()) == (
        ["bc", "bc", "bc", "a", ""],
        ["y", "y", "y", "x", ""],
    )
    with pytest.raises(ValueError, match="longer"):
        td[0] = {"s": np.array("three")}


def test_a_framework_that_changes_the_dict_midway_cannot_crash_it():
    class Meddler(torch.Tensor):
        @classmethod
        def __torch_function__(cls, function, types, args=(), kwargs=None):
            if function.__name__ not in ("__get__", "__repr__"):
                td.clear()
            return super().__torch_function__(function, types, args, kwargs)

    for operation in (
        lambda td: td[[0]],
        bt.TensorDict.clone,
        lambda td: td + td,
        lambda td: bt.stack([td, td]),
        lambda td: td.unbind(0),
        bt.TensorDict.zero_,
    ):
        td = bt.TensorDict(
            {"a": torch.ones(2).as_subclass(Meddler), "b": torch.ones(2), "n": {"c": np.ones(2)}}, [2]
        )
        with pytest.raises(bt.Error, match=r"changed|item|every"):
            operation(td)


def test_threads_may_read_while_another_replaces_entries():
    td = TensorDict({f"k{i}": torch.zeros(8) for i in range(8)}, [8])
    totals = []

    def read():
        totals.extend(
            sum(int(leaf.sum()) for leaf in td[[1, 2]].values()) + int(td["k3"][0]) for _ in range(500)
        )

    threads = [threading.Thread(target=read) for _ in range(2)]
    for thread in threads:
        thread.start()
    for turn in range(2000):
        td[f"k{turn % 8}"] = torch.zeros(8)
    for thread in threads:
        thread.join()
    assert totals == [0] * 1000


@pytest.mark.parametrize("take", [TensorDict.get, TensorDict.pop])
def test_a_rollout_may_step_into_next_for_ever(take):
    td, popped_from = TensorDict({"t": 0}), []
    for _ in range(300):
        td["next"] = {"t": td["t"] + 1, "info": {}}
        td["next", "info", "more"] = {}
        if take is TensorDict.pop:
            popped_from.append(td)
        td = take(td, "next")
    assert td["t"] == 300


def test_nesting_through_inner_dicts_is_limited_too():
    root = level = TensorDict()

    def nest():
        nonlocal level
        for _ in range(100):
            level = level.set("next", {})["next"]

    with pytest.raises(ValueError, match="64 deep"):
        nest()
    assert len(root.clone().keys(True)) == 63


@pytest.mark.parametrize(
    "derive",
    [
        torch.zeros_like,
        lambda td: td.new_zeros(3),
        lambda td: td * 2,
        lambda td: td.double(),
        lambda td: td.apply(torch.neg),
        lambda td: td.masked_fill(torch.ones(3) > 0, 0),
    ],
)
def test_writing_to_a_copy_leaves_the_sources_labels_alone(derive):
    td = TensorDict({"x": torch.ones(3), "s": ["x", "y", "z"], "n": {"s": ["x", "y", "z"]}}, [3])
    derive(td)[0] = {"s": "new", "n": {"s": "new"}}
    assert td["s"] == td["n", "s"] == ["x", "y", "z"]


def test_labels_are_written_through_a_row_and_allocated_as_lists():
    td = TensorDict({"s": ["a", "b"]}, [2])
    td[0].update_({"s": "z"})
    td[1] = {"words": ["go", "left"]}
    assert td.to_dict() == {"s": ["z", "b"], "words": [[None, None], ["go", "left"]]}


def test_integers_are_promoted_to_torchs_default_dtype():
    torch.set_default_dtype(torch.float64)
    try:
        assert (TensorDict({"x": torch.arange(2)}) / 2)["x"].dtype == torch.float64
    finally:
        torch.set_default_dtype(torch.float32)


@pytest.mark.parametrize("part", [lambda x: x, lambda x: x[1:]])
def test_numpy_refuses_to_resize_a_stored_array(part):
    values = np.zeros(10)
    td = bt.TensorDict({"x": part(values)})
    with pytest.raises(ValueError, match="resize"):
        values.resize(1, refcheck=False)
    assert not td.clone()["x"].any()
