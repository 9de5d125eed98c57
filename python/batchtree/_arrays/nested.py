"""The work of a leaf that is one of torch's nested tensors. The native engine calls it by name.

torch can do little across the rows of one, so the work is done on its values and offsets. The engine sees
only the dimensions before the jagged one, and so a batch size never takes that in.
"""

from __future__ import annotations

import itertools
import math
from typing import Any, NoReturn

import torch

from batchtree._arrays.array_likes import even_shape, is_jagged, is_nested_tensor, rows_axis
from batchtree._arrays.guests import Index, Shape, TorchWork
from batchtree._core import DTypeError, ShapeError


def _count(x: Any) -> int:
    return even_shape(x)[0]


def _refuse(what: str) -> NoReturn:
    raise ShapeError(f"a nested tensor cannot {what}; pad it first with to_padded_tensor")


def _offsets_of(lengths: Any) -> Any:
    return torch.cat([lengths.new_zeros(1), lengths.cumsum(0)])


def _jagged(values: Any, offsets: Any, axis: int) -> Any:
    """`axis` is the one of `values` along which the rows lie."""
    # Given the longest row, torch pads to that rather than to the sum of them all.
    lengths = offsets.diff() if len(offsets) > 1 else offsets
    shortest, longest = map(int, lengths.aminmax())
    return torch.nested.nested_tensor_from_jagged(
        values, offsets, jagged_dim=axis + 1, min_seqlen=shortest, max_seqlen=longest
    )


def _gathered(x: Any, rows: Any) -> Any:
    if not is_jagged(x):
        parts = x.unbind()
        return torch.nested.as_nested_tensor([parts[row] for row in rows.tolist()])
    offsets, axis = x.offsets(), rows_axis(x)
    rows = rows.to(offsets.device) % max(_count(x), 1)
    starts = offsets[rows]
    lengths = offsets[rows + 1] - starts if x.lengths() is None else x.lengths()[rows]
    packed = _offsets_of(lengths)
    shifts = (starts - packed[:-1]).repeat_interleave(lengths)
    places = shifts.add_(torch.arange(len(shifts), device=shifts.device))
    return _jagged(x.values().index_select(axis, places), packed, axis)


def _packed(x: Any) -> Any:
    """Closes any gaps between the rows of a jagged tensor."""
    return x if x.lengths() is None else _gathered(x, torch.arange(_count(x)))


def _span(values: Any, offsets: Any, axis: int, start: int, stop: int) -> Any:
    """A view of some rows of a jagged tensor without gaps."""
    offsets = offsets[start : stop + 1]
    first, last = int(offsets[0]), int(offsets[-1])
    return _jagged(values.narrow(axis, first, last - first), offsets - first, axis)


def _sliced(x: Any, rows: range) -> Any:
    if rows == range(_count(x)):
        return x
    if not is_jagged(x) or rows.step != 1 or x.lengths() is not None:
        return _gathered(x, torch.tensor(rows, dtype=torch.int64))
    return _span(x.values(), x.offsets(), rows_axis(x), rows.start, rows.start + len(rows))


def _row(x: Any, row: int) -> Any:
    if not is_jagged(x):
        return x[row]
    offsets, row = x.offsets(), row % _count(x)
    length = offsets[row + 1] - offsets[row] if x.lengths() is None else x.lengths()[row]
    return x.values().narrow(rows_axis(x), int(offsets[row]), int(length))


def _is_whole(part: Any, size: int) -> bool:
    return isinstance(part, slice) and range(size)[part] == range(size)


def _chosen(x: Any, view: Index, picks: Index | None) -> tuple[Any, Index]:
    """Gives the rows that an index takes, as a number, a range or a tensor, and the index within each."""
    first, *within = view or [slice(None)]
    if first is None:
        _refuse("have a dimension before its rows")
    rows = range(_count(x))[first]
    if picks is None:
        return rows, tuple(within)
    if (
        isinstance(rows, int)
        or getattr(picks[0], "ndim", 0) != 1
        or not all(isinstance(part, slice) for part in picks[1:])
    ):
        _refuse("be indexed with arrays, but for a flat one of its rows")
    return rows.start + rows.step * (picks[0] % max(len(rows), 1)), tuple(within)


