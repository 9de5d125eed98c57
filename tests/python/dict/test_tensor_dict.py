import copy

import jax
import ml_dtypes
import numpy as np
import pytest
import tensordict
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch
from support import assert_same


def source(rows=6):
    return {
        "obs": torch.arange(rows * 6.0).reshape(rows, 2, 3),
        "next": {"obs": torch.arange(rows * 4).reshape(2, rows, 2).transpose(0, 1), "deep": {}},
        ("info", "done"): torch.arange(rows * 2).reshape(rows, 2) % 3 == 0,
    }


def assert_matches(ours, theirs):
    assert ours.batch_size == theirs.batch_size
    assert set(ours.keys(True)) == set(theirs.keys(True))
    for key, value in theirs.items(True):
        if isinstance(value, torch.Tensor):
            assert_same(ours[key], value)
        else:
            assert ours[key].batch_size == value.batch_size


def row_indices(rows):
    positions = st.integers(-rows, rows - 1)
    lists = st.lists(positions, min_size=1, max_size=5)
    masks = st.lists(st.booleans(), min_size=rows, max_size=rows)
    bounds = st.none() | st.integers(-rows, rows)
    return st.one_of(
        positions,
        positions.map(torch.tensor),
        st.builds(slice, bounds, bounds, st.integers(1, 3)),
        lists,
        lists.map(np.array),
        lists.map(lambda picked: torch.tensor([picked, picked])),
        masks.map(torch.tensor),
        masks.map(np.array),
    )


@given(st.data())
def test_chains_of_indexing_match_tensordict(data):
    ours, theirs = bt.TensorDict(source(), [6, 2]), tensordict.TensorDict(source(), [6, 2])
    for _ in range(3):
        if not len(ours):
            break
        index = data.draw(row_indices(len(ours)))
        ours, theirs = ours[index], theirs[torch.as_tensor(index) if isinstance(index, np.ndarray) else index]
        assert_matches(ours, theirs)


def test_setting_entries_matches_tensordict():
    trees = bt.TensorDict(source(), [6]), tensordict.TensorDict(source(), [6])
    for tree in trees:
        tree["a", ("b", "c")] = torch.ones(6)
        tree["next"]["reward"] = torch.zeros(6, 1)
        tree["obs"] = {"now": [1.5] * 6}
        tree["wider"] = type(tree)({"x": torch.ones(6, 4)}, [6, 4])
        tree["narrower"] = type(tree)({"x": torch.ones(6, 4)}, [])
        assert tree.set("count", torch.arange(6)) is tree
        assert tree.get("absent") is None
        assert tree.get(("next", "absent"), 3) == 3
        assert ("a", "b") in tree
    assert_matches(*trees)
    assert_matches(trees[0][1:3], trees[1][1:3])


def test_rows_and_slices_share_memory_and_gathers_do_not():
    values = np.zeros((4, 2))
    tree = bt.TensorDict({"x": values}, [4])
    tree[1]["x"][:] = 1
    tree[::-2]["x"][0] = 2
    tree[[0]]["x"][:] = 3
    assert values[:, 0].tolist() == [0, 1, 0, 2]
    assert [row["x"][0] for row in tree] == [0, 1, 0, 2]


def test_each_array_comes_back_as_the_kind_and_object_that_went_in():
    arrays = {
        "torch": torch.arange(3),
        "numpy": np.arange(3),
        "half": np.arange(3).astype(ml_dtypes.bfloat16),
        "jax": jax.numpy.arange(3),
        "ours": bt.Tensor([0, 1, 2]),
        "complex": torch.arange(3) + 0j,
        "swapped": np.arange(3, dtype=">i2"),
        "objects": np.array([0, 1, 2], object),
    }
    tree = bt.TensorDict(arrays, 3)
    for index in (slice(None, None, -1), [2, 1, 0]):
        part = tree[index]
        for key, array in arrays.items():
            assert tree[key] is array
            assert part[key] is part[key]
            assert (type(part[key]), part[key].dtype, part[key].tolist()) == (
                type(array),
                array.dtype,
                [2, 1, 0],
            )


