"""`on_error="skip"`: each batch is what it would have been, less its broken rows."""

import pickle
import random
import warnings

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import assert_same
from support.images import encoded, photograph

ROWS = 14
pytestmark = pytest.mark.filterwarnings("ignore:DataLoader. skipped a row")


def files(folder, broken=()):
    """Those that are broken are missing, no image, or cut short."""
    folder.mkdir()
    paths = [folder / f"{row}.jpg" for row in range(ROWS)]
    for row, path in enumerate(paths):
        data = encoded(photograph(40 + row, 50, 10 * row, 20 * row))
        if row not in broken or row % 3:
            path.write_bytes(data if row not in broken else [b"<html>", data[:-200]][row % 3 - 1])
    return paths


def table(images, masks):
    return btt.TensorDict(
        {
            "row": torch.arange(ROWS),
            "image": bt.Ragged.from_files(images),
            "mask": bt.Ragged.from_files(masks),
            "grid": torch.arange(ROWS * 36.0).view(ROWS, 1, 6, 6),
            "weight": torch.arange(1.0 * ROWS, requires_grad=True),
            "tokens": bt.Ragged([[row] * (row % 4) for row in range(ROWS)]),
        },
        [ROWS],
    )


def unchanged(rows):
    return rows


DECODE = [T.DecodeImage(), T.RandomResizedCrop(8), T.RandomHorizontalFlip()]
STEPS = {
    "image": [*DECODE, unchanged, T.RandomCrop(5), T.ColorJitter(0.5)],
    "mask": DECODE,
    "grid": [T.RandomCrop(5), unchanged, T.RandomCrop(2)],
    "tokens": T.PadSequence(max_length=1, mask="filled"),
}


def assert_sound_rows_of(whole, broken, batches):
    expected = [(batch, [row not in broken for row in batch["row"].tolist()]) for batch in whole]
    expected = [(batch, torch.tensor(sound)) for batch, sound in expected if any(sound)]
    assert len(batches) == len(expected)
    for actual, (batch, sound) in zip(batches, expected, strict=True):
        assert set(actual.keys()) == set(batch.keys())
        for key, value in batch.items():
            if isinstance(value, torch.Tensor):
                assert_same(actual[key], value[sound])
            else:
                assert list(actual[key]) == [item for item, kept in zip(value, sound, strict=True) if kept]


@pytest.mark.parametrize("seed", range(12))
def test_the_other_rows_and_their_draws_stay_and_resume(seed, tmp_path):
    draws = random.Random(seed)
    images, masks = (set(draws.sample(range(ROWS), draws.choice([0, 1, 3, 8]))) for _ in range(2))
    sound = files(tmp_path / "sound")
    data = table(files(tmp_path / "images", images), files(tmp_path / "masks", masks))
    options = {"batch_size": draws.choice([1, 2, 5, 14]), "shuffle": True, "seed": seed, "transforms": STEPS}
    options["num_threads"] = draws.choice([0, 3])
    whole = list(btt.DataLoader(table(sound, sound), **options))
    loader = btt.DataLoader(data, on_error="skip", **options)
    batches, states = [], []
    for batch in loader:
        batches.append(batch)
        states.append(loader.state_dict())
    assert_sound_rows_of(whole, images | masks, batches)
    assert (loader.stats()["skipped"], loader.stats()["batches"]) == (len(images | masks), len(batches))
    for done, state in enumerate(states, 1):
        if state["position"]:
            resumed = btt.DataLoader(data, on_error="skip", **options)
            resumed.load_state_dict(state)
            assert_sound_rows_of(whole, images | masks, batches[:done] + list(resumed))


def test_each_broken_file_is_named_once_and_the_default_raises(tmp_path):
    data = bt.TensorDataset(image=bt.Ragged.from_files(files(tmp_path / "a", {0, 4, 5})))
    loader = bt.DataLoader(data, 4, transforms={"image": DECODE}, on_error="skip")
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        assert [len(batch.image) for batch in pickle.loads(pickle.dumps(loader))] == [3, 2, 4, 2]
    for warning, name in zip(caught, ("/0.jpg", "/4.jpg", "/5.jpg"), strict=True):
        assert name in str(warning.message)
    with pytest.raises(FileNotFoundError, match=r"0\.jpg"):
        list(bt.DataLoader(data, 4, transforms={"image": DECODE}))
    with pytest.raises(bt.ArgumentError, match="on_error"):
        bt.DataLoader(data, on_error="ignore")


