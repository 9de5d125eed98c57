"""The methods that call a function on each leaf."""

from __future__ import annotations

import dataclasses
from collections.abc import Callable
from typing import Any, Self

from batchtree import _core
from batchtree._arrays.guests import NonTensor
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData
from batchtree._base import records
from batchtree._dict.entries import UNSET, Entries
from batchtree._dict.family import Family
from batchtree._dict.keys import normal_key


@dataclasses.dataclass
class _Application:
    # The function takes the leaf's path first.
    function: Callable[..., Any]
    batch_size: Any = None
    device: Any = UNSET
    default: Any = UNSET
    filter_empty: bool | None = None
    call_on_nested: bool = False
    is_leaf: Callable[[type], bool] | None = None

    def __call__(self, tree: Entries, others: list[Any], path: tuple[str, ...]) -> Any:
        names = UNSET if self.batch_size is None else None
        result = tree.empty(batch_size=self.batch_size, device=self.device, names=names)
        has_any = False
        for key, value in tree._raw_items():
            value = self._entry((*path, key), value, others)
            if value is None:
                continue
            has_any = True
            try:
                result[key] = value
            except _core.Error as error:
                _core.add_context(error, f"apply: in {normal_key(path)!r}: " if path else "apply: ")
                raise
        is_dropped = not tree.is_empty() if self.filter_empty is None else self.filter_empty
        return None if is_dropped and not has_any else result

    def _entry(self, path: tuple[str, ...], value: Any, others: list[Any]) -> Any:
        key = path[-1]
        if isinstance(value, Entries | NonTensorBase) and not (
            self.call_on_nested or (self.is_leaf and self.is_leaf(type(value)))
        ):
            if isinstance(value, NonTensorBase):
                return (
                    NonTensor.carried(value)
                    if self.batch_size is None or isinstance(value, NonTensorData)
                    else None
                )
            below = [
                other._entry(key) if self.default is UNSET else other.get(key, value.select())
                for other in others
            ]
            return self(value, [records.either_as_dict(other) for other in below], path)
        if others:
            return self.function(
                path,
                value,
                *[o._entry(key) if self.default is UNSET else o.get(key, self.default) for o in others],
            )
        return self.function(path, value)


class Applying(Family):
    def apply(self, fn: Callable[..., Any], *others: Any, **options: Any) -> Any:
        """A dict of `fn(leaf, *leaves of others)`, without the entries for which that is None.

        The options are `batch_size`, `device` and `names` for the result, `inplace`, `out`, `default` for
        what one of `others` lacks, `filter_empty`, `propagate_lock`, `call_on_nested` and `is_leaf`.
        With `named` it is `named_apply`.

        >>> td = TensorDict({"x": [1, 2]}, [2])
        >>> td.apply(lambda a, b: 10 * a + b, td)["x"]
        array([11, 22])
        """
        if options.pop("named", False):
            return self.named_apply(fn, *others, **options)
        return self._apply(lambda _path, *leaves: fn(*leaves), others, **options)

    def named_apply(
        self, fn: Callable[..., Any], *others: Any, nested_keys: bool = False, **options: Any
    ) -> Any:
        """`apply`, with each leaf's name, or with `nested_keys` its whole key, as the first argument.

        >>> TensorDict(x=[1], y=[2]).named_apply(lambda name, leaf: -leaf if name == "y" else None).to_dict()
        {'y': array([-2])}
        """
        return self._apply(
            lambda path, *leaves: fn(normal_key(path) if nested_keys else path[-1], *leaves),
            others,
            **options,
        )

    def apply_(self, fn: Callable[..., Any], *others: Any, **options: Any) -> Self:
        """`apply`, writing the results to the arrays."""
        self.apply(fn, *others, inplace=True, **options)
        return self

    def _apply(
        self,
        function: Callable[..., Any],
        others: tuple[Any, ...],
        *,
        names: Any = UNSET,
        inplace: bool = False,
        out: Any = None,
        propagate_lock: bool = False,
        **options: Any,
    ) -> Any:
        result = _Application(function, **options)(self, [self._as_dict(other) for other in others], ())
        if result is None:
            return None
        if inplace:
            # What the function changed in place and returned needs no copying onto itself.
            same = [
                key
                for key, value in result._leaf_items()
                if value is self.get(key) or isinstance(value, NonTensorBase)
            ]
            return self.update(result.exclude(*same), inplace=True)
        if names is not UNSET:
            result.names = names
        if out is not None:
            return out.update(result)
        return result.lock_() if propagate_lock and self.is_locked else result
