"""torch's nested tensors as leaves, where tensordict cannot be the reference: against a list of rows."""

import pickle

import pytest
import torch
from hypothesis import Phase, given, settings
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch as btt
from support.runs import examples
from support.value_chains import jagged, nested_steps

ROWS = [[1.0, 2.0], [3.0, 4.0, 5.0], [6.0]]


def rows_of(tree):
    return [row.tolist() for row in tree["x"].unbind()]


def packed():
    return jagged([torch.tensor(row) for row in ROWS])


def with_gaps():
    padded = torch.tensor([[0.0, 1, 2], [3, 4, 5], [6, 0, 0]])
    return torch.nested.narrow(padded, 1, torch.tensor([1, 0, 0]), torch.tensor([2, 3, 1]), torch.jagged)


def strided():
    return torch.nested.as_nested_tensor([torch.tensor(row) for row in ROWS])


def holding(x):
    return btt.TensorDict(x=x, batch_size=[x.size(0)])


@pytest.mark.filterwarnings("ignore:The PyTorch API of nested tensors")
@pytest.mark.parametrize("make", [packed, with_gaps, strided])
def test_rows_are_taken_joined_and_written_in_any_layout(make):
    td = holding(make())
    assert td[-2]["x"].tolist() == ROWS[1]
    assert rows_of(td[::-1]) == ROWS[::-1]
    assert rows_of(torch.cat(td.chunk(2)[::-1])) == ROWS[2:] + ROWS[:2]
    assert rows_of(td.repeat_interleave(torch.tensor([2, 0, 1]), 0)) == [ROWS[0], ROWS[0], ROWS[2]]
    assert rows_of(td * 2) == [[2, 4], [6, 8, 10], [12]]
    assert rows_of(torch.cat([td[:0], td])) == ROWS
    assert (td.sum()["x"], td.get_at("x", 1).tolist()) == (21, ROWS[1])
    assert td.to_dict(convert_tensors=True)["x"] == [row.tolist() for row in td.numpy()["x"]] == ROWS
    td[[2, 0]] = td[[2, 0]] * 0
    assert rows_of(td) == [[0, 0], ROWS[1], [0]]


@settings(max_examples=examples(40), phases=[Phase.generate])
@given(st.lists(st.integers(0, 3), min_size=1, max_size=5), st.booleans(), st.data())
def test_chains_do_to_each_row_what_they_do_to_a_dense_twin(lengths, has_gaps, data):
    dense, sizes = torch.arange(3.0 * len(lengths)).view(-1, 3), torch.tensor(lengths)
    x = torch.nested.narrow(dense.clone(), 1, torch.zeros_like(sizes), sizes, torch.jagged)
    ours = holding(x if has_gaps else jagged(list(x.unbind())))
    # The lengths are values, so that arithmetic passes them by.
    twin = btt.TensorDict(x=dense, length=btt.NonTensorStack(*lengths), batch_size=len(lengths))
    for _ in range(5):
        step = data.draw(nested_steps(twin).filter(lambda step: step.name != "equal"))
        ours, twin = step(ours), step(twin)
        if not twin.batch_dims:
            assert ours["x"].tolist() == twin["x"][: twin["length"]].tolist()
            return
        assert ours.batch_size == twin.batch_size
        assert [row["x"].tolist() for row in ours] == [row["x"][: row["length"]].tolist() for row in twin]


def test_padding_leaves_the_other_entries():
    td = btt.TensorDict(more={"x": packed()}, n=torch.arange(3), run="first", batch_size=[3])
    assert td.param_count() == 9
    assert td.to_padded_tensor(-1).to_dict(convert_tensors=True) == {
        "more": {"x": [[1, 2, -1], [3, 4, 5], [6, -1, -1]]},
        "n": [0, 1, 2],
        "run": "first",
    }


def test_a_pickled_slice_holds_only_its_rows():
    pickled = pickle.dumps(holding(jagged([torch.full((1000,), row) for row in range(50)]))[3:5])
    assert len(pickled) < 3 * 8000
    assert rows_of(pickle.loads(pickled)) == [[3] * 1000, [4] * 1000]


def test_a_jagged_dimension_that_is_set_afterwards_is_followed():
    # verl makes its position ids so.
    rows = [torch.arange(4 * length).view(4, length) for length in (2, 1, 3)]
    positions = torch.nested.nested_tensor_from_jagged(torch.cat(rows, 1), torch.tensor([0, 2, 3, 6]))
    positions._ragged_idx = 2
    td = holding(positions)
    assert td[1]["x"].equal(rows[1])
    assert rows_of(torch.cat([td[[2]], td[:2]]) * 2) == [(rows[row] * 2).tolist() for row in (2, 0, 1)]


def test_a_slice_is_a_view():
    td = holding(packed())
    td[1:].mul_(10)
    assert rows_of(td) == [ROWS[0], [30, 40, 50], [60]]


def test_an_array_over_the_batch_lines_up_with_the_rows():
    td = holding(jagged([torch.ones(2, 3), torch.ones(1, 3), torch.ones(3, 3)]))
    weights = torch.arange(3.0, requires_grad=True)
    for result in (td * weights, weights * td, td.where(weights > 5, td * weights)):
        assert [row.unique().tolist() for row in result["x"].unbind()] == [[0], [1], [2]]


def test_dimensions_before_the_jagged_one_are_indexed():
    rows = [torch.arange(2.0 * length).view(2, length) for length in (3, 1, 2)]
    td = holding(
        torch.nested.nested_tensor_from_jagged(torch.cat(rows, 1), torch.tensor([0, 3, 4, 6]), jagged_dim=2)
    )
    assert rows_of(torch.cat([td[[2]], td[:1]])) == [rows[2].tolist(), rows[0].tolist()]
    assert td.auto_batch_size_().batch_size == (3, 2)
    assert rows_of(td[1:, 1]) == [row[1].tolist() for row in rows[1:]]
    assert rows_of(torch.stack(td.unbind(1), 1)) == [row.tolist() for row in rows]


def test_gradients_flow_through_rows():
    values = torch.ones(6, requires_grad=True)
    td = holding(torch.nested.nested_tensor_from_jagged(values, torch.tensor([0, 2, 5, 6])))
    (torch.cat([td[[2, 2]], td[:1]]) * 3).sum()["x"].backward()
    assert values.grad.tolist() == [3, 3, 0, 0, 0, 6]


def test_a_loader_gives_nested_batches():
    batches = list(btt.DataLoader(holding(packed()), batch_size=2))
    assert [rows_of(batch) for batch in batches] == [ROWS[:2], ROWS[2:]]


def test_a_row_of_another_length_is_refused_and_nothing_changes():
    td = btt.TensorDict(n=torch.arange(3), x=packed(), batch_size=[3])
    with pytest.raises(bt.ShapeError, match=r'"x".*\[1\].*\[2\]'):
        td[0] = td[2]
    assert (td["n"].tolist(), rows_of(td)) == ([0, 1, 2], ROWS)


@pytest.mark.parametrize(
    "call",
    [
        lambda td: td[None],
        lambda td: torch.stack([td, td]),
        lambda td: td.sum(0),
        lambda td: td + td[::-1],
        lambda td: td.new_zeros(5),
        lambda td: torch.cat([td, holding(torch.ones(3))]),
        lambda td: bt.save(td, "unwritten.safetensors"),
    ],
)
def test_what_a_nested_tensor_cannot_do_names_the_field(call, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(bt.Error, match=r"(?i)\bx\b.*nested ?tensor"):
        call(holding(packed()))
