"""Fields that lie side by side in memory, as `consolidate(layout="rows")` lays them."""

import pickle

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import batchtree as bt
from batchtree import transforms as T

DTYPES = [torch.bool, torch.uint8, torch.int16, torch.bfloat16, torch.float32, torch.int64, torch.complex128]
shapes = st.lists(st.integers(0, 5), max_size=2)


def replay(rows=300):
    torch.manual_seed(0)
    fields = {"done": torch.rand(rows) < 0.5, "obs": torch.randn(rows, 17), "step": torch.arange(rows)}
    return bt.TensorDict({**fields, "next": {"obs": torch.randn(17, rows).T}}, [rows])


def test_a_rows_values_are_adjacent_with_the_widest_first():
    td = replay().consolidate(layout="rows")
    assert (td.is_consolidated(), td.is_locked) == (True, True)
    leaves = [td["step"], td["obs"], td["next", "obs"], td["done"]]
    assert [leaf.data_ptr() - leaves[0].data_ptr() for leaf in leaves] == [0, 8, 76, 144]
    assert {leaf.stride(0) * leaf.itemsize for leaf in leaves} == {152}


@given(shapes, st.lists(st.tuples(st.sampled_from(DTYPES), shapes), max_size=5))
def test_every_value_is_kept_and_no_two_share_memory(batch, fields):
    torch.manual_seed(0)
    entries = {
        f"k{n}": torch.randint(3, (*batch, *shape)).to(dtype) for n, (dtype, shape) in enumerate(fields)
    }
    td = bt.TensorDict(entries, batch).consolidate(layout="rows")
    for key, source in entries.items():
        torch.testing.assert_close(td[key], source, rtol=0, atol=0)
        td[key].fill_(1)


@pytest.mark.parametrize("batch_size", [1, 16, 17, 300])
def test_the_loader_gives_the_same_contiguous_batches(batch_size):
    def batches(data):
        return bt.DataLoader(data, batch_size, shuffle=True, seed=1, transforms={"obs": T.Normalize(1, 2)})

    for plain, by_rows in zip(batches(replay()), batches(replay().consolidate(layout="rows")), strict=True):
        assert (plain == by_rows).all()
        assert by_rows.is_contiguous()


def test_columns_of_one_matrix_load_as_copies_of_them_do():
    matrix = np.arange(4000.0).reshape(400, 10)
    columns = {"y": matrix[:, 9], "x": matrix[:, :9], "again": matrix[:, 2:4], "backwards": matrix[::-1, 0]}
    for batch in bt.DataLoader(columns, 64, shuffle=True, seed=0):
        rows = batch["y"].astype(int) // 10
        for name, column in columns.items():
            np.testing.assert_array_equal(batch[name], column[rows])


def test_writes_pickles_and_files_see_the_same_values(tmp_path):
    plain, by_rows = replay(), replay().consolidate(layout="rows")
    for td in (plain, by_rows):
        td[[3, 5]] = td[[7, 9]]
    bt.save(by_rows, tmp_path / "rows.safetensors")
    loaded = bt.load(tmp_path / "rows.safetensors", framework="torch")
    for copy in (by_rows, loaded, pickle.loads(pickle.dumps(by_rows)), by_rows.clone()):
        assert (copy == plain).all()


def test_a_layout_can_be_changed_but_not_made_up():
    by_rows = replay().consolidate().consolidate(layout="rows")
    assert not by_rows.is_contiguous()
    assert by_rows.consolidate() is by_rows
    assert by_rows.consolidate(layout="fields").is_contiguous()
    with pytest.raises(ValueError, match=r"layout must be .* not 'columns'"):
        by_rows.consolidate(layout="columns")
