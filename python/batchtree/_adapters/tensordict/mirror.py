"""Runs tensordict's own methods on our dicts.

A method runs on a *mirror*, which is a dict of theirs over one level of ours. Its changes are then copied
back.
"""

from __future__ import annotations

import sys
from collections.abc import Callable
from typing import Any

from batchtree._adapters.tensordict.conversion import their_entry
from batchtree._arrays.non_tensor import NonTensorBase, are_equal

_package: Any = sys.modules["tensordict"]


def store(tree: Any, key: Any, value: Any, ignore_lock: bool) -> None:
    if ignore_lock and tree.is_locked:
        with tree.unlock_():
            tree.set(key, value)
    else:
        tree.set(key, value)


def mirror_of(tree: Any) -> Any:
    entries = {key: their_entry(value) for key, value in tree.items()}
    mirror = _package.TensorDict._new_unsafe(
        entries, tree.batch_size, tree.device, tree._maybe_names(), nested=False
    )
    mirror._is_locked = tree.is_locked
    return mirror


def through_mirror(name: str) -> Callable[..., Any]:
    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        mirror = mirror_of(self)
        before, names = dict(mirror._tensordict), self.names
        result = getattr(mirror, name)(*arguments, **options)
        for key in before.keys() - mirror._tensordict.keys():
            del self[key]
        if mirror.batch_size != self.batch_size:
            self.batch_size = mirror.batch_size
        if mirror.names != names:
            self.names = mirror.names
        for key, value in mirror._tensordict.items():
            # The mirror holds copies of the values that are not tensors, and the method may have written to
            # those.
            if value is not before.get(key) or _has_changed(value, self.get(key)):
                store(self, key, value, ignore_lock=True)
        return self if result is mirror else result

    return method


def _has_changed(theirs: Any, ours: Any) -> bool:
    return isinstance(ours, NonTensorBase) and not are_equal(theirs.tolist(), ours.tolist())
