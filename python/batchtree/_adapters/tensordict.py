"""Conversion from and to the tensordict package's own dicts."""

from __future__ import annotations

import importlib
import sys
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, NonTensorStack
from batchtree._base import records
from batchtree._dict import TensorDict
from batchtree._dict.values import foreign_converters


def from_tensordict(source: Any) -> Any:
    """The tensors of one of tensordict's dicts or tensorclasses, shared, in a `TensorDict`.

    >>> import tensordict
    >>> from_tensordict(tensordict.TensorDict({"x": [1, 2]}, [2]))["x"]
    tensor([1, 2])
    """
    theirs = importlib.import_module("tensordict")
    if isinstance(source, theirs.NonTensorStack):
        return NonTensorStack(*source.tolist())
    if theirs.is_non_tensor(source):
        return NonTensorData(source.data, source.batch_size)
    return TensorDict(dict(source.items()), source.batch_size, source.device, source.names)


def _if_theirs(value: Any) -> Any:
    theirs = sys.modules.get("tensordict")
    return from_tensordict(value) if theirs and theirs.is_tensor_collection(value) else None


foreign_converters.append(_if_theirs)


def to_tensordict(source: Any) -> Any:
    """The arrays of a `TensorDict` or a dataclass, shared where torch can, in a `tensordict.TensorDict`.

    >>> to_tensordict(TensorDict({"x": [1, 2]}, [2])).batch_size
    torch.Size([2])
    """
    theirs = importlib.import_module("tensordict")

    def stacked(rows: Any, rank: int) -> Any:
        if rank == 0:
            return theirs.NonTensorData(rows)
        return theirs.NonTensorStack(*(stacked(row, rank - 1) for row in rows))

    def converted(value: Any) -> Any:
        if isinstance(value, TensorDict):
            entries = {key: converted(entry) for key, entry in value._raw_items()}
            return theirs.TensorDict(entries, value.batch_size, value.device, value.names)
        if isinstance(value, NonTensorData):
            return theirs.NonTensorData(value.data, batch_size=value.batch_size)
        if isinstance(value, NonTensorBase):
            return stacked(value.tolist(), len(value.shape))
        return value if _core.is_torch_tensor(value) else stacked(value.tolist(), len(value.shape))

    tree = records.either_as_dict(source)
    if tree is None:
        raise _core.DTypeError(f"to_tensordict: expected a TensorDict but got {type(source).__name__}")
    return converted(_core.converted_dict(tree, "torch"))
