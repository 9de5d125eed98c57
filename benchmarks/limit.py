"""The loops of limit.cpp and jpeg_limit.cpp, compiled for this processor and run in this process."""

from __future__ import annotations

import ctypes
import functools
import os
import subprocess
import tempfile
import time
import weakref
from collections.abc import Callable, Sequence
from pathlib import Path

import torch


def _compiled(name: str, *libraries: str) -> ctypes.CDLL:
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder, "limit.so")
        flags = ["-std=c++20", "-O3", "-march=native", "-pthread", "-shared", "-fPIC"]
        source = Path(__file__).with_name(name)
        subprocess.run([os.environ.get("CXX", "c++"), *flags, source, *libraries, "-o", path], check=True)
        return ctypes.CDLL(str(path))


@functools.cache
def _library() -> ctypes.CDLL:
    library = _compiled("limit.cpp")
    library.limit_open.argtypes = [ctypes.c_char_p, ctypes.c_size_t, ctypes.c_int, ctypes.c_void_p]
    library.limit_open.restype = ctypes.c_void_p
    library.limit_epoch.argtypes = library.limit_close.argtypes = [ctypes.c_void_p]
    library.limit_epoch.restype = ctypes.c_double
    return library


class _Array(ctypes.Structure):
    _fields_ = (("data", ctypes.c_void_p), ("row_stride", ctypes.c_size_t))


def _arrays_of(workload: str, fields: Sequence[torch.Tensor]) -> ctypes.Array[_Array]:
    if workload == "replay-rows":
        # The limit copies each row whole, from the field that lies first in it.
        fields = [min(fields, key=torch.Tensor.data_ptr)]
    arrays = [_Array(field.data_ptr(), field.stride(0) * field.element_size()) for field in fields]
    return (_Array * len(arrays))(*arrays)


def limit_for(workload: str, rows: int, fields: Sequence[torch.Tensor] = ()) -> Callable[[], float] | None:
    """What runs an epoch on every core and returns its rows a second, if the workload has a loop.

    It reads `fields`, which the caller keeps, or without them data of its own on huge pages.
    """
    library = _library()
    arrays = _arrays_of(workload, fields) if fields else None
    handle = library.limit_open(workload.encode(), rows, len(os.sched_getaffinity(0)), arrays)
    if handle is None:
        return None

    def rate() -> float:
        return rows / float(library.limit_epoch(handle))

    weakref.finalize(rate, library.limit_close, handle)
    return rate


class _Region(ctypes.Structure):
    _fields_ = (
        ("file", ctypes.c_char_p),
        ("size", ctypes.c_size_t),
        *((side, ctypes.c_uint) for side in ("left", "top", "right", "bottom")),
    )


def jpeg_limit_for(files: list[bytes], draw_box: Callable[[], tuple[int, ...]]) -> Callable[[], float]:
    """What decodes a box of each file on every core, and returns its files a second."""
    library = _compiled("jpeg_limit.cpp", "-ljpeg")

    def rate() -> float:
        regions = (_Region * len(files))(*(_Region(file, len(file), *draw_box()) for file in files))
        began = time.perf_counter()
        library.decode_regions(regions, len(files), len(os.sched_getaffinity(0)))
        return len(files) / (time.perf_counter() - began)

    return rate
