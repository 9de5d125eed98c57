"""How each framework does the work of a leaf that stays with it. The native engine calls these by name.

An index comes as two tuples that mean the same everywhere: `view` has integers, slices and None, and `picks`,
unless it is None, has whole slices and integer arrays.
"""

from __future__ import annotations

import copy
import functools
import itertools
import math
import operator
from collections.abc import Callable
from typing import Any

import numpy as np

from batchtree._arrays.array_likes import is_only_numbers
from batchtree._arrays.non_tensor import (
    NonTensorBase,
    NonTensorData,
    alike,
    are_equal,
    deepened,
    equal_rows,
    folded,
    from_objects,
)
from batchtree._base.warning import warn_user
from batchtree._core import ArgumentError, DTypeError, ShapeError

Shape = tuple[int, ...]
Index = tuple[Any, ...]

# Unlike the frameworks' functions, these take a number on either side.
_OPERATORS: dict[str, Callable[..., Any]] = {
    **{name: getattr(operator, name) for name in "add sub mul pow neg eq ne lt le gt ge".split()},  # noqa: SIM905
    "div": operator.truediv,
    "remainder": operator.mod,
    "bitwise_and": operator.and_,
    "bitwise_or": operator.or_,
    "bitwise_xor": operator.xor,
    "logical_and": lambda a, b: (a != 0) & (b != 0),
}


def _refuse_view(array: Any, shape: Shape) -> ShapeError:
    return ShapeError(
        f"shape {list(array.shape)} cannot be viewed as {list(shape)}; use reshape, which copies"
    )


class TorchWork:
    def __init__(self) -> None:
        import torch

        self.torch: Any = torch
        self.functions: dict[str, Any] = _OPERATORS | {
            "where": lambda a, condition, b: torch.where(condition, a, b),
            "maximum": lambda a, b: a.maximum(b) if torch.is_tensor(b) else a.clamp_min(b),
            "minimum": lambda a, b: a.minimum(b) if torch.is_tensor(b) else a.clamp_max(b),
        }
        methods = {name: name for name in ("reshape", "permute", "expand", "unbind", "clone", "contiguous")}
        methods |= {"split": "split_with_sizes", "zeros": "new_zeros", "cast": "to", "view_as": "view"}
        as_they_are = {name: getattr(torch.Tensor, method) for name, method in methods.items()}
        for name, function in (as_they_are | {"stack": torch.stack, "cat": torch.cat}).items():
            if not hasattr(type(self), name):
                setattr(self, name, function)

    def move(self, x: Any, *arguments: Any) -> Any:
        # A subclass, such as a quantized weight, may have its own way to another device.
        return x.to(*arguments)

    def plain(self, x: Any) -> Any:
        # Other subclasses, such as torchvision's boxes and masks, mean more than their values.
        if (
            type(x).__name__ not in ("Tensor", "Parameter", "Image", "Video")
            or x.layout != self.torch.strided
        ):
            return x
        # The copy applies a pending negation or conjugation and aligns the memory.
        return x.as_subclass(self.torch.Tensor).clone()

    def index(self, x: Any, view: Index, picks: Index | None) -> Any:
        if view or picks is None:
            x = x[view]
        return x if picks is None else x[picks]

    def view(self, x: Any, shape: Shape) -> Any:
        try:
            return x.view(shape)
        except RuntimeError as error:
            raise _refuse_view(x, shape) from error

    def assign(self, x: Any, view: Index, picks: Index | None, value: Any) -> Any:
        if picks is None:
            x[view or ...] = value
        else:
            (x[view] if view else x)[picks] = value.to(x) if self.torch.is_tensor(value) else value
        return x

    def compute(self, name: str, operands: list[Any]) -> Any:
        return (self.functions.get(name) or getattr(self.torch, name))(*operands)

    def update(self, name: str, operands: list[Any]) -> Any:
        name = {"maximum": "clamp_min", "minimum": "clamp_max"}.get(name, name)
        return getattr(operands[0], name + "_")(*operands[1:])

    def reduce(self, x: Any, name: str, dims: Shape, keepdim: bool, correction: float) -> Any:
        if name in ("min", "max") and dims:
            return getattr(x, name)(dims[0], keepdim).values
        if name in ("argmin", "argmax"):
            return getattr(x, name[3:])(dims[0], keepdim).indices
        if name in ("min", "max", "prod") and not dims:
            return getattr(x, name)().reshape([1] * x.ndim if keepdim else [])
        if name == "norm":
            return self.torch.linalg.vector_norm(x, dim=dims or None, keepdim=keepdim)
        if name == "prod":
            return functools.reduce(lambda y, dim: y.prod(dim, keepdim), sorted(dims, reverse=True), x)
        options = {"correction": correction} if name in ("std", "var") else {}
        return getattr(x, name)(dim=dims or tuple(range(x.ndim)) or 0, keepdim=keepdim, **options)


