"""`@tensorclass`: a class whose fields are the entries of a dict."""

from __future__ import annotations

import copy
import dataclasses
import functools
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, ClassVar, Self

from batchtree import _core
from batchtree._base import records
from batchtree._base.annotations import own_annotations
from batchtree._base.versions import PICKLE_VERSION, check_pickle_version
from batchtree._base.wrong_calls import described
from batchtree._classes.casting import Options, check_tensor_only, stored
from batchtree._dict import TensorDict, folders
from batchtree._dict.absent import AbsentMethod
from batchtree._dict.keys import key_parts
from batchtree._trees import joins, pytrees, torch_functions

_UPDATE_OPTIONS = frozenset(TensorDict.update.__kwdefaults__ or ()) | {"clone", "inplace"}
# Fields may have these names without `shadow=True`.
_COMMON_WORDS = """
    backward cummax cummin data data_ptr dumps fliplr flipud is_memmap isreal load new_tensor quantile
    rename_keys rot90 save saved_path state_dict tensor_split tolist
"""
_OPERATORS = """
    abs add and enter eq ge gt iadd imul invert ipow isub itruediv le lt mod mul ne neg or pow radd rand
    rmul ror rpow rsub rtruediv rxor sub truediv xor
"""


def _presented(instance: Any, result: Any) -> Any:
    if result is instance._tensordict:
        return instance
    if isinstance(result, TensorDict):
        return _core.present(result)
    if isinstance(result, tuple) and result and all(isinstance(part, TensorDict) for part in result):
        return getattr(result, "_make", tuple)(map(_core.present, result))
    return result


def _forwarded(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *args: Any, **kwargs: Any) -> Any:
        return _presented(self, getattr(self._tensordict, name)(*args, **kwargs))

    method.__name__, method.__doc__ = name, getattr(TensorDict, name).__doc__
    return method


def _forwarded_maker(name: str) -> Any:
    def make(cls: Any, /, *args: Any, **kwargs: Any) -> Any:
        result = getattr(cls._dict_type, name)(*args, **kwargs)
        return cls.from_tensordict(result) if isinstance(result, TensorDict) else result

    make.__name__, make.__doc__ = name, f"An instance over what `TensorDict.{name}` gives."
    return classmethod(make)


def _forwarded_members(dict_type: type[TensorDict]) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name in (name for name in dir(dict_type) if not name.startswith("_")):
        member = next(vars(base)[name] for base in dict_type.__mro__ if name in vars(base))
        if isinstance(member, AbsentMethod | staticmethod):
            members[name] = member
        elif isinstance(member, classmethod):
            members[name] = _forwarded_maker(name)
        else:
            members[name] = _forwarded_property(name) if isinstance(member, property) else _forwarded(name)
    return members


def _forwarded_property(name: str) -> property:
    doc = f"The `{name}` of the fields, as `TensorDict.{name}` gives it."
    return property(lambda self: _presented(self, getattr(self._tensordict, name)), doc=doc)


class _Field:
    def __init__(self, name: str, default: Any) -> None:
        self._name = name
        self._default = default

    def __get__(self, instance: Any, owner: type) -> Any:
        if instance is None:
            return self if self._default is dataclasses.MISSING else self._default
        try:
            return instance._tensordict[self._name]
        except KeyError:
            return None

    def __delete__(self, instance: Any) -> None:
        self.__set__(instance, None)

    def __set__(self, instance: Any, value: Any) -> None:
        if value is None:
            instance._tensordict.pop(self._name, None)
        else:
            instance._tensordict[self._name] = stored(instance, self._name, value)


