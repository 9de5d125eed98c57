"""Hugging Face's datasets and collators give natively what their own code gives."""

import gc
import json
import pickle
import random
import weakref
from unittest import mock

import datasets
import numpy as np
import pyarrow as pa
import pytest
import torch
import transformers
from datasets import Array2D, ClassLabel, Dataset, Features, LargeList, List, Value
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import FIXTURES, hub, run_python
from support.hub import assert_same
from support.runs import examples

ROWS = 9
INTEGERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32"]
NUMBERS = [*INTEGERS, "float16", "float32", "float64", "bool"]


def numbers(draw, dtype, *shape):
    values = np.random.default_rng(draw.getrandbits(32)).random(shape) * 6
    return (values > 3 if dtype == "bool" else values.astype(dtype)).tolist()


def any_column(draw, *, is_flat=False):
    dtype = draw.choice(NUMBERS)
    kinds = [
        (Value(dtype), numbers(draw, dtype, ROWS)),
        (Value(dtype), numbers(draw, dtype, ROWS)),
        (ClassLabel(num_classes=6), numbers(draw, "int64", ROWS)),
        (List(Value(dtype), length=draw.choice([-1, 3])), numbers(draw, dtype, ROWS, 3)),
        (LargeList(List(Value(dtype))), numbers(draw, dtype, ROWS, 2, 3)),
        (Array2D((2, 3), dtype), numbers(draw, dtype, ROWS, 2, 3)),
        (Value(draw.choice(["string", "large_string"])), draw.choices(["", "é", "a b", "z\0"], k=ROWS)),
    ]
    return draw.choice(kinds[:4] if is_flat else kinds)


def token_column(draw, lengths):
    dtype = draw.choice(INTEGERS)
    return draw.choice([List, LargeList])(Value(dtype)), [numbers(draw, dtype, length) for length in lengths]


def any_dataset(draw, columns):
    """With these columns in any order, in chunks, with any indices and format."""
    names = draw.sample(list(columns), len(columns))
    features = Features({name: columns[name][0] for name in names})
    data = Dataset.from_dict({name: columns[name][1] for name in names}, features)
    if draw.random() < 0.6:
        cut = draw.randrange(1, ROWS)
        data = datasets.concatenate_datasets([data.select(range(cut, ROWS)), data.select(range(cut))])
    for _ in range(draw.randrange(3)):
        data = draw.choice(
            [
                lambda data: data.shuffle(seed=draw.randrange(9)),
                lambda data: data.select(draw.choices(range(len(data)), k=8)),
                lambda data: data.select(range(len(data) > 5, len(data))),
                lambda data: data.train_test_split(1, seed=draw.randrange(9))["train"],
            ]
        )(data)
    form, options = draw.choice([None, "torch", "torch", "numpy"]), {}
    if form and draw.random() < 0.15:
        dtype = draw.choice(["float16", "float32", "float64", "int32"])
        options["dtype"] = getattr(torch if form == "torch" else np, dtype)
    if draw.random() < 0.25:
        chosen = [name for name in names if name == "input_ids" or draw.random() < 0.7] or names
        options |= {"columns": chosen[::-1], "output_all_columns": draw.random() < 0.3}
    data = data.with_format(form, **options)
    return draw.choice(
        [data, data, data, torch_data.Subset(data, [2, 0, 1, 2]), torch_data.ConcatDataset([data] * 2)]
    )


def any_collation(draw):
    kind = draw.choice(["default", "padding", "language", "seq2seq", "flattening"])
    is_even = draw.random() < (0.9 if kind == "default" else 0.2)
    lengths = [4] * ROWS if is_even else [draw.randrange(kind == "flattening", 7) for _ in range(ROWS)]
    columns = {"input_ids": token_column(draw, lengths)}
    for name in ("attention_mask", "token_type_ids", "special_tokens_mask"):
        if draw.random() < 0.4:
            columns[name] = token_column(draw, lengths if draw.random() < 0.95 else lengths[::-1])
    for name in ("label", "labels", "label_ids", "other"):
        if draw.random() < 0.3:
            columns[name] = any_column(draw, is_flat=name != "other")
            if kind in ("seq2seq", "flattening") and name in ("label", "labels"):
                columns[name] = token_column(draw, lengths[:: -1 if kind == "seq2seq" else 1])
    tokenizer = hub.tokenizer(padding_side=draw.choice(["left", "right"]), model_max_length=11)
    if draw.random() < 0.2:
        tokenizer.model_input_names = ["input_ids"]
    multiple = {"pad_to_multiple_of": draw.choice([None, 4])}
    padding = draw.choice(
        [
            {},
            {"padding": "longest"},
            {"padding": "max_length"},
            {"padding": "max_length", "max_length": draw.choice([5, 6, 9])},
        ]
    )
    flags = ("return_position_ids", "return_flash_attn_kwargs", "return_seq_idx")
    collate = {
        "default": draw.choice([transformers.default_data_collator, transformers.DefaultDataCollator()]),
        "padding": transformers.DataCollatorWithPadding(tokenizer, **padding, **multiple),
        "language": transformers.DataCollatorForLanguageModeling(tokenizer, mlm=False, **multiple),
        "seq2seq": transformers.DataCollatorForSeq2Seq(
            tokenizer, label_pad_token_id=draw.choice([-100, 2]), **padding, **multiple
        ),
        "flattening": transformers.DataCollatorWithFlattening(
            separator_id=draw.choice([-100, 1]),
            position_ids_start=draw.choice([0, 2]),
            **{flag: draw.random() < 0.5 for flag in flags},
        ),
    }[kind]
    return columns, collate


