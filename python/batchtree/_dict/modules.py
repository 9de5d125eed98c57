"""A torch module's parameters and buffers as a dict."""

from __future__ import annotations

import dataclasses
import weakref
from collections.abc import Iterator
from typing import Any, Self

from batchtree import _core
from batchtree._base.extras import needed
from batchtree._dict.family import Family
from batchtree._dict.keys import normal_key

Path = tuple[str, ...]


@dataclasses.dataclass
class _Swap:
    """What a block over the result of `to_module` has to undo. It keeps neither side alive."""

    module: weakref.ref[Any]
    source: weakref.ref[Modules]
    inplace: bool
    installed: dict[Path, weakref.ref[Any]]
    # `lock_` and `unlock_` return the same dict, and a block over those is about the lock.
    is_latest: bool = True
    blocks: list[bool] = dataclasses.field(default_factory=list)


# A swap is kept under its result's id, since an attribute would be copied and pickled with the result.
_SWAPS: dict[int, _Swap] = {}


class Modules(Family):
    @classmethod
    def from_module(
        cls,
        module: Any,
        as_module: bool = False,
        lock: bool = False,
        use_state_dict: bool = False,
        filter_empty: bool = True,
    ) -> Any:
        """The parameters and buffers of a torch module, themselves, with a nested dict for each submodule.

        With `use_state_dict` they are those of its `state_dict()`, which are detached. `as_module` gives
        them in a `TensorDictParams`, for which tensordict must be installed.

        >>> import torch
        >>> TensorDict.from_module(torch.nn.Sequential(torch.nn.Linear(3, 2))).keys(True, True)
        [('0', 'weight'), ('0', 'bias')]
        """
        _check_module("from_module", module)
        if use_state_dict:
            result = cls(dict(module.state_dict()), []).unflatten_keys(".")
        else:
            result = cls(_tensors_of(module, filter_empty), [])
        return _finished(result, as_module, lock)

    @classmethod
    def from_modules(
        cls,
        *modules: Any,
        as_module: bool = False,
        lock: bool = True,
        use_state_dict: bool = False,
        lazy_stack: bool = False,
        expand_identical: bool = False,
    ) -> Any:
        """The weights of like modules, stacked into new parameters, for `torch.vmap` over an ensemble.

        With `expand_identical`, a tensor that they all share is expanded instead of copied.

        >>> import torch
        >>> TensorDict.from_modules(torch.nn.Linear(3, 1), torch.nn.Linear(3, 1))["weight"].shape
        torch.Size([2, 1, 3])
        """
        if lazy_stack or not modules:
            raise _core.ArgumentError("from_modules: expected some modules, and no lazy_stack")
        first, *others = (cls.from_module(each, False, False, use_state_dict) for each in modules)
        for place, other in enumerate(others, 1):
            if odd := first.keys(True) ^ other.keys(True):
                raise _core.KeyMismatchError(f"from_modules: modules 0 and {place} differ in {odd}")
        result = cls(batch_size=[len(modules)])
        for key, tensor in first.items(True, True):
            result[key] = _ensemble(key, [tensor, *(other[key] for other in others)], expand_identical)
        return _finished(result, as_module, lock)

    def to_module(
        self,
        module: Any,
        *,
        inplace: bool | None = None,
        return_swap: bool = True,
        swap_dest: Any = None,
        use_state_dict: bool = False,
        non_blocking: bool = False,
        preserve_module_state: bool = True,
        memo: None = None,
    ) -> Any:
        """Puts the tensors in the module's places of the same keys, and returns those that were there.

        As a context manager it puts those back, even after an error. `inplace` copies the values instead.
        A plain tensor in a parameter's place becomes one, unless `preserve_module_state` is false.
        `swap_dest` is a dict to hold the result.

        >>> import torch
        >>> layer = torch.nn.Linear(3, 1)
        >>> with TensorDict.from_module(layer).apply(torch.ones_like).to_module(layer):
        ...     layer(torch.ones(3)).item()
        4.0
        """
        _check_module("to_module", module)
        if use_state_dict and any(each._load_state_dict_pre_hooks for each in module.modules()):
            raise _core.ArgumentError(
                "to_module: the module has hooks for its state; use its load_state_dict"
            )
        places = list(_places(self, module, ()))
        if swap_dest is not None and (not isinstance(swap_dest, Modules) or swap_dest.is_locked):
            raise _core.DTypeError("to_module: swap_dest must be a TensorDict that is not locked")
        for path, table, value in places:
            if inplace and value.shape != (wanted := table[path[-1]].shape):
                raise _core.ShapeError(
                    f"to_module: {normal_key(path)!r} has shape {list(value.shape)} "
                    f"but the module's has {list(wanted)}"
                )
        if preserve_module_state and not inplace:
            places = [(path, table, _registered(value, table[path[-1]])) for path, table, value in places]
        before = _exchange(places, bool(inplace), non_blocking)
        if not return_swap:
            return None
        result = type(self)(before, []) if swap_dest is None else swap_dest.update(before)
        installed = {path: weakref.ref(value) for path, _, value in places}
        _SWAPS[id(result)] = _Swap(weakref.ref(module), weakref.ref(self), bool(inplace), installed)
        weakref.finalize(result, _SWAPS.pop, id(result), None)
        return result

    def lock_(self) -> Self:
        """Refuses to add, replace or remove entries from now on. Writing in place is still allowed."""
        if swap := _SWAPS.get(id(self)):
            swap.is_latest = False
        return super().lock_()

    def unlock_(self) -> Self:
        """Undoes `lock_`, for the nested dicts too."""
        if swap := _SWAPS.get(id(self)):
            swap.is_latest = False
        return super().unlock_()

    def __enter__(self) -> Self:
        if swap := _SWAPS.get(id(self)):
            swap.blocks.append(swap.is_latest)
        return super().__enter__()

    def __exit__(self, *error: Any) -> None:
        super().__exit__(*error)
        if (swap := _SWAPS.get(id(self))) and swap.blocks.pop():
            _restore(self, swap)


