"""Shared streams, erasing, noise and mixing, against torchvision."""

import pickle

import numpy as np
import pytest
import scipy.stats
import torch
from torchvision.transforms import v2

import batchtree as bt
from batchtree import transforms as T
from support import assert_same


@pytest.fixture(autouse=True)
def _seeded():
    torch.manual_seed(0)


def assert_distributed_alike(ours, theirs):
    for mine, expected in zip(np.asarray(ours).T, np.asarray(theirs).T, strict=True):
        assert scipy.stats.ks_2samp(mine, expected).pvalue > 1e-3


def box_of(mask):
    """The top, left, height and width of the one rectangle in `mask`."""
    rows, columns = mask.any(1), mask.any(0)
    assert mask.sum() == rows.sum() * columns.sum()
    return [int(rows.int().argmax()), int(columns.int().argmax()), int(rows.sum()), int(columns.sum())]


def test_one_stream_moves_an_image_and_its_mask_alike():
    def moves(stream):
        kinds = (T.RandomHorizontalFlip, T.RandomVerticalFlip, T.RandomErasing)
        return [T.RandomCrop(6, padding=2, stream=stream), *(kind(stream=stream) for kind in kinds)]

    mask = torch.randint(1, 99, (64, 8, 9))
    data = bt.TensorDataset(mask[..., None].expand(-1, -1, -1, 3), mask, mask)
    first = [T.ToFormat("nchw", source="nhwc"), T.RandomHorizontalFlip(0)]
    ((image, same, other),) = bt.DataLoader(
        data, 64, seed=0, transforms={0: first + moves("a"), 1: moves("a"), 2: moves("b")}
    )
    assert_same(image[:, 2], same)
    assert not torch.equal(same, other)


def test_different_ops_of_one_stream_are_independent():
    flips = T.Compose([T.RandomHorizontalFlip(stream="a"), T.RandomVerticalFlip(stream="a")])
    corners = flips.batched(np.tile([[0, 1], [2, 3]], (4000, 1, 1)), seed=0)[:, 0, 0]
    assert scipy.stats.chisquare(np.bincount(corners, minlength=4)).pvalue > 1e-3


@pytest.mark.parametrize("options", [{}, {"p": 1, "scale": (0.5, 1), "ratio": (0.5, 1)}])
def test_erased_rectangles_are_distributed_as_torchvisions(options):
    images, theirs = torch.ones(1500, 1, 12, 20), v2.RandomErasing(**options)
    ours = T.RandomErasing(**options).batched(images, seed=0)
    assert_distributed_alike(
        [box_of(image[0] == 0) for image in ours], [box_of(theirs(image)[0] == 0) for image in images]
    )


@pytest.mark.parametrize("dtype", [torch.uint8, torch.bfloat16, torch.int64])
def test_erasing_fills_each_channel_in_any_format(dtype):
    images, erase = torch.zeros(9, 3, 7, 8, dtype=dtype), T.RandomErasing(1, value=(1, 2, 3))
    planes = erase.batched(images, seed=1)
    assert planes.flatten(1).any(1).all()
    assert_same(planes, planes[:, :1] * torch.tensor([1, 2, 3], dtype=dtype)[:, None, None])
    assert_same(
        T.Compose([T.ToFormat("nhwc", source="nchw"), erase]).batched(images, seed=1), planes.movedim(1, 3)
    )
    assert not images.any()


def test_noise_is_normal_into_its_tails():
    noise = T.GaussianNoise(3, 2, clip=False).batched(np.zeros((2000, 1001)), seed=0)
    standard = (noise - 3) / 2
    edges = np.r_[-np.inf, np.linspace(-4.2, 4.2, 85), np.inf]
    assert (
        scipy.stats.chisquare(
            np.histogram(standard, edges)[0], np.diff(scipy.stats.norm.cdf(edges)) * noise.size
        ).pvalue
        > 1e-3
    )
    assert (
        abs((standard[1:] * standard[:-1]).mean()) + abs((standard[:, 1:] * standard[:, :-1]).mean()) < 0.005
    )
    erased = T.RandomErasing(1, value="random").batched(np.zeros((20, 3, 30, 30), np.float32), seed=0)
    assert scipy.stats.kstest(erased[erased != 0], "norm").pvalue > 1e-3