def test_numbers_and_lists_become_what_they_stand_beside():
    assert_same(bt.TensorDict({"a": [1.5]})["a"], np.array([1.5]))
    assert_same(bt.TensorDict({"a": [1.5], "b": {"c": torch.ones(1)}})["a"], torch.tensor([1.5]))
    assert_same(batchtree.torch.TensorDict({"a": 2})["a"], torch.tensor(2))


@pytest.mark.parametrize(
    ("framework", "kind"),
    [("torch", torch.Tensor), ("numpy", np.ndarray), ("jax", jax.Array), ("batchtree", bt.Tensor)],
)
def test_framework_converts_every_array(framework, kind):
    tree = bt.TensorDict(
        {"a": np.arange(3)[::-1], "b": {"c": torch.tensor([2, 1, 0])}}, [3], framework=framework
    )
    tree["d"] = jax.numpy.array([2, 1, 0])
    for value in tree.values(True, True) + tree[[0, 1, 2]].values(True, True):
        assert isinstance(value, kind)
        assert value.tolist() == [2, 1, 0]


def test_a_dtype_that_numpy_lacks_comes_back_as_a_tensor():
    tree = bt.TensorDict({"x": torch.ones(2, dtype=torch.bfloat16)}, [2], framework="numpy")
    assert isinstance(tree["x"], bt.Tensor)


def test_the_torch_class_is_kept():
    tree = batchtree.torch.TensorDict({"a": {"b": np.ones(3)}}, [3])
    for derived in (tree["a"], tree[1:], tree[[0]], copy.copy(tree), copy.deepcopy(tree)):
        assert type(derived) is batchtree.torch.TensorDict
        assert isinstance(derived.batch_size, torch.Size)
        assert isinstance(derived.values(True, True)[0], torch.Tensor)


def test_a_failed_set_names_the_path_and_changes_nothing():
    tree = bt.TensorDict({"next": {"obs": np.ones(4)}}, [4])
    with pytest.raises(bt.ShapeError, match=r'\("next", "bad"\).*\[4\].*\[5\]'):
        tree["next"] = {"good": np.ones(4), "bad": np.ones(5)}
    with pytest.raises(bt.ShapeError, match=r'\("new", "text"\).*\[4\].*\[2\]'):
        tree["new", "text"] = ["two", "words"]
    assert tree.keys(True) == [("next", "obs"), "next"]


def test_cycles_are_refused():
    tree, mapping = bt.TensorDict(), {}
    mapping["again"] = mapping
    with pytest.raises(ValueError, match="itself"):
        tree["a", "b"] = tree
    with pytest.raises(ValueError, match="64 deep"):
        bt.TensorDict(mapping)


@pytest.mark.parametrize(
    ("index", "error"),
    [
        ("absent", KeyError),
        (("x", "below"), KeyError),
        (3, IndexError),
        ([0, -4], IndexError),
        ([0.5], IndexError),
        (0.5, IndexError),
        ([True, False], IndexError),
        (torch.ones(3, dtype=torch.uint8), IndexError),
        ((0, 0, 0), IndexError),
        ((..., ...), IndexError),
    ],
)
def test_bad_indices(index, error):
    with pytest.raises(error):
        bt.TensorDict({"x": np.ones((3, 3))}, [3, 3])[index]


def test_repr_shows_the_tree_and_escapes_keys():
    assert repr(bt.TensorDict({"a\x1b": {"b": np.ones(2, "u1")}}, [2])).splitlines() == [
        "TensorDict(batch_size=[2])",
        r'  "a\x1b": TensorDict(batch_size=[2])',
        '    "b": Tensor(shape=[2], dtype=uint8)',
    ]


def test_tensordicts_own_dicts_keep_their_batch_sizes():
    theirs = tensordict.TensorDict({"inner": tensordict.TensorDict({"x": torch.ones(3, 2)}, [3, 2])}, [3])
    assert_matches(bt.TensorDict(theirs), theirs)


def test_a_dict_without_batch_dimensions_has_no_rows_to_iterate():
    with pytest.raises(TypeError, match="no rows"):
        list(bt.TensorDict({"x": [1]}))


def test_a_resized_tensor_is_read_anew():
    tensor = bt.Tensor(np.arange(4))
    tree = bt.TensorDict({"x": tensor})
    tensor.resize((2, 2))
    assert bt.TensorDict(tree, [2])[1]["x"].tolist() == [2, 3]
