"""The optional libraries, and the error that says how to install one."""

from __future__ import annotations

import importlib
from typing import Any

# This maps each library to the extra that installs it and to its requirement for pip.
EXTRAS = {
    "PIL": ("images", "pillow"),
    "aiohttp": ("remote", "fsspec[http]"),
    "fsspec": ("remote", "fsspec[http]"),
    "h5py": ("hdf5", "h5py"),
    "jax": ("jax", "jax"),
    "pyarrow": ("tables", "pyarrow"),
    "tensordict": ("tensordict", "tensordict"),
    "torch": ("torch", "torch>=2.6"),
    "transformers": ("transformers", "transformers[torch]>=5.27"),
    "zarr": ("zarr", "zarr>=3.1"),
}


def how_to_install(library: str) -> str:
    extra, requirement = EXTRAS[library]
    return f"install it with: pip install '{requirement}' (it is batchtree's extra '{extra}')"


def needed(module: str, purpose: str) -> Any:
    """Imports a module of an optional library. `purpose` is the subject of the error's sentence."""
    library = module.partition(".")[0]
    try:
        return importlib.import_module(module)
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != library:
            raise
        message = f"{purpose} needs {library}; {how_to_install(library)}"
        raise ModuleNotFoundError(message, name=library) from None
