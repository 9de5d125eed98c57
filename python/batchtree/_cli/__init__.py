"""The `batchtree` command. Each subcommand has a module here."""

from __future__ import annotations

import argparse
import os
import shlex
import sys
import warnings
from collections.abc import Sequence
from typing import NoReturn

from batchtree import _core
from batchtree._base.text import printable
from batchtree._cli import convert, inspect, preview


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"{self.prog}: {printable(message)} (see --help)\n")


def main(arguments: Sequence[str] | None = None) -> int:
    parser = _Parser(prog="batchtree", description="Look into, convert and preview files of arrays.")
    parser.add_argument("--version", action="version", version=f"batchtree {_core.version}")
    commands = parser.add_subparsers(required=True, metavar="COMMAND")
    for module in (inspect, convert, preview):
        command = commands.add_parser(
            module.__name__.rpartition(".")[2], help=module.__doc__, description=module.__doc__
        )
        module.add_arguments(command)
        command.set_defaults(run=module.run)
    options = parser.parse_args(arguments)
    try:
        with warnings.catch_warnings():
            warnings.showwarning = _show_warning
            options.run(options)
        sys.stdout.flush()
    except BrokenPipeError:
        # Python would otherwise complain of the broken pipe again as it exits.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return 1
    except KeyboardInterrupt:
        print("batchtree: interrupted", file=sys.stderr)
        return 130
    except (_core.Error, OSError, MemoryError, ImportError, UnicodeError) as error:
        print(f"batchtree: {printable(_message(error))}", file=sys.stderr)
        return 1
    return 0


def _show_warning(message: Warning | str, *_place: object, **_more: object) -> None:
    print(f"batchtree: warning: {printable(str(message))}", file=sys.stderr)


def _message(error: Exception) -> str:
    if isinstance(error, MemoryError):
        return "there is not enough memory"
    # An OSError would show its number, and a KeyError its quotes.
    text = (
        error.args[-1]
        if isinstance(error, _core.Error) or (isinstance(error, OSError) and error.args)
        else error
    )
    if kept := getattr(error, "kept_columns", None):
        text = (
            f"{str(text).rpartition(' out with columns=')[0]} out with convert --columns {shlex.join(kept)}"
        )
    return "; ".join([str(text), *getattr(error, "__notes__", ())])
