"""Conversion from and to the tensordict package's own dicts, and what lets ours pass for them.

tensordict and TorchRL check for `TensorDictBase`, and then call its private methods. Those that are called
at every step are written here. The rest are tensordict's own, run on a *mirror*: a dict of theirs over one
level of ours, whose changes are then copied back.
"""

from __future__ import annotations

import functools
import importlib
import inspect
import operator
import sys
import warnings
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import (
    NonTensorBase,
    NonTensorData,
    are_equal,
    boxed,
    folded,
    from_lists,
    from_objects,
)
from batchtree._base import records
from batchtree._base.extras import needed
from batchtree._base.on_import import when_imported
from batchtree._dict import TensorDict
from batchtree._trees import pytrees

# The package and `torch._functorch.vmap`, once they have been imported.
_package: Any = None
_vmap: Any = None
# The class that passes for theirs, once there is one.
_accepted: type[TensorDict] = TensorDict


def from_tensordict(source: Any) -> Any:
    """The tensors of one of tensordict's dicts or tensorclasses, shared, in a `TensorDict`.

    >>> import tensordict
    >>> from_tensordict(tensordict.TensorDict({"x": [1, 2]}, [2]))["x"]
    tensor([1, 2])
    """
    return _converted(source, TensorDict)


def _converted(source: Any, dict_type: type[TensorDict]) -> Any:
    theirs = needed("tensordict", "converting to or from its dicts")
    if isinstance(source, theirs.NonTensorStack):
        return from_lists(source.tolist(), source.ndim)
    if theirs.is_non_tensor(source):
        return NonTensorData(source.data, source.batch_size)
    return dict_type(dict(source.items()), source.batch_size, source.device, source.names)


def _if_theirs(value: Any) -> Any:
    theirs = sys.modules.get("tensordict")
    return _converted(value, _accepted) if theirs and theirs.is_tensor_collection(value) else None


records.foreign_converters.append(_if_theirs)


def to_tensordict(source: Any) -> Any:
    """The arrays of a `TensorDict` or a dataclass, shared where torch can, in a `tensordict.TensorDict`.

    >>> to_tensordict(TensorDict({"x": [1, 2]}, [2])).batch_size
    torch.Size([2])
    """
    theirs = needed("tensordict", "converting to or from its dicts")

    def converted(value: Any) -> Any:
        if isinstance(value, TensorDict):
            entries = {key: converted(entry) for key, entry in value._raw_items()}
            return theirs.TensorDict(entries, value.batch_size, value.device, value.names)
        return value if _core.is_torch_tensor(value) else _their_non_tensor(value)

    tree = records.either_as_dict(source)
    if tree is None:
        raise _core.DTypeError(f"to_tensordict: expected a TensorDict but got {type(source).__name__}")
    return converted(_core.converted_dict(tree, "torch"))


def _their_non_tensor(value: Any) -> Any:
    theirs = sys.modules["tensordict"]

    def stacked(rows: Any, rank: int) -> Any:
        if rank == 0:
            return theirs.NonTensorData(rows)
        return theirs.NonTensorStack(*(stacked(row, rank - 1) for row in rows))

    if isinstance(value, NonTensorData):
        return theirs.NonTensorData(value.data, batch_size=value.batch_size)
    return stacked(value.tolist(), len(value.shape))


def _their_entry(value: Any) -> Any:
    return _their_non_tensor(value) if isinstance(value, NonTensorBase) else value


def _functorch() -> Any:
    """torch's wrappers of these functions double their cost, and matter only under the mode of an export."""
    native = sys.modules["torch"]._C
    return _vmap if native._len_torch_function_stack() else native._functorch


def _store(tree: Any, key: Any, value: Any, ignore_lock: bool) -> None:
    if ignore_lock and tree.is_locked:
        with tree.unlock_():
            tree.set(key, value)
    else:
        tree.set(key, value)


def _mirror(tree: Any) -> Any:
    entries = {key: _their_entry(value) for key, value in tree.items()}
    mirror = _package.TensorDict._new_unsafe(
        entries, tree.batch_size, tree.device, tree._maybe_names(), nested=False
    )
    mirror._is_locked = tree.is_locked
    return mirror


