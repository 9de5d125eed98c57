"""Gives classes and functions their public address, which pickles show, and their errors for wrong calls."""

from __future__ import annotations

import inspect
import sys
import types
from collections.abc import Iterable
from typing import Any

from batchtree import _core
from batchtree._base.annotations import own_annotations
from batchtree._base.libraries import is_ours


def _is_private(value: object) -> bool:
    module = getattr(value, "__module__", None) or ""
    return module.startswith("batchtree.") and "._" in module


def publish(module_name: str) -> None:
    """Makes the module the home of the private classes, methods and functions that its `__all__` names.

    From then on, `dir()` of the module shows only those names.
    """
    module = sys.modules[module_name]
    vars(module)["__dir__"] = module.__all__.copy
    values = [getattr(module, name) for name in module.__all__]
    moved = [
        each for each in values if _is_private(each) and (inspect.isclass(each) or inspect.isfunction(each))
    ]
    for each in moved:
        if inspect.isclass(each) and own_annotations(each):
            # Annotations that are text would later be evaluated in the new module, which lacks their names.
            names = vars(sys.modules[each.__module__])
            each.__annotations__ = inspect.get_annotations(each, locals=names, eval_str=True)
        each.__module__ = module_name
    for cls in filter(inspect.isclass, values):
        for name in dir(cls):
            method = getattr(cls, name, None)
            if not name.startswith("_") and inspect.isfunction(method) and _is_private(method):
                method.__module__, method.__qualname__ = module_name, f"{cls.__name__}.{name}"


def _has_typed_argument(function: Any) -> bool:
    return any(name != "return" and text != "Any" for name, text in function.__annotations__.items())


def explain_wrong_calls(*module_names: str) -> None:
    """Has these modules' public functions and methods blame an argument that breaks its annotation.

    They do so only after NumPy or Python has tripped over it, so what works keeps working.
    """
    values = [getattr(sys.modules[each], name) for each in module_names for name in sys.modules[each].__all__]
    classes = {base for cls in filter(inspect.isclass, values) for base in cls.__mro__ if is_ours(base)}
    for cls in classes:
        values += [
            getattr(member, "__func__", member)
            for name, member in vars(cls).items()
            if not name.startswith("_") or name == "__init__"
        ]
    chosen = {each for each in values if inspect.isfunction(each) and is_ours(each)}
    modules = [module for name, module in list(sys.modules.items()) if name.partition(".")[0] == "batchtree"]
    stand_ins = {each: _core.explained(each) for each in filter(_has_typed_argument, chosen)}
    members = [each for cls in classes for each in vars(cls).values() if is_ours(type(each))]
    descriptors = [each for each in members if hasattr(each, "__get__") and hasattr(each, "__dict__")]
    named = [each for module in modules for each in vars(module).values() if inspect.isclass(each)]
    _replace(stand_ins, [*modules, *classes, *filter(is_ours, named), *descriptors])


def _replace(stand_ins: dict[Any, Any], scopes: Iterable[Any]) -> None:
    """Replaces each function under all its names, since pickle looks a function up by its own name."""
    for scope in scopes:
        for name, member in list(vars(scope).items()):
            if inspect.ismethod(member) and member.__func__ in stand_ins:
                setattr(scope, name, types.MethodType(stand_ins[member.__func__], member.__self__))
            is_wrapped = type(member) in (staticmethod, classmethod)
            function = member.__func__ if is_wrapped else member
            if inspect.isfunction(function) and function in stand_ins:
                setattr(scope, name, type(member)(stand_ins[function]) if is_wrapped else stand_ins[function])