def _is_blank(x: Any, value: Any) -> bool:
    """Zero is the empty string, as it is in `numpy.zeros`."""
    return x.dtype.kind in "SUTMm" and isinstance(value, int | float) and value == 0


class _NumPy:
    """Works on NumPy arrays that the engine cannot view, such as text, dates and another byte order."""

    xp: Any = np

    def plain(self, x: Any) -> Any:
        if np.ma.isMaskedArray(x) and x.dtype.names is None and np.ma.is_masked(x):
            raise DTypeError(
                f"the mask of a MaskedArray would be lost ({x.mask.sum()} of {x.size} values are "
                "masked); use its filled(), and numpy.ma.getmaskarray for the mask"
            )
        return np.asarray(x)

    def element_bytes(self, x: Any) -> Any:
        return np.asarray(x)[..., None].view(np.uint8) if is_only_numbers(x) else None

    def time_counts(self, x: Any) -> tuple[Any, str]:
        """Gives times as int64, and the name of their dtype."""
        return np.asarray(self.plain(x), x.dtype.newbyteorder("=")).view(np.int64), x.dtype.str[1:]

    def index(self, x: Any, view: Index, picks: Index | None) -> Any:
        # The ellipsis keeps NumPy from returning a scalar.
        x = x[(*view, ...)]
        return x if picks is None else x[picks]

    def reshape(self, x: Any, shape: Shape) -> Any:
        return x.reshape(shape)

    def view(self, x: Any, shape: Shape) -> Any:
        result = x.reshape(shape)
        if x.size and not np.may_share_memory(x, result):
            raise _refuse_view(x, shape)
        return result

    def permute(self, x: Any, order: Shape) -> Any:
        return x.transpose(order)

    def expand(self, x: Any, shape: Shape) -> Any:
        if np.ma.isMaskedArray(x):
            return np.ma.array(self.expand(x.data, shape), mask=self.expand(np.ma.getmaskarray(x), shape))
        return x[...] if x.shape == shape else self.xp.broadcast_to(x, shape)

    def split(self, x: Any, sizes: list[int], axis: int) -> list[Any]:
        bounds = itertools.pairwise(itertools.accumulate(sizes, initial=0))
        return [self.index(x, (*[slice(None)] * axis, slice(*bound)), None) for bound in bounds]

    def unbind(self, x: Any, axis: int) -> list[Any]:
        return [self.index(x, (*[slice(None)] * axis, row), None) for row in range(x.shape[axis])]

    def clone(self, x: Any) -> Any:
        return x.copy("K")

    def contiguous(self, x: Any) -> Any:
        return x if x.flags.c_contiguous else x.copy()

    def zeros(self, x: Any, shape: Shape) -> Any:
        return (np.ma if np.ma.isMaskedArray(x) else self.xp).zeros(shape, x.dtype)

    def cast(self, x: Any, dtype: str) -> Any:
        return x if x.dtype.kind in "OSUTMm" else x.astype(dtype)

    def move(self, x: Any, device: str) -> Any:
        if device != "cpu" and x.dtype.kind not in "OSUTMm":
            raise ArgumentError(f"a NumPy array cannot move to {device!r}")
        return x

    def view_as(self, x: Any, dtype: str) -> Any:
        return x.view(dtype)

    def stack(self, parts: list[Any], axis: int) -> Any:
        return (np.ma if any(map(np.ma.isMaskedArray, parts)) else self.xp).stack(parts, axis)

    def cat(self, parts: list[Any], axis: int) -> Any:
        return (np.ma if any(map(np.ma.isMaskedArray, parts)) else self.xp).concatenate(parts, axis)

    def check_write(self, x: Any, values: list[Any]) -> None:
        if not x.flags.writeable:
            raise ArgumentError("cannot write to an array whose memory is read-only")
        is_text = x.dtype.kind in "SU" and not _is_blank(x, values[0])
        if is_text and np.any(
            np.strings.str_len(np.asarray(values[0], "T")) > x.itemsize // x.dtype.alignment
        ):
            raise ArgumentError(f"the text is longer than dtype {x.dtype} holds")

    def assign(self, x: Any, view: Index, picks: Index | None, value: Any) -> Any:
        x[(*view, ...)][... if picks is None else picks] = (
            np.zeros((), x.dtype) if _is_blank(x, value) else value
        )
        return x