def _through_mirror(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        mirror = _mirror(self)
        before, names = dict(mirror._tensordict), self.names
        result = getattr(mirror, name)(*arguments, **options)
        for key in before.keys() - mirror._tensordict.keys():
            del self[key]
        if mirror.batch_size != self.batch_size:
            self.batch_size = mirror.batch_size
        if mirror.names != names:
            self.names = mirror.names
        for key, value in mirror._tensordict.items():
            # What is not a tensor is a copy in the mirror, which may have been written to.
            if value is not before.get(key) or _has_changed(value, self.get(key)):
                _store(self, key, value, ignore_lock=True)
        return self if result is mirror else result

    return method


def _has_changed(theirs: Any, ours: Any) -> bool:
    return isinstance(ours, NonTensorBase) and not are_equal(theirs.tolist(), ours.tolist())


class _Relay(dict[str, Any]):
    """The entries of a dict of theirs that is filled after it has been stored in one of ours."""

    def __init__(self, target: Any) -> None:
        self._target = target

    def __setitem__(self, key: str, value: Any) -> None:
        super().__setitem__(key, value)
        self._target._set_str(key, value)

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)


def _read_only(read: Callable[[Any], Any]) -> property:
    """tensordict assigns to these what we work out for ourselves."""
    return property(read, lambda _self, _value: None)


class _Protocol:
    """The private members that our dict is given, with tensordict's signatures."""

    _batch_size = property(lambda self: self.batch_size)
    _device = property(lambda self: self.device)
    _td_dim_names = property(lambda self: self._maybe_names())
    _is_locked = property(lambda self: self.is_locked)
    _is_shared = _read_only(lambda self: self.is_shared())
    _is_memmap = _read_only(lambda self: self.is_memmap())
    _lock_parents_weakrefs = _read_only(lambda self: [])

    @classmethod
    def _new_unsafe(
        cls: Any,
        source: Any = None,
        batch_size: Any = None,
        device: Any = None,
        names: Any = None,
        **options: Any,
    ) -> Any:
        return cls(source, batch_size, device, names, lock=options.get("lock", False))

    def _has_names(self: Any) -> bool:
        return any(name is not None for name in self.names)

    def _maybe_names(self: Any) -> Any:
        return self.names if self._has_names() else None

    def _get_str(self: Any, key: Any, default: Any, **_options: Any) -> Any:
        value = self.get(key)
        if value is None:
            return self[key] if default is _package.base.NO_DEFAULT else default
        return _their_entry(value)

    _get_tuple = _get_str

    def _get_tuple_maybe_non_tensor(self: Any, key: Any, default: Any, **_options: Any) -> Any:
        return self[key] if default is _package.base.NO_DEFAULT or key in self else default

    def _set_str(
        self: Any, key: Any, value: Any, *, inplace: Any = False, ignore_lock: bool = False, **_options: Any
    ) -> Any:
        # Any other value than True or False asks for a write in place only if the entry is there.
        if inplace is True or (inplace is not False and key in self):
            return self.set_(key, value)
        _store(self, key, value, ignore_lock)
        if type(value) is _package.TensorDict and not value._tensordict:
            value._tensordict = _Relay(self.get(key))
        return self

    _set_tuple = _set_str

    def _create_nested_str(self: Any, key: str) -> Any:
        return self.create_nested(key).get(key)

    def _get_sub_tensordict(self: Any, idx: Any) -> Any:
        return _package.TensorDict._get_sub_tensordict(self, idx)

    def _fast_apply(self: Any, *arguments: Any, **options: Any) -> Any:
        result = _through_mirror("_fast_apply")(self, *arguments, **options)
        if type(result) is not _package.TensorDict or result is options.get("out"):
            return result
        if -1 in result.batch_size:
            # Only their dict can have a jagged batch dimension.
            return result
        return self._empty(result.batch_size, result.device, result.names).update(result)

    def _memmap_(self: Any, **options: Any) -> Any:
        # What threads put in the mirror would come too late to be copied back.
        return _through_mirror("_memmap_")(self, **options | {"executor": None})

    def _propagate_lock(self: Any, *_parents: Any, **_options: Any) -> None:
        self.is_locked = True

    def _propagate_unlock(self: Any) -> list[Any]:
        self.is_locked = False
        return []

    def _check_unlock(self: Any, first_attempt: bool = True) -> None:
        """`_propagate_unlock` has raised already if a parent forbids it."""

    def _custom_listing(self: Any, part: int, nested: bool, leaves: bool, is_leaf: Any, sort: bool) -> Any:
        if not (getattr(is_leaf, "__module__", None) or "").startswith(("tensordict", "torchrl")):
            return TensorDict._custom_listing(self, part, nested, leaves, is_leaf, sort)
        # Their code is asking, and stores what it gets unchecked.
        test = functools.partial(_is_their_leaf, is_leaf)
        items = TensorDict._custom_listing(self, 2, nested, leaves, test, sort)
        if part == 0:
            return [key for key, _ in items]
        return [(key, _their_entry(value)) if part == 2 else _their_entry(value) for key, value in items]

    # tensordict replaces the parts of `torch.vmap` that go through pytrees with calls of these two.

    def _add_batch_dim(self: Any, *, in_dim: int, vmap_level: int) -> Any:
        others, add = dict(self._non_tensor_items()), _functorch()._add_batch_dim
        result = (self.exclude(*others) if others else self)._map(
            lambda x: add(x, in_dim, vmap_level), in_dim + 1, self.batch_size[:in_dim]
        )
        for key, value in others.items():
            is_uniform = isinstance(value, NonTensorData)
            result.set(key, NonTensorData(value.data) if is_uniform else _mapped(value, in_dim, vmap_level))
        if any(names := self.names):
            result.names = names[:in_dim] + names[in_dim + 1 :]
        return result

    def _maybe_remove_batch_dim(
        self: Any, funcname: str, vmap_level: int, batch_size: int, out_dim: Any
    ) -> Any:
        def unwrapped(x: Any) -> Any:
            return _vmap._maybe_remove_batch_dim(funcname, x, vmap_level, batch_size, out_dim)

        others, remove = dict(self._non_tensor_items()), _functorch()._remove_batch_dim
        mapped = [key for key, value in others.items() if _is_mapped(value, vmap_level)]
        if out_dim is None or not 0 <= out_dim <= self.batch_dims:
            if mapped:
                raise _core.AxisError(
                    f"vmap: {mapped[0]!r} differs by row, so out_dims must be a batch dimension"
                )
            return sys.modules["torch.utils._pytree"].tree_map(unwrapped, self)
        result = (self.exclude(*others) if others else self)._map(
            lambda x: remove(x, vmap_level, batch_size, out_dim),
            out_dim,
            (*self.batch_size[:out_dim], batch_size),
        )
        if any(names := self.names):
            result.names = [*names[:out_dim], None, *names[out_dim:]]
        if others:
            result.update(self.select(*others).unsqueeze(out_dim).expand(result.batch_size))
        for key in mapped:
            result.set(key, _unmapped(others[key], out_dim, vmap_level, batch_size))
        return result


