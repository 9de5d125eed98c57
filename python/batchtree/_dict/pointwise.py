"""Arithmetic and comparisons, leaf by leaf. Most methods are made from the native engine's table."""

from __future__ import annotations

import numbers
from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any, Self

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, are_equal, from_objects
from batchtree._base import records
from batchtree._dict.comparing import compare_with_values
from batchtree._dict.family import Family


def _operator(name: str) -> Callable[[Pointwise, Any], Any]:
    return lambda self, other: self._pointwise(name, (self, other))


def _reflected(name: str) -> Callable[[Pointwise, Any], Any]:
    return lambda self, other: self._pointwise(name, (other, self))


def _in_place(name: str) -> Callable[[Pointwise, Any], Any]:
    return lambda self, other: self._pointwise_(name, (self, other))


def _comparison(name: str) -> Callable[[Pointwise, Any], Any]:
    def compare(self: Pointwise, other: Any) -> Any:
        if isinstance(other, Mapping) or records.as_dict(other) is not None:
            other = self._as_dict(other)
        elif not (_core.is_array(other) or isinstance(other, numbers.Number | np.generic)):
            return NotImplemented
        if (
            name in ("eq", "ne")
            and isinstance(other, _core.TensorDict)
            and (self._has_non_tensor() or other._has_non_tensor())
        ):
            return compare_with_values(name, self, other)
        result = self._pointwise(name, (self, other))
        result.is_locked = False
        return result

    return compare


def _scaled(operand: Any, factor: Any) -> Any:
    if isinstance(operand, np.ndarray) and operand.dtype.kind in "OSUTMm":
        raise _core.DTypeError(f"expected a dict or numbers but got an array of {operand.dtype}")
    return operand * factor


