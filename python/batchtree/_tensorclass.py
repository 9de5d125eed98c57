"""`@tensorclass`: a class whose fields are the entries of a dict. Pickles name `restore_instance`."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from batchtree import _core, _pytrees, _torch_functions
from batchtree._dict import TensorDict
from batchtree._non_tensor import NonTensorData
from batchtree._versions import PICKLE_VERSION, check_pickle_version

_RESERVED = frozenset(("batch_size", "device", "names"))
_OPERATORS = """
    abs add and enter eq ge gt iadd imul invert ipow isub itruediv le lt mod mul ne neg or pow radd rand
    rmul ror rpow rsub rtruediv rxor sub truediv xor
"""


def _presented(instance: Any, result: Any) -> Any:
    if result is instance._tensordict:
        return instance
    if isinstance(result, TensorDict):
        return _core.present(result)
    if isinstance(result, tuple) and all(isinstance(part, TensorDict) for part in result):
        return getattr(result, "_make", tuple)(map(_core.present, result))
    return result


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _presented(self, getattr(self._tensordict, name)(*args, **kwargs))

    method.__name__ = name
    return method


class _Field:
    def __init__(self, name: str) -> None:
        self._name = name

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            raise AttributeError(self._name)
        try:
            return instance._tensordict[self._name]
        except KeyError:
            return None

    def __set__(self, instance: Any, value: Any) -> None:
        if value is None:
            instance._tensordict.pop(self._name, None)
        else:
            instance._tensordict[self._name] = _stored(instance, value)


def _stored(instance: Any, value: Any) -> Any:
    """A number has no rows, so under a batch size it holds for all of them."""
    is_number = isinstance(value, int | float | complex)
    return NonTensorData(value) if is_number and instance._tensordict.batch_dims else value


class _Members:
    """What the decorator gives a class, unless that has a member of the name."""

    _tensordict: TensorDict
    _dict_type: ClassVar[type[TensorDict]]

    @classmethod
    def _from_tensordict(cls, tensordict: TensorDict) -> Self:
        instance = cls.__new__(cls)
        _core.set_tag(tensordict, cls)
        object.__setattr__(instance, "_tensordict", tensordict)
        return instance

    @classmethod
    def from_tensordict(cls, tensordict: Any) -> Self:
        """An instance over the same arrays. Fields that the dict lacks are None."""
        tree = cls._dict_type(tensordict, tensordict.batch_size, tensordict.device, tensordict.names)
        if unknown := tree.keys() - {field.name for field in dataclasses.fields(cls)}:  # type: ignore[arg-type]
            raise _core.ArgumentError(f"{cls.__name__} has no field {min(unknown)!r}")
        return cls._from_tensordict(tree)

    @classmethod
    def from_dict(cls, input_dict: Any, **options: Any) -> Self:
        return cls.from_tensordict(cls._dict_type.from_dict(input_dict, **options))

    def _as_tagged_dict(self) -> TensorDict:
        return self._tensordict

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")
        member = getattr(self._tensordict, name)
        return functools.partial(_forwarded(name), self) if callable(member) else _presented(self, member)

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__dataclass_params__.frozen and name != "_placeholders":
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        if name in ("batch_size", "names", "is_locked"):
            setattr(self._tensordict, name, value)
        elif name.startswith("_") or name in self.__dataclass_fields__ or hasattr(type(self), name):
            object.__setattr__(self, name, value)
        else:
            raise AttributeError(f"{type(self).__name__} has no field {name!r}")

    def __getitem__(self, index: Any) -> Any:
        if isinstance(index, str) or (isinstance(index, tuple) and index and isinstance(index[0], str)):
            raise _core.ArgumentError(
                f"{type(self).__name__} is indexed by position; its fields are attributes"
            )
        return _presented(self, self._tensordict[index])

    def __getitems__(self, rows: list[int]) -> Any:
        return self[rows]

    def __setitem__(self, index: Any, value: Any) -> None:
        self._tensordict[index] = value

    def __len__(self) -> int:
        return len(self._tensordict)

    def __bool__(self) -> bool:
        return bool(self._tensordict)

    def __iter__(self) -> Iterator[Any]:
        return map(self._from_tensordict, self._tensordict)

    def __exit__(self, *error: Any) -> None:
        self._tensordict.__exit__(*error)

    def __repr__(self) -> str:
        return type(self).__name__ + repr(self._tensordict).removeprefix("TensorDict")

    def __copy__(self) -> Self:
        return self._from_tensordict(self._tensordict.copy())

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        return self._from_tensordict(copy.deepcopy(self._tensordict, memo))

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_instance, (PICKLE_VERSION, type(self), self._tensordict)

    @classmethod
    def __torch_function__(
        cls,
        function: Callable[..., Any],
        types: Any,
        args: tuple[Any, ...] = (),
        kwargs: dict[str, Any] | None = None,
    ) -> Any:
        return _torch_functions.dispatch(function, args, kwargs)

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None


def restore_instance(version: int, *contents: Any) -> Any:
    check_pickle_version(version, "tensorclass")
    cls, tensordict = contents
    return cls._from_tensordict(tensordict)


def _flatten(instance: Any, sorts: bool) -> tuple[Iterable[Any], list[Any], Any]:
    keys, children, layout = _pytrees.DICTS.flatten(instance._tensordict, sorts)
    return keys, children, (type(instance), layout)


def _unflatten(layout: Any, children: list[Any]) -> Any:
    tree = _pytrees.DICTS.unflatten(layout[1], children)
    instance = layout[0]._from_tensordict(tree)
    if hasattr(tree, "_placeholders"):
        instance._placeholders = tree._placeholders
    return instance


def decorate(cls: Any, dict_type: type[TensorDict], *, frozen: bool = False, shadow: bool = False) -> Any:
    if cls is None:
        return functools.partial(decorate, dict_type=dict_type, frozen=frozen, shadow=shadow)
    own = set(vars(cls))
    cls = dataclasses.dataclass(cls, eq=False, repr=False, frozen=frozen)
    for field in dataclasses.fields(cls):
        if field.name in _RESERVED or (
            not shadow and hasattr(dict_type, field.name) and field.name != "data"
        ):
            raise AttributeError(f"{cls.__name__}: a field may be named {field.name!r} only with shadow=True")
        setattr(cls, field.name, _Field(field.name))
        own.add(field.name)
    set_fields = cls.__init__

    @functools.wraps(set_fields)
    def __init__(
        self: Any, /, *args: Any, batch_size: Any = None, device: Any = None, names: Any = None, **kwargs: Any
    ) -> None:
        if "_tensordict" not in vars(self):
            object.__setattr__(self, "_tensordict", dict_type(None, batch_size, device, names))
            _core.set_tag(self._tensordict, type(self))
        set_fields(self, *args, **kwargs)
        if frozen:
            self._tensordict.lock_()

    members = {
        name: member
        for name, member in vars(_Members).items()
        if callable(member) or isinstance(member, classmethod)
    }
    members |= {f"__{name}__": _forwarded(f"__{name}__") for name in _OPERATORS.split()}
    members |= {"__hash__": None, "__array_ufunc__": None, "_dict_type": dict_type}
    is_derived = hasattr(cls, "_from_tensordict")
    for name, member in members.items():
        if name not in own and (not is_derived or name == "__setattr__"):
            setattr(cls, name, member)
    cls.__init__ = __init__
    _pytrees.register(cls, _pytrees.Rules(_flatten, _unflatten))
    return cls


def tensorclass(cls: Any = None, /, **options: bool) -> Any:
    """Makes a dataclass whose fields are the entries of a `TensorDict`, with all the methods of one.

    Its `__init__` also takes `batch_size`, `device` and `names`. The options are `frozen`, and `shadow` to
    let a field have the name of a method.

    >>> @tensorclass
    ... class Step:
    ...     obs: np.ndarray
    ...     reward: np.ndarray
    >>> Step(np.zeros((8, 3)), np.ones(8), batch_size=[8])[:2].obs.shape
    (2, 3)
    """
    return decorate(cls, TensorDict, **options)


class TensorClass:
    """Deriving from it does what `@tensorclass` does, with the options as keywords of the class."""

    _dict_type: ClassVar[type[TensorDict]] = TensorDict

    def __init_subclass__(cls, *, is_base: bool = False, **options: bool) -> None:
        super().__init_subclass__()
        if not is_base:
            decorate(cls, cls._dict_type, **options)

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Self: ...
