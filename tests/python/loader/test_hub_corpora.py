"""A `datasets.Dataset` in a loader's state, and as the documents of `Packed`."""

import datasets
import pytest
import torch
import transformers

import batchtree.torch as bt
from support import hub

table = datasets.Dataset.from_dict

CHOICES = {
    "shuffle": lambda data, seed: data.shuffle(seed=seed),
    "split": lambda data, seed: data.train_test_split(0.2, seed=seed)["train"],
    "slice": lambda data, seed: data.select(range(seed, seed + 6)),
    "flattened": lambda data, seed: data.shuffle(seed=seed).flatten_indices(),
    "joined": lambda data, seed: bt.ConcatDataset([data, data.shuffle(seed=seed)]),
    "subset": lambda data, seed: bt.Subset(data.shuffle(seed=seed), range(6)),
    "mixed": lambda data, seed: bt.Mixture([data, data.shuffle(seed=seed)], [1, 1]),
}


@pytest.mark.parametrize("name", CHOICES)
def test_a_state_is_refused_by_another_choice_of_rows(name):
    def loader(seed, **options):
        return bt.DataLoader(CHOICES[name](table({"x": range(10)}), seed), 2, **options)

    first = loader(0)
    next(iter(first))
    state = first.state_dict()
    loader(0, native=False).load_state_dict(state)
    loader(0).load_state_dict({key: value for key, value in state.items() if key != "subset"})
    with pytest.raises(bt.ArgumentError, match="different dataset"):
        loader(1).load_state_dict(state)


EVEN = {"input_ids": [[1, 2], [3, 4]]}
DOCUMENTS = {
    "even": lambda: table(EVEN),
    "uneven": lambda: table({"input_ids": [[1, 2, 3], [4]]}).with_format("torch"),
    "others": lambda: table(EVEN | {"url": ["a", None], "tags": [["a"], []], "meta": [{"a": 1}] * 2}),
    "chosen": lambda: table(EVEN | {"spans": [[1], [2, 3]]}).with_format("numpy", ["input_ids"]),
    "subset": lambda: bt.Subset(table(EVEN).select([1, 0]), [1, 0]),
    "joined": lambda: bt.ConcatDataset([table({"input_ids": [[1]]}), table({"input_ids": [[2, 3], [4]]})]),
}


@pytest.mark.parametrize("name", DOCUMENTS)
def test_packed_rows_do_not_depend_on_accidents_of_the_data(name):
    data = bt.Packed(DOCUMENTS[name](), 5)
    for native in (True, False):
        for collate in (None, transformers.default_data_collator):
            (batch,) = bt.DataLoader(data, native=native, collate_fn=collate)
            assert (type(batch), list(batch)) == (dict, ["input_ids", "position_ids", "segment_ids"])
            assert batch["input_ids"].tolist() == [[1, 2, 3, 4, 0]]
            assert batch["input_ids"].dtype == torch.int64


def test_tokens_may_have_several_values():
    data = table(EVEN | {"spans": [[[0, 1], [1, 2]], [[2, 3], [3, 4]]]})
    (batch,) = bt.DataLoader(bt.Packed(data, 4), native=True)
    assert batch["spans"].tolist() == [[[0, 1], [1, 2], [2, 3], [3, 4]]]


def test_what_would_be_lost_in_packing_is_refused():
    with pytest.raises(bt.Error, match=r"length 2 in field .input_ids. but 1"):
        bt.Packed(table(EVEN | {"tags": [[1], [2, 3]]}), 4)
    with pytest.raises(bt.Error, match=r"Packed: .*with_transform; apply it once with map"):
        bt.Packed(table(EVEN).with_transform(dict), 4)


@pytest.mark.parametrize("native", [True, False])
def test_a_collator_that_hides_the_documents_gets_a_warning(native):
    causal = transformers.DataCollatorForLanguageModeling(hub.tokenizer(), mlm=False)
    for columns, collate in (
        (EVEN, causal),
        (EVEN, transformers.DataCollatorWithFlattening()),
        (EVEN | {"attention_mask": [[1, 1]] * 2}, transformers.default_data_collator),
    ):
        data = bt.Mixture([bt.Packed(table(columns), 5)], [1])
        with pytest.warns(UserWarning, match="attend to each other"):
            list(bt.DataLoader(data, collate_fn=collate, native=native))
