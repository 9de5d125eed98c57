"""The op that gives ragged rows one length."""

from __future__ import annotations

from batchtree import _core
from batchtree._transforms.op_arguments import plain
from batchtree._transforms.steps import Transform

__all__ = ["PadSequence"]


class PadSequence(Transform):
    """Pads the rows of a batch with `value`, on `side`, to the longest's length rounded up to `multiple_of`.

    Rows longer than `max_length` lose their ends, and no batch is wider. A loader adds a boolean field named
    `mask`, true where a row has a value.

    >>> PadSequence(-1).batched([[1, 2, 3], [4]])
    array([[ 1,  2,  3],
           [ 4, -1, -1]])
    """

    def __init__(
        self,
        value: float = 0,
        max_length: int | None = None,
        multiple_of: int = 1,
        side: str = "right",
        mask: str | tuple[str, ...] | None = None,
    ) -> None:
        value = plain(value)
        if not isinstance(value, int | float):
            raise _core.DTypeError(f"PadSequence: value must be a number, not {value!r:.40}")
        if side not in ("right", "left"):
            raise _core.ArgumentError(f'PadSequence: side must be "right" or "left", not {side!r:.40}')
        if mask is not None and not (isinstance(mask, str | tuple) and mask):
            raise _core.DTypeError(f"PadSequence: mask must be the name of a field to add, not {mask!r:.40}")
        self._define_op(
            "PadSequence",
            value=value,
            max_length=plain(max_length),
            multiple_of=plain(multiple_of),
            side=side,
            mask=mask,
        )
