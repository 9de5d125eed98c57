"""tensordict's memmap folders."""

from __future__ import annotations

import os
from typing import Any, Self, cast

from batchtree import _core
from batchtree._dict import encoding
from batchtree._dict.collectives import Collectives


def _framework_of(tree: _core.TensorDict) -> str | None:
    return cast("str | None", _core.framework_of(tree))


class Storage(Collectives):
    def memmap(
        self,
        prefix: str | os.PathLike[str],
        copy_existing: bool = False,
        *,
        num_threads: int = 0,
        existsok: bool = True,
        atomic: bool = True,
    ) -> Self:
        """Writes a folder that tensordict can load, and returns the dict as `load_memmap` maps it, locked.

        It is always atomic and always copies. Writing to the result never changes the folder.

        >>> mapped = TensorDict({"x": [1, 2]}, [2]).memmap("rollout")
        >>> mapped.is_locked, TensorDict.load_memmap("rollout")["x"]
        (True, array([1, 2]))
        """
        if not existsok and os.path.exists(os.path.join(prefix, "meta.json")):
            raise _core.ShapeError(
                f"memmap: {os.fspath(prefix)!r} holds a dict already, and existsok is False"
            )
        _core.save_memmap(*encoding.encode(self), prefix)
        is_torch = any(map(_core.is_torch_tensor, self.values(True, True)))
        mapped = self.load_memmap(prefix, framework=_framework_of(self) or ("torch" if is_torch else None))
        _core.set_tag(mapped, _core.tag_of(self))
        return mapped.lock_()

    @classmethod
    def load_memmap(
        cls,
        prefix: str | os.PathLike[str],
        device: Any = None,
        non_blocking: bool = False,
        *,
        mode: str | None = None,
        framework: str | None = None,
    ) -> Self:
        """Maps one of tensordict's folders, copy-on-write. Nothing is ever unpickled."""
        if mode not in (None, "r"):
            raise _core.ArgumentError(
                f"load_memmap: writes never reach the files, so mode {mode!r} is not offered"
            )
        if _core.file_kind(prefix) != "memmap":
            raise _core.FileFormatError(
                f"cannot load {os.fspath(prefix)!r}: it is not a folder with a meta.json"
            )
        framework = framework or _framework_of(cls())
        mapped: Self = encoding.load_document(cls, prefix, framework, True)
        return mapped if device is None else mapped.to(device, non_blocking=non_blocking)
