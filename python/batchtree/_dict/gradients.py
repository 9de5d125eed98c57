"""The methods about the arrays' gradients."""

from __future__ import annotations

import sys
from typing import Any, Self

from batchtree import _core
from batchtree._base import records
from batchtree._base.wrong_calls import described
from batchtree._dict.family import Family, on_torch


def _assign(attribute: str, pairs: list[tuple[Any, Any, Any]]) -> None:
    """Sets an attribute of each tensor, or of none if torch refuses one."""
    done: list[tuple[Any, Any]] = []
    for key, leaf, new in pairs:
        old = getattr(leaf, attribute)
        try:
            setattr(leaf, attribute, new)
        except RuntimeError as error:
            for changed, before in reversed(done):
                setattr(changed, attribute, before)
            raise _core.DTypeError(f"{attribute}: {key!r}: {error}") from error
        done.append((leaf, old))


class Gradients(Family):
    def detach(self) -> Self:
        """The same memory, cut off from the graph of gradients."""
        jax = sys.modules.get("jax")
        detach = on_torch("detach")
        result = self._map(
            lambda x: jax.lax.stop_gradient(x) if jax and isinstance(x, jax.Array) else detach(x)
        )
        result.is_locked = self.is_locked
        return result

    def detach_(self) -> Self:
        """`detach`, in place."""
        # A tensor without a gradient needs no detaching.
        attached = [item for item in self.items(True, True) if getattr(item[1], "requires_grad", False)]
        for key, leaf in attached:
            if leaf._is_view():
                raise _core.DTypeError(
                    f"detach_: {key!r} is a view, which torch cannot detach in place; use detach"
                )
        for _, leaf in attached:
            leaf.detach_()
        return self

    @property
    def data(self) -> Self:
        """The `data` of each torch tensor: the same memory, which autograd does not watch.

        Assigning a dict sets the `data` of the tensors under its keys.
        """
        return self._map(lambda x: x.data if _core.is_torch_tensor(x) else x)

    @data.setter
    def data(self, source: Any) -> None:
        pairs = self._paired_with(source, "data")
        if tuple(source.batch_size) != tuple(self.batch_size):
            raise _core.ShapeError(
                f"data: expected the batch size {list(self.batch_size)} but got {list(source.batch_size)}"
            )
        for key, leaf, new in pairs:
            rank = self.get(key[:-1]).batch_dims if isinstance(key, tuple) else self.batch_dims
            if new.shape[:rank] != leaf.shape[:rank]:
                raise _core.ShapeError(
                    f"data: {key!r} needs a shape that begins with {list(leaf.shape[:rank])}"
                )
        _assign("data", pairs)

    def _paired_with(self, source: Any, attribute: str) -> list[tuple[Any, Any, Any]]:
        """Lists each key of `source` with this dict's tensor and the source's."""
        tree = records.either_as_dict(source)
        if tree is None and (tree := records.from_foreign(source)) is None:
            raise _core.DTypeError(f"{attribute}: expected a dict but got {described(source)}")
        pairs = [(key, self[key], new) for key, new in tree.items(True, True)]
        for key, leaf, new in pairs:
            if not (_core.is_torch_tensor(leaf) and _core.is_torch_tensor(new)):
                raise _core.DTypeError(f"{attribute}: {key!r} must be a torch tensor in both dicts")
        return pairs

    @property
    def requires_grad(self) -> bool:
        """Whether any tensor requires a gradient."""
        return any(leaf.requires_grad for leaf in self._torch_leaves())

    def requires_grad_(self, requires_grad: bool = True) -> Self:
        """Sets `requires_grad` on every torch tensor."""
        before = [(leaf, leaf.requires_grad) for leaf in self._torch_leaves()]
        try:
            for leaf, _ in before:
                leaf.requires_grad_(requires_grad)
        except RuntimeError:
            for leaf, required in before:
                if leaf.requires_grad != required:
                    leaf.requires_grad_(required)
            raise
        return self

    @property
    def grad(self) -> Any:
        """A dict of the gradients that the tensors have, or None if none has one.

        Assigning a dict gives gradients to the tensors under its keys, by copying into any that they have.
        """
        return self.apply(lambda x: x.grad if _core.is_torch_tensor(x) else None, filter_empty=True)

    @grad.setter
    def grad(self, source: Any) -> None:
        pairs = self._paired_with(source, "grad")
        for key, leaf, new in pairs:
            if new.shape != leaf.shape:
                raise _core.ShapeError(f"grad: {key!r} needs a gradient of shape {list(leaf.shape)}")
        present = [(leaf.grad, new) for _, leaf, new in pairs if leaf.grad is not None]
        _assign("grad", [(key, leaf, new) for key, leaf, new in pairs if leaf.grad is None])
        for gradient, new in present:
            gradient.copy_(new)

    def zero_grad(self, set_to_none: bool = True) -> Self:
        """Removes the tensors' gradients, or without `set_to_none` writes zeros to them."""
        for leaf in self._torch_leaves():
            if leaf.grad is not None:
                leaf.grad = None if set_to_none else leaf.grad.zero_()
        return self

    def backward(
        self,
        gradient: Any = None,
        retain_graph: bool | None = None,
        create_graph: bool = False,
        inputs: Any = None,
    ) -> None:
        """One backward pass from all the tensors that require a gradient, as from their sum.

        Each must be a single number, unless `gradient` is a dict with a tensor of its shape under its key.

        >>> import torch
        >>> weight = torch.ones((), requires_grad=True)
        >>> TensorDict(actor=2 * weight, critic=3 * weight).backward()
        >>> weight.grad
        tensor(5.)
        """
        outputs = {key: x for key, x in self.items(True, True) if getattr(x, "requires_grad", False)}
        if not outputs:
            raise _core.ShapeError("backward: no tensor of the dict requires a gradient")
        given = None if gradient is None else records.either_as_dict(gradient)
        if gradient is not None and given is None:
            raise _core.DTypeError(f"backward: expected a dict for gradient but got {described(gradient)}")
        gradients = [None if given is None else given[key] for key in outputs]
        for (key, x), each in zip(outputs.items(), gradients, strict=True):
            if x.numel() != 1 if each is None else each.shape != x.shape:
                raise _core.ShapeError(f"backward: {key!r} needs a gradient of shape {list(x.shape)}")
        if (tree := records.either_as_dict(inputs)) is not None:
            inputs = tree._torch_leaves()
        sys.modules["torch"].autograd.backward(
            list(outputs.values()), gradients, retain_graph, create_graph, inputs=inputs
        )
