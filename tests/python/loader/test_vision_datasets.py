"""torchvision's datasets under our loader, against the same objects under torch's."""

import copy
import json
import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torch.utils import data as torch_data
from torchvision import datasets
from torchvision import transforms as v1

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import FIXTURES, run_script, vision
from support.vision import DATASETS, ROWS, assert_same_batches


def plain():
    return v1.Compose([v1.Resize(24), v1.CenterCrop(20), v1.ToTensor(), v1.Normalize([0.4], [0.25])])


def assert_native_and_same(dataset):
    assert_same_batches(btt.DataLoader(dataset, 5, native=True), torch_data.DataLoader(dataset, 5), atol=0)


def assert_in_python_and_same(dataset, cause):
    loader = btt.DataLoader(dataset, 5)
    assert cause in loader.explain().partition("because")[2]
    assert_same_batches(loader, torch_data.DataLoader(dataset, 5), atol=0)


@pytest.mark.parametrize("name", DATASETS)
def test_each_dataset_goes_native_with_torchs_batches(name, tmp_path):
    assert_native_and_same(DATASETS[name](tmp_path, plain()))


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10", "ImageFolder"])
def test_subsets_splits_and_joins_go_native(name, tmp_path):
    dataset = DATASETS[name](tmp_path, plain())
    first, second = torch_data.random_split(dataset, [7, 5])
    assert_native_and_same(torch_data.Subset(dataset, [5, 0, -1, 5]))
    assert_native_and_same(first)
    assert_native_and_same(second + DATASETS[name](tmp_path, plain()) + first)


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10", "ImageFolder"])
def test_the_loader_without_torch_gives_the_kinds_of_array_that_python_would(name, tmp_path):
    dataset = DATASETS[name](tmp_path, plain())
    assert_same_batches(bt.DataLoader(dataset, 5, native=True), bt.DataLoader(dataset, 5, native=False))


@pytest.mark.parametrize("name", ["MNIST", "CIFAR10", "ImageFolder"])
def test_each_part_of_a_join_keeps_its_own_transform(name, tmp_path):
    mirrored = v1.Compose([v1.RandomHorizontalFlip(1), v1.CenterCrop(20), v1.ToTensor()])
    first, second = (DATASETS[name](tmp_path, transform) for transform in (plain(), mirrored))
    joined = first + torch_data.Subset(second + first, [20, 3, 11, 12]) + second
    assert_native_and_same(
        torch_data.Subset(joined, torch.randperm(len(joined), generator=torch.Generator()))
    )
    second.transform = v1.Compose([v1.CenterCrop(20), v1.PILToTensor()])
    assert_in_python_and_same(first + second, "different dtypes")


def test_only_the_augmented_part_of_a_join_changes_by_epoch(tmp_path):
    loader = btt.DataLoader(vision.cifar(tmp_path, v1.ToTensor()) + augmented(tmp_path), ROWS, native=True)
    first, second = ([images for images, _ in loader] for _ in range(2))
    assert list(map(torch.equal, first, second)) == [True, False]


@pytest.mark.parametrize("name", ["CIFAR10", "ImageFolder"])
def test_a_function_of_rows_goes_native_unless_it_gives_several_views(name, tmp_path):
    dataset = DATASETS[name](tmp_path, v1.Compose([plain(), T.PerRow(torch.flatten)]))
    assert_native_and_same(dataset)
    dataset.transform = v1.Compose([plain(), T.PerRow(lambda image: [image, -image])])
    (views, _), (expected, _) = (
        next(iter(make(dataset, 2))) for make in (btt.DataLoader, torch_data.DataLoader)
    )
    torch.testing.assert_close(views, expected)


