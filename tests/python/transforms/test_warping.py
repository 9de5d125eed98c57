"""`RandomAffine` and `RandomRotation` against torchvision, on PIL images and on tensors."""

import itertools
import pickle
from unittest import mock

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import batchtree.torch as bt
from batchtree import transforms as T
from batchtree._transforms.steps import with_arithmetic
from support import assert_same
from support.images import noise

shapes = st.tuples(st.integers(1, 70), st.integers(1, 70))
angles = st.sampled_from([0, 90, 180, 270, -90, 45, 30, 360]) | st.integers(-40000, 40000).map(
    lambda n: n / 100
)
shears = st.just(0.0) | st.integers(-600, 600).map(lambda n: n / 10)
scales = st.sampled_from([1, 0.5, 2]) | st.floats(0.3, 3)
centers = st.none() | st.tuples(st.integers(-9, 70), st.integers(0, 280).map(lambda n: n / 4))
fills = st.sampled_from([0, None, 200, (1, 20, 255)])
FOR_PICTURES = ["nearest", "bilinear", "bicubic"]


def rotations(mode, angle, expand, center, fill):
    """Our op, and torchvision's function with the same parameters."""
    ours = T.RandomRotation((angle, angle), mode, expand, center, fill)
    return ours, lambda image: F.rotate(image, angle, InterpolationMode(mode), expand, center, fill)


def affines(mode, angle, scale, shear, center, fill):
    bounds = (shear[0], shear[0], shear[1], shear[1])
    ours = T.RandomAffine((angle, angle), None, (scale, scale), bounds, mode, fill, center)
    return ours, lambda image: F.affine(
        image, angle, [0, 0], scale, shear, InterpolationMode(mode), fill, center
    )


def warps(mode):
    return st.builds(rotations, st.just(mode), angles, st.booleans(), centers, fills) | st.builds(
        affines, st.just(mode), angles, scales, st.tuples(shears, shears), centers, fills
    )


def assert_as_on_a_picture(pair, pixels):
    assert_same(pair[0](pixels), F.pil_to_tensor(pair[1](F.to_pil_image(pixels))))


@pytest.mark.parametrize("mode", FOR_PICTURES)
@given(st.data(), shapes)
def test_bytes_are_pillows(mode, data, shape):
    for pixels in (noise(3, *shape), noise(*shape, 3).permute(2, 0, 1)):
        assert_as_on_a_picture(data.draw(warps(mode)), pixels)


@pytest.mark.parametrize("mode", FOR_PICTURES)
@pytest.mark.parametrize("shape", [(28, 28), (224, 224), (3, 40000)])
def test_grey_and_long_images_are_pillows(mode, shape):
    assert_as_on_a_picture(rotations(mode, 0.01, True, None, 7), noise(1, *shape))
    assert_as_on_a_picture(affines(mode, 17.3, 0.9, (5, -3), None, 7.9), noise(1, *shape))


def nudging(warp, images, step):
    """torchvision's result if every place that it samples is moved by this share of the image."""

    def sample(image, grid, **options):
        return torch.nn.functional.grid_sample(image, grid + torch.tensor(step), **options)

    with mock.patch.object(F._geometry, "grid_sample", sample):
        return warp(images).double()


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int64, torch.uint8])
@given(st.data(), shapes)
def test_tensors_are_torchvisions(mode, dtype, data, shape):
    ours, theirs = data.draw(warps(mode))
    images = noise(2, 3, *shape).to(dtype)
    actual, expected = with_arithmetic(ours, "torch")(images).double(), theirs(images).double()
    assert actual.shape == expected.shape
    # torch's own places depend, in their last bit, on the BLAS that it runs on.
    if mode == "nearest":
        # A pixel exactly between two may then take either.
        nudged = [nudging(theirs, images, step) for step in itertools.product((-1e-4, 1e-4), repeat=2)]
        assert (actual == torch.stack([expected, *nudged])).any(0).all()
    else:
        assert (actual - expected).abs().max() <= {torch.float32: 0.01, torch.float64: 1e-9}.get(dtype, 1)


def test_each_channel_is_warped_alike_in_any_format():
    images, fill = noise(4, 6, 20, 30), range(6)
    for mode in FOR_PICTURES:
        op = T.RandomAffine(40, (0.2, 0.2), interpolation=mode, fill=fill)
        expected = op.batched(images, seed=1)
        for channel in fill:
            alone = T.RandomAffine(40, (0.2, 0.2), interpolation=mode, fill=channel)
            assert_same(alone.batched(images[:, channel], seed=1), expected[:, channel])
        last = op.batched(bt.Tensor(images.permute(0, 2, 3, 1).contiguous(), format="nhwc"), seed=1)
        assert_same(torch.from_dlpack(last), expected.permute(0, 2, 3, 1))
        assert_same(pickle.loads(pickle.dumps(op)).batched(images, seed=1), expected)


