"""How to get from a turn's indices to its batch. A reader gives the next turn, or None at the end."""

from __future__ import annotations

from collections.abc import Callable, Iterator
from typing import Any

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorStack
from batchtree._base import records
from batchtree._dict import TensorDict
from batchtree._loader.orders import Lookahead, Turn
from batchtree._trees.fields import with_masks

Reader = Callable[[], Turn | None]


def batch_taker(native: _core.Pass, structure: type[Any]) -> Callable[[], Any]:
    """A function that gives the next batch of `native` as a `structure`, or None."""
    masks = native.mask_keys()
    if masks and issubclass(structure, tuple):
        structure = with_masks(structure, masks)
    if structure is list or (masks and structure is object):
        return native.next_fields
    if issubclass(structure, _core.TensorDict):
        return lambda: None if (batch := native.next_dict(structure)) is None else records.present(batch)

    def take() -> Any:
        batch: Any = native.next_dict(TensorDict) if structure is dict else native.next_fields()
        if batch is None:
            return None
        if structure is dict:
            return _plain(batch)
        return batch[0] if structure is object else tuple.__new__(structure, batch)

    return take


def _plain(value: Any) -> Any:
    if isinstance(value, _core.TensorDict):
        return {key: _plain(item) for key, item in value.items()}
    return value.tolist() if isinstance(value, NonTensorStack) else value


def read_epoch(native: _core.Pass, structure: type[Any]) -> Reader:
    """The engine does it all."""
    take, place = batch_taker(native, structure), native.place

    def read() -> Turn | None:
        batch = take()
        return None if batch is None else Turn(batch, *place())

    return read


def read_fed(native: _core.Pass, structure: type[Any], turns: Iterator[Turn]) -> Reader:
    """The engine gathers the indices of a foreign sampler, which is drawn from on this thread."""
    take, ahead = batch_taker(native, structure), Lookahead(turns)

    def feed() -> None:
        while native.has_room() and next(ahead, ahead) is not ahead:
            turn = ahead.waiting[-1]
            try:
                native.feed(turn.payload, turn.first)
            except Exception as error:
                _core.add_context(error, "sampler: ")
                ahead.fail(error)
                ahead.waiting.pop()

    def read() -> Turn | None:
        feed()
        taken = native.taken()
        try:
            batch = take()
        finally:
            # A batch that failed is gone, but one whose wait was interrupted is still to come.
            turn = ahead.waiting.popleft() if native.taken() != taken else None
        if turn is None:
            ahead.end()
            return None
        return Turn(batch, *turn[1:])

    return read


def read_here(turns: Iterator[Turn], make_batch: Callable[[Any], Any]) -> Reader:
    """Python makes each batch when it is asked for."""

    def read() -> Turn | None:
        turn = next(turns, None)
        return None if turn is None else Turn(make_batch(turn.payload), *turn[1:])

    return read


def fetcher(dataset: Any, collate: Callable[[Any], Any], *, batched: bool) -> Callable[[Any], Any]:
    if not batched:
        return lambda index: collate(dataset[index])
    if many := getattr(dataset, "__getitems__", None):
        return lambda indices: collate(many(indices))
    return lambda indices: collate([dataset[index] for index in indices])