class _MappedRows(list[Any]):
    """Under `vmap`, one row's value that is not an array: those of all the rows that it stands for."""

    def __init__(self, values: Iterable[Any], level: int) -> None:
        super().__init__(values)
        self.level = level


def _is_of_level(value: Any, level: int) -> bool:
    return isinstance(value, _MappedRows) and value.level == level


def _is_mapped(values: NonTensorBase, level: int) -> bool:
    rows = [values.data] if isinstance(values, NonTensorData) else values._array.flat
    return any(_is_of_level(row, level) for row in rows)


def _mapped(values: NonTensorBase, dim: int, level: int) -> NonTensorBase:
    lists = folded(np.moveaxis(values._array, dim, -1), values.ndim - 1)
    return from_objects(
        boxed([_MappedRows(each, level) for each in lists.ravel().tolist()]).reshape(lists.shape)
    )


def _unmapped(values: NonTensorBase, dim: int, level: int, size: int) -> NonTensorBase:
    rows = [row if _is_of_level(row, level) else [row] * size for row in values._array.ravel().tolist()]
    array = boxed([value for row in rows for value in row]).reshape((*values.shape, size))
    return from_objects(np.moveaxis(array, -1, dim))


def _is_their_leaf(is_leaf: Callable[[type], bool], kind: type) -> bool:
    return is_leaf(_package.NonTensorData if issubclass(kind, NonTensorBase) else kind)


