"""Reductions, leaf by leaf or over all of them."""

from __future__ import annotations

import builtins
import math
import operator
from collections.abc import Callable
from typing import Any, NamedTuple, Self

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData
from batchtree._base.wrong_calls import described
from batchtree._dict.family import Family, on_any
from batchtree._trees import joins

KeyChange = Callable[[Any], Any] | None


class Extremes(NamedTuple):
    """The smallest or largest values along a dimension, and where they are."""

    values: Any
    indices: Any


def _rekeyed(tree: Any, change: KeyChange) -> Any:
    return (
        tree
        if change is None
        else tree.empty().update({change(key): leaf for key, leaf in tree.items(True, True)})
    )


def _with_dtype(name: str) -> Callable[..., Any]:
    def method(
        self: Reductions,
        dim: Any = None,
        keepdim: bool = False,
        *,
        dtype: Any = None,
        reduce: bool | None = None,
        key_transform: KeyChange = None,
    ) -> Any:
        result = (self if dtype is None else self.to(dtype))._reduced(name, dim, keepdim, reduce)
        return result if reduce else _rekeyed(result if dtype is None else result.to(dtype), key_transform)

    return _described(method, name)


def _with_correction(name: str) -> Callable[..., Any]:
    def method(
        self: Reductions,
        dim: Any = None,
        keepdim: bool = False,
        *,
        correction: float = 1,
        reduce: bool | None = None,
        key_transform: KeyChange = None,
    ) -> Any:
        result = self._reduced(name, dim, keepdim, reduce, correction)
        return result if reduce else _rekeyed(result, key_transform)

    return _described(method, name)


def _plain(name: str) -> Callable[..., Any]:
    def method(
        self: Reductions, dim: Any = None, keepdim: bool = False, *, reduce: bool | None = None
    ) -> Any:
        return self._reduced(name, dim, keepdim, reduce)

    return _described(method, name)


def _with_indices(name: str) -> Callable[..., Any]:
    def method(
        self: Reductions,
        dim: Any = None,
        keepdim: bool = False,
        *,
        reduce: bool | None = None,
        return_indices: bool = True,
    ) -> Any:
        if isinstance(dim, tuple | list):
            raise _core.DTypeError(f"{name}: expected one dimension; a{name} takes several")
        values = self._reduced(name, dim, keepdim, reduce)
        if dim is None or not return_indices:
            return values
        return Extremes(values, self._reduced("arg" + name, dim, keepdim, reduce))

    return _described(method, name)


def _described(method: Callable[..., Any], name: str) -> Callable[..., Any]:
    method.__name__ = method.__qualname__ = name
    method.__doc__ = (
        f'The {name} of each array: over batch dimensions, over the rest with `dim="feature"`, or by '
        "default over all. With `reduce` the arrays are joined first, and the result is one array."
    )
    return method


def _running(name: str, dim: int, wants_indices: bool) -> Callable[[Any], Any]:
    def of_array(xp: Any, x: Any) -> Any:
        values = (xp.minimum if name == "cummin" else xp.maximum).accumulate(x, axis=dim)
        if not wants_indices:
            return values
        places = xp.arange(x.shape[dim]).reshape(-1, *[1] * (x.ndim - dim - 1))
        # As in torch, the latest of equal values counts, and a NaN beats any.
        return xp.maximum.accumulate(xp.where((x == values) | (x != x), places, 0), axis=dim)

    return on_any(lambda x: getattr(x, name)(dim)[wants_indices], of_array)


def _cumulative(name: str, noun: str) -> Callable[..., Any]:
    def method(self: Reductions, dim: int, *, reduce: bool | None = None, return_indices: bool = True) -> Any:
        dim = self._dim(operator.index(dim))
        source = self._joined(dim) if reduce else self
        values = source._map(_running(name, dim, False))
        if not (return_indices or reduce):
            return values
        indices = source._map(_running(name, dim, True))
        return Extremes(values["all"], indices["all"]) if reduce else Extremes(values, indices)

    method.__name__ = method.__qualname__ = name
    method.__doc__ = (
        f"The {noun} value so far along a batch dimension, and with `return_indices` where that is. "
        "With `reduce` the arrays are joined along it first."
    )
    return method


def _quantiles(level: Any, q: Any, dim: Any, keepdim: bool, interpolation: str) -> Any:
    """Takes the quantiles over one batch dimension, over the features, or with None over everything."""
    rank, leading = level.batch_dims, np.shape(q)
    sizes, names = list(level.batch_size), list(level.names)
    if dim is None:
        sizes, names = ([1] * rank, names) if keepdim else ([], [])
    elif dim != "feature":
        sizes[dim : dim + 1], names[dim : dim + 1] = ([1], [names[dim]]) if keepdim else ([], [])
    if dim is not None or keepdim:
        sizes, names = [*leading, *sizes], [*[None] * len(leading), *names]
    axis = -1 if dim == "feature" else dim

    def of_array(xp: Any, x: Any) -> Any:
        found = xp.quantile(x, xp.asarray(q), axis=axis, keepdims=keepdim, method=interpolation)
        return found.astype(x.dtype if x.dtype.kind == "f" else "float32")

    compute = on_any(
        lambda x: x.quantile(
            q if _core.is_torch_tensor(q) else x.new_tensor(q.tolist()),
            axis,
            keepdim,
            interpolation=interpolation,
        ),
        of_array,
    )
    result = level._empty(sizes, level.device, names)
    for key, value in level._raw_items():
        if isinstance(value, _core.TensorDict):
            result[key] = _quantiles(value, q, dim, keepdim, interpolation)
        elif isinstance(value, NonTensorData):
            result[key] = NonTensorData(value.data)
        elif not isinstance(value, NonTensorBase):
            flat = (*value.shape[:rank], math.prod(value.shape[rank:]))
            result[key] = compute(value.reshape(flat) if dim == "feature" else value)
    return result


