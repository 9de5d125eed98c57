"""What torch is told about our classes, once it has been imported."""

from __future__ import annotations

import abc
import functools
import importlib
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import restore_non_tensor
from batchtree._arrays.string_frames import StringFrames
from batchtree._base.on_import import when_imported
from batchtree._dict import TensorDict, folders
from batchtree._dict.pickling import restore_dict
from batchtree._trees import collation
from batchtree._trees.fields import converted


class _Ours(abc.ABC):  # noqa: B024
    """Our tensors, dicts and dataclasses, which have no base in common."""

    @classmethod
    def __subclasshook__(cls, other: type) -> bool:
        known = _core.Tensor, _core.TensorDict, StringFrames
        return issubclass(other, known) or hasattr(other, "_as_tagged_dict")


def _collate_ours(samples: Any, *, collate_fn_map: Any = None) -> Any:
    return converted(collation.collate(samples), "torch")


def _sparing_maps(share: Callable[..., Any]) -> Callable[..., Any]:
    """Wraps `share_memory_`, which would otherwise move a shared mapping out of its file."""

    @functools.wraps(share)
    def share_memory_(self: Any, *arguments: Any, **options: Any) -> Any:
        if _core.has_mappings() and self.device.type == "cpu":
            torch = importlib.import_module("torch")
            if folders.is_shared_map(torch.empty(0, dtype=torch.uint8, device="cpu").set_(self)):
                return self
        return share(self, *arguments, **options)

    return share_memory_


def _introduce() -> None:
    storage = importlib.import_module("torch.storage").UntypedStorage
    storage.share_memory_ = _sparing_maps(storage.share_memory_)
    # These are torch's own ways to teach `default_collate` a class, and `torch.load` to trust one.
    importlib.import_module("torch.utils.data._utils.collate").default_collate_fn_map[_Ours] = _collate_ours
    importlib.import_module("torch.serialization").add_safe_globals(
        [TensorDict, restore_dict, restore_non_tensor]
    )


when_imported("torch", _introduce)
