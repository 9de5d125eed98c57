"""The ops that the engine runs in place of a dataset's own code, or of a `collate_fn`."""

from __future__ import annotations

from collections.abc import Callable, Sequence
from typing import Any, Literal, NamedTuple

from batchtree import _core
from batchtree._transforms.native import NativeStep, Step, definition_of, is_random
from batchtree._trees.fields import with_mask

FieldSteps = list[tuple[Any, list[Step]]]


class Translation(NamedTuple):
    """The ops that make the first field of a dataset of pairs."""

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

    def before(self, steps: FieldSteps) -> FieldSteps:
        """Puts these ops in front of a loader's steps for the first field."""
        keys, steps = ["0", "1"], list(steps)
        first = next((i for i, (field, _) in enumerate(steps) if _core.find_field(keys, field) == 0), None)
        return [(0, self.steps() + ([] if first is None else steps.pop(first)[1])), *steps]


class Column(NamedTuple):
    """A stored field, and what a sample holds of it."""

    form: Literal["python", "numpy", "torch", "array"]
    """Python's numbers and lists, or arrays. "array" stands for those of any framework."""
    stored: str
    """The name of a dtype, or "text"."""
    dtype: str
    """The dtype in a sample. Python's numbers count as int64 and float64."""
    shape: tuple[int, ...] | None
    """The shape of a row, or None for lists of numbers whose length varies."""
    longest: int = 0
    lengths: str = ""
    """The name of the first column whose rows are each as long as this one's."""

    def cast_to(self, dtype: str) -> list[Step]:
        """Gives the ops that cast the stored values to the sample's dtype, and then to `dtype`."""
        steps: list[Step] = []
        for before, after in ((self.stored, self.dtype), (self.dtype, dtype)):
            if before != after:
                steps.append(NativeStep("ToDtype", {"dtype": _core.dtype(after), "scale": False}))
        return steps


class Samples(NamedTuple):
    """The mappings that a dataset's own code makes of its stored fields. They have yet to be collated."""

    columns: dict[str, Column]
    are_dicts: bool = True


class Output(NamedTuple):
    """A value of a batch: a field, or one that an op adds, after `change`. Without a field it is None."""

    field: str | None
    change: Callable[[Any], Any] | None = None


class Collation(NamedTuple):
    """The ops and the keys that make a batch of `Samples`."""

    fields: dict[str, list[Step]]
    """The ops for each stored field, in their order."""
    outputs: dict[str, Output]
    container: Callable[[dict[str, Any]], Any]
    framework: str

    def _output_at(self, field: Any) -> tuple[int, str]:
        number = _core.find_field(list(self.outputs), field)
        return number, list(self.outputs)[number]

    def refusal(self, steps: FieldSteps) -> str | None:
        """Says why a loader's steps cannot follow these ops in the engine, if they cannot."""
        for field, own in steps:
            number, key = self._output_at(field)
            source, change = self.outputs[key]
            if change is not None or source not in self.fields:
                return f"the loader has transforms for {key!r}, which is text or is made by the collate_fn"
            if not all(isinstance(step, _core.Op) for step in own):
                return f"the loader has a callable for {key!r}, which may return several fields"
            # A field's position keys its draws.
            if is_random(own) and list(self.fields).index(source) != number:
                return f"the loader has random transforms for {key!r}, which the collate_fn moves"
        return None

    def before(self, steps: FieldSteps) -> FieldSteps:
        """Lists a loader's steps by stored field, with these ops in front of them."""
        own: FieldSteps = [(self.outputs[self._output_at(field)[1]].field, each) for field, each in steps]
        taken = {field for field, _ in own}
        rest = [(field, ops) for field, ops in self.fields.items() if ops and field not in taken]
        return [(field, self.fields[field] + each) for field, each in own] + rest

    def assembler(self, added_keys: list[Any]) -> Callable[[list[Any]], Any]:
        """Gives a function that makes the batch from the stored fields and then those that ops added."""
        keys, container = [*self.fields, *added_keys], self.container
        ours = {key for ops in self.fields.values() for op in ops for key in getattr(op, "mask_keys", ())}
        masks = [(key, keys.index(key)) for key in added_keys if key not in ours]
        places = [
            (key, None if field is None else keys.index(field), change)
            for key, (field, change) in self.outputs.items()
        ]

        def assemble(values: list[Any]) -> Any:
            entries = {}
            for key, place, change in places:
                value = None if place is None else values[place]
                entries[key] = value if change is None else change(value)
            batch = container(entries)
            for key, place in masks:
                batch = with_mask(batch, key, values[place])
            return batch

        return assemble


AnyTranslation = Translation | Samples | Collation


def joined_translation(kind: str, parts: Sequence[AnyTranslation | None]) -> AnyTranslation | str | None:
    """Joins the translations of the parts of a `kind` of dataset, or says why they cannot be joined."""
    if all(part is None for part in parts):
        return None
    pairs = [part for part in parts if isinstance(part, Translation)]
    tables = [part.columns for part in parts if isinstance(part, Samples)]
    if len(pairs) == len(parts):
        if len({part.dtype for part in pairs}) > 1:
            return f"the transforms of the {kind}'s parts give different dtypes"
        return pairs[0]._replace(by_part=tuple(steps for part in pairs for steps in part.by_part))
    if len(tables) < len(parts):
        return f"only some parts of the {kind} have a transform"
    kinds = {tuple((name, each._replace(longest=0)) for name, each in table.items()) for table in tables}
    if len(kinds) > 1:
        return f"the parts of the {kind} differ in their columns or their formats"
    columns = {}
    for name, column in tables[0].items():
        # Joined datasets are read a row at a time, and NumPy's format leaves a single number as it is.
        dtype = column.stored if column.form == "numpy" and column.shape == () else column.dtype
        columns[name] = column._replace(dtype=dtype, longest=max(table[name].longest for table in tables))
    return Samples(columns)
