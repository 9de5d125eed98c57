"""What the adapters of outside libraries have told the loader, which does not know them."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

from batchtree import _core

# Arrays for the engine, and the class of a batch of them. `object` stands for a bare array.
Native = tuple[_core.DataView, type[Any]]
# Gives a dataset's arrays, or the reason why its items must come from its own code.
Recognise = Callable[[Any], Native | str]

# Each takes a dataset and what recognises those inside it, and gives None for one that is not its library's.
recognisers: list[Callable[[Any, Recognise], Native | str | None]] = []
# Each is shown a sampler or a dataset that has begun to iterate from a state that the loader gave it.
after_resuming: list[Callable[[Any], None]] = []
# Each is given a stream with a state of its own. It answers None if that state would lose rows, and otherwise
# an object that it gives for as long as the state is of the same iterator.
state_marks: list[Callable[[Any], object | None]] = []
