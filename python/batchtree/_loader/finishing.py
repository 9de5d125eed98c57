"""The part of a loader's `transforms`, `batch_transform`, `framework` and `device` that is about Python."""

from __future__ import annotations

import dataclasses
import sys
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchtree import _core
from batchtree._base.devices import device_name
from batchtree._base.seeds import draw_seed
from batchtree._base.warning import warn_user
from batchtree._loader.moving import moved
from batchtree._loader.readers import quickest
from batchtree._loader.row_collation import RowCollate
from batchtree._loader.skipping import only_rows
from batchtree._transforms.foreign import warn_of_shared_draws
from batchtree._transforms.native import Step, is_random, showing_rows_as
from batchtree._transforms.pictures import for_ops, names_its_axes
from batchtree._transforms.steps import Transform, mixes_rows, to_steps
from batchtree._trees.fields import (
    Path,
    converted,
    find_field,
    path_name,
    replaced,
    spelled,
    value_at,
    with_mask,
)


def steps_by_field(transforms: Any, shown_as: str | None, context: str) -> list[tuple[Any, list[Step]]]:
    if not isinstance(transforms, Mapping):
        raise _core.DTypeError(
            f"{context}transforms must map fields to steps, as in {{0: step}}, "
            f"but is a {type(transforms).__name__}"
        )
    steps = []
    for field, step in transforms.items():
        try:
            steps.append((field, showing_rows_as(to_steps(step), shown_as)))
        except _core.Error as error:
            _core.add_context(error, f"transforms: field {field!r}: ")
            raise
    return steps


