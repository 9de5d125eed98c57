"""Runs libFuzzer, through Atheris, on a reader that is written in Python."""

import contextlib
import sys
import warnings
from pathlib import Path

import atheris

with atheris.instrument_imports(include=["batchtree"]):
    import batchtree as bt
    from batchtree._io import arrow_messages, csv_files  # noqa: F401


def csv(content, folder):
    (folder / "table.csv").write_bytes(content)
    with contextlib.suppress(bt.Error):
        bt.load(folder / "table.csv")


def arrow_stream(content, _folder):
    with contextlib.suppress(ValueError):
        list(arrow_messages.messages(lambda start, end: content[start:end], len(content)))


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    read = {"csv": csv, "arrow_stream": arrow_stream}[sys.argv.pop(1)]
    folder = Path(sys.argv.pop(1))
    atheris.Setup(sys.argv, lambda content: read(content, folder))
    atheris.Fuzz()
