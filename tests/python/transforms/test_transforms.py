import itertools
import warnings

import jax
import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from torchvision import tv_tensors
from torchvision.transforms import v2

import batchtree as bt
from batchtree import transforms as T
from support import assert_same
from support.runs import examples

MODES = ["constant", "edge", "reflect", "symmetric"]
IMAGE_DTYPES = [torch.uint8, torch.int16, torch.int32, torch.float32, torch.float64]


def images(*shape, dtype=torch.uint8):
    return torch.randint(0, 200, shape, generator=torch.Generator().manual_seed(0)).to(dtype)


def draw_step(draw, x):
    """One of our ops that suits the NCHW batch `x`, and what it should do in torch."""
    _, channels, height, width = x.shape
    per_channel = st.lists(st.integers(1, 99), min_size=channels, max_size=channels)
    name = draw(st.sampled_from(["Pad", "CenterCrop", "flip", "Normalize", "Clip", "ToDtype"]))
    if name == "Pad":
        mode = draw(st.sampled_from(MODES))
        side = st.integers(0, 3 if mode in ("constant", "edge") else min(height, width, 4) - 1)
        padding = draw(side | st.tuples(side, side) | st.tuples(side, side, side, side))
        fill = draw(st.integers(0, 99) | per_channel) if mode == "constant" else 0
        return T.Pad(padding, fill, mode), v2.Pad(padding, fill, mode)
    if name == "CenterCrop":
        size = draw(st.tuples(st.integers(1, height + 3), st.integers(1, width + 3)))
        return T.CenterCrop(size), v2.CenterCrop(size)
    if name == "flip":
        name, p = (
            draw(st.sampled_from(["RandomHorizontalFlip", "RandomVerticalFlip"])),
            draw(st.integers(0, 1)),
        )
        return getattr(T, name)(p), getattr(v2, name)(p)
    if name == "Normalize":
        # Powers of two keep the arithmetic exact, so that the comparison can be.
        mean, std = draw(per_channel), [2 ** (value % 3) for value in draw(per_channel)]
        return T.Normalize(mean, std), lambda x: v2.Normalize(mean, std)(
            x if x.is_floating_point() else x.float()
        )
    if name == "Clip":
        bounds = draw(st.sampled_from([(5, 150), (None, 90), (20, None), (0.5, 99.5)]))
        return T.Clip(*bounds), lambda x: x.clamp(*bounds)
    dtype = draw(st.sampled_from(IMAGE_DTYPES[1:]))
    return T.ToDtype(dtype), v2.ToDtype(dtype)


@settings(max_examples=examples(400))
@given(st.data(), st.integers(1, 6), st.integers(1, 12), st.integers(1, 40), st.sampled_from(IMAGE_DTYPES))
def test_fused_steps_equal_torchvisions_one_by_one(data, channels, height, width, dtype):
    expected = batch = images(3, channels, height, width, dtype=dtype)
    layouts = st.sampled_from(["nchw", "nhwc"])
    source = data.draw(layouts)
    if source == "nhwc":
        batch = batch.permute(0, 2, 3, 1)
        batch = batch.contiguous() if data.draw(st.booleans()) else batch
    steps = [T.ToFormat(data.draw(layouts), source=source)]
    for _ in range(data.draw(st.integers(1, 5))):
        ours, theirs = draw_step(data.draw, expected)
        expected = theirs(expected)
        steps += [ours, T.ToFormat(data.draw(layouts))]
    steps.append(T.ToFormat("nchw"))
    assert_same(T.Compose(steps).batched(batch), expected)
    assert_same(T.Compose(steps)(batch[1]), expected[1])
    assert_same(next(iter(bt.DataLoader(bt.TensorDataset(batch), 3, transforms={0: steps})))[0], expected)


@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float32, torch.float64])
@pytest.mark.parametrize("shape", [(5, 3, 7, 9), (2, 4, 64, 64)])
def test_the_usual_normalisation_is_torchvisions_within_rounding(dtype, shape):
    mean, std = [0.485, 0.456, 0.406, 0.5][: shape[1]], [0.229, 0.224, 0.225, 0.3][: shape[1]]
    ours, theirs = (
        ops.Compose([ops.ToDtype(torch.float32, scale=True), ops.Normalize(mean, std), ops.ToDtype(dtype)])
        for ops in (T, v2)
    )
    tolerance = {"rtol": 1e-6, "atol": 1e-6} if dtype is torch.float64 else {}
    torch.testing.assert_close(ours.batched(images(*shape)), theirs(images(*shape)), **tolerance)