class Reductions(Family):
    def _reduced(
        self,
        name: str,
        dim: Any,
        keepdim: builtins.bool,
        as_one: builtins.bool | None,
        correction: builtins.float = 1,
    ) -> Any:
        features = isinstance(dim, str)
        if features and dim != "feature":
            raise _core.ArgumentError(f'{name}: dim must be integers or "feature", not {dim!r}')
        dims = () if features or dim is None else dim
        result = (self._joined(dim) if as_one else self)._reduce(
            name, dims, features, builtins.bool(keepdim), correction
        )
        return result["all"] if as_one else result

    def _joined(self, dim: Any) -> Self:
        """Joins all the arrays into one entry, end to end along what is to be reduced."""
        parts = []
        for leaf in self.values(True, True):
            whole = self._empty(leaf.shape, None, None).set("all", leaf)
            if dim is None:
                parts.append(whole.reshape(-1))
            elif dim == "feature":
                parts.append(whole.reshape(*self.batch_size, math.prod(leaf.shape[self.batch_dims :])))
            else:
                parts.append(whole)
        if not parts:
            raise _core.ShapeError("the TensorDict has no arrays to reduce")
        first = dim[0] if isinstance(dim, tuple | list) else dim
        joined: Self = joins.cat(parts, -1 if dim in (None, "feature") else self._dim(first))
        if dim is not None:
            joined.batch_size = joined.batch_size[: self.batch_dims]
        return joined

    def _truth(self, name: str, dim: builtins.int | None, combine: Callable[[Any], builtins.bool]) -> Any:
        result = self._reduced(name, dim, False, False)
        return combine(result.values(True, True)) if dim is None else result

    def all(self, dim: builtins.int | None = None) -> Any:
        """Whether every value is true, or a dict of that along a batch dimension.

        >>> td = TensorDict({"x": [1, 2], "y": [0, 3]}, [2])
        >>> (td >= 0).all(), (td > 0).all()
        (True, False)
        """
        return self._truth("all", dim, builtins.all)

    def any(self, dim: builtins.int | None = None) -> Any:
        """Whether any value is true, or a dict of that along a batch dimension."""
        return self._truth("any", dim, builtins.any)

    def norm(self, *, out: Any = None, dtype: Any = None, key_transform: KeyChange = None) -> Any:
        """The Euclidean norm of each array."""
        return self._stored(
            _rekeyed(self.to(dtype)._reduced("norm", None, False, False), key_transform), out=out
        )

    def logsumexp(self, dim: Any = None, keepdim: builtins.bool = False, *, out: Any = None) -> Any:
        """The log of the sum of exponentials over some batch dimensions, or by default over all."""
        dims = tuple(range(self.batch_dims)) if dim is None else dim
        return self._stored(self._reduced("logsumexp", dims, keepdim, False), out=out)

    def softmax(self, dim: builtins.int, dtype: Any = None) -> Any:
        """The softmax of each array along a batch dimension."""
        source: Any = self.to(dtype)
        return (source - source.logsumexp(dim, True)).exp()

    def quantile(
        self,
        q: Any,
        dim: Any = None,
        keepdim: builtins.bool = False,
        *,
        interpolation: str = "linear",
        reduce: builtins.bool | None = None,
        key_transform: KeyChange = None,
    ) -> Any:
        """Takes `torch.quantile` of each array, with one `dim` and `reduce` as in `sum`.

        Several quantiles make a first batch dimension.

        >>> TensorDict({"x": [1.0, 2.0, 4.0]}, [3]).quantile(0.75, 0)["x"].item()
        3.0
        """
        if interpolation not in ("linear", "lower", "higher", "midpoint", "nearest"):
            raise _core.ArgumentError(f"quantile: there is no interpolation {interpolation!r}")
        if not _core.is_torch_tensor(q):
            q = np.asarray(_core.Tensor(q, "float64"))
        if q.ndim > 1 or not ((q >= 0) & (q <= 1)).all():
            raise _core.ShapeError("quantile: expected a number or a list of numbers from 0 to 1 for q")
        is_features = isinstance(dim, str) and dim == "feature"
        if is_features and keepdim:
            raise _core.DTypeError('quantile: dim="feature" cannot keep its dimensions')
        if isinstance(dim, tuple | list):
            if len(dim) != 1:
                raise _core.ShapeError(
                    f"quantile: expected one dimension but got {list(dim)}; flatten them first"
                )
            (dim,) = dim
        if not (dim is None or is_features):
            if not isinstance(dim, int | np.integer):
                raise _core.DTypeError(f"quantile: expected an integer for dim but got {described(dim)}")
            dim = self._dim(int(dim))
        source = self._joined(dim) if reduce else self
        result = _quantiles(source, q, dim, builtins.bool(keepdim), interpolation)
        return result["all"] if reduce else _rekeyed(result, key_transform)

    cummin, cummax = _cumulative("cummin", "smallest"), _cumulative("cummax", "largest")
    sum, nansum, prod = _with_dtype("sum"), _with_dtype("nansum"), _with_dtype("prod")
    mean, nanmean = _with_dtype("mean"), _with_dtype("nanmean")
    std, var = _with_correction("std"), _with_correction("var")
    amin, amax = _plain("amin"), _plain("amax")
    min, max = _with_indices("min"), _with_indices("max")
