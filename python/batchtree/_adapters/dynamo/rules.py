"""Which of the package's functions are run while tracing, which are traced, and which break the graph."""

from __future__ import annotations

import inspect
from typing import Any

from batchtree import _core
from batchtree._base.libraries import is_ours
from batchtree._dict import TensorDict
from batchtree._dict.collectives import Collectives
from batchtree._dict.storage import Storage

# These methods touch files, processes, modules or memory, or tell of those.
BEYOND_TENSORS = frozenset(
    name for family in (Collectives, Storage) for name in vars(family) if not name.startswith("__")
) | frozenset(
    """
    __deepcopy__ __reduce__ __repr__ backward bytes consolidate data_ptr from_consolidated from_module
    from_modules is_consolidated is_shared param_count pin_memory pin_memory_ record_stream share_memory_
    to_module torch.grad
    """.split()  # noqa: SIM905
)

# A `with` block over the result of one of these writes back.
INVERTIBLE = frozenset(
    """
    atleast_1d atleast_2d atleast_3d bfloat16 bool complex128 complex64 cpu cuda double flatten flatten_keys
    flip fliplr flipud float float16 float32 float64 half int int16 int32 int64 int8 moveaxis movedim permute
    reshape roll rot90 squeeze swapaxes swapdims to transpose type uint16 uint32 uint64 uint8 unflatten
    unflatten_keys unsqueeze view
    """.split()  # noqa: SIM905
)

# A missing key or row in one of these is no accident of tracing, so the traced function may catch it.
LOOKUPS = frozenset(("__getitem__", "__delitem__", "pop", "_entry"))

# These call functions that no mode of torch's sees, so they are traced.
CALLS_FUNCTORCH = ("_add_batch_dim", "_maybe_remove_batch_dim")

# These methods do the same whatever the sizes are, so one graph may serve many sizes.
_ANY_SIZES = frozenset(
    """
    __contains__ __delitem__ __get__ __init__ __set__ _get_str _get_tuple _get_tuple_maybe_non_tensor
    _has_names _set_str _set_tuple apply batch_dims clone copy del_ detach device dim exclude flatten_keys get
    is_empty is_locked is_tensor_collection is_tensorclass items keys named_apply names ndim ndimension pop
    rename_key_ requires_grad select set set_tag to to_dict unflatten_keys update values
    """.split()  # noqa: SIM905
)
_ARITHMETIC = frozenset(
    form.format(name)
    for name in (*_core.pointwise_functions(), "truediv")
    for form in ("{}", "{}_", "__{}__", "__r{}__", "__i{}__")
)


def ignores_sizes(name: str, args: list[Any], keywords: dict[str, Any]) -> bool:
    if name in ("__getitem__", "__setitem__"):
        key = args[1]
        return isinstance(key[0] if type(key) is tuple and key else key, str)
    if name in _ARITHMETIC:
        # A tensor is broadcast over the batch size, as is a dict with another.
        operands = [each for each in (*args, *keywords.values()) if not isinstance(each, int | float)]
        return all(is_our_object(each) and each.shape == operands[0].shape for each in operands)
    return name in _ANY_SIZES and (
        name == "__init__" or not {"batch_size", "update_batch_size"} & set(keywords)
    )


def is_constant(value: Any) -> bool:
    """Whether a value can be part of a graph: it cannot change, and guards can compare it."""
    if type(value) is tuple:
        return all(map(is_constant, value))
    return type(value) in (bool, int, float, str, type(None))


def is_our_class(cls: type) -> bool:
    """Whether the class is a dict, a tensorclass or a `TensorDataclass`."""
    return issubclass(cls, _core.TensorDict) or hasattr(cls, "_as_tagged_dict")


def is_our_object(value: Any) -> bool:
    return is_our_class(type(value))


def is_our_descriptor(value: Any) -> bool:
    return is_ours(type(value)) and hasattr(value, "__set__")


def is_plain_subclass(cls: type) -> bool:
    """Whether no method of a user's could be called by one of ours, and so be run rather than traced."""
    return not any(
        hasattr(TensorDict, name) and (callable(member) or inspect.isdatadescriptor(member))
        for base in cls.__mro__[:-1]
        if not is_ours(base) and base.__module__ != "nanobind"
        for name, member in vars(base).items()
        if name not in ("__dict__", "__weakref__")
    )


_RUN = (
    "_arrays.non_tensor",
    "_dict",
    "_trees",
    "_classes",
    "torch._dicts",
    "_adapters.tensordict",
    "_base.records",
)


def _is_for_our_objects(function: Any) -> bool:
    name: str = function.__code__.co_qualname
    return name.startswith(("_Protocol", "VmapProtocol", "through_mirror", "_of_the_fields"))


def treatment(function: Any) -> str | None:
    """Gives "run", "trace" and "break" for a Python function of the package, and None for any other."""
    package, _, module = function.__globals__.get("__name__", "").partition(".")
    if package != "batchtree":
        return None
    name = function.__code__.co_name
    # These call users' code, or the methods that users replace.
    if module == "_classes.dataclass" and name not in ("layout_of", "__post_init__"):
        return "trace"
    if module.startswith("_classes.") and (name in ("__init__", "__setattr__") or name.startswith("from_")):
        return "trace"
    if module == "_trees.pytrees" and name not in ("_flatten_dict", "_unflatten_dict"):
        return "trace"
    # The adapter's other functions stand in for tensordict's own, whatever they are given.
    is_adapter = module.startswith("_adapters.tensordict")
    if is_adapter and (name in CALLS_FUNCTORCH or not _is_for_our_objects(function)):
        return "trace"
    if module.startswith(("_dict.storage", "_dict.folders", "_dict.collectives")) or name == "decorate":
        return "break"
    return "run" if module.startswith(_RUN) else "break"
