"""A loader's iterator: one native pass, with each batch given the dataset's structure."""

from __future__ import annotations

import copy
import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Self

from batchtree import _core, _records

if TYPE_CHECKING:
    from batchtree._loader import DataLoader


class BatchIterator:
    """The batches of one pass, which begins at the first `next`. Dropping it stops its threads."""

    def __init__(self, loader: DataLoader) -> None:
        self._loader = loader
        self._next_batch: Callable[[], Any] | None = None

    def __iter__(self) -> Self:
        return self

    def __len__(self) -> int:
        return len(self._loader)

    def __next__(self) -> Any:
        if self._next_batch is None:
            self._next_batch = self._loader._begin_pass()
        try:
            batch = self._next_batch()
        except StopIteration as error:
            # It would end the epoch early without a word.
            raise RuntimeError(f"a transform raised StopIteration: {error}") from error
        if batch is END:
            raise StopIteration
        return batch


END = object()


def batch_source(
    native: _core.Pass,
    steps: object,
    structure: type[Any],
    batch_transform: Callable[[Any], Any] | None,
    framework: str | None,
) -> Callable[[], Any]:
    """A function that gives the next batch as a `structure`, or `END`."""

    # The pass only borrows the callables in `steps`, so the function keeps them.
    def next_batch(_steps: object = steps) -> Any:
        if issubclass(structure, _core.TensorDict):
            batch: Any = native.next_dict(structure)
            if batch is not None:
                batch = _records.present(batch)
        else:
            batch = native.next_fields()
            if batch is not None and structure is not list:
                batch = tuple.__new__(structure, batch)
        if batch is None:
            return END
        if batch_transform is None:
            return batch
        try:
            batch = batch_transform(batch)
            return batch if framework is None else _converted(batch, framework)
        except Exception as error:
            _core.add_context(error, "batch_transform: ")
            raise

    return next_batch


def _converted(value: Any, framework: str) -> Any:
    """`value` with every array in it as `framework`'s. What needs no change stays the same object."""
    if _core.is_array(value):
        return _core.convert(value, framework)
    if isinstance(value, _core.TensorDict):
        return value if _core.framework_of(value) == framework else _core.converted_dict(value, framework)
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        value = copy.copy(value)
        for field in dataclasses.fields(value):
            # A frozen one refuses plain assignment.
            object.__setattr__(value, field.name, _converted(getattr(value, field.name), framework))
    if not isinstance(value, dict | list | tuple):
        return value
    before = list(value.values() if isinstance(value, dict) else value)
    after = [_converted(item, framework) for item in before]
    if all(new is old for new, old in zip(after, before, strict=True)):
        return value
    if isinstance(value, tuple):
        return getattr(value, "_make", type(value))(after)
    result: Any = copy.copy(value)
    for place, item in zip(value if isinstance(value, dict) else range(len(value)), after, strict=True):
        result[place] = item
    return result
