"""The version that every pickle of ours carries."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree._core import FileFormatError

PICKLE_VERSION = 1

# `_compat` registers here, by a class's name, the function that upgrades its first version of pickle.
upgrades: dict[str, Callable[[dict[str, Any]], dict[str, Any]]] = {}


def check_pickle_version(version: int, what: str, newest: int = PICKLE_VERSION) -> None:
    if version not in range(1, newest + 1):
        raise FileFormatError(
            f"this {what} was pickled in version {version!r}, and this release reads up to version {newest}"
        )


class Versioned:
    """Pickles its attributes beside the version."""

    def __getstate__(self) -> tuple[int, dict[str, Any]]:
        return PICKLE_VERSION, dict(vars(self))

    def __setstate__(self, state: tuple[int, dict[str, Any]]) -> None:
        check_pickle_version(state[0], type(self).__name__)
        vars(self).update(state[1])