def _check_module(op: str, module: Any) -> None:
    if not hasattr(module, "_parameters"):
        raise _core.DTypeError(f"{op}: expected a torch module but got {type(module).__name__}")


def _finished(weights: Any, as_module: bool, lock: bool) -> Any:
    if as_module:
        theirs = needed("tensordict", "as_module=True")
        weights = theirs.TensorDictParams(
            theirs.TensorDict(weights.to_dict(), weights.shape), no_convert=True
        )
    return weights.lock_() if lock else weights


def _ensemble(key: Any, tensors: list[Any], expands: bool) -> Any:
    import torch

    first = tensors[0]
    if any(map(torch.nn.parameter.is_lazy, tensors)):
        raise _core.ShapeError(f"from_modules: {key!r} has no shape yet; call the modules once first")
    if any(each.shape != first.shape for each in tensors):
        raise _core.ShapeError(f"from_modules: {key!r} has shapes {[list(each.shape) for each in tensors]}")
    if expands and all(each is first for each in tensors):
        return first.expand(len(tensors), *first.shape)
    stacked = torch.stack([each.detach() for each in tensors])
    is_parameter = isinstance(first, torch.nn.Parameter)
    return torch.nn.Parameter(stacked, first.requires_grad) if is_parameter else stacked


def _tensors_of(module: Any, filter_empty: bool) -> dict[str, Any]:
    tensors = {name: x for name, x in {**module._parameters, **module._buffers}.items() if x is not None}
    for name, child in module._modules.items():
        if child is not None and ((below := _tensors_of(child, filter_empty)) or not filter_empty):
            tensors[name] = below
    return tensors


def _places(tree: Any, module: Any, path: Path) -> Iterator[tuple[Path, Any, Any]]:
    """Yields each tensor with its path, and with the module's table that has its name."""
    for name, value in tree.items():
        key = (*path, name)
        is_nested = isinstance(value, _core.TensorDict)
        tables = (module._modules,) if is_nested else (module._parameters, module._buffers, vars(module))
        table = next((table for table in tables if table.get(name) is not None), None)
        if table is None or not (is_nested or _core.is_torch_tensor(table[name])):
            noun = "submodule" if is_nested else "tensor"
            raise _core.MissingKeyError(f"to_module: the module has no {noun} {normal_key(key)!r}")
        if is_nested:
            yield from _places(value, table[name], key)
        elif _core.is_torch_tensor(value):
            yield key, table, value
        else:
            raise _core.DTypeError(
                f"to_module: {normal_key(key)!r} is not a torch tensor; use framework='torch'"
            )


def _registered(value: Any, old: Any) -> Any:
    """A parameter stays one, with its `requires_grad`, unless that would cut the value from its graph."""
    import torch

    if not isinstance(old, torch.nn.Parameter):
        return value
    if isinstance(value, torch.nn.Parameter):
        stays = value.requires_grad == old.requires_grad
    else:
        stays = value.requires_grad or torch._C._functorch.is_functorch_wrapped_tensor(value)
    return value if stays else torch.nn.Parameter(value, old.requires_grad)


def _exchange(places: list[tuple[Path, Any, Any]], inplace: bool, non_blocking: bool) -> dict[Path, Any]:
    # All are read first, since a module or a parameter may be there under two names.
    before = {path: table[path[-1]] for path, table, _ in places}
    if inplace:
        before = {path: old.detach().clone() for path, old in before.items()}
    for path, table, value in places:
        if inplace:
            table[path[-1]].data.copy_(value.data, non_blocking=non_blocking)
        else:
            table[path[-1]] = value
    return before


def _restore(before: Modules, swap: _Swap) -> None:
    module = swap.module()
    source: Any = swap.source()
    if module is None:
        return
    during = _exchange(list(_places(before, module, ())), swap.inplace, False)
    changed = {
        path: x for path, x in during.items() if path in swap.installed and x is not swap.installed[path]()
    }
    if source is None or not changed:
        return
    if swap.inplace:
        source.data.update_(changed)
    else:
        with source.unlock_():
            source.update(changed)
