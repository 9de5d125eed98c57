"""The methods that convert between dicts and Python's other containers."""

from __future__ import annotations

import collections
import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Self

import numpy as np

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData
from batchtree._base import records
from batchtree._base.warning import warn_user
from batchtree._base.wrong_calls import described
from batchtree._dict.encoding import is_structured
from batchtree._dict.family import Family
from batchtree._dict.keys import is_key
from batchtree._trees import joins

# These keys are tensordict's, so that either library's `to_pytree` takes the other's entries.
_TYPE_KEY, _ODD_KEY = "_pytree_type", "<NON_NESTED>"

# Tensorclasses are built on dicts, so their module adds the function that makes one of a dataclass.
tensorclass_makers: list[Callable[..., Any]] = []


def _field_names(value: Any) -> Sequence[str] | None:
    """Gives the field names of a namedtuple, or of a result such as that of `torch.max`."""
    if not isinstance(value, tuple):
        return None
    return getattr(value, "_fields", getattr(value, "__match_args__", None))


def _is_dataclass(value: Any) -> bool:
    return dataclasses.is_dataclass(value) and not isinstance(value, type)


def _fields(value: Any) -> dict[Any, Any] | None:
    """Gives what a container holds by name, or None for a leaf, an array of records or a dict of ours."""
    if isinstance(value, dict | collections.UserDict):
        return dict(value)
    if isinstance(value, tuple):
        return dict(zip(_field_names(value) or map(str, range(len(value))), value, strict=False))
    if _is_dataclass(value):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return None


def _nested(value: Any) -> Any:
    """Replaces each container in the value with a `dict`."""
    if is_structured(value):
        return {name: _nested(value[name]) for name in value.dtype.names}
    if hasattr(value, "_as_tagged_dict") or (fields := _fields(value)) is None:
        return value
    return {key: _nested(each) for key, each in fields.items()}


def _require(is_fit: bool, operation: str, expected: str, value: Any) -> None:
    if not is_fit:
        raise _core.DTypeError(f"{operation}: expected {expected} but got {described(value)}")


def _as_entries(node: Any) -> Any:
    """Turns a pytree into nested `dict`s, each of which says what class it stands for."""
    if _field_names(node) is not None:
        children = _fields(node) or {}
    elif isinstance(node, list | tuple):
        children = {str(place): child for place, child in enumerate(node)}
    elif isinstance(node, dict):
        children = node
    else:
        return node
    entries = {}
    for place, (key, child) in enumerate(children.items()):
        if is_key(key):
            entries[key] = _as_entries(child)
        else:
            entries[f"{_ODD_KEY}{place}"] = {"value": _as_entries(child), "key": NonTensorData(key)}
    return entries | {_TYPE_KEY: NonTensorData(type(node))}


def _shared_value(values: Any) -> Any:
    """Gives the value that all rows have. After stacking, each row holds its own copy of it."""
    return values.data if isinstance(values, NonTensorData) else values._array.flat[0]


def _as_pytree(level: Any) -> Any:
    if not isinstance(level, _core.TensorDict) or _TYPE_KEY not in level:
        return level
    kind, children = _shared_value(level.get(_TYPE_KEY)), {}
    for key in level.exclude(_TYPE_KEY).keys():  # noqa: SIM118
        child: Any = level[key]
        if key.startswith(_ODD_KEY):
            key, child = _shared_value(child.get("key")), child["value"]
        children[key] = _as_pytree(child)
    if hasattr(kind, "_fields"):
        return kind(**children)
    if issubclass(kind, list | tuple):
        names = getattr(kind, "__match_args__", map(str, range(len(children))))
        return kind([children[name] for name in names])
    result = kind()
    result.update(children)
    return result


def _as_namedtuple(level: Any, wanted: Any, is_top: bool) -> Any:
    fields = {}
    for key, value in level._raw_items():
        if isinstance(value, _core.TensorDict):
            fields[key] = _as_namedtuple(value, wanted, False)
        elif (plain := level[key]) is not None:
            fields[key] = plain
    names = set(getattr(wanted, "_fields", ()))
    fits = names - set(getattr(wanted, "_field_defaults", ())) <= fields.keys() <= names
    if wanted is not None and (is_top or fits):
        return wanted(**fields)
    try:
        return collections.namedtuple("GenericDict", list(fields))(**fields)
    except ValueError as error:
        raise _core.ArgumentError(f"to_namedtuple: {error}") from None


