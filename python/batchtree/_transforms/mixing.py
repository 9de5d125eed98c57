"""The ops that mix the rows of a batch."""

from __future__ import annotations

import operator
from typing import Any, ClassVar

from batchtree import _core
from batchtree._base.seeds import checked_seed, draw_seed
from batchtree._transforms.steps import Transform
from batchtree._trees.fields import Path, field_paths, find_field, replaced, value_at

__all__ = ["CutMix", "MixUp"]


class Mix(Transform):
    """An op on a whole batch that mixes its rows: the labels, and the first array beside them."""

    # This native factory takes alpha and the number of classes.
    _make: ClassVar[Any]
    labels_getter: Any

    def __init__(
        self, *, alpha: float = 1.0, num_classes: int | None = None, labels_getter: Any = "default"
    ) -> None:
        num_classes = None if num_classes is None else operator.index(num_classes)
        op: Any = type(self)._make(float(alpha), num_classes)
        self._define([op], alpha=float(alpha), num_classes=num_classes, labels_getter=labels_getter)

    @property
    def _mixes_rows(self) -> bool:
        # A subclass that overrides `__call__` means something else than its base.
        return type(self).__call__ is Mix.__call__

    def __call__(self, *batch: Any) -> Any:
        """Takes a batch, or its images and labels as two arguments."""
        return self.batched(batch[0] if len(batch) == 1 else batch)

    def batched(self, batch: Any, *, seed: int | None = None) -> Any:
        """Mixes `batch` with the draws of `seed`."""
        paths = [path for path in field_paths(batch) if _core.is_array(value_at(batch, path))]
        labels_at = self._find_labels(batch, paths)
        images_at = next((path for path in paths if path != labels_at), None)
        if labels_at is None or images_at is None:
            raise _core.ArgumentError(
                f"{type(self).__name__}: expected a batch with images and labels, as in batch_transform=; "
                "labels_getter= says which field the labels are"
            )
        images, labels = value_at(batch, images_at), value_at(batch, labels_at)
        seed = (
            draw_seed(None, from_torch=_core.is_torch_tensor(images)) if seed is None else checked_seed(seed)
        )
        op: Any = self._steps[0]
        images, labels = op(images, labels, seed)
        return replaced(replaced(batch, images_at, images), labels_at, labels)

    def _find_labels(self, batch: Any, paths: list[Path]) -> Path | None:
        if callable(self.labels_getter):
            labels = self.labels_getter(batch)
            return next((path for path in paths if value_at(batch, path) is labels), None)
        if self.labels_getter != "default":
            return find_field(batch, self.labels_getter)[0]
        named = [path for path in paths if path and "label" in str(path[-1]).lower()]
        if named:
            return min(named, key=lambda path: path[-1].lower() != "labels")
        return find_field(batch, 1)[0] if isinstance(batch, list | tuple) and len(batch) > 1 else None


class MixUp(Mix):
    """A `batch_transform` that blends each row with the one before it, and their labels alike.

    The share comes from Beta(`alpha`, `alpha`). Class numbers need `num_classes`. `labels_getter` is a field
    or a function of the batch; by default it is a field with "label" in its name, or else the second.

    >>> images, labels = MixUp(num_classes=3)(np.eye(3), np.arange(3))
    >>> labels.shape, np.allclose(images, labels)
    ((3, 3), True)
    """

    _make = _core.Mix.mix_up


class CutMix(Mix):
    """A `batch_transform` that pastes a rectangle of each row into the next, and blends labels by its area.

    It takes the arguments of `MixUp`.

    >>> images, labels = CutMix(num_classes=10)(np.zeros((2, 3, 8, 8)), np.array([4, 7]))
    >>> images.shape, labels.shape
    ((2, 3, 8, 8), (2, 10))
    """

    _make = _core.Mix.cut_mix