class _Jax(_NumPy):
    def __init__(self) -> None:
        import jax

        self.jax: Any = jax
        xp: Any = jax.numpy
        self.xp = xp
        self.functions: dict[str, Any] = _OPERATORS | {
            "where": lambda a, condition, b: xp.where(condition, a, b),
            "masked_fill": lambda a, mask, value: xp.where(mask, xp.asarray(value, a.dtype), a),
            "clamp_min": xp.maximum,
            "clamp_max": xp.minimum,
            "lerp": lambda a, end, weight: a + weight * (end - a),
            "frac": lambda a: a - xp.trunc(a),
            "reciprocal": lambda a: 1 / a,
            "sigmoid": lambda a: jax.nn.sigmoid(a / 1),
            "erf": lambda a: jax.lax.erf(a / 1),
            "erfc": lambda a: jax.lax.erfc(a / 1),
            "lgamma": lambda a: jax.lax.lgamma(a / 1),
        }

    def view(self, x: Any, shape: Shape) -> Any:
        return x.reshape(shape)

    def clone(self, x: Any) -> Any:
        return x.copy()

    def contiguous(self, x: Any) -> Any:
        return x

    def move(self, x: Any, device: str) -> Any:
        backend, _, index = device.partition(":")
        return self.jax.device_put(x, self.jax.local_devices(backend=backend)[int(index or 0)])

    def check_write(self, x: Any, values: list[Any]) -> None:
        """A write gives a new array, which takes the old one's place."""

    def assign(self, x: Any, view: Index, picks: Index | None, value: Any) -> Any:
        return x.at[view if picks is None else picks].set(self.xp.asarray(value).astype(x.dtype))

    def compute(self, name: str, operands: list[Any]) -> Any:
        return (self.functions.get(name) or getattr(self.xp, name))(*operands)

    def reduce(self, x: Any, name: str, dims: Shape, keepdim: bool, correction: float) -> Any:
        if name == "norm":
            return self.xp.linalg.vector_norm(x, axis=dims or None, keepdims=keepdim)
        function = self.jax.nn.logsumexp if name == "logsumexp" else getattr(self.xp, name)
        options = {"correction": correction} if name in ("std", "var") else {}
        return function(x, axis=dims[0] if len(dims) == 1 else dims or None, keepdims=keepdim, **options)


NumPy = _NumPy()


