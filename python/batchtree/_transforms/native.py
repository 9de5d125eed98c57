"""An op of the engine's, together with what Python needs to know of it."""

from __future__ import annotations

from collections.abc import Callable, Iterator, Sequence
from typing import Any

from batchtree import _core

Step = _core.Op | Callable[[Any], Any]


class NativeStep(_core.Op):
    """The engine's op of this name. One that chooses has lists of steps as its argument "branches".

    If there is Python code in it, `on_sample` does its work on one sample, which may then be any object.
    """

    def __init__(
        self, name: str, arguments: dict[str, Any], on_sample: Callable[[Any], Any] | None = None
    ) -> None:
        stream = arguments.get("stream")
        if stream is not None and not (isinstance(stream, str) and stream):
            raise _core.DTypeError(f"stream must be a name or None, not {stream!r:.40}")
        super().__init__(name, arguments)
        self.name, self.arguments, self.on_sample = name, arguments, on_sample
        self._variants: dict[tuple[str, str], NativeStep] = {}

    def with_argument(self, name: str, value: str) -> NativeStep:
        """Gives this op and its branches an argument that their classes do not show."""
        if (name, value) not in self._variants:
            arguments: dict[str, Any] = self.arguments | {name: value}
            if "branches" in arguments:
                arguments["branches"] = [
                    [step.with_argument(name, value) for step in branch] for branch in arguments["branches"]
                ]
            if name == "arithmetic" and value != "torch" and "antialias" in arguments:
                # Pillow always antialiases, and has only the exact kind of nearest.
                arguments["antialias"] = True
                if arguments["interpolation"] == "nearest":
                    arguments["interpolation"] = "nearest-exact"
            self._variants[name, value] = NativeStep(self.name, arguments, self.on_sample)
        return self._variants[name, value]


def native_steps(steps: Sequence[Step]) -> Iterator[NativeStep]:
    """Yields the engine's ops among the steps, including those in the branches of others."""
    for step in steps:
        if isinstance(step, NativeStep):
            yield step
            for branch in step.arguments.get("branches", ()):
                yield from native_steps(branch)


def showing_rows_as(steps: list[Step], framework: str | None) -> list[Step]:
    """Has the steps' functions of rows see the arrays of `framework`."""
    return [
        step.with_argument("shown_as", framework)
        if framework and isinstance(step, NativeStep) and step.on_sample
        else step
        for step in steps
    ]


def is_random(steps: Sequence[Step]) -> bool:
    return any(isinstance(step, _core.Op) and step.is_random for step in steps)


def definition_of(steps: Sequence[Step]) -> list[Any]:
    """Lists the ops' names and arguments, so that two lists of steps can be compared."""
    return [
        (
            step.name,
            step.arguments | {"branches": list(map(definition_of, step.arguments.get("branches", ())))},
        )
        if isinstance(step, NativeStep)
        else step
        for step in steps
    ]