class _Members:
    """What the decorator gives a class, unless that has a member of the name."""

    _tensordict: TensorDict
    _dict_type: ClassVar[type[TensorDict]]

    if TYPE_CHECKING:

        def __getattr__(self, name: str) -> Any: ...

    @classmethod
    def _from_tensordict(cls, tensordict: TensorDict) -> Self:
        instance = cls.__new__(cls)
        _core.set_tag(tensordict, cls)
        object.__setattr__(instance, "_tensordict", tensordict)
        return instance

    @classmethod
    def from_tensordict(cls, tensordict: Any) -> Self:
        """An instance over the same arrays. Fields that the dict lacks are None."""
        if (own := records.as_dict(tensordict)) is not None:
            tensordict = own
        tree = cls._dict_type(tensordict, tensordict.batch_size, tensordict.device, tensordict.names)
        cls._check_fields(tree.keys())
        instance = cls._from_tensordict(tree)
        if hasattr(cls, "__post_init__"):
            instance.__post_init__()
        return instance

    @classmethod
    def fields(cls) -> tuple[dataclasses.Field[Any], ...]:
        """The fields of the class, as `dataclasses.fields` gives them."""
        return dataclasses.fields(cls)  # type: ignore[arg-type]

    @classmethod
    def _check_fields(cls, keys: Iterable[Any]) -> None:
        if unknown := {key_parts(key)[0] for key in keys} - {field.name for field in cls.fields()}:
            raise AttributeError(f"{cls.__name__} has no field {min(unknown)!r}")

    def get(self, key: Any, default: Any = None) -> Any:
        """The value of a field, or `default` if it has none."""
        return self._tensordict.get_non_tensor(key, default)

    def set(self, key: Any, value: Any, inplace: bool = False, non_blocking: bool = False) -> Self:
        """Sets a field, and returns the instance."""
        self._check_fields([key])
        name, *below = key_parts(key)
        if value is None and not below:
            self._tensordict.pop(name, None)
        else:
            self._tensordict.set(key, value if below else stored(self, name, value), inplace)
        return self

    def update(self, input_dict_or_td: Any = None, *args: Any, **options: Any) -> Self:
        """Sets each field that the mapping or the keywords name, and returns the instance."""
        self._check_fields(() if input_dict_or_td is None else input_dict_or_td.keys())
        self._check_fields(options.keys() - _UPDATE_OPTIONS)
        self._tensordict.update(input_dict_or_td, *args, **options)
        return self

    def replace(self, /, *args: Any, **kwargs: Any) -> Self:
        """A shallow copy with these fields set."""
        result = self._from_tensordict(self._tensordict.copy()).update(*args)
        for name, value in kwargs.items():
            _Members.set(result, name, value)
        return result

    stack, cat = staticmethod(joins.stack), staticmethod(joins.cat)

    @classmethod
    def from_dict(cls, input_dict: Any, **options: Any) -> Self:
        """An instance with the entries of a mapping as its fields."""
        return cls.from_tensordict(cls._dict_type.from_dict(input_dict, **options))

    @classmethod
    def load_memmap(cls, *args: Any, **options: Any) -> Self:
        """An instance mapped from a folder. Writes to it stay in this process."""
        return cls._from_folder(cls._dict_type.load_memmap(*args, **options))

    @classmethod
    def load(cls, *args: Any, **options: Any) -> Self:
        """An instance mapped from a folder. Writes to it reach the files."""
        return cls._from_folder(cls._dict_type.load(*args, **options))

    @classmethod
    def _from_folder(cls, mapped: Any) -> Self:
        instance = cls.from_tensordict(mapped)
        if (folder := folders.folder_of(mapped)) is not None:
            folders.mark(instance._tensordict, folder)
        return instance

    def _as_tagged_dict(self) -> TensorDict:
        return self._tensordict

    def __setattr__(self, name: str, value: Any) -> None:
        if self.__dataclass_params__.frozen and name != "_placeholders":
            raise dataclasses.FrozenInstanceError(f"cannot assign to field {name!r}")
        if name in ("batch_size", "names", "is_locked") and name not in self.__dataclass_fields__:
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

    __torch_function__: ClassVar[Any] = classmethod(torch_functions.dispatch)

    __hash__ = None  # type: ignore[assignment]
    __array_ufunc__ = None


def restore_instance(version: int, *contents: Any) -> Any:
    """Rebuilds a pickled instance of a tensorclass."""
    check_pickle_version(version, "tensorclass")
    cls, tensordict = contents
    return cls._from_tensordict(tensordict)


def _flatten(instance: Any, sorts: bool) -> tuple[Iterable[Any], list[Any], Any]:
    keys, children, layout = pytrees.DICTS.flatten(instance._tensordict, sorts)
    return keys, children, (type(instance), layout)


def _unflatten(layout: Any, children: list[Any]) -> Any:
    tree = pytrees.DICTS.unflatten(layout[1], children)
    instance = layout[0]._from_tensordict(tree)
    if hasattr(tree, "_placeholders"):
        instance._placeholders = tree._placeholders
    return instance


def _add_members(cls: Any, dict_type: type[TensorDict], own: set[str]) -> None:
    """Adds a tensorclass's members. A subclass of one needs only those that `@dataclass` has replaced."""
    members: dict[str, Any] = {"__setattr__": _Members.__setattr__}
    if not hasattr(cls, "_from_tensordict"):
        members |= _forwarded_members(dict_type)
        members |= {f"__{name}__": _forwarded(f"__{name}__") for name in _OPERATORS.split()}
        members |= {
            name: each
            for name, each in vars(_Members).items()
            if callable(each) or isinstance(each, classmethod)
        }
        members |= {"__hash__": None, "__array_ufunc__": None, "_dict_type": dict_type}
    for name in members.keys() - own:
        setattr(cls, name, members[name])


def is_tensorclass(value: Any) -> bool:
    """Whether it is a tensorclass or an instance of one.

    >>> @tensorclass
    ... class Step:
    ...     obs: np.ndarray
    >>> is_tensorclass(Step), is_tensorclass(TensorDict())
    (True, False)
    """
    return hasattr(value if isinstance(value, type) else type(value), "_from_tensordict")


def is_tensor_collection(value: Any) -> bool:
    """Whether it is a `TensorDict` or a tensorclass, ours or tensordict's, or one of their classes.

    >>> is_tensor_collection(TensorDict()), is_tensor_collection({})
    (True, False)
    """
    cls = value if isinstance(value, type) else type(value)
    return issubclass(cls, (TensorDict, *records.foreign_bases)) or is_tensorclass(cls)


