"""The version that every pickle of ours carries."""

from __future__ import annotations

from batchtree._core import FileFormatError

PICKLE_VERSION = 1


def check_pickle_version(version: int, what: str) -> None:
    if version != PICKLE_VERSION:
        raise FileFormatError(
            f"this {what} was pickled in version {version!r}, and this release reads version {PICKLE_VERSION}"
        )
