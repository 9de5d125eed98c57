"""The compatibility page's account of tensordict's methods is true, and leaves none out."""

import inspect
import re

import pytest
import tensordict

import batchtree as bt
from support import ROOT

PAGE = (ROOT / "docs" / "compatibility.md").read_text()
THEIRS = {name for name in dir(tensordict.TensorDict) if not name.startswith("_")}


def listed(heading):
    section = PAGE.split(f"### {heading}\n")[1].split("\n#")[0]
    # In a table, only the first column names methods.
    text = "".join(line.split("|")[1] if line.startswith("|") else line for line in section.splitlines())
    return re.findall(r"`(\w+)`", text)


def parameters(method):
    if native := getattr(method, "__nb_signature__", None):
        return re.findall(r"[(,] ?(\w+):", native[0][0])
    found = inspect.signature(method).parameters.values()
    return [
        each.name
        for each in found
        if each.name != "self" and each.kind not in (each.VAR_POSITIONAL, each.VAR_KEYWORD)
    ]


def test_every_public_method_is_listed_once():
    assert sorted(listed("The same") + listed("Different") + listed("Absent")) == sorted(THEIRS)


def test_what_is_called_absent_is_and_the_rest_is_not():
    assert set(listed("Absent")) == {name for name in THEIRS if not hasattr(bt.TensorDict, name)}


@pytest.mark.parametrize("name", listed("The same"))
def test_what_is_called_the_same_takes_the_same_arguments(name):
    ours, theirs = getattr(bt.TensorDict, name), getattr(tensordict.TensorDict, name)
    assert callable(ours) == callable(theirs)
    if callable(theirs):
        wanted = parameters(theirs)
        assert [each for each in parameters(ours) if each in wanted] == wanted
