"""`assert_close`, which compares two dicts within tolerances."""

from __future__ import annotations

import sys
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._dict.functions import dict_of
from batchtree._dict.keys import key_parts

# These are torch's relative and absolute tolerances. Other dtypes are compared exactly.
_TOLERANCES = {
    "float16": (1e-3, 1e-5),
    "bfloat16": (1.6e-2, 1e-5),
    "float32": (1.3e-6, 1e-5),
    "complex64": (1.3e-6, 1e-5),
    "float64": (1e-7, 1e-7),
    "complex128": (1e-7, 1e-7),
}


def assert_close(
    actual: Any,
    expected: Any,
    rtol: float | None = None,
    atol: float | None = None,
    equal_nan: bool = True,
    intersection: bool = False,
    msg: str = "",
) -> bool:
    """Raises unless two dicts have the same keys, and arrays as close as `torch.testing.assert_close` asks.

    With `intersection`, only the keys of both count. Values that are not arrays are not compared.

    >>> assert_close(TensorDict(x=np.ones(2)), TensorDict(x=np.ones(2) + 1e-9))
    True
    """
    if (rtol is None) != (atol is None):
        raise _core.ArgumentError("assert_close: give both rtol and atol, or neither")
    first, second = dict_of(actual, "assert_close"), dict_of(expected, "assert_close")
    if not intersection and (odd := first.keys(True) ^ second.keys(True)):
        raise _core.KeyMismatchError(f"assert_close: only one of them has {sorted(odd, key=key_parts)}")
    for key in first.keys(True, True):
        if key in second and (fault := _difference(first.get(key), second.get(key), rtol, atol, equal_nan)):
            raise AssertionError(f"key {key_parts(key)} does not match: {fault}" + (msg and f"\n{msg}"))
    for key in second.keys(True, True) - first.keys(True, True):
        if key in first:
            raise AssertionError(f"key {key_parts(key)} does not match: only the expected one is an array")
    return True


def _difference(a: Any, b: Any, rtol: Any, atol: Any, equal_nan: bool) -> str | None:
    if not (_core.is_array(b) or isinstance(b, _core.Ragged)):
        return "only the actual one is an array"
    if any(isinstance(x, _core.Ragged) or getattr(x, "is_nested", False) for x in (a, b)):
        if a.shape[0] != b.shape[0]:
            return f"they have {a.shape[0]} and {b.shape[0]} rows"
        faults = (_difference(a[row], b[row], rtol, atol, equal_nan) for row in range(a.shape[0]))
        return next(filter(None, faults), None)
    if _core.is_torch_tensor(a) or _core.is_torch_tensor(b):
        pair = [x.data if _core.is_torch_tensor(x) else _core.convert(x, "torch") for x in (a, b)]
        try:
            sys.modules["torch"].testing.assert_close(*pair, rtol=rtol, atol=atol, equal_nan=equal_nan)
        except AssertionError as error:
            return str(error)
        return None
    a, b = np.asarray(a), np.asarray(b)
    if (a.shape, a.dtype.name) != (b.shape, b.dtype.name) and not (a.dtype.kind == b.dtype.kind == "U"):
        return f"they are {a.dtype} {list(a.shape)} and {b.dtype} {list(b.shape)}"
    tolerances = _TOLERANCES.get(a.dtype.name) if rtol is None or a.dtype.kind in "OSUTMm" else (rtol, atol)
    same = np.asarray(
        a == b if tolerances is None else np.isclose(a, b, tolerances[0], tolerances[1], equal_nan)
    )
    return None if same.all() else f"{same.size - same.sum()} of {same.size} elements differ"