def test_rows_that_fail_after_a_callable_leave_the_fields_that_are_done(tmp_path):
    paths = files(tmp_path / "a", {0, 1, 5})
    data = bt.TensorDataset(name=[path.stem for path in paths], image=bt.Ragged.from_files(paths))
    steps = {"name": lambda names: [int(name) for name in names], "image": [unchanged, *DECODE]}
    loader = bt.DataLoader(data, 7, transforms=steps, on_error="skip")
    batch = next(iter(loader))
    assert (batch.name, len(batch.image), loader.stats()["skipped"]) == ([2, 3, 4, 6], 4, 3)


def test_what_is_no_fault_of_one_row_still_raises(tmp_path):
    data = bt.TensorDataset(image=bt.Ragged.from_files(files(tmp_path / "a", {0})))
    with pytest.raises(bt.ShapeError, match=r"1\.jpg.*2\.jpg.*add Resize"):
        list(bt.DataLoader(data, 4, transforms={"image": T.DecodeImage()}, on_error="skip"))
    with pytest.raises(IndexError):
        list(bt.DataLoader(data, 2, sampler=[1, 99], on_error="skip"))


class Files:
    def __init__(self, paths):
        self.paths = paths

    def __len__(self):
        return len(self.paths)

    def __getitem__(self, row):
        info = torch_data.get_worker_info()
        assert info is None or isinstance(info.dataset, Files | torch_data.Subset)
        grid = torch.arange(36.0).view(1, 6, 6) + row
        return {"row": row, "name": str(row), "image": self.paths[row].read_bytes(), "grid": grid}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("in_subset", [False, True])
def test_a_python_dataset_may_fail_to_give_a_row_or_give_a_broken_one(workers, in_subset, tmp_path):
    def loader(paths, **options):
        data = torch_data.Subset(Files(paths), range(ROWS)) if in_subset else Files(paths)
        steps = {key: STEPS[key] for key in ("image", "grid")}
        return btt.DataLoader(data, 3, num_workers=workers, transforms=steps, seed=1, **options)

    broken = {0, 3, 4, 5, 6, 7, 12, 13}
    paths = files(tmp_path / "broken", broken)
    skipping, resumed = loader(paths, on_error="skip"), loader(paths, on_error="skip")
    whole = list(loader(files(tmp_path / "sound")))
    with pytest.warns(UserWarning, match=r"row 0: FileNotFoundError: .*0\.jpg"):
        first = next(batches := iter(skipping))
    resumed.load_state_dict(skipping.state_dict())
    assert_sound_rows_of(whole, broken, [first, *batches])
    assert_sound_rows_of(whole, broken, [first, *resumed])
    assert skipping.stats()["skipped"] == len(broken)


class Odd:
    def __len__(self):
        return 6

    def __getitem__(self, row):
        return 6 // (row % 2) * row


class OddAtOnce(Odd):
    def __getitems__(self, rows):
        return np.array([self[row] for row in rows])


@pytest.mark.parametrize("workers", [0, 1])
def test_any_collation_gets_only_the_samples_that_were_read(workers):
    def loaded(data, size, **options):
        return list(btt.DataLoader(data, size, num_workers=workers, on_error="skip", **options))

    assert loaded(Odd(), None) == loaded(Odd(), 1, collate_fn=sum) == [6, 18, 30]
    assert loaded(Odd(), 4, collate_fn=tuple) == loaded(OddAtOnce(), 4, collate_fn=tuple) == [(6, 18), (30,)]


def test_rows_are_not_taken_out_of_a_batch_of_unknown_layout():
    images = [encoded(photograph()), b"no image"]
    with pytest.raises(bt.FileFormatError):
        list(
            bt.DataLoader(images, 2, collate_fn=lambda rows: [rows], transforms={0: DECODE}, on_error="skip")
        )


def test_an_iterable_dataset_loses_the_rows_that_do_not_decode():
    class Stream:
        def __iter__(self):
            return iter([(b"no image", 0), (encoded(photograph()), 1)])

    ((images, labels),) = bt.DataLoader(Stream(), 2, transforms={0: DECODE}, on_error="skip")
    assert (images.shape, labels.tolist()) == ((1, 3, 8, 8), [1])
    assert [label for _, label in bt.DataLoader(Stream(), None, transforms={0: DECODE}, on_error="skip")] == [
        1
    ]
