"""The methods that make dicts and work on their entries."""

from __future__ import annotations

import enum
import numbers
import operator
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from typing import TYPE_CHECKING, Any, Self, cast

from batchtree import _core
from batchtree._arrays.array_likes import even_shape, is_nested_tensor
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, is_non_tensor
from batchtree._base import records
from batchtree._base.wrong_calls import described
from batchtree._dict.foreign_index import write_entry
from batchtree._dict.keys import Keys, ManyKeys, key_parts, normal_key
from batchtree._dict.tuples import for_rows, laid_out


class _Unset(enum.Enum):
    UNSET = "unset"

    def __repr__(self) -> str:
        return "<unset>"


UNSET: Any = _Unset.UNSET


class Entries(_core.TensorDict):
    if TYPE_CHECKING:

        def __getitem__(self, index: object) -> Any: ...

    @classmethod
    def from_dict(
        cls,
        input_dict: Mapping[Any, Any],
        *,
        auto_batch_size: bool | None = None,
        batch_size: Any = None,
        device: Any = None,
        batch_dims: int | None = None,
        names: Sequence[str | None] | None = None,
    ) -> Self:
        """Makes a dict of a mapping. `auto_batch_size` or `batch_dims` infers the batch size from shapes.

        >>> TensorDict.from_dict({"x": np.ones((4, 3)), "y": np.ones(4)}, auto_batch_size=True).batch_size
        (4,)
        """
        if batch_size is not None and batch_dims is not None:
            raise _core.ArgumentError("from_dict: give batch_size or batch_dims, not both")
        if isinstance(input_dict, cls):
            return input_dict
        if batch_size is not None:
            sizes = tuple(cls(batch_size=batch_size).batch_size)
            source = (
                _numbers_wrapped(laid_out(dict(input_dict), sizes)) if sizes else _tuples_laid_out(input_dict)
            )
            return cls(source, batch_size, device, names)
        result = cls(_tuples_laid_out(input_dict), None, device)
        if auto_batch_size or (auto_batch_size is None and batch_dims is not None):
            result.auto_batch_size_(batch_dims)
        if names is not None and len(names) == result.batch_dims:
            result.names = names
        return result

    @classmethod
    def fromkeys(cls, keys: Iterable[Any], value: Any = 0) -> Self:
        """A dict without batch dimensions that has `value` under each key.

        >>> TensorDict.fromkeys(["wins", "losses"]).to_dict(convert_tensors=True)
        {'wins': 0, 'losses': 0}
        """
        return cls(dict.fromkeys(keys, value))

    def to_dict(self, *, retain_none: bool = True, convert_tensors: bool | str = False) -> dict[str, Any]:
        """Nested `dict`s. `convert_tensors` makes lists of the arrays, or with "numpy" NumPy's.

        >>> TensorDict({("next", "done"): [False, True]}, [2]).to_dict(convert_tensors=True)
        {'next': {'done': [False, True]}}
        """

        def plain(value: Any) -> Any:
            if isinstance(value, Entries):
                return value.to_dict(retain_none=retain_none, convert_tensors=convert_tensors)
            if isinstance(value, NonTensorBase):
                return value.data if isinstance(value, NonTensorData) else value.tolist()
            if convert_tensors and is_nested_tensor(value):
                return (tuple if convert_tensors == "numpy" else list)(map(plain, value.unbind()))
            if convert_tensors == "numpy":
                return _core.convert(value, "numpy")
            return value.tolist() if convert_tensors else value

        entries = {key: plain(value) for key, value in self._raw_items()}
        return entries if retain_none else {key: value for key, value in entries.items() if value is not None}

    def auto_batch_size_(self, batch_dims: int | None = None, keep_compliant_size: bool = False) -> Self:
        """Gives each level the longest batch size that its entries allow, of at most `batch_dims`.

        With `keep_compliant_size`, a nested dict that has as many batch dimensions already keeps its own.
        """
        keeps = keep_compliant_size and batch_dims is not None
        nested = [value for _, value in self._raw_items() if isinstance(value, Entries)] if keeps else []
        kept = [
            (level, level.batch_size, level.names)
            for level in nested
            if level.batch_dims >= (batch_dims or 0)
        ]
        self._infer_batch_size(2**30 if batch_dims is None else batch_dims)
        for level, batch_size, names in kept:
            level.batch_size, level.names = batch_size, names
        return self

    def empty(
        self, recurse: bool = False, *, batch_size: Any = None, device: Any = UNSET, names: Any = UNSET
    ) -> Self:
        """A dict with no entries, or with `recurse` only the nested dicts and the non-tensor values."""
        result = self.exclude(*self.keys(True, True)).copy() if recurse else self.select()
        if batch_size is not None:
            result.batch_size = batch_size
        if device is not UNSET:
            result = result.clear_device_() if device is None else result._move(device)
        if names is not UNSET:
            result.names = names
        return result

    def keys(
        self,
        include_nested: bool = False,
        leaves_only: bool = False,
        is_leaf: Any = None,
        *,
        sort: bool = False,
    ) -> Keys:
        """The keys of this level, or with `include_nested` of every level.

        >>> td = TensorDict({"x": 1, "next": {"x": 2}})
        >>> td.keys(), td.keys(include_nested=True, leaves_only=True)
        (['x', 'next'], ['x', ('next', 'x')])
        """
        found: Any = super().keys(include_nested, leaves_only, is_leaf, sort=sort)
        return Keys(found) if type(found) is list else cast(Keys, ManyKeys(found))

    def _custom_listing(
        self,
        part: int,
        include_nested: bool,
        leaves_only: bool,
        is_leaf: Callable[[type], bool] | None,
        sort: bool,
    ) -> list[Any]:
        """Lists the keys, the values or the items, for a `part` of 0, 1 or 2."""
        if is_leaf is not None and not callable(is_leaf):
            raise _core.DTypeError(f"expected a function or None for is_leaf but got {described(is_leaf)}")
        is_wanted = is_leaf or (
            lambda kind: (
                not issubclass(kind, Entries | NonTensorBase) and not hasattr(kind, "_as_tagged_dict")
            )
        )
        items = [item for item in self.items(include_nested) if not leaves_only or is_wanted(type(item[1]))]
        if sort:
            items.sort(key=lambda item: ".".join(key_parts(item[0])))
        return items if part == 2 else [item[part] for item in items]

    @property
    def sorted_keys(self) -> list[str]:
        """The keys of this level, in alphabetical order."""
        return sorted(self.keys())

    @property
    def depth(self) -> int:
        """How many nested dicts the deepest leaf is in."""
        return max((len(key_parts(key)) - 1 for key, _ in self._leaf_items()), default=0)

    def _leaf_items(self) -> Iterator[tuple[Any, Any]]:
        """Yields the items of the arrays, and then those of the values that are not arrays."""
        yield from self.items(True, True)
        yield from self._non_tensor_items()

    def _non_tensor_items(self, path: tuple[str, ...] = ()) -> Iterator[tuple[Any, NonTensorBase]]:
        for key, value in self._raw_items() if self._has_non_tensor() else ():
            if isinstance(value, Entries):
                yield from value._non_tensor_items((*path, key))
            elif isinstance(value, NonTensorBase):
                yield normal_key((*path, key)), value

    def _entry(self, key: Any) -> Any:
        """Does what `get` does, but raises for an absent key."""
        value = self.get(key, UNSET)
        return self[key] if value is UNSET else value

    def _as_dict(self, source: Any) -> Self:
        """Turns a mapping into a dict without batch dimensions, and a dataclass into its dict."""
        tree = records.either_as_dict(source)
        return self._empty((), None, None).update(source) if tree is None else tree

    def _torch_leaves(self) -> list[Any]:
        return [leaf for leaf in self.values(True, True) if _core.is_torch_tensor(leaf)]

    def _dim(self, dim: int) -> int:
        if not -self.batch_dims <= dim < self.batch_dims:
            raise _core.AxisError(f"dimension {dim} is out of range for batch size {list(self.batch_size)}")
        return operator.index(dim) % self.batch_dims

    def _stored(self, result: Self, inplace: bool = False, out: Any = None) -> Any:
        if out is not None:
            return out.update(result, inplace=True)
        return self._become(result) if inplace else result

    def get_at(self, key: Any, index: Any, default: Any = None) -> Any:
        """`self[key][index]`, under torch's rules of indexing."""
        if key not in self:
            return default
        entry = self.get(key)
        return self._empty(even_shape(entry), None, None).set("entry", entry)[index].get("entry")

    def set_at_(self, key: Any, value: Any, index: Any, *, non_blocking: bool = False) -> Self:
        """`self[key][index] = value`, under torch's rules of indexing."""
        if isinstance(value, NonTensorData) and isinstance(value.data, list) and key in self:
            # Without its shape, the list could be taken for a value for each row.
            value = NonTensorData(value.data, self.get_at(key, index).shape)
        if self._is_foreign_index(index):
            write_entry(self, key, index, value)
        else:
            self._set_at(key, value, index)
        return self

    def setdefault(self, key: Any, default: Any, inplace: bool = False) -> Any:
        """The entry, after setting it to `default` if it is absent."""
        return (self if key in self else self.set(key, default)).get(key)

    def create_nested(self, key: Any) -> Self:
        """Sets an empty dict with the same batch size."""
        return self.set(key, {})

    def _source(self, source: Any, entries: dict[str, Any], clone: bool, keys: Sequence[Any] | None) -> Any:
        if entries:
            source = entries if source is None else self._as_dict(source).copy().update(entries)
        if source is None:
            return {}
        if keys is not None:
            source = self._as_dict(source).select(*keys, strict=False)
        return self._as_dict(source).clone() if clone else source

    def update(
        self,
        input_dict_or_td: Any = None,
        clone: bool = False,
        inplace: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Sequence[Any] | None = None,
        is_leaf: Callable[[type], bool] | None = None,
        update_batch_size: bool = False,
        ignore_lock: bool = False,
        **entries: Any,
    ) -> Self:
        """Sets each entry, merging nested dicts. With `inplace`, arrays that are there are written to.

        A nested dict whose class `is_leaf` accepts is replaced. With `update_batch_size`, a level whose batch
        size disagrees takes the source's. `ignore_lock` has no effect, and any other keyword is an entry.

        >>> td = TensorDict({"next": {"x": [1]}}, [1])
        >>> td.update({"next": {"y": [2]}}).to_dict()
        {'next': {'x': array([1]), 'y': array([2])}}
        """
        source = self._source(input_dict_or_td, entries, clone, keys_to_update)
        if is_leaf is not None or (update_batch_size and hasattr(source, "batch_size")):
            source = self._as_dict(source)
            if paths := list(self._replaced_levels(source, is_leaf, update_batch_size, ())):
                if inplace:
                    raise _core.ShapeError("update: a dict cannot be replaced or resized in place")
                # A copy is updated first, so that a failure leaves this dict unchanged.
                for tree in (self.copy(), self):
                    if paths == [()]:
                        tree._become(tree.empty(batch_size=source.batch_size))
                    else:
                        tree.exclude(*paths, inplace=True)
                    tree._update(source, False)
                return self
        self._update(source, inplace)
        return self

    def _replaced_levels(
        self, source: Any, is_leaf: Any, resizes: bool, path: tuple[str, ...]
    ) -> Iterator[tuple[str, ...]]:
        """Yields the levels that an update replaces, since it cannot merge them."""
        shared = min(self.batch_dims, source.batch_dims)
        if resizes and tuple(self.batch_size[:shared]) != tuple(source.batch_size[:shared]):
            if not self.keys(True) <= source.keys(True):
                raise _core.ShapeError("update: only a source with all the keys can change the batch size")
            yield path
            return
        theirs = dict(source._raw_items())
        for key, mine in self._raw_items():
            if isinstance(mine, Entries) and isinstance(theirs.get(key), Entries):
                if is_leaf is not None and (is_leaf(type(self.get(key))) or is_leaf(type(source.get(key)))):
                    yield (*path, key)
                else:
                    yield from mine._replaced_levels(theirs[key], is_leaf, resizes, (*path, key))

    def update_(
        self,
        input_dict_or_td: Any = None,
        clone: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Sequence[Any] | None = None,
        **entries: Any,
    ) -> Self:
        """Writes to the arrays that both have."""
        self._copy_from(self._source(input_dict_or_td, entries, clone, keys_to_update))
        return self

    def update_at_(
        self,
        input_dict_or_td: Any,
        idx: Any,
        clone: bool = False,
        *,
        non_blocking: bool = False,
        keys_to_update: Sequence[Any] | None = None,
    ) -> Self:
        """`self[idx] = input_dict_or_td`, but a key that is not there is an error."""
        if type(input_dict_or_td) is dict and not self._is_foreign_index(idx):
            input_dict_or_td = for_rows(self, idx, input_dict_or_td)
        source = self._as_dict(self._source(input_dict_or_td, {}, clone, keys_to_update))
        self.select(*source.keys(True))
        self[idx] = source
        return self

    def copy_(self, tensordict: Any, non_blocking: bool = False) -> Self:
        """The same as `update_`."""
        return self.update_(tensordict)

    def copy_at_(self, tensordict: Any, idx: Any, non_blocking: bool = False) -> Self:
        """The same as `update_at_`."""
        return self.update_at_(tensordict, idx)

    def replace(self, source: Any = None, /, **entries: Any) -> Self:
        """A shallow copy with these entries set."""
        return self.copy().update(self._source(source, entries, False, None))

    def del_(self, key: Any) -> Self:
        """Removes an entry, and returns the dict."""
        del self[key]
        return self

    def pop(self, key: Any, default: Any = UNSET) -> Any:
        """Removes an entry and returns it, or returns `default` if there is none."""
        if default is not UNSET and key not in self:
            return default
        value = self._entry(key)
        del self[key]
        return value

    def popitem(self) -> tuple[str, Any]:
        """Removes the last entry, and returns its key and value."""
        if not (keys := self.keys()):
            raise _core.MissingKeyError("popitem: the TensorDict is empty")
        return keys[-1], self.pop(keys[-1])

    def clear(self) -> Self:
        """Removes every entry."""
        return self.select(inplace=True)

    def split_keys(
        self,
        *key_sets: Any,
        inplace: bool = False,
        default: Any = None,
        strict: bool = True,
        reproduce_struct: bool = False,
    ) -> tuple[Self, ...]:
        """A dict for each list of keys, or mapping of keys to new ones, and one of the rest.

        Unless `strict`, an absent key has the `default`. With `reproduce_struct`, empty nested dicts stay.

        >>> [part.keys() for part in TensorDict(a=1, b=2, c=3).split_keys(["a", "c"])]
        [['a', 'c'], ['b']]
        """
        parts = [self.select(*keys, strict=strict).copy() for keys in key_sets]
        for part, keys in zip(parts, key_sets, strict=True):
            if default is not None:
                part.update({key: default for key in keys if key not in part})
            if isinstance(keys, Mapping):
                renamed = {keys[key]: part.get(key) for key in keys if key in part}
                part.clear().update(renamed)
        rest = self.exclude(*(key for keys in key_sets for key in keys)).copy()
        if reproduce_struct:
            parts = [self.empty(recurse=True).filter_non_tensor_data().update(part) for part in parts]
        else:
            rest.filter_empty_()
        return (*parts, self._become(rest) if inplace else rest)

    def separates(
        self, *keys: Any, default: Any = UNSET, strict: bool = True, filter_empty: bool = True
    ) -> Self:
        """Moves these entries out, into a dict of their own. An absent key has the `default`, if given."""
        moved = self.select(*keys, strict=strict and default is UNSET).copy()
        if default is not UNSET:
            moved.update({key: default for key in keys if key not in moved})
        rest = self.exclude(*keys).copy()
        self._become(rest.filter_empty_() if filter_empty else rest)
        return moved

    def filter_empty_(self) -> Self:
        """Removes the nested dicts that have no leaves."""
        for key, value in self._raw_items():
            if isinstance(value, Entries) and value.filter_empty_().is_empty():
                del self[key]
        return self

    def get_item_shape(self, key: Any) -> Any:
        """The whole shape of an entry."""
        return self._entry(key).shape

    def entry_class(self, key: Any) -> type:
        """The class of what `get(key)` gives."""
        return type(self._entry(key))

    def set_non_tensor(self, key: Any, value: Any) -> Self:
        """Stores `value` as it is, even if it is a number or a list."""
        return self.set(key, value if is_non_tensor(value) else NonTensorData(value))

    def get_non_tensor(self, key: Any, default: Any = UNSET) -> Any:
        """`self[key]`, or `default` if the key is absent."""
        return self[key] if default is UNSET or key in self else default

    def is_non_tensor(self, key: Any) -> bool:
        """Whether the entry is a value that is not an array."""
        return isinstance(self._entry(key), NonTensorBase)

    def non_tensor_items(self, include_nested: bool = False) -> tuple[tuple[Any, Any], ...]:
        """The keys and wrappers of the values that are not arrays."""
        return tuple(item for item in self._non_tensor_items() if include_nested or isinstance(item[0], str))

    def filter_non_tensor_data(self) -> Self:
        """A dict that shares the arrays, and lacks the values that are not arrays."""
        return self.exclude(*(key for key, _ in self._non_tensor_items()))


def _tuples_laid_out(source: Any) -> Any:
    return laid_out(source, ()) if type(source) is dict else source


def _numbers_wrapped(source: Mapping[Any, Any]) -> dict[Any, Any]:
    """A number has no rows, so under a batch size it holds for all of them."""
    return {
        key: NonTensorData(value)
        if isinstance(value, numbers.Real)
        else _numbers_wrapped(value)
        if type(value) is dict
        else value
        for key, value in source.items()
    }
