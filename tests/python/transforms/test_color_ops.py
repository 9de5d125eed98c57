"""The colour ops against torchvision: on PIL images for uint8, and on tensors for floats."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from scipy import stats
from torchvision.transforms import v2
from torchvision.transforms.v2 import functional as F

import batchtree as bt
from batchtree import transforms as T
from support.images import channels_first, photograph

OPS = [
    ("Grayscale", (1,)),
    ("Grayscale", (3,)),
    ("RandomGrayscale", (1,)),
    ("RandomInvert", (1,)),
    ("RandomAutocontrast", (1,)),
    ("RandomEqualize", (1,)),
    *[("RandomSolarize", (threshold, 1)) for threshold in (0, 0.4, 1)],
    *[("RandomPosterize", (bits, 1)) for bits in (1, 3, 8)],
    *[("RandomAdjustSharpness", (factor, 1)) for factor in (0, 0.3, 1, 1.7, 1e9)],
]
RANDOM_OPS = [
    (T.RandomGrayscale, ()),
    (T.RandomInvert, ()),
    (T.RandomAutocontrast, ()),
    (T.RandomEqualize, ()),
    (T.RandomSolarize, (100,)),
    (T.RandomPosterize, (3,)),
    (T.RandomAdjustSharpness, (2,)),
]


def pictures():
    generator = np.random.default_rng(0)
    yield photograph()
    yield photograph(37, 45).convert("L")
    yield Image.new("RGB", (40, 30), (7, 200, 90))
    for height, width in [(1, 1), (2, 9), (9, 2), (3, 3), (16, 17), *generator.integers(4, 70, (8, 2))]:
        low, high = sorted(generator.integers(0, 256, 2))
        yield Image.fromarray(generator.integers(low, high + 1, (height, width, 3), np.uint8))


def assert_same_pixels(ours, picture):
    np.testing.assert_array_equal(ours, channels_first(picture), strict=True)


@pytest.mark.parametrize(
    ("name", "arguments"), OPS + [("RandomSolarize", (threshold, 1)) for threshold in (-3, 127.5, 255, 256)]
)
def test_bytes_get_pillows_bits(name, arguments):
    op = pickle.loads(pickle.dumps(getattr(T, name)(*arguments)))
    for picture in pictures():
        expected = getattr(v2, name)(*arguments)(picture)
        assert_same_pixels(op(channels_first(picture)), expected)
        assert_same_pixels(op(channels_first(picture).copy()), expected)


@pytest.mark.parametrize(("name", "arguments"), [*OPS[:-1], ("RandomPosterize", (0, 1))])
def test_floats_get_torchvisions_values(name, arguments):
    for picture in pictures():
        image = F.pil_to_tensor(picture) / 255
        expected = getattr(v2, name)(*arguments)(image)
        torch.testing.assert_close(getattr(T, name)(*arguments)(image), expected, rtol=0, atol=1e-6)


@pytest.mark.parametrize(("name", "arguments"), [*OPS, ("GaussianBlur", (3, 0.8))])
def test_the_format_and_leading_axes_do_not_change_the_pixels(name, arguments):
    op = getattr(T, name)(*arguments)
    frames = np.stack([channels_first(photograph(20, 23, top)) for top in (0, 150)])
    expected = np.stack([op(frame) for frame in frames])
    np.testing.assert_array_equal(op(frames), expected)
    last = op.batched(bt.Tensor(frames.transpose(0, 2, 3, 1).copy(), format="nhwc"))
    np.testing.assert_array_equal(np.asarray(last), expected.transpose(0, 2, 3, 1))


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_other_floats_keep_their_dtype(dtype):
    image = (F.pil_to_tensor(photograph()) / 255).to(dtype)
    torch.testing.assert_close(T.RandomInvert(1)(image), 1 - image)


@pytest.mark.parametrize(
    ("name", "factors"),
    [(name, (0, 0.37, 1.3, 5)) for name in ("brightness", "contrast", "saturation")]
    + [("hue", (-0.5, -0.11, 0.002, 0.3))],
)
def test_color_jitter_gives_a_picture_pillows_bits(name, factors):
    every_third_level = np.stack(np.mgrid[:256:3, 1:256:3, :256:5], -1).astype(np.uint8).reshape(86, -1, 3)
    for picture in [*pictures(), Image.fromarray(every_third_level)]:
        for factor in factors:
            ours = T.ColorJitter(**{name: (factor, factor)})(picture)
            assert_same_pixels(channels_first(ours), getattr(F, f"adjust_{name}")(picture, factor))


@pytest.mark.parametrize(("size", "sigma"), [(1, 1), (3, 0.1), ((5, 9), 1.3), ((23, 1), 2), (23, 30)])
def test_blur_is_torchvisions(size, sigma):
    image = F.pil_to_tensor(photograph(37, 45))
    ours, theirs = T.GaussianBlur(size, sigma), v2.GaussianBlur(size, sigma)
    torch.testing.assert_close(ours(image / 255), theirs(image / 255), rtol=0, atol=2e-6)
    # torch adds in another order, which may tip a value that lies halfway.
    difference = (ours(image).int() - theirs(image)).abs()
    assert difference.max() <= 1
    assert difference.float().mean() < 1e-3


def test_blur_draws_sigma_uniformly():
    impulses = np.tile(np.float32([0, 0, 1, 0, 0]), (2000, 1, 1))
    blurred = T.GaussianBlur((3, 1), (0.5, 2)).batched(impulses, seed=0)[:, 0]
    sigmas = (-2 * np.log(blurred[:, 1] / blurred[:, 2])) ** -0.5
    assert stats.kstest(sigmas, stats.uniform(0.5, 1.5).cdf).pvalue > 1e-3


@pytest.mark.parametrize(("cls", "arguments"), RANDOM_OPS)
def test_each_row_is_changed_with_probability_p(cls, arguments):
    image = channels_first(photograph(24, 24))
    batch = cls(*arguments, p=0.3).batched(np.stack([image] * 1000), seed=0)
    changed = (batch != image).any((1, 2, 3))
    assert stats.binomtest(int(changed.sum()), 1000, 0.3).pvalue > 1e-3
    assert (batch[changed] == cls(*arguments, p=1)(image)).all()


@pytest.mark.parametrize(("cls", "arguments"), RANDOM_OPS)
def test_unsuitable_rows_are_refused_even_if_none_is_chosen(cls, arguments):
    with pytest.raises(bt.ShapeError, match="1 or 3 channels"):
        cls(*arguments, p=0)(np.zeros((8, 8, 3), np.uint8))
    with pytest.raises(bt.DTypeError, match="uint8 or floats"):
        cls(*arguments, p=0)(np.zeros((3, 8, 8), np.int32))
    assert cls(*arguments, p=1)(np.zeros((3, 0, 8), np.uint8)).shape == (3, 0, 8)


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: T.Grayscale(2), "1 or 3"),
        (lambda: T.RandomInvert(1.5), "p from 0 to 1"),
        (lambda: T.RandomPosterize(9), "0 to 8 bits"),
        (lambda: T.RandomPosterize(2.5), "integer for bits"),
        (lambda: T.RandomSolarize(float("nan")), "finite threshold"),
        (lambda: T.RandomSolarize(128)(np.zeros((3, 4, 4))), "at most 1 for floats"),
        (lambda: T.RandomAdjustSharpness(-1), "0 or more"),
        (lambda: T.GaussianBlur(4), "odd"),
        (lambda: T.GaussianBlur(3, (2, 1)), "rising"),
        (lambda: T.GaussianBlur(2**61 + 1)(np.zeros((3, 4, 4))), "too small"),
    ],
)
def test_bad_arguments_are_named(work, message):
    with pytest.raises(bt.Error, match=message):
        work()
