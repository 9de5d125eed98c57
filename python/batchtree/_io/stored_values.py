"""What the writers take, as a dict."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorData
from batchtree._base import records
from batchtree._datasets.tensor_dataset import TensorDataset
from batchtree._dict import TensorDict
from batchtree._dict.encoding import MAX_NESTING, fields_of, is_structured, lists_strings


def is_lone_array(value: Any) -> bool:
    return isinstance(value, _core.Ragged) or (_core.is_array(value) and not is_structured(value))


def _with_ragged_strings(value: Any, depth: int = 0) -> Any:
    if isinstance(value, Mapping) and not isinstance(value, _core.TensorDict) and depth <= MAX_NESTING:
        return {key: _with_ragged_strings(inner, depth + 1) for key, inner in value.items()}
    return _core.Ragged(value) if lists_strings(value) else value


def as_tree(source: Any, operation: str, *, lists_are_rows: bool = False) -> Any:
    """The dict of anything that holds arrays by name or by position.

    lists_are_rows: A list of strings is one for each row, as in a loader's batch, and not a single value.
    """
    if (tree := records.either_as_dict(source)) is not None:
        return tree
    if is_structured(source):
        return fields_of(source, TensorDict)
    if isinstance(source, TensorDataset):
        return source._as_dict()
    if (tree := records.from_foreign(source)) is not None:
        return tree
    if isinstance(source, list | tuple) and (
        hasattr(source, "_fields") or all(is_lone_array(each) or lists_strings(each) for each in source)
    ):
        source = dict(zip(getattr(source, "_fields", map(str, range(len(source)))), source, strict=True))
    if not isinstance(source, Mapping):
        raise _core.DTypeError(f"{operation}: expected arrays by name but got {type(source).__name__}")
    tree = TensorDict(_with_ragged_strings(source) if lists_are_rows else source, [])
    if len(sizes := _first_sizes(tree)) == 1:
        tree.batch_size = sizes.pop()
    return tree


def _first_sizes(tree: Any) -> set[tuple[int, ...]]:
    sizes = set()
    for _, value in tree._raw_items():
        if isinstance(value, _core.TensorDict):
            sizes |= _first_sizes(value)
        elif not isinstance(value, NonTensorData):
            sizes.add(tuple(value.shape[:1]))
    return sizes
