"""`pad_sequence`: dicts of different lengths as one batch."""

from __future__ import annotations

import dataclasses
from collections.abc import Mapping, Sequence
from typing import Any, Literal

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base import records
from batchtree._base.wrong_calls import described
from batchtree._dict.functions import dict_of
from batchtree._dict.keys import is_key, key_parts, normal_key


@dataclasses.dataclass
class _Padding:
    dim: int
    value: Any
    is_left: bool
    # This holds, for each array's key, the dimension that was padded and its length in each dict.
    lengths: dict[Any, tuple[int, list[int]]] = dataclasses.field(default_factory=dict)

    def level(self, levels: list[Any], path: tuple[str, ...]) -> Any:
        longest = [max(sizes) for sizes in zip(*(each.batch_size for each in levels), strict=True)]
        result = levels[0]._empty([len(levels), *longest], levels[0].device, None)
        entries = [dict(each._raw_items()) for each in levels]
        for name, first in entries[0].items():
            key, parts = normal_key((*path, name)), [each[name] for each in entries if name in each]
            if isinstance(first, _core.TensorDict):
                # A nested dict that only some of the dicts have holds no leaves by now.
                is_common = len(parts) == len(levels) and all(
                    isinstance(part, _core.TensorDict) for part in parts
                )
                result.set(name, self.level(parts, (*path, name)) if is_common else {})
                continue
            try:
                if isinstance(first, NonTensorBase):
                    result.set(name, self._stacked(result, parts, longest, 0))
                else:
                    result.set(name, self._arrays(result, parts, key))
            except _core.Error as error:
                _core.add_context(error, f"pad_sequence: in {key!r}: ")
                raise
        return result

    def _arrays(self, like: Any, parts: list[Any], key: Any) -> Any:
        rank = len(parts[0].shape)
        if not -rank <= self.dim < rank or any(len(part.shape) != rank for part in parts):
            ranks = sorted({len(part.shape) for part in parts})
            raise _core.AxisError(f"dimension {self.dim} cannot be padded in arrays of the ranks {ranks}")
        dim = self.dim % rank
        lengths = [part.shape[dim] for part in parts]
        self.lengths[key] = dim, lengths
        value = self.value.get(key, 0) if isinstance(self.value, dict) else self.value
        return self._stacked(like, parts, [*[None] * dim, max(lengths)], value)

    def _stacked(self, like: Any, parts: list[Any], sizes: list[Any], value: Any) -> Any:
        """Stacks the parts after padding each to `sizes`, where those are not None."""
        rows = []
        for part in parts:
            shape = part.shape[: len(sizes)]
            gaps = [0 if size is None else size - own for size, own in zip(sizes, shape, strict=True)]
            row = like._empty(shape, None, None).set("x", part)
            amounts = [amount for gap in gaps for amount in ((gap, 0) if self.is_left else (0, gap))]
            rows.append(row.pad(amounts, value) if any(gaps) else row)
        return _core.stack_dicts(rows, 0).get("x")  # type: ignore[attr-defined]

    def mask(self, result: Any, key: Any) -> Any:
        dim, lengths = self.lengths[key]
        longest, shape = max(lengths), list(result.batch_size)
        flags = np.arange(longest) < np.array(lengths)[:, None]
        if dim + 1 >= len(shape):
            dim, shape = len(shape) - 1, [*shape, longest]
        flags = np.flip(flags, 1) if self.is_left else flags
        spread = flags.reshape(len(lengths), *[1] * dim, longest, *[1] * (len(shape) - dim - 2))
        mask = np.broadcast_to(spread, shape).copy()
        return _core.convert(mask, "torch") if _core.is_torch_tensor(result.get(key)) else mask


def pad_sequence(
    list_of_tensordicts: Sequence[Any],
    pad_dim: int = 0,
    padding_value: Any = 0.0,
    out: Any = None,
    return_mask: Any = False,
    padding_side: Literal["left", "right"] = "right",
) -> Any:
    """Stacks dicts, after padding each array along its dimension `pad_dim` to the longest under its key.

    The result has the keys that all of them have.

    padding_value: A number, or a mapping from keys to numbers.
    return_mask: Adds a mask for each array, which is false in the padding, under "masks" or under this key.

    >>> short, long = TensorDict({"ids": [7]}, [1]), TensorDict({"ids": [8, 9]}, [2])
    >>> pad_sequence([short, long], return_mask=True).to_dict(convert_tensors=True)
    {'ids': [[7, 0], [8, 9]], 'masks': {'ids': [[True, False], [True, True]]}}
    """
    trees = [dict_of(each, "pad_sequence") for each in list_of_tensordicts]
    if not trees:
        raise _core.ShapeError("pad_sequence: expected at least one dict")
    if padding_side not in ("left", "right"):
        raise _core.ArgumentError(f'pad_sequence: padding_side is "left" or "right", not {padding_side!r}')
    if not (isinstance(return_mask, bool) or is_key(return_mask)):
        raise _core.DTypeError(f"pad_sequence: return_mask is a bool or a key, not {described(return_mask)}")
    if return_mask and records.present(trees[0]) is not trees[0]:
        raise _core.ShapeError("pad_sequence: a tensorclass has no field for the masks; pad its dicts")
    leaves = [{key for key, _ in tree._leaf_items()} for tree in trees]
    keys = set.intersection(*leaves)
    trees = [tree.exclude(*own - keys) for tree, own in zip(trees, leaves, strict=True)]
    for place, tree in enumerate(trees):
        if odd := tree.keys(True, True) ^ trees[0].keys(True, True):
            raise _core.KeyMismatchError(
                f"pad_sequence: only one of dicts 0 and {place} has arrays at {sorted(odd, key=key_parts)}"
            )
        if tree.batch_dims != trees[0].batch_dims:
            raise _core.ShapeError(f"pad_sequence: dicts 0 and {place} differ in their batch dimensions")
    if isinstance(padding_value, Mapping):
        padding_value = {normal_key(key): value for key, value in padding_value.items()}
        if unknown := [key for key in padding_value if key not in keys]:
            raise _core.MissingKeyError(f"pad_sequence: padding_value has the unknown keys {unknown}")
    padding = _Padding(pad_dim, padding_value, padding_side == "left")
    result = padding.level(trees, ())
    for key in padding.lengths if return_mask else ():
        result.set(("masks" if return_mask is True else return_mask, key), padding.mask(result, key))
    if out is None:
        return records.present(result)
    dict_of(out, "pad_sequence").update(result, inplace=True)
    return out
