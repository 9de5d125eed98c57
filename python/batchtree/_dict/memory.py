"""The methods about the arrays' memory: its size and layout, and whether it is shared or pinned."""

from __future__ import annotations

import math
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from batchtree import _core
from batchtree._base.devices import device_name
from batchtree._base.paths import StrPath, expanded
from batchtree._dict import encoding, folders
from batchtree._dict.family import Family, on_torch


class Memory(Family):
    def bytes(self, *, count_duplicates: bool = True) -> int:
        """The size of all the arrays. Without `count_duplicates`, one under several keys counts once."""
        return sum(leaf.nbytes for leaf in self._arrays(count_duplicates))

    def param_count(self, *, count_duplicates: bool = True) -> int:
        """The number of elements in all the arrays, with `count_duplicates` as in `bytes`."""
        arrays = self._arrays(count_duplicates)
        return sum(each.numel() if _core.is_torch_tensor(each) else math.prod(each.shape) for each in arrays)

    def _arrays(self, with_duplicates: bool) -> list[Any]:
        leaves = self.values(True, True)
        return leaves if with_duplicates else list({id(leaf): leaf for leaf in leaves}.values())

    def data_ptr(self, *, storage: bool = False) -> Self:
        """A dict of the address of each array's first element, or with `storage` of its torch storage."""

        def address(key: Any, x: Any) -> Any:
            if _core.is_torch_tensor(x):
                return (x.untyped_storage() if storage else x).data_ptr()
            if storage:
                raise _core.DTypeError(f"data_ptr: {key!r} is not a torch tensor, so it has no storage")
            return np.asarray(x).ctypes.data

        result = self._empty((), "cpu", None)
        _core.set_tag(result, None)
        for key, x in self.items(True, True):
            result[key] = _core.as_array(address(key, x), _core.is_torch_tensor(x))
        return result

    def contiguous(self, *, canonical: bool = False, inplace: bool = False) -> Self:
        """The arrays in row-major order. Only those that are not so already are copied.

        With `canonical`, the dimensions of size 1 have row-major strides too.
        """
        result = super().contiguous()
        if canonical:
            result = result._map(lambda x: x.reshape(-1).reshape(x.shape))
        return self._become(result) if inplace else result

    def is_contiguous(self) -> bool:
        """Whether every array is in row-major order."""
        return all(
            a is b for a, b in zip(self.values(True, True), self.contiguous().values(True, True), strict=True)
        )

    def consolidate(
        self,
        filename: StrPath | None = None,
        *,
        num_threads: int = 0,
        device: Any = None,
        non_blocking: bool = False,
        inplace: bool = False,
        use_buffer: bool = False,
        share_memory: bool = False,
        pin_memory: bool = False,
        metadata: bool = False,
        layout: Literal["fields", "rows"] | None = None,
    ) -> Self:
        """A locked copy whose arrays on the host are in one block of memory.

        They follow each other, or with `layout="rows"` each row's values lie side by side, which makes
        shuffled rows of many narrow arrays faster to read. The arrays are then strided views.

        With `filename` the block is that file, which writes to the result reach and `from_consolidated`
        maps. `metadata` and `use_buffer` have no effect, since a dict always knows its own layout.
        """
        if layout not in (None, "fields", "rows"):
            raise _core.ArgumentError(f'consolidate: layout must be "fields" or "rows", not {layout!r}')
        if filename is not None:
            if layout == "rows" or pin_memory or (device is not None and device_name(device) != "cpu"):
                raise _core.ArgumentError("consolidate: a file cannot be by rows, pinned or on a device")
            return self._consolidated_in(expanded(filename, "consolidate"), inplace)
        if self.is_consolidated() and device is None and not (share_memory or pin_memory or layout):
            return self
        moved = self if device is None else self.to(device, non_blocking=non_blocking)
        result = moved._consolidate(by_rows=layout == "rows")
        if pin_memory:
            result = result.pin_memory().lock_()
        if share_memory:
            result.share_memory_()
        if inplace:
            self._become(result.unlock_()).is_locked = True
        return self if inplace else result

    def _consolidated_in(self, path: str, inplace: bool) -> Self:
        document = _core.save_consolidated(*encoding.encode(self), path, folders.framework_of(self))
        mapped = self.copy()
        _core.take_mapped(mapped, encoding.decode(document, path, None))
        # The file does not keep the order of the keys.
        result = self.copy().clear_device_().update(dict(mapped.items(True, True)))._move("cpu")
        if inplace:
            result = self.unlock_()._become(result)
        result.is_locked = True
        result._mark_consolidated()
        return result

    def share_memory_(self) -> Self:
        """Moves the torch tensors to shared memory, and locks the dict."""
        for key, leaf in self.items(True, True):
            if not _core.is_torch_tensor(leaf):
                raise _core.DTypeError(f"share_memory_: {key!r} is not a torch tensor; use framework='torch'")
            if _core.mapped_as(leaf) == "shared":
                raise _core.ShapeError(
                    f"share_memory_: {key!r} is shared through its file, and would leave it"
                )
        for leaf in self.values(True, True):
            leaf.share_memory_()
        self.is_locked = True
        return self

    def is_shared(self) -> bool:
        """Whether it is locked and its tensors are in shared memory."""
        return self.is_locked and self._each_is(lambda x: _core.is_torch_tensor(x) and x.is_shared())

    def _each_is(self, test: Callable[[Any], Any]) -> bool:
        leaves = self.values(True, True)
        return len(leaves) > 0 and all(map(test, leaves))

    def pin_memory(self, num_threads: int | None = None, inplace: bool = False) -> Self:
        """The arrays in page-locked memory. Those that are not torch's need the CUDA backend and a GPU."""
        # torch keeps a pinned buffer until its copies are done only if it allocated that buffer.
        result = self._map(on_torch("pin_memory"))
        if not self._each_is(_core.is_torch_tensor) and "cuda" in _core.available_backends():
            result = _core.pin(result, device_name("cuda"))
        return self._become(result) if inplace else result

    def pin_memory_(self, num_threads: int = 0) -> Self:
        """`pin_memory`, in place."""
        return self.pin_memory(inplace=True)
