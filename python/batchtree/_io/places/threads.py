"""Requests that mostly wait, made side by side."""

from __future__ import annotations

import threading
from collections.abc import Callable, Sequence
from typing import TypeVar

Item = TypeVar("Item")
Result = TypeVar("Result")


def map_concurrently(
    work: Callable[[Item], Result], items: Sequence[Item], at_once: int = 16
) -> list[Result]:
    """No item is begun after a failure, and the failure of the earliest item is raised."""
    results: dict[int, Result] = {}
    failures: dict[int, BaseException] = {}
    numbers = iter(range(len(items)))

    def run() -> None:
        while not failures and (number := next(numbers, None)) is not None:
            try:
                results[number] = work(items[number])
            except BaseException as error:
                failures[number if isinstance(error, Exception) else -1] = error

    # An executor's threads would hold up the interpreter's exit for as long as a server is silent.
    helpers = [threading.Thread(target=run, daemon=True) for _ in range(min(at_once, len(items)) - 1)]
    for helper in helpers:
        helper.start()
    run()
    try:
        for helper in () if -1 in failures else helpers:
            helper.join()
    except BaseException as interrupt:
        failures[-1] = interrupt
    if failures:
        raise failures[min(failures)]
    return [results[number] for number in range(len(items))]