class _Nested(TorchWork):
    def shape(self, x: Any) -> Shape:
        return even_shape(x)

    def description(self, x: Any) -> str:
        return f"NestedTensor(rows={_count(x)}, dtype={x.dtype}, device={x.device})"

    def plain(self, x: Any) -> NoReturn:
        raise DTypeError("a nested tensor is not a dense array; pad it, or make a Ragged of it")

    def index(self, x: Any, view: Index, picks: Index | None) -> Any:
        rows, within = _chosen(x, view, picks)
        if isinstance(rows, int):
            return _row(x, rows)[within]
        x = _sliced(x, rows) if isinstance(rows, range) else _gathered(x, rows)
        sizes = even_shape(x)[1:]
        if len(within) <= len(sizes) and all(map(_is_whole, within, sizes)):
            return x
        axis = torch.empty(sizes, device="meta")[within].ndim
        x = self._as_jagged(x, "be indexed within its rows")
        return _jagged(x.values()[within], x.offsets(), axis)

    def _as_jagged(self, x: Any, what: str) -> Any:
        if not is_jagged(x):
            _refuse(f"{what} unless its layout is torch.jagged")
        return _packed(x)

    def reshape(self, x: Any, shape: Shape) -> Any:
        sizes = even_shape(x)
        if shape == sizes:
            return x
        if not shape and math.prod(sizes) == 1:
            return _row(x, 0)[(0,) * (len(sizes) - 1)]
        if shape[0] != sizes[0]:
            _refuse(f"change its {sizes[0]} rows to shape {list(shape)}")
        x = self._as_jagged(x, "be reshaped")
        values = x.values()
        return _jagged(
            values.reshape(shape[1:] + values.shape[len(sizes) - 1 :]), x.offsets(), len(shape) - 1
        )

    view = reshape

    def permute(self, x: Any, order: Shape) -> Any:
        if order == tuple(range(len(order))):
            return x
        if order[0] != 0:
            _refuse("have a dimension before its rows")
        x = _packed(x)
        values = x.values().permute(*(axis - 1 for axis in order[1:]), *range(len(order) - 1, x.ndim - 1))
        return _jagged(values, x.offsets(), len(order) - 1)

    def expand(self, x: Any, shape: Shape) -> Any:
        sizes = even_shape(x)
        if len(shape) != len(sizes):
            _refuse("have a dimension before its rows")
        if shape[0] != sizes[0]:
            x = _gathered(x, torch.zeros(shape[0], dtype=torch.int64))
        if shape[1:] == sizes[1:]:
            return x
        x = _packed(x)
        return _jagged(
            x.values().expand(*shape[1:], *[-1] * (x.ndim - len(shape))), x.offsets(), len(shape) - 1
        )

    def split(self, x: Any, sizes: list[int], axis: int) -> list[Any]:
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        if axis == 0 and is_jagged(x) and x.lengths() is None:
            values = x.values()
            return [_span(values, x.offsets(), rows_axis(x), *bound) for bound in bounds]
        return [self.index(x, (*[slice(None)] * axis, slice(*bound)), None) for bound in bounds]

    def unbind(self, x: Any, axis: int) -> list[Any]:
        if axis == 0 and is_jagged(x) and x.lengths() is None:
            values, bounds = x.values(), itertools.pairwise(x.offsets().tolist())
            return [values.narrow(rows_axis(x), start, stop - start) for start, stop in bounds]
        rows = range(even_shape(x)[axis])
        return [self.index(x, (*[slice(None)] * axis, row), None) for row in rows]

    def zeros(self, x: Any, shape: Shape) -> Any:
        if shape != even_shape(x):
            _refuse("be made for other rows, whose lengths are unknown")
        return torch.zeros_like(x)

    def stack(self, parts: list[Any], axis: int) -> Any:
        if axis == 0:
            _refuse("have a dimension before its rows, so it is joined with cat")
        sizes = even_shape(parts[0])
        self._check_joined(parts)
        return self.cat([self.reshape(part, (*sizes[:axis], 1, *sizes[axis:])) for part in parts], axis)

    def _check_joined(self, parts: list[Any]) -> None:
        if not all(is_nested_tensor(part) and is_jagged(part) == is_jagged(parts[0]) for part in parts):
            raise DTypeError("a nested tensor can be joined only with others of its layout")

    def cat(self, parts: list[Any], axis: int) -> Any:
        self._check_joined(parts)
        if not is_jagged(parts[0]):
            return torch.cat([part for part in parts if _count(part)] or parts, axis)
        parts = [_packed(part) for part in parts]
        jagged_axis = rows_axis(parts[0])
        if any(rows_axis(part) != jagged_axis for part in parts):
            raise ShapeError("the nested tensors are jagged in different dimensions")
        if axis:
            values = torch.cat([self._values_like(parts[0], part) for part in parts], axis - 1)
            return _jagged(values, parts[0].offsets(), jagged_axis)
        # torch allows values before the first row and after the last.
        spans = [(int(part.offsets()[0]), int(part.offsets()[-1])) for part in parts]
        used = [p.values().narrow(jagged_axis, a, b - a) for p, (a, b) in zip(parts, spans, strict=True)]
        offsets = _offsets_of(torch.cat([part.offsets().diff() for part in parts]))
        return _jagged(torch.cat(used, jagged_axis), offsets, jagged_axis)

    def _targets(self, x: Any, view: Index, picks: Index | None, value: Any) -> list[tuple[Any, Any]]:
        """Lists each row that is written to, and its value."""
        rows, within = _chosen(x, view, picks)
        if isinstance(rows, int):
            return [(_row(x, rows)[within], value)]
        targets = [_row(x, int(row))[within] for row in rows]
        if not isinstance(value, torch.Tensor) or not (value.is_nested or value.ndim):
            return [(target, value) for target in targets]
        if value.size(0) != len(targets):
            raise ShapeError(f"{value.size(0)} rows cannot be written to {len(targets)}")
        return list(zip(targets, value.unbind(), strict=True))

    def check_rows(self, x: Any, view: Index, picks: Index | None, value: Any) -> None:
        for target, row in self._targets(x, view, picks, value):
            if is_nested_tensor(row):
                raise ShapeError("a nested tensor cannot be written to one row")
            if isinstance(row, torch.Tensor) and row.ndim and row.shape != target.shape:
                raise ShapeError(
                    f"a row of shape {list(row.shape)} cannot be written to one of {list(target.shape)}"
                )

    def assign(self, x: Any, view: Index, picks: Index | None, value: Any) -> Any:
        if not is_nested_tensor(x):
            raise DTypeError("a nested tensor cannot be written to a dense one")
        # The value may be other rows of the same memory.
        value = value.clone() if isinstance(value, torch.Tensor) else value
        for target, row in self._targets(x, view, picks, value):
            target[...] = row
        return x

    def _values_like(self, x: Any, operand: Any) -> Any:
        """Gives what `operand` has for each of the values of `x`, which is packed."""
        if is_nested_tensor(operand):
            operand = self._as_jagged(operand, "be combined with a jagged one")
            if even_shape(operand)[0] != _count(x) or not operand.offsets().equal(x.offsets()):
                raise ShapeError("the nested tensors' rows differ in length")
            return operand.values()
        if not isinstance(operand, torch.Tensor) or not operand.ndim:
            return operand
        sizes = even_shape(x)
        if operand.ndim > len(sizes):
            raise ShapeError(f"shape {list(operand.shape)} does not go with a nested tensor's {list(sizes)}")
        places = torch.arange(x.values().size(len(sizes) - 1), device=x.device)
        rows = torch.bucketize(places, x.offsets()[1:-1], right=True)
        spread = operand.expand(sizes)[rows].movedim(0, -1)
        return spread.reshape(*spread.shape, *[1] * (x.ndim - len(sizes) - 1))

    def compute(self, name: str, operands: list[Any]) -> Any:
        x = next(filter(is_nested_tensor, operands))
        if not is_jagged(x):
            return super().compute(name, operands)
        x = _packed(x)
        values = super().compute(name, [self._values_like(x, operand) for operand in operands])
        # With the same offsets, torch takes the result for one of the same shape.
        return _jagged(values, x.offsets(), rows_axis(x))

    def update(self, name: str, operands: list[Any]) -> Any:
        x = operands[0]
        if not is_nested_tensor(x):
            raise DTypeError("a nested tensor cannot be written to a dense one")
        if not is_jagged(x):
            return super().update(name, operands)
        if x.lengths() is not None:
            _refuse("be changed in place while there are gaps between its rows")
        super().update(name, [self._values_like(x, operand) for operand in operands])
        return x

    def reduce(self, x: Any, name: str, dims: Shape, keepdim: bool, correction: float) -> Any:
        if dims or keepdim:
            _refuse("be reduced along chosen dimensions")
        values = torch.cat([row.flatten() for row in x.unbind()]) if _count(x) else x.values().flatten()
        return super().reduce(values, name, dims, keepdim, correction)


Nested = _Nested()