def is_native(loader):
    return not isinstance(loader._source(), str)


@pytest.mark.filterwarnings("ignore")
@pytest.mark.parametrize("has_collator", [False, True])
def test_native_batches_are_those_of_python(has_collator):
    count, compared = examples(400 if has_collator else 200), 0
    for seed in range(count):
        draw = random.Random(seed)
        columns, collate = any_collation(draw)
        if not has_collator:
            columns, collate = {name: any_column(draw) for name in "abc"[: draw.randint(1, 3)]}, None
        data, loader_type = any_dataset(draw, columns), draw.choice([bt.DataLoader, btt.DataLoader])
        options = {"batch_size": draw.randint(1, 5), "shuffle": True, "seed": seed, "collate_fn": collate}
        if is_native(ours := loader_type(data, **options)):
            compared += 1
            try:
                assert_same(list(ours), list(loader_type(data, **options, native=False)))
            except Exception as error:
                error.add_note(f"seed {seed}: {ours._source().translation}")
                raise
    assert compared > count / 2


def test_a_mapped_dataset_is_read_where_it_lies_and_as_torch_reads_it(tmp_path):
    hub.tokens(3000).map(lambda row: {"label": row["input_ids"][0] % 2}).save_to_disk(tmp_path)
    data = datasets.load_from_disk(tmp_path).select(range(2990, 10, -40))
    collate, allocated = transformers.DataCollatorWithPadding(hub.tokenizer()), pa.total_allocated_bytes()
    ours = btt.DataLoader(data, 16, collate_fn=collate, native=True)
    assert pa.total_allocated_bytes() - allocated < 3000
    assert "PadTokens" in ours.explain()
    theirs = list(torch_data.DataLoader(data, 16, collate_fn=collate))
    assert_same(list(ours), theirs)
    assert_same(list(pickle.loads(pickle.dumps(ours))), theirs)


def test_changes_between_passes_are_seen_and_a_dropped_dataset_is_freed():
    data = Dataset.from_dict({"a": [1.5, 2.5], "b": [1, 2]})
    loader = btt.DataLoader(data, 2)
    for change in (lambda: None, lambda: data.set_format("torch", ["a"]), lambda: data.set_transform(dict)):
        change()
        assert_same(list(loader), list(torch_data.DataLoader(data, 2)))
    alive = weakref.ref(data)
    loader = data = None
    gc.collect()
    assert alive() is None


def test_flattening_leaves_out_empty_rows():
    data = Dataset.from_dict({"input_ids": [[], [1, 2], [3], [], []]})
    collate = transformers.DataCollatorWithFlattening(return_seq_idx=True, return_flash_attn_kwargs=True)
    batches = iter(btt.DataLoader(data, 4, collate_fn=collate, native=True))
    assert_same(next(batches), collate(data.to_list()[:4]))
    with pytest.raises(ValueError, match="every row of the batch is empty"):
        next(batches)


@pytest.mark.parametrize("wrap", [dict, lambda arrays: btt.TensorDict(arrays, [6])])
@pytest.mark.parametrize("convert", [np.asarray, torch.from_numpy])
def test_collators_run_natively_over_our_own_arrays(wrap, convert):
    arrays = {"input_ids": np.arange(24, dtype="int32").reshape(6, 4), "weight": np.ones(6, "float32")}
    data = wrap({name: convert(array) for name, array in arrays.items()})
    language = transformers.DataCollatorForLanguageModeling(hub.tokenizer(), mlm=False, pad_to_multiple_of=8)
    for collate in (
        transformers.default_data_collator,
        transformers.DataCollatorWithFlattening(),
        language,
        transformers.trainer_utils.RemoveColumnsCollator(language, ["input_ids"]),
    ):
        ours = btt.DataLoader(data, 3, collate_fn=collate, native=True)
        assert_same(
            list(ours), [collate([ours.dataset[first + row] for row in range(3)]) for first in (0, 3)]
        )


@pytest.mark.filterwarnings("ignore:Packed.*attend to each other")
def test_mixtures_and_packed_rows_of_datasets_are_collated_natively():
    pad = transformers.DataCollatorForLanguageModeling(hub.tokenizer(), mlm=False)
    even = Dataset.from_dict({"input_ids": [[5, 6, 7]] * 4})
    for data in (
        bt.Mixture([hub.tokens(), hub.tokens(7)], [1, 2]),
        bt.Packed(hub.tokens(), 8),
        bt.Packed(even, 8),
    ):
        ours, python = (btt.DataLoader(data, 3, collate_fn=pad, native=native) for native in (True, False))
        assert_same(list(ours), list(python))


