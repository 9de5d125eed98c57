"""The collators of Hugging Face's transformers, each as the ops that give the same batch."""

from __future__ import annotations

import functools
import operator
import sys
from collections.abc import Callable
from typing import Any

from batchtree._adapters.originals import Lacking, check_unpatched, is_original
from batchtree._loader.registry import Collator, collators, packing_faults
from batchtree._loader.translation import Collation, Column, Output, Samples
from batchtree._transforms.native import NativeStep, Step

_HOME = "transformers.data.data_collator"
_METHODS = ("__call__", "torch_call", "_remove_columns")
_HELPERS = ("default_data_collator", "torch_default_data_collator", "pad_without_fast_tokenizer_warning")
_MOST_TOKENS = 2**31


class _Batch:
    """The batch that a collator is making: `outputs` is changed as its own dict would be."""

    def __init__(self, samples: Samples) -> None:
        self.columns, self.are_dicts = dict(samples.columns), samples.are_dicts
        self.fields: dict[str, list[Step]] = {name: [] for name in samples.columns}
        self.outputs: dict[str, Output] = {}
        self.container: Callable[[dict[str, Any]], Any] = dict

    def made(self, key: str) -> str:
        """Makes a key for a field that an op adds, which no stored field has."""
        while key in self.fields:
            key += "'"
        return key

    def tokens(self, name: str) -> Column:
        if name not in self.columns:
            raise Lacking(f"there is no column {name!r}")
        column = self.columns[name]
        if "int" not in column.dtype or "int" not in column.stored or len(column.shape or "1") != 1:
            raise Lacking(f"column {name!r} does not hold lists of integers")
        if column.shape == ():
            raise Lacking(f"column {name!r} holds numbers rather than lists")
        return column

    def stack(self, name: str, dtype: str, key: str | None = None) -> None:
        column = self.columns[name]
        if column.stored == "text":
            raise Lacking(f"column {name!r} holds text")
        if column.shape is None:
            raise Lacking(f"the rows of column {name!r} differ in length, and it does not pad them")
        self.fields[name] = column.cast_to(dtype)
        self.outputs[key or name] = Output(name)

    def pad(self, name: str, **arguments: Any) -> None:
        width, multiple = arguments["min_length"], arguments["multiple_of"]
        if width and self.tokens(name).longest > -(-width // multiple) * multiple:
            raise Lacking(f"a row of column {name!r} is longer than max_length")
        self.fields[name] = [NativeStep("PadTokens", arguments)]
        self.outputs[name] = Output(name)


def _integer(value: Any, name: str, least: int = -_MOST_TOKENS) -> int:
    if type(value) is not int or not least <= value <= _MOST_TOKENS:
        raise Lacking(f"{name} is {value!r:.40}")
    return value


def _inferred(column: Column) -> str:
    """The dtype that `torch.tensor` gives to Python's numbers."""
    return (
        column.dtype if column.dtype in ("bool", "text") else "int64" if "int" in column.dtype else "float32"
    )


def _default(batch: _Batch, collator: Any) -> None:
    for name, rank in (("label", 0), ("label_ids", 1)):
        if (column := batch.columns.get(name)) is None:
            continue
        # The collator goes by the Python type of a row's label.
        if column.form == "array" or column.dtype == "bool" or len(column.shape or ()) != rank:
            raise Lacking(f"it may convert column {name!r} in ways that we lack")
        batch.stack(name, column.dtype if rank and column.form == "torch" else _inferred(column), "labels")
        break
    for name, column in batch.columns.items():
        if name not in ("label", "label_ids") and column.stored != "text":
            batch.stack(name, _inferred(column) if column.form == "python" else column.dtype)


def _pad_arguments(collator: Any, length: Any) -> dict[str, Any]:
    multiple, side = collator.pad_to_multiple_of, collator.tokenizer.padding_side
    if side not in ("left", "right"):
        raise Lacking(f"padding_side is {side!r:.40}")
    return {
        "min_length": 0 if length is None else _integer(length, "max_length", 1),
        "multiple_of": 1 if multiple is None else _integer(multiple, "pad_to_multiple_of", 1),
        "side": side,
    }


def _padded(batch: _Batch, collator: Any, *, labels: str | None = None) -> None:
    """Does what the tokenizer's `pad` does.

    With `labels`, the tokens' op also adds a field under that key.
    """
    tokenizer, module = collator.tokenizer, sys.modules.get("transformers.tokenization_utils_base")
    base: Any = getattr(module, "PreTrainedTokenizerBase", ())
    for name in ("pad", "_pad", "_get_padding_truncation_strategies"):
        is_usual = isinstance(tokenizer, base) and getattr(type(tokenizer), name) is getattr(base, name)
        if not is_usual or name in vars(tokenizer):
            raise Lacking(f"{type(tokenizer).__name__} pads in its own way")
        check_unpatched(base, [name], ("transformers",))
    padding, length = getattr(collator, "padding", True), None
    if padding == "max_length":
        length = tokenizer.model_max_length if collator.max_length is None else collator.max_length
    elif padding is not True and padding != "longest":
        raise Lacking(f"padding is {padding!r:.40}")
    if tokenizer.pad_token is None:
        raise Lacking("the tokenizer has no pad_token")
    if len({column.form for column in batch.columns.values()}) > 1:
        raise Lacking("only some columns have a format")

    arguments, main = _pad_arguments(collator, length), tokenizer.model_input_names[0]
    values = {"token_type_ids": _integer(tokenizer.pad_token_type_id, "pad_token_type_id")}
    values |= {"special_tokens_mask": 1, main: _integer(tokenizer.pad_token_id, "pad_token_id", 0)}
    if "attention_mask" in tokenizer.model_input_names:
        values["attention_mask"] = 0
    mask = batch.made("attention_mask") if "attention_mask" in values.keys() - batch.columns.keys() else None
    lengths = batch.tokens(main).lengths
    for name, column in batch.columns.items():
        if name in values:
            # The tokenizer pads each of these columns by as much as the tokens need.
            if batch.tokens(name).lengths != lengths:
                raise Lacking(f"the rows of columns {main!r} and {name!r} differ in length")
            added = {"mask": mask, "labels": labels} if name == main else {}
            batch.pad(name, value=values[name], **arguments, **added)
        elif name == "attention_mask":
            raise Lacking("the tokenizer does not list attention_mask among its inputs")
        elif column.form in ("numpy", "array") and column.shape == () and column.dtype != _inferred(column):
            raise Lacking(f"it may keep column {name!r} as {column.dtype}")
        else:
            batch.stack(name, _inferred(column))
    if mask is not None:
        batch.outputs["attention_mask"] = Output(mask)
    batch.container = getattr(module, "BatchEncoding")  # noqa: B009


def _with_padding(batch: _Batch, collator: Any) -> None:
    _padded(batch, collator)
    for name in ("label", "label_ids"):
        if name in batch.outputs:
            batch.outputs["labels"] = batch.outputs.pop(name)


def _language_modeling(batch: _Batch, collator: Any) -> None:
    if collator.mlm:
        raise Lacking("it masks tokens at random")
    labels = batch.made("labels")
    _padded(batch, collator, labels=labels)
    if collator.tokenizer.model_input_names[0] != "input_ids":
        raise Lacking("the tokenizer's first input is not input_ids")
    for name in ("special_tokens_mask", "offset_mapping"):
        batch.outputs.pop(name, None)
    batch.outputs["labels"] = Output(labels)


def _seq2seq(batch: _Batch, collator: Any) -> None:
    name = "label" if "label" in batch.columns else "labels"
    if name not in batch.columns:
        _padded(batch, collator)
        batch.outputs["labels"] = Output(None)
        return
    if hasattr(collator.model, "prepare_decoder_input_ids_from_labels"):
        raise Lacking("its model makes the decoder's inputs")
    column = batch.tokens(name)
    del batch.columns[name]
    _padded(batch, collator)
    batch.columns[name] = column
    arguments = _pad_arguments(collator, collator.max_length if collator.padding == "max_length" else None)
    batch.pad(name, value=_integer(collator.label_pad_token_id, "label_pad_token_id"), **arguments)
    if name == "label":
        batch.outputs["labels"] = batch.outputs.pop(name)


def _longest_between(bounds: Any) -> int:
    edges = bounds.tolist()
    return int(max(map(operator.sub, edges[1:], edges)))


def _flattening(batch: _Batch, collator: Any) -> None:
    arguments = {
        "separator": _integer(collator.separator_id, "separator_id"),
        "first_position": _integer(getattr(collator, "position_ids_start", 0), "position_ids_start"),
    }
    lengths, added = batch.tokens("input_ids").lengths, {}
    batch.outputs["input_ids"] = Output("input_ids")
    if "labels" in batch.columns:
        if batch.tokens("labels").lengths != lengths:
            raise Lacking("the rows of columns 'input_ids' and 'labels' differ in length")
        batch.fields["labels"] = [NativeStep("JoinTokens", arguments | {"is_labels": True})]
        batch.outputs["labels"] = Output("labels")
    for is_wanted, argument, key in (
        ("labels" not in batch.columns, "labels", "labels"),
        (collator.return_position_ids, "positions", "position_ids"),
        (collator.return_seq_idx, "rows", "seq_idx"),
        (collator.return_flash_attn_kwargs, "bounds", "cu_seq_lens_q"),
    ):
        if is_wanted:
            added[argument] = batch.made(key)
            batch.outputs[key] = Output(added[argument])
    if "bounds" in added:
        batch.outputs["cu_seq_lens_k"] = Output(added["bounds"])
        batch.outputs["max_length_q"] = batch.outputs["max_length_k"] = Output(
            added["bounds"], _longest_between
        )
    batch.fields["input_ids"] = [NativeStep("JoinTokens", {**arguments, **added, "is_labels": False})]


def _removing_columns(batch: _Batch, collator: Any) -> None:
    """`Trainer` wraps its collator in this one, unless the dataset is a `datasets.Dataset`."""
    if batch.are_dicts:
        batch.columns = {
            name: each for name, each in batch.columns.items() if name in collator.signature_columns
        }
    _fill(batch, collator.data_collator)


TABLE: dict[str, Callable[[_Batch, Any], None]] = {
    f"{_HOME}.default_data_collator": _default,
    f"{_HOME}.DefaultDataCollator": _default,
    f"{_HOME}.DataCollatorWithPadding": _with_padding,
    f"{_HOME}.DataCollatorForLanguageModeling": _language_modeling,
    f"{_HOME}.DataCollatorForSeq2Seq": _seq2seq,
    f"{_HOME}.DataCollatorWithFlattening": _flattening,
    "transformers.trainer_utils.RemoveColumnsCollator": _removing_columns,
}


def _owner(collator: Any) -> Any:
    """Gives the collator itself if it is a function, and otherwise its class."""
    return collator if hasattr(collator, "__qualname__") else type(collator)


def _entry(collator: Any) -> Callable[[_Batch, Any], None] | None:
    owner = _owner(collator)
    entry = TABLE.get(f"{getattr(owner, '__module__', '')}.{owner.__qualname__}")
    return entry if entry is not None and is_original(owner) and not isinstance(collator, type) else None


def _fill(batch: _Batch, collator: Any) -> None:
    if (entry := _entry(collator)) is None:
        raise Lacking(f"there is no op for {_owner(collator).__qualname__}")
    check_unpatched(sys.modules[_HOME], _HELPERS, ("transformers",))
    if isinstance(_owner(collator), type):
        check_unpatched(type(collator), _METHODS, ("transformers",))
        if replaced := set(_METHODS) & set(vars(collator)):
            raise Lacking(f"it has been given its own {replaced.pop()}")
    if (kind := getattr(collator, "return_tensors", "pt")) != "pt":
        raise Lacking(f"return_tensors is {kind!r:.40}")
    entry(batch, collator)


def _collation(collator: Any, samples: Samples) -> Collation | str:
    batch, torch = _Batch(samples), sys.modules.get("torch")
    try:
        if torch is not None and torch.get_default_dtype() != torch.float32:
            raise Lacking("torch's default dtype is not float32")
        _fill(batch, collator)
    except Lacking as cause:
        return f"in {_owner(collator).__qualname__}, {cause}"
    return Collation(batch.fields, batch.outputs, batch.container, "torch")


def _find(collate: Any) -> Collator | None:
    return None if _entry(collate) is None else functools.partial(_collation, collate)


def _packing_fault(collate: Any, keys: list[Any]) -> str | None:
    """A model that gets an attention_mask does not look for documents in position_ids."""
    while _entry(collate) is _removing_columns:
        keys, collate = [key for key in keys if key in collate.signature_columns], collate.data_collator
    owner = _owner(collate)
    bases = [each for each in getattr(owner, "__mro__", [owner]) if getattr(each, "__module__", "") == _HOME]
    if not bases:
        return None
    if any(each.__name__ == "DataCollatorWithFlattening" for each in bases):
        return f"{owner.__name__} takes each row for one document"
    if "attention_mask" in getattr(getattr(collate, "tokenizer", None), "model_input_names", ()):
        return f"{owner.__name__} gives an attention_mask and knows nothing of the padding"
    return "the rows have an attention_mask" if "attention_mask" in keys else None


packing_faults.append(_packing_fault)
collators.append(_find)
