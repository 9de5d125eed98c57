"""Converts between Python's values and the tensors and encodings that stand for them in files."""

from __future__ import annotations

import json
import math
from collections.abc import Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays import ragged
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, boxed, from_objects
from batchtree._dict.keys import key_parts
from batchtree._trees.fields import path_name

MAX_NESTING = 64

# This holds a leaf's key, the name of its encoding, and the JSON of a value that every row has.
Encoded = tuple[Any, str, str]


def is_structured(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.names is not None


def fields_of(array: Any, dict_type: type[_core.TensorDict]) -> Any:
    """The fields of a structured array."""
    fields = {name: np.asarray(array[name]) for name in array.dtype.names}
    return dict_type(
        {name: fields_of(x, dict_type) if is_structured(x) else x for name, x in fields.items()}, array.shape
    )


def lists_strings(value: Any) -> bool:
    return isinstance(value, list) and bool(value) and isinstance(value[0], str | bytes)


def encode(tree: Any, *, only_arrays: bool = False) -> tuple[Any, list[Encoded]]:
    """Gives a copy of `tree` whose leaves can all be tensors, and what some of those stand for."""
    plain = _core.converted_dict(tree, None)
    plain.clear_device_()
    return plain, list(_encode_level(plain, (), only_arrays))


def _encode_level(level: Any, path: tuple[str, ...], only_arrays: bool) -> Iterator[Encoded]:
    formats = _core.formats_of(level)
    for name, leaf in level._raw_items():
        key = (*path, name)
        if is_structured(leaf):
            level[name] = leaf = fields_of(leaf, _core.TensorDict)
        if isinstance(leaf, _core.TensorDict):
            yield from _encode_level(leaf, key, only_arrays)
            continue
        try:
            stored, encoding, value = _encoded_leaf(leaf, only_arrays)
        except Exception as error:
            _core.add_context(error, f"field {path_name(key)}: ")
            raise
        if stored is not leaf:
            level[name] = stored
            if name in formats:
                _core.set_format(level, name, formats[name])
        if encoding:
            yield key, encoding, value


def _encoded_leaf(leaf: Any, only_arrays: bool) -> tuple[Any, str, str]:
    if _core.is_torch_tensor(leaf):
        return (leaf.detach().cpu() if leaf.requires_grad or not leaf.is_cpu else leaf), "", ""
    if only_arrays:
        if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "S" and leaf.ndim == 1:
            return (_core.Ragged(leaf.tolist()) if leaf.size else []), "", ""
        if not isinstance(leaf, NonTensorBase) or isinstance(leaf, NonTensorData):
            return leaf, "", ""
        if lists_strings(rows := leaf.tolist()):
            return _core.Ragged(rows), "", ""
        is_texts = len(leaf.shape) == 1 and bool(rows) and ragged.lists_texts(rows)
        return (ragged.from_texts(rows) if is_texts else leaf), "", ""
    if isinstance(leaf, NonTensorData):
        return _core.Tensor("").expand(leaf.shape), "value", _to_json(leaf.data)
    if isinstance(leaf, NonTensorBase):
        texts = [_to_json(value) for value in leaf._array.flat]
        return _core.Tensor(texts, "string").reshape(leaf.shape), "values", ""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind == "S":
        return _core.from_raw_strings(leaf.ravel().tolist()).reshape(leaf.shape), "bytes", ""
    if isinstance(leaf, np.ndarray) and leaf.dtype.kind in "Mm":
        return leaf.astype(leaf.dtype.newbyteorder("="), copy=False).view(np.int64), leaf.dtype.str[1:], ""
    return leaf, "", ""


def _to_json(value: Any) -> str:
    _check_json(value, 0)
    return json.dumps(value)


def _check_json(value: Any, depth: int) -> None:
    """`json` would also take tuples and keys that are not strings, and give back something else."""
    if depth > MAX_NESTING:
        raise _core.ArgumentError(f"a value may nest at most {MAX_NESTING} deep")
    if isinstance(value, dict) and all(isinstance(key, str) for key in value):
        value = list(value.values())
    if isinstance(value, list):
        for item in value:
            _check_json(item, depth + 1)
    elif value is not None and not isinstance(value, str | int | float):
        what = "a dict whose keys are not strings" if isinstance(value, dict) else type(value).__name__
        raise _core.DTypeError(f"JSON cannot hold {what}, and nothing is pickled")


def decode(document: tuple[Any, ...], path: str, framework: str | None) -> Any:
    """Gives the dict that the engine has read from `path`, with the values that its encodings stand for."""
    tree, _, encoded = document
    for key, encoding, value in encoded:
        try:
            stored: Any = _core.convert(tree.get(key), "batchtree")
            tree[key] = _decoded_leaf(stored, encoding, value, framework)
        except (ValueError, TypeError, RecursionError) as error:
            place = f"cannot load {path!r}: field {path_name(key_parts(key))}"
            raise _core.FileFormatError(f"{place}: {error}") from None
    return tree


def _decoded_leaf(tensor: _core.Tensor, encoding: str, value: str, framework: str | None) -> Any:
    if not encoding:
        return strings_as(tensor, framework)
    if encoding == "value":
        return NonTensorData(json.loads(value), tensor.shape)
    if encoding == "values":
        texts = _core.raw_strings(tensor)
        return from_objects(boxed([json.loads(text) for text in texts]).reshape(tensor.shape))
    if encoding == "bytes":
        texts = _core.raw_strings(tensor)
        width = max(map(len, texts), default=0)
        # NumPy gives each string the room of the longest.
        if width * math.prod(tensor.shape) > _core.max_decompressed_bytes:
            raise _core.FileFormatError("its byte strings would take more memory than the limit")
        return np.array(texts, "S").reshape(tensor.shape)
    return tensor.numpy().view(encoding)


def strings_as(tensor: _core.Tensor, framework: str | None) -> Any:
    """Gives strings as a NumPy array if that is wanted.

    Other frameworks have none, so they get the `Tensor`.
    """
    return tensor.numpy() if framework in (None, "numpy") else tensor
