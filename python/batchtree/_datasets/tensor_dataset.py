"""A dataset of arrays that share their first dimension."""

from __future__ import annotations

from collections.abc import Iterable, Iterator
from typing import Any, ClassVar

import numpy as np

from batchtree import _core
from batchtree._arrays.pickling import compact
from batchtree._arrays.samples import checked_names, sample_type
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._base.wrong_calls import described


class TensorDataset:
    """Arrays that share their first dimension, as in torch, with optional names.

    A sample is a tuple, or a namedtuple if the fields have names.

    >>> data = TensorDataset(x=[1.5, 2.5], y=[0, 1])
    >>> data.names, float(data[1].x)
    (('x', 'y'), 2.5)
    """

    tensors: tuple[Any, ...]
    names: tuple[str, ...] | None = None
    # Apart from `names`, which a subclass written for torch may use for something else.
    _names: tuple[str, ...] | None = None
    # The formats of the fields, which torch's tensors cannot carry, and the tensors that they belong to.
    _formats: tuple[dict[str, str], tuple[Any, ...]] = ({}, ())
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
        checked = _core.dict_of_fields(tensors, names, self._framework)
        self.tensors = tuple(checked.values())
        self._names = names
        self._formats = _core.formats_of(checked), self.tensors
        if names is not None:
            self.names = names

    def _as_dict(self) -> _core.TensorDict:
        """The fields as they are now."""
        fields = _core.dict_of_fields(self.tensors, self._names)
        formats, labelled = self._formats
        for key, now, then in zip(fields.keys(), self.tensors, labelled, strict=False):
            if now is then and key in formats:
                _core.set_format(fields, key, formats[key])
        return fields

    def __len__(self) -> int:
        return len(self.tensors[0]) if self.tensors else 0

    def __getitem__(self, index: Any) -> Any:
        try:
            values = [tensor[index] for tensor in self.tensors]
        except (IndexError, ValueError) as error:
            if not any(isinstance(tensor, np.ndarray) for tensor in self.tensors):
                raise
            raise _core.OutOfRangeError(
                f"TensorDataset: expected an index into {len(self)} rows but got {described(index)}"
            ) from error
        return tuple.__new__(tuple if self._names is None else sample_type(self._names), values)

    def __iter__(self) -> Iterator[Any]:
        # Not left to `__getitem__` running out: JAX clamps an index instead of raising.
        return (self[row] for row in range(len(self)))

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        compacted = {id(tensor): compact(tensor) for tensor in self.tensors}
        formats, labelled = self._formats
        return PICKLE_VERSION, self.__dict__ | {
            "tensors": tuple(compacted[id(tensor)] for tensor in self.tensors),
            "_formats": (formats, tuple(compacted.get(id(tensor)) for tensor in labelled)),
        }

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], "TensorDataset")
        self.__dict__.update(state[1])
