"""Wrappers of those functions of tensordict's that would mishandle our dicts."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Callable
from typing import Any

from batchtree._adapters.tensordict import conversion
from batchtree._adapters.tensordict.conversion import their_entry, their_non_tensor, to_tensordict
from batchtree._adapters.tensordict.mirror import mirror_of
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base import records
from batchtree._dict import TensorDict

_package: Any = sys.modules["tensordict"]
_vmap: Any = importlib.import_module("torch._functorch.vmap")


def _converting_ours(convert: Callable[..., Any]) -> Callable[..., Any]:
    """tensordict would take a value of ours that it does not know for an opaque object."""

    def _convert_to_tensor(self: Any, array: Any) -> Any:
        if isinstance(array, NonTensorBase):
            return self._validate_value(their_non_tensor(array), check_shape=not array.shape)
        return to_tensordict(array) if isinstance(array, TensorDict) else convert(self, array)

    return _convert_to_tensor


def _mirroring_ours(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """Mirrors the other dict, since the method knows only tensordict's own `NonTensorData`."""

    def method(self: Any, other: Any, *arguments: Any, **options: Any) -> Any:
        return theirs(
            self, mirror_of(other) if isinstance(other, conversion.accepted) else other, *arguments, **options
        )

    return method


def _writing_ours(set_at: Callable[..., Any]) -> Callable[..., Any]:
    """Assignment to rows would put a whole batch of our values in each row."""

    def method(self: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
        return set_at(self, key, their_entry(value), *arguments, **options)

    return method


def _counting_ours(is_collection: Callable[[type], bool]) -> Callable[[type], bool]:
    """tensordict's tensorclass would take a batch of our values for one value."""
    return lambda cls: is_collection(cls) or (isinstance(cls, type) and issubclass(cls, NonTensorBase))


def _listing_ours(list_items: Callable[..., Any]) -> Callable[..., Any]:
    """tensordict's view of nested keys knows how to walk only tensordict's own classes."""

    def _items(self: Any, tensordict: Any = None) -> Any:
        if type(tensordict) is _package.TensorDict or (tree := records.either_as_dict(tensordict)) is None:
            return list_items(self, tensordict)
        return [(key, their_entry(value)) for key, value in tree.items()]

    return _items


def _keeping_ours(create: Callable[..., Any]) -> Callable[..., Any]:
    """`create_nested` would replace a dict of ours that is on the key's path, and lose its entries."""

    def _create_nested_tuple(self: Any, key: Any) -> Any:
        level: Any = self._get_str(key[0], None) if len(key) > 1 else None
        is_ours = bool(isinstance(level, conversion.accepted))
        return level._create_nested_tuple(key[1:]) if is_ours else create(self, key)

    return _create_nested_tuple


def _reaching_ours(apply_leaves: Callable[..., Any]) -> Callable[..., Any]:
    """`TensorDictParams` would take our dict for a leaf, and make no parameters of its tensors."""

    def _apply_leaves(data: Any, fn: Any, *others: Any) -> Any:
        if not isinstance(data, TensorDict):
            return apply_leaves(data, fn, *others)
        with data.unlock_():
            for key in data.keys(True, True):
                data.set(key, fn(data[key], *(other[key] for other in others)))
        return data

    return _apply_leaves


def _mapping_leaves(process: Callable[..., Any]) -> Callable[..., Any]:
    """Without tensordict, `vmap` can also map over a dimension of our leaves that the batch size lacks."""

    def _process_batched_inputs(in_dims: Any, args: Any, func: Any) -> Any:
        try:
            return process(in_dims, args, func)
        except ValueError:
            leaves, spec = _vmap.tree_flatten(args, is_leaf=_is_theirs)
            dims = _vmap._broadcast_to_and_flatten(in_dims, spec)
            if dims is None or not leaves:
                raise
        return (*process(tuple(dims), tuple(leaves), func)[:3], spec)

    return _process_batched_inputs


def _is_theirs(value: Any) -> bool:
    return bool(_package.is_tensor_collection(value)) and records.either_as_dict(value) is None


def wrappers() -> list[tuple[Any, str, Callable[..., Any]]]:
    """Lists each wrapper after the owner and the name of the function that it is to replace."""
    params = importlib.import_module("tensordict.nn.params")
    return [
        (owner, name, patch(getattr(owner, name)))
        for owner, name, patch in (
            (_package.TensorDictBase, "_convert_to_tensor", _converting_ours),
            (_package.TensorDictBase, "_compare", _mirroring_ours),
            (_package.TensorDictBase, "_update_at_", _mirroring_ours),
            (_package.TensorDict, "_set_at_str", _writing_ours),
            (_package.NonTensorStack, "__setitem__", _writing_ours),
            (_package._td._SubTensorDict, "_update_source_at_", _mirroring_ours),
            (_package.TensorDictBase, "_create_nested_tuple", _keeping_ours),
            (_package._td._TensorDictKeysView, "_items", _listing_ours),
            (sys.modules["tensordict.tensorclass"], "_is_tensor_collection", _counting_ours),
            (params, "_apply_leaves", _reaching_ours),
            (_vmap, "_process_batched_inputs", _mapping_leaves),
        )
    ]
