"""A loader's `transforms`, `batch_transform` and `framework`, for the part of them that Python applies."""

from __future__ import annotations

import dataclasses
import functools
from collections.abc import Callable, Mapping, Sequence
from typing import Any

from batchtree import _core
from batchtree._base.devices import device_name
from batchtree._base.seeds import draw_seed
from batchtree._loader.row_collation import RowCollate
from batchtree._transforms.mixing import Mix
from batchtree._transforms.steps import Step, is_random, to_steps
from batchtree._trees.fields import converted, find_field, path_name, replaced, value_at, with_mask


@dataclasses.dataclass(frozen=True)
class Finish:
    """What happens to a batch once its rows are together."""

    transforms: Mapping[Any, Any] | None
    batch_transform: Callable[[Any], Any] | None
    framework: str | None
    shown_as: str | None
    """The kind of array that callables see, if not each field's own."""
    device: Any = None

    def steps(self) -> list[tuple[Any, list[Step]]]:
        if self.transforms is None:
            return []
        if not isinstance(self.transforms, Mapping):
            raise _core.DTypeError(
                "DataLoader: transforms must map fields to steps, as in {0: step}, "
                f"but is a {type(self.transforms).__name__}"
            )
        steps = []
        for field, step in self.transforms.items():
            try:
                steps.append((field, to_steps(step)))
            except _core.Error as error:
                _core.add_context(error, f"transforms: field {field!r}: ")
                raise
        return steps

    @functools.cached_property
    def mixes(self) -> bool:
        return type(self.batch_transform).__call__ is Mix.__call__

    def is_random(self) -> bool:
        return self.mixes or any(is_random(steps) for _, steps in self.steps())

    def taking_rows(self, collate: Callable[[Any], Any]) -> Callable[[Any], Any]:
        """A default `collate`, made to let rows of different lengths reach the ops that take them."""
        fields = tuple(field for field, steps in self.steps() if _core.takes_rows(steps))
        return RowCollate(collate, fields) if fields else collate

    def changes_batches(self) -> bool:
        return bool(self.transforms) or self.batch_transform is not None or self.framework != self.shown_as

    @property
    def field_framework(self) -> str | None:
        """What the fields are converted to after their own steps."""
        return self.framework if self.batch_transform is None else self.shown_as

    def device_now(self) -> str | None:
        """The name of the device that batches go to. Without a number it is the current one."""
        return None if self.device is None else device_name(self.device)

    def field_device(self) -> str | None:
        """Where the engine may put the fields after their own steps."""
        return self.device_now() if self.batch_transform is None else None

    def transform_batch(self, batch: Any, progress: _core.Progress, position: int) -> Any:
        transform: Any = self.batch_transform
        try:
            batch = (
                transform.batched(batch, seed=progress.batch_seed(position))
                if self.mixes
                else transform(batch)
            )
            batch = batch if self.framework is None else converted(batch, self.framework)
        except Exception as error:
            _core.add_context(error, "batch_transform: ")
            raise
        progress.ran_batch_transform()
        return batch


class FieldSteps:
    """Applies `transforms` to collated batches, with the draws that the engine would make for them."""

    def __init__(self, finish: Finish, formats: Sequence[str] = ()) -> None:
        self._finish = finish
        # The pipelines only borrow the callables in here.
        self._steps = finish.steps()
        self._formats = dict(enumerate(formats))
        self._pipelines: dict[tuple[Any, int, bool], _core.Pipeline] = {}

    def __call__(self, batch: Any, progress: _core.Progress, position: int, *, batched: bool) -> Any:
        finish = self._finish
        found = [find_field(batch, field) for field, _ in self._steps]
        masks: dict[int, list[tuple[Any, Any]]] = {}
        for (path, number), (field, steps) in zip(found, self._steps, strict=True):
            if found.count((path, number)) > 1:
                raise _core.ArgumentError(f"transforms: field {path_name(path)} is given twice")
            key = (field, number, batched)
            if key not in self._pipelines:
                self._pipelines[key] = _core.Pipeline(steps, number, batched, finish.shown_as)
            try:
                value, *made = self._pipelines[key].run(
                    value_at(batch, path),
                    self._formats.get(number),
                    progress,
                    position,
                    finish.field_framework,
                )
                batch = replaced(batch, path, value)
            except Exception as error:
                _core.add_context(error, f"field {path_name(path)}: ")
                raise
            if made:
                keys = [key for step in steps if isinstance(step, _core.Op) for key in step.mask_keys]
                masks[number] = list(zip(keys, made, strict=True))
            progress.ran_steps(".".join(map(str, path or (0,))))
        for number in sorted(masks):
            for mask_key, mask in masks[number]:
                batch = with_mask(batch, mask_key, mask)
        # What a collate_fn returns is left alone, as in torch, unless another framework was asked for.
        if finish.field_framework not in (None, finish.shown_as):
            batch = converted(batch, str(finish.field_framework))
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
        collate = self.finish.taking_rows(self.collate) if self.is_default else self.collate
        batch = FieldSteps(self.finish, self.formats)(collate(samples), progress, 0, batched=self.batched)
        return (
            batch if self.finish.batch_transform is None else self.finish.transform_batch(batch, progress, 0)
        )