@pytest.mark.parametrize("clip", [True, False])
@pytest.mark.parametrize(("dtype", "value"), [(torch.uint8, 230), (torch.float32, 0.9), (torch.float16, 0.1)])
def test_noise_is_distributed_as_torchvisions(dtype, value, clip):
    image = torch.full((3, 90, 90), value, dtype=dtype)
    ours, theirs = (kind(0.05, 0.2, clip)(image) for kind in (T.GaussianNoise, v2.GaussianNoise))
    assert (ours.dtype, ours.shape) == (theirs.dtype, theirs.shape)
    assert_distributed_alike(ours.reshape(-1, 1).float(), theirs.reshape(-1, 1).float())


@pytest.mark.parametrize("alpha", [0.2, 1.0, 4.0])
@pytest.mark.parametrize("name", ["MixUp", "CutMix"])
def test_mixing_is_torchvisions(name, alpha):
    images, labels = torch.eye(3)[:, :, None, None].expand(3, 3, 9, 14), torch.arange(3)
    shares = []
    for module in (T, v2):
        mix = getattr(module, name)(alpha=alpha, num_classes=3)
        results = [mix(images, labels) for _ in range(600)]
        for mixed, soft in results[:50]:
            # Each row's channels spell its class, so the pixels must agree with the labels.
            torch.testing.assert_close(mixed.mean((2, 3)), soft)
            torch.testing.assert_close(
                soft, torch.eye(3) * soft[0, 0] + torch.eye(3).roll(1, 0) * (1 - soft[0, 0])
            )
        shares.append([[float(soft[0, 0])] for _, soft in results])
    assert_distributed_alike(*shares)


@pytest.mark.parametrize("getter", ["y", 2, lambda batch: batch["y"]])
def test_mixing_finds_its_fields_and_leaves_the_rest(getter):
    arrays = {"x": np.eye(4, dtype=np.float32), "row": np.arange(4), "y": np.arange(4)}
    for dataset in (arrays, bt.TensorDict(arrays, [4])):
        (batch,) = bt.DataLoader(
            dataset, 4, batch_transform=T.MixUp(num_classes=4, labels_getter=getter), seed=0
        )
        assert_same((batch["x"], batch["row"]), (batch["y"], arrays["row"]))
        assert 0 < batch["x"][0, 0] < 1


@pytest.mark.parametrize(
    ("work", "error", "words"),
    [
        (lambda: T.RandomErasing(scale=(0.5, 2)), ValueError, "scale"),
        (lambda: T.RandomErasing(ratio=(0, 1)), ValueError, "ratio"),
        (lambda: T.RandomErasing(value="noise"), ValueError, "value"),
        (lambda: T.RandomErasing(value=(1, 2))(np.ones((3, 4, 4))), ValueError, "channels"),
        (lambda: T.RandomErasing()(np.ones(4)), ValueError, "height"),
        (lambda: T.GaussianNoise(sigma=-1), ValueError, "sigma"),
        (lambda: T.GaussianNoise()(np.ones(2, int)), TypeError, "int64"),
        (lambda: T.RandomCrop(2, stream=1), TypeError, "stream"),
        (lambda: T.MixUp(alpha=0), ValueError, "alpha"),
        (lambda: T.MixUp()(np.ones((2, 2)), np.arange(2)), ValueError, "num_classes"),
        (lambda: T.MixUp()(np.ones((2, 2), np.uint8), np.eye(2)), TypeError, "floats"),
        (lambda: T.CutMix()(np.ones((3, 2, 2)), np.eye(2)), ValueError, "2 labels"),
        (lambda: T.CutMix()(np.ones((2, 2, 2))), ValueError, "images and labels"),
    ],
)
def test_bad_arguments_are_refused(work, error, words):
    with pytest.raises(error, match=words):
        work()


@pytest.mark.parametrize("shape", [(0, 1, 4, 4), (2, 0, 4, 4), (2, 1, 0, 4), (1, 1, 1, 1)])
def test_empty_and_tiny_images_pass_through(shape):
    images = T.Compose([T.GaussianNoise(), T.RandomErasing(1)]).batched(np.ones(shape))
    for mix in (T.MixUp(), T.CutMix()):
        assert mix(images, np.ones((shape[0], 2)))[0].shape == shape


def test_the_ops_pickle():
    for op in (T.RandomErasing(value="random", stream="a"), T.GaussianNoise(1, 2), T.CutMix(alpha=2)):
        assert repr(pickle.loads(pickle.dumps(op))) == repr(op)
