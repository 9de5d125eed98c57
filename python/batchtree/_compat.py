"""Keeps the private paths working that released versions wrote into pickles."""

from __future__ import annotations

import functools
import importlib
import json
import pkgutil
import sys
from types import ModuleType
from typing import Any

from batchtree import _core
from batchtree._base.on_import import when_imported
from batchtree._base.versions import upgrades
from batchtree.pickling import restore_dict

# This maps each old path below `batchtree` to where that thing is now.
MOVED = {
    "_array_dict.ArrayDict": "batchtree.pickling:ArrayDict",
    "_collation.collate": "batchtree.pickling:collate",
    "_collation.unchanged": "batchtree.pickling:unchanged",
    "_dataclass.TensorDataclass": "batchtree:TensorDataclass",
    "_dataclass._Batched": "batchtree.pickling:Batched",
    "_dict.placement.Placement": "batchtree:TensorDict",
    "_files.load": "batchtree:load",
    "_files.save": "batchtree:save",
    "_finishing.Finish": "batchtree.pickling:Finish",
    "_finishing.PortableCollate": "batchtree.pickling:PortableCollate",
    "_joins.cat": "batchtree:cat",
    "_joins.pad": "batchtree:pad",
    "_joins.stack": "batchtree:stack",
    "_loader.DataLoader": "batchtree:DataLoader",
    "_mixing.Mix": "batchtree._transforms.mixing:Mix",
    "_non_tensor.NonTensorBase": "batchtree._arrays.non_tensor:NonTensorBase",
    "_non_tensor.NonTensorData": "batchtree:NonTensorData",
    "_non_tensor.NonTensorStack": "batchtree:NonTensorStack",
    "_non_tensor.restore_non_tensor": "batchtree.pickling:restore_non_tensor",
    "_pickling.restore_dict": "batchtree._compat:_restore_old_dict",
    "_pickling.restore_tensor": "batchtree.pickling:restore_tensor",
    "_pytrees.Static": "batchtree.pickling:Static",
    "_pytrees._DictLayout": "batchtree.pickling:DictLayout",
    "_ragged.restore_ragged": "batchtree.pickling:restore_ragged",
    "_sampler.BatchSampler": "batchtree.pickling:BatchSampler",
    "_sampler.EpochBatches": "batchtree.pickling:EpochBatches",
    "_sampler.EpochSampler": "batchtree.pickling:EpochSampler",
    "_samples.restore_sample": "batchtree.pickling:restore_sample",
    "_sharded.DatasetWriter": "batchtree:DatasetWriter",
    "_sharded.open_dataset": "batchtree:open_dataset",
    "_spec.Spec": "batchtree:Spec",
    "_steps.Transform": "batchtree.transforms:Transform",
    "_tables.from_table": "batchtree:from_table",
    "_tensorclass.TensorClass": "batchtree:TensorClass",
    "_tensorclass._Members": "batchtree._classes.tensorclass:_Members",
    "_tensorclass.is_tensor_collection": "batchtree:is_tensor_collection",
    "_tensorclass.is_tensorclass": "batchtree:is_tensorclass",
    "_tensorclass.restore_instance": "batchtree.pickling:restore_instance",
    "_tensorclass.tensorclass": "batchtree:tensorclass",
    "_tensordict.from_tensordict": "batchtree:from_tensordict",
    "_tensordict.to_tensordict": "batchtree:to_tensordict",
}

# `torch.load(weights_only=True)` knows a function by its path, so it must be told of these old ones.
_TRUSTED = ("_non_tensor.restore_non_tensor", "_pickling.restore_dict")


def _restore_old_dict(version: int, cls: Any, *contents: Any) -> Any:
    if version != 1:
        return restore_dict(version, cls, *contents)
    # Version 1 has no device, names, lock or tag, and its public class is now the native base.
    cls = pkgutil.resolve_name("batchtree:TensorDict") if cls is _core.TensorDict else cls
    return restore_dict(2, cls, *contents, None, None, False, None)


def _upgrade_loader(old: dict[str, Any]) -> dict[str, Any]:
    """Version 1 holds the loader's private attributes, and keeps its order's note apart from the state."""
    own, bookmark = old["_order"], old["_bookmark"]
    epoch, loaded = own.place()
    if loaded is None and bookmark.get("may_be_spent"):
        loaded = json.loads(_core.LoaderState(epoch=epoch).to_json())
    own.go_to(epoch, loaded and loaded | bookmark)
    attributes = {name: value for name, value in old.items() if name not in ("_bookmark", "_num_threads")}
    loader = object.__new__(pkgutil.resolve_name("batchtree:DataLoader"))
    vars(loader).update(attributes, _is_native=None)
    contents: dict[str, Any] = loader.__getstate__()[1]
    return contents


def _look_up(module: str, name: str) -> Any:
    if f"{module}.{name}" not in MOVED:
        raise AttributeError(f"module 'batchtree.{module}' has no attribute {name!r}")
    return pkgutil.resolve_name(MOVED[f"{module}.{name}"])


def _introduce_to_torch() -> None:
    trusted = [(pkgutil.resolve_name(MOVED[path]), f"batchtree.{path}") for path in _TRUSTED]
    importlib.import_module("torch.serialization").add_safe_globals(trusted)


def install() -> None:
    """Makes the old paths importable.

    It runs last, since one of the package's modules may have an old name.
    """
    for module in {path.rpartition(".")[0] for path in MOVED}:
        name = f"batchtree.{module}"
        vars(sys.modules.setdefault(name, ModuleType(name)))["__getattr__"] = functools.partial(
            _look_up, module
        )
    upgrades["DataLoader"] = _upgrade_loader
    when_imported("torch", _introduce_to_torch)
