"""`Packed` against plain Python models of joining and of best fit."""

import pickle
import random

import numpy as np
import pyarrow as pa
import pytest
import torch
from pyarrow import parquet

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support.runs import examples


def joined_rows(documents, length):
    """Each row as a list of pieces."""
    rows, room = [], 0
    for document in documents:
        rest = document
        while rest:
            if not room:
                rows.append([])
                room = length
            rows[-1].append(rest[:room])
            rest, room = rest[room:], room - len(rows[-1][-1])
    return rows


def fitted_rows(documents, length):
    bins = []
    for number in sorted(range(len(documents)), key=lambda number: -len(documents[number])):
        if not (size := len(documents[number])):
            continue
        rooms = [length - sum(len(documents[each]) for each in members) for members in bins]
        fitting = [(room, place) for place, room in enumerate(rooms) if room >= size]
        bins[min(fitting)[1]].append(number) if fitting else bins.append([number])
    return [[documents[number] for number in members] for members in sorted(map(sorted, bins))]


def modelled(documents, length, split=True, pad=0):
    def line(parts, fill):
        values = [value for part in parts for value in part]
        return values + [fill] * (length - len(values))

    return [
        {
            "input_ids": line(pieces, pad),
            "position_ids": line([range(len(piece)) for piece in pieces], 0),
            "segment_ids": line([[number] * len(piece) for number, piece in enumerate(pieces, 1)], 0),
        }
        for pieces in (joined_rows if split else fitted_rows)(documents, length)
    ]


def rows_of(batches):
    return [
        dict(zip(batch.keys(), values, strict=True))
        for batch in batches
        for values in zip(*(value.tolist() for value in batch.values()), strict=True)
    ]


def random_documents(rng, count, longest):
    return [[rng.randrange(1, 100) for _ in range(rng.randint(0, longest))] for _ in range(count)]


def ragged(documents, dtype="int64"):
    values = np.array([token for document in documents for token in document], dtype)
    return bt.Ragged.from_offsets(values, np.cumsum([0, *map(len, documents)]))


@pytest.mark.parametrize("seed", range(examples(200)))
def test_rows_are_those_of_the_model(seed):
    rng = random.Random(seed)
    length, split, pad = rng.randint(1, 12), rng.random() < 0.5, rng.choice([0, 7, 255])
    documents = random_documents(rng, rng.randint(0, 25), 3 * length if split else length)
    column = ragged(documents, rng.choice(["uint8", "uint16", "int32", "int64", "float32"]))
    data = bt.Packed({"id": np.arange(len(documents)), "input_ids": column}, length, split, pad)
    expected = modelled(documents, length, split, pad)
    assert [{key: value.tolist() for key, value in row.items()} for row in data] == expected
    for native in (True, False):
        loader = bt.DataLoader(data, rng.randint(1, 5), native=native, num_threads=rng.choice([0, 2]))
        assert rows_of(loader) == expected
        assert all(batch["input_ids"].dtype == column.values.dtype for batch in loader)
    assert rows_of(bt.DataLoader(pickle.loads(pickle.dumps(data)), 4)) == expected


DOCUMENTS = random_documents(random.Random(0), 30, 8)


def sharded(folder):
    with bt.DatasetWriter(folder / "shards", shard_bytes=300) as writer:
        for first in range(0, 30, 5):
            writer.append({"input_ids": ragged(DOCUMENTS[first : first + 5])})
    return bt.open_dataset(folder / "shards")


def saved(folder):
    bt.save({"input_ids": ragged(DOCUMENTS)}, folder / "documents.safetensors")
    return bt.load(folder / "documents.safetensors")


def in_parquet(folder):
    table = pa.table({"text": ["a"] * 30, "input_ids": DOCUMENTS})
    parquet.write_table(table, folder / "documents.parquet", row_group_size=7)
    return bt.load(folder / "documents.parquet")


def in_chunks(folder):
    in_parquet(folder)
    return bt.open_dataset(folder / "documents.parquet")


SOURCES = {
    "chunks": in_chunks,
    "shards": sharded,
    "safetensors": saved,
    "parquet": in_parquet,
    "table": lambda _: pa.table({"input_ids": DOCUMENTS}),
    "lists": lambda _: DOCUMENTS,
    "dict of lists": lambda _: {"input_ids": DOCUMENTS, "text": ["a"] * 30, "label": [0] * 30},
    "bare": lambda _: ragged(DOCUMENTS),
    "named": lambda _: btt.TensorDataset(input_ids=ragged(DOCUMENTS)),
    "subset": lambda _: btt.Subset(ragged(DOCUMENTS[::-1]), range(29, -1, -1)),
    "joined": lambda _: btt.ConcatDataset([ragged(DOCUMENTS[:11]), ragged(DOCUMENTS[11:])]),
    "mixture": lambda _: bt.Mixture([ragged(DOCUMENTS[::2]), ragged(DOCUMENTS[1::2])], [1, 1]),
}


