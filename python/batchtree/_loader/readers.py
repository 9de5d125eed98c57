"""Reads an order's turns into the turns that the engine's pass takes."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree._base.warning import warn_user
from batchtree._loader.orders import Turn, Turns
from batchtree._trees import collation


class Reader:
    """Gives the payload of a turn as it is, as rows for the engine to gather."""

    def read(self, number: int, payload: Any) -> Any:
        return payload

    def still_owes(self, number: int) -> bool:
        """Whether a batch whose reading has raised is yet to come."""
        return False


class Here(Reader):
    """Python makes each batch on the iterating thread. Without a dataset, the payloads are samples."""

    def __init__(self, dataset: Any, collate: Callable[[Any], Any], *, batched: bool) -> None:
        self._dataset, self._collate, self._batched = dataset, collate, batched
        self._many = getattr(dataset, "__getitems__", None)

    def read(self, number: int, payload: Any) -> Any:
        dataset = self._dataset
        if dataset is None:
            return self._collate(payload)
        if not self._batched:
            return self._collate(dataset[payload])
        return self._collate(self._many(payload) if self._many else [dataset[index] for index in payload])


class Relayed(Reader):
    """The payloads are the batches of a stream's workers, which cannot be read again."""

    def __init__(self, *, has_callables: bool) -> None:
        self._has_callables, self._latest = has_callables, -1

    def read(self, number: int, payload: Any) -> Any:
        if number <= self._latest and self._has_callables:
            warn_user("DataLoader: a callable may have changed the interrupted batch in place")
        self._latest = number
        return payload


def feed(
    turns: Turns, reader: Reader, split: Callable[[Any], Any]
) -> Callable[[int, int], Turn | Exception | None]:
    """Makes the function that a pass asks for each turn.

    An exception that it returns takes its batch's place, and after one that it raises it is asked again.
    """

    def next_turn(number: int, oldest: int) -> Turn | Exception | None:
        turn = None
        try:
            turn = turns(number, oldest)
            return turn and (split(reader.read(number, turn[0])), *turn[1:])
        except Exception as error:
            if turn is not None and reader.still_owes(number):
                raise
            return error

    return next_turn


def quickest(collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
    """Replaces torch's `default_collate` with the engine's faster equal. Other functions stay."""
    name = getattr(collate, "__module__", None), getattr(collate, "__name__", None)
    return (
        collation.torch_collate if name == ("torch.utils.data._utils.collate", "default_collate") else collate
    )