def test_the_loaders_own_steps_follow_the_collation():
    data, collate = (
        hub.tokens().add_column("label", [0, 1] * 6),
        transformers.DataCollatorWithPadding(hub.tokenizer()),
    )
    for options in (
        {"transforms": {"input_ids": T.PadSequence(-1, mask="mask"), 1: T.OneHot(2)}},
        {"collate_fn": collate, "transforms": {"labels": T.OneHot(2), 0: T.Clip(0, 12)}},
        {"collate_fn": collate, "batch_transform": lambda batch: batch.attention_mask, "framework": "numpy"},
    ):
        ours, python = (btt.DataLoader(data, 5, native=native, **options) for native in (True, False))
        assert_same(list(ours), list(python))
    assert "made by" in btt.DataLoader(data, collate_fn=collate, transforms={"attention_mask": abs}).explain()


class Reversed(Dataset):
    def __getitems__(self, rows):
        return super().__getitems__(rows[::-1])


class OwnPadding(transformers.DataCollatorWithPadding):
    pass


class OwnTokenizer(transformers.BertTokenizer):
    def _pad(self, *arguments, **options):
        return super()._pad(*arguments, **options)


class Seq2SeqModel:
    def prepare_decoder_input_ids_from_labels(self, labels):
        return labels + 1


def table(**columns):
    return Dataset.from_dict(columns).with_format("torch")


CAUSES = {
    "set_transform": lambda: (table(a=[1]).with_transform(dict), None),
    "'a' has nulls": lambda: (table(a=[[1.5, None]]), None),
    "'a' has the feature dict": lambda: (table(a=[{"b": 1}]), None),
    "'a' has the feature Image": lambda: (
        table(a=[np.zeros((2, 2), "uint8")]).cast_column("a", datasets.Image()),
        None,
    ),
    "'a' holds binary": lambda: (table(a=[b"x"]), None),
    "'a' differ in length": lambda: (table(a=[[1], [1, 2]]), None),
    "transposes": lambda: (table(a=[[1, 2]]).with_format(None), None),
    "argument requires_grad": lambda: (table(a=[1.5]).with_format("torch", requires_grad=True), None),
    "overrides __getitems__": lambda: (Reversed(pa.table({"a": [1]})), None),
    "has a collate_fn": lambda: (hub.tokens(), OwnPadding(hub.tokenizer())),
    "OwnTokenizer pads": lambda: (hub.tokens(), transformers.DataCollatorWithPadding(OwnTokenizer())),
    "masks tokens": lambda: (hub.tokens(), transformers.DataCollatorForLanguageModeling(hub.tokenizer())),
    "return_tensors": lambda: (table(a=[1]), transformers.DefaultDataCollator("np")),
    "decoder's inputs": lambda: (
        table(input_ids=[[1]], labels=[[1]]),
        transformers.DataCollatorForSeq2Seq(hub.tokenizer(), Seq2SeqModel()),
    ),
}


@pytest.mark.parametrize("cause", CAUSES)
def test_what_we_cannot_match_stays_in_python_and_says_why(cause):
    data, collate = CAUSES[cause]()
    assert cause in btt.DataLoader(data, collate_fn=collate).explain()
    with pytest.raises(bt.ArgumentError, match=cause):
        btt.DataLoader(data, collate_fn=collate, native=True)


def test_a_patched_collator_runs_its_patch():
    loader = btt.DataLoader(
        hub.tokens(), 12, collate_fn=transformers.DataCollatorWithPadding(hub.tokenizer())
    )
    with mock.patch.object(transformers.DataCollatorWithPadding, "__call__", lambda _, rows: len(rows)):
        assert list(loader) == [12]


@pytest.mark.parametrize("name", hub.STORED_LOADERS)
def test_a_state_from_when_python_read_the_dataset_resumes(name):
    stored = json.loads((FIXTURES / "hub-states-1.json").read_text())[name]
    loader = hub.STORED_LOADERS[name]()
    loader.load_state_dict(stored["state"])
    assert is_native(loader)
    assert [hub.summary(loader) for _ in range(2)] == stored["resumed"]


def test_from_table_takes_a_datasets_rows_and_columns():
    data = hub.tokens().add_column("a", range(12)).add_column("b", range(12)).select([7, 2])
    columns = bt.from_table(data.with_format("torch", ["input_ids", "a"]))
    assert {key: value.tolist() for key, value in columns.items()} == data.remove_columns("b").to_dict()
    with pytest.raises(bt.ArgumentError, match="transform would be lost"):
        bt.from_table(data.with_transform(dict))


def test_neither_library_is_imported():
    code = "import sys, batchtree as bt; list(bt.DataLoader([1], collate_fn=len)); list(bt.DataLoader([1]))"
    assert run_python("-c", f"{code}; print({{'datasets', 'transformers'}} & set(sys.modules))") == "set()"
