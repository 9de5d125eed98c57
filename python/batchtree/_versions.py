"""The version that every pickle of ours carries."""

from __future__ import annotations

from batchtree._core import FileFormatError

PICKLE_VERSION = 1


def check_pickle_version(version: int, what: str, newest: int = PICKLE_VERSION) -> None:
    if version not in range(1, newest + 1):
        raise FileFormatError(
            f"this {what} was pickled in version {version!r}, and this release reads up to version {newest}"
        )
