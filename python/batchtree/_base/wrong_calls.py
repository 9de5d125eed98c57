"""Says what is wrong with the arguments that a native function has refused."""

from __future__ import annotations

import ast
import inspect
import operator
import os
import re
import reprlib
import sys
from collections.abc import Callable, Iterable, Mapping
from types import FrameType
from typing import Any

from batchtree import _core


def described(value: Any) -> str:
    """A value as an error shows it: itself if it is short, and otherwise its class."""
    if value is None or type(value) in (bool, float, str) or (type(value) is int and abs(value) < 1 << 256):
        return reprlib.repr(value)
    name = f"class {value.__name__}" if isinstance(value, type) else type(value).__name__
    return name if isinstance(value, type) else _with_article(name)


def _with_article(noun: str) -> str:
    return f"{'an' if noun[0] in 'aeiouAEIOU' or noun == 'ndarray' else 'a'} {noun}"


def _converts(convert: Callable[[Any], Any]) -> Callable[[Any], bool]:
    def test(value: Any) -> bool:
        try:
            convert(value)
        except (TypeError, ValueError, OverflowError, RuntimeError):
            return False
        return True

    return test


def _is_sequence(value: Any) -> bool:
    return (
        _converts(len)(value)
        and hasattr(value, "__getitem__")
        and not isinstance(value, str | bytes | Mapping)
    )


# The words and the test for each type that a signature may name, other than the classes of the extension.
_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "None": ("None", lambda value: value is None),
    "object": ("a value", lambda value: value is not None),
    "bool": ("True or False", lambda value: isinstance(value, bool)),
    "int": ("an integer", _converts(operator.index)),
    "float": ("a number", lambda value: not isinstance(value, str | bytes) and _converts(float)(value)),
    "str": ("a string", lambda value: isinstance(value, str) and _converts(str.encode)(value)),
    "bytes": ("bytes", lambda value: isinstance(value, bytes)),
    "PathLike": ("a path", lambda value: _converts(os.fspath)(value) and "\0" not in os.fsdecode(value)),
    "Callable": ("a function", callable),
    "Iterable": ("an iterable", lambda value: isinstance(value, Iterable)),
    "Sequence": ("a sequence", _is_sequence),
    "Mapping": ("a mapping", lambda value: isinstance(value, Mapping)),
    **{
        kind.__name__: (f"a {kind.__name__}", kind.__instancecheck__)  # type: ignore[dict-item]
        for kind in (tuple, list, dict)
    },
}


def _name(annotation: ast.expr) -> str:
    return ast.unparse(annotation).partition("[")[0].rpartition(".")[2]


def _words(annotation: ast.expr) -> str:
    if isinstance(annotation, ast.BinOp):
        return f"{_words(annotation.left)} or {_words(annotation.right)}"
    name = _name(annotation)
    return _TYPES[name][0] if name in _TYPES else _with_article(name)


def _misfit(annotation: ast.expr, value: Any) -> tuple[str, Any, bool] | None:
    """What was expected, what came, and whether that is an item of `value`. None if it fits."""
    if isinstance(annotation, ast.BinOp):
        misfits = [_misfit(side, value) for side in (annotation.left, annotation.right)]
        if not all(misfits):
            return None
        return next((each for each in misfits if each and each[2]), (_words(annotation), value, False))
    name = _name(annotation)
    if not (_TYPES[name][1](value) if name in _TYPES else isinstance(value, getattr(_core, name, object))):
        return _words(annotation), value, False
    if isinstance(annotation, ast.Subscript) and name in ("Sequence", "list"):
        for item in value:
            if misfit := _misfit(annotation.slice, item):
                return misfit[0], misfit[1], True
    return None


def native_signature(function: Any) -> inspect.Signature:
    """That of its last overload, with syntax trees as annotations."""
    text = re.sub(r"\\=?\d+", "None", function.__nb_signature__[-1][0])
    tree: Any = ast.parse(f"{text}: ...").body[0]
    spec, kinds = tree.args, inspect.Parameter
    positional = [(arg, kinds.POSITIONAL_ONLY) for arg in spec.posonlyargs]
    positional += [(arg, kinds.POSITIONAL_OR_KEYWORD) for arg in spec.args]
    defaults = [None] * (len(positional) - len(spec.defaults)) + spec.defaults
    rows = [(arg, kind, default) for (arg, kind), default in zip(positional, defaults, strict=True)]
    rows.append((spec.vararg, kinds.VAR_POSITIONAL, None))
    rows += [
        (arg, kinds.KEYWORD_ONLY, default)
        for arg, default in zip(spec.kwonlyargs, spec.kw_defaults, strict=True)
    ]
    rows.append((spec.kwarg, kinds.VAR_KEYWORD, None))
    return inspect.Signature(
        [
            inspect.Parameter(arg.arg, kind, default=default or kinds.empty, annotation=arg.annotation)
            for arg, kind, default in rows
            if arg is not None
        ],
        __validate_parameters__=False,
    )


def _operation(function: Any, frame: FrameType | None) -> str:
    """The name of what the user called, which may be a Python function around the native one."""
    name: str = function.__qualname__
    while frame is not None and frame.f_globals.get("__name__", "").partition(".")[0] == "batchtree":
        code = frame.f_code
        if code.co_name == "__init__":
            name = type(frame.f_locals.get("self")).__name__
        elif "<" not in code.co_qualname and not re.match("_[^_]", code.co_name):
            name = code.co_name
        frame = frame.f_back
    return name.removesuffix(".__init__") or "attribute"


def _fault(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    signature = native_signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        names = [name for name in signature.parameters if name != "self"]
        return f"{error}; it takes {', '.join(names) or 'no arguments'}"
    for name, value in given.items():
        annotation = signature.parameters[name].annotation
        if annotation is not None and (misfit := _misfit(annotation, value)):
            expected, came, is_item = misfit
            place = "" if re.fullmatch(r"arg\d*", name) else f" for {'each item of ' * is_item}{name}"
            return f"expected {expected}{place} but got {described(came)}"
    owner = getattr(_core, function.__qualname__.rpartition(".")[0], None)
    if owner is not None and "self" in given and not isinstance(given["self"], owner):
        return f"expected to be called on {_with_article(owner.__name__)} but got {described(given['self'])}"
    given.pop("self", None)
    for name, value in given.items():
        if isinstance(value, int) and abs(value) >= 1 << 31:
            return f"expected an integer of fewer digits for {name} but got {described(value)}"
    came = ", ".join(f"{described(value)} for {name}" for name, value in given.items())
    return f"expected the kinds of value that it documents but got {came or 'an uninitialised object'}"


def refusal(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> Exception:
    """The error that the extension raises in place of nanobind's list of signatures."""
    operation = _operation(function, sys._getframe().f_back)
    return _core.DTypeError(f"{operation}: {_fault(function, arguments, keywords)}")
