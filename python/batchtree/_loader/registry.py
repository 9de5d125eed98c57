"""What the adapters of outside libraries have told the loader, which does not know them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._loader.translation import AnyTranslation, Collation, FieldSteps, Samples


class Native(NamedTuple):
    """A dataset as the engine reads it."""

    view: _core.DataView
    structure: type[Any]
    """The class of a batch. `object` stands for a bare array."""
    translation: AnyTranslation | None = None
    """This is set if the view stands in for the dataset's own code."""

    def leading(self, steps: FieldSteps) -> FieldSteps:
        assert not isinstance(self.translation, Samples)
        return steps if self.translation is None else self.translation.before(steps)


# A `Recognise` gives a dataset's arrays, or the reason why its items must come from its own code.
Recognise = Callable[[Any], Native | str]

# Each takes a dataset and a `Recognise` for its parts, and gives None for another library's dataset.
recognisers: list[Callable[[Any, Recognise], Native | str | None]] = []
# A `Collator` gives the ops that do to samples what a `collate_fn` does, or says why there are none.
Collator = Callable[[Samples], Collation | str]
# Each takes a `collate_fn`, and gives None for one that is not its library's.
collators: list[Callable[[Any], Collator | None]] = []
# Each is shown a sampler or a dataset that has begun to iterate from a state that the loader gave it.
after_resuming: list[Callable[[Any], None]] = []
# Each is given a stream that has a state of its own. It answers None if that state would lose rows. Otherwise
# it gives an object that stays the same for as long as the state belongs to one iterator.
state_marks: list[Callable[[Any], object | None]] = []
# Each gives a dataset's columns of lists as `Ragged` fields, and None for one that is not its library's.
document_readers: list[Callable[[Any], Native | str | None]] = []
# Each gives a hash of which rows a dataset has in which order, and 0 for one that is not its library's.
row_choices: list[Callable[[Any], int]] = []
# Each takes a `collate_fn` and the keys of a packed row, and says how it would undo the packing, if it would.
packing_faults: list[Callable[[Any, list[Any]], str | None]] = []
