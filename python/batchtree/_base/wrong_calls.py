"""Says what is wrong with the arguments of a call that has failed."""

from __future__ import annotations

import ast
import dis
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
    """Describes a value for an error message: by itself if it is short, and otherwise by its class."""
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


# These are the words and the test for each type that a signature may name, other than the classes of the
# extension.
_TYPES: dict[str, tuple[str, Callable[[Any], bool]]] = {
    "None": ("None", lambda value: value is None),
    "EllipsisType": ("...", lambda value: value is ...),
    "object": ("a value", lambda value: value is not None),
    "bool": ("True or False", lambda value: isinstance(value, bool)),
    "Truth": ("True or False", _converts(bool)),
    "int": ("an integer", _converts(operator.index)),
    "float": ("a number", lambda value: not isinstance(value, str | bytes) and _converts(float)(value)),
    "str": ("a string", lambda value: isinstance(value, str) and _converts(str.encode)(value)),
    "bytes": ("bytes", lambda value: isinstance(value, bytes)),
    "PathLike": ("a path", lambda value: _converts(os.fspath)(value) and "\0" not in os.fsdecode(value)),
    "Callable": ("a function", callable),
    "Iterable": ("an iterable", lambda value: isinstance(value, Iterable)),
    "Sequence": ("a sequence", _is_sequence),
    "Mapping": ("a mapping", lambda value: isinstance(value, Mapping)),
    "tuple": ("a tuple", lambda value: isinstance(value, tuple)),
    "list": ("a list", lambda value: isinstance(value, list)),
    "dict": ("a dict", lambda value: isinstance(value, dict)),
}


def _name(annotation: ast.expr) -> str:
    return ast.unparse(annotation).partition("[")[0].rpartition(".")[2]


def _literals(annotation: Any) -> tuple[Any, ...]:
    values = ast.literal_eval(annotation.slice)
    return values if isinstance(values, tuple) else (values,)


def _fits(annotation: ast.expr, value: Any) -> bool:
    name = _name(annotation)
    if name == "Literal":
        return any(type(value) is type(each) and value == each for each in _literals(annotation))
    return _TYPES[name][1](value) if name in _TYPES else isinstance(value, getattr(_core, name, object))


def _words(annotation: ast.expr) -> str:
    if isinstance(annotation, ast.BinOp):
        return f"{_words(annotation.left)} or {_words(annotation.right)}"
    name = _name(annotation)
    if name == "Literal":
        return " or ".join(map(repr, _literals(annotation)))
    return _TYPES[name][0] if name in _TYPES else _with_article(name)


def _misfit(annotation: ast.expr, value: Any) -> tuple[str, Any, bool] | None:
    """Tells what was expected, what came, and whether that is an item of `value`.

    A value that fits gives None.
    """
    if isinstance(annotation, ast.BinOp):
        misfits = [_misfit(side, value) for side in (annotation.left, annotation.right)]
        if not all(misfits):
            return None
        return next((each for each in misfits if each and each[2]), (_words(annotation), value, False))
    if not _fits(annotation, value):
        return _words(annotation), value, False
    if isinstance(annotation, ast.Subscript) and _name(annotation) in ("Sequence", "list"):
        for item in value:
            if misfit := _misfit(annotation.slice, item):
                return misfit[0], misfit[1], True
    return None


def native_signature(function: Any) -> inspect.Signature:
    """Gives the signature of a native function's last overload, with syntax trees as annotations."""
    text = re.sub(r"\\=?\d+", "None", function.__nb_signature__[-1][0])
    # A property's functions have no name.
    tree: Any = ast.parse(f"def function{text[text.index('(') :]}: ...").body[0]
    spec, kinds = tree.args, inspect.Parameter
    positional: list[tuple[Any, Any]] = [(arg, kinds.POSITIONAL_ONLY) for arg in spec.posonlyargs]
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


def _python_signature(function: Any) -> inspect.Signature:
    """Gives the signature with syntax trees as annotations. A `bool` accepts any value with a truth value."""

    def parsed(parameter: inspect.Parameter) -> inspect.Parameter:
        text = parameter.annotation if isinstance(parameter.annotation, str) else "Any"
        text = re.sub(r"\bobject\b", "Any", re.sub(r"\bbool\b", "Truth", text))
        return parameter.replace(annotation=ast.parse(text, mode="eval").body)

    signature = inspect.signature(function)
    return signature.replace(parameters=list(map(parsed, signature.parameters.values())))


