"""A dataset of arrays that share their first dimension."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

from batchtree import _core
from batchtree._samples import checked_names, sample_type
from batchtree._versions import PICKLE_VERSION, check_pickle_version


class TensorDataset:
    """Arrays that share their first dimension, as in torch, with optional names.

    A sample is a tuple, or a namedtuple if the fields have names.

    >>> data = TensorDataset(x=[1.5, 2.5], y=[0, 1])
    >>> data.names, float(data[1].x)
    (('x', 'y'), 2.5)
    """

    tensors: tuple[Any, ...]
    names: tuple[str, ...] | None = None
    _framework: ClassVar[str | None] = None

    def __init__(self, /, *tensors: Any, names: Iterable[str] | None = None, **fields: Any) -> None:
        if fields:
            if tensors or names is not None:
                raise _core.ArgumentError(
                    f"TensorDataset: field {next(iter(fields))!r} is a keyword, so every field must be one"
                )
            tensors, names = tuple(fields.values()), fields
        if names is not None:
            names = checked_names(names)
            if tensors and not names:
                raise _core.ArgumentError(f"TensorDataset: got 0 names for {len(tensors)} tensors")
        self.tensors = tuple(_core.dict_of_fields(tensors, names, self._framework).values())
        self.names = names

    def __len__(self) -> int:
        return len(self.tensors[0]) if self.tensors else 0

    def __getitem__(self, index: Any) -> Any:
        values = [tensor[index] for tensor in self.tensors]
        return tuple.__new__(tuple if self.names is None else sample_type(self.names), values)

    def __iter__(self) -> Iterator[Any]:
        # Not left to `__getitem__` running out: JAX clamps an index instead of raising.
        return (self[row] for row in range(len(self)))

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return PICKLE_VERSION, self.__dict__

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], "TensorDataset")
        self.__dict__.update(state[1])
