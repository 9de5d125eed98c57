"""Which files a dataset's rows come from, for a loader's state."""

from __future__ import annotations

import zlib
from typing import Any


def files_hash(dataset: Any, above: tuple[int, ...] = ()) -> int:
    """Of the files that `open_dataset` found for it or for the datasets in it, in their order, or else 0."""
    # Its attributes alone are looked at, since a property may do anything.
    own = getattr(dataset, "__dict__", None)
    if not isinstance(own, dict) or id(dataset) in above:
        return 0
    if "_files_hash" in own:
        return int(own["_files_hash"])
    parts = own.get("datasets")
    inner = parts if isinstance(parts, list | tuple) else [own.get("dataset")]
    hashes = [files_hash(part, (*above, id(dataset))) for part in inner]
    return sum(hashes) if len(hashes) == 1 or not any(hashes) else 1 + zlib.crc32(ascii(hashes).encode())
