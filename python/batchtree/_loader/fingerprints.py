"""The hashes by which a loader's state tells its dataset from another.

States store these values, so they must never change.
"""

from __future__ import annotations

import contextlib
import zlib
from collections.abc import Mapping
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._base.libraries import is_torchs
from batchtree._loader.registry import row_choices
from batchtree._loader.sources import parts_of


def python_fingerprint(dataset: Any) -> int:
    """Hashes a Python dataset's class and, for a subset, some of its indices. It reads no samples."""
    text = type(dataset).__name__
    if is_torchs(dataset, "Subset"):
        rows = np.linspace(0, len(dataset) - 1, min(len(dataset), 64)).astype(np.int64).tolist()
        some = (dataset.indices[row] for row in rows)
        text += f"{python_fingerprint(dataset.dataset)}{[str(np.asarray(index)) for index in some]}"
    return zlib.crc32(text.encode())


def subset_hash(dataset: Any) -> int:
    """Hashes all that chooses the rows of a dataset that Python reads. It gives 0 if nothing does."""
    total = _own_choice(dataset) + sum(choice(dataset) for choice in row_choices)
    for number, part in enumerate(parts_of(dataset)):
        total += (2 * number + 3) * subset_hash(part)
    return total % 2**64


def with_current_hash(state: Any, dataset: Any) -> Any:
    """Upgrades an older state of a subset, whose hash covers the indices but not the choices under them."""
    if not (isinstance(state, Mapping) and "subset" in state and is_torchs(dataset, "Subset")):
        return state
    older, factor, level = 0, 1, dataset
    while level is not None:
        older, factor = (older + factor * _own_choice(level)) % 2**64, 3 * factor
        level = level.dataset if is_torchs(level, "Subset") else None
    is_older = state["subset"] == f"{older:016x}"
    return {**state, "subset": f"{subset_hash(dataset):016x}"} if is_older else state


def _own_choice(dataset: Any) -> int:
    if hasattr(type(dataset), "_choice_of_rows"):
        return int(dataset._choice_of_rows())
    with contextlib.suppress(_core.Error, TypeError):
        if is_torchs(dataset, "Subset"):
            return _core.hash_indices(dataset.indices)
    return 0


def files_hash(dataset: Any, above: tuple[int, ...] = ()) -> int:
    """Hashes the files that `open_dataset` found for the dataset, in order. Without any it gives 0."""
    # Unlike `parts_of`, this looks into users' own wrappers too. It reads only their plain attributes, since
    # a property may do anything.
    own = getattr(dataset, "__dict__", None)
    if not isinstance(own, dict) or id(dataset) in above:
        return 0
    if "_files_hash" in own:
        return int(own["_files_hash"])
    parts = own.get("datasets")
    inner = parts if isinstance(parts, list | tuple) else [own.get("dataset")]
    hashes = [files_hash(part, (*above, id(dataset))) for part in inner]
    return sum(hashes) if len(hashes) == 1 or not any(hashes) else 1 + zlib.crc32(ascii(hashes).encode())
