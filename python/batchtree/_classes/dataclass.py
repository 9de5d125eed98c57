"""A dataclass of arrays that behaves as one."""

from __future__ import annotations

import copy
import dataclasses
import functools
import math
from collections.abc import Callable, Iterable, Mapping, Sequence
from typing import Any, ClassVar, NoReturn, Self

from batchtree import _core
from batchtree._base.annotations import own_annotations
from batchtree._dict import TensorDict
from batchtree._trees import joins, pytrees, torch_functions


@functools.lru_cache(maxsize=1024)
def layout_of(cls: Any) -> tuple[tuple[str, ...], tuple[str, ...]]:
    """Gives the names of all the fields, and of those that `__init__` does not take."""
    if not dataclasses.is_dataclass(cls):
        raise _core.DTypeError("TensorDataclass must be a dataclass")
    fields = dataclasses.fields(cls)
    return tuple(field.name for field in fields), tuple(field.name for field in fields if not field.init)


class _Extra:
    """A method that gives way to a field of its name, or `@dataclass` would take it for the default."""

    def __init__(self, method: Any) -> None:
        self._method = method

    def __set_name__(self, owner: type, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if any(self._name in own_annotations(cls) for cls in owner.__mro__):
            raise AttributeError(self._name)
        return self._method.__get__(instance, owner)


def _extra(name: str) -> Any:
    def method(self: TensorDataclass, *args: Any, **kwargs: Any) -> Any:
        result = getattr(self._as_tagged_dict(), name)(*args, **kwargs)
        return tuple(map(_core.present, result)) if isinstance(result, tuple) else _core.present(result)

    method.__name__ = name
    method.__doc__ = f"As `TensorDict.{name}`."
    return _Extra(method)


class TensorDataclass:
    """The base of a `@dataclass` whose arrays share a batch shape, as nerfstudio's class of this name is.

    The last dimension of an array is its own, or the last `_field_custom_dimensions[name]`, and the others
    are broadcast together. Dataclasses of this kind and dicts among the fields take part, and the rest is
    carried along. So are other frameworks' arrays beside torch's.

    >>> from dataclasses import dataclass
    >>> @dataclass
    ... class Rays(TensorDataclass):
    ...     origins: np.ndarray
    ...     lengths: np.ndarray
    >>> Rays(np.zeros((4, 5, 3)), np.ones(1))[0].lengths.shape
    (5, 1)
    """

    _shape: tuple[int, ...]
    _field_custom_dimensions: ClassVar[dict[str, int]] = {}

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pytrees.register(cls, pytrees.Rules(_flatten, _unflatten))

    def __post_init__(self) -> None:
        for name, count in self._field_custom_dimensions.items():
            if not isinstance(count, int) or count < 2:
                raise _core.LengthError(
                    f"custom dimensions must be an integer greater than 1, but {name!r} has {count!r}"
                )
        _core.broadcast_fields(self)

    def _as_tagged_dict(self) -> Any:
        return _core.dict_of_dataclass(self, TensorDict)

    def _for_views(self) -> Any:
        return _core.dict_of_dataclass(self, TensorDict, True)

    def __getitem__(self, indices: Any) -> Self:
        if isinstance(indices, str) or (type(indices) is tuple and str in map(type, indices)):
            raise _core.OutOfRangeError(
                f"{type(self).__name__} is indexed by position; its fields are attributes"
            )
        is_one_view = type(indices) is int or type(indices) is slice
        return _core.present(_core.dict_of_dataclass(self, TensorDict, is_one_view)[indices])  # type: ignore[no-any-return]

    def __setitem__(self, indices: Any, value: Any) -> NoReturn:
        raise _core.LockedError("Index assignment is not supported for TensorDataclass")

    def __len__(self) -> int:
        if not self._shape:
            raise _core.DTypeError("len() of a 0-d tensor")
        return self.shape[0]

    def __bool__(self) -> bool:
        if len(self) == 0:
            raise _core.ArgumentError(
                f"an empty {type(self).__name__} has no truth value; use len(x) or `x is not None`"
            )
        return True

    @property
    def shape(self) -> tuple[int, ...]:
        """The batch shape."""
        return self._shape

    @property
    def size(self) -> int:
        """The number of elements in the batch shape."""
        return math.prod(self._shape)

    @property
    def ndim(self) -> int:
        """The number of batch dimensions."""
        return len(self._shape)

    def reshape(self, shape: int | Sequence[int]) -> Self:
        """The same fields under another batch shape. Memory is shared where it can be."""
        return _core.present(self._for_views().reshape(shape))  # type: ignore[no-any-return]

    def flatten(self) -> Self:
        """A copy or a view with one batch dimension."""
        return self.reshape((-1,))

    def broadcast_to(self, shape: Sequence[int]) -> Self:
        """Views of the same memory under a larger batch shape."""
        return _core.present(self._for_views().expand(shape))  # type: ignore[no-any-return]

    def to(self, device: Any, **options: Any) -> Self:
        """An instance with every batched array on `device`, or of a dtype."""
        return _core.present(self._as_tagged_dict().to(device, **options))  # type: ignore[no-any-return]

    def pin_memory(self) -> Self:
        """A copy in page-locked memory, for a fast transfer to a GPU."""
        return _core.present(self._for_views().pin_memory())  # type: ignore[no-any-return]

    def _apply_fn_to_fields(
        self,
        fn: Callable[[Any], Any],
        dataclass_fn: Callable[[Any], Any] | None = None,
        custom_tensor_dims_fn: Callable[[str, Any], Any] | None = None,
    ) -> Self:
        """nerfstudio's hook, which subclasses call: a new instance with a function of each batched field."""
        cls: Any = type(self)
        fields = {name: getattr(self, name) for name in layout_of(cls)[0]}
        result: Self = from_fields(
            cls, self._apply_fn_to_dict(fields, fn, dataclass_fn, custom_tensor_dims_fn)
        )
        return result

    def _apply_fn_to_dict(
        self,
        dict_: Mapping[Any, Any],
        fn: Callable[[Any], Any],
        dataclass_fn: Callable[[Any], Any] | None = None,
        custom_tensor_dims_fn: Callable[[str, Any], Any] | None = None,
    ) -> dict[Any, Any]:
        """nerfstudio's hook for any dict, such as a camera's metadata. What is not batched is copied."""
        is_batched = _core.is_array if type(getattr(self, "_shape", None)) is tuple else _core.is_torch_tensor

        def changed(name: Any, value: Any) -> Any:
            if isinstance(value, TensorDataclass):
                return (dataclass_fn or fn)(value)
            if isinstance(value, dict):
                return {key: changed(key, item) for key, item in value.items()}
            if not is_batched(value):
                return copy.deepcopy(value)
            if custom_tensor_dims_fn is not None and name in self._field_custom_dimensions:
                return custom_tensor_dims_fn(name, value)
            return fn(value)

        return {name: changed(name, value) for name, value in dict_.items()}

    view, permute, transpose = _extra("view"), _extra("permute"), _extra("transpose")
    squeeze, unsqueeze, expand = _extra("squeeze"), _extra("unsqueeze"), _extra("expand")
    split, chunk, unbind = _extra("split"), _extra("chunk"), _extra("unbind")
    clone, contiguous, detach = _extra("clone"), _extra("contiguous"), _extra("detach")
    stack, cat = _Extra(staticmethod(joins.stack)), _Extra(staticmethod(joins.cat))

    __torch_function__: ClassVar[Any] = classmethod(torch_functions.dispatch)


def from_fields(cls: Any, fields: dict[str, Any]) -> Any:
    later = {name: fields.pop(name) for name in layout_of(cls)[1]}
    instance = cls(**fields)
    for name, value in later.items():
        object.__setattr__(instance, name, value)
    return instance


class Batched:
    """Marks the place of a child among the fields of a pytree's layout."""


def _flatten(instance: Any, _sorts: bool) -> tuple[Iterable[Any], list[Any], Any]:
    if (placeholders := getattr(instance, "_placeholders", None)) is not None:
        return placeholders  # type: ignore[no-any-return]
    is_batched = _core.is_array if type(instance._shape) is tuple else _core.is_torch_tensor
    cls: Any = type(instance)
    names, children = [], []

    def marked(name: str, value: Any) -> Any:
        if isinstance(value, dict):
            return pytrees.Static({key: marked(f"{name}[{key!r}]", item) for key, item in value.items()})
        if not (is_batched(value) or isinstance(value, TensorDataclass)):
            return value
        names.append(name)
        children.append(value)
        return Batched

    fields = pytrees.Static({name: marked(name, getattr(instance, name)) for name in layout_of(cls)[0]})
    # The names tell the order of the children, which the comparison of fields does not.
    return names, children, (cls, tuple(names), fields)


def _unflatten(layout: Any, children: list[Any]) -> Any:
    cls, names, marked = layout
    remaining = iter(children)

    def filled(value: Any) -> Any:
        if isinstance(value, pytrees.Static):
            return {key: filled(item) for key, item in value.values.items()}
        return next(remaining) if value is Batched else value

    fields = filled(marked)
    if all(child.ndim > 0 if _core.is_array(child) else hasattr(child, "_shape") for child in children):
        return from_fields(cls, fields)
    instance = cls.__new__(cls)
    for name, value in (*fields.items(), ("_placeholders", (names, children, layout))):
        object.__setattr__(instance, name, value)
    return instance
