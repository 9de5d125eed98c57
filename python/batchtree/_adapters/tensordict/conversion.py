"""Conversion from and to tensordict's dicts and its values that are not arrays."""

from __future__ import annotations

import sys
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, from_lists
from batchtree._base import records
from batchtree._base.extras import needed
from batchtree._dict import TensorDict

# This becomes the class that passes for tensordict's, once there is one.
accepted: type[TensorDict] = TensorDict


def from_tensordict(source: Any) -> Any:
    """The tensors of one of tensordict's dicts or tensorclasses, shared, in a `TensorDict`.

    >>> import tensordict
    >>> from_tensordict(tensordict.TensorDict({"x": [1, 2]}, [2]))["x"]
    tensor([1, 2])
    """
    return _converted(source, TensorDict)


def _converted(source: Any, dict_type: type[TensorDict]) -> Any:
    theirs = needed("tensordict", "converting to or from its dicts")
    if isinstance(source, theirs.NonTensorStack):
        return from_lists(source.tolist(), source.ndim)
    if theirs.is_non_tensor(source):
        return NonTensorData(source.data, source.batch_size)
    return dict_type(dict(source.items()), source.batch_size, source.device, source.names)


def _if_theirs(value: Any) -> Any:
    theirs = sys.modules.get("tensordict")
    return _converted(value, accepted) if theirs and theirs.is_tensor_collection(value) else None


def to_tensordict(source: Any) -> Any:
    """The arrays of a `TensorDict` or a dataclass, shared where torch can, in a `tensordict.TensorDict`.

    >>> to_tensordict(TensorDict({"x": [1, 2]}, [2])).batch_size
    torch.Size([2])
    """
    theirs = needed("tensordict", "converting to or from its dicts")

    def converted(value: Any) -> Any:
        if isinstance(value, TensorDict):
            entries = {key: converted(entry) for key, entry in value._raw_items()}
            return theirs.TensorDict(entries, value.batch_size, value.device, value.names)
        return value if _core.is_torch_tensor(value) else their_non_tensor(value)

    tree = records.either_as_dict(source)
    if tree is None:
        raise _core.DTypeError(f"to_tensordict: expected a TensorDict but got {type(source).__name__}")
    return converted(_core.converted_dict(tree, "torch"))


def their_non_tensor(value: Any) -> Any:
    theirs = sys.modules["tensordict"]

    def stacked(rows: Any, rank: int) -> Any:
        if rank == 0:
            return theirs.NonTensorData(rows)
        return theirs.NonTensorStack(*(stacked(row, rank - 1) for row in rows))

    if isinstance(value, NonTensorData):
        return theirs.NonTensorData(value.data, batch_size=value.batch_size)
    return stacked(value.tolist(), len(value.shape))


def their_entry(value: Any) -> Any:
    return their_non_tensor(value) if isinstance(value, NonTensorBase) else value


records.foreign_converters.append(_if_theirs)
