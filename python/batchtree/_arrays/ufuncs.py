"""What NumPy's ufuncs and other functions do when an argument is a `Tensor`."""

from __future__ import annotations

from typing import Any

import numpy as np

from batchtree._core import Tensor

_REFLECTED = {
    np.add: "__radd__",
    np.subtract: "__rsub__",
    np.multiply: "__rmul__",
    np.divide: "__rtruediv__",
    np.equal: "__eq__",
    np.not_equal: "__ne__",
    np.less: "__gt__",
    np.less_equal: "__ge__",
    np.greater: "__lt__",
    np.greater_equal: "__le__",
}
# These would call the method of their name, whose arguments and results are torch's.
_REDUCTIONS = {np.sum, np.mean, np.min, np.max, np.amin, np.amax}


def apply(ufunc: Any, method: str, *inputs: Any, **options: Any) -> Any:
    """`array + tensor` is our operator, so that both sides promote alike. The rest is NumPy's."""
    if method == "__call__" and not options and ufunc in _REFLECTED and isinstance(inputs[1], Tensor):
        return getattr(inputs[1], _REFLECTED[ufunc])(inputs[0])
    # NumPy would write behind the back of a torch owner, or into a copy of a dtype that it lacks.
    written = (*options.get("out", ()), *(inputs[:1] if method == "at" else ()))
    if any(isinstance(each, Tensor) for each in (*written, options.get("where"))):
        return NotImplemented
    return getattr(ufunc, method)(*(x.numpy() if isinstance(x, Tensor) else x for x in inputs), **options)


def call(function: Any, types: Any, arguments: tuple[Any, ...], options: dict[str, Any]) -> Any:
    """Runs NumPy's own function, unless another library's array among the arguments may want to."""
    numpys = np.ndarray.__array_function__
    if any(not issubclass(each, Tensor) and each.__array_function__ is not numpys for each in types):
        return NotImplemented
    if function in _REDUCTIONS:
        arguments = (*map(np.asanyarray, arguments[:1]), *arguments[1:])
        options = {name: np.asanyarray(x) if name in ("a", "where") else x for name, x in options.items()}
    return numpys(np.empty(0), function, (), arguments, options)
