"""Gathers the site's sources into a folder: the manual, the examples, and a reference made from the code.

The manual stays plain Markdown. The site's navigation comes from the README's tables of pages.
"""

import importlib
import inspect
import re
import shutil
import subprocess
import sys
from pathlib import Path

import support.load_torchvision  # noqa: F401
from support import PUBLIC_MODULES

ROOT = Path(__file__).resolve().parents[2]
LANGUAGES = {".py": "python", ".cpp": "cpp", ".txt": "cmake"}
DOXYGEN = """
GENERATE_HTML = NO
GENERATE_LATEX = NO
GENERATE_XML = YES
XML_OUTPUT = .
XML_PROGRAMLISTING = NO
EXTRACT_ALL = YES
EXCLUDE_SYMBOLS = detail std
AUTOLINK_SUPPORT = NO
SHOW_INCLUDE_FILES = NO
SHOW_HEADERFILE = NO
QUIET = YES
WARN_AS_ERROR = YES
"""


def write(path: Path, *blocks: str) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text("\n\n".join(blocks) + "\n")


def title(text: str) -> str:
    return f"{text}\n{'=' * len(text)}"


def contents(pages: list[str], *options: str) -> str:
    return "\n    ".join([".. toctree::", *options, "", *pages])


def write_examples(source: Path) -> None:
    """Each example becomes a page under its file's name, so that the manual's links lead to it."""
    for path in sorted((ROOT / "examples").rglob("*")):
        if language := LANGUAGES.get(path.suffix):
            name = path.relative_to(ROOT)
            listing = f"````{language}\n{path.read_text()}````"
            write(source / f"{name}.md", "---\norphan: true\n---", f"# {name}", listing)


def write_python_reference(folder: Path) -> list[str]:
    """A page for each module, and one for each class that has many members."""
    seen: dict[int, str] = {}
    for module in map(importlib.import_module, PUBLIC_MODULES):
        blocks, own_pages, shared = [title(module.__name__), f".. automodule:: {module.__name__}"], [], []
        listed = []
        for name in sorted(module.__all__, key=str.lower):
            value, address = getattr(module, name), f"{module.__name__}.{name}"
            if not callable(value) or not value.__module__.startswith("batchtree"):
                continue
            if seen.setdefault(id(value), address) != address:
                shared.append(f":py:obj:`{name} <{seen[id(value)]}>`")
            elif not inspect.isclass(value):
                listed.append(f".. autofunction:: {address}")
            elif module.__name__ in ("batchtree.torch", "batchtree.transformers") or issubclass(
                value, Exception
            ):
                listed.append(f".. autoclass:: {address}\n    :members:\n    :show-inheritance:")
            else:
                entry = f".. autoclass:: {address}\n    :members:\n    :undoc-members:"
                if module.__name__ != "batchtree.transforms":
                    entry += "\n    :inherited-members:"
                if sum(not member.startswith("_") for member in dir(value)) > 12 and name[0].isupper():
                    write(folder / f"{address}.rst", title(name), entry)
                    own_pages.append(address)
                else:
                    listed.append(entry)
        blocks += [contents(own_pages, ":maxdepth: 1")] if own_pages else []
        blocks += [f"These names are defined under another address: {', '.join(shared)}."] if shared else []
        write(folder / f"{module.__name__}.rst", *blocks, *listed)
    return list(PUBLIC_MODULES)


def write_cpp_reference(folder: Path, xml: Path) -> list[str]:
    """A page for each public header."""
    shutil.rmtree(xml, ignore_errors=True)
    pages = []
    for header in sorted((ROOT / "include" / "batchtree").rglob("*.h")):
        if header.name != "batchtree.h":
            name = header.relative_to(ROOT / "include" / "batchtree").as_posix()
            # Breathe finds a header by its last name alone, and two folders have an arithmetic.h.
            unique = name.replace("/", "-")
            # A friend is private, and Breathe cannot read one that lacks the word "class".
            code = re.sub(r"friend \w+;", "", header.read_text())
            # The comment above a header's namespace is about that header.
            write(
                xml / unique, re.sub(r"((?:^///.*\n)+)(?=namespace )", r"/// @file\n\1\n", code, flags=re.M)
            )
            write(
                folder / f"{name}.rst",
                title(name),
                f"``#include <batchtree/{name}>``",
                f".. doxygenfile:: {unique}",
            )
            pages.append(name)
    subprocess.run(["doxygen", "-"], input=DOXYGEN, text=True, cwd=xml, check=True)
    return pages


def navigation(readme: str) -> list[str]:
    """A group of pages for each heading under "Documentation"."""
    groups = re.split(r"^### ", readme.partition("\n## Documentation\n")[2], flags=re.MULTILINE)[1:]
    return [
        contents(
            re.findall(r"^\| \[.*?\]\((.*?)\.md\)", group, re.MULTILINE), ":hidden:", f":caption: {caption}"
        )
        for group in groups
        for caption in [group.partition("\n")[0]]
    ]


def main(source: Path) -> None:
    shutil.rmtree(source, ignore_errors=True)
    shutil.copytree(ROOT / "docs", source / "docs", ignore=shutil.ignore_patterns("site"))
    shutil.copy(Path(__file__).with_name("conf.py"), source)
    shutil.copy(ROOT / "LICENSE", source)
    write_examples(source)

    python, cpp = source / "api" / "python", source / "api" / "cpp"
    write(python / "index.rst", title("Python API"), contents(write_python_reference(python), ":maxdepth: 2"))
    headers = write_cpp_reference(cpp, source.with_name("xml"))
    write(cpp / "index.rst", title("C++ API"), contents(headers, ":maxdepth: 1"))

    readme = (ROOT / "README.md").read_text()
    reference = contents(["api/python/index", "api/cpp/index"], ":hidden:", ":caption: API")
    write(source / "index.md", readme, "```{eval-rst}", *navigation(readme), reference, "```")


if __name__ == "__main__":
    main(Path(sys.argv[1]).resolve())
