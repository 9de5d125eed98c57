"""`PadSequence` against torch's `pad_sequence`, and `ByLength`."""

import itertools
import pickle
import runpy

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from torch.nn.utils.rnn import pad_sequence
from torch.utils import data as torch_data

import batchtree
import batchtree.torch as bt
from batchtree import transforms as T
from batchtree.samplers import ByLength
from support import ROOT, assert_same

ROWS = [torch.tensor(row, dtype=torch.int64) for row in ([1, 2, 3], [], [4], [5, 6])]
PADDED = pad_sequence(ROWS, batch_first=True)


def first_batch(data, steps, field=0, **options):
    return next(iter(bt.DataLoader(data, 4, transforms={field: steps}, **options)))


@given(
    lengths=st.lists(st.integers(0, 40), min_size=1, max_size=12),
    item=st.sampled_from([(), (3,), (2, 2)]),
    dtype=st.sampled_from([torch.int64, torch.int16, torch.uint8, torch.bool, torch.bfloat16, torch.float32]),
    value=st.sampled_from([0, 1, 7]),
    side=st.sampled_from(["right", "left"]),
    max_length=st.none() | st.integers(1, 30),
    threads=st.sampled_from([0, 2]),
)
def test_batches_equal_pad_sequences(lengths, item, dtype, value, side, max_length, threads):
    torch.manual_seed(0)
    rows = [torch.randint(100, (length, *item)).to(dtype) for length in lengths]
    data = bt.TensorDataset(x=bt.Ragged(rows), row=range(len(rows)))
    op = T.PadSequence(value, max_length, side=side, mask="mask")
    for x, chosen, mask in bt.DataLoader(data, 5, True, transforms={"x": op}, seed=0, num_threads=threads):
        cut = [rows[row][:max_length] for row in chosen]
        assert_same(x, pad_sequence(cut, True, value, side))
        assert_same(
            mask, pad_sequence([torch.ones(len(row), dtype=torch.bool) for row in cut], True, 0, side)
        )


@pytest.mark.parametrize(
    ("options", "width"),
    [({"multiple_of": 8}, 8), ({"multiple_of": 3}, 3), ({"multiple_of": 8, "max_length": 5}, 5)],
)
def test_the_width_is_rounded_up_within_max_length(options, width):
    assert_same(T.PadSequence(**options).batched(ROWS), torch.nn.functional.pad(PADDED, (0, width - 3)))


def test_values_that_floats_cannot_hold_and_empty_batches():
    assert T.PadSequence(2**63 - 1).batched([[1], []]).tolist() == [[1], [2**63 - 1]]
    assert T.PadSequence(float("-inf")).batched([[1.0], []]).tolist() == [[1], [float("-inf")]]
    assert T.PadSequence().batched(bt.Ragged(ROWS)[:0]).shape == (0, 0)


def test_the_mask_joins_every_sort_of_batch():
    op, mask, ragged = T.PadSequence(mask="real"), PADDED > 0, bt.Ragged(ROWS)
    assert_same(op.batched(ragged), (PADDED, mask))
    assert_same(first_batch(ragged, op), [PADDED, mask])
    assert_same(first_batch(bt.TensorDataset(ragged), op), [PADDED, mask])
    assert_same(first_batch({"x": ragged}, op), {"x": PADDED, "real": mask})
    assert_same(first_batch(bt.TensorDataset(x=ragged), op).real, mask)
    assert_same(first_batch(bt.TensorDataset(x=ragged), op, framework="numpy").real, mask.numpy())
    nested = bt.TensorDict({"text": {"x": ragged}}, [4])
    assert_same(first_batch(nested, T.PadSequence(mask=("text", "real")))["text", "real"], mask)


def test_steps_before_and_after_the_padding():
    ragged = bt.Ragged(ROWS)
    assert_same(
        first_batch(ragged, [T.Normalize(1, 2), T.PadSequence()]),
        torch.where(PADDED > 0, (PADDED - 1) / 2, 0),
    )
    assert_same(first_batch(ragged, [T.PadSequence(), T.Normalize(1, 2)]), (PADDED - 1) / 2)
    assert first_batch(ragged, T.OneHot(7)).tolist() == [torch.eye(7)[row].tolist() for row in ROWS]
    assert first_batch(ragged, T.RandomHorizontalFlip(1)).tolist() == [row.flip(0).tolist() for row in ROWS]

    def tokenize(texts):
        return [[ord(letter) for letter in text] for text in texts]

    batch = first_batch(bt.TensorDataset(text=["ab", "", "c"]), [tokenize, T.PadSequence(mask="mask")])
    assert_same(batch.text, torch.tensor([[97, 98], [0, 0], [99, 0]]))
    assert_same(batch.mask, batch.text > 0)


