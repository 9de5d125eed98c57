"""Values that are not arrays, alone and in dicts, beside tensordict's."""

import collections
import copy
import json
import pickle

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch as btt
from support.value_chains import shown

Point = collections.namedtuple("Point", ["x", "y"])
CHATS = [[{"role": "user"}], [{"role": "system"}], [{"role": "user"}, {"role": "tool"}]]


def assert_as_tensordict(case):
    assert shown(case(btt)) == shown(case(tensordict))


def grid(lib):
    return lib.NonTensorStack.from_list([["a", "b", "c"], ["d", "e", "f"]])


def chats(lib, rows=CHATS):
    stack = lib.NonTensorStack.from_list([lib.NonTensorData(row) for row in rows])
    return lib.TensorDict(chat=stack, run=lib.NonTensorData(0.5), batch_size=[len(rows)])


BATCH_CALLS = {
    "len": lambda x: (len(x), x.ndim, x.dim(), x.size(1), x.numel(), x.device),
    "row": lambda x: x[1],
    "item": lambda x: x[1, 2].data,
    "slice": lambda x: x[:, 1:],
    "tensor": lambda x: x[torch.tensor([1, 0, 1])],
    "mask": lambda x: x[torch.tensor([[True, False, True], [False, False, True]])],
    "iter": list,
    "reshape": lambda x: x.reshape(3, 2),
    "flatten": lambda x: x.flatten(0, 1),
    "transpose": lambda x: x.transpose(0, 1),
    "permute": lambda x: x.permute(1, 0),
    "squeeze": lambda x: x.unsqueeze(1).squeeze(1),
    "expand": lambda x: x.expand(2, 2, 3),
    "chunk": lambda x: x.chunk(2, 1),
    "split": lambda x: x.split([1, 2], 1),
    "unbind": lambda x: x.unbind(1),
    "repeat": lambda x: x.repeat_interleave(2, dim=1),
    "stack": lambda x: torch.stack([x, x.clone()], 1),
    "cat": lambda x: torch.cat([x, x[:1]]),
    "equal": lambda x: (x == x.clone()).tolist(),
    "unequal": lambda x: (x[0] != x[1]).tolist(),
    "to": lambda x: x.to("cpu"),
}


@pytest.mark.parametrize("make", [grid, lambda lib: lib.NonTensorData("a", batch_size=[2, 3])])
@pytest.mark.parametrize("name", BATCH_CALLS)
def test_values_are_a_batch(make, name):
    assert_as_tensordict(lambda lib: BATCH_CALLS[name](make(lib)))


def written(tree, index, value):
    tree[index] = value
    return tree


def of_widths(lib, outer, inner):
    nested = lib.TensorDict(c=torch.ones(outer, inner), batch_size=[outer, inner])
    return lib.TensorDict(a={"b": nested}, x=torch.ones(outer), batch_size=[outer])


def separated(lib, **options):
    tree = lib.TensorDict(x=1, a={"b": 2})
    return tree.separates(("a", "b"), "absent", default=torch.ones(()), **options), tree


