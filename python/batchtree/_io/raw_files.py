"""Files that are nothing but values, as `ndarray.tofile` writes them."""

from __future__ import annotations

import contextlib
from typing import Any

import numpy as np

from batchtree import _core


def load_raw(dict_type: type[Any], path: str, framework: str | None, access: str, dtype: Any) -> Any:
    """Gives the document, as `_core.load_file` gives it."""
    if isinstance(dtype, str) and dtype not in _core.dtype.__members__:
        # NumPy knows more names, such as ">u2". The engine words the error for one that neither knows.
        with contextlib.suppress(TypeError, ValueError, SyntaxError):
            dtype = np.dtype(dtype)
    is_big_endian = getattr(dtype, "byteorder", None) == ">"
    return _core.load_raw_file(path, access, dtype, is_big_endian, dict_type, framework)
