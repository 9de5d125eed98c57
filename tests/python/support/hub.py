"""Hugging Face's datasets, tokenizers and models, made without a download."""

import datasets
import numpy as np
import torch
import transformers

import batchtree.torch as btt


def tokenizer(**options):
    words = ["[UNK]", "[CLS]", "[SEP]", "[PAD]", "[MASK]"]
    return transformers.BertTokenizer(vocab={word: number for number, word in enumerate(words)}, **options)


def tokens(rows=12):
    """A row's first token is its number and 10."""
    return datasets.Dataset.from_dict({"input_ids": [[10 + row] * (2 + row % 5) for row in range(rows)]})


def tiny_gpt2(vocab_size=300):
    torch.manual_seed(0)
    sizes = {"n_positions": 64, "n_embd": 8, "n_layer": 1, "n_head": 2}
    config = transformers.GPT2Config(vocab_size=vocab_size, bos_token_id=0, eos_token_id=0, **sizes)
    return transformers.GPT2LMHeadModel(config)


def assert_same(ours, theirs):
    """Asserts that two batches agree in containers, the order of keys, dtypes and values."""
    assert type(ours) is type(theirs)
    if hasattr(ours, "keys"):
        assert list(ours.keys()) == list(theirs.keys())
        ours, theirs = list(ours.values()), list(theirs.values())
    if isinstance(ours, list):
        for one, other in zip(ours, theirs, strict=True):
            assert_same(one, other)
    elif isinstance(ours, torch.Tensor | np.ndarray):
        assert (ours.dtype, ours.shape, ours.tolist()) == (theirs.dtype, theirs.shape, theirs.tolist())
    else:
        assert ours == theirs


def _table():
    return datasets.Dataset.from_dict({"input_ids": [[row, 1] for row in range(12)]}).with_format("torch")


def _padded(data, **options):
    collate = transformers.DataCollatorWithPadding(tokenizer())
    return btt.DataLoader(data, 3, collate_fn=collate, **options)


# The fixtures hold states of these datasets, from when Python read them.
STORED_LOADERS = {
    "table": lambda: btt.DataLoader(_table(), 3, shuffle=True),
    "blocks": lambda: btt.DataLoader(_table(), 3, shuffle="blocks"),
    "padded": lambda: _padded(tokens().shuffle(seed=0), shuffle=True, shard=(1, 2), seed=1),
    "subset": lambda: _padded(torch.utils.data.Subset(tokens(), [9, 2, 4, 7, 1, 0, 3]), shuffle=True),
    "arrays": lambda: _padded({"input_ids": torch.arange(24).view(12, 2)}, shuffle=True),
}


def summary(loader):
    return [batch["input_ids"].tolist() for batch in loader]
