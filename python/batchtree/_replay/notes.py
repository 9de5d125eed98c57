"""What a saved buffer says about Python: the framework of each field, and the classes of the steps."""

from __future__ import annotations

import json
from typing import Any

from batchtree._trees.fields import Path

_FRAMEWORKS = ("numpy", "torch", "jax", "batchtree")


def notes_text(frameworks: list[str], class_names: dict[Path, str]) -> str:
    classes = [[name, *path] for path, name in class_names.items()]
    return json.dumps({"frameworks": frameworks, "classes": classes})


class NotesReader:
    """Takes the notes' text from the engine, and answers with the frameworks. A file from C++ has no text."""

    def __init__(self) -> None:
        self.class_names: dict[Path, str] = {}
        self.is_damaged = False

    def __call__(self, text: str) -> list[str]:
        try:
            notes = json.loads(text or "{}")
            frameworks, classes = notes.get("frameworks", []), notes.get("classes", [])
        except (ValueError, RecursionError, AttributeError):
            frameworks = classes = None
        self.is_damaged = not (
            _are_strings(frameworks)
            and all(name in _FRAMEWORKS for name in frameworks)
            and isinstance(classes, list)
            and all(each and _are_strings(each) for each in classes)
        )
        if self.is_damaged:
            return []
        self.class_names = {tuple(path): name for name, *path in classes}
        return list(frameworks)


def _are_strings(value: Any) -> bool:
    return isinstance(value, list) and all(isinstance(item, str) for item in value)
