"""A dict as a state dict, in the layout of torch's modules and of tensordict's dicts."""

from __future__ import annotations

import collections
import contextlib
import sys
from collections.abc import Mapping
from typing import Any, Self

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, boxed, from_objects
from batchtree._base.wrong_calls import described
from batchtree._dict.family import Family
from batchtree._dict.keys import key_parts, normal_key

Path = tuple[str, ...]


def _about(values: NonTensorBase, level: States) -> dict[str, Any]:
    """Describes the values as plain data, which `torch.load` accepts without being told of our classes."""
    is_shared = isinstance(values, NonTensorData)
    return {
        "batch_size": type(level.batch_size)(values.shape),
        "device": level.device,
        "_type": "NonTensorData" if is_shared else "NonTensorStack",
        "_non_tensor": {"data": values.data if is_shared else list(values._array.flat)},
    }


class _Reading:
    """What a state dict holds, by path."""

    def __init__(self, target: States, from_flatten: bool | None) -> None:
        self._from_flatten = from_flatten
        # A key may hold a dot of its own.
        self._known = {".".join(path): path for path in map(key_parts, target.keys(True))}
        self.arrays: dict[Path, Any] = {}
        self.values: dict[Path, Any] = {}
        self.sizes: dict[Path, tuple[int, ...]] = {}

    def add(self, state: Mapping[str, Any], above: Path) -> None:
        metadata = getattr(state, "_metadata", None)
        is_flat = metadata is not None if self._from_flatten is None else self._from_flatten
        for name, about in (metadata or {}).items():
            self._add_level(self._path(above, name, is_flat) if name else above, about)
        for name, value in state.items():
            if name == "__batch_size":
                self.sizes[above] = tuple(value)
            elif isinstance(value, dict):
                self.add(value, self._path(above, name, is_flat))
            elif name != "__device":
                self.arrays[self._path(above, name, is_flat)] = value

    def _path(self, above: Path, name: str, is_flat: bool) -> Path:
        if not isinstance(name, str):
            raise _core.DTypeError(f"load_state_dict: expected a string as a key but got {described(name)}")
        parts = name.split(".") if is_flat else [name]
        return self._known.get(".".join((*above, name)), (*above, *parts))

    def _add_level(self, path: Path, about: Mapping[str, Any]) -> None:
        kind, values = about.get("_type"), about.get("_non_tensor", {})
        if kind == "NonTensorData":
            self.values[path] = NonTensorData(values["data"])
        elif kind == "NonTensorStack":
            self.values[path] = from_objects(boxed(values["data"]).reshape(tuple(about["batch_size"])))
        elif "batch_size" in about:
            self.sizes[path] = tuple(about["batch_size"])
            # tensordict keeps a tensorclass's fields that are not tensors here.
            self.values |= {(*path, key): NonTensorData(x) for key, x in values.items() if x is not None}

    def resize(self, tree: Any) -> None:
        for path, size in sorted(self.sizes.items()):
            level = tree.get(path) if path else tree
            is_level = level is not None and not isinstance(level, NonTensorBase)
            if is_level and tuple(getattr(level, "batch_size", size)) != size:
                level.batch_size = size


class States(Family):
    def state_dict(
        self, destination: Any = None, prefix: str = "", keep_vars: bool = False, flatten: bool = True
    ) -> Any:
        """An `OrderedDict` of the arrays, shared, under keys joined by dots, or nested without `flatten`.

        Its `_metadata` has the batch sizes and the values that are not arrays. `keep_vars` leaves the
        tensors in their graph.

        >>> state = TensorDict({"next": {"x": [1, 2]}}, [2]).state_dict()
        >>> list(state), TensorDict({"next": {"x": [0, 0]}}, [2]).load_state_dict(state)["next", "x"]
        (['next.x'], array([1, 2]))
        """
        state: Any = collections.OrderedDict()
        state._metadata = collections.OrderedDict()
        self._add_state(state, prefix, keep_vars, flatten)
        if destination is None:
            return state
        if not isinstance(destination, collections.OrderedDict):
            raise _core.DTypeError(f"state_dict: expected an OrderedDict but got {described(destination)}")
        destination.update(state)
        vars(destination).setdefault("_metadata", collections.OrderedDict()).update(state._metadata)
        return destination

    def _add_state(self, state: Any, prefix: str, keep_vars: bool, flatten: bool) -> None:
        state._metadata[prefix.removesuffix(".")] = {"batch_size": self.batch_size, "device": self.device}
        for key, value in self._raw_items():
            name = prefix + key
            if name in state or (key and name in state._metadata):
                raise _core.ShapeError(f"state_dict: two entries would be named {name!r}; use flatten=False")
            if isinstance(value, States) and flatten:
                value._add_state(state, name + ".", keep_vars, True)
            elif isinstance(value, States):
                state[name] = value.state_dict(keep_vars=keep_vars, flatten=False)
            elif isinstance(value, NonTensorBase) and flatten:
                state._metadata[name] = _about(value, self)
            elif isinstance(value, NonTensorBase):
                state[name] = collections.OrderedDict()
                state[name]._metadata = {"": _about(value, self)}
            else:
                state[name] = value.detach() if _core.is_torch_tensor(value) and not keep_vars else value

    def load_state_dict(
        self,
        state_dict: Mapping[str, Any],
        strict: bool = True,
        assign: bool = False,
        from_flatten: bool | None = None,
    ) -> Self:
        """Copies what `state_dict` gave into the arrays, or with `assign` stores its own.

        With `strict`, both must have the same arrays. Otherwise new ones are added.
        """
        read = _Reading(self, from_flatten)
        read.add(state_dict, ())
        own = set(map(key_parts, self.keys(True, True)))
        if strict and own != read.arrays.keys():
            missing, extra = (
                [normal_key(path) for path in sorted(paths)]
                for paths in (own - read.arrays.keys(), read.arrays.keys() - own)
            )
            raise _core.KeyMismatchError(f"load_state_dict: the state lacks {missing} and has {extra} more")
        entries = read.arrays | read.values
        written = {} if assign else {path: x for path, x in entries.items() if path in self}
        stored = {path: x for path, x in entries.items() if path not in written}
        # What could fail after the first write is tried on a copy.
        trial = self.copy()
        trial.is_locked = self.is_locked
        read.resize(trial)
        if stored:
            trial.update(stored)
        torch = sys.modules.get("torch")
        with torch.no_grad() if torch else contextlib.nullcontext():
            self.update(written, inplace=True)
        read.resize(self)
        return self.update(stored) if stored else self
