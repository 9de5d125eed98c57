"""Sphinx's settings. `gather.py` puts this file beside the pages."""

import inspect
import re
from typing import Any

import batchtree
import support.load_torchvision  # noqa: F401

project = "batchtree"
release = batchtree.__version__
extensions = ["myst_parser", "sphinx.ext.autodoc", "breathe", "sphinx_copybutton"]

html_theme = "furo"
html_title = f"batchtree {release}"
html_show_copyright = False
html_copy_source = False
copybutton_exclude = ".linenos, .gp, .go"

myst_heading_anchors = 4
# Docstrings mark code as Markdown does.
default_role = "code"
autodoc_typehints = "none"
python_maximum_signature_line_length = 100

breathe_projects = {"batchtree": "../xml"}
breathe_default_project = "batchtree"
# Every header opens the same namespaces.
suppress_warnings = ["duplicate_declaration.cpp"]
breathe_default_members = ("members", "undoc-members")


def _is_anothers(_app: Any, _kind: str, _name: str, member: object, is_skipped: bool, _options: Any) -> bool:
    """The members that a class inherits from Python or torch are documented there."""
    owner = getattr(member, "__objclass__", None) or getattr(member, "fget", member)
    is_code = inspect.isroutine(member) or inspect.isdatadescriptor(member)
    module = getattr(owner, "__module__", None) or "batchtree"
    return is_skipped or (is_code and not module.startswith("batchtree"))


def _as_restructured_text(
    _app: Any, _kind: str, _name: str, _member: object, _options: Any, lines: list[str]
) -> None:
    """Docstrings are plain text for `help`, where an argument is described as "name: text"."""
    paragraphs = "\n".join(lines).split("\n\n")
    for number, paragraph in enumerate(paragraphs):
        if not paragraph.startswith(">>>"):
            if re.match(r"[a-z_, ]+: ", paragraph) and number > 0:
                paragraph = re.sub(r"^([a-z_, ]+): ", r":param \1: ", paragraph, flags=re.MULTILINE)
            # A plural such as `Tensor`s needs an escape before its ending.
            paragraphs[number] = re.sub(r"(?<=\w`)(?=s\b)", r"\\", paragraph)
    lines[:] = "\n\n".join(paragraphs).split("\n")


def setup(app: Any) -> None:
    app.connect("autodoc-skip-member", _is_anothers)
    app.connect("autodoc-process-docstring", _as_restructured_text)