SCALABLE = [torch.uint8, torch.int8, torch.int16, torch.int32, torch.int64, torch.float32, torch.float64]


@pytest.mark.parametrize(("source", "dtype"), list(itertools.product(SCALABLE, SCALABLE)))
def test_scaling_is_torchvisions(source, dtype):
    values = torch.linspace(0, 1, 999, dtype=torch.float64).reshape(1, 27, 37)
    values = (
        values.to(source)
        if source.is_floating_point
        else (values * 0.999 * torch.iinfo(source).max).to(source)
    )
    try:
        expected = v2.ToDtype(dtype, scale=True)(values)
    except RuntimeError:
        with pytest.raises(TypeError, match="safely"):
            T.ToDtype(dtype, scale=True)(values)
    else:
        assert_same(T.ToDtype(dtype, scale=True)(values), expected)


def test_normalize_keeps_the_digits_of_data_far_from_zero():
    values = torch.tensor([[1e7 + 1], [1e7 - 2]])
    torch.testing.assert_close(T.Normalize(1e7, 3).batched(values), (values - 1e7) / 3)


def test_truncation_after_normalize_sees_a_true_division():
    values = torch.arange(0, 41 * 50, 41)
    assert_same(T.Compose([T.Normalize(0, 41), T.ToDtype(torch.int64)])(values), torch.arange(50))


def test_clip_keeps_nan():
    values = torch.tensor([np.nan, -np.inf, 0.25, np.inf])
    for dtype in (torch.float16, torch.float32, torch.float64):
        assert_same(T.Clip(0, 1)(values.to(dtype)), values.to(dtype).clamp(0, 1))


@pytest.mark.parametrize(
    ("shape", "axis", "view"),
    [((9, 7), None, (7,)), ((9, 7, 5), 1, (7, 1)), ((9, 5, 7), -1, (7,)), ((9, 2, 7, 3, 4), None, (7, 1, 1))],
)
def test_normalize_finds_the_channels(shape, axis, view):
    values, mean, std = images(*shape), torch.randn(7), torch.rand(7) + 1
    expected = (values - mean.view(view)) / std.view(view)
    torch.testing.assert_close(T.Normalize(mean, std.numpy(), axis=axis).batched(values), expected)


def test_normalize_warns_once_about_unscaled_bytes():
    dataset = bt.TensorDataset(images(6, 3))
    for steps in ([T.Normalize(0.5, 0.25)], [T.ToDtype("float32"), T.Normalize(0.5, 0.25)]):
        loader = bt.DataLoader(dataset, 2, transforms={0: steps})
        with pytest.warns(UserWarning, match="scale=True") as caught:
            list(itertools.chain(loader, loader))
        assert len(caught) == 1
    with warnings.catch_warnings(action="error"):
        for steps in ([T.Normalize(72, 90)], [T.ToDtype("float32", scale=True), T.Normalize(0.5, 0.25)]):
            list(bt.DataLoader(dataset, 2, transforms={0: steps}))


@pytest.mark.parametrize("mode", MODES)
@pytest.mark.parametrize(
    "options", [{"size": (5, 4), "padding": (2, 1)}, {"size": (7, 6), "pad_if_needed": True}]
)
def test_random_crop_gives_exactly_torchvisions_windows(mode, options):
    image = torch.arange(2 * 5 * 5).reshape(2, 5, 5)
    options = {**options, "padding_mode": mode, "fill": 99}
    torch.manual_seed(0)
    expected = {v2.RandomCrop(**options)(image).numpy().tobytes() for _ in range(400)}
    crops = T.RandomCrop(**options).batched(image.expand(400, -1, -1, -1), seed=0)
    assert {crop.numpy().tobytes() for crop in crops} == expected


