"""A progress bar on standard error."""

from __future__ import annotations

import contextlib
import sys
from collections.abc import Callable, Iterator

_WIDTH = 40


@contextlib.contextmanager
def progress_bar() -> Iterator[Callable[[float], None]]:
    """Gives a function that shows the share that is done, but only on a terminal."""
    is_live = sys.stderr.isatty()

    def bar(share: float) -> str:
        return f"[{'#' * int(share * _WIDTH):<{_WIDTH}}] {share:4.0%}"

    def show(share: float) -> None:
        if is_live:
            print(f"\r{bar(share)}", end="", file=sys.stderr, flush=True)

    try:
        show(0)
        yield show
    finally:
        if is_live:
            print("\r\033[K", end="", file=sys.stderr)
    if is_live:
        print(bar(1), file=sys.stderr)
