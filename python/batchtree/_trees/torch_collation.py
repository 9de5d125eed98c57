"""The rules by which the native walk collates as torch's `default_collate` does."""

from __future__ import annotations

import copy
import functools
import importlib
from collections.abc import Mapping, MutableMapping, MutableSequence, Sequence
from typing import Any

import numpy as np

from batchtree._core import CollationRoute as Route
from batchtree._trees.fields import Path

# torch copies larger rows as fast, on its threads and without the GIL.
_LARGEST_ROW_BYTES = 1 << 16


class _TorchRules:
    def __init__(self) -> None:
        torch = self._torch = importlib.import_module("torch")
        module = self._module = importlib.import_module("torch.utils.data._utils.collate")
        self._worker_info = importlib.import_module("torch.utils.data").get_worker_info
        self._numbers = {bool: torch.bool, int: torch.int64, float: torch.float64}
        self._dtypes = {code: torch.from_numpy(np.empty(0, code)).dtype for code in "?bhilBHILefdFD"}
        # torch has these functions for each type, unless the user has registered another.
        self._usual: dict[type, Any] = {
            **{np.dtype(code).type: module.collate_numpy_scalar_fn for code in "?bhilBefd"},
            **dict.fromkeys((np.ndarray, np.memmap), module.collate_numpy_array_fn),
            **dict.fromkeys((bool, int), module.collate_int_fn),
            float: module.collate_float_fn,
            torch.Tensor: module.collate_tensor_fn,
        }

    def route(self, first: Any) -> Route:
        functions = self._module.default_collate_fn_map
        function = functions.get(type(first))
        if function is None:
            for kind in functions:
                if isinstance(first, kind):
                    function = functions[kind]
                    break
            else:
                if isinstance(first, Mapping):
                    return Route.mapping
                return Route.sequence if isinstance(first, Sequence) else Route.other
        # Arrays go on to the function for tensors.
        tensor = self._torch.Tensor
        if isinstance(first, np.ndarray) and functions.get(tensor) is not self._usual[tensor]:
            return Route.other
        return Route.values if function is self._usual.get(type(first)) else Route.other

    def empty(self, first: Any, count: int) -> Any:
        torch = self._torch
        if torch._C._is_torch_function_mode_enabled() or torch._C._are_functorch_transforms_active():
            return None
        if type(first) in self._numbers:
            return torch.empty(count, dtype=self._numbers[type(first)])
        if isinstance(first, np.generic):
            return torch.empty(count, dtype=self._dtypes[first.dtype.char])
        dtype = first.dtype
        if isinstance(first, np.ndarray):
            dtype = self._dtypes.get(dtype.char) if dtype.isnative else None
        if dtype is None or not 0 < first.nbytes <= _LARGEST_ROW_BYTES:
            return None
        if self._worker_info() is None:
            return torch.empty(count, *first.shape, dtype=dtype)
        # The batch is about to be sent to the main process.
        shared = torch.UntypedStorage._new_shared(count * first.nbytes)
        return torch.empty(0, dtype=dtype, device="cpu").set_(shared, 0, (count, *first.shape))

    def rebuilt(self, first: Any, fields: Any) -> Any:
        kind: Any = type(first)
        if isinstance(first, tuple) and isinstance(fields, list):
            return kind(*fields) if hasattr(first, "_fields") else fields
        try:
            if not isinstance(first, MutableMapping | MutableSequence):
                return kind(fields)
            batch: Any = copy.copy(first)
            if isinstance(fields, dict):
                batch.update(fields)
            else:
                for position, field in enumerate(fields):
                    batch[position] = field
        except TypeError:
            return fields
        return batch

    def collate(self, samples: Any, _path: Path) -> Any:
        return self._module.default_collate(samples)


rules = functools.cache(_TorchRules)