@dataclasses.dataclass(frozen=True)
class Finish:
    """What happens to a batch once its rows are together."""

    transforms: Mapping[Any, Any] | None
    batch_transform: Callable[[Any], Any] | None
    framework: str | None
    shown_as: str | None
    """The kind of array that callables see, if not each field's own."""
    device: Any = None
    skips: bool = False

    def steps(self) -> list[tuple[Any, list[Step]]]:
        return (
            [] if self.transforms is None else steps_by_field(self.transforms, self.shown_as, "DataLoader: ")
        )

    def draws_for_batch(self) -> bool:
        """Whether `batch_transform` is a random op, which then takes its draws from the loader's seed."""
        if not isinstance(self.batch_transform, Transform):
            return False
        steps = to_steps(self.batch_transform)
        return mixes_rows(steps) or is_random(steps)

    def is_random(self) -> bool:
        return self.draws_for_batch() or any(is_random(steps) for _, steps in self.steps())

    def has_callables(self) -> bool:
        return self.batch_transform is not None or any(
            not isinstance(step, _core.Op) for _, steps in self.steps() for step in steps
        )

    def taking_rows(self, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """Wraps a default `collate` so that rows of different lengths reach the ops that take them."""
        fields = tuple(
            (field, names_its_axes(steps)) for field, steps in self.steps() if _core.takes_rows(steps)
        )
        return RowCollate(quickest(collate), fields) if fields else quickest(collate)

    def changes_batches(self) -> bool:
        return bool(self.transforms) or self.batch_transform is not None or self.framework != self.shown_as

    @property
    def field_framework(self) -> str | None:
        """The framework that the fields are converted to after their own steps."""
        return self.framework if self.batch_transform is None else self.shown_as

    def device_now(self) -> str | None:
        """The name of the device that batches go to. Without a number it is the current one."""
        return None if self.device is None else device_name(self.device)

    def field_device(self) -> str | None:
        """Gives the device on which the engine may put the fields after their own steps."""
        return self.device_now() if self.batch_transform is None else None


class Finishing:
    """Takes the fields that have steps out of each batch of a pass, and later completes the batch."""

    def __init__(
        self, finish: Finish, progress: _core.Progress, *, batched: bool, pins: bool = False
    ) -> None:
        self._finish, self._progress, self._batched = finish, progress, batched
        self._draws = finish.draws_for_batch()
        # The engine only borrows the callables in here.
        self.steps = finish.steps()
        if batched:
            warn_of_shared_draws([step for _, steps in self.steps for step in steps])
        # This is None if a batch needs no further move.
        self.device = finish.device_now()
        self._pin = _pinner() if pins and self.device in (None, "cpu") else None
        self._layouts: dict[tuple[tuple[Path, int], ...], _core.Finish] = {}
        self.formats: Sequence[str] = ()

    def changes_whole(self) -> bool:
        return self._finish.batch_transform is not None or self.device is not None or self._pin is not None

    def split(self, batch: Any) -> tuple[_core.Finish, list[Any], Any]:
        found = tuple(find_field(batch, field) for field, _ in self.steps)
        if found not in self._layouts:
            self._layouts[found] = self._layout(found)
        values = [
            for_ops(value_at(batch, path), steps)
            for (path, _), (_, steps) in zip(found, self.steps, strict=True)
        ]
        return self._layouts[found], values, (batch, found)

    def _layout(self, found: tuple[tuple[Path, int], ...]) -> _core.Finish:
        fields, formats = [], dict(enumerate(self.formats))
        for (path, number), (_, steps) in zip(found, self.steps, strict=True):
            if sum(other[: len(path)] == path for other, _ in found) > 1:
                raise _core.ArgumentError(f"transforms: field {path_name(path)} is given twice")
            fields.append((spelled(path), steps, number, formats.get(number)))
        return _core.Finish(fields, self._batched, self._finish.shown_as)

    def join(self, rest: tuple[Any, Any], values: list[Any], first: int, kept: list[int]) -> Any:
        """`values` are the fields of `split` after their steps, and then the masks that those made."""
        (batch, found), finish = rest, self._finish
        batch = only_rows(batch, kept) if kept else batch
        masks, made = [], iter(values[len(found) :])
        for (path, number), (_, steps), value in zip(found, self.steps, values, strict=False):
            try:
                batch = replaced(batch, path, value)
            except Exception as error:
                _core.add_context(error, f"field {path_name(path)}: ")
                raise
            masks += [
                (number, key, next(made)) for op in steps if isinstance(op, _core.Op) for key in op.mask_keys
            ]
        for _, key, mask in sorted(masks, key=lambda entry: entry[0]):
            batch = with_mask(batch, key, mask)
        # What a collate_fn returns is left alone, as in torch, unless another framework was asked for.
        if finish.field_framework not in (None, finish.shown_as):
            batch = converted(batch, str(finish.field_framework))
        return self.whole(batch, first)

    def whole(self, batch: Any, first: int) -> Any:
        if self._finish.batch_transform is not None:
            batch = self._transformed(batch, first)
        if self.device is not None:
            batch = moved(batch, self.device, "DataLoader: ")
        return batch if self._pin is None else self._pin(batch)

    def _transformed(self, batch: Any, first: int) -> Any:
        transform: Any = self._finish.batch_transform
        try:
            if not self._draws:
                batch = transform(batch)
            elif self._batched or mixes_rows(to_steps(transform)):
                batch = transform.batched(batch, seed=self._progress.batch_seed(first))
            else:
                batch = _core.apply(to_steps(transform), batch, False, self._progress.batch_seed(first))
            batch = batch if self._finish.framework is None else converted(batch, self._finish.framework)
        except Exception as error:
            _core.add_context(error, "batch_transform: ")
            if type(transform).__call__ is Transform.__call__ and isinstance(batch, list | tuple | Mapping):
                error.add_note("An op takes one array. Give it to a field, as in transforms={0: op}.")
            raise
        self._progress.ran_batch_transform()
        return batch


@dataclasses.dataclass(frozen=True)
class PortableCollate:
    """The `collate_fn` that a loader shows, so that one rebuilt from its parts keeps its transforms.

    That loader does not say which rows it collates, so the draws come from torch's global generator.
    """

    collate: Callable[[Any], Any]
    finish: Finish
    formats: Sequence[str]
    batched: bool
    is_sharded: bool
    is_default: bool = False

    def __call__(self, samples: Any) -> Any:
        if self.is_sharded:
            raise _core.ArgumentError(
                "this loader was rebuilt from a batchtree DataLoader that has shard=, so its rows could be "
                "sharded twice; leave out shard=, or use that loader as it is"
            )
        seed = draw_seed(None, from_torch=True) if self.finish.is_random() else 0
        progress = _core.Progress(_core.LoaderState(seed=seed))
        finishing = Finishing(dataclasses.replace(self.finish, device=None), progress, batched=self.batched)
        finishing.formats = self.formats
        collate = self.finish.taking_rows(self.collate) if self.is_default else self.collate
        turn = finishing.split(collate(samples)), 0, 0, True, None
        framework, pool = self.finish.field_framework, _core.BufferPool()
        return _core.Pass(lambda *_: turn, False, framework, finishing.join, progress, 0, pool).next()


def _pinner() -> Callable[[Any], Any] | None:
    torch = sys.modules.get("torch")
    if (
        torch is None
        or not torch.accelerator.is_available()
        or torch.accelerator.current_accelerator().type == "mps"
    ):
        warn_user(
            "DataLoader: pin_memory is set but torch has no accelerator for it, so batches are not pinned"
        )
        return None
    pin: Callable[[Any], Any] = torch.utils.data._utils.pin_memory.pin_memory
    return pin