CASES = {
    "wrapped once": lambda lib: lib.NonTensorData(lib.NonTensorData("a"), batch_size=[2]),
    "set wrapped": lambda lib: lib.TensorDict(batch_size=[2]).set_non_tensor("k", lib.NonTensorData("a")),
    "lists are rows": lambda lib: tuple(lib.NonTensorStack([1, 2], [3, 4]).shape),
    "stack_dim": lambda lib: lib.NonTensorStack(grid(lib), grid(lib), stack_dim=2),
    "list of wrapped": lambda lib: lib.TensorDict(a=[lib.NonTensorData([1])] * 2, batch_size=[2])[0],
    "row of chats": lambda lib: chats(lib, CHATS[:2])[1],
    "cat of chats": lambda lib: torch.cat([chats(lib, CHATS[:2]), chats(lib, CHATS[2:])]),
    "stack of chats": lambda lib: torch.stack(list(chats(lib))),
    "write a chat": lambda lib: written(chats(lib, CHATS[:2]), 0, chats(lib)[2]),
    "lists of lists": lambda lib: lib.TensorDict(a=[["a", "b"], ["c", "d"]], batch_size=[2, 2])[:, 1],
    "write a stack": lambda lib: written(grid(lib), (1, slice(2)), ["x", "y"]),
    "write one value": lambda lib: written(grid(lib), (0, 1), "x"),
    "number": lambda lib: bool((lib.TensorDict(x=torch.zeros(2), s=["a", "b"], batch_size=[2]) == 0).all()),
    "any": lambda lib: bool((lib.TensorDict(x=torch.zeros(2), s="a", batch_size=[2]) != 0).any()),
    "dicts": lambda lib: chats(lib) == chats(lib, CHATS[::-1]),
    "tuple": lambda lib: written(lib.TensorDict({}, [2]), 0, {"obs": (11, (10, 0))}),
    "tuple again": lambda lib: written(written(lib.TensorDict({}, [2]), 0, {"o": (1, 2)}), 1, {"o": (3, 4)}),
    "named tuple": lambda lib: written(lib.TensorDict({}, [2]), 1, {"next": {"obs": Point(1, 2)}}),
    "tuple of rows": lambda lib: written(lib.TensorDict({}, [3]), slice(2), {"obs": (torch.ones(2),) * 2}),
    "from_dict": lambda lib: lib.TensorDict.from_dict({"o": (torch.ones(2),) * 3}, auto_batch_size=True),
    "resize": lambda lib: of_widths(lib, 2, 3).update(of_widths(lib, 4, 3), update_batch_size=True),
    "resize below": lambda lib: of_widths(lib, 2, 3).update(of_widths(lib, 2, 5), update_batch_size=True),
    "ignore_lock": lambda lib: lib.TensorDict(x=1).update({"y": 2}, ignore_lock=True, z=3),
    "is_leaf": lambda lib: lib.TensorDict(a={"b": 1}).update(lib.TensorDict(a={"c": 2}), is_leaf=bool),
    "replace": lambda lib: lib.TensorDict(x=1).replace(y=2),
    "separates": separated,
    "separates keeps": lambda lib: separated(lib, filter_empty=False),
    "split_keys": lambda lib: lib.TensorDict(x=1, a={"b": 2}).split_keys(["x"], reproduce_struct=True),
    "is_non_tensor": lambda lib: [
        btt.is_non_tensor(x) for x in (grid(lib), grid(lib)[0, 0], "a", chats(lib))
    ],
    "leaves": lambda lib: list(
        lib.TensorDict(x=1, a=chats(lib)).keys(True, True, is_leaf=btt.is_leaf_nontensor)
    ),
}


@pytest.mark.filterwarnings("ignore::FutureWarning", "ignore::DeprecationWarning")
@pytest.mark.parametrize("name", CASES)
def test_a_case_gives_what_tensordict_does(name):
    assert_as_tensordict(CASES[name])


def test_a_write_to_the_list_of_a_stack_reaches_the_dict():
    td = bt.TensorDict(a=grid(bt), batch_size=[2, 3])
    rows = td["a"]
    rows[0][1] = "x"
    rows[1] = ["p", "q", "r"]
    rows[1][-2:] = ["s", ["t"]]
    assert rows == td["a"] == [["a", "x", "c"], ["p", "s", ["t"]]]
    with pytest.raises(bt.ShapeError):
        rows[0] = ["too", "few"]
    assert rows == td["a"]
    wide = td[0].expand(2, 3)
    wide["a"][1][0] = "y"
    assert wide["a"] == [["a", "x", "c"], ["y", "x", "c"]]


def test_a_list_that_is_reordered_or_copied_is_plain():
    td = bt.TensorDict(a=["b", "a"], batch_size=[2])
    rows = td["a"]
    for other in (copy.copy(rows), pickle.loads(pickle.dumps(rows)), td.to_dict()["a"]):
        assert type(other) is list
    rebuilt = type(rows)(rows)
    rebuilt[0] = "c"
    assert rebuilt.tolist() == ["c", "a"]
    rows.sort()
    rows[0] = "c"
    assert (rows, json.dumps(td["a"])) == (["c", "b"], '["b", "a"]')


