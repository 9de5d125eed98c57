"""The changes of shape that are made of the native ones, and the names of dimensions."""

from __future__ import annotations

import math
from collections.abc import Iterable, Sequence
from types import EllipsisType
from typing import Any, Self

from batchtree import _core
from batchtree._arrays.array_likes import is_nested_tensor
from batchtree._base import records
from batchtree._dict import foreign_index
from batchtree._dict.family import Family
from batchtree._trees import joins


def _listed(dims: int | Iterable[int]) -> list[int]:
    return list(dims) if isinstance(dims, Iterable) else [dims]


class Shapes(Family):
    def dim(self) -> int:
        """The number of batch dimensions."""
        return self.batch_dims

    ndimension = dim

    def size(self, dim: int | None = None) -> Any:
        """The batch size, or one dimension of it."""
        return self.batch_size if dim is None else self.batch_size[self._dim(dim)]

    def numel(self) -> int:
        """The number of elements in the batch shape, but at least 1."""
        return max(1, math.prod(self.batch_size))

    def _along(self, dim: int, index: Any) -> Self:
        return self[(*[slice(None)] * self._dim(dim), index)]  # type: ignore[no-any-return]

    def rename_(self, *names: str | None, **rename_map: str | None) -> Self:
        """Names every batch dimension, or by keyword gives some new names. None alone removes them all."""
        if bool(names) == bool(rename_map) and (names or self.batch_dims):
            raise _core.ArgumentError("rename: give the names either by position or by keyword")
        if unknown := set(rename_map).difference(self.names):
            raise _core.ArgumentError(f"rename: no dimension is named {min(unknown)!r}")
        self.names = (
            None if names == (None,) else names or [rename_map.get(name, name) for name in self.names]
        )
        return self

    def rename(self, *names: str | None, **rename_map: str | None) -> Self:
        """`rename_` on a shallow copy."""
        return self.copy().rename_(*names, **rename_map)

    def refine_names(self, *names: str | EllipsisType | None) -> Self:
        """Names dimensions that have no name yet, in place. An ellipsis stands for those left as they are.

        >>> TensorDict({}, [4, 8]).refine_names(..., "time").names
        [None, 'time']
        """
        wanted: list[Any] = list(names)
        if ... in wanted:
            at = wanted.index(...)
            wanted[at : at + 1] = self.names[at : at + self.batch_dims - len(names) + 1]
        for old, new in zip(self.names, wanted, strict=False):
            if old is not None and old != new:
                raise _core.ShapeError(f"refine_names: dimension {old!r} cannot become {new!r}")
        self.names = wanted
        return self

    def gather(self, dim: int, index: Any, out: Any = None, *, inplace: bool = False) -> Any:
        """Gathers along a batch dimension, as `torch.gather` does.

        >>> TensorDict({"x": [[1, 2], [3, 4]]}, [2, 2]).gather(1, np.array([[1], [0]]))["x"].tolist()
        [[2], [3]]
        """
        if self._is_foreign_index(index) and foreign_index.can_gather(self, index):
            return self._stored(foreign_index.gather(self, self._dim(dim), index), inplace, out)
        return self._stored(self._gather(dim, index), inplace, out)

    def masked_select(self, mask: Any, *, inplace: bool = False) -> Any:
        """The rows where `mask` holds, along one batch dimension."""
        while mask.ndim > self.batch_dims and mask.shape[-1] == 1:
            mask = mask[..., 0]
        return self._stored(self[mask], inplace)

    def repeat_interleave(
        self, repeats: Any, dim: int | None = None, *, output_size: int | None = None, inplace: bool = False
    ) -> Any:
        """Each row repeated, along `dim` or else along the flattened batch."""
        source = self.reshape(-1) if dim is None or not self.batch_dims else self
        return self._stored(source._repeat_interleave(repeats, dim or 0), inplace)

    def tile(self, dims: Sequence[int]) -> Self:
        """`repeat`, with ones for the leading dimensions that either side lacks."""
        source = self.expand(*[1] * (len(dims) - self.batch_dims), *self.batch_size)
        return source.repeat(*[1] * (self.batch_dims - len(dims)), *dims)

    def broadcast_to(self, shape: Any) -> Self:
        """The same as `expand(shape)`."""
        return self.expand(shape)

    def expand_as(self, other: Any) -> Self:
        """`expand` to the shape of `other`. If that is a dict, each array takes its counterpart's shape."""
        tree = records.either_as_dict(other)
        if tree is None:
            return self.expand(other.shape)
        result = self._empty(tree.batch_size, self.device, None)
        for key, entry in self._raw_items():
            if isinstance(entry, Shapes):
                result[key] = entry.expand_as(tree._entry(key))
                continue
            # Under a batch size of its whole shape, any kind of entry expands.
            alone = self._empty(entry.shape, None, None).set(key, entry)
            shape = tree._entry(key).shape if _core.is_array(entry) else tree.batch_size
            result[key] = alone.expand(shape).get(key)
        return result

    def narrow(self, dim: int, start: int, length: int) -> Self:
        """A view of `length` rows from `start` on, along a batch dimension."""
        size = self.size(dim)
        first = start + size if start < 0 else start
        if not 0 <= first <= first + length <= size:
            raise _core.AxisError(f"narrow: {length} rows from {start} on are not among {size}")
        return self._along(dim, slice(first, first + length))

    def swapaxes(self, axis0: int, axis1: int) -> Self:
        """The same as `transpose`."""
        return self.transpose(axis0, axis1)

    swapdims = swapaxes

    def movedim(self, source: int | Sequence[int], destination: int | Sequence[int]) -> Self:
        """A view with batch dimensions moved to other places."""
        sources, places = ([self._dim(dim) for dim in _listed(dims)] for dims in (source, destination))
        if not len(set(sources)) == len(set(places)) == len(sources) == len(places):
            raise _core.ShapeError("movedim: expected as many distinct destinations as distinct sources")
        order = [dim for dim in range(self.batch_dims) if dim not in sources]
        for place, dim in sorted(zip(places, sources, strict=True)):
            order.insert(place, dim)
        return self.permute(order)

    moveaxis = movedim

    def flip(self, dims: int | Sequence[int]) -> Self:
        """A copy with these batch dimensions reversed."""
        result = self
        for dim in _listed(dims):
            result = result._along(dim, slice(None, None, -1))
        return self._with_inverse(result.clone(), lambda block, _: block.flip(dims))

    def roll(
        self, shifts: int | Sequence[int], dims: int | Sequence[int] | None = None, *, inplace: bool = False
    ) -> Self:
        """A copy whose rows are shifted round, along `dims` or else along the flattened batch."""
        if (count := len(_listed(shifts))) != (wanted := len(_listed(0 if dims is None else dims))):
            raise _core.ShapeError(f"roll: expected a shift for each of {wanted} dimensions but got {count}")
        result = self.reshape(-1) if dims is None else self
        for shift, dim in zip(_listed(shifts), _listed(0 if dims is None else dims), strict=True):
            size = result.size(dim)
            moved = shift % size if size else 0
            result = joins.cat(result.split([size - moved, moved], dim)[::-1], dim)
        result = result.reshape(self.batch_size)
        result.names = self.names
        if inplace:
            return self._become(result)
        return self._with_inverse(
            result, lambda block, _: block.roll([-each for each in _listed(shifts)], dims)
        )

    def to_padded_tensor(self, padding: float = 0.0, mask_key: Any = None) -> Self:
        """The dict with each of torch's nested tensors padded to a dense one.

        >>> import torch
        >>> ids = torch.nested.as_nested_tensor([torch.arange(1), torch.arange(2)], layout=torch.jagged)
        >>> TensorDict({"ids": ids}, [2]).to_padded_tensor(-1)["ids"].tolist()
        [[0, -1], [0, 1]]
        """
        if mask_key is not None:
            raise _core.ShapeError(
                "to_padded_tensor: mask_key needs a jagged batch dimension, which no dict has"
            )
        result: Self = self._map(lambda x: x.to_padded_tensor(padding) if is_nested_tensor(x) else x)
        return result

    stack = staticmethod(joins.stack)
    cat = staticmethod(joins.cat)
