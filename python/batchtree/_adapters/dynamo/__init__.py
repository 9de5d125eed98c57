"""What the tracer of `torch.compile` is told about our classes, once it has been imported.

It has no public way to learn a native class. So dicts are traced only under the versions that have been
tested, and under any other each use of one breaks the graph.
"""

from __future__ import annotations

import functools
import importlib
import sys
import warnings
from typing import Any

from batchtree import _core
from batchtree._base.on_import import when_imported

TRACED_VERSIONS = ("2.13.",)


def _break_at_our_objects() -> None:
    """Left to itself, the tracer takes a native method for a function, and calls it without its object."""
    variable = importlib.import_module("torch._dynamo.variables.user_defined").UserDefinedObjectVariable
    unsupported = importlib.import_module("torch._dynamo.exc").Unsupported
    if (get_attribute := getattr(variable, "var_getattr", None)) is None:
        warnings.warn(
            "batchtree does not know this version of torch.compile; keep its dicts out of compiled functions",
            stacklevel=1,
        )
        return

    @functools.wraps(get_attribute)
    def var_getattr(self: Any, tx: Any, name: str, *others: Any, **options: Any) -> Any:
        owner = next((cls for cls in type(self.value).__mro__ if name in vars(cls)), None)
        member = vars(owner)[name] if owner else None
        if isinstance(member, property):
            member = member.fget
        if isinstance(self.value, _core.TensorDict) or is_native(member):
            raise unsupported(f"batchtree cannot trace {type(self.value).__name__}.{name}")
        return get_attribute(self, tx, name, *others, **options)

    variable.var_getattr = var_getattr


def is_native(function: Any) -> bool:
    """Whether it is a function of the extension, or a Python function in its wrapper."""
    home: str | None = type(function).__module__
    if home == "nanobind":
        home = getattr(function, "__module__", None)
    return home == _core.__name__ and callable(function)


def _introduce() -> None:
    # After a graph break, the package's own frames run as they are.
    importlib.import_module("torch._dynamo.trace_rules").add("batchtree")
    _break_at_our_objects()
    if sys.modules["torch"].__version__.startswith(TRACED_VERSIONS):
        importlib.import_module(f"{__name__}.hooks").install()


when_imported("torch._dynamo", _introduce)
