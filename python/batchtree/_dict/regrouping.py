"""The methods that join or rename entries, and those that are short for another change of shape."""

from __future__ import annotations

import copy
import itertools
import operator
import sys
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, Self

from batchtree import _core
from batchtree._dict.family import Family
from batchtree._dict.keys import key_parts, normal_key
from batchtree._trees import joins


def _at_least(rank: int) -> Callable[[Regrouping], Any]:
    def method(self: Regrouping) -> Any:
        result = self
        for _ in range(rank - self.batch_dims):
            result = result.unsqueeze(0)
        if result is self:
            return self
        return self._with_inverse(result, lambda block, source: block.view(source.batch_size))

    method.__name__ = f"atleast_{rank}d"
    method.__doc__ = f"A view with leading batch dimensions of size 1, until there are {rank}."
    return method


class Regrouping(Family):
    def _joined_entries(self, join: Callable[..., Any], keys: Iterable[Any], dim: int) -> Any:
        """Joins the entries into the kind of array that they are."""
        entries = [self._entry(key) for key in keys]
        if entries and all(map(_core.is_torch_tensor, entries)):
            return getattr(sys.modules["torch"], join.__name__)(entries, dim)
        if not all(map(_core.is_array, entries)):
            return join(entries, dim)
        return join([self._empty(x.shape, None, None).set("x", x) for x in entries], dim).get("x")

    def _join_into(
        self, join: Callable[..., Any], keys: Sequence[Any], out_key: Any, dim: int, keeps: bool
    ) -> Self:
        joined = self._joined_entries(join, keys, dim)
        # A result that does not fit the batch size must not cost the dict its entries.
        (self if keeps else self.exclude(*keys)).copy().set(out_key, joined)
        return (self if keeps else self.exclude(*keys, inplace=True)).set(out_key, joined)

    def cat_tensors(self, *keys: Any, out_key: Any, dim: int = 0, keep_entries: bool = False) -> Self:
        """Replaces these entries with one that joins them along `dim`, a dimension of the arrays.

        >>> td = TensorDict({"position": np.ones((4, 3)), "speed": np.ones((4, 1))}, [4])
        >>> td.cat_tensors("position", "speed", out_key="obs", dim=-1)["obs"].shape
        (4, 4)
        """
        return self._join_into(joins.cat, keys, out_key, dim, keep_entries)

    def stack_tensors(self, *keys: Any, out_key: Any, dim: int = 0, keep_entries: bool = False) -> Self:
        """`cat_tensors`, along a new dimension."""
        return self._join_into(joins.stack, keys, out_key, dim, keep_entries)

    def _join_all(self, join: Callable[..., Any], dim: int, order: Any, out: Any) -> Any:
        keys: list[Any] = self.keys(True, True, sort=order is True)
        if order is not None and not isinstance(order, bool):
            wanted = [normal_key(key) for key in order]
            if set(keys) != set(wanted):
                raise _core.KeyMismatchError(f"sorted must list the keys {list(keys)}, not {wanted}")
            keys = wanted
        joined = self._joined_entries(join, keys, dim)
        if out is None:
            return joined
        if tuple(out.shape) != tuple(joined.shape):
            raise _core.ShapeError(f"out has shape {list(out.shape)} but the result has {list(joined.shape)}")
        out[...] = joined
        return out

    def cat_from_tensordict(self, dim: int = 0, *, sorted: Any = None, out: Any = None) -> Any:
        """All the arrays joined into one along `dim`. `sorted` is True, or lists the keys in their order."""
        return self._join_all(joins.cat, dim, sorted, out)

    def stack_from_tensordict(self, dim: int = 0, *, sorted: Any = None, out: Any = None) -> Any:
        """`cat_from_tensordict`, along a new dimension."""
        return self._join_all(joins.stack, dim, sorted, out)

    def rename_keys(self, mapping: Mapping[Any, Any], *, strict: bool = True) -> Self:
        """A shallow copy with these entries under new keys. All move at once, so two may change places.

        >>> TensorDict(a=1, b=2).rename_keys({"a": ("next", "a")}).keys(True, True)
        ['b', ('next', 'a')]
        """
        moves = {key_parts(old): new for old, new in mapping.items() if strict or old in self}
        entries = [self._entry(old) for old in moves]
        result = self.exclude(*moves).copy()
        for parent in sorted({old[:end] for old in moves for end in range(1, len(old))}, reverse=True):
            if parent in result and not result[parent].keys():
                del result[parent]
        for new, entry in zip(moves.values(), entries, strict=True):
            if new in result:
                raise _core.ArgumentError(f"rename_keys: there is an entry {new!r} already")
            result.set(new, entry if _core.is_array(entry) else copy.copy(entry))
        return result

    def tensor_split(self, indices_or_sections: Any, dim: int = 0) -> tuple[Self, ...]:
        """Views: that many parts of nearly equal size, or the parts between these positions.

        >>> [len(part) for part in TensorDict({}, [7]).tensor_split(3)]
        [3, 2, 2]
        """
        dim = self._dim(dim)
        size = self.batch_size[dim]
        given = indices_or_sections.tolist() if _core.is_array(indices_or_sections) else indices_or_sections
        if isinstance(given, list | tuple):
            bounds = itertools.pairwise([0, *map(operator.index, given), size])
            return tuple(self[(*[slice(None)] * dim, slice(*bound))] for bound in bounds)
        if not 0 < operator.index(given) < 1 << 31:
            raise _core.ShapeError(f"tensor_split: expected a positive number of sections but got {given}")
        each, more = divmod(size, given)
        return self.split([each + 1] * more + [each] * (given - more), dim)

    atleast_1d, atleast_2d, atleast_3d = _at_least(1), _at_least(2), _at_least(3)

    def fliplr(self) -> Self:
        """The same as `flip(1)`."""
        return self.flip(1)

    def flipud(self) -> Self:
        """The same as `flip(0)`."""
        return self.flip(0)

    def rot90(self, k: int = 1, dims: Sequence[int] = (0, 1)) -> Self:
        """A copy turned `k` quarters, from the first of two batch dimensions towards the second."""
        if len(dims) != 2 or self._dim(dims[0]) == self._dim(dims[1]):
            raise _core.ShapeError(f"rot90: expected two different dimensions but got {list(dims)}")
        turns = operator.index(k) % 4
        if turns == 0:
            return self
        flipped = self.flip({1: dims[1], 2: dims, 3: dims[0]}[turns])
        result = flipped.transpose(*dims) if turns % 2 else flipped
        return self._with_inverse(result, lambda block, _: block.rot90(-turns, dims))

    @staticmethod
    def maybe_dense_stack(input: Iterable[Any], dim: int = 0, *, out: Any = None) -> Any:
        """The same as `stack`. Dicts that only a lazy stack could hold are an error."""
        return joins.stack(input, dim, out=out)
