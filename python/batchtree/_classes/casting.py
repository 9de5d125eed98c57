"""What a tensorclass stores for the value that a field is given."""

from __future__ import annotations

import dataclasses
import sys
import types
import typing
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorData, is_non_tensor
from batchtree._base.annotations import own_annotations
from batchtree._base.warning import warn_user

_NUMBERS = (int, float, complex)


@dataclasses.dataclass(frozen=True)
class Options:
    """tensordict's options of a tensorclass."""

    autocast: bool = False
    frozen: bool = False
    kw_only: bool = False
    nocast: bool = False
    shadow: bool = False
    tensor_only: bool = False

    def __post_init__(self) -> None:
        if self.autocast and self.nocast:
            raise _core.DTypeError("tensorclass: autocast and nocast exclude each other")
        if self.tensor_only and (self.autocast or self.nocast):
            raise _core.DTypeError("tensorclass: tensor_only excludes autocast and nocast")


def hint_of(cls: Any, name: str) -> Any:
    """Gives a field's annotation, or its text if that names something which is not in the class's module."""
    if name in cls._hints:
        return cls._hints[name]
    owner = next(base for base in cls.__mro__ if name in own_annotations(base))
    hint = own_annotations(owner)[name]
    holder = types.SimpleNamespace(__annotations__={name: hint})
    module = getattr(sys.modules.get(owner.__module__), "__dict__", {})
    try:
        cls._hints[name] = typing.get_type_hints(holder, module, {owner.__name__: owner})[name]
    except (NameError, AttributeError, SyntaxError, TypeError):
        return str(getattr(hint, "__forward_arg__", hint))
    return cls._hints[name]


def _choices(hint: Any) -> list[Any]:
    """Lists the classes that a hint allows, beside None."""
    if typing.get_origin(hint) in (typing.Union, types.UnionType):
        return [kind for each in typing.get_args(hint) if each is not type(None) for kind in _choices(each)]
    # jaxtyping's annotations have the class as `array_type`.
    return [getattr(hint, "array_type", None) or typing.get_origin(hint) or hint]


def _derives(kind: Any, *names: str) -> bool:
    """Whether `kind` derives from a class of one of these names. Comparing names imports no framework."""
    return isinstance(kind, type) and any(base.__name__ in names for base in kind.__mro__)


def _is_array_type(kind: Any) -> bool:
    return _derives(kind, "Tensor", "ndarray", "Array", "Ragged")


def _is_dict_type(kind: Any) -> bool:
    if isinstance(kind, str):
        return "TensorDict" in kind
    return _derives(kind, "TensorDict", "TensorDictBase") or hasattr(kind, "_from_tensordict")


def check_tensor_only(cls: Any) -> None:
    for field in dataclasses.fields(cls):
        for kind in _choices(hint_of(cls, field.name)):
            is_batched = _is_array_type(kind) or _is_dict_type(kind) or hasattr(kind, "_as_tagged_dict")
            if not (is_batched or isinstance(kind, str)):
                raise _core.DTypeError(
                    f"{cls.__name__}: with tensor_only, field {field.name!r} must be annotated as an array, "
                    f"a TensorDict or a tensorclass, not as {kind!r}"
                )


def stored(instance: Any, name: str, value: Any) -> Any:
    """Gives what the dict is to store for a field's value. A `NonTensorData` holds for the whole batch."""
    options: Options = instance._options
    if options.autocast and not is_non_tensor(value):
        return _cast(instance, name, value)
    if options.nocast and isinstance(value, (*_NUMBERS, np.ndarray, np.generic)):
        return NonTensorData(value)
    return value if options.tensor_only or _core.is_array(value) else _uncast(instance, name, value)


def _uncast(instance: Any, name: str, value: Any) -> Any:
    batch_size = tuple(instance._tensordict.batch_size)
    if isinstance(value, _NUMBERS):
        return NonTensorData(value) if batch_size else value
    # A dict of either library is a mapping too.
    if not isinstance(value, tuple | Mapping) or hasattr(value, "batch_size"):
        return value
    is_wanted = _is_array_type if isinstance(value, tuple) else _is_dict_type
    if any(map(is_wanted, _choices(hint_of(type(instance), name)))) and _arrays_in(value):
        return value
    fits = [tuple(x.shape)[: len(batch_size)] == batch_size for x in _arrays_in(value)]
    if batch_size and any(fits):
        # tensordict never batches these, but programs written for batchtree rely on it where all of them fit.
        warn_user(
            f"{type(instance).__name__}.{name}: the arrays in this {type(value).__name__} are "
            f"{'' if all(fits) else 'not '}indexed with the batch; to choose, annotate the field as a "
            "TensorDict or an array, or give a NonTensorData"
        )
        if all(fits):
            return value
    return NonTensorData(value)


def _arrays_in(value: Any, depth: int = 8) -> list[Any]:
    if _core.is_array(value) or isinstance(value, _core.TensorDict):
        return [value]
    if not depth or not isinstance(value, tuple | Mapping):
        return []
    items = value if isinstance(value, tuple) else value.values()
    return [array for item in items for array in _arrays_in(item, depth - 1)]


def _cast(instance: Any, name: str, value: Any) -> Any:
    cls = type(instance)
    hint = hint_of(cls, name)
    if isinstance(hint, str):
        warn_user(f"{cls.__name__}.{name} is not cast, since {hint!r} is not in its module")
    kind = getattr(hint, "array_type", hint)
    if not isinstance(kind, type) or kind in (Any, object):
        if isinstance(value, list):
            return NonTensorData(value)
        return value if _core.is_array(value) else _uncast(instance, name, value)
    try:
        return _as_kind(kind, value, cls._dict_type)
    except TypeError as error:
        raise _core.DTypeError(f"{cls.__name__}.{name}: cannot cast to {kind.__name__}: {error}") from error


def _as_kind(kind: Any, value: Any, dict_type: Any) -> Any:
    if _is_dict_type(kind):
        if isinstance(value, kind):
            return value
        if not isinstance(value, Mapping):
            raise TypeError(f"expected a mapping but got {type(value).__name__}")
        if not hasattr(kind, "_from_tensordict"):
            return value
        return kind.from_dict(value) if isinstance(value, dict) else kind.from_tensordict(value)
    if kind is np.ndarray:
        # Beside torch's tensors, a NumPy array is a value like any other.
        array = np.asarray(value)
        return NonTensorData(array) if _core.framework_of(dict_type()) == "torch" else array
    if not _is_array_type(kind):
        return NonTensorData(value if type(value) is kind else kind(value))
    if isinstance(value, kind):
        return value
    if kind.__module__.startswith("jax"):
        return sys.modules["jax"].numpy.asarray(value)
    if not kind.__module__.startswith("torch"):
        return kind(value)
    tensor = sys.modules["torch"].as_tensor(value)
    return tensor if isinstance(tensor, kind) else kind(tensor)
