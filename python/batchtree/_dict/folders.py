"""Reads and writes dicts as tensordict's memmap folders."""

from __future__ import annotations

import concurrent.futures
import os
from collections.abc import Callable
from typing import Any, cast

from batchtree import _core
from batchtree._base import records
from batchtree._base.paths import StrPath, expanded
from batchtree._dict import encoding


def framework_of(tree: Any) -> str | None:
    """The kind of array that a dict's files should come back as."""
    is_torch = _core.framework_of(tree) is None and any(map(_core.is_torch_tensor, tree.values(True, True)))
    return "torch" if is_torch else cast("str | None", _core.framework_of(tree))


def folder_of(tree: Any) -> str | None:
    """The folder that the dict was last mapped from."""
    folder = _core.mapped_folder(tree)
    return os.fsdecode(folder) if folder else None


def ways_of(tree: Any) -> set[str]:
    """The ways in which the dict's arrays are mapped from its folder."""
    return set(filter(None, map(_core.mapped_as, arrays_of(tree)))) if folder_of(tree) else set()


def arrays_of(tree: Any) -> list[Any]:
    """Lists the arrays that have elements, and so a file.

    Read-only ones are not converted, since torch would copy them.
    """
    uncopied, arrays = _core.read_only_entries(tree), []
    for name in tree.keys():  # noqa: SIM118
        value = uncopied[name] if name in uncopied else tree.get(name)
        if isinstance(nested := records.either_as_dict(value), _core.TensorDict):
            arrays += arrays_of(nested)
        elif (_core.is_array(value) or isinstance(value, _core.Ragged)) and 0 not in value.shape:
            arrays.append(value)
    return arrays


def mark(tree: Any, folder: str | None) -> Any:
    """Records where a dict is mapped from. None stands for shared memory."""
    _core.mark_as_mapped(tree, folder and os.path.abspath(folder))
    return tree


def watch_values(tree: Any) -> Any:
    """Makes a write to a value that is not an array warn, since such a value is not mapped."""
    for _, values in tree._non_tensor_items():
        values._is_beside_maps = True
    return tree


def refuse_options(operation: str, unknown: dict[str, Any]) -> None:
    if unknown:
        raise _core.DTypeError(f"{operation}() got an unexpected keyword argument {next(iter(unknown))!r}")


def access_for(mode: str | None, default: str, operation: str) -> str:
    if mode not in (None, "r", "r+"):
        raise _core.ArgumentError(f'{operation}: mode must be "r", "r+" or None, not {mode!r}')
    return default if mode is None else "shared" if mode == "r+" else "private_map"


def read(dict_type: type[Any], folder: str, access: str, framework: str | None) -> Any:
    tree = encoding.decode(_core.read_memmap(folder, access, dict_type, framework), folder, framework)
    return mark(watch_values(tree) if access.startswith("shared") else tree, folder)


def write(tree: Any, folder: str, access: str, **options: Any) -> Any:
    """Writes the dict and returns it mapped from the folder. The options are those of the engine's writer."""
    plain, encoded = encoding.encode(_stand_in(tree) if options.get("is_blank") else tree)
    framework = framework_of(tree)
    document = _core.write_memmap(plain, encoded, folder, framework, access, **options)
    saved = encoding.decode(document, folder, framework)
    return watch_values(saved) if access == "shared" else saved


def _stand_in(tree: Any) -> Any:
    """Makes a dict with the same dtypes and shapes on the host, for when the values are not needed."""

    def on_host(leaf: Any) -> Any:
        is_away = _core.is_torch_tensor(leaf) and not leaf.is_cpu
        return leaf.new_empty((), device="cpu").expand(leaf.shape) if is_away else leaf

    return tree.copy().clear_device_()._map(on_host)


def become(tree: Any, mapped: Any, folder: str) -> Any:
    """Gives `tree` the entries of `mapped`, as its own kinds of array and classes."""
    _core.take_mapped(tree, mapped)
    return mark(tree, folder)


def save(
    tree: Any,
    result: Any,
    prefix: StrPath | None,
    operation: str,
    *,
    num_threads: int = 0,
    return_early: bool = False,
    share_non_tensor: bool = False,
    existsok: bool = True,
    robust_key: bool | None = True,
    atomic: bool = True,
    **unknown: Any,
) -> Any:
    """Does the work of the method `operation`.

    `result`, which is `tree` or a copy, takes the mapped arrays.
    """
    refuse_options(operation, unknown)
    is_blank = operation == "memmap_like"
    own, ways = folder_of(tree), ways_of(tree)
    if prefix is None and not is_blank and own is not None and ways and "shared" not in ways:
        raise _core.ArgumentError(f"{operation}: the dict does not write to {own!r}, so name a folder")
    folder = expanded(prefix, operation) if prefix is not None else None if is_blank else own
    if folder is None:
        _share(result, operation, _zeros if is_blank else None if result is tree else _copy)
    else:
        access = "private_map" if operation == "memmap" else "shared"
        # A locked dict cannot have lost entries, so those that it lacks were added by others.
        keeps = (
            not is_blank
            and "shared" in ways
            and tree.is_locked
            and own is not None
            and _is_same_folder(own, folder)
        )
        options = {"is_blank": is_blank, "keeps_others": keeps, "may_exist": bool(existsok)}
        become(result, write(tree, folder, access, **options), folder)
    result.lock_()
    if not (return_early and num_threads > 1):
        return result
    done: concurrent.futures.Future[Any] = concurrent.futures.Future()
    done.set_result(_core.present(result))
    return done


def _is_same_folder(first: str, second: str) -> bool:
    return os.path.realpath(first) == os.path.realpath(second)


def _zeros(leaf: Any) -> Any:
    return leaf.new_zeros(leaf.shape, device="cpu")


def _copy(leaf: Any) -> Any:
    return leaf.detach().to("cpu", copy=True)


def _share(tree: Any, operation: str, replace: Callable[[Any], Any] | None) -> None:
    """Without a folder, tensordict's arrays are memory that other processes can be sent."""
    for key, leaf in tree.items(True, True):
        if not _core.is_torch_tensor(leaf):
            raise _core.DTypeError(f"{operation}: {key!r} is not a torch tensor, so it needs a folder")
    if replace is not None:
        tree._become(tree.clear_device_()._map(replace))
    for leaf in tree.values(True, True):
        if not is_shared_map(leaf):
            leaf.share_memory_()
    mark(watch_values(tree), None)


def is_shared_map(leaf: Any) -> bool:
    return _core.mapped_as(leaf) == "shared"