def _as_column(value: Any) -> Any:
    if isinstance(value, Conversions):
        return value.to_struct_array()
    if not isinstance(value, NonTensorBase):
        return _core.convert(value.detach().cpu() if _core.is_torch_tensor(value) else value, "numpy")
    objects: Any = value._array
    if not all(isinstance(each, str) for each in objects.flat):
        return objects
    return objects.astype(f"U{max([10, *map(len, objects.flat)])}")


class Conversions(Family):
    @classmethod
    def _of_fields(
        cls, operation: str, source: Any, auto: bool, batch_dims: int | None, device: Any, batch_size: Any
    ) -> Self:
        if auto and batch_size is not None:
            raise _core.DTypeError(f"{operation}: give batch_size or auto_batch_size, not both")
        if batch_dims is not None and not auto:
            warn_user(f"{operation}: batch_dims has no effect without auto_batch_size")
        if is_structured(source) and batch_size is None:
            batch_size = source.shape
        entries = _nested(source if is_structured(source) else _fields(source))
        result = cls.from_dict(entries, batch_size=batch_size, device=device)
        return result.auto_batch_size_(batch_dims) if auto else result

    @classmethod
    def from_any(
        cls,
        obj: Any,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: Any = None,
        batch_size: Any = None,
    ) -> Any:
        """A dict of a `dict`, a tuple, a dataclass or an array of records, and of those inside it.

        A list gives what it would be as an entry. Anything else comes back as it is.

        >>> TensorDict.from_any({"obs": (np.zeros(4), np.ones(4))}, auto_batch_size=True).keys(True, True)
        [('obs', '0'), ('obs', '1')]
        """
        if isinstance(obj, list):
            return cls({"entry": obj}).get("entry")
        if type(obj).__module__.partition(".")[0] in ("pandas", "h5py"):
            raise _core.DTypeError(f"from_any: use batchtree.from_table or load for {described(obj)}")
        if hasattr(obj, "_as_tagged_dict") or not (is_structured(obj) or _fields(obj) is not None):
            return obj
        return cls._of_fields("from_any", obj, auto_batch_size, batch_dims, device, batch_size)

    @classmethod
    def from_tuple(
        cls,
        obj: Any,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: Any = None,
        batch_size: Any = None,
    ) -> Self:
        """`from_any` of a tuple, whose items get the keys "0", "1" and so on.

        >>> TensorDict.from_tuple((np.zeros(4), np.ones(4))).keys()
        ['0', '1']
        """
        _require(isinstance(obj, tuple | list), "from_tuple", "a tuple", obj)
        return cls._of_fields("from_tuple", tuple(obj), auto_batch_size, batch_dims, device, batch_size)

    @classmethod
    def from_list(
        cls,
        input: Sequence[Any],
        *,
        auto_batch_size: bool | None = None,
        batch_size: Any = None,
        device: Any = None,
        batch_dims: int | None = None,
        names: Sequence[str | None] | None = None,
        lazy: bool | None = None,
    ) -> Any:
        """A stack of `from_dict` of each row. The options describe the stack.

        >>> TensorDict.from_list([{"x": 1}, {"x": 2}])["x"]
        array([1, 2])
        """
        if lazy:
            raise _core.ArgumentError("from_list: there are no lazy stacks; leave lazy out")
        sizes = None if batch_size is None else tuple(cls(batch_size=batch_size).batch_size)
        if sizes is not None and sizes[:1] != (len(input),):
            raise _core.ShapeError(f"from_list: batch size {list(sizes)} does not fit {len(input)} rows")
        options: dict[str, Any] = {
            "auto_batch_size": auto_batch_size,
            "batch_size": None if sizes is None else sizes[1:],
            "batch_dims": None if batch_dims is None else batch_dims - 1,
        }
        rows = [records.either_as_dict(row) for row in input]
        for place, given in enumerate(input):
            if rows[place] is None:
                _require(isinstance(given, Mapping), "from_list", "a mapping for each row", given)
                rows[place] = cls.from_dict(_nested(dict(given)), **options)
        result = joins.stack(rows).to(device)
        if names is not None:
            result.names = names
        return records.present(result)

    def tolist(
        self, *, convert_nodes: bool = True, convert_tensors: bool | str = False, tolist_first: bool = False
    ) -> Any:
        """Nested lists of each row's `to_dict`, or without `convert_nodes` of the rows themselves.

        With `tolist_first`, a nested dict that has more batch dimensions becomes lists too.

        >>> TensorDict({"x": [1, 2]}, [2]).tolist(convert_tensors=True)
        [{'x': 1}, {'x': 2}]
        """
        if convert_tensors and not convert_nodes:
            raise _core.DTypeError("tolist: convert_tensors needs convert_nodes")
        if self.batch_dims:
            return [
                row.tolist(
                    convert_nodes=convert_nodes, convert_tensors=convert_tensors, tolist_first=tolist_first
                )
                for row in self.unbind(0)
            ]
        if not convert_nodes:
            return records.present(self)
        result = self.to_dict(convert_tensors=convert_tensors)
        for key, value in self._raw_items() if tolist_first else ():
            if isinstance(value, Conversions):
                result[key] = value.tolist(convert_tensors=convert_tensors)
        return result

    @classmethod
    def from_namedtuple(
        cls,
        named_tuple: Any,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: Any = None,
        batch_size: Any = None,
    ) -> Self:
        """`from_any` of a namedtuple.

        >>> step = TensorDict(obs=np.zeros(4), reward=np.ones(4)).to_namedtuple()
        >>> TensorDict.from_namedtuple(step, auto_batch_size=True).batch_size
        (4,)
        """
        is_fit = _field_names(named_tuple) is not None or isinstance(named_tuple, dict)
        _require(is_fit, "from_namedtuple", "a namedtuple", named_tuple)
        return cls._of_fields("from_namedtuple", named_tuple, auto_batch_size, batch_dims, device, batch_size)

    def to_namedtuple(self, dest_cls: Any = None) -> Any:
        """Nested namedtuples, without the entries that are None. `dest_cls` is the outermost's class."""
        _require(dest_cls is None or callable(dest_cls), "to_namedtuple", "a class", dest_cls)
        return _as_namedtuple(self, dest_cls, True)

    @classmethod
    def from_dataclass(
        cls,
        dataclass: Any,
        *,
        dest_cls: Any = None,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        as_tensorclass: bool = False,
        device: Any = None,
        batch_size: Any = None,
    ) -> Any:
        """`from_any` of a dataclass. With `as_tensorclass` it is the package's `from_dataclass`."""
        if as_tensorclass:
            (make,) = tensorclass_makers
            return make(cls, dataclass, dest_cls, auto_batch_size, batch_dims, batch_size, device)
        _require(_is_dataclass(dataclass), "from_dataclass", "an instance of a dataclass", dataclass)
        return cls._of_fields("from_dataclass", dataclass, auto_batch_size, batch_dims, device, batch_size)

    @classmethod
    def from_pytree(
        cls,
        pytree: Any,
        *,
        batch_size: Any = None,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
    ) -> Any:
        """A dict of nested lists, tuples and `dict`s. Each level records its class for `to_pytree`.

        >>> td = TensorDict.from_pytree([np.arange(3), {7: np.ones(3)}], batch_size=[3])
        >>> td[1:].to_pytree()
        [array([1, 2]), {7: array([1., 1.])}]
        """
        entries = _as_entries(pytree)
        if entries is pytree:
            return pytree
        result = cls(entries, batch_size)
        return result.auto_batch_size_(batch_dims) if auto_batch_size else result

    def to_pytree(self) -> Any:
        """The containers that `from_pytree` was given, around the entries as they are now."""
        return _as_pytree(self)

    @classmethod
    def from_struct_array(
        cls,
        struct_array: Any,
        *,
        auto_batch_size: bool = False,
        batch_dims: int | None = None,
        device: Any = None,
        batch_size: Any = None,
    ) -> Self:
        """The fields of a NumPy array of records, shared where their kind of array can.

        >>> rows = TensorDict({"x": [1, 2], "y": [0.5, 1.5]}, [2]).to_struct_array()
        >>> TensorDict.from_struct_array(rows)[1:]["x"]
        array([2])
        """
        _require(is_structured(struct_array), "from_struct_array", "a structured array", struct_array)
        return cls._of_fields(
            "from_struct_array", struct_array, auto_batch_size, batch_dims, device, batch_size
        )

    def to_struct_array(self) -> Any:
        """A copy as a NumPy array of records, whose shape is the batch size."""
        columns = {key: _as_column(value) for key, value in self._raw_items()}
        dtype = [(key, column.dtype, column.shape[self.batch_dims :]) for key, column in columns.items()]
        result = np.empty(tuple(self.batch_size), dtype)
        for key, column in columns.items():
            result[key] = column
        return result
