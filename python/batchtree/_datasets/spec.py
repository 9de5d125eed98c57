"""Requirements for named fields."""

from __future__ import annotations

import operator
from collections.abc import Iterator, Mapping, Sequence
from typing import Any

from batchtree import _core
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._datasets.tensor_dataset import TensorDataset


class Field:
    """What one field must be. `dtype` and `format` may be wildcards. In `shape`, -1 or None is any size.

    >>> Field("uint8", "nchw", shape=[None, 3, 32, 32])
    Field(dtype='uint8', format='nchw', shape=(-1, 3, 32, 32))
    """

    def __init__(
        self, dtype: Any = None, format: Any = None, shape: Sequence[int | None] | None = None
    ) -> None:
        self.dtype = _core.dtype.any if dtype is None else _core.dtype(dtype)
        self.format = _core.format.any if format is None else _core.format(format)
        self.shape = (
            None if shape is None else tuple(-1 if size is None else operator.index(size) for size in shape)
        )
        if self.shape and min(self.shape) < -1:
            raise _core.ArgumentError(f"Field: shape {self.shape} has a size below -1")

    def __repr__(self) -> str:
        return f"Field(dtype={str(self.dtype)!r}, format={str(self.format)!r}, shape={self.shape})"

    def __getstate__(self) -> tuple[Any, ...]:
        return PICKLE_VERSION, self.dtype, self.format, self.shape

    def __setstate__(self, state: tuple[Any, ...]) -> None:
        check_pickle_version(state[0], "Field")
        _, self.dtype, self.format, self.shape = state


class Spec:
    """A `Field` for each key. Fields that share a numbered wildcard, `any_1` to `any_5`, must agree on it.

    >>> spec = Spec({"x": Field("any_1", shape=[-1, 2]), "y": Field("any_1")})
    >>> spec.check({"x": [[1.0, 2.0]], "y": [3]})
    Traceback (most recent call last):
    batchtree.SpecError: Spec: "x" and "y" share dtype any_1 but have float64 and int64
    """

    def __init__(self, fields: Mapping[Any, Any]) -> None:
        self.fields = dict(_flattened(fields, ()))

    def check(self, data: Any) -> None:
        """Takes a `TensorDict`, a mapping, a `TensorDataset` or a named batch. The error names the fields."""
        if isinstance(data, TensorDataset):
            data = data._as_dict()
        elif not isinstance(data, _core.TensorDict):
            data = _core.TensorDict(data._asdict() if hasattr(data, "_asdict") else data)
        _core.check_spec(list(self.fields.items()), data)

    def __repr__(self) -> str:
        return f"Spec({self.fields!r})"

    def __getstate__(self) -> tuple[int, dict[Any, Field]]:
        return PICKLE_VERSION, self.fields

    def __setstate__(self, state: tuple[int, dict[Any, Field]]) -> None:
        check_pickle_version(state[0], "Spec")
        self.fields = state[1]


def _flattened(fields: Mapping[Any, Any], path: tuple[Any, ...]) -> Iterator[tuple[Any, Field]]:
    for key, field in fields.items():
        full = (*path, *key) if isinstance(key, tuple) else (*path, key)
        if isinstance(field, Mapping):
            yield from _flattened(field, full)
        elif isinstance(field, Field):
            yield (full if len(full) != 1 else full[0]), field
        else:
            raise _core.DTypeError(f"Spec: expected a Field for {key!r} but got {type(field).__name__}")