@pytest.mark.parametrize("workers", [0, 1])
def test_a_dataset_written_in_python_is_padded_too(workers):
    samples = [{"x": row.tolist(), "y": row, "label": 1} for row in ROWS]
    steps = {"x": T.PadSequence(mask="mask"), "y": T.PadSequence()}
    batch = next(iter(bt.DataLoader(samples, 4, transforms=steps, num_workers=workers)))
    assert_same(
        batch, {"x": PADDED, "y": PADDED, "label": torch.ones(4, dtype=torch.int64), "mask": PADDED > 0}
    )
    assert_same(first_batch(ROWS, T.PadSequence(), num_workers=workers), PADDED)


@pytest.mark.parametrize("make", [bt.TensorDataset, lambda **fields: bt.TensorDict(fields, [4])])
def test_a_loader_rebuilt_from_its_parts_still_pads(make):
    ours = bt.DataLoader(make(x=bt.Ragged(ROWS)), 4, transforms={"x": T.PadSequence(mask="real")})
    rebuilt = torch_data.DataLoader(
        ours.dataset, batch_sampler=ours.batch_sampler, collate_fn=ours.collate_fn
    )
    batch = next(iter(rebuilt))
    assert_same(list(batch if isinstance(batch, tuple) else batch.values()), [PADDED, PADDED > 0])


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: T.PadSequence(side="top"), ValueError, "side"),
        (lambda: T.PadSequence(max_length=0), ValueError, "max_length"),
        (lambda: T.PadSequence(multiple_of=0), ValueError, "multiple_of"),
        (lambda: T.PadSequence(None), TypeError, "value"),
        (lambda: T.PadSequence(mask=True), TypeError, "mask"),
        (lambda: T.PadSequence()(torch.ones(3)), bt.ShapeError, "batched"),
        (
            lambda: first_batch(bt.Ragged(ROWS, dtype="uint8"), T.PadSequence(300)),
            ValueError,
            "PadSequence.*300",
        ),
        (
            lambda: first_batch(bt.TensorDataset(x=bt.Ragged(ROWS)), T.PadSequence(mask="x")),
            ValueError,
            "taken",
        ),
        (
            lambda: first_batch(bt.TensorDataset(x=bt.Ragged(ROWS)), T.PadSequence(mask="a b")),
            ValueError,
            "a b",
        ),
        (lambda: ByLength([1, 2]), ValueError, "batch_size, max_tokens"),
        (lambda: ByLength([1, 2], 0), ValueError, "positive"),
        (lambda: ByLength([1, -2], 2), ValueError, r"lengths\[1\] is -2"),
        (lambda: ByLength([1, 20], max_tokens=10), ValueError, r"lengths\[1\] is 20"),
        (lambda: ByLength([1.5], 2), TypeError, "integers"),
        (
            lambda: list(bt.DataLoader(torch.ones(3), sampler=ByLength([1, 2], 2))),
            bt.ShapeError,
            "2 lengths for 3",
        ),
        (lambda: bt.DataLoader(torch.ones(2), 8, sampler=ByLength([1, 2], 2)), ValueError, "batch_size"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()


LENGTHS = np.random.default_rng(0).integers(8, 513, 3000)


def by_length(lengths=LENGTHS, data=None, seed=3, limits=(None, 4096), **options):
    data = np.arange(len(lengths)) if data is None else data
    return batchtree.DataLoader(data, batch_sampler=ByLength(lengths, *limits), seed=seed, **options)


def listed(batches):
    return [batch.tolist() for batch in batches]


@given(
    st.lists(st.integers(0, 300), max_size=60),
    st.none() | st.integers(1, 9),
    st.none() | st.integers(300, 999),
)
def test_each_row_comes_once_within_the_limits(lengths, batch_size, max_tokens):
    batch_size = batch_size or (None if max_tokens else 4)
    loader = by_length(lengths, limits=(batch_size, max_tokens))
    for _ in range(2):
        batches = listed(loader)
        assert len(batches) == len(loader)
        assert sorted(itertools.chain(*batches)) == list(range(len(lengths)))
        for batch in batches:
            assert 0 < len(batch) <= (batch_size or 60)
            assert len(batch) * max(lengths[row] for row in batch) <= (max_tokens or 10**9)


def test_batches_waste_little_and_change_with_the_epoch():
    loader = by_length()
    first, second = listed(loader), listed(loader)
    padded = sum(len(batch) * LENGTHS[batch].max() for batch in first)
    assert LENGTHS.sum() > 0.96 * padded > 0.85 * 4096 * len(first)
    assert len({frozenset(batch) for batch in first} & {frozenset(batch) for batch in second}) < 5
    assert abs(np.corrcoef([LENGTHS[batch].max() for batch in first], range(len(first)))[0, 1]) < 0.25
    assert sum(len(batch) != 32 for batch in by_length(limits=(32, None))) == 1


def test_the_order_depends_only_on_the_seed():
    expected = listed(by_length())
    assert listed(by_length(num_threads=0)) == listed(by_length(data=list(range(3000)))) == expected
    assert listed(pickle.loads(pickle.dumps(by_length()))) == list(by_length().batch_sampler) == expected
    assert (
        listed(bt.DataLoader(torch.arange(3000), sampler=ByLength(LENGTHS, None, 4096), seed=3)) == expected
    )
    assert listed(by_length(seed=4)) != expected
    assert listed(by_length([5, 1, 5, 2, 5, 1, 5], limits=(2, None))) == [[6], [3, 2], [5, 1], [4, 0]]
    theirs = torch_data.DataLoader(torch.arange(3000), batch_sampler=ByLength(LENGTHS, 32))
    assert torch.cat(list(theirs)).sort().values.tolist() == list(range(3000))


@pytest.mark.parametrize(("uneven", "round_to"), [("pad", np.ceil), ("drop", np.floor), ("exact", float)])
def test_ranks_take_the_batches_in_turn(uneven, round_to):
    whole = listed(by_length())
    assert len(whole) % 3
    loaders = [by_length(shard=(rank, 3), uneven=uneven) for rank in range(3)]
    rows = [len(loader.sampler) for loader in loaders]
    shares = [listed(loader) for loader in loaders]
    assert [len(share) for share in shares] == [len(loader) for loader in loaders]
    assert [sum(map(len, share)) for share in shares] == rows
    dealt = [batch for step in itertools.zip_longest(*shares) for batch in step if batch is not None]
    assert dealt == (whole * 2)[: round(round_to(len(whole) / 3) * 3)]


def test_a_state_resumes_on_any_number_of_ranks():
    whole, loader = listed(by_length()), by_length()
    list(itertools.islice(loader, 7))
    state = loader.state_dict()
    for rank, world in ((0, 1), (1, 2)):
        resumed = by_length(seed=99, shard=(rank, world), uneven="exact")
        resumed.load_state_dict(state)
        assert listed(resumed) == whole[7 + rank :: world]
    with pytest.raises(ValueError, match="by length"):
        by_length(LENGTHS[::-1]).load_state_dict(state)


def test_the_example_learns(capsys):
    runpy.run_path(str(ROOT / "examples/padded_tokens.py"))
    assert float(capsys.readouterr().out.split()[-1]) > 0.9


@pytest.mark.parametrize("make", [torch.tensor, np.array])
@pytest.mark.parametrize("place", [0, 1, 2])
def test_an_empty_row_of_floats_leaves_the_tokens_integers(make, place):
    rows, expected = [[5, 6], [2**24 + 1]], [[5, 6], [2**24 + 1, 0]]
    rows.insert(place, [])
    expected.insert(place, [0, 0])
    arrays = [make(row) for row in rows]
    for data in (bt.Ragged(arrays), arrays):
        [batch] = batchtree.DataLoader(data, 3, transforms={0: T.PadSequence()})
        assert (batch.dtype, batch.tolist()) == (make([1]).dtype, expected)


@pytest.mark.parametrize("dtype", ["uint8", "uint16", "uint64"])
def test_a_negative_value_does_not_wrap_into_unsigned_tokens(dtype):
    rows = bt.Ragged([[1], []], dtype=dtype)
    with pytest.raises(ValueError, match=f"{dtype} cannot hold the value -100"):
        T.PadSequence(-100).batched(rows)
    assert T.Compose([T.ToDtype("int64"), T.PadSequence(-100)]).batched(rows).tolist() == [[1], [-100]]
