"""A step that returns a dict of fields, as a tokenizer does."""

import numpy as np
import pytest
import tokenizers
import torch
import transformers

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T

TEXTS = ["a b", "b", "b a a"]


@pytest.fixture(scope="module")
def tokenizer():
    words = tokenizers.Tokenizer(tokenizers.models.WordLevel({"_": 0, "a": 1, "b": 2}, "_"))
    words.pre_tokenizer = tokenizers.pre_tokenizers.Whitespace()
    return transformers.PreTrainedTokenizerFast(tokenizer_object=words, pad_token="_")


@pytest.mark.parametrize("native", [True, False])
@pytest.mark.parametrize("tensors", ["np", "pt"])
@pytest.mark.parametrize(
    "holder",
    [
        dict,
        btt.TensorDataset,
        lambda text, label: bt.TensorDict({"text": bt.Ragged(text), "label": label}, [3]),
    ],
)
def test_a_tokenizers_fields_take_the_place_of_the_text(tokenizer, holder, tensors, native):
    def tokenize(texts):
        return tokenizer(list(texts), padding=True, return_tensors=tensors)

    data = holder(text=TEXTS, label=np.arange(3))
    (batch,) = btt.DataLoader(data, 3, transforms={"text": tokenize}, native=native)
    fields = batch.text if isinstance(batch, tuple) else batch["text"]
    assert type(fields) is (type(batch) if isinstance(batch, bt.TensorDict) else dict)
    torch.testing.assert_close(dict(fields), dict(tokenizer(TEXTS, padding=True, return_tensors="pt")))


def test_lists_of_tokens_are_ragged_and_a_later_step_gets_the_dict(tokenizer):
    steps = [tokenizer, lambda fields: fields["input_ids"], T.PadSequence()]
    (batch,) = bt.DataLoader(bt.Ragged(TEXTS), 3, transforms={0: steps})
    assert batch.tolist() == [[1, 2, 0], [2, 0, 0], [2, 1, 1]]
    for batch in bt.DataLoader(bt.Ragged(TEXTS), 2, transforms={0: tokenizer}):
        assert type(batch["input_ids"]) is bt.Ragged


def test_a_row_that_fails_later_leaves_the_fields_too():
    def check(row):
        assert row != 1
        return row

    steps = {"x": lambda x: {"twice": 2 * x}, "y": [lambda y: y, T.PerRow(check)]}
    loader = bt.DataLoader({"x": np.arange(3), "y": np.arange(3)}, 3, transforms=steps, on_error="skip")
    with pytest.warns(UserWarning, match="AssertionError"):
        (batch,) = loader
    assert (batch["x"]["twice"].tolist(), batch["y"].tolist()) == ([0, 4], [0, 2])


@pytest.mark.parametrize(
    ("steps", "message"),
    [
        (lambda x: {"short": x[1:]}, r"given 3 rows but returned 'short' of shape \[2\]"),
        (lambda x: {"count": 3}, r"'count' of shape \[\]"),
        (lambda x: {0: x}, "the key 0"),
        ([lambda x: {"x": x}, T.ToDtype("int8")], "the op after it takes one array"),
    ],
)
def test_wrong_fields_are_refused(steps, message):
    with pytest.raises(bt.Error, match=f'field "x": .*{message}'):
        list(bt.DataLoader({"x": np.arange(3)}, 3, transforms={"x": steps}))
