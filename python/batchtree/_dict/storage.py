"""The methods that map a dict to one of tensordict's folders."""

from __future__ import annotations

import operator
import sys
from pathlib import Path
from typing import Any, Self

import numpy as np

from batchtree import _core
from batchtree._base.paths import StrPath, expanded
from batchtree._base.wrong_calls import described
from batchtree._dict import encoding, folders
from batchtree._dict.family import Family
from batchtree._dict.keys import key_parts


class Storage(Family):
    def memmap(
        self,
        prefix: StrPath | None = None,
        copy_existing: bool = False,
        *,
        num_threads: int = 0,
        existsok: bool = True,
        atomic: bool = True,
        **options: Any,
    ) -> Self:
        """Writes a folder that tensordict can load, and returns the dict as `load_memmap` maps it, locked.

        It is always atomic and always copies. Writing to the result never changes the folder; `save` and
        `memmap_` give a dict that writes through.

        >>> mapped = TensorDict({"x": [1, 2]}, [2]).memmap("rollout")
        >>> mapped.is_locked, TensorDict.load_memmap("rollout")["x"]
        (True, array([1, 2]))
        """
        options |= {"num_threads": num_threads, "existsok": existsok}
        mapped: Self = folders.save(self, self.copy(), prefix, "memmap", **options)
        return mapped

    def save(self, prefix: StrPath | None = None, copy_existing: bool = False, **options: Any) -> Self:
        """`memmap`, but writes to the result reach the files."""
        mapped: Self = folders.save(self, self.copy(), prefix, "save", **options)
        return mapped

    dumps = save

    def memmap_(self, prefix: StrPath | None = None, copy_existing: bool = False, **options: Any) -> Self:
        """Moves the arrays to a folder and locks the dict. Writes then reach the files and other processes.

        Without a folder, a dict that has one is saved there again, and any other moves to shared memory.

        >>> td = TensorDict({"x": [1, 2]}, [2]).memmap_("rollout")
        >>> td["x"][0] = 7
        >>> TensorDict.load_memmap("rollout")["x"]
        array([7, 2])
        """
        mapped: Self = folders.save(self, self, prefix, "memmap_", **options)
        return mapped

    def memmap_like(self, prefix: StrPath | None = None, copy_existing: bool = False, **options: Any) -> Self:
        """Makes a folder for these keys, dtypes and shapes, and maps it so that writes reach the files.

        The arrays are zeros, but for those that the folder has already, which keep their content.

        >>> rows = TensorDict({"x": np.ones(3)}).expand(1000).memmap_like("rows")
        >>> rows[5] = {"x": np.arange(3.0)}
        >>> TensorDict.load_memmap("rows")["x"][5]
        array([0., 1., 2.])
        """
        mapped: Self = folders.save(self, self.copy(), prefix, "memmap_like", **options)
        return mapped

    def make_memmap(self, key: Any, shape: Any, *, dtype: Any = None, robust_key: bool | None = True) -> Any:
        """Adds an array of zeros to a mapped dict and to its folder, and returns that array.

        >>> td = TensorDict({"x": [1, 2]}, [2]).memmap_("rollout")
        >>> td.make_memmap(("next", "x"), (2, 3)).shape
        (2, 3)
        """
        sizes = shape.tolist() if hasattr(shape, "tolist") else shape
        shape = [operator.index(size) for size in (sizes if np.iterable(sizes) else [sizes])]
        if any(size < 0 for size in shape):
            raise _core.ShapeError(f"make_memmap: a shape has no negative sizes, but got {shape}")
        is_torch = folders.framework_of(self) == "torch"
        default = sys.modules["torch"].get_default_dtype() if is_torch else "float32"
        zero = _core.convert(
            _core.zeros([], default if dtype is None else dtype), "torch" if is_torch else "numpy"
        )
        blank = self._empty((), None, None).set("zero", zero).expand(shape)["zero"]
        return self._add_mapped(key, blank, "make_memmap", is_blank=True)

    def make_memmap_from_tensor(
        self,
        key: Any,
        tensor: Any,
        *,
        copy_data: bool = True,
        existsok: bool = True,
        robust_key: bool | None = True,
    ) -> Any:
        """`make_memmap` with the dtype and shape of `tensor` and, unless `copy_data` is false, its values."""
        if not _core.is_array(tensor):
            raise _core.DTypeError(f"make_memmap_from_tensor: expected an array but got {described(tensor)}")
        return self._add_mapped(key, tensor, "make_memmap_from_tensor", is_blank=not copy_data)

    def _add_mapped(self, key: Any, array: Any, operation: str, *, is_blank: bool) -> Any:
        is_marked = _core.mapped_folder(self) is not None
        if not (is_marked and (self.is_memmap() or "shared" in folders.ways_of(self))):
            raise _core.ShapeError(
                f"{operation}: the dict is not mapped for writing; call it on what memmap_ or load gives"
            )
        if key in self:
            raise _core.ShapeError(f"{operation}: the dict has {key!r} already")
        more = self.empty(recurse=True).filter_non_tensor_data().set(key, array).select(key)
        folder = folders.folder_of(self)
        if folder is None:
            more = more.memmap_like() if is_blank else more.memmap()
        else:
            folders.become(more, folders.write(more, folder, "shared", is_blank=is_blank, adds=True), folder)
        _core.add_mapped(self, more)
        folders.mark(self, folder)
        return (self.lock_() if self.is_locked else self)[key]

    def is_memmap(self) -> bool:
        """Whether its arrays are mapped. One with a folder must also be locked, as `memmap_` leaves it."""
        # An empty path stands for shared memory.
        folder, arrays = _core.mapped_folder(self), folders.arrays_of(self)
        return (bool(arrays) if folder is None else self.is_locked) and all(
            _core.mapped_as(leaf) or (folder == b"" and _core.is_torch_tensor(leaf) and leaf.is_shared())
            for leaf in arrays
        )

    @property
    def saved_path(self) -> Path | None:
        """The folder of a mapped dict, or None if it has none of its own, as a slice has not."""
        if not self.is_memmap():
            raise AttributeError("the dict has no saved_path, since it is not mapped")
        folder = folders.folder_of(self)
        return None if folder is None else Path(folder)

    @classmethod
    def load_memmap(
        cls,
        prefix: StrPath,
        device: Any = None,
        non_blocking: bool = False,
        *,
        mode: str | None = None,
        framework: str | None = None,
        **options: Any,
    ) -> Self:
        """Maps one of tensordict's folders. Nothing is ever unpickled.

        mode: With "r+", writes reach the files. By default and with "r" the mapping is copy-on-write.
        out: A dict that takes the entries, as in `load_memmap_`.
        subpath: The key of a nested dict to return, or its names with slashes between them.

        >>> _ = TensorDict({"x": [1, 2]}, [2]).memmap("rollout")
        >>> TensorDict.load_memmap("rollout")["x"]
        array([1, 2])
        """
        access = folders.access_for(mode, "private_map", "load_memmap")
        return cls._load(expanded(prefix, "load_memmap"), access, device, non_blocking, framework, **options)

    @classmethod
    def load(
        cls,
        prefix: StrPath,
        device: Any = None,
        non_blocking: bool = False,
        *,
        mode: str | None = None,
        framework: str | None = None,
        **options: Any,
    ) -> Self:
        """`load_memmap`, but by default writes reach those files that the process may write to."""
        access = folders.access_for(mode, "shared_if_allowed", "load")
        return cls._load(expanded(prefix, "load"), access, device, non_blocking, framework, **options)

    @classmethod
    def _load(
        cls,
        folder: str,
        access: str,
        device: Any,
        non_blocking: bool,
        framework: str | None,
        *,
        out: Any = None,
        subpath: Any = None,
        robust_key: bool | None = True,
        num_threads: int = 0,
        allow_pickle: bool | None = None,
        **unknown: Any,
    ) -> Self:
        folders.refuse_options("load_memmap", unknown)
        if out is not None and not hasattr(out, "_as_dict"):
            raise _core.DTypeError(f"load_memmap: out must be a TensorDict, not {described(out)}")
        mapped: Self = folders.read(cls, folder, access, framework or folders.framework_of(cls()))
        if subpath is not None:
            names = filter(None, subpath.split("/")) if isinstance(subpath, str) else key_parts(subpath)
            mapped = mapped[tuple(names)]
        if device is not None:
            mapped = mapped.to(device, non_blocking=non_blocking)
        return mapped if out is None else _take(out, mapped)

    def load_memmap_(
        self,
        prefix: StrPath,
        robust_key: bool | None = True,
        *,
        allow_pickle: bool | None = None,
        mode: str | None = None,
    ) -> Self:
        """Replaces the entries with those that `load` maps from a folder."""
        device = None if str(self.device) == "cpu" else self.device
        return self.load(prefix, device, mode=mode, framework=folders.framework_of(self), out=self)

    load_ = load_memmap_

    @classmethod
    def from_consolidated(cls, filename: StrPath) -> Self:
        """Maps, copy-on-write, a file that `consolidate` wrote here or in tensordict.

        >>> _ = TensorDict({"x": [1, 2]}, [2]).consolidate("rollout.bin")
        >>> TensorDict.from_consolidated("rollout.bin")["x"]
        array([1, 2])
        """
        path, framework = expanded(filename, "from_consolidated"), folders.framework_of(cls())
        mapped: Self = encoding.decode(_core.load_consolidated(path, cls, framework), path, framework)
        return mapped

    def memmap_refresh_(self, *, allow_pickle: bool | None = None) -> Self:
        """Maps its folder again, to see what other processes have added to it or saved there."""
        folder = folders.folder_of(self)
        if folder is None or not all(map(_core.mapped_as, folders.arrays_of(self))):
            raise _core.ShapeError("memmap_refresh_: the dict is not mapped from a folder")
        ways = folders.ways_of(self)
        return self.load_memmap_(folder, mode="r" if ways and "shared" not in ways else None)


def _take(out: Any, mapped: Any) -> Any:
    tree = out._as_dict(out)
    if tree.is_locked and not tree.is_memmap():
        raise _core.LockedError("load_memmap_: the dict is locked; unlock it first")
    if tuple(mapped.batch_size[: tree.batch_dims]) == tuple(tree.batch_size):
        mapped.batch_size = tree.batch_size
    if (folder := folders.folder_of(mapped)) is None:
        tree._become(mapped)
    else:
        folders.become(tree, mapped, folder)
    return out