class Pointwise(Family):
    # This makes NumPy leave `array + td` to our operator.
    __array_ufunc__ = None

    __add__, __radd__, __iadd__ = _operator("add"), _reflected("add"), _in_place("add")
    __sub__, __rsub__, __isub__ = _operator("sub"), _reflected("sub"), _in_place("sub")
    __mul__, __rmul__, __imul__ = _operator("mul"), _reflected("mul"), _in_place("mul")
    __truediv__, __rtruediv__, __itruediv__ = _operator("div"), _reflected("div"), _in_place("div")
    __pow__, __rpow__, __ipow__ = _operator("pow"), _reflected("pow"), _in_place("pow")
    __mod__ = mod = _operator("remainder")
    mod.__doc__ = "The same as `self % other`."
    __and__ = __rand__ = _operator("bitwise_and")
    __or__ = __ror__ = _operator("bitwise_or")
    __xor__ = __rxor__ = _operator("bitwise_xor")
    __eq__, __ne__ = _comparison("eq"), _comparison("ne")
    __lt__, __le__ = _comparison("lt"), _comparison("le")
    __gt__, __ge__ = _comparison("gt"), _comparison("ge")

    def __neg__(self) -> Self:
        return self._pointwise("neg", (self,))

    def __abs__(self) -> Self:
        return self._pointwise("abs", (self,))

    def __invert__(self) -> Self:
        return self._pointwise("bitwise_not", (self,))

    def _binary(self, name: str, other: Any, default: Any) -> Self:
        if not (isinstance(default, str) and default == "intersection"):
            return self._pointwise(name, (self, other), default)
        other = self._as_dict(other)
        shared = [key for key in self.keys(True, True) if key in other]
        return self.select(*shared)._binary(name, other.select(*shared), None)

    def add(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """`self + alpha * other`. `default` stands in for absent keys, or is "intersection" to drop them."""
        return self._binary("add", other if alpha is None else other * alpha, default)

    def add_(self, other: Any, *, alpha: Any = None) -> Self:
        """`add`, in place."""
        return self._pointwise_("add", (self, other if alpha is None else other * alpha))

    def sub(self, other: Any, *, alpha: Any = None, default: Any = None) -> Self:
        """`self - alpha * other`, with `default` as in `add`."""
        return self._binary("sub", other if alpha is None else other * alpha, default)

    def sub_(self, other: Any, alpha: Any = None) -> Self:
        """`sub`, in place."""
        return self._pointwise_("sub", (self, other if alpha is None else other * alpha))

    def rsub(self, other: Any, *, alpha: float | None = None, default: Any = None) -> Self:
        """`other - alpha * self`, with `default` as in `add`."""
        return self._binary("mul", -1 if alpha is None else -alpha, None).add(other, default=default)

    def addcmul(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """`self + value * other1 * other2`."""
        return self.add(_scaled(other1, value) * other2)

    def addcmul_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """`addcmul`, in place."""
        return self.add_(_scaled(other1, value) * other2)

    def addcdiv(self, other1: Any, other2: Any, value: Any = 1) -> Self:
        """`self + value * other1 / other2`."""
        return self.add(_scaled(other1, value) / other2)

    def addcdiv_(self, other1: Any, other2: Any, *, value: Any = 1) -> Self:
        """`addcdiv`, in place."""
        return self.add_(_scaled(other1, value) / other2)

    def lerp(self, end: Any, weight: Any) -> Self:
        """`self + weight * (end - self)`."""
        return self._pointwise("lerp", (self, end, weight))

    def lerp_(self, end: Any, weight: Any) -> Self:
        """`lerp`, in place."""
        return self._pointwise_("lerp", (self, end, weight))

    def clamp(self, min: Any = None, max: Any = None, *, out: Any = None) -> Any:
        """Every value brought between `min` and `max`, which may be numbers, arrays or dicts."""
        if min is None and max is None:
            raise _core.ShapeError("clamp: give min, max or both")
        result = self if min is None else self._binary("clamp_min", min, None)
        return self._stored(result if max is None else result._binary("clamp_max", max, None), out=out)

    def where(
        self, condition: Any, other: Any, *, out: Any = None, pad: Any = None, update_batch_size: bool = False
    ) -> Any:
        """This dict's values where `condition` holds, and else `other`'s. `pad` stands in for absent keys.

        >>> td = TensorDict({"x": [1, 2]}, [2])
        >>> td.where(np.array([True, False]), -td)["x"]
        array([ 1, -2])
        """
        tree = records.either_as_dict(other)
        if tree is None and hasattr(other, "batch_size"):
            tree = records.from_foreign(other)
        result = self._pointwise("where", (self, condition, other), pad)
        if tree is not None and isinstance(pad, numbers.Number):
            # The padding takes each array's dtype, where an operand would promote it.
            for own, rest in (self, tree), (tree, self):
                for key, x in own.items(True, True):
                    if key not in rest and result.get(key).dtype != x.dtype:
                        mask = ~condition if own is self else condition
                        result[key] = own.select(key).masked_fill(mask, pad).get(key)
        if tree is not None:
            for key, mine in self._non_tensor_items():
                if isinstance(theirs := tree.get(key), NonTensorBase):
                    result[key] = _chosen(condition, mine, theirs)
        return result if out is None else out.update(result, update_batch_size=update_batch_size)

    def masked_fill(self, mask: Any, value: Any) -> Self:
        """A copy with `value` in the rows where `mask` holds."""
        return self._pointwise("masked_fill", (self, mask, value))

    def masked_fill_(self, mask: Any, value: Any) -> Self:
        """`masked_fill`, in place."""
        return self._pointwise_("masked_fill", (self, mask, value))

    if TYPE_CHECKING:
        # A type checker cannot see the methods that are made from the table.
        def _of_one(self) -> Self: ...
        def _of_two(self, other: Any, default: Any = None) -> Self: ...
        def _onto_one(self, other: Any) -> Self: ...

        abs = abs_ = acos = acos_ = asin = asin_ = atan = atan_ = bitwise_not = bitwise_not_ = _of_one
        ceil = ceil_ = cos = cos_ = cosh = cosh_ = erf = erf_ = erfc = erfc_ = exp = exp_ = expm1 = _of_one
        expm1_ = floor = floor_ = frac = frac_ = lgamma = lgamma_ = log = log_ = log1p = log1p_ = _of_one
        log2 = log2_ = log10 = log10_ = neg = neg_ = reciprocal = reciprocal_ = round = round_ = _of_one
        sigmoid = sigmoid_ = sign = sign_ = sin = sin_ = sinh = sinh_ = sqrt = sqrt_ = tan = tan_ = _of_one
        tanh = tanh_ = trunc = trunc_ = isfinite = isnan = isneginf = isposinf = _of_one
        bitwise_and = bitwise_or = bitwise_xor = clamp_max = clamp_min = div = logical_and = _of_two
        maximum = minimum = mul = pow = remainder = _of_two
        bitwise_and_ = bitwise_or_ = bitwise_xor_ = clamp_max_ = clamp_min_ = div_ = _onto_one
        logical_and_ = maximum_ = minimum_ = mul_ = pow_ = remainder_ = _onto_one


def _chosen(condition: Any, mine: NonTensorBase, theirs: NonTensorBase) -> NonTensorBase:
    if (
        isinstance(mine, NonTensorData)
        and isinstance(theirs, NonTensorData)
        and are_equal(mine.data, theirs.data)
    ):
        return mine
    flags = np.array(condition.tolist(), bool).reshape(
        (*condition.shape, *[1] * (len(mine.shape) - condition.ndim))
    )
    return from_objects(np.where(flags, mine._array, theirs._array))


def _methods(name: str, arity: int) -> tuple[Callable[..., Any], Callable[..., Any]]:
    def unary(self: Pointwise) -> Any:
        return self._pointwise(name, (self,))

    def unary_(self: Pointwise) -> Any:
        return self._pointwise_(name, (self,))

    def binary(self: Pointwise, other: Any, default: Any = None) -> Any:
        return self._binary(name, other, default)

    def binary_(self: Pointwise, other: Any) -> Any:
        return self._pointwise_(name, (self, other))

    return (unary, unary_) if arity == 1 else (binary, binary_)


def _add_the_table() -> None:
    for name, arity in _core.pointwise_functions().items():
        if arity > 2 or name in ("eq", "ne", "lt", "le", "gt", "ge"):
            continue
        for method_name, method in zip((name, name + "_"), _methods(name, arity), strict=True):
            # Predicates such as `isnan` have no form that works in place.
            if method_name not in vars(Pointwise) and not (
                method_name.startswith("is") and method_name.endswith("_")
            ):
                method.__name__ = method.__qualname__ = method_name
                method.__doc__ = f"`torch.Tensor.{method_name}` of every array."
                setattr(Pointwise, method_name, method)


_add_the_table()
