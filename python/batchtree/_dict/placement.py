"""The methods about where the arrays are, and their dtype."""

from __future__ import annotations

import builtins
import functools
import math
from collections.abc import Callable
from typing import Any, Literal, Self

import numpy as np

from batchtree import _core
from batchtree._base import records
from batchtree._base.devices import device_name, finish_torch_stream, is_native
from batchtree._base.paths import StrPath, expanded
from batchtree._base.wrong_calls import described
from batchtree._dict import encoding, folders
from batchtree._dict.entries import UNSET
from batchtree._dict.family import Family, on_any, on_torch


@functools.cache
def _own_dtype(dtype: Any) -> _core.dtype | None:
    try:
        return _core.to_dtype(dtype)
    except _core.DTypeError:
        return None


def _as_dtype(array: Any, dtype: Any) -> Any:
    """For a dtype that only the array's own framework may know."""
    try:
        return array.to(dtype) if _core.is_torch_tensor(array) else array.astype(dtype)
    except TypeError as error:
        raise _core.DTypeError(f"expected a dtype or its name but got {described(dtype)}") from error


def _is_dtype(value: Any) -> bool:
    if isinstance(value, str):
        return _own_dtype(value) is not None
    return not isinstance(value, int) and type(value).__name__ != "device"


def _restored(block: Family, source: Family) -> Any:
    """`block` with the dtypes and devices that `source` has for the same keys."""

    def restore(now: Any, before: Any) -> Any:
        if before is None:
            return now
        if _core.is_torch_tensor(before):
            return now.to(before)
        if isinstance(before, _core.Tensor):
            return now.to(before.device).to(before.dtype)
        # On a GPU a NumPy array is a Tensor.
        return (now.numpy() if isinstance(now, _core.Tensor) else now).astype(before.dtype)

    return block.apply(restore, source, default=None, device=None, filter_empty=False)


def _cast_to(name: str) -> Callable[[Placement], Any]:
    def cast(self: Placement) -> Any:
        return self.to(name)

    cast.__doc__ = f"Every array as {name}."
    return cast


