"""`TensorDict`. The native base does the work, and each module here adds one family of methods."""

from __future__ import annotations

import copy
from collections.abc import Iterator, MutableMapping
from typing import Any, ClassVar, NoReturn, Self

from batchtree import _core
from batchtree._dict.absent import Absent
from batchtree._dict.applying import Applying
from batchtree._dict.collectives import Collectives
from batchtree._dict.conversions import Conversions
from batchtree._dict.entries import Entries
from batchtree._dict.filling import Filling
from batchtree._dict.gradients import Gradients
from batchtree._dict.memory import Memory
from batchtree._dict.modules import Modules
from batchtree._dict.pickling import reduce_dict
from batchtree._dict.placement import Placing
from batchtree._dict.pointwise import Pointwise
from batchtree._dict.reductions import Reductions
from batchtree._dict.regrouping import Regrouping
from batchtree._dict.shapes import Shapes
from batchtree._dict.states import States
from batchtree._dict.storage import Storage
from batchtree._trees import pytrees, summary, torch_functions


class TensorDict(
    Applying,
    Collectives,
    Conversions,
    Filling,
    Gradients,
    Memory,
    Modules,
    Placing,
    Pointwise,
    Reductions,
    Regrouping,
    Shapes,
    States,
    Storage,
    Entries,
    Absent,
):
    """Named, nested arrays whose shapes all begin with `batch_size`.

    It has the methods of tensordict's class. An array is not copied, and comes back as the kind it went in as
    unless `framework` names another. Index with a key for an entry, and with anything else for rows.

    >>> td = TensorDict({"x": [[1, 2], [3, 4]], "next": {"done": [False, True]}}, batch_size=[2])
    >>> td[td["next", "done"]]["x"].tolist()
    [[3, 4]]
    >>> with td.view(1, 2) as grid:
    ...     grid["y"] = grid["x"].sum(-1)
    >>> td.select("y").to_dict()
    {'y': array([3, 7])}
    """

    __hash__ = None  # type: ignore[assignment]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        pytrees.register(cls, pytrees.DICTS)

    def __class_getitem__(cls, _keys: Any) -> type[Self]:
        return cls

    def __iter__(self) -> Iterator[Self]:
        if not self.batch_dims:
            raise _core.DTypeError(
                "a TensorDict whose batch shape is [] has no rows; use keys() for its entries"
            )
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Self]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __getitems__(self, rows: list[int]) -> Any:
        return self[rows]

    def __bool__(self) -> NoReturn:
        raise _core.ShapeError("a TensorDict has no truth value; use any(), all(), is_empty() or `is None`")

    def _repr_html_(self) -> str:
        return summary.as_html(summary.summarize(self), "TensorDict")

    def __reduce__(self) -> tuple[Any, ...]:
        return reduce_dict(self)

    def __deepcopy__(self, memo: dict[int, Any]) -> Self:
        result = self.clone()
        if any(getattr(leaf, "requires_grad", False) for leaf in self.values(True, True)):
            # A copy starts a graph of its own.
            result = result._map(
                lambda x: x.detach().requires_grad_() if getattr(x, "requires_grad", False) else x
            )
        memo[id(self)] = result
        vars(result).update(copy.deepcopy(vars(self), memo))
        return result

    __torch_function__: ClassVar[Any] = classmethod(torch_functions.dispatch)


MutableMapping.register(TensorDict)
pytrees.register(TensorDict, pytrees.DICTS)
