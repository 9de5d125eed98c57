"""The methods about the arrays' device and dtype."""

from __future__ import annotations

import builtins
import functools
from collections.abc import Callable
from typing import Any, Self

from batchtree import _core
from batchtree._base.devices import device_name, finish_torch_stream, is_native
from batchtree._base.wrong_calls import described
from batchtree._dict.family import Family, on_any, on_torch


@functools.cache
def _own_dtype(dtype: Any) -> _core.dtype | None:
    try:
        return _core.to_dtype(dtype)
    except _core.DTypeError:
        return None


def _as_dtype(array: Any, dtype: Any) -> Any:
    """Casts to a dtype that only the array's own framework may know."""
    try:
        return array.to(dtype) if _core.is_torch_tensor(array) else array.astype(dtype)
    except TypeError as error:
        raise _core.DTypeError(f"expected a dtype or its name but got {described(dtype)}") from error


def _is_dtype(value: Any) -> bool:
    if isinstance(value, str):
        return _own_dtype(value) is not None
    return not isinstance(value, int) and type(value).__name__ != "device"


def _restored(block: Family, source: Family) -> Any:
    """Gives `block` the dtypes and devices that `source` has for the same keys."""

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


def _cast_to(name: str) -> Callable[[Placing], Any]:
    def cast(self: Placing) -> Any:
        return self.to(name)

    cast.__doc__ = f"Every array as {name}."
    return cast


class Placing(Family):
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
        """Moves the dict to a device, a dtype, or those of an array or of the dict `other`.

        A `with` block over the result converts back.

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

    @property
    def dtype(self) -> Any:
        """The dtype of every array, or None if they differ."""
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

    def is_floating_point(self) -> builtins.bool:
        """Whether every array holds floats."""
        return all("float" in str(leaf.dtype) for leaf in self.values(True, True))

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