class Placement(Family):
    def to(
        self,
        *args: Any,
        device: Any = None,
        dtype: Any = None,
        non_blocking: builtins.bool | None = None,
        memory_format: Any = None,
        batch_size: Any = None,
        other: Any = None,
        inplace: builtins.bool = False,
    ) -> Self:
        """To a device, a dtype, or those of an array or of the dict `other`. A `with` block converts back.

        >>> TensorDict({"x": [1, 2]}, [2]).to("cpu", "float32")["x"]
        array([1., 2.], dtype=float32)
        """
        for arg in args:
            if type(arg).__name__ == "dtype":
                dtype = arg
            elif isinstance(arg, builtins.bool):
                non_blocking = arg
            elif _core.is_array(arg):
                device, dtype = arg.device if _core.is_torch_tensor(arg) else None, arg.dtype
            elif arg is not None and _is_dtype(arg):
                dtype = arg
            elif arg is not None:
                device = arg
        if other is not None:
            if not hasattr(other, "batch_size"):
                raise _core.DTypeError(f"to: expected a dict for other but got {described(other)}")
            if device is not None and device_name(device) != str(other.device):
                raise _core.ArgumentError(f"to: device is {device} but other is on {other.device}")
            device, dtype = other.device, other.dtype
        result = self
        if dtype is not None:
            own = _own_dtype(dtype)
            result = result._cast(own) if own is not None else result._map(lambda x: _as_dtype(x, dtype))
        if device is not None and (name := device_name(device)) != str(self.device):
            if is_native(name):
                result = _core.ship(result, name)
            if non_blocking:
                result = result._map(on_torch("to", device, non_blocking=True))
            result = result._move(device)
            if not non_blocking and is_native(name) and result._torch_leaves():
                # After a blocking move, torch lets any stream use a tensor.
                finish_torch_stream(name)
        if memory_format is not None:
            result = result._map(on_torch("to", memory_format=memory_format))
        if batch_size is not None:
            result = result.copy()
            result.batch_size = batch_size
        return self._become(result) if inplace else self._with_inverse(result, _restored)

    def cpu(self, **options: Any) -> Self:
        """The same as `to("cpu")`."""
        return self.to("cpu", **options)

    def cuda(self, device: Any = None, **options: Any) -> Self:
        """`to` a GPU, by default the current one."""
        return self.to("cuda" if device is None else device, **options)

    def type(self, dst_type: Any) -> Self:
        """The same as `to(dtype=dst_type)`."""
        return self.to(dtype=dst_type)

    def numpy(self) -> dict[str, Any]:
        """Nested `dict`s of NumPy arrays."""
        return self.to_dict(convert_tensors="numpy")

    def to_tensordict(self, *, retain_none: builtins.bool | None = None) -> Self:
        """A copy that is a plain dict. `batchtree.to_tensordict` gives one of the tensordict package."""
        result = self.clone()
        _core.set_tag(result, None)
        return result

    def _each_is(self, test: Callable[[Any], Any]) -> builtins.bool:
        leaves = self.values(True, True)
        return len(leaves) > 0 and all(map(test, leaves))

    @property
    def dtype(self) -> Any:
        """That of every array, or None if they differ."""
        dtypes = [leaf.dtype for leaf in self.values(True, True)]
        return dtypes[0] if dtypes and all(dtype == dtypes[0] for dtype in dtypes) else None

    @property
    def is_cpu(self) -> builtins.bool:
        """Whether the dict's `device` is the CPU."""
        return str(self.device) == "cpu"

    @property
    def is_cuda(self) -> builtins.bool:
        """Whether the dict's `device` is a GPU."""
        return str(self.device).startswith("cuda")

    @property
    def is_meta(self) -> builtins.bool:
        """Whether the dict's `device` is torch's meta device."""
        return str(self.device) == "meta"

    def bytes(self, *, count_duplicates: builtins.bool = True) -> builtins.int:
        """The size of all the arrays. Without `count_duplicates`, one under several keys counts once."""
        return sum(leaf.nbytes for leaf in self._arrays(count_duplicates))

    def contiguous(self, *, canonical: builtins.bool = False, inplace: builtins.bool = False) -> Self:
        """The arrays in row-major order. Only those that are not so already are copied.

        With `canonical`, the dimensions of size 1 have row-major strides too.
        """
        result = super().contiguous()
        if canonical:
            result = result._map(lambda x: x.reshape(-1).reshape(x.shape))
        return self._become(result) if inplace else result

    def param_count(self, *, count_duplicates: builtins.bool = True) -> builtins.int:
        """The number of elements in all the arrays, with `count_duplicates` as in `bytes`."""
        arrays = self._arrays(count_duplicates)
        return sum(each.numel() if _core.is_torch_tensor(each) else math.prod(each.shape) for each in arrays)

    def _arrays(self, with_duplicates: builtins.bool) -> list[Any]:
        leaves = self.values(True, True)
        return leaves if with_duplicates else list({id(leaf): leaf for leaf in leaves}.values())

    def is_contiguous(self) -> builtins.bool:
        """Whether every array is in row-major order."""
        return all(
            a is b for a, b in zip(self.values(True, True), self.contiguous().values(True, True), strict=True)
        )

    def is_floating_point(self) -> builtins.bool:
        """Whether every array holds floats."""
        return all("float" in str(leaf.dtype) for leaf in self.values(True, True))

    def consolidate(
        self,
        filename: StrPath | None = None,
        *,
        num_threads: builtins.int = 0,
        device: Any = None,
        non_blocking: builtins.bool = False,
        inplace: builtins.bool = False,
        use_buffer: builtins.bool = False,
        share_memory: builtins.bool = False,
        pin_memory: builtins.bool = False,
        metadata: builtins.bool = False,
        layout: Literal["fields", "rows"] | None = None,
    ) -> Self:
        """A locked copy whose arrays on the host are in one block of memory.

        They follow each other, or with `layout="rows"` each row's values lie side by side, which makes
        shuffled rows of many narrow arrays faster to read. The arrays are then strided views.

        With `filename` the block is that file, which writes to the result reach and `from_consolidated`
        maps. `metadata` and `use_buffer` have no effect, since a dict always knows its own layout.
        """
        if layout not in (None, "fields", "rows"):
            raise _core.ArgumentError(f'consolidate: layout must be "fields" or "rows", not {layout!r}')
        if filename is not None:
            if layout == "rows" or pin_memory or (device is not None and device_name(device) != "cpu"):
                raise _core.ArgumentError("consolidate: a file cannot be by rows, pinned or on a device")
            return self._consolidated_in(expanded(filename, "consolidate"), inplace)
        if self.is_consolidated() and device is None and not (share_memory or pin_memory or layout):
            return self
        moved = self if device is None else self.to(device, non_blocking=non_blocking)
        result = moved._consolidate(by_rows=layout == "rows")
        if pin_memory:
            result = result.pin_memory().lock_()
        if share_memory:
            result.share_memory_()
        if inplace:
            self._become(result.unlock_()).is_locked = True
        return self if inplace else result

    def _consolidated_in(self, path: str, inplace: builtins.bool) -> Self:
        document = _core.save_consolidated(*encoding.encode(self), path, folders.framework_of(self))
        mapped = self.copy()
        _core.take_mapped(mapped, encoding.decode(document, path, None))
        # The file does not keep the order of the keys.
        result = self.copy().clear_device_().update(dict(mapped.items(True, True)))._move("cpu")
        if inplace:
            result = self.unlock_()._become(result)
        result.is_locked = True
        result._mark_consolidated()
        return result

    def share_memory_(self) -> Self:
        """Moves the torch tensors to shared memory, and locks the dict."""
        for key, leaf in self.items(True, True):
            if not _core.is_torch_tensor(leaf):
                raise _core.DTypeError(f"share_memory_: {key!r} is not a torch tensor; use framework='torch'")
            if _core.mapped_as(leaf) == "shared":
                raise _core.ShapeError(
                    f"share_memory_: {key!r} is shared through its file, and would leave it"
                )
        for leaf in self.values(True, True):
            leaf.share_memory_()
        self.is_locked = True
        return self

    def is_shared(self) -> builtins.bool:
        """Whether it is locked and its tensors are in shared memory."""
        return self.is_locked and self._each_is(lambda x: _core.is_torch_tensor(x) and x.is_shared())

    def pin_memory(self, num_threads: builtins.int | None = None, inplace: builtins.bool = False) -> Self:
        """The arrays in page-locked memory. Those that are not torch's need the CUDA backend and a GPU."""
        # torch keeps a pinned buffer until its copies are done only if it allocated that buffer.
        result = self._map(on_torch("pin_memory"))
        if not self._each_is(_core.is_torch_tensor) and "cuda" in _core.available_backends():
            result = _core.pin(result, device_name("cuda"))
        return self._become(result) if inplace else result

    def pin_memory_(self, num_threads: builtins.int = 0) -> Self:
        """`pin_memory`, in place."""
        return self.pin_memory(inplace=True)

    def new_zeros(self, *size: Any, dtype: Any = None, device: Any = UNSET, **options: Any) -> Self:
        """Zeros with the same keys and feature dimensions, under another batch size.

        The options are `requires_grad`, `pin_memory` and `empty_lazy`, which has no effect.
        """
        blank = self._zeros(size[0] if len(size) == 1 else size)
        blank = blank.to(None if device is UNSET else device, dtype)
        blank = blank.clear_device_() if device is None else blank
        return blank._made(**options) if options else blank

    def _made(
        self,
        requires_grad: builtins.bool = False,
        pin_memory: Any = None,
        empty_lazy: Any = None,
        **more: Any,
    ) -> Self:
        if str(more.get("layout")) == "torch.strided":
            del more["layout"]
        folders.refuse_options("new_zeros", more)
        result = self.pin_memory() if pin_memory else self
        for leaf in result._torch_leaves() if requires_grad else ():
            leaf.requires_grad_()
        return result

    def new_full(
        self, size: Any, fill_value: Any, *, dtype: Any = None, device: Any = UNSET, **options: Any
    ) -> Self:
        """`new_zeros`, filled with `fill_value`."""
        result = self.new_zeros(size, dtype=dtype, device=device)
        result[...] = fill_value
        return result._made(**options) if options else result

    def new_ones(self, *size: Any, dtype: Any = None, device: Any = UNSET, **options: Any) -> Self:
        """`new_zeros`, filled with ones."""
        return self.new_full(size[0] if len(size) == 1 else size, 1, dtype=dtype, device=device, **options)

    new_empty = new_zeros

    def new_tensor(
        self,
        data: Any,
        *,
        dtype: Any = None,
        device: Any = UNSET,
        requires_grad: builtins.bool = False,
        pin_memory: builtins.bool | None = None,
    ) -> Self:
        """A copy of `data` under each key, in that array's dtype. Of a dict, each takes its own entry."""
        tree = records.either_as_dict(data)
        if tree is None and not _core.is_array(data):
            data = _core.as_array(data, False)

        def copied(like: Any, given: Any = data) -> Any:
            return on_any(
                lambda x: _core.convert(given, "torch").detach().to(x.dtype, copy=True),  # type: ignore[attr-defined]
                lambda xp, x: xp.array(np.asarray(given), x.dtype),
            )(like)

        source = self if dtype is None else self.to(dtype=dtype)
        others = () if tree is None else (tree,)
        result: Self = source.apply(copied, *others, batch_size=data.shape, device=None, filter_empty=False)
        if device is UNSET:
            device = data.device if tree is not None or _core.is_torch_tensor(data) else "cpu"
        return result.to(device=device)._made(requires_grad, pin_memory)

    def data_ptr(self, *, storage: builtins.bool = False) -> Self:
        """A dict of the address of each array's first element, or with `storage` of its torch storage."""

        def address(key: Any, x: Any) -> Any:
            if _core.is_torch_tensor(x):
                return (x.untyped_storage() if storage else x).data_ptr()
            if storage:
                raise _core.DTypeError(f"data_ptr: {key!r} is not a torch tensor, so it has no storage")
            return np.asarray(x).ctypes.data

        result = self._empty((), "cpu", None)
        _core.set_tag(result, None)
        for key, x in self.items(True, True):
            result[key] = _core.as_array(address(key, x), _core.is_torch_tensor(x))
        return result

    def auto_device_(self) -> Self:
        """Gives the dict the device that all its arrays are on, or none if they differ."""
        places = (getattr(x, "device", "cpu") for x in self.values(True, True))
        # JAX numbers the CPU too.
        devices = {"cpu" if getattr(place, "platform", None) == "cpu" else str(place) for place in places}
        self.clear_device_()
        if len(devices) == 1:
            is_locked, self.is_locked = self.is_locked, False
            self._become(self._move(devices.pop())).is_locked = is_locked
        return self

    def record_stream(self, stream: Any) -> Self:
        """Tells torch that this stream uses each of the tensors."""
        for leaf in self._torch_leaves():
            leaf.record_stream(stream)
        return self

    def as_tensor(self) -> Self:
        """A shallow copy, locked if this is. Mapped arrays are plain ones already."""
        result = self.copy()
        result.is_locked = self.is_locked
        return result

    def clear_refs_for_compile_(self) -> Self:
        """Does nothing, since a dict holds no references that would make `torch.compile` recompile."""
        return self

    def isreal(self) -> Self:
        """Whether each value has no imaginary part."""
        result = self._map(on_any(lambda x: x.isreal(), lambda xp, x: xp.isreal(x)))
        result.is_locked = self.is_locked
        return result

    def complex32(self) -> Self:
        """Every array as complex32, which only torch has."""
        import torch

        return self.to(torch.complex32)

    def zero_(self) -> Self:
        """Writes zeros to every array."""
        self[...] = 0
        return self

    def fill_(self, key: Any, value: Any) -> Self:
        """Writes a number to all of one entry."""
        return self.set_at_(key, value, ...)

    half, float, double = _cast_to("float16"), _cast_to("float32"), _cast_to("float64")
    bool, int, bfloat16 = _cast_to("boolean"), _cast_to("int32"), _cast_to("bfloat16")
    float16, float32, float64 = half, float, double
    int8, int16, int32, int64 = _cast_to("int8"), _cast_to("int16"), int, _cast_to("int64")
    uint8, uint16, uint32, uint64 = (
        _cast_to("uint8"),
        _cast_to("uint16"),
        _cast_to("uint32"),
        _cast_to("uint64"),
    )
    complex64, complex128 = _cast_to("complex64"), _cast_to("complex128")
