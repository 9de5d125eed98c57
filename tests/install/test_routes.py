"""Each way to install the last commit runs the README's example, outside the checkout."""

import os
import re
import shutil
import site
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
FASHION = os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist")
# What every system of the wheel's platform has.
SYSTEM_LIBRARIES = r"linux-vdso|ld-linux|lib(c|m|dl|rt|pthread|gcc_s|stdc\+\+|z)\.so"

CPP_PROGRAM = """
#include <batchtree/batchtree.h>
#include <iostream>

int main(int, char** arguments) {
  const char* folder = arguments[1];
  long rows = 0;
  const auto step = [&](const auto& images, const auto&) { rows += images.size(0); };
  EXAMPLE
  bt::save(train.slice({0, 10}), "rows.npz");
  std::cout << rows;
}
"""

WITH_NUMPY_ALONE = """
import sys, numpy as np, batchtree as bt
bt.save({"x": np.arange(6, dtype="u1"), "y": np.ones((6, 2))}, "rows.npz")
loader = bt.DataLoader(bt.load("rows.npz"), 6, shuffle=True, transforms={"x": bt.transforms.Normalize(1, 2)})
assert sorted(next(iter(loader))["x"]) == [-0.5, 0, 0.5, 1, 1.5, 2]
assert "torch" not in sys.modules
"""

BESIDE_THE_OTHERS = """
import io, numpy as np
file = io.BytesIO()
PIL.Image.fromarray(np.arange(192, dtype="u1").reshape(8, 8, 3)).save(file, "JPEG")
table = batchtree.from_table(pyarrow.table({"image": [file.getvalue()]}))
for framework, kind in (("torch", torch.Tensor), ("jax", jax.Array)):
    steps = {"image": batchtree.transforms.DecodeImage()}
    image = next(iter(batchtree.DataLoader(table, 1, transforms=steps, framework=framework)))["image"][0]
    assert isinstance(image, kind)
    assert np.abs(np.asarray(image + 0.0).transpose(1, 2, 0) - np.asarray(PIL.Image.open(file))).max() <= 1
"""


def example(language):
    return "".join(re.findall(rf"```{language}\n(.*?)```", (ROOT / "README.md").read_text(), re.DOTALL))


@pytest.fixture
def run(tmp_path):
    return runner_in(tmp_path)


def runner_in(folder):
    # The same relative paths in each build let ccache serve all but the first.
    variables = {
        "CCACHE_BASEDIR": str(folder.parent),
        "TMPDIR": str(folder),
        "SKBUILD_BUILD_DIR": "build/route",
        "PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}",
    }
    inherited = {name: value for name, value in os.environ.items() if name != "PYTHONPATH"}

    def run(*command):
        done = subprocess.run(command, cwd=folder, env=inherited | variables, capture_output=True, text=True)
        assert done.returncode == 0, f"{command}\n{done.stdout[-4000:]}\n{done.stderr[-4000:]}"
        return done.stdout.strip()

    return run


@pytest.fixture(scope="module")
def dist(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dist")
    run = runner_in(folder)
    run("git", "clone", ROOT, "clone")
    run("clone/scripts/build-dist")
    return folder / "clone" / "dist"


def install(run, source):
    run(sys.executable, "-m", "venv", "env")
    run("env/bin/pip", "install", source)
    run("env/bin/python", "-c", WITH_NUMPY_ALONE)
    assert "uint8" in run("env/bin/batchtree", "inspect", "rows.npz")
    # The frameworks are large, so they are borrowed from this environment, after the new one's own packages.
    packages = Path(run("env/bin/python", "-c", "import site; print(site.getsitepackages()[0])"))
    (packages / "frameworks.pth").write_text(site.getsitepackages()[0])
    found = run(
        "env/bin/python", "-c", example("python") + "import batchtree; print(batchtree._core.__file__)"
    )
    assert Path(found).parent == packages / "batchtree"
    return Path(found)


def test_the_wheel(run, dist):
    module = install(run, next(dist.glob("*.whl")))
    assert {"py.typed", "_core.pyi"} <= {path.name for path in module.parent.iterdir()}
    assert run("nm", "--dynamic", "--defined-only", "--format=just-symbols", module) == "PyInit__core"
    for line in run("ldd", module).splitlines():
        assert "batchtree.libs" in line or re.search(SYSTEM_LIBRARIES, line), line
    # Between them, the two orders have each pair both ways round.
    modules = ["batchtree", "torch", "jax", "pyarrow", "PIL.Image"]
    for order in (modules, modules[::-1]):
        run("env/bin/python", "-c", f"import {', '.join(order)}{BESIDE_THE_OTHERS}")


def test_the_sdist(run, dist):
    install(run, next(dist.glob("*.tar.gz")))


def test_a_git_address(run):
    install(run, f"git+{ROOT.as_uri()}")


def build_consumer(run, folder, *options):
    shutil.copytree(Path(__file__).with_name("consumer"), folder / "consumer")
    (folder / "consumer" / "main.cpp").write_text(CPP_PROGRAM.replace("EXAMPLE", example("cpp")))
    run("cmake", "-S", "consumer", "-B", "built", "-G", "Ninja", *options)
    run("cmake", "--build", "built")
    assert run("built/consumer", FASHION) == "60000"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The C++ library, installed and then moved, with its sources gone."""
    folder = tmp_path_factory.mktemp("installed")
    run = runner_in(folder)
    run("git", "clone", ROOT, "clone")
    run("cmake", "-S", "clone", "-B", "clone/build/route", "-G", "Ninja")
    run("cmake", "--build", "clone/build/route")
    run("cmake", "--install", "clone/build/route", "--prefix", "installed")
    shutil.rmtree(folder / "clone")
    return (folder / "installed").rename(folder / "moved")


def test_find_package_and_pkg_config(run, tmp_path, installed):
    build_consumer(run, tmp_path, f"-DCMAKE_PREFIX_PATH={installed}")
    flags = run("pkg-config", "--cflags", "--libs", next(installed.rglob("batchtree.pc")))
    run("c++", "consumer/main.cpp", *flags.split(), "-o", "plain")
    assert run("./plain", FASHION) == "60000"


def build_with_libtorch(run, project, installed):
    libtorch = run(sys.executable, "-c", "import torch; print(torch.utils.cmake_prefix_path)")
    run("cmake", "-S", project, "-B", "built", "-G", "Ninja", f"-DCMAKE_PREFIX_PATH={installed};{libtorch}")
    run("cmake", "--build", "built")


def test_tensors_are_shared_with_libtorch(run, installed):
    build_with_libtorch(run, Path(__file__).with_name("libtorch"), installed)
    assert "PASSED" in run("built/libtorch_test")


def test_the_libtorch_example_learns(run, installed):
    build_with_libtorch(run, ROOT / "examples" / "libtorch", installed)
    assert float(run("built/train_libtorch", FASHION).split()[-1]) > 0.8


def test_fetch_content(run, tmp_path):
    revision = run("git", "-C", ROOT, "rev-parse", "HEAD")
    build_consumer(run, tmp_path, f"-DREPOSITORY={ROOT.as_uri()}", f"-DREVISION={revision}")