def test_what_a_script_changes_shows_in_the_next_pass(tmp_path):
    dataset = vision.cifar(tmp_path, plain())
    ours = btt.DataLoader(dataset, 5, native=True)
    changes = [
        lambda: dataset.targets.__setitem__(3, 99),
        lambda: setattr(dataset, "data", dataset.data[::-1][:9]),
        lambda: setattr(dataset, "targets", np.array(dataset.targets, np.int16)),
        lambda: setattr(dataset, "targets", torch.eye(ROWS)),
        lambda: setattr(dataset, "targets", [0.5] * ROWS),
        lambda: setattr(dataset, "targets", list(np.arange(ROWS, dtype=np.int32))),
        lambda: setattr(dataset.transform.transforms[1], "size", (8, 6)),
        lambda: dataset.transform.transforms.insert(0, v1.Pad(3)),
        lambda: setattr(dataset, "transform", v1.PILToTensor()),
        lambda: setattr(dataset, "data", dataset.data[..., 1]),
    ]
    for change in changes:
        list(ours)
        change()
        assert_same_batches(ours, torch_data.DataLoader(dataset, 5))


def test_changed_samples_show_in_the_next_pass(tmp_path):
    dataset = vision.image_folder(tmp_path, plain())
    ours = btt.DataLoader(dataset, 5, native=True)
    changes = [
        dataset.samples.reverse,
        lambda: dataset.samples.__setitem__(2, (dataset.samples[0][0], 7)),
        dataset.samples.pop,
        lambda: setattr(dataset, "samples", [list(pair) for pair in dataset.samples]),
        lambda: dataset.samples[1].__setitem__(1, 8),
        # torchvision never reads these.
        lambda: setattr(dataset, "targets", [0] * ROWS),
    ]
    for change in changes:
        list(ours)
        change()
        assert_same_batches(ours, torch_data.DataLoader(dataset, 5))


def test_mnist_gives_int64_whatever_its_targets_are(tmp_path):
    dataset = vision.mnist(tmp_path, v1.ToTensor())
    for targets in (dataset.targets.tolist(), dataset.targets.numpy().astype("u1"), dataset.targets > 4):
        dataset.targets = targets
        assert_native_and_same(dataset)


class Indexed(datasets.MNIST):
    def __getitem__(self, index):
        return *super().__getitem__(index), index


class Renamed(datasets.MNIST):
    classes = tuple("abcdefghij")


def test_a_subclass_stays_in_python_only_if_it_overrides_item_access(tmp_path):
    assert_in_python_and_same(vision.mnist(tmp_path, plain(), Indexed), "Indexed overrides __getitem__")
    assert_native_and_same(vision.mnist(tmp_path, plain(), Renamed))


def test_a_namesake_or_a_patched_class_stays_in_python(tmp_path, monkeypatch):
    dataset = vision.mnist(tmp_path, plain())
    methods = {
        "__len__": lambda _: 3,
        "__getitem__": lambda _, row: (row, row),
        "__module__": "torchvision.datasets.mnist",
    }
    assert_in_python_and_same(type("MNIST", (), methods)(), "does not know MNIST")
    monkeypatch.setattr(datasets.MNIST, "__getitem__", methods["__getitem__"])
    assert_in_python_and_same(dataset, "MNIST.__getitem__ has been replaced")


def upside_down(path):
    return Image.open(path).convert("RGB").rotate(180)


def test_what_the_engine_lacks_is_named(tmp_path):
    folder, cifar = vision.image_folder(tmp_path, plain()), vision.cifar(tmp_path, plain())
    cases = [
        (folder, "loader", upside_down, "the loader upside_down"),
        (folder, "target_transform", float, "a target_transform"),
        (folder, "transform", v1.Compose([plain(), v1.Lambda(torch.flatten)]), "no op for Lambda"),
        (folder, "transform", v1.Compose([plain(), torch.flatten]), "no op for flatten"),
        (cifar, "targets", [1, 2.5] * ROWS, "not numbers of one type"),
        (cifar, "data", list(cifar.data), "not the usual array"),
    ]
    for dataset, name, value, cause in cases:
        changed = copy.copy(dataset)
        setattr(changed, name, value)
        assert_in_python_and_same(changed, cause)
        with pytest.raises(bt.ArgumentError, match=cause):
            btt.DataLoader(changed, native=True)