def test_plain_lists_of_any_lengths_are_rows():
    short, long = (bt.TensorDict(chat=rows, batch_size=[len(rows)]) for rows in (CHATS[:2], CHATS[2:]))
    assert bt.cat([short, long])["chat"] == CHATS
    assert bt.stack([bt.TensorDict(chat=row) for row in CHATS])["chat"] == CHATS
    short[0], short[1] = long[0], bt.TensorDict(chat=CHATS[0])
    assert short["chat"] == [CHATS[2], CHATS[0]]
    assert short.set_at_("chat", bt.NonTensorData([1, 2]), slice(None))["chat"] == [[1, 2], [1, 2]]


def test_lists_fill_the_batch_dimensions_that_a_dict_asks_for():
    td = bt.TensorDict(a=bt.NonTensorStack(["a", "b"], ["c", "d"]), batch_size=[2, 2])
    assert td[1, 0]["a"] == "c"
    assert bt.stack([td.get("a")[0], td.get("a")[1]], 1).tolist() == [["a", "c"], ["b", "d"]]


def test_a_saved_stack_of_lists_takes_a_list_as_a_row(tmp_path):
    chats(bt, CHATS[:2]).memmap(tmp_path)
    loaded = bt.TensorDict.load_memmap(tmp_path).clone()
    loaded[0] = chats(bt)[1]
    assert loaded["chat"] == [CHATS[1], CHATS[1]]
    assert bt.cat([loaded, chats(bt)[2:]])["chat"] == [CHATS[1], CHATS[1], CHATS[2]]


@pytest.mark.parametrize("array", [np.array, torch.tensor])
def test_a_value_is_compared_with_an_array_row_by_row(array):
    values = bt.TensorDict(n=bt.NonTensorData(0.1), pair=bt.NonTensorStack([1, 2], [3, 4]), batch_size=[2])
    arrays = bt.TensorDict(n=array([0.1, 0.2]), pair=array([[1, 0], [3, 4]]), batch_size=[2])
    for result in (values == arrays, arrays == values):
        assert result.to_dict(convert_tensors=True) == {"n": [True, False], "pair": [False, True]}
    assert (arrays != values)["n"].tolist() == [False, True]
    with pytest.raises(KeyError, match="pair"):
        _ = values == arrays.exclude("pair")


def test_values_that_hold_arrays_equal_their_copies():
    td = bt.TensorDict(a=bt.NonTensorData({"k": [np.arange(3), torch.ones(2)]}), batch_size=[2])
    assert (td == td.clone()).all()
    assert not (td == bt.TensorDict(a=bt.NonTensorData({"k": [np.ones(3), 0]}), batch_size=[2])).any()


def test_a_tuple_is_written_to_the_leaf_that_is_there():
    td = bt.TensorDict(x=np.zeros((2, 2)), tag=["a", "b"], batch_size=[2])
    td[0] = {"x": (1, 2), "tag": (3, 4)}
    assert td[0].to_dict(convert_tensors=True) == {"x": [1, 2], "tag": (3, 4)}
    assert bt.TensorDict.from_dict({"x": (1, 2)}, batch_size=[2])["x"].tolist() == [1, 2]


def test_an_update_that_cannot_resize_changes_nothing():
    td, source = of_widths(btt, 2, 3), of_widths(btt, 2, 5)
    source.batch_size = []
    source["x"] = torch.ones(7)
    with pytest.raises(bt.ShapeError):
        td.update(source, update_batch_size=True)
    assert shown(td) == shown(of_widths(btt, 2, 3))


def test_tensordicts_wrappers_are_not_wrapped_again():
    theirs = tensordict.NonTensorData("a")
    td = btt.TensorDict(rows=[theirs, theirs], batch_size=[2]).set_non_tensor("one", theirs)
    td["rows"][1] = tensordict.NonTensorData("b")
    assert td.to_dict() == {"rows": ["a", "b"], "one": "a"}
    assert type(btt.NonTensorData(theirs).data) is type(btt.NonTensorStack(theirs).tolist()[0]) is str
    for join in (torch.cat, btt.cat):
        assert join([td.get("rows"), tensordict.NonTensorStack("c", "d")]).tolist() == list("abcd")
