"""What torch's functions do when they are given a dict or a dataclass."""

from __future__ import annotations

import functools
import sys
from collections.abc import Callable
from typing import Any

from batchtree import _core
from batchtree._base import records
from batchtree._trees import joins

_METHODS = """
    addcdiv addcmul all amax amin any broadcast_to chunk clamp clone flatten flip gather logsumexp
    masked_select max mean min moveaxis movedim nanmean nansum narrow permute prod repeat_interleave reshape
    roll split squeeze std sum swapaxes swapdims tile transpose unbind unflatten unsqueeze var softmax
"""
_LIKES = ("empty_like", "full_like", "ones_like", "rand_like", "randn_like", "zeros_like")


def _method(name: str) -> Callable[..., Any]:
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        if _core.is_torch_tensor(input) and args:
            # The dict is the second operand.
            return _presented(args[0], records.either_as_dict(args[0])._pointwise(name, (input, args[0])))
        if "shape" in kwargs:
            args = (*args, kwargs.pop("shape"))
        return _presented(input, getattr(records.either_as_dict(input), name)(*args, **kwargs))

    return call


def _presented(source: Any, result: Any) -> Any:
    """`result`, with its dicts as instances of the class that `source` is of."""
    if isinstance(source, _core.TensorDict):
        return result
    if type(result) is tuple:
        return tuple(map(records.present, result))
    return records.present(result) if isinstance(result, _core.TensorDict) else result


def _like(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(input: Any, *args: Any, device: Any = None, **kwargs: Any) -> Any:
        tree = records.either_as_dict(input)
        result = _core.converted_dict(tree, "torch")._map(lambda x: function(x, *args, **kwargs))
        return _presented(input, result.to(device))

    return call


def _where(condition: Any, input: Any, other: Any, **kwargs: Any) -> Any:
    if records.either_as_dict(input) is None:
        return _where(~condition, other, input, **kwargs)
    return _presented(input, records.either_as_dict(input).where(condition, other, **kwargs))


@functools.cache
def _handlers() -> dict[Any, Callable[..., Any]]:
    torch = sys.modules["torch"]
    pointwise = [
        name + end for name in _core.pointwise_functions() for end in ("", "_") if hasattr(torch, name + end)
    ]
    comparisons = ("eq", "ne", "lt", "le", "gt", "ge")
    return {
        **{getattr(torch, name): _method(name) for name in (*_METHODS.split(), *pointwise)},
        **{getattr(torch, name): _method(f"__{name}__") for name in comparisons},
        **{getattr(torch, name): _like(getattr(torch, name)) for name in _LIKES},
        **dict.fromkeys((torch.cat, torch.concat, torch.concatenate), joins.cat),
        torch.stack: joins.stack,
        torch.where: _where,
    }


def dispatch(
    _cls: type,
    function: Callable[..., Any],
    types: Any,
    args: tuple[Any, ...] = (),
    kwargs: dict[str, Any] | None = None,
) -> Any:
    """A class's `__torch_function__`."""
    handler = _handlers().get(function)
    if handler is None:
        return NotImplemented
    if not kwargs:
        return handler(*args)
    return handler(*args, **{"dim" if name == "axis" else name: value for name, value in kwargs.items()})
