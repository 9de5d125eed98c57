"""The functions of tensordict's package that take or make dicts and keys."""

from __future__ import annotations

from collections.abc import Callable, Mapping, Sequence
from typing import TYPE_CHECKING, Any, TypeAlias

from batchtree import _core
from batchtree._base import records
from batchtree._base.wrong_calls import described
from batchtree._dict import TensorDict
from batchtree._dict.keys import is_key, normal_key

if TYPE_CHECKING:
    NestedKey: TypeAlias = str | tuple["NestedKey", ...]
else:

    class _KeyType(type):
        def __instancecheck__(cls, value: object) -> bool:
            return is_key(value)

    class NestedKey(metaclass=_KeyType):
        """The type of a key, for annotations and `isinstance`: a string, or a tuple of keys.

        >>> isinstance(("next", ("obs",)), NestedKey), isinstance(("next", 0), NestedKey)
        (True, False)
        """


def unravel_key(key: Any) -> Any:
    """A key as a string, or as a flat tuple of several. A tuple that is no key gives `()`.

    >>> unravel_key(("next", ("obs",))), unravel_key(("obs",))
    (('next', 'obs'), 'obs')
    """
    if not isinstance(key, str | tuple):
        raise _core.DTypeError(f"unravel_key: expected a string or a tuple but got {described(key)}")
    return normal_key(key) if is_key(key) else ()


def unravel_key_list(keys: Sequence[Any]) -> list[Any]:
    """`unravel_key` of each, all of which must be keys.

    >>> unravel_key_list([("obs",), ("next", ("obs",))])
    ['obs', ('next', 'obs')]
    """
    if not isinstance(keys, list | tuple) or not all(map(is_key, keys)):
        raise _core.DTypeError(f"unravel_key_list: expected a list of keys but got {keys!r}")
    return [normal_key(key) for key in keys]


def dict_of(value: Any, operation: str) -> TensorDict:
    """Gives a dict, a tensorclass or another library's dict as one of ours."""
    tree = records.either_as_dict(value)
    if tree is None and (tree := records.from_foreign(value)) is None:
        raise _core.DTypeError(f"{operation}: expected a TensorDict but got {described(value)}")
    return tree  # type: ignore[no-any-return]


def merge_tensordicts(
    *tensordicts: Any, callback_exist: Callable[..., Any] | Mapping[Any, Callable[..., Any]] | None = None
) -> Any:
    """A dict of all their entries, shared. Of several under one key it has the first.

    For an array that all of them have, `callback_exist` makes the entry from those. It may be a mapping
    from keys to such functions.

    >>> merge_tensordicts(TensorDict(a=1), TensorDict(a=2, b=3)).to_dict(convert_tensors=True)
    {'a': 1, 'b': 3}
    """
    if len(tensordicts) < 2:
        raise _core.ShapeError(f"merge_tensordicts: expected at least 2 dicts but got {len(tensordicts)}")
    trees = [dict_of(each, "merge_tensordicts") for each in tensordicts]
    result = trees[0].copy()
    for key in result.keys(True, True):
        merge = callback_exist.get(key) if isinstance(callback_exist, Mapping) else callback_exist
        if merge is not None and all(key in tree for tree in trees):
            result.set(key, merge(*(tree.get(key) for tree in trees)))
    for tree in trees[1:]:
        result.update({key: value for key, value in tree._leaf_items() if key not in result})
    return records.present(result)


def make_dict(
    dict_type: type[TensorDict], source: Any, entries: dict[str, Any], batch_size: Any, device: Any, auto: Any
) -> Any:
    if not (source is None or isinstance(source, Mapping)):
        raise _core.DTypeError(f"make_tensordict: expected a mapping but got {described(source)}")
    given = entries | dict(() if source is None else source.items())
    is_inferred = bool(auto) and batch_size is None
    return dict_type.from_any(given, auto_batch_size=is_inferred, batch_size=batch_size, device=device)


def make_tensordict(
    input_dict: Any = None,
    batch_size: Any = None,
    device: Any = None,
    auto_batch_size: bool | None = None,
    **kwargs: Any,
) -> Any:
    """`TensorDict.from_any` of a mapping and of the entries that are given as keywords.

    >>> make_tensordict(x=np.ones((4, 3)), y=np.ones(4), auto_batch_size=True).batch_size
    (4,)
    """
    return make_dict(TensorDict, input_dict, kwargs, batch_size, device, auto_batch_size)


def from_module(
    module: Any,
    as_module: bool = False,
    lock: bool = True,
    use_state_dict: bool = False,
    filter_empty: bool = True,
) -> Any:
    """`TensorDict.from_module`, but the result is locked by default.

    >>> import torch
    >>> from_module(torch.nn.Linear(3, 2)).is_locked
    True
    """
    return TensorDict.from_module(module, as_module, lock, use_state_dict, filter_empty)