def test_a_direct_call_draws_once_from_the_global_generator():
    batch, crop = images(1, 3, 20, 20).expand(8, -1, -1, -1), T.RandomCrop(4)
    for array, seed in ((batch, torch.manual_seed), (batch.numpy(), np.random.seed)):
        seed(3)
        first, second = crop(array), crop(array)
        seed(3)
        assert_same(crop(array), first)
        assert (first == first[0]).all()
        assert (first != second).any()


def test_batched_draws_as_a_loader_does_at_any_batch_size():
    batch, steps = images(30, 1, 6, 6), T.Compose([T.RandomCrop(3), T.RandomHorizontalFlip(0.3)])
    loader = bt.DataLoader(bt.TensorDataset(batch), 7, seed=4, transforms={0: steps})
    assert_same(torch.cat([rows for (rows,) in loader]), steps.batched(batch, seed=4))
    flipped = T.RandomHorizontalFlip(0.3).batched(np.tile([0, 1], (20_000, 1)), seed=1)[:, 0]
    assert flipped.mean() == pytest.approx(0.3, abs=0.016)


def test_one_hot_is_torchs():
    masks = images(4, 5, 6) % 7
    assert_same(T.OneHot(7).batched(masks), torch.nn.functional.one_hot(masks.long(), 7))
    as_floats = T.Compose([T.RandomVerticalFlip(1), T.OneHot(7), T.ToDtype("float32")]).batched(masks)
    assert_same(as_floats, torch.nn.functional.one_hot(masks.flip(1).long(), 7).float())


def test_negative_padding_crops_and_empty_images_pad():
    assert_same(T.Pad((-1, 2, 1, -2))(images(2, 5, 5)), v2.Pad((-1, 2, 1, -2))(images(2, 5, 5)))
    assert_same(T.Pad(1, fill=3).batched(torch.zeros(2, 1, 0, 0)), torch.full((2, 1, 2, 2), 3.0))
    assert T.RandomHorizontalFlip(1).batched(torch.zeros(0, 3, 4, 4)).shape == (0, 3, 4, 4)


def test_a_format_outlasts_a_callable_that_keeps_the_shape():
    batch = images(2, 4, 5, 3)
    steps = T.Compose([T.ToFormat("nhwc", source="nhwc"), lambda x: x + 1, T.RandomHorizontalFlip(1)])
    assert_same(steps.batched(batch), (batch + 1).flip(2))


def test_video_and_sequence_formats():
    video, sequence = images(2, 3, 4, 5, 6), images(2, 9, 3)
    steps = T.Compose(
        [T.ToFormat("ncdhw", source="ndhwc"), T.Pad(1, fill=list(range(6))), T.RandomVerticalFlip(1)]
    )
    frames = video.permute(0, 1, 4, 2, 3)
    padded = v2.Pad(1, fill=list(range(6)))(frames)
    assert_same(T.Pad(1, fill=list(range(6))).batched(frames), padded)
    assert_same(steps.batched(video), padded.flip(-2).transpose(1, 2))
    assert_same(T.ToFormat("ncw", source="nwc").batched(sequence), sequence.transpose(1, 2))


def test_a_subclass_that_overrides_the_call_is_called():
    class Negated(T.Clip):
        def __call__(self, sample):
            return -super().__call__(sample)

    assert Negated(0, 1).batched(np.array([5, -5])).tolist() == [-1, 0]


