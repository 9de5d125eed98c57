"""A dataset of arrays that share their first dimension."""

from __future__ import annotations

import functools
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

    names: tuple[str, ...] | None = None
    # This is kept apart from `names`, which a subclass written for torch may use for something else.
    _names: tuple[str, ...] | None = None
    # torch's tensors cannot carry formats, so those are kept here with the tensors that they belong to.
    _formats: tuple[dict[str, str], tuple[Any, ...]] = ({}, ())
    # If torch could only be given a copy of some field, the fields wait here until `tensors` is asked for.
    _uncopied: tuple[Any, ...] = ()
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
        if self._framework == "torch" and any(map(_is_read_only, tensors)):
            vars(self).pop("tensors", None)
            self._uncopied = tuple(
                given if _is_read_only(given) else checked[key]
                for key, given in zip(checked.keys(), tensors, strict=True)
            )
        else:
            self.tensors = tuple(checked.values())
        self._names = names
        self._formats = _core.formats_of(checked), self._arrays()
        if names is not None:
            self.names = names

    @functools.cached_property
    def tensors(self) -> tuple[Any, ...]:
        """The fields. For torch, one that is read-only is copied when this is first asked for."""
        if not self._uncopied:
            raise AttributeError(f"{type(self).__name__!r} object has no attribute 'tensors'")
        fields = self._as_dict()
        tensors = tuple(fields.values())
        self._formats = _core.formats_of(fields), tensors
        return tensors

    def _is_uncopied(self) -> bool:
        return bool(self._uncopied) and "tensors" not in vars(self)

    def _arrays(self) -> tuple[Any, ...]:
        return self._uncopied if self._is_uncopied() else self.tensors

    def _as_dict(self) -> _core.TensorDict:
        """The fields as they are now."""
        arrays = self._arrays()
        fields = _core.dict_of_fields(arrays, self._names, self._framework if self._is_uncopied() else None)
        formats, labelled = self._formats
        for key, now, then in zip(fields.keys(), arrays, labelled, strict=False):
            if now is then and key in formats:
                _core.set_format(fields, key, formats[key])
        return fields

    def __len__(self) -> int:
        arrays = self._arrays()
        return len(arrays[0]) if arrays else 0

    def __getitem__(self, index: Any) -> Any:
        try:
            if self._is_uncopied():
                values = list(self._as_dict()[index].values())
            else:
                values = [tensor[index] for tensor in self.tensors]
        except (IndexError, ValueError) as error:
            if not any(isinstance(tensor, np.ndarray) for tensor in self._arrays()):
                raise
            raise _core.OutOfRangeError(
                f"TensorDataset: expected an index into {len(self)} rows but got {described(index)}"
            ) from error
        return tuple.__new__(tuple if self._names is None else sample_type(self._names), values)

    def __iter__(self) -> Iterator[Any]:
        # Iteration cannot rely on `__getitem__` running out, since JAX clamps an index instead of raising.
        return (self[row] for row in range(len(self)))

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        compacted = {id(tensor): compact(tensor) for tensor in self._arrays()}
        formats, labelled = self._formats
        attributes = {name: value for name, value in vars(self).items() if name != "_uncopied"}
        return PICKLE_VERSION, attributes | {
            "_uncopied" if self._is_uncopied() else "tensors": tuple(
                compacted[id(each)] for each in self._arrays()
            ),
            "_formats": (formats, tuple(compacted.get(id(tensor)) for tensor in labelled)),
        }

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], "TensorDataset")
        self.__dict__.update(state[1])


def _is_read_only(array: Any) -> bool:
    if isinstance(array, np.ndarray):
        return not array.flags.writeable and array.dtype.kind in "biufc"
    return isinstance(array, _core.Tensor) and _core.mapped_as(array) == "read_only"
