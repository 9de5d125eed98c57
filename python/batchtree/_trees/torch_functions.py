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
    atleast_1d atleast_2d atleast_3d cummax cummin fliplr flipud isreal quantile rot90 rsub tensor_split
    addcdiv addcmul all amax amin any broadcast_to chunk clamp clone flatten flip gather logsumexp
    masked_select max mean min moveaxis movedim nanmean nansum narrow permute prod repeat_interleave reshape
    roll split squeeze std sum swapaxes swapdims tile transpose unbind unflatten unsqueeze var softmax
"""
_LOSSES = """
    binary_cross_entropy binary_cross_entropy_with_logits huber_loss kl_div l1_loss mse_loss smooth_l1_loss
"""
_LIKES = ("empty_like", "full_like", "ones_like", "rand_like", "randn_like", "zeros_like")


def _method(name: str) -> Callable[..., Any]:
    def call(input: Any, *args: Any, **kwargs: Any) -> Any:
        if _core.is_torch_tensor(input) and args:
            # The dict is the second operand.
            return _presented(args[0], records.either_as_dict(args[0])._pointwise(name, (input, args[0])))
        # torch has several names for a method's first argument.
        args += tuple(kwargs.pop(each) for each in ("shape", "sections", "indices") if each in kwargs)
        return _presented(input, getattr(records.either_as_dict(input), name)(*args, **kwargs))

    return call


def _presented(source: Any, result: Any) -> Any:
    """Turns the dicts in `result` into instances of the class of `source`."""
    if isinstance(source, _core.TensorDict):
        return result
    if isinstance(result, tuple) and all(isinstance(part, _core.TensorDict) for part in result):
        return getattr(result, "_make", tuple)(map(records.present, result))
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


def _loss(function: Callable[..., Any]) -> Callable[..., Any]:
    def call(input: Any, target: Any, *args: Any, **kwargs: Any) -> Any:
        pair = [records.either_as_dict(each) for each in (input, target)]
        if any(each is None for each in pair):
            raise _core.DTypeError(f"{function.__name__}: the input and the target must both be dicts")
        first, second = (_core.converted_dict(each, "torch") for each in pair)
        keeps_shape = kwargs.get("reduction") == "none" or kwargs.get("reduce") is False
        result = first.apply(
            lambda x, y: function(x, y, *args, **kwargs),
            second,
            batch_size=None if keeps_shape else (),
            filter_empty=False,
        )
        return _presented(input, result)

    return call


def _tensors(value: Any, like: Any) -> list[Any]:
    """Lists the tensors of `value`, in the order of the keys of `like` if that is a dict."""
    tree, given = records.either_as_dict(like), records.either_as_dict(value)
    if tree is None:
        return [value]
    if given is None and value is not None:
        raise _core.DTypeError("grad: a dict among the outputs needs a dict among grad_outputs")
    return [None if given is None else given[key] for key in tree.keys(True, True)]


def _grad(outputs: tuple[Any, ...], inputs: tuple[Any, ...], grad_outputs: Any = None, **kwargs: Any) -> Any:
    """Serves `autograd.grad`, which has made tuples of `outputs` and `inputs`.

    A lone dict gives a lone dict.
    """
    if not isinstance(grad_outputs, tuple | list):
        grad_outputs = [grad_outputs] * (len(outputs) if grad_outputs is None else 1)
    if len(grad_outputs) != len(outputs):
        raise _core.ShapeError(f"grad: got {len(grad_outputs)} grad_outputs for {len(outputs)} outputs")
    found = sys.modules["torch"].autograd.grad(
        [x for each in outputs for x in _tensors(each, each)],
        [x for each in inputs for x in _tensors(each, each)],
        [x for given, each in zip(grad_outputs, outputs, strict=True) for x in _tensors(given, each)],
        **kwargs,
    )
    remaining, results = iter(found), []
    for each in inputs:
        if (tree := records.either_as_dict(each)) is None:
            results.append(next(remaining))
            continue
        by_key = dict(zip(tree.keys(True, True), remaining, strict=False))
        rows = next((x.shape[:1] for x in by_key.values() if x is not None), ())
        result = tree.named_apply(
            lambda key, _, by_key=by_key: by_key[key],
            nested_keys=True,
            batch_size=(*rows, *tree.batch_size) if kwargs.get("is_grads_batched") else None,
            filter_empty=False,
            propagate_lock=True,
        )
        results.append(_presented(each, result))
    is_lone = len(inputs) == 1 and records.either_as_dict(inputs[0]) is not None
    return results[0] if is_lone else tuple(results)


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
        **{loss: _loss(loss) for loss in (getattr(torch.nn.functional, name) for name in _LOSSES.split())},
        torch.autograd.grad: _grad,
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