def _private_members(cls: type) -> dict[str, Any]:
    names = (name for name in dir(cls) if name.startswith("_") and "__" not in name)
    return {name: inspect.getattr_static(cls, name) for name in names}


def _dict_members(dict_type: type) -> dict[str, Any]:
    members: dict[str, Any] = {}
    for name, member in _private_members(_package.TensorDict).items():
        if hasattr(dict_type, name):
            continue
        if inspect.isfunction(member):
            members[name] = _through_mirror(name)
        elif isinstance(member, property):
            members[name] = property(functools.partial(lambda name, self: getattr(_mirror(self), name), name))
        elif member is None or isinstance(member, bool | str):
            members[name] = member
    return members | _private_members(_Protocol)


def _of_the_fields(name: str) -> Callable[..., Any]:
    """A tensorclass's method, which is that of its dict."""

    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        def presented(result: Any) -> Any:
            if result is self._tensordict:
                return self
            if type(result) in (list, tuple) and name in ("_unbind", "_split", "_chunk"):
                return tuple(map(presented, result))
            is_dict = isinstance(result, TensorDict | _package.TensorDict)
            return self._from_tensordict(result) if is_dict else result

        if name in ("_set_str", "_set_tuple"):
            self._check_fields(arguments[:1])
        result = getattr(self._tensordict, name)(*arguments, **options)
        return result if name.startswith(("_get", "_create")) else presented(result)

    return method


def _introduce_class(dict_type: type, members: dict[str, Any], cls: Any, _rules: Any) -> None:
    if getattr(cls, "_dict_type", None) is not dict_type or hasattr(cls, "_is_tensorclass"):
        return
    for name, member in members.items():
        if hasattr(cls, name):
            continue
        if isinstance(member, property):
            setattr(cls, name, property(operator.attrgetter(f"_tensordict.{name}")))
        else:
            setattr(cls, name, _of_the_fields(name) if inspect.isfunction(member) else member)
    wrap = cls._from_tensordict.__func__

    def from_either(cls: Any, tensordict: Any, non_tensordict: Any = None, safe: bool = True) -> Any:
        if not isinstance(tensordict, TensorDict):
            tensordict = dict_type(tensordict, tensordict.batch_size, tensordict.device, tensordict.names)
        return wrap(cls, tensordict)

    def new_unsafe(cls: Any, *arguments: Any, **options: Any) -> Any:
        return wrap(cls, cls._dict_type._new_unsafe(*arguments, **options))

    cls._from_tensordict, cls._new_unsafe = classmethod(from_either), classmethod(new_unsafe)
    cls._is_tensorclass, cls._non_tensordict = True, property(lambda _self: {})


def _converting_ours(convert: Callable[..., Any]) -> Callable[..., Any]:
    """tensordict would take a value of ours that it does not know for an opaque object."""

    def _convert_to_tensor(self: Any, array: Any) -> Any:
        if isinstance(array, NonTensorBase):
            return self._validate_value(_their_non_tensor(array), check_shape=not array.shape)
        return to_tensordict(array) if isinstance(array, TensorDict) else convert(self, array)

    return _convert_to_tensor


def _mirroring_ours(theirs: Callable[..., Any]) -> Callable[..., Any]:
    """For a method that knows only their values that are not tensors among the other dict's entries."""

    def method(self: Any, other: Any, *arguments: Any, **options: Any) -> Any:
        return theirs(self, _mirror(other) if isinstance(other, _accepted) else other, *arguments, **options)

    return method


def _writing_ours(set_at: Callable[..., Any]) -> Callable[..., Any]:
    """Assignment to rows would put a whole batch of our values in each row."""

    def method(self: Any, key: Any, value: Any, *arguments: Any, **options: Any) -> Any:
        return set_at(self, key, _their_entry(value), *arguments, **options)

    return method


def _counting_ours(is_collection: Callable[[type], bool]) -> Callable[[type], bool]:
    """Their tensorclass would take a batch of our values for one value."""
    return lambda cls: is_collection(cls) or (isinstance(cls, type) and issubclass(cls, NonTensorBase))


def _listing_ours(list_items: Callable[..., Any]) -> Callable[..., Any]:
    """Their view of nested keys knows how to walk only their own classes."""

    def _items(self: Any, tensordict: Any = None) -> Any:
        if type(tensordict) is _package.TensorDict or (tree := records.either_as_dict(tensordict)) is None:
            return list_items(self, tensordict)
        return [(key, _their_entry(value)) for key, value in tree.items()]

    return _items


