"""Each optional library has an extra, and doing without it gives the line that installs it."""

import tomllib

from batchtree._base.extras import EXTRAS
from support import ROOT, run_script


def test_the_errors_name_the_extras_of_the_package():
    declared = tomllib.loads((ROOT / "pyproject.toml").read_text())["project"]["optional-dependencies"]
    assert declared == {extra: [requirement] for extra, requirement in EXTRAS.values()}


def test_a_missing_library_is_an_error_with_the_line_that_installs_it(tmp_path):
    printed = run_script(f"""
        import os, sys

        class Absent:
            def find_spec(self, name, *_):
                if name in {list(EXTRAS)}:
                    raise ModuleNotFoundError(name, name=name)

        sys.meta_path.insert(0, Absent())
        import numpy as np, batchtree as bt

        os.chdir({str(tmp_path)!r})
        open("a.parquet", "wb").write(b"PAR1" + bytes(16) + b"PAR1")
        open("a.h5", "wb").write(b"\\x89HDF\\r\\n\\x1a\\n" + bytes(600))
        os.mkdir("a.zarr")
        open("a.zarr/zarr.json", "w").write('{{"zarr_format": 3, "node_type": "group"}}')
        for call in [
            lambda: __import__("batchtree.torch"),
            lambda: __import__("batchtree.transformers"),
            lambda: bt.Tensor([1]).torch(),
            lambda: list(bt.DataLoader([(1,), (2,)], num_workers=1)),
            lambda: list(bt.DataLoader(np.arange(2), framework="jax")),
            lambda: bt.load("a.parquet"),
            lambda: bt.open_dataset("a.h5"),
            lambda: bt.open_dataset("a.zarr"),
            lambda: bt.open_dataset("memory://a.tar"),
            lambda: bt.transforms.DecodeImage()(b"BM" + bytes(64)),
            lambda: bt.to_tensordict(bt.TensorDict()),
        ]:
            try:
                call()
            except (ImportError, bt.FileFormatError) as error:
                print(str(error).partition("pip install '")[2].partition("'")[0])
    """)
    libraries = ["torch"] * 4 + ["jax", "pyarrow", "h5py", "zarr", "fsspec", "PIL", "tensordict"]
    assert printed.splitlines() == [EXTRAS[library][1] for library in libraries]
