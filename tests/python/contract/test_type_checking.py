"""What a user's type checker makes of the installed package."""

import os
import re

import mypy.api

import batchtree as bt


def test_mypy_knows_every_method_of_a_dict_and_no_other(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    names = [name for name in dir(bt.TensorDict) if not name.startswith("_") and hasattr(bt.TensorDict, name)]
    lines = [
        "import batchtree",
        "td = batchtree.TensorDict()",
        *(f"td.{name}" for name in names),
        "td.unsqeeze(0)",
    ]
    (tmp_path / "program.py").write_text("\n".join([*lines, "td.sqrt().mul(2).unsqueeze(0).chunk(2)"]))
    # Reading the stubs of these would take a minute.
    skipped = ",".join(f"{name}.*" for name in ("torch", "jax", "pandas", "PIL", "torchvision", "datasets"))
    (tmp_path / "mypy.ini").write_text(
        f"[mypy]\n[mypy-{skipped}]\nfollow_imports = skip\nfollow_imports_for_stubs = True"
    )
    report, _, _ = mypy.api.run(["program.py", "--follow-imports=silent", f"--cache-dir={os.devnull}"])
    assert re.findall(r"program.py:(\d+): error", report) == [str(len(lines))], report
