"""The ops that the engine runs in place of a dataset's own code."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._transforms.native import NativeStep, Step, definition_of


class Translation(NamedTuple):
    """What makes the first field of a dataset of pairs."""

    by_part: tuple[list[Step], ...]
    """The ops for each dataset that has been joined into it."""
    dtype: str

    def steps(self) -> list[Step]:
        known: list[Any] = []
        branches, parts = [], []
        for steps in self.by_part:
            if (definition := definition_of(steps)) not in known:
                known.append(definition)
                branches.append(steps)
            parts.append(known.index(definition))
        if len(branches) == 1:
            return branches[0]
        return [NativeStep("ByPart", {"branches": branches, "parts": parts})]

    def before(self, steps: Sequence[tuple[Any, list[Step]]]) -> list[tuple[Any, list[Step]]]:
        """A loader's steps by field, with these before those of the first."""
        keys, steps = ["0", "1"], list(steps)
        first = next((i for i, (field, _) in enumerate(steps) if _core.find_field(keys, field) == 0), None)
        return [(0, self.steps() + ([] if first is None else steps.pop(first)[1])), *steps]
