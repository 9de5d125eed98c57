"""The public classes and functions have examples, and every example that `help` shows is right."""

import doctest
import importlib
import inspect
from pathlib import Path

import numpy as np
import pytest

import batchtree as bt
from support import PUBLIC_MODULES


def names_of(module):
    return {name: getattr(module, name) for name in module.__all__}


PUBLIC = [
    (module, name, value)
    for module in map(importlib.import_module, PUBLIC_MODULES)
    for name, value in names_of(module).items()
    if str(getattr(value, "__module__", None)).startswith("batchtree")
]


def members_of(cls):
    return [key for key in dir(cls) if not key.startswith("_") and hasattr(cls, key)]


def examples():
    found = {}
    for module, name, value in PUBLIC:
        members = members_of(value) if inspect.isclass(value) else []
        for label, each in [(name, value), *((f"{name}.{key}", getattr(value, key)) for key in members)]:
            if ">>>" in (each.__doc__ or ""):
                found.setdefault(
                    each.__doc__, pytest.param(module, each.__doc__, id=f"{module.__name__}.{label}")
                )
    return list(found.values())


@pytest.mark.parametrize(("module", "text"), examples())
def test_an_example_gives_what_it_shows(module, text, fashion_folder, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = {"np": np, "Path": Path, **names_of(bt), **names_of(module)}
    text = text.replace("/usr/share/datasets/fashion-mnist", str(fashion_folder))
    results = doctest.DocTestRunner().run(doctest.DocTestParser().get_doctest(text, names, "", None, None))
    assert results.attempted > 0
    assert results.failed == 0


def test_every_class_and_function_written_in_python_has_an_example():
    # A name in `batchtree.torch` refers to the same name in `batchtree`.
    shown = {name for _, name, value in PUBLIC if ">>>" in (value.__doc__ or "")}
    written = {name for _, name, value in PUBLIC if value is not getattr(bt._core, name, None)}
    assert {"DataLoader", "Normalize", "Weighted", "mnist", "save"} <= written
    assert written - shown == set()


def test_every_public_name_has_a_docstring():
    def text(member):
        # A native function's `__doc__` begins with its signature.
        native = getattr(getattr(member, "fget", member), "__nb_signature__", None)
        return any(overload[1] for overload in native) if native else inspect.getdoc(member)

    named = {name: value for _, name, value in PUBLIC}
    for _, name, cls in PUBLIC:
        bases = [base for base in getattr(cls, "__mro__", []) if base.__module__.startswith("batchtree")]
        for key in {key for base in bases for key in vars(base)}:
            member = getattr(cls, key, None)
            if not key.startswith("_") and (callable(member) or inspect.isdatadescriptor(member)):
                named[f"{name}.{key}"] = member
    assert len(named) > 500
    assert [name for name, member in named.items() if not text(member)] == []
