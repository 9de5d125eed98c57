"""Runs a function once a package has been imported, without importing it."""

from __future__ import annotations

import importlib.abc
import importlib.machinery
import importlib.util
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any


class _Watcher(importlib.abc.MetaPathFinder):
    def __init__(self, package: str) -> None:
        self.callbacks: list[Callable[[], None]] = []
        self._package = package
        self._is_searching = False

    def find_spec(
        self, fullname: str, path: Any, target: Any = None
    ) -> importlib.machinery.ModuleSpec | None:
        if fullname != self._package or self._is_searching:
            return None
        self._is_searching = True
        try:
            spec = importlib.util.find_spec(fullname)
        finally:
            self._is_searching = False
        if spec is None or spec.loader is None:
            return None
        execute = spec.loader.exec_module

        def execute_then_call(module: ModuleType) -> None:
            execute(module)
            if module.__name__ == fullname and self in sys.meta_path:
                sys.meta_path.remove(self)
                for callback in _watchers.pop(fullname).callbacks:
                    callback()

        spec.loader.exec_module = execute_then_call  # type: ignore[method-assign]
        return spec


_watchers: dict[str, _Watcher] = {}


def when_imported(package: str, callback: Callable[[], None]) -> None:
    if sys.modules.get(package) is not None:
        callback()
        return
    if package not in _watchers:
        _watchers[package] = _Watcher(package)
        sys.meta_path.insert(0, _watchers[package])
    _watchers[package].callbacks.append(callback)
