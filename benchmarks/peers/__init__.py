"""Other loaders on the benchmark's workloads. requirements-bench.txt lists what they need.

A contender is named `peer` or, where a peer has several ways, `peer: way`.
"""

from __future__ import annotations

import importlib.util
import sys
from collections.abc import Iterator
from pathlib import Path
from types import ModuleType

from peers.checks import check
from workloads import MAIN_WORKLOADS, Epoch, Workload

__all__ = ["check", "peers_for", "photo_peers"]

PACKAGES = {"mlx": "mlx", "grain": "grain", "spdl": "spdl", "ffcv": "ffcv", "aidge": "aidge_backend_opencv"}
PHOTO_PACKAGES = {"dali": "nvidia.dali", "opencv": "cv2", "spdl": "spdl.io", "ffcv": "ffcv"}


def installed(packages: dict[str, str]) -> Iterator[ModuleType]:
    for peer, package in packages.items():
        if all(importlib.util.find_spec(name) for name in (package.partition(".")[0], package)):
            yield importlib.import_module(f"peers.with_{peer}")
        else:
            print(f"{package} is not installed, so it is left out", file=sys.stderr)


def peers_for(name: str, work: Workload) -> dict[str, Epoch]:
    """Each installed peer's epochs, with its storage filled. An epoch that is dropped stops its threads."""
    epochs: dict[str, Epoch] = {}
    if name in MAIN_WORKLOADS:
        for peer in installed(PACKAGES):
            epochs |= peer.epochs(name, work)
    return epochs


def photo_peers(folder: Path) -> dict[str, Epoch]:
    """Each installed peer's epochs of the pipeline in photos.py."""
    return {
        name: epoch for peer in installed(PHOTO_PACKAGES) for name, epoch in peer.photo_epochs(folder).items()
    }