def test_a_shift_is_by_whole_pixels():
    image = noise(3, 20, 30).clamp(min=1)
    for moved in T.RandomAffine(0, (0.3, 0.3), interpolation="bilinear").batched(
        image.expand(20, -1, -1, -1), seed=0
    ):
        rows, columns = moved[0].nonzero().T
        shift = [int(columns.min() + columns.max()) - 29, int(rows.min() + rows.max()) - 19]
        assert_same(moved, F.affine(image, 0, shift, 1, [0, 0]))


def matrices(warp):
    """Each warp's linear part and shift, read near the middle of a picture of its own coordinates."""
    places = torch.stack(torch.meshgrid(torch.arange(40.0), torch.arange(30.0), indexing="xy"))
    shown = warp(places.expand(500, -1, -1, -1))
    middle = shown[:, :, 15, 20]
    return torch.cat([middle, shown[:, :, 15, 21] - middle, shown[:, :, 16, 20] - middle], 1).round(
        decimals=3
    )


@pytest.mark.parametrize(
    ("name", "arguments"),
    [
        ("RandomRotation", {"degrees": (-20, 100)}),
        ("RandomAffine", {"degrees": 0, "translate": (0.2, 0.1)}),
        ("RandomAffine", {"degrees": 0, "scale": (0.7, 1.6), "shear": 20}),
        ("RandomAffine", {"degrees": 30, "translate": (0.1, 0.1), "shear": (0, 10, -25, 5)}),
    ],
)
def test_draws_are_torchvisions(name, arguments):
    ours = getattr(T, name)(**arguments, interpolation="bilinear")
    theirs = getattr(v2, name)(**arguments, interpolation=InterpolationMode.BILINEAR)
    torch.manual_seed(0)
    found = matrices(lambda images: ours.batched(images, seed=0))
    wanted = matrices(lambda images: torch.stack([theirs(image) for image in images]))
    for column in range(6):
        assert stats.ks_2samp(found[:, column], wanted[:, column], method="asymp").pvalue > 0.001


def test_an_image_and_its_mask_are_warped_alike():
    images = noise(8, 1, 20, 20)
    op = T.RandomAffine(90, (0.2, 0.2), stream="pair")
    data = bt.TensorDataset(image=images, mask=images)
    (batch,) = bt.DataLoader(data, 8, transforms={"image": op, "mask": op})
    assert_same(batch.image, batch.mask)
    assert not torch.equal(batch.image, images)


@pytest.mark.parametrize("mode", ["nearest", "bilinear"])
@pytest.mark.parametrize("dtype", [torch.uint8, torch.float32, torch.float64])
def test_a_warp_that_leaves_the_numbers_behind_shows_only_the_fill(mode, dtype):
    image = noise(1, 10, 12).to(dtype)
    for angle in (0, 10):
        for options in ({"scale": (1e-320, 1e-320)}, {"scale": (0.5, 0.5), "center": (1e300, 0)}):
            assert (T.RandomAffine((angle, angle), **options, interpolation=mode, fill=5)(image) == 5).all()


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: T.RandomRotation(-1), ValueError, "degrees"),
        (lambda: T.RandomRotation((2, 1)), ValueError, "degrees"),
        (lambda: T.RandomRotation(float("nan")), ValueError, "degrees"),
        (lambda: T.RandomRotation(1, center=(0, float("inf"))), ValueError, "center"),
        (lambda: T.RandomRotation(1, "lanczos"), ValueError, "lanczos"),
        (lambda: T.RandomRotation(1, fill=[]), ValueError, "fill"),
        (lambda: T.RandomRotation(1, fill=256)(noise(4, 4)), ValueError, "fill 256"),
        (lambda: T.RandomRotation(1, fill=(1, 2))(noise(3, 4, 4)), bt.ShapeError, "2 fill values"),
        (lambda: T.RandomRotation(1, "bicubic")(torch.ones(4, 4)), TypeError, "bicubic.*float32"),
        (lambda: T.RandomRotation(1)(torch.ones(4)), bt.ShapeError, "no height"),
        (lambda: T.RandomRotation(1)(torch.ones(0, 4)), bt.ShapeError, "no pixels"),
        (lambda: T.RandomRotation((45, 45), expand=True)(noise(1, 99999)), bt.ShapeError, r"2\^31 pixels"),
        (lambda: T.RandomAffine(1, translate=(2, 0)), ValueError, "translate"),
        (lambda: T.RandomAffine(1, scale=(0, 1)), ValueError, "scale"),
        (lambda: T.RandomAffine(1, shear=(1, 2, 3)), ValueError, "shear"),
    ],
)
def test_bad_input_is_named(make, error, message):
    with pytest.raises(error, match=message):
        make()