class _NonTensor:
    """Does the same work on the array of objects inside a `NonTensorData` or a `NonTensorStack`."""

    def __getattr__(self, name: str) -> Callable[..., Any]:
        def method(x: NonTensorBase, *arguments: Any) -> Any:
            result = getattr(NumPy, name)(x._array, *arguments)
            return (
                [self._like(x, part) for part in result]
                if isinstance(result, list)
                else self._like(x, result)
            )

        return method

    def _like(self, x: NonTensorBase, array: Any) -> NonTensorBase:
        like = NonTensorData(x.data, array.shape) if isinstance(x, NonTensorData) else from_objects(array)
        if x._is_beside_maps and np.may_share_memory(x._array, array):
            like._is_beside_maps = True
        return like

    def fitted(self, x: NonTensorBase, shape: Shape) -> NonTensorBase:
        if isinstance(x, NonTensorData):
            return x if x.shape == shape else NonTensorData(x.data, shape)
        if len(x.shape) < len(shape):
            return from_objects(deepened(x._array, len(shape)))
        if len(x.shape) > len(shape) > 0 and x._is_shape_guessed:
            return from_objects(folded(x._array, len(shape)))
        return x

    def view(self, x: NonTensorBase, shape: Shape) -> Any:
        return self.reshape(x, shape)

    def clone(self, x: NonTensorBase) -> NonTensorBase:
        return copy.deepcopy(x)

    def contiguous(self, x: NonTensorBase) -> NonTensorBase:
        return x

    def carried(self, x: NonTensorBase) -> NonTensorBase:
        return (
            NonTensorData(x.data, x.shape) if isinstance(x, NonTensorData) else from_objects(x._array.copy())
        )

    def zeros(self, x: NonTensorBase, shape: Shape) -> NonTensorBase:
        return (
            NonTensorData(None, shape) if isinstance(x, NonTensorData) else from_objects(np.full(shape, None))
        )

    def stack(self, parts: list[Any], axis: int) -> NonTensorBase:
        self.check_write(None, parts)
        return from_objects(np.stack(alike([part._array for part in parts]), axis))

    def cat(self, parts: list[Any], axis: int) -> NonTensorBase:
        self.check_write(None, parts)
        joined = np.concatenate(alike([part._array for part in parts], axis), axis)
        is_uniform = all(
            isinstance(part, NonTensorData) and are_equal(part.data, parts[0].data) for part in parts
        )
        return self._like(parts[0], joined) if is_uniform else from_objects(joined)

    def check_write(self, _x: Any, values: list[Any]) -> None:
        if not all(isinstance(value, NonTensorBase) for value in values):
            raise DTypeError("an array cannot go among values that are not arrays")

    def assign(
        self, x: NonTensorBase, view: Index, picks: Index | None, value: NonTensorBase
    ) -> NonTensorBase:
        present = NumPy.index(x._array, view, picks)
        # One side may hold as lists what the other has as dimensions.
        if value._array.ndim > present.ndim:
            value = from_objects(folded(value._array, present.ndim))
        elif value._array.ndim < present.ndim and any(isinstance(row, list) for row in value._array.flat):
            value = from_objects(deepened(value._array, present.ndim))
            if value.shape != present.shape:
                raise ShapeError(f"the lists do not fit rows of shape {list(present.shape)}")
        if x._is_beside_maps and not equal_rows(from_objects(present), value).all():
            warn_user(
                "a value that is not an array is not mapped, so this write stays in this process; "
                "call memmap_() to save it"
            )
        written = self._assigned(x, view, picks, value)
        written._is_beside_maps = x._is_beside_maps
        return written

    def _assigned(
        self, x: NonTensorBase, view: Index, picks: Index | None, value: NonTensorBase
    ) -> NonTensorBase:
        if not x._array.flags.writeable and isinstance(x, NonTensorData) and isinstance(value, NonTensorData):
            covers_all = picks is None and x._array[(*view, ...)].size == math.prod(x.shape)
            if covers_all or are_equal(x.data, value.data):
                return NonTensorData(value.data, x.shape)
        array = NumPy.assign(
            x._array if x._array.flags.writeable else x._array.copy(), view, picks, value._array
        )
        return x if array is x._array else from_objects(array)

    def compute(self, name: str, _operands: list[Any]) -> Any:
        raise DTypeError(f"a value that is not an array has no {name}")


NonTensor = _NonTensor()


def __getattr__(name: str) -> Any:
    # These adapters are made when their first array is met, by which time its framework has been imported.
    if name not in ("Torch", "Jax"):
        raise AttributeError(name)
    return TorchWork() if name == "Torch" else _Jax()
