"""The dicts whose arrays all come back as torch tensors."""

from __future__ import annotations

from typing import Any

import torch

import batchtree
from batchtree import _core
from batchtree._adapters.tensordict import pass_for_theirs
from batchtree._classes.from_dataclass import as_tensorclass
from batchtree._classes.tensorclass import decorate
from batchtree._dict.functions import make_dict

_native: Any = _core.TensorDict
_get_batch_size, _set_batch_size = _native.batch_size.fget, _native.batch_size.fset


class TensorDict(batchtree.TensorDict):
    """A `batchtree.TensorDict` whose arrays all come back as torch tensors.

    It holds named, nested tensors whose shapes all begin with `batch_size`, and has the methods of
    tensordict's class. Index it with a key for an entry, and with anything else for rows.

    >>> td = TensorDict({"x": np.arange(3)}, [3])
    >>> td.batch_size, td["x"]
    (torch.Size([3]), tensor([0, 1, 2]))
    """

    def __init__(
        self,
        source: Any = None,
        batch_size: Any = None,
        device: Any = None,
        names: Any = None,
        non_blocking: bool | None = None,
        lock: bool = False,
        *,
        framework: str | None = "torch",
        **entries: Any,
    ) -> None:
        _native.__init__(
            self, source, batch_size, device, names, non_blocking, lock, framework=framework, **entries
        )

    @property
    def batch_size(self) -> torch.Size:
        return torch.Size(_get_batch_size(self))

    @batch_size.setter
    def batch_size(self, sizes: Any) -> None:
        _set_batch_size(self, sizes)

    shape = batch_size  # type: ignore[override]

    @property
    def device(self) -> torch.device | None:
        name = super().device
        return None if name is None else torch.device(name)


torch.serialization.add_safe_globals([TensorDict])
pass_for_theirs(TensorDict)


def tensorclass(cls: Any = None, /, **options: bool) -> Any:
    """`batchtree.tensorclass`, whose arrays all come back as torch tensors."""
    return decorate(cls, TensorDict, **options)


class TensorClass(batchtree.TensorClass, is_base=True):
    """`batchtree.TensorClass`, whose arrays all come back as torch tensors."""

    _dict_type = TensorDict


def from_tensordict(source: Any) -> TensorDict:
    """The tensors of one of tensordict's dicts, shared, in one of ours."""
    return TensorDict(source, source.batch_size, source.device, source.names)


def make_tensordict(
    input_dict: Any = None,
    batch_size: Any = None,
    device: Any = None,
    auto_batch_size: bool | None = None,
    **kwargs: Any,
) -> Any:
    """`batchtree.make_tensordict`, giving torch tensors."""
    return make_dict(TensorDict, input_dict, kwargs, batch_size, device, auto_batch_size)


def from_dataclass(
    obj: Any,
    *,
    dest_cls: Any = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: Any = None,
    device: Any = None,
    **options: bool,
) -> Any:
    """`batchtree.from_dataclass`, giving torch tensors."""
    return as_tensorclass(
        TensorDict, obj, dest_cls, auto_batch_size, batch_dims, batch_size, device, **options
    )


def from_module(
    module: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any:
    """`TensorDict.from_module`, but the result is locked by default."""
    return TensorDict.from_module(module, as_module, lock, use_state_dict, filter_empty)