@pytest.mark.parametrize(
    "transform",
    [
        None,
        v1.Resize(8),
        v1.Compose([v1.Normalize([0], [1]), v1.ToTensor()]),
        v1.Compose([v1.ToTensor(), v1.ToTensor()]),
        v1.Compose([v1.ToTensor(), v1.Normalize([0] * 3, [1] * 3)]),
        v1.Compose([v1.PILToTensor(), v1.Normalize([0], [1])]),
        v1.Compose([v1.RandomCrop(40), v1.ToTensor()]),
    ],
)
def test_a_transform_that_fails_under_torch_fails_alike(transform, tmp_path):
    dataset, errors = vision.mnist(tmp_path, transform), []
    for loader in (torch_data.DataLoader, btt.DataLoader):
        with pytest.raises((TypeError, ValueError, RuntimeError)) as caught:
            list(loader(dataset, 4))
        errors.append((caught.type, str(caught.value)))
    assert errors[0] == errors[1]


def test_the_loaders_own_steps_follow_the_datasets(tmp_path):
    dataset = vision.cifar(tmp_path, plain())
    for steps in ({0: [T.CenterCrop(4), torch.abs], 1: T.OneHot(10)}, {-1: T.OneHot(10), -2: T.Clip(0, 1)}):
        ours, python = (
            btt.DataLoader(dataset, 5, transforms=steps, native=native) for native in (True, False)
        )
        assert_same_batches(ours, python)


def test_a_loader_rebuilt_from_its_parts_transforms_once(tmp_path):
    ours = btt.DataLoader(vision.cifar(tmp_path, plain()), 5, transforms={0: T.CenterCrop(4)})
    rebuilt = torch_data.DataLoader(
        ours.dataset, batch_sampler=ours.batch_sampler, collate_fn=ours.collate_fn
    )
    assert_same_batches(ours, rebuilt)
    assert_same_batches(pickle.loads(pickle.dumps(ours)), rebuilt)


def augmented(root):
    return vision.cifar(root, v1.Compose([v1.RandomCrop(32, 4), v1.RandomHorizontalFlip(), v1.ToTensor()]))


def test_random_steps_follow_the_seed_and_differ_by_row_and_epoch(tmp_path):
    dataset = torch_data.Subset(augmented(tmp_path), [0] * 64)

    def two_epochs(seed):
        torch.manual_seed(seed)
        loader = btt.DataLoader(dataset, 64, num_workers=2, native=True)
        return [next(iter(loader))[0] for _ in range(2)]

    first, second = two_epochs(0)
    assert len(first.unique(dim=0)) > 40
    assert not torch.equal(first, second)
    assert torch.equal(first, two_epochs(0)[0])
    assert not torch.equal(first, two_epochs(1)[0])


def test_random_steps_resume_exactly(tmp_path):
    loader = btt.DataLoader(augmented(tmp_path), 4)
    batches = iter(loader)
    next(batches)
    resumed = btt.DataLoader(augmented(tmp_path), 4)
    resumed.load_state_dict(loader.state_dict())
    assert_same_batches(resumed, batches, atol=0)


@pytest.mark.parametrize("name", vision.STORED_LOADERS)
def test_a_released_state_resumes_on_the_same_rows(name, tmp_path):
    stored = json.loads((FIXTURES / "vision-states-1.json").read_text())[name]
    loader = vision.STORED_LOADERS[name](tmp_path)
    loader.load_state_dict(stored["state"])
    assert "Python" not in loader.explain()
    assert [vision.summary(loader) for _ in range(2)] == stored["resumed"]


def test_a_picture_past_pillows_limit_is_refused_until_a_script_lifts_it(tmp_path, monkeypatch):
    dataset = vision.image_folder(tmp_path, plain())
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", 100)
    with pytest.raises(bt.Error, match=r"0\.jpg"):
        list(btt.DataLoader(dataset, 5))
    monkeypatch.setattr(Image, "MAX_IMAGE_PIXELS", None)
    assert_native_and_same(dataset)


def test_torchvision_is_never_imported():
    script = """
import sys, batchtree.torch as bt
list(bt.DataLoader(list(range(3))))
print("torchvision" in sys.modules)
"""
    assert run_script(script) == "False"
