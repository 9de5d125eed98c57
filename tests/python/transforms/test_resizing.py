"""The pixels of `Resize` and `RandomResizedCrop` against Pillow and torchvision."""

import pickle

import pytest
import torch
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import batchtree as bt
from batchtree import transforms as T
from batchtree._transforms.steps import with_arithmetic
from support import assert_same
from support.images import encoded, noise, photograph

# torch's antialiasing misreads an image that is one pixel wide.
sizes = st.tuples(st.integers(1, 120), st.integers(2, 120))
OF_PILLOW = ["bilinear", "bicubic", "lanczos", "box", "hamming", "nearest-exact"]
OF_TORCH = [
    *(
        (mode, antialias)
        for mode in ("bilinear", "bicubic", "nearest", "nearest-exact")
        for antialias in (0, 1)
    ),
    ("lanczos", 1),
]


def by_pillow(pixels, size, mode):
    return F.pil_to_tensor(F.resize(F.to_pil_image(pixels), list(size), InterpolationMode(mode)))


@pytest.mark.parametrize("mode", OF_PILLOW)
@given(sizes, sizes, st.sampled_from([1, 3]))
@example((375, 500), (256, 341), 3)
@example((500, 375), (224, 224), 3)
@example((900, 3), (2, 70), 1)
@example((1, 1), (40, 40), 3)
@example((40, 1500), (1, 1), 3)
def test_bytes_are_pillows(mode, shape, size, channels):
    for pixels in (noise(*shape, channels).permute(2, 0, 1), noise(channels, *shape) // 128 * 255):
        assert_same(T.Resize(size, mode)(pixels), by_pillow(pixels, size, mode))


@given(sizes, sizes)
def test_an_older_pillow_changes_the_width_first(shape, size):
    pixels = noise(3, *shape)
    expected = by_pillow(by_pillow(pixels, (shape[0], size[1]), "bicubic"), size, "bicubic")
    assert_same(with_arithmetic(T.Resize(size, "bicubic"), "pillow-12")(pixels), expected)


@pytest.mark.parametrize(("mode", "antialias"), OF_TORCH)
@given(sizes, sizes, st.sampled_from([(1,), (3,), (2, 5)]))
@example((375, 500), (224, 299), (3,))
def test_bytes_can_be_torchs(mode, antialias, shape, size, leading):
    pixels, op = noise(*leading, *shape), T.Resize(size, mode, antialias=antialias)
    expected = F.resize(pixels, list(size), InterpolationMode(mode), antialias=bool(antialias))
    assert_same(pickle.loads(pickle.dumps(with_arithmetic(op, "torch")))(pixels), expected)
    if mode == "nearest" or (not antialias and mode != "nearest-exact"):
        assert_same(op(pixels), expected)


@pytest.mark.parametrize(("mode", "antialias"), OF_TORCH)
@given(sizes, sizes, st.sampled_from([torch.float16, torch.float32, torch.float64, torch.int64]))
@example((375, 500), (224, 299), torch.float32)
@example((200, 301), (333, 470), torch.float32)
def test_other_dtypes_are_torchs(mode, antialias, shape, size, dtype):
    images = noise(2, *shape).to(dtype)
    images = images / 255 if dtype.is_floating_point else images
    expected = F.resize(images, list(size), InterpolationMode(mode), antialias=bool(antialias))
    tolerance = {torch.float16: 1e-3, torch.float32: 1e-6, torch.float64: 1e-12, torch.int64: 1}[dtype]
    actual = T.Resize(size, mode, antialias=antialias)(images)
    torch.testing.assert_close(actual, expected, rtol=0, atol=0 if "nearest" in mode else tolerance)


def test_integers_that_overshoot_are_clamped():
    edge = torch.tensor([[-128, -128, 127, 127]], dtype=torch.int8)
    resized = T.Resize((1, 16), "bicubic")(edge)
    assert_same(resized, resized.sort().values)


@given(sizes, st.none() | st.integers(1, 60), st.integers(61, 130))
def test_sizes_in_proportion_are_torchvisions(shape, size, max_size):
    pixels = noise(1, *shape)
    # torchvision would give a side of 0, where we give 1.
    if max_size * min(shape) >= 2 * max(shape):
        assert (
            T.Resize(size, max_size=max_size)(pixels).shape
            == v2.Resize(size, max_size=max_size)(pixels).shape
        )


@pytest.mark.parametrize("mode", OF_PILLOW)
@pytest.mark.parametrize(
    ("shape", "side", "crop"), [((150, 201), 64, 56), ((201, 90), 40, 7), ((40, 50), 90, 33)]
)
def test_a_region_has_the_pixels_of_the_whole(mode, shape, side, crop):
    file = encoded(photograph(*shape))
    picture = F.to_pil_image(torch.from_numpy(T.DecodeImage()(file)))
    expected = v2.CenterCrop(crop)(v2.Resize(side, InterpolationMode(mode))(picture))
    steps = T.Compose([T.DecodeImage(), T.Resize(side, mode), T.CenterCrop(crop)])
    assert_same(steps(file), F.pil_to_tensor(expected).numpy())


def test_a_region_has_the_weights_that_torch_gives_the_whole():
    pixels = noise(3, 100, 100)
    steps = T.Compose([with_arithmetic(T.Resize(47), "torch"), T.CenterCrop(20)])
    assert_same(steps(pixels), F.center_crop(F.resize(pixels, [47]), [20]))


@pytest.mark.parametrize("mode", OF_PILLOW)
def test_a_random_box_is_cropped_and_then_resized(mode):
    pixels = noise(3, 70, 90)
    places = torch.stack(torch.meshgrid(torch.arange(70), torch.arange(90), indexing="ij"))
    shown = T.RandomResizedCrop(100, interpolation="nearest").batched(places.expand(25, -1, -1, -1), seed=3)
    crops = T.RandomResizedCrop((33, 40), interpolation=mode).batched(pixels.expand(25, -1, -1, -1), seed=3)
    for crop, (rows, columns) in zip(crops, shown, strict=True):
        box = pixels[:, rows.min() : rows.max() + 1, columns.min() : columns.max() + 1]
        assert_same(crop, by_pillow(box, (33, 40), mode))


def test_every_spelling_of_an_interpolation_is_taken():
    assert {each.name: each.value for each in T.InterpolationMode} == {
        each.name: each.value for each in InterpolationMode
    }
    for name in ("NEAREST", "BILINEAR", "BICUBIC", "LANCZOS", "BOX", "HAMMING"):
        for spelling in (T.InterpolationMode[name], InterpolationMode[name], Image.Resampling[name]):
            assert T.Resize(4, spelling).interpolation == name.lower()


@pytest.mark.parametrize(
    ("make", "message"),
    [
        (lambda: T.Resize(None), "needs max_size"),
        (lambda: T.Resize(None, max_size=0), "size from 1"),
        (lambda: T.RandomResizedCrop(8, interpolation="lanczos", antialias=False), "lanczos needs antialias"),
        (lambda: with_arithmetic(T.Resize(8), "opencv"), "opencv"),
    ],
)
def test_bad_arguments_are_named(make, message):
    with pytest.raises(bt.ArgumentError, match=message):
        make()
