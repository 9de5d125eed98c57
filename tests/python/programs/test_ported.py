"""The programs in examples/ported/ give the originals' results, with nothing changed but their imports."""

import ast
import re
import sys
import types

import pytest
import torch

import batchtree.torch as btt
from support import ROOT


@pytest.fixture(autouse=True)
def one_thread():
    """On tensors this small, torch's threads only wait for each other."""
    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    yield
    torch.set_num_threads(threads)


def results(name, monkeypatch, **options):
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
        return module.main(**options)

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


def assert_same_training(ours, theirs):
    assert isinstance(ours.pop("batch"), btt.TensorDict)
    assert not isinstance(theirs.pop("batch"), btt.TensorDict)
    assert all(gradient.any() for gradient in ours["gradients"].values())
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0)


def test_torchrls_ppo(monkeypatch):
    ours, theirs = results("torchrl_ppo", monkeypatch, rounds=4)
    assert_same_training(ours, theirs)
    assert ours["rewards"][-1] > ours["rewards"][0] + 0.2


def test_torchrls_sac(monkeypatch):
    assert_same_training(*results("torchrl_sac", monkeypatch, steps=40))


def test_the_ray_renderer(monkeypatch):
    ours, theirs = results("ray_renderer", monkeypatch)
    assert ours == theirs
    assert ours["psnr"] > 35
    assert ours["shift"] > 0
