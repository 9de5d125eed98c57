"""What the engine is given in place of the values that are being traced."""

from __future__ import annotations

import dataclasses
import functools
from typing import Any, NoReturn

import torch
from torch._dynamo import exc

from batchtree._arrays.non_tensor import NonTensorStack
from batchtree._classes.dataclass import TensorDataclass


def break_graph(reason: str) -> NoReturn:
    exc.unimplemented(
        gb_type="Untraceable use of batchtree",
        context=reason,
        explanation=f"batchtree cannot trace {reason}.",
        hints=["Move it out of the compiled function, or compile without fullgraph=True."],
    )


def hint(size: Any) -> int:
    """Gives the size's value in this call, without tying the graph to it."""
    if isinstance(size, int):
        return size
    if size.node.hint is None:
        break_graph("a size that depends on a tensor's values")
    return int(size.node.hint)


class Leaf(torch.Tensor):
    """A tensor without values. The engine leaves the work on a subclass to torch, where it is recorded."""

    _real_class: type = torch.Tensor
    variable: Any

    @staticmethod
    def of(variable: Any) -> Leaf:
        cls = _ParameterLeaf if variable.python_type() is torch.nn.Parameter else Leaf
        leaf: Leaf = torch.Tensor._make_subclass(cls, torch.empty(0, device="meta"))
        leaf.variable = variable
        return leaf

    @property
    def example(self) -> Any:
        return self.variable.as_proxy().node.meta["example_value"]

    @property
    def shape(self) -> torch.Size:  # type: ignore[override]
        return torch.Size(map(hint, self.example.shape))

    def __reduce_ex__(self, _protocol: Any) -> NoReturn:
        break_graph("a tensor inside a value that is not an array")


class _ParameterLeaf(Leaf):
    _real_class = torch.nn.Parameter


class Unread(NonTensorStack):
    """Values that are not arrays and that no guard looks at, so they can only be passed on."""

    def __init__(self, shape: tuple[int, ...]) -> None:
        self._sizes = shape

    def __getattribute__(self, name: str) -> Any:
        if name in ("shape", "batch_size"):
            name = "_sizes"
        elif name != "__class__":
            break_graph("work on a dict's values that are not arrays")
        return object.__getattribute__(self, name)


@functools.lru_cache(maxsize=1024)
def shell_class(cls: Any) -> Any:
    """Makes a class with a `TensorDataclass`'s fields but not its code, which must be traced, not run."""
    fields = [(each.name, Any, dataclasses.field(init=each.init)) for each in dataclasses.fields(cls)]
    members = {"_real_class": cls, "__post_init__": lambda _self: None}
    return dataclasses.make_dataclass(
        cls.__name__, fields, bases=(TensorDataclass,), namespace=members, eq=False, repr=False
    )
