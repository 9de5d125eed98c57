"""`make fuzz` is too slow for the tests, but its samples must keep being made."""

import runpy

import pytest

from support import ROOT

PARSERS = runpy.run_path(str(ROOT / "tests" / "fuzz" / "run.py"))["PARSERS"]


@pytest.mark.parametrize("name", PARSERS)
def test_each_parser_has_samples(name, tmp_path):
    samples = list(PARSERS[name](tmp_path))
    assert samples
    assert all(isinstance(sample, bytes) and sample for sample in samples)
