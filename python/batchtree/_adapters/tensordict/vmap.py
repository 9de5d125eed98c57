"""Our dicts under `torch.vmap`, once tensordict has replaced the parts of it that go through pytrees."""

from __future__ import annotations

import importlib
import sys
from collections.abc import Iterable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, boxed, folded, from_objects

_vmap: Any = importlib.import_module("torch._functorch.vmap")


def _functorch() -> Any:
    """Prefers the native functions, since torch's wrappers double the cost and only exports need them."""
    native = sys.modules["torch"]._C
    return _vmap if native._len_torch_function_stack() else native._functorch


class VmapProtocol:
    """tensordict calls these two methods as a dict enters and leaves the mapped function."""

    def _add_batch_dim(self: Any, *, in_dim: int, vmap_level: int) -> Any:
        others, add = dict(self._non_tensor_items()), _functorch()._add_batch_dim
        result = (self.exclude(*others) if others else self)._map(
            lambda x: add(x, in_dim, vmap_level), in_dim + 1, self.batch_size[:in_dim]
        )
        for key, value in others.items():
            is_uniform = isinstance(value, NonTensorData)
            result.set(key, NonTensorData(value.data) if is_uniform else _mapped(value, in_dim, vmap_level))
        if any(names := self.names):
            result.names = names[:in_dim] + names[in_dim + 1 :]
        return result

    def _maybe_remove_batch_dim(
        self: Any, funcname: str, vmap_level: int, batch_size: int, out_dim: Any
    ) -> Any:
        def unwrapped(x: Any) -> Any:
            return _vmap._maybe_remove_batch_dim(funcname, x, vmap_level, batch_size, out_dim)

        others, remove = dict(self._non_tensor_items()), _functorch()._remove_batch_dim
        mapped = [key for key, value in others.items() if _is_mapped(value, vmap_level)]
        if out_dim is None or not 0 <= out_dim <= self.batch_dims:
            if mapped:
                raise _core.AxisError(
                    f"vmap: {mapped[0]!r} differs by row, so out_dims must be a batch dimension"
                )
            return sys.modules["torch.utils._pytree"].tree_map(unwrapped, self)
        result = (self.exclude(*others) if others else self)._map(
            lambda x: remove(x, vmap_level, batch_size, out_dim),
            out_dim,
            (*self.batch_size[:out_dim], batch_size),
        )
        if any(names := self.names):
            result.names = [*names[:out_dim], None, *names[out_dim:]]
        if others:
            result.update(self.select(*others).unsqueeze(out_dim).expand(result.batch_size))
        for key in mapped:
            result.set(key, _unmapped(others[key], out_dim, vmap_level, batch_size))
        return result


class _MappedRows(list[Any]):
    """Under `vmap`, a value that is not an array becomes a list of the values of all the mapped rows."""

    def __init__(self, values: Iterable[Any], level: int) -> None:
        super().__init__(values)
        self.level = level


def _is_of_level(value: Any, level: int) -> bool:
    return isinstance(value, _MappedRows) and value.level == level


def _is_mapped(values: NonTensorBase, level: int) -> bool:
    rows = [values.data] if isinstance(values, NonTensorData) else values._array.flat
    return any(_is_of_level(row, level) for row in rows)


def _mapped(values: NonTensorBase, dim: int, level: int) -> NonTensorBase:
    lists = folded(np.moveaxis(values._array, dim, -1), values.ndim - 1)
    return from_objects(
        boxed([_MappedRows(each, level) for each in lists.ravel().tolist()]).reshape(lists.shape)
    )


def _unmapped(values: NonTensorBase, dim: int, level: int, size: int) -> NonTensorBase:
    rows = [row if _is_of_level(row, level) else [row] * size for row in values._array.ravel().tolist()]
    array = boxed([value for row in rows for value in row]).reshape((*values.shape, size))
    return from_objects(np.moveaxis(array, -1, dim))