def decorate(cls: Any, dict_type: type[TensorDict], **chosen: bool) -> Any:
    if unknown := chosen.keys() - vars(Options()).keys():
        raise _core.DTypeError(f"tensorclass() got an unexpected keyword argument {min(unknown)!r}")
    options = Options(**chosen)
    if cls is None:
        return functools.partial(decorate, dict_type=dict_type, **chosen)
    if not issubclass(type(cls), type):
        raise _core.DTypeError(f"tensorclass: expected a class but got {described(cls)}")
    own = set(vars(cls))
    if "__dataclass_fields__" in own:
        # An earlier `@dataclass` made these.
        own -= {"__eq__", "__repr__"}
    for name in own_annotations(cls).keys() - own:
        # What the class inherits under that name is not the field's default.
        if hasattr(cls, name) and "__dataclass_fields__" not in own:
            setattr(cls, name, dataclasses.field())
    cls = dataclasses.dataclass(cls, eq=False, repr=False, frozen=options.frozen, kw_only=options.kw_only)
    cls._options, cls._hints = options, {}
    for field in dataclasses.fields(cls):
        if not options.shadow and hasattr(dict_type, field.name) and field.name not in _COMMON_WORDS.split():
            raise AttributeError(f"{cls.__name__}: a field may be named {field.name!r} only with shadow=True")
        setattr(cls, field.name, _Field(field.name, field.default))
        own.add(field.name)
    if options.tensor_only:
        check_tensor_only(cls)
    # torch.compile can read only plain values from the closure.
    set_fields, frozen = cls.__init__, options.frozen
    # A field with the name of one of these keywords takes it.
    keywords = [
        name for name in ("batch_size", "device", "names", "lock") if name not in cls.__dataclass_fields__
    ]

    @functools.wraps(set_fields)
    def __init__(self: Any, /, *args: Any, **kwargs: Any) -> None:
        given = {name: kwargs.pop(name) for name in keywords if name in kwargs}
        locks = given.pop("lock", frozen)
        if "_tensordict" not in vars(self):
            object.__setattr__(self, "_tensordict", dict_type(**given))
            _core.set_tag(self._tensordict, type(self))
        set_fields(self, *args, **kwargs)
        if locks:
            self._tensordict.lock_()

    _add_members(cls, dict_type, own)

    cls.__init__ = __init__
    pytrees.register(cls, pytrees.Rules(_flatten, _unflatten))
    return cls


def tensorclass(cls: Any = None, /, **options: bool) -> Any:
    """Makes a dataclass whose fields are the entries of a `TensorDict`, with all the methods of one.

    Its `__init__` also takes `batch_size`, `device`, `names` and `lock`. The options are tensordict's:
    `frozen`, `kw_only`, `shadow` to let a field have the name of a method, `autocast` to cast each value to
    its field's annotation, `nocast` to keep numbers as they are, and `tensor_only` for only batched fields.

    >>> @tensorclass
    ... class Step:
    ...     obs: np.ndarray
    ...     reward: np.ndarray
    >>> Step(np.zeros((8, 3)), np.ones(8), batch_size=[8])[:2].obs.shape
    (2, 3)
    """
    return decorate(cls, TensorDict, **options)


class TensorClass:
    """Deriving from it does what `@tensorclass` does, with the options as keywords of the class.

    A class inherits the options of its base, and `TensorClass["autocast"]` is a base that has one.

    >>> class Step(TensorClass, frozen=True):
    ...     reward: np.ndarray
    >>> (Step(np.arange(3), batch_size=[3]) * 2).reward
    array([0, 2, 4])
    """

    _dict_type: ClassVar[type[TensorDict]] = TensorDict
    _options = Options()

    def __init_subclass__(cls, *, is_base: bool = False, **options: bool) -> None:
        super().__init_subclass__()
        options = {
            name: True for name, is_on in vars(cls._options).items() if is_on and name != "kw_only"
        } | options
        if is_base:
            cls._options = Options(**options)
        else:
            decorate(cls, cls._dict_type, **options)

    def __class_getitem__(cls, flags: Any) -> Any:
        """`TensorClass["nocast"]` is a base with that option."""
        names = flags if isinstance(flags, tuple) else (flags,)
        if not all(isinstance(name, str) and hasattr(Options, name) for name in names):
            if hasattr(super(), "__class_getitem__"):
                return super().__class_getitem__(flags)  # type: ignore[misc]
            raise _core.DTypeError(f"{cls.__name__}[...] takes the names of options, not {flags!r}")
        return type(
            f"{cls.__name__}_{'_'.join(names)}", (cls,), {}, is_base=True, **dict.fromkeys(names, True)
        )

    if TYPE_CHECKING:

        def __init__(self, *args: Any, **kwargs: Any) -> None: ...
        def __getattr__(self, name: str) -> Any: ...
        def __getitem__(self, index: Any) -> Self: ...


_add_members(TensorClass, TensorDict, set())
