"""Gives classes and functions their public address, which is the one that pickles and tracebacks show."""

from __future__ import annotations

import inspect
import sys


def _is_private(value: object) -> bool:
    module = getattr(value, "__module__", None) or ""
    return module.startswith("batchtree.") and "._" in module


def publish(module_name: str) -> None:
    """Moves there what the module's `__all__` takes from private modules, and the methods of its classes."""
    module = sys.modules[module_name]
    values = [getattr(module, name) for name in module.__all__]
    moved = [
        each for each in values if _is_private(each) and (inspect.isclass(each) or inspect.isfunction(each))
    ]
    for each in moved:
        if inspect.isclass(each) and vars(each).get("__annotations__"):
            # Their text would be evaluated in the new module.
            names = vars(sys.modules[each.__module__])
            each.__annotations__ = inspect.get_annotations(each, locals=names, eval_str=True)
        each.__module__ = module_name
    for cls in filter(inspect.isclass, values):
        for name in dir(cls):
            method = getattr(cls, name, None)
            if not name.startswith("_") and inspect.isfunction(method) and _is_private(method):
                method.__module__, method.__qualname__ = module_name, f"{cls.__name__}.{name}"