def _keeping_ours(create: Callable[..., Any]) -> Callable[..., Any]:
    """`create_nested` would replace a dict of ours that is on the key's path, and lose its entries."""

    def _create_nested_tuple(self: Any, key: Any) -> Any:
        level: Any = self._get_str(key[0], None) if len(key) > 1 else None
        is_ours = bool(isinstance(level, _accepted))
        return level._create_nested_tuple(key[1:]) if is_ours else create(self, key)

    return _create_nested_tuple


def _reaching_ours(apply_leaves: Callable[..., Any]) -> Callable[..., Any]:
    """`TensorDictParams` would take our dict for a leaf, and make no parameters of its tensors."""

    def _apply_leaves(data: Any, fn: Any, *others: Any) -> Any:
        if not isinstance(data, TensorDict):
            return apply_leaves(data, fn, *others)
        with data.unlock_():
            for key in data.keys(True, True):
                data.set(key, fn(data[key], *(other[key] for other in others)))
        return data

    return _apply_leaves


def _mapping_leaves(process: Callable[..., Any]) -> Callable[..., Any]:
    """Without tensordict, `vmap` can also map over a dimension of our leaves that the batch size lacks."""

    def _process_batched_inputs(in_dims: Any, args: Any, func: Any) -> Any:
        try:
            return process(in_dims, args, func)
        except ValueError:
            leaves, spec = _vmap.tree_flatten(args, is_leaf=_is_theirs)
            dims = _vmap._broadcast_to_and_flatten(in_dims, spec)
            if dims is None or not leaves:
                raise
        return (*process(tuple(dims), tuple(leaves), func)[:3], spec)

    return _process_batched_inputs


def _is_theirs(value: Any) -> bool:
    return bool(_package.is_tensor_collection(value)) and records.either_as_dict(value) is None


def _introduce(dict_type: type[TensorDict]) -> None:
    global _package, _vmap, _accepted
    _package, _vmap = sys.modules["tensordict"], importlib.import_module("torch._functorch.vmap")
    try:
        params = importlib.import_module("tensordict.nn.params")
        patches = [
            (owner, name, patch(getattr(owner, name)))
            for owner, name, patch in (
                (_package.TensorDictBase, "_convert_to_tensor", _converting_ours),
                (_package.TensorDictBase, "_compare", _mirroring_ours),
                (_package.TensorDictBase, "_update_at_", _mirroring_ours),
                (_package.TensorDict, "_set_at_str", _writing_ours),
                (_package.NonTensorStack, "__setitem__", _writing_ours),
                (_package._td._SubTensorDict, "_update_source_at_", _mirroring_ours),
                (_package.TensorDictBase, "_create_nested_tuple", _keeping_ours),
                (_package._td._TensorDictKeysView, "_items", _listing_ours),
                (sys.modules["tensordict.tensorclass"], "_is_tensor_collection", _counting_ours),
                (params, "_apply_leaves", _reaching_ours),
                (_vmap, "_process_batched_inputs", _mapping_leaves),
            )
        ]
    except (AttributeError, ImportError) as error:
        message = f"this version of tensordict will not take batchtree's dicts without to_tensordict: {error}"
        warnings.warn(message, RuntimeWarning, stacklevel=1)
        return
    members = _dict_members(dict_type)
    for owner, name, value in (*patches, *((dict_type, *member) for member in members.items())):
        setattr(owner, name, value)
    _package.TensorDictBase.register(dict_type)
    _accepted = dict_type
    pytrees._add_framework(functools.partial(_introduce_class, dict_type, members))


def pass_for_theirs(dict_type: type[TensorDict]) -> None:
    """Has tensordict take this class and its tensorclasses for its own, now or as soon as it is imported.

    tensordict remembers what it has found out about a class, so this comes before it can have seen one.
    """
    when_imported("tensordict", functools.partial(_introduce, dict_type))


def _recognise() -> None:
    NonTensorBase._is_non_tensor = True  # type: ignore[attr-defined]
    records.foreign_bases.append(sys.modules["tensordict"].TensorDictBase)


when_imported("tensordict", _recognise)
