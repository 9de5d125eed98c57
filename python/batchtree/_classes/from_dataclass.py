"""A tensorclass of a plain dataclass."""

from __future__ import annotations

import copy
import dataclasses
import functools
from typing import Any

from batchtree import _core
from batchtree._base.wrong_calls import described
from batchtree._classes.tensorclass import decorate, is_tensorclass
from batchtree._dict import TensorDict, conversions


# The twins are cached, since instances can be joined only if they have the same class.
@functools.lru_cache(maxsize=1024)
def _twin(cls: Any, dict_type: type[TensorDict], **options: bool) -> Any:
    fields = [(field.name, field.type, copy.copy(field)) for field in dataclasses.fields(cls)]
    twin = dataclasses.make_dataclass(f"{cls.__name__}_tc", fields)
    # Annotations that are text must be looked up in the original's module.
    twin.__module__ = cls.__module__
    return decorate(twin, dict_type, **options)


def as_tensorclass(
    dict_type: Any,
    obj: Any,
    dest_cls: Any,
    auto_batch_size: bool,
    batch_dims: int | None,
    batch_size: Any,
    device: Any,
    inplace: bool = False,
    **options: bool,
) -> Any:
    if not dataclasses.is_dataclass(obj):
        raise _core.DTypeError(f"from_dataclass: expected a dataclass but got {described(obj)}")
    if auto_batch_size and batch_size is not None:
        raise _core.DTypeError("from_dataclass: give batch_size or auto_batch_size, not both")
    if isinstance(obj, type):
        return obj if is_tensorclass(obj) else (decorate if inplace else _twin)(obj, dict_type, **options)
    cls = _twin(type(obj), dict_type, **options) if dest_cls is None else dest_cls
    if not is_tensorclass(cls):
        raise _core.DTypeError(f"from_dataclass: dest_cls must be a tensorclass, not {described(cls)}")
    values = {field.name: getattr(obj, field.name) for field in dataclasses.fields(obj)}
    for name, value in values.items():
        if dataclasses.is_dataclass(value) and not isinstance(value, type):
            values[name] = value if hasattr(value, "_as_tagged_dict") else dict_type.from_any(value)
    result = cls(**values, batch_size=batch_size, device=device)
    return result.auto_batch_size_(batch_dims) if auto_batch_size else result


conversions.tensorclass_makers.append(as_tensorclass)


def from_dataclass(
    obj: Any,
    *,
    dest_cls: Any = None,
    auto_batch_size: bool = False,
    batch_dims: int | None = None,
    batch_size: Any = None,
    device: Any = None,
    **options: bool,
) -> Any:
    """An instance of a dataclass as one of a tensorclass, over the same arrays, or a dataclass as that class.

    The options are `tensorclass`'s, and `inplace` to turn the given class itself into one.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Step:
    ...     reward: np.ndarray
    >>> from_dataclass(Step(np.arange(3)), auto_batch_size=True)[1:].reward
    array([1, 2])
    """
    return as_tensorclass(
        TensorDict, obj, dest_cls, auto_batch_size, batch_dims, batch_size, device, **options
    )
