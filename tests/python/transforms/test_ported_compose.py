"""A torchvision `Compose` with only its import changed, and torchvision's steps among ours."""

import pickle

import numpy as np
import pytest
import torch
from PIL import Image
from torchvision import datasets
from torchvision import transforms as v1
from torchvision.transforms import v2

import batchtree.torch as bt
from batchtree import transforms as T
from support.images import channels_first, photograph, with_alpha

PICTURE = photograph(37, 45)
PIXELS = channels_first(PICTURE).copy()

MOVES = [
    lambda m: m.RandomHorizontalFlip(1),
    lambda m: m.RandomVerticalFlip(1),
    lambda m: m.CenterCrop((9, 14)),
    lambda m: m.Pad(3, padding_mode="edge"),
    lambda m: m.Resize((20, 31), m.InterpolationMode.NEAREST),
    lambda m: m.RandomApply([m.Resize(19, m.InterpolationMode.NEAREST)], 1),
    lambda m: m.Lambda(lambda picture: picture.transpose(Image.Transpose.ROTATE_90)),
    lambda m: m.Identity(),
]
CHANGES = [
    lambda m: m.Resize(21, antialias=False),
    lambda m: m.Resize((16, 24), m.InterpolationMode.BICUBIC),
    lambda m: m.RandomRotation((20, 20)),
    lambda m: m.Grayscale(),
    lambda m: m.Grayscale(3),
    lambda m: m.RandomEqualize(1),
    lambda m: m.RandomChoice([m.ColorJitter(contrast=(0.6, 0.6))]),
    lambda m: m.RandomApply([lambda picture: picture.point(lambda level: level // 2), m.RandomInvert(1)], 1),
    lambda m: v2.RandomSolarize(99, 1),
]
ENDINGS = [
    lambda m: [],
    lambda m: [m.PILToTensor()],
    lambda m: [m.ToImage(), m.ToDtype(torch.float32, scale=True), m.RandomHorizontalFlip(1)],
    lambda m: [np.array, m.ToImage()],
    lambda m: [(v1 if m is v2 else m).ToTensor(), m.Normalize([0.5], [0.5]), m.Lambda(torch.flatten)],
    lambda m: [m.PILToTensor(), v2.ToPILImage(), m.RandomHorizontalFlip(1), m.PILToTensor()],
]


def assert_alike(ours, theirs):
    if isinstance(theirs, Image.Image):
        assert (ours.mode, ours.size, ours.getpalette()) == (theirs.mode, theirs.size, theirs.getpalette())
        np.testing.assert_array_equal(np.asarray(ours), np.asarray(theirs))
    else:
        torch.testing.assert_close(ours, theirs.as_subclass(torch.Tensor), rtol=0, atol=1e-6)


def test_random_chains_give_a_picture_what_torchvisions_give():
    generator = np.random.default_rng(0)
    for _ in range(150):
        steps, ending = generator.choice(MOVES + CHANGES, generator.integers(1, 5)), generator.choice(ENDINGS)
        ours, theirs = (m.Compose([step(m) for step in steps] + ending(m)) for m in (T, v2))
        assert_alike(ours(PICTURE), theirs(PICTURE))


@pytest.mark.parametrize("mode", ["P", "1", "RGBA", "LA", "CMYK", "I", "F"])
def test_pictures_of_other_modes_are_moved_or_refused(mode):
    picture = with_alpha(PICTURE).convert(mode)
    for make in [*MOVES[:3], *MOVES[4:], lambda m: m.Grayscale(), lambda m: m.PILToTensor()]:
        assert_alike(make(T)(picture), make(v2)(picture))
    with pytest.raises(bt.DTypeError, match=f"got {mode}; call convert"):
        T.Resize(8)(picture)


def test_an_op_for_numbers_refuses_a_picture_unless_told_its_axes():
    with pytest.raises(bt.DTypeError, match="ToImage"):
        T.Compose([T.CenterCrop(8), T.Normalize(0.5, 0.5)])(PICTURE)
    told = T.Compose([T.ToDtype("float32"), T.ToFormat("chw", source="hwc")])
    np.testing.assert_array_equal(told(PICTURE), PIXELS)


def test_a_callable_gets_the_very_object_that_came_before_it():
    seen = []
    steps = [lambda x: seen.append(x) or PICTURE, lambda x: seen.append(x) or x, T.PILToTensor()]
    for given in (PICTURE, "a path", PIXELS):
        np.testing.assert_array_equal(T.Compose(steps)(given), PIXELS)
        assert seen[-2] is given
        assert seen[-1] is PICTURE


def test_draws_for_a_picture_follow_torchs_seed():
    op = pickle.loads(pickle.dumps(T.Compose([T.RandomCrop(9), T.RandAugment(), T.Identity(), T.ToTensor()])))
    results = [torch.manual_seed(seed) and op(PICTURE) for seed in (0, 0, 1)]
    assert torch.equal(results[0], results[1])
    assert not torch.equal(results[0], results[2])


def test_it_serves_as_the_transform_of_a_torchvision_dataset():
    ours, theirs = (m.Compose([m.Resize(8), m.RandomHorizontalFlip(1), m.ToTensor()]) for m in (T, v1))
    ours, theirs = (datasets.FakeData(4, (3, 16, 20), transform=each) for each in (ours, theirs))
    assert_alike(next(iter(bt.DataLoader(ours, 4)))[0], next(iter(torch.utils.data.DataLoader(theirs, 4)))[0])


@pytest.mark.parametrize("op", [T.ToTensor(), T.ToImage(), T.PILToTensor()], ids=repr)
def test_in_a_loader_a_conversion_moves_only_channels_that_are_known_to_be_last(op):
    expected = PIXELS[None] / (255 if isinstance(op, T.ToTensor) else 1)
    last = np.array(PICTURE)[None]
    for rows in (PIXELS[None], bt.Tensor(last, format="nhwc")):
        np.testing.assert_allclose(np.asarray(op.batched(rows)), expected, atol=1e-6)
    with pytest.raises(bt.ShapeError, match="channels last"):
        op.batched(last)
    with pytest.raises(bt.ShapeError, match="no axis for the channels"):
        op.batched(PIXELS)


class Pictures:
    def __len__(self):
        return 2

    def __getitem__(self, index):
        return PICTURE, index


@pytest.mark.parametrize("first", [[], [T.ToFormat("chw", source="hwc")]], ids=["plain", "told"])
def test_pictures_that_reach_a_loaders_ops_keep_their_colours(first):
    steps = [*first, T.RandomHorizontalFlip(1), T.RandomInvert(1)]
    expected = 255 - PIXELS[:, :, ::-1]
    results = [
        next(iter(bt.DataLoader(Pictures(), 2, transforms={0: steps})))[0][1],
        next(iter(bt.DataLoader(Pictures(), None, transforms={0: steps})))[0],
        T.Compose([lambda rows: [PICTURE] * len(rows), *steps]).batched(np.zeros(2))[1],
        T.Compose(steps).batched([PICTURE, PICTURE])[1],
    ]
    for result in results:
        np.testing.assert_array_equal(np.asarray(result), expected)


@pytest.mark.parametrize("kind", [np.array, bt.Tensor, torch.tensor])
@pytest.mark.parametrize("step", [v2.RandomVerticalFlip(1), v2.Compose([v2.RandomVerticalFlip(1)])])
def test_a_torchvision_step_is_never_skipped(step, kind):
    result = T.Compose([T.RandomHorizontalFlip(1), step])(kind(PIXELS))
    assert type(result) is type(kind(PIXELS))
    np.testing.assert_array_equal(np.asarray(result), PIXELS[:, ::-1, ::-1])


def test_a_torchvision_step_that_takes_arrays_still_gets_them():
    np.testing.assert_array_equal(T.Compose([v2.ToImage()])(np.array(PICTURE)), PIXELS)


@pytest.mark.parametrize("step", [v2.RandomCrop(4), v1.ColorJitter(0.5), v1.Compose([v2.GaussianBlur(3)])])
def test_a_random_torchvision_step_in_a_loader_warns_unless_it_gets_single_rows(step, recwarn):
    data = bt.TensorDataset(torch.arange(64.0).view(1, 1, 8, 8).repeat(16, 1, 1, 1) / 64)
    ((rows,),) = bt.DataLoader(data, 16, transforms={0: [T.PerRow(step), v2.CenterCrop(4)]})
    assert len(rows.unique(dim=0)) > 1
    assert not recwarn
    with pytest.warns(UserWarning, match="one draw for the whole batch"):
        list(bt.DataLoader(data, 16, transforms={0: step}))


def test_a_sample_and_its_mask_are_not_taken_for_one_sample():
    with pytest.raises(bt.ArgumentError, match="stream="):
        T.RandomHorizontalFlip()(PIXELS, PIXELS)
