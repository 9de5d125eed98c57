"""The programs in examples/ported/ give the originals' results, with nothing changed but their imports."""

import ast
import re
import sys
import types

import pytest
import torch

from support import ROOT


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def results(name, monkeypatch):
    """With our imports, and with those in the program's docstring."""
    path = ROOT / "examples" / "ported" / f"{name}.py"
    ours = path.read_text()
    imports = re.findall(r"^from .*\n", ast.get_docstring(ast.parse(ours)) + "\n", re.MULTILINE)
    theirs = re.sub(r"(^from batchtree.*\n)+", "".join(imports), ours, flags=re.MULTILINE)
    assert "batchtree" in ours
    assert "batchtree" not in theirs

    def run(source):
        module = types.ModuleType(name)
        monkeypatch.setitem(sys.modules, name, module)
        exec(compile(source, path, "exec"), vars(module))
        return module.main()

    return run(ours), run(theirs)


def test_the_image_classifier(monkeypatch):
    ours, theirs = results("image_classifier", monkeypatch)
    # A seed gives another order and other draws than in torch, so training differs.
    assert min(ours.pop("accuracy"), theirs.pop("accuracy")) > 0.9
    assert ours == pytest.approx(theirs, rel=1e-6)


def test_ppo(monkeypatch):
    ours, theirs = results("ppo", monkeypatch)
    assert ours == pytest.approx(theirs, rel=1e-4)
    assert ours["last_reward"] > ours["first_reward"] + 0.5


def test_the_ray_renderer(monkeypatch):
    ours, theirs = results("ray_renderer", monkeypatch)
    assert ours == theirs
    assert ours["psnr"] > 35
    assert ours["shift"] > 0