@pytest.mark.parametrize(
    ("make", "error", "words"),
    [
        (lambda: T.Normalize([0, 0], [1, 0]), ValueError, r"std\[1\] is zero"),
        (lambda: T.Normalize([0, 0], [1, 1, 1]), ValueError, "2 values and std has 3"),
        (lambda: T.Normalize(np.nan, 1), ValueError, "finite"),
        (lambda: T.Normalize([[0]], 1), TypeError, "mean"),
        (lambda: T.Normalize([0, 0], 1).batched(images(4, 2, 2)), bt.ShapeError, "axis="),
        (lambda: T.Normalize([0, 0], 1, axis=0).batched(images(2, 2)), bt.ShapeError, "axis 0"),
        (lambda: T.Clip(), ValueError, "min, max or both"),
        (lambda: T.Clip(2, 1), ValueError, "min <= max"),
        (lambda: T.Clip(300)(images(2)), ValueError, "uint8"),
        (lambda: T.ToDtype("float33"), TypeError, "float33"),
        (lambda: T.ToFormat("nchw", source="nhwc").batched(images(2, 3, 3)), bt.ShapeError, "does not fit"),
        (lambda: T.ToFormat("chwn", source="nhwc").batched(images(2, 3, 3, 3)), bt.ShapeError, "first axis"),
        (
            lambda: T.ToFormat("hwc", source="hwc")(bt.Tensor(images(3, 3, 3), format="chw")),
            ValueError,
            "source",
        ),
        (lambda: T.Pad((1, 2, 3)), ValueError, "1, 2 or 4"),
        (lambda: T.Pad(1.5), TypeError, "padding"),
        (lambda: T.Pad(2**70), IndexError, "64 bits"),
        (lambda: T.Pad(1, padding_mode="wrap"), ValueError, "wrap"),
        (lambda: T.Pad(3, padding_mode="reflect")(images(3, 3)), bt.ShapeError, "reflect"),
        (lambda: T.Pad(1, fill=256)(images(3, 3)), ValueError, "256"),
        (lambda: T.Pad(1, fill=[1, 2])(images(3, 3, 3)), bt.ShapeError, "2 fill values"),
        (lambda: T.Pad(2**31)(images(3, 3)), bt.ShapeError, "elements"),
        (lambda: T.CenterCrop(0), ValueError, "size"),
        (lambda: T.CenterCrop(2).batched(images(3, 3)), bt.ShapeError, "no height"),
        (lambda: T.RandomCrop(4)(images(3, 3)), ValueError, "larger"),
        (lambda: T.RandomVerticalFlip(np.nan), ValueError, "p from 0 to 1"),
        (lambda: T.OneHot(0), ValueError, "num_classes"),
        (lambda: T.OneHot(3)([-1]), RuntimeError, "-1"),
        (lambda: T.OneHot(3)([0.5]), TypeError, "float64"),
        (lambda: T.Compose([T.Clip]), TypeError, "class Clip"),
        (lambda: T.Compose([3]), TypeError, "int"),
        (lambda: T.Clip(0, 1)(torch.ones(1, requires_grad=True)), TypeError, "gradient"),
    ],
)
def test_bad_arguments_and_data_are_named(make, error, words):
    with pytest.raises(error, match=words) as caught:
        make()
    assert isinstance(caught.value, bt.Error)


def test_arguments_are_shown_and_read_only():
    flip = T.RandomHorizontalFlip(0.25)
    assert repr(T.Compose([flip])) == "Compose(transforms=(RandomHorizontalFlip(p=0.25),))"
    with pytest.raises(AttributeError, match="read-only"):
        flip.p = 0


def test_the_draws_of_a_seed_stay_as_they_are():
    steps = T.Compose([T.RandomCrop((1, 2)), T.RandomHorizontalFlip()])
    crops = steps.batched(np.broadcast_to(np.arange(100).reshape(10, 10), (4, 10, 10)), seed=0)
    assert crops.ravel().tolist() == [38, 39, 34, 33, 83, 84, 9, 8]


@pytest.mark.parametrize("convert", [jax.numpy.asarray, lambda x: tv_tensors.Image(x)])
def test_a_format_outlasts_a_callable_that_returns_a_guest(convert):
    batch = images(2, 4, 5, 3)
    steps = T.Compose([T.ToFormat("nhwc", source="nhwc"), convert, lambda x: x, T.RandomHorizontalFlip(1)])
    assert steps.batched(batch).tolist() == batch.flip(2).tolist()


def test_boxes_and_masks_are_not_taken_for_images():
    boxes = tv_tensors.BoundingBoxes([[1, 2, 3, 4]], format="XYXY", canvas_size=(9, 9))
    for array in (boxes, tv_tensors.Mask(images(2, 2))):
        with pytest.raises(TypeError, match=type(array).__name__):
            T.RandomHorizontalFlip()(array)


def test_a_subclass_with_methods_that_would_be_ignored_is_refused():
    for base, methods in ((T.Clip, {"forward": abs}), (T.Transform, {})):
        with pytest.raises(TypeError, match="__call__"):
            type("Mine", (base,), methods)
