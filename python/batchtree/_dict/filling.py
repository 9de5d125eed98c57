"""The methods that make a dict like another but with new values, or that fill one."""

from __future__ import annotations

from typing import Any, Self

import numpy as np

from batchtree import _core
from batchtree._base import records
from batchtree._dict import folders
from batchtree._dict.entries import UNSET
from batchtree._dict.family import Family, on_any


class Filling(Family):
    def new_zeros(self, *size: Any, dtype: Any = None, device: Any = UNSET, **options: Any) -> Self:
        """Makes zeros with the same keys and feature dimensions, under another batch size.

        The options are `requires_grad`, `pin_memory` and `empty_lazy`, which has no effect.
        """
        blank = self._zeros(size[0] if len(size) == 1 else size)
        blank = blank.to(None if device is UNSET else device, dtype)
        blank = blank.clear_device_() if device is None else blank
        return blank._made(**options) if options else blank

    def _made(
        self,
        requires_grad: bool = False,
        pin_memory: Any = None,
        empty_lazy: Any = None,
        **more: Any,
    ) -> Self:
        if str(more.get("layout")) == "torch.strided":
            del more["layout"]
        folders.refuse_options("new_zeros", more)
        result = self.pin_memory() if pin_memory else self
        for leaf in result._torch_leaves() if requires_grad else ():
            leaf.requires_grad_()
        return result

    def new_full(
        self, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = UNSET, **options: Any
    ) -> Self:
        """`new_zeros`, filled with `fill_value`."""
        result = self.new_zeros(size, dtype=dtype, device=device)
        result[...] = fill_value
        return result._made(**options) if options else result

    def new_ones(self, *size: Any, dtype: Any = None, device: Any = UNSET, **options: Any) -> Self:
        """`new_zeros`, filled with ones."""
        return self.new_full(size[0] if len(size) == 1 else size, 1, dtype=dtype, device=device, **options)

    new_empty = new_zeros

    def new_tensor(
        self,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = UNSET,
        requires_grad: bool = False,
        pin_memory: bool | None = None,
    ) -> Self:
        """A copy of `data` under each key, in that array's dtype. Of a dict, each takes its own entry."""
        tree = records.either_as_dict(data)
        if tree is None and not _core.is_array(data):
            data = _core.as_array(data, False)

        def copied(like: Any, given: Any = data) -> Any:
            return on_any(
                lambda x: _core.convert(given, "torch").detach().to(x.dtype, copy=True),  # type: ignore[attr-defined]
                lambda xp, x: xp.array(np.asarray(given), x.dtype),
            )(like)

        source = self if dtype is None else self.to(dtype=dtype)
        others = () if tree is None else (tree,)
        result: Self = source.apply(copied, *others, batch_size=data.shape, device=None, filter_empty=False)
        if device is UNSET:
            device = data.device if tree is not None or _core.is_torch_tensor(data) else "cpu"
        return result.to(device=device)._made(requires_grad, pin_memory)

    def zero_(self) -> Self:
        """Writes zeros to every array."""
        self[...] = 0
        return self

    def fill_(self, key: Any, value: Any) -> Self:
        """Writes a number to all of one entry."""
        return self.set_at_(key, value, ...)
