"""Whatever a released version stored still opens, and gives what it gave."""

import dataclasses
import io
import json
import pickle
import pkgutil
import typing

import jax
import numpy as np
import pytest
import torch
from torch.utils import _pytree

import batchtree as bt
import batchtree.torch as btt
from batchtree import _compat
from support import FIXTURES, assert_same, run_script
from support.files import described
from support.stored_loaders import LOADERS, as_lists, resumed, two_passes
from support.stored_objects import OBJECTS, Rays, Step, checkpoint, public_references
from support.write_fixtures import mapped_dict, ragged_rows, writers

PICKLES = FIXTURES / "pickles-1"

pytestmark = pytest.mark.filterwarnings("ignore:.*LeafSpec:FutureWarning")


def shown(value):
    """What a user can see of it, as values that compare."""
    if isinstance(value, list | tuple):
        seen = list(map(shown, value))
    elif bt.is_tensorclass(value) or isinstance(value, bt.TensorDataclass):
        seen = described(value._as_tagged_dict())
    elif isinstance(value, bt.TensorDict):
        seen = described(value), str(value.device), value.is_locked, [type(each) for each in value.values()]
    elif isinstance(value, bt.Tensor):
        seen = described(value), value.has_grad() and value.grad.tolist()
    elif isinstance(value, bt.TensorDataset | bt.Windows | bt.Packed | bt.Mixture):
        seen = [as_lists(value[row]) for row in range(len(value))]
    elif type(value).__module__ == "batchtree.samplers":
        seen = as_lists(list(bt.DataLoader(np.arange(3), sampler=value, seed=0)))
    elif isinstance(value, _pytree.TreeSpec | jax.tree_util.PyTreeDef):
        seen = shown(value.unflatten([torch.ones(3, 2)] * value.num_leaves))
    else:
        seen = repr(value)
    return type(value), seen


def paths_named_by(content):
    named = set()

    class Recorder(pickle.Unpickler):
        def find_class(self, module, name):
            if module.startswith("batchtree"):
                named.add(f"{module}.{name.partition('.')[0]}".removeprefix("batchtree."))
            return super().find_class(module, name)

    Recorder(io.BytesIO(content)).load()
    return named


def private(paths):
    return {path for path in paths if path.startswith("_") or "._" in path}


def test_no_fixture_is_missing():
    assert [name for name, _ in writers() if not (FIXTURES / name).exists()] == []


@pytest.mark.parametrize("name", OBJECTS)
def test_a_released_pickle_opens(name):
    assert shown(pickle.loads((PICKLES / f"{name}.pickle").read_bytes())) == shown(OBJECTS[name]())


@pytest.mark.parametrize("name", OBJECTS)
def test_a_new_pickle_opens_and_names_only_public_paths(name):
    content = pickle.dumps(OBJECTS[name]())
    assert shown(pickle.loads(content)) == shown(OBJECTS[name]())
    assert private(paths_named_by(content)) == set()


def test_a_released_reference_to_a_class_function_or_method_opens():
    references = pickle.loads((PICKLES / "references.pickle").read_bytes())
    assert len(references) > 300
    assert [name for name, value in references.items() if value is not pkgutil.resolve_name(name)] == []


def test_a_new_reference_names_a_public_path():
    assert private(paths_named_by(pickle.dumps(public_references()))) == set()


def test_every_moved_path_has_a_fixture():
    stored = [*PICKLES.glob("*.pickle"), *FIXTURES.glob("loaders-1/*.pickle")]
    assert set(_compat.MOVED) <= set().union(*(paths_named_by(path.read_bytes()) for path in stored))


def test_an_old_path_is_found_before_the_package_is_imported():
    script = f"import pickle; print(pickle.load(open({str(PICKLES / 'ragged.pickle')!r}, 'rb'))[1].tolist())"
    assert run_script(script) == "['é', '']"


def test_torch_loads_released_and_new_checkpoints_with_weights_only(tmp_path):
    torch.save(checkpoint(), tmp_path / "new.pt")
    for path in (PICKLES / "weights-only.pt", tmp_path / "new.pt"):
        assert shown(list(torch.load(path, weights_only=True).values())) == shown(list(checkpoint().values()))


def test_the_type_hints_of_subclasses_resolve():
    assert typing.get_type_hints(Rays).keys() >= {field.name for field in dataclasses.fields(Rays)}
    assert typing.get_type_hints(Step)["note"] is str


@pytest.mark.parametrize("name", LOADERS)
def test_a_released_state_and_a_released_loader_go_on_with_the_same_batches(name):
    path = FIXTURES / "loaders-1" / f"{name.replace(' ', '-')}.json"
    stored = json.loads(path.read_text())
    assert two_passes(resumed(name, stored["state"])) == stored["resumed"]
    assert two_passes(pickle.loads(path.with_suffix(".pickle").read_bytes())) == stored["unpickled"]


@pytest.mark.parametrize("name", LOADERS)
def test_a_new_pickle_of_a_loader_or_its_parts_names_only_public_paths(name):
    stored = json.loads((FIXTURES / "loaders-1" / f"{name.replace(' ', '-')}.json").read_text())
    loader = resumed(name, stored["state"])
    content = pickle.dumps((loader, loader.sampler, loader.batch_sampler, loader.collate_fn))
    assert private(paths_named_by(content)) == set()
    assert two_passes(pickle.loads(content)[0]) == stored["unpickled"]


def test_released_files_open():
    assert bt.load(FIXTURES / "array-1.npy").tolist() == ["é", "two"]
    assert bt.load(FIXTURES / "array-1.safetensors").tolist() == [[1], [2, 3]]
    assert_same(bt.load(FIXTURES / "compressed-1.npz")["a", "x"], np.arange(9))
    assert described(btt.TensorDict.load_memmap(FIXTURES / "memmap-1-torch")) == described(mapped_dict())
    shards = bt.open_dataset(FIXTURES / "dataset-1-ragged", "batchtree", verify=True)
    assert (shards.num_shards, shards.metadata) == (2, {"classes": '["é"]'})
    assert described(shards[:]) == described(bt.TensorDict(ragged_rows(), [6]))
