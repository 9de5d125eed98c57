"""How a dict pickles."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._arrays.pickling import compact, is_sending
from batchtree._base.versions import check_pickle_version
from batchtree._core import TensorDict

# Version 2 adds the device, the dimension names, the lock, and the class that the dict stands for.
DICT_VERSION = 2


def _entries(tree: TensorDict) -> dict[str, Any]:
    is_torch = is_sending.get() and _core.framework_of(tree) == "torch"
    if not (is_torch and (read_only := _core.read_only_entries(tree))):
        return dict(tree._raw_items())
    # The read-only arrays stay as they are, since torch could only be given copies of them.
    entries = dict(tree.exclude(*read_only)._raw_items()) | read_only
    return {key: entries[key] for key in tree.keys()}  # noqa: SIM118


def reduce_dict(tree: TensorDict) -> tuple[Any, ...]:
    entries = {key: compact(value) for key, value in _entries(tree).items()}
    contents = (type(tree), entries, tuple(tree.batch_size), _core.framework_of(tree), _core.formats_of(tree))
    labels = (TensorDict.device.__get__(tree), tree.names, tree.is_locked, _core.tag_of(tree))
    return restore_dict, (DICT_VERSION, *contents, *labels), getattr(tree, "__dict__", None) or None


def restore_dict(version: int, *contents: Any) -> TensorDict:
    """Rebuilds a pickled `TensorDict`."""
    check_pickle_version(version, "TensorDict", DICT_VERSION)
    cls, entries, batch_size, framework, formats, device, names, is_locked, tag = contents
    tree: TensorDict = cls.__new__(cls)
    # The device is only a label here if a loader has mapped the tensors to another.
    moved = {str(value.device) for value in entries.values() if _core.is_torch_tensor(value)} - {device}
    TensorDict.__init__(tree, entries, batch_size, None if moved else device, names, framework=framework)
    for key, name in formats.items():
        _core.set_format(tree, key, name)
    tree.is_locked = is_locked
    _core.set_tag(tree, tag)
    return tree
