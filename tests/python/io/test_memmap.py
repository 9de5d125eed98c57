import json
import shutil

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch as ours
from support import FIXTURES, TORCH_DTYPES
from support.files import described

KEYS = ["a/b", "é %x", "..", ".", "", "../up", '\n"*:<>?\\|', "meta"]


def sample(module):
    entries = {key: torch.full((2, 3), i) for i, key in enumerate(KEYS)}
    entries |= {str(dtype): torch.arange(2).to(dtype) for dtype in [*TORCH_DTYPES, torch.complex128]}
    entries |= {
        "empty": torch.ones(2, 0),
        "turned": torch.arange(6.0).reshape(3, 2).T,
        "d/e": module.TensorDict({"z": torch.ones(2, 3), "none": {}}, [2, 3], names=["row", "step"]),
        "text": "é",
        "config": module.NonTensorData({"a": [1, 2.5, None]}),
        "each": module.NonTensorStack("a", "b"),
    }
    return module.TensorDict(entries, [2], names=["row"])


def unordered(tree):
    return sorted(map(repr, described(tree)[2])), described(tree)[:2]


def test_theirs_loads_here(tmp_path):
    sample(tensordict).memmap(tmp_path)
    for loaded in (ours.TensorDict.load_memmap(tmp_path), bt.load(str(tmp_path), mmap=False)):
        assert described(loaded) == described(sample(ours))
    assert isinstance(ours.TensorDict.load_memmap(tmp_path)["turned"], torch.Tensor)


def test_ours_loads_there(tmp_path):
    mapped = sample(ours).memmap(tmp_path / "new" / "folder")
    assert (type(mapped), mapped.is_locked, described(mapped)) == (
        ours.TensorDict,
        True,
        described(sample(ours)),
    )
    theirs = tensordict.TensorDict.load_memmap(tmp_path / "new" / "folder", allow_pickle=False)
    theirs = theirs.apply(lambda tensor: tensor.clone().as_subclass(torch.Tensor), filter_empty=False)
    assert unordered(bt.from_tensordict(theirs)) == unordered(sample(ours))


def test_version_1_opens():
    assert described(bt.load(FIXTURES / "memmap-1")) == described(
        bt.TensorDict({"x y": np.arange(2), "next": {"note": "text"}}, [2], names=["row"])
    )


def test_arrays_keep_their_kind_and_strings_become_values(tmp_path):
    assert isinstance(bt.TensorDict(x=torch.ones(2)).memmap(tmp_path / "a")["x"], torch.Tensor)
    mapped = bt.TensorDict(x=np.ones(2), s=np.array(["a", "b"]), batch_size=[2]).memmap(tmp_path / "b")
    assert (type(mapped["x"]), mapped["s"]) == (np.ndarray, ["a", "b"])


@tensordict.tensorclass
class TheirStep:
    x: torch.Tensor
    note: str
    absent: torch.Tensor = None


@ours.tensorclass
class Step:
    x: torch.Tensor
    note: str
    absent: torch.Tensor = None


def test_tensorclasses_and_lazy_stacks(tmp_path):
    TheirStep(torch.ones(2), "n", batch_size=[2]).memmap(tmp_path / "class")
    step = Step.load_memmap(tmp_path / "class")
    assert (step.x.tolist(), step.note, step.absent) == ([1, 1], "n", None)
    assert type(step.memmap(tmp_path / "again")) is Step
    rows = [tensordict.TensorDict(x=torch.full((3,), i), note=str(i), batch_size=[3]) for i in range(2)]
    tensordict.lazy_stack(rows, 1).memmap(tmp_path / "lazy")
    loaded = bt.load(tmp_path / "lazy")
    assert (loaded["x"].tolist(), loaded["note"]) == ([[0, 1]] * 3, [["0", "1"]] * 3)


def test_longer_files_unescaped_names_and_stray_files(tmp_path):
    folder = tmp_path / "folder"
    tensordict.TensorDict({"a b": torch.ones(2), "n": {"x": torch.ones(2)}}, [2]).memmap(
        folder, robust_key=False
    )
    with (folder / "a b.memmap").open("ab") as file:
        file.write(bytes(99))
    strays = [folder / "notes.txt", folder / "n" / ".DS_Store", folder / "plots" / "a.png"]
    for stray in strays:
        stray.parent.mkdir(exist_ok=True)
        stray.write_text("mine")
    assert bt.load(folder)["a b"].tolist() == [1, 1]
    assert list(bt.TensorDict(other=np.ones(2)).memmap(folder).keys()) == ["other"]
    assert [stray.read_text() for stray in strays] == ["mine"] * 3
    assert [path.name for path in tmp_path.rglob("*.memmap")] == ["other.memmap"]


def edit(folder, **changes):
    meta = json.loads((folder / "meta.json").read_text())
    (folder / "meta.json").write_text(json.dumps(meta | changes))


LEAF = {"shape": [2], "dtype": "torch.int64"}


@pytest.mark.parametrize(
    ("damage", "cause"),
    [
        (lambda folder: (folder / "x%20y.memmap").write_bytes(bytes(15)), "x%20y.memmap.*truncated"),
        (lambda folder: (folder / "x%20y.memmap").unlink(), '"x y" has no'),
        (lambda folder: (folder / "next" / "meta.json").unlink(), "next/meta.json.*missing"),
        (lambda folder: edit(folder, **{"../outside": LEAF}), "inside the folder"),
        (lambda folder: edit(folder, **{str(folder.parent / "outside"): LEAF}), "inside the folder"),
        (lambda folder: edit(folder, **{"..": {"type": "TensorDict"}}), "inside the folder"),
        (lambda folder: edit(folder, **{"x y": LEAF | {"shape": [2**40] * 2}}), "2.56"),
        (lambda folder: edit(folder, **{"x y": LEAF | {"is_nested": True}}), "nested tensors"),
        (lambda folder: edit(folder, _format_version=2), "version 2"),
        (
            lambda folder: (edit(folder, loop={"type": "TensorDict"}), (folder / "loop").symlink_to(".")),
            "link",
        ),
        (
            lambda folder: tensordict.TensorDict(r=tensordict.NonTensorData(range(3))).memmap(folder),
            '"r" is pickled',
        ),
    ],
)
def test_bad_folders_are_named_with_the_cause(tmp_path, damage, cause):
    folder = shutil.copytree(FIXTURES / "memmap-1", tmp_path / "folder")
    (tmp_path / "outside.memmap").write_bytes(bytes(16))
    damage(folder)
    with pytest.raises(bt.FileFormatError, match=f"folder/.*{cause}"):
        bt.load(folder)


def test_what_cannot_be_written_leaves_nothing(tmp_path):
    for entries in ({"shape": np.ones(2)}, {"n": {"x": bt.zeros([2], "int4")}}):
        with pytest.raises(bt.Error, match="field"):
            bt.TensorDict({"first": np.ones(2)} | entries).memmap(tmp_path / "folder")
        assert not list(tmp_path.iterdir())
    (tmp_path / "meta.json").write_text('{"title": "mine"}')
    with pytest.raises(bt.FileFormatError, match="not tensordict's"):
        bt.TensorDict().memmap(tmp_path)
    with pytest.raises(RuntimeError, match="existsok"):
        bt.TensorDict().memmap(tmp_path, existsok=False)
    with pytest.raises(ValueError, match="mode must be"):
        bt.TensorDict.load_memmap(FIXTURES / "memmap-1", mode="w")