@pytest.mark.parametrize("source", SOURCES)
@pytest.mark.parametrize("split", [True, False])
def test_it_packs_any_native_dataset(source, split, tmp_path):
    data = bt.Packed(SOURCES[source](tmp_path), 8, split)
    for each in (data, pickle.loads(pickle.dumps(data))):
        assert rows_of(btt.DataLoader(each, 4, native=True)) == modelled(DOCUMENTS, 8, split)


@pytest.mark.parametrize("split", [True, False])
def test_blocks_over_chunks_give_each_row_once_among_the_ranks(split, tmp_path):
    data = bt.Packed(in_chunks(tmp_path), 8, split)
    ranks = [bt.DataLoader(data, 2, "blocks", seed=0, shard=(rank, 2), uneven="exact") for rank in range(2)]
    assert "chunks" in ranks[0].state_dict()["order"]
    rows, expected = rows_of(ranks[0]) + rows_of(ranks[1]), modelled(DOCUMENTS, 8, split)
    assert rows != expected
    assert sorted(rows, key=str) == sorted(expected, key=str)


def test_fields_keep_their_kinds_item_shapes_and_pads():
    lengths = [2, 3]
    tokens = bt.Ragged(torch.arange(5).split(lengths))
    frames = bt.Ragged(torch.ones(5, 2).split(lengths))
    tree = bt.TensorDict({"labels": tokens, "audio": {"frames": frames}, "ids": tokens}, [2])
    data = bt.Packed(tree, 4, pad={"labels": -100, ("audio", "frames"): 0.5})
    steps = {"ids": T.ToDtype("int16")}
    for loader, cls in ((bt.DataLoader, bt.TensorDict), (btt.DataLoader, btt.TensorDict)):
        (batch,) = loader(data, 2, transforms=steps)
        assert type(batch) is cls
        assert batch["labels"].tolist() == [[0, 1, 2, 3], [4, -100, -100, -100]]
        assert batch["audio", "frames"][1].tolist() == [[1, 1]] + [[0.5, 0.5]] * 3
        assert (batch["ids"].dtype, batch["position_ids"].dtype) == (torch.int16, torch.int64)
    assert data[-1]["ids"].tolist() == [4, 0, 0, 0]


@pytest.mark.parametrize("native", [True, False])
def test_it_shards_and_resumes_on_other_ranks(native):
    def loader(size, **options):
        return bt.DataLoader(bt.Packed(DOCUMENTS, 4), size, True, seed=1, native=native, **options)

    whole, first = rows_of(loader(4)), loader(4)
    had = rows_of([next(iter(first))])
    ranks = [loader(2, shard=(rank, 2), uneven="exact") for rank in range(2)]
    for rank in ranks:
        rank.load_state_dict(first.state_dict())
    assert sorted(had + rows_of(ranks[0]) + rows_of(ranks[1]), key=str) == sorted(whole, key=str)
    other = bt.DataLoader(bt.Packed(DOCUMENTS[::-1], 4), 4, True, native=native)
    with pytest.raises(bt.ArgumentError, match="different dataset"):
        other.load_state_dict(first.state_dict())


def test_it_follows_torch_memory_that_moves_or_is_written():
    values = torch.arange(4000)
    data = bt.Packed(bt.Ragged.from_offsets(values, torch.arange(0, 4001, 40)), 100)
    batches = iter(bt.DataLoader(data, 1, num_threads=2))
    next(batches)
    values.share_memory_().neg_()
    assert torch.equal(torch.cat([batch["input_ids"][0] for batch in batches]), values[100:])
    assert torch.equal(data[0]["input_ids"], values[:100])


@pytest.mark.parametrize(
    ("data", "options", "message"),
    [
        ([[1], [1, 2, 3, 4, 5]], {"split": False}, "document 1 has 5 tokens, more than a row's 4"),
        ({"a": [[1], [2]], "b": [[1], []]}, {}, 'document 1 has length 1 in field "a" but 0 in field "b"'),
        (np.arange(9), {}, "cut a flat array with Windows"),
        ({"text": ["a", "b"]}, {}, "tokenize"),
        ({"position_ids": [[1]]}, {}, "makes .position_ids. itself"),
        (ragged([[1]], "uint16"), {"pad": -100}, "uint16 cannot hold the pad -100"),
        ([[1]], {"pad": None}, "for pad but got None"),
        ([[1]], {"pad": {"labels": 1}}, '"labels", which is no Ragged field'),
        (range(3), {}, "does not know range"),
    ],
)
def test_what_cannot_be_packed_is_refused_with_the_cause(data, options, message):
    with pytest.raises(bt.Error, match=f"Packed: .*{message}"):
        bt.Packed(data, 4, **options)