def _package(frame: FrameType) -> str:
    return str(frame.f_globals.get("__name__")).partition(".")[0]


def _operation(function: Any, frame: FrameType | None) -> str:
    """The name of what the user called, which may be a function around the one that failed."""
    name: str = (function.__qualname__ or "").removesuffix(".__init__").rpartition(".")[2]
    while frame is not None and _package(frame) == "batchtree":
        code = frame.f_code
        if code.co_name == "__init__":
            name = type(frame.f_locals.get("self")).__name__
        elif "<" not in code.co_qualname and not re.match("_[^_]", code.co_name):
            name = code.co_name
        frame = frame.f_back
    return name or "setting an attribute"


def _first_misfit(signature: inspect.Signature, given: Mapping[str, Any]) -> str | None:
    for name, value in given.items():
        parameter = signature.parameters[name]
        if parameter.annotation is None or parameter.kind == parameter.VAR_KEYWORD or name == "self":
            continue
        for each in value if parameter.kind == parameter.VAR_POSITIONAL else [value]:
            if misfit := _misfit(parameter.annotation, each):
                expected, came, is_item = misfit
                place = "" if re.fullmatch(r"arg\d*", name) else f" for {'each item of ' * is_item}{name}"
                return f"expected {expected}{place} but got {described(came)}"
    return None


def _native_fault(function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]) -> str:
    signature = native_signature(function)
    try:
        given = signature.bind(*arguments, **keywords).arguments
    except TypeError as error:
        names = [name for name in signature.parameters if name != "self"]
        return f"{error}; it takes {', '.join(names) or 'no arguments'}"
    if fault := _first_misfit(signature, given):
        return fault
    owner = getattr(_core, (function.__qualname__ or "").rpartition(".")[0], None)
    if owner is not None and "self" in given and not isinstance(given["self"], owner):
        return f"expected to be called on {_with_article(owner.__name__)} but got {described(given['self'])}"
    given.pop("self", None)
    for name, value in given.items():
        if isinstance(value, int) and abs(value) >= 1 << 31:
            return f"expected an integer of fewer digits for {name} but got {described(value)}"
    came = ", ".join(f"{described(value)} for {name}" for name, value in given.items())
    return f"expected the kinds of value that it documents but got {came or 'an uninitialised object'}"


def _is_refusal(error: Exception) -> bool:
    """nanobind has no hook for a call that fits no signature, so its messages are the only sign of one."""
    is_its_own = type(error) in (TypeError, RuntimeError) and error.__traceback__ is None
    return (
        is_its_own and re.match(r"std::bad_cast$|\w*\(\): incompatible function arg", str(error)) is not None
    )


def _is_accidental(error: Exception) -> bool:
    """Whether the error comes from neither the user's code nor one of the package's `raise` statements."""
    libraries = {"batchtree", "numpy", "pyarrow", *sys.stdlib_module_names}
    step = error.__traceback__
    while step is not None and _package(step.tb_frame) in libraries:
        if step.tb_next is None:
            instruction = dis.opname[step.tb_frame.f_code.co_code[step.tb_lasti]]
            return _package(step.tb_frame) != "batchtree" or instruction != "RAISE_VARARGS"
        step = step.tb_next
    return False


def reworded(
    error: Exception, function: Any, arguments: tuple[Any, ...], keywords: dict[str, Any]
) -> Exception | None:
    """Makes the error that the extension raises in place of `error`, or None if no argument is to blame."""
    fault: str | None = None
    if not inspect.isfunction(function):
        fault = _native_fault(function, arguments, keywords) if _is_refusal(error) else None
    elif _is_accidental(error):
        signature = _python_signature(function)
        fault = _first_misfit(signature, signature.bind(*arguments, **keywords).arguments)
    if fault is None:
        return None
    better = _core.DTypeError(f"{_operation(function, sys._getframe().f_back)}: {fault}")
    better.__cause__ = error if inspect.isfunction(function) else None
    return better
