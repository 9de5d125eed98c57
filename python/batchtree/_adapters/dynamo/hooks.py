"""The places in the tracer where our objects are taken aside."""

from __future__ import annotations

import functools
import inspect
import operator
from collections.abc import Callable
from typing import Any

from torch._dynamo import symbolic_convert, trace_rules, variables
from torch._dynamo.guards import GuardBuilder
from torch._dynamo.source import AttrSource

from batchtree import _core
from batchtree._adapters.dynamo import compiled, is_native, rules
from batchtree._adapters.dynamo.stand_ins import break_graph
from batchtree._adapters.dynamo.tracer import Tracer
from batchtree._adapters.dynamo.variables import CONTENTS, DictVariable, FunctionVariable
from batchtree._arrays.non_tensor import NonTensorBase
from batchtree._base.libraries import is_ours
from batchtree._classes import dataclass
from batchtree._dict import TensorDict
from batchtree._dict.functions import NestedKey
from batchtree._trees import torch_functions
from batchtree._trees.pytrees import Static

# The traced parts of the package call these functions of the extension.
_NATIVE = ("broadcast_fields", "dict_of_dataclass", "is_array", "is_torch_tensor", "present", "set_tag")

# This maps each operator to its method, and to the one that answers when a tensor stands on the left.
_OPERATORS = {
    getattr(operator, f"__{name}__"): (f"__{name}__", f"__{reflected}__")
    for name, reflected in (
        *((name, f"r{name}") for name in ("add", "and", "mul", "or", "pow", "sub", "truediv", "xor")),
        *zip(("eq", "ne", "lt", "le", "gt", "ge"), ("eq", "ne", "gt", "ge", "lt", "le"), strict=True),
        *((name, None) for name in "iadd imul ipow isub itruediv mod invert setitem delitem".split()),  # noqa: SIM905
    )
}


def _is_wrapper(function: Any) -> bool:
    return is_native(function) and hasattr(function, "__wrapped__")


def _wrap(builder: Any, value: Any) -> Any:
    if issubclass(type(value), TensorDict):
        builder.install_guards(GuardBuilder.TYPE_MATCH)
        variable = DictVariable(value, source=builder.source)
        return builder.tx.output.side_effects.track_object_existing(value, variable)
    if _is_wrapper(value):
        builder.install_guards(GuardBuilder.ID_MATCH)
        return variables.UserFunctionVariable(value.__wrapped__, source=builder.source)
    if value is dataclass.layout_of:
        return FunctionVariable(lambda cls: dataclass.layout_of(cls), source=builder.source)
    if is_native(value) and getattr(value, "__name__", None) in _NATIVE:
        builder.install_guards(GuardBuilder.ID_MATCH)
        return FunctionVariable(value, source=builder.source)
    return None


def _resolved(member: Any, cls: type) -> Any:
    """A dataclass's method that gives way to a field is looked up now, since that cannot be traced."""
    if not isinstance(member, dataclass._Extra):
        return member
    return member._method if hasattr(cls, member._name) else None


def _get_method(variable: Any, tx: Any, name: str) -> Any:
    found = variable.lookup_class_mro_attr(name)
    member = _resolved(found, type(variable.value))
    if member is found and not _is_wrapper(member):
        return None
    if isinstance(member, staticmethod):
        return variables.UserFunctionVariable(inspect.unwrap(member.__func__))
    source = variable.source and AttrSource(variable.source, name)
    return member and variables.UserMethodVariable(inspect.unwrap(member), variable, source=source)


def _get_function(variable: Any, tx: Any, name: str) -> Any:
    member = _resolved(variable.lookup_cls_mro_attr(name), variable.value)
    if isinstance(member, classmethod) and _is_wrapper(member.__func__):
        return variables.UserMethodVariable(inspect.unwrap(member.__func__), variable)
    if isinstance(member, staticmethod):
        member = member.__func__
    if _is_wrapper(member):
        return variables.UserFunctionVariable(member.__wrapped__)
    if is_native(member):
        break_graph(f"{variable.value.__name__}.{name} without an instance")
    return None


def _has_method(variable: Any, name: str) -> bool:
    """Whether the variable is an object of ours with that method.

    Asking adds no guard for any other value.
    """
    kind = type(vars(variable.unwrap()).get("value")) if variable.is_realized() else variable.peek_type()
    return rules.is_our_class(kind) and hasattr(kind, name)


