"""Gives our tensorclasses the private members that tensordict expects of its own."""

from __future__ import annotations

import inspect
import operator
import sys
from collections.abc import Callable
from typing import Any

from batchtree._dict import TensorDict

_package: Any = sys.modules["tensordict"]


def _of_the_fields(name: str) -> Callable[..., Any]:
    """Makes a tensorclass's method that calls the same method of its dict."""

    def method(self: Any, /, *arguments: Any, **options: Any) -> Any:
        def presented(result: Any) -> Any:
            if result is self._tensordict:
                return self
            if type(result) in (list, tuple) and name in ("_unbind", "_split", "_chunk"):
                return tuple(map(presented, result))
            is_dict = isinstance(result, TensorDict | _package.TensorDict)
            return self._from_tensordict(result) if is_dict else result

        if name in ("_set_str", "_set_tuple"):
            self._check_fields(arguments[:1])
        result = getattr(self._tensordict, name)(*arguments, **options)
        return result if name.startswith(("_get", "_create")) else presented(result)

    return method


def introduce_class(dict_type: type, members: dict[str, Any], cls: Any, _rules: Any) -> None:
    if getattr(cls, "_dict_type", None) is not dict_type or hasattr(cls, "_is_tensorclass"):
        return
    for name, member in members.items():
        if hasattr(cls, name):
            continue
        if isinstance(member, property):
            setattr(cls, name, property(operator.attrgetter(f"_tensordict.{name}")))
        else:
            setattr(cls, name, _of_the_fields(name) if inspect.isfunction(member) else member)
    wrap = cls._from_tensordict.__func__

    def from_either(cls: Any, tensordict: Any, non_tensordict: Any = None, safe: bool = True) -> Any:
        if not isinstance(tensordict, TensorDict):
            tensordict = dict_type(tensordict, tensordict.batch_size, tensordict.device, tensordict.names)
        return wrap(cls, tensordict)

    def new_unsafe(cls: Any, *arguments: Any, **options: Any) -> Any:
        return wrap(cls, cls._dict_type._new_unsafe(*arguments, **options))

    cls._from_tensordict, cls._new_unsafe = classmethod(from_either), classmethod(new_unsafe)
    cls._is_tensorclass, cls._non_tensordict = True, property(lambda _self: {})
