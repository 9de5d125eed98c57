"""The layouts and boxes of resizing, and `ColorJitter`, against torchvision."""

import itertools
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import batchtree.torch as bt
from batchtree import transforms as T
from support import assert_same
from support.images import channels_first, noise, photograph

PHOTO = torch.from_numpy(channels_first(photograph(37, 45)).copy())


def assert_within(tolerance, actual, expected):
    torch.testing.assert_close(actual, expected, rtol=0, atol=tolerance)


def test_rows_are_resized_in_any_format_and_view():
    images, op = noise(6, 3, 20, 30), T.Resize((11, 40))
    expected = op(images)
    assert_same(op.batched(images), expected)
    assert op.batched(images[:0]).shape == (0, 3, 11, 40)
    last = op.batched(bt.Tensor(images.permute(0, 2, 3, 1).contiguous(), format="nhwc"))
    assert last.format == "nhwc"
    assert_same(torch.from_dlpack(last), expected.permute(0, 2, 3, 1))
    assert_same(op(images.numpy()[..., ::-1, ::-1]), op(images.flip(-1, -2)).numpy())
    windows = bt.Windows(bt.TensorDataset(images), 2)
    assert_same(
        next(iter(bt.DataLoader(windows, 5, transforms={0: op})))[0], expected.unfold(0, 2, 1).movedim(-1, 1)
    )


def boxes(op, count, height, width, seed=0):
    """Read from the places that each crop of a picture of its own coordinates shows."""
    grid = torch.stack(torch.meshgrid(torch.arange(height), torch.arange(width), indexing="ij")).short()
    crops = op.batched(grid.expand(count, -1, -1, -1), seed=seed).flatten(2)
    return torch.cat([crops.amin(2), crops.amax(2) - crops.amin(2) + 1], 1)


@pytest.mark.parametrize(("height", "width"), [(48, 64), (60, 9)])
def test_boxes_are_drawn_as_torchvision_draws_them(height, width):
    ours = boxes(T.RandomResizedCrop(64, interpolation="nearest"), 3000, height, width)
    torch.manual_seed(0)
    op, image = v2.RandomResizedCrop(64), torch.empty(1, height, width)
    theirs = torch.tensor([list(op.make_params([image]).values()) for _ in range(3000)])
    for column in range(4):
        assert stats.ks_2samp(ours[:, column], theirs[:, column], method="asymp").pvalue > 0.001


def test_an_image_and_its_mask_get_the_same_box():
    chosen = boxes(T.RandomResizedCrop(50, interpolation="nearest", stream="pair"), 20, 37, 45, seed=5)
    data = bt.TensorDataset(other=range(20), image=PHOTO.expand(20, -1, -1, -1))
    steps = {"image": T.RandomResizedCrop((16, 24), stream="pair")}
    for crop, box in zip(
        next(iter(bt.DataLoader(data, 20, transforms=steps, seed=5))).image, chosen, strict=True
    ):
        assert_within(1, crop, F.resized_crop(PHOTO, *box.tolist(), [16, 24]))


def test_crops_and_flips_take_ragged_rows():
    rows = [noise(height, 9) for height in (5, 8, 6)]
    steps = T.Compose([T.RandomVerticalFlip(1), T.CenterCrop(4)])
    assert_same(
        steps.batched(bt.Ragged(rows)), torch.stack([F.center_crop(row.flip(0), [4]) for row in rows])
    )


ADJUSTMENTS = {
    "brightness": (F.adjust_brightness, (0, 0.6, 1.7)),
    "contrast": (F.adjust_contrast, (0, 0.6, 1.7)),
    "saturation": (F.adjust_saturation, (0, 0.6, 1.7)),
    "hue": (F.adjust_hue, (-0.5, -0.1, 0.3)),
}


@pytest.mark.parametrize("name", ADJUSTMENTS)
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32])
def test_each_change_of_colour_is_torchvisions(name, dtype):
    adjust, factors = ADJUSTMENTS[name]
    for images, factor in itertools.product((PHOTO, PHOTO[:1], noise(2, 3, 9, 7)), factors):
        scaled = F.to_dtype(images, dtype, scale=True)
        actual, expected = T.ColorJitter(**{name: (factor, factor)})(scaled), adjust(scaled, factor)
        assert_within(1 if dtype is torch.uint8 else 1e-5, actual, expected)
        assert (actual.float() - expected.float()).abs().mean() < 0.05


def test_the_changes_come_in_every_order_with_uniform_factors():
    image = PHOTO[:, :6, :6] / 255
    factors = {"brightness": 1.9, "contrast": 0.5, "hue": 0.2}
    orders = []
    for names in itertools.permutations(factors):
        orders.append(image)
        for name in names:
            orders[-1] = ADJUSTMENTS[name][0](orders[-1], factors[name])
    op = T.ColorJitter(**{name: (factor, factor) for name, factor in factors.items()})
    distances = (
        (op.batched(image.expand(60, -1, -1, -1), seed=0)[:, None] - torch.stack(orders))
        .abs()
        .amax((2, 3, 4))
    )
    assert distances.amin(1).max() < 1e-5
    assert distances.amin(0).max() < 1e-5
    drawn = T.ColorJitter(0.4).batched(torch.full((2000, 1, 1, 1), 0.5), seed=0).flatten() * 2
    assert stats.kstest(drawn, "uniform", (0.6, 0.8)).pvalue > 0.001


@pytest.mark.parametrize(
    "op",
    [
        T.Resize(9, max_size=10),
        T.RandomResizedCrop(5, interpolation=InterpolationMode.NEAREST),
        T.ColorJitter(1, hue=0.1),
    ],
)
def test_ops_pickle(op):
    assert_same(pickle.loads(pickle.dumps(op)).batched(PHOTO[None], seed=1), op.batched(PHOTO[None], seed=1))


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: T.Resize(0), ValueError, "size"),
        (lambda: T.Resize(8, "area"), ValueError, "area"),
        (lambda: T.Resize(8, max_size=8), ValueError, "max_size"),
        (lambda: T.Resize((8, 8), max_size=9), ValueError, "max_size"),
        (lambda: T.Resize(8)(torch.ones(3, 0, 4)), bt.ShapeError, "no pixels"),
        (lambda: T.Resize(8)(torch.ones(4)), bt.ShapeError, "no height"),
        (lambda: T.Resize(8)(torch.ones(4, 4, dtype=torch.cfloat)), TypeError, "complex64"),
        (lambda: T.RandomResizedCrop(8, scale=(1, 0.5)), ValueError, "scale"),
        (lambda: T.RandomResizedCrop(8, ratio=(0, 1)), ValueError, "ratio"),
        (lambda: T.ColorJitter(-1), ValueError, "brightness"),
        (lambda: T.ColorJitter(hue=0.6), ValueError, "hue"),
        (lambda: T.ColorJitter(contrast=float("nan")), ValueError, "contrast"),
        (lambda: T.ColorJitter(1)(torch.ones(4, 2, 2)), bt.ShapeError, "1 or 3 channels"),
        (lambda: T.DecodeImage("BGR"), ValueError, "BGR"),
        (lambda: T.DecodeImage()(np.ones((3, 4, 4), np.uint8)), TypeError, "bytes of a file"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