def _operate(variable: Any, tx: Any, args: Any, _kwargs: Any) -> Any:
    """The tracer would leave an operator to torch whenever one operand is a tensor."""
    if variable.fn not in _OPERATORS or not args:
        return None
    method, reflected = _OPERATORS[variable.fn]
    if _has_method(args[0], method):
        result = args[0].call_method(tx, method, list(args[1:]), {})
    elif _has_method(args[-1], reflected) and args[0].is_tensor():
        result = args[-1].call_method(tx, reflected, [args[0]], {})
    else:
        return None
    return None if result.is_constant_match(NotImplemented) else result


def _is_instance(_variable: Any, tx: Any, value: Any, classes: Any) -> Any:
    """The tracer would look only at the value's class, which does not tell whether it is a key."""
    listed = classes.items if isinstance(classes, variables.TupleVariable) else [classes]
    if any(vars(each.realize()).get("value") is NestedKey for each in listed):
        return Tracer.of(tx).call(isinstance, [value, classes], {})
    return None


def _is_overridden(variable: Any, _tx: Any, args: Any, _kwargs: Any) -> bool | None:
    """The tracer's list of the functions that a class may take over lacks some, such as `randn_like`."""
    is_ours = args and _has_method(args[0], "__torch_function__")
    return True if is_ours and variable.value in torch_functions._handlers() else None


def _construct(variable: Any, tx: Any, args: Any, kwargs: Any) -> Any:
    if issubclass(variable.value, TensorDict):
        if not rules.is_plain_subclass(variable.value):
            break_graph("a subclass that replaces a method")
        return Tracer.of(tx).construct(variable.value, list(args), kwargs)
    if issubclass(variable.value, NonTensorBase | Static) and is_ours(variable.value):
        return Tracer.of(tx).call(variable.value, list(args), kwargs)
    return None


def _inline(tx: Any, variable: Any, args: Any, kwargs: Any, **_options: Any) -> Any:
    function = getattr(variable, "fn", None)
    if not inspect.isfunction(function):
        return None
    if function is torch_functions.dispatch:
        if isinstance(args[1], variables.higher_order_ops.TorchHigherOrderOperatorVariable):
            # Operators such as `checkpoint` and `cond` only pass their arguments on.
            keywords = {key.vt.as_python_constant(): each for key, each in args[4].items.items()}
            return args[1]._call_function(tx, args[3].items, keywords)
        # `dispatch` only looks the function up, so it needs no twin.
        called = args[1].as_python_constant()
        run = functools.partial(function, TensorDict, called, ())
        return Tracer.of(tx).call(run, list(args[3:]), {}, f"torch.{called.__name__}")
    treatment = rules.treatment(function)
    if treatment == "break":
        break_graph(function.__name__)
    return Tracer.of(tx).call(function, list(args), kwargs) if treatment == "run" else None


def _before(owner: Any, name: str, hook: Callable[..., Any]) -> None:
    """Has `hook` answer in place of a method, unless it gives None."""
    method = getattr(owner, name)

    @functools.wraps(method)
    def hooked(*args: Any, **kwargs: Any) -> Any:
        result = hook(*args, **kwargs)
        return method(*args, **kwargs) if result is None else result

    setattr(owner, name, hooked)


HOOKS: tuple[tuple[Any, str, Callable[..., Any]], ...] = (
    (variables.builder.VariableBuilder, "_wrap", _wrap),
    (variables.UserDefinedObjectVariable, "var_getattr", _get_method),
    (variables.UserDefinedClassVariable, "var_getattr", _get_function),
    (variables.UserDefinedClassVariable, "call_function", _construct),
    (variables.BuiltinVariable, "call_function", _operate),
    (variables.BuiltinVariable, "_handle_insert_op_in_graph", _operate),
    (variables.TorchInGraphFunctionVariable, "torch_function_override_enabled", _is_overridden),
    (variables.BuiltinVariable, "call_isinstance", _is_instance),
    (symbolic_convert.InstructionTranslatorBase, "inline_user_function_return", _inline),
)


def install() -> None:
    setattr(TensorDict, CONTENTS, property(compiled.read, compiled.write))
    # The package's functions reach `_inline` only if their folder is not skipped outright.
    rules_of_files: Any = trace_rules
    rules_of_files.BUILTIN_INLINE_WHEN_CALLED.add(_core.__file__.rpartition("_core")[0])
    for owner, name, hook in HOOKS:
        _before(owner, name, hook)
