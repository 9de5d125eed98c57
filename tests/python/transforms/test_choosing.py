"""`RandomApply`, `RandomChoice` and the policies of augmentation."""

import collections
import pickle

import numpy as np
import pytest
import torch
from scipy import stats
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms.v2 import functional as F

import batchtree as bt
from batchtree import transforms as T
from support.images import channels_first, encoded, photograph

PICTURE = photograph(26, 31)


def add(number):
    return T.Normalize(-number, 1)


def assert_shares(counts, shares):
    assert set(counts) == set(shares)
    expected = [share * counts.total() for share in shares.values()]
    assert stats.chisquare([counts[key] for key in shares], expected).pvalue > 1e-3


@pytest.mark.parametrize("add", [add, lambda number: lambda row: row + number], ids=["ops", "callables"])
def test_choices_nest_and_each_row_makes_its_own(add):
    inner = T.RandomChoice([add(1), T.Compose([add(1), add(1)]), T.Identity(), add(9)], p=[1, 2, 1, 0])
    op = T.Compose([T.RandomApply([inner, add(10)], p=0.8), T.RandomApply([add(100)])])
    shares = {0: 0.1, 10: 0.1, 11: 0.1, 12: 0.2, 100: 0.1, 110: 0.1, 111: 0.1, 112: 0.2}
    rows = np.zeros((1500, 1))
    batch = op.batched(rows, seed=0)
    assert_shares(collections.Counter(batch.ravel()), shares)
    for threads in (0, 2):
        loader = bt.DataLoader(rows, 100, transforms={0: op}, seed=0, num_threads=threads)
        np.testing.assert_array_equal(np.concatenate(list(loader)), batch)
    np.random.seed(0)
    assert_shares(collections.Counter(op(row)[0] for row in rows[:400]), shares)


def test_ops_inside_draw_apart_from_each_other_and_from_the_choice():
    flips = [T.RandomHorizontalFlip(), T.RandomVerticalFlip()]
    batch = T.RandomApply([*flips, add(4)]).batched(np.tile([[0.0, 1], [2, 3]], (2000, 1, 1)), seed=0)
    assert_shares(collections.Counter(batch[:, 0, 0]), {0: 0.5} | dict.fromkeys(range(4, 8), 0.125))


def test_a_stream_pairs_the_choices_and_the_ops_inside():
    images = np.random.default_rng(0).random((64, 1, 6, 6))
    op = T.RandomApply([T.RandomCrop(6, 2, stream="view")], stream="view")
    (batch,) = bt.DataLoader(bt.TensorDataset(a=images, b=images), 64, transforms={"a": op, "b": op})
    np.testing.assert_array_equal(batch.a, batch.b)
    assert (batch.a != images).any()


def test_a_choice_among_sizes_stacks_decoded_rows():
    files = [encoded(photograph(side, 40), "PNG") for side in range(20, 40)]
    choices = [T.Resize((8, 8)), T.CenterCrop(8)]
    op = pickle.loads(pickle.dumps(T.Compose([T.DecodeImage(), T.RandomChoice(choices)])))
    matches = [
        [(row == choice(T.DecodeImage()(file))).all() for choice in choices].index(True)
        for row, file in zip(op.batched(files, seed=0), files, strict=True)
    ]
    assert set(matches) == {0, 1}


def test_a_choice_among_mixes_follows_the_loaders_seed():
    data = bt.TensorDataset(np.arange(160.0).repeat(64).reshape(160, 1, 8, 8), np.arange(160) % 4)
    mix = T.RandomChoice([T.MixUp(num_classes=4), T.CutMix(num_classes=4)])

    def images(seed):
        return np.stack([x for x, _ in bt.DataLoader(data, 4, batch_transform=mix, seed=seed)])

    first = images(0)
    np.testing.assert_array_equal(images(0), first)
    assert (images(1) != first).any()
    assert 10 < (first % 1 == 0).all((1, 2, 3, 4)).sum() < 30


def test_a_choice_among_mixes_takes_images_and_labels_as_torchvisions_does():
    mix = T.RandomApply([T.RandomChoice([T.MixUp(num_classes=3)])], p=1)
    torch.manual_seed(0)
    images, labels = mix(torch.eye(3), torch.arange(3))
    torch.testing.assert_close(images, labels)
    torch.manual_seed(0)
    torch.testing.assert_close(mix([torch.eye(3), torch.arange(3)])[0], images)


def test_a_mix_leaves_the_batches_that_are_kept_alone():
    images, labels = torch.rand(4, 3, 8, 8), torch.arange(4)
    for mix in (T.MixUp(num_classes=4), T.CutMix(num_classes=4)):
        kept = [mix.batched((images, labels), seed=seed)[0] for seed in range(6)]
        for seed, batch in enumerate(kept):
            assert torch.equal(mix.batched((images, labels), seed=seed)[0], batch)


def outcomes(theirs, image, name, bins, bin):
    """What torchvision's change of that name and magnitude makes of the image, with either sign."""
    magnitudes_of, is_signed = theirs._AUGMENTATION_SPACE[name]
    magnitudes = magnitudes_of(bins, *F.get_size(image))
    magnitude = 0.0 if magnitudes is None else float(magnitudes[bin])
    return [
        theirs._apply_image_or_video_transform(
            image, name, sign * magnitude, theirs.interpolation, theirs._fill
        )
        for sign in ((1, -1) if is_signed else (1,))
    ]


def shares_of_one_change(theirs, bins, chosen_bins):
    shares, names = collections.Counter(), theirs._AUGMENTATION_SPACE
    for name in names:
        for bin in chosen_bins:
            results = outcomes(theirs, PICTURE, name, bins, bin)
            for result in results:
                shares[channels_first(result).tobytes()] += 1 / len(names) / len(chosen_bins) / len(results)
    return shares


def counted(op, rows):
    batch = op.batched(np.broadcast_to(channels_first(PICTURE), (rows, 3, 26, 31)), seed=0)
    return collections.Counter(row.tobytes() for row in batch)


@pytest.mark.parametrize(
    ("magnitude", "bins", "interpolation", "fill"),
    [
        *[(magnitude, 31, "nearest", None) for magnitude in (0, 2, 9, 15, 22, 30)],
        (3, 9, "bilinear", 128),
        (7, 10, "bicubic", (10, 20, 30)),
    ],
)
def test_rand_augment_gives_torchvisions_pictures_equally_often(magnitude, bins, interpolation, fill):
    arguments = 1, magnitude, bins, InterpolationMode(interpolation), fill
    shares = shares_of_one_change(v2.RandAugment(*arguments), bins, [magnitude])
    assert_shares(counted(T.RandAugment(*arguments), 1000), shares)


def test_rand_augment_draws_its_changes_independently():
    theirs, shares = v2.RandAugment(), collections.Counter()

    def changed(image):
        for name in theirs._AUGMENTATION_SPACE:
            results = outcomes(theirs, image, name, 31, 9)
            yield from ((result, 1 / 14 / len(results)) for result in results)

    for first, share in changed(PICTURE):
        for second, then in changed(first):
            shares[channels_first(second).tobytes()] += share * then
    assert_shares(counted(T.RandAugment(), 12_000), shares)


def test_trivial_augment_gives_torchvisions_pictures_equally_often():
    shares = shares_of_one_change(v2.TrivialAugmentWide(), 31, range(31))
    assert_shares(counted(T.TrivialAugmentWide(), 13_000), shares)


@pytest.mark.parametrize("policy", v2.AutoAugmentPolicy)
def test_auto_augment_gives_torchvisions_pictures_equally_often(policy):
    theirs, shares = v2.AutoAugment(policy), collections.Counter()

    def changed(image, name, p, bin):
        results = outcomes(theirs, image, name, 10, bin)
        return [(image, 1 - p)] + [(result, p / len(results)) for result in results]

    for one, two in theirs._policies:
        for first, share in changed(PICTURE, *one):
            for second, then in changed(first, *two):
                shares[channels_first(second).tobytes()] += share * then / 25
    assert_shares(counted(T.AutoAugment(policy), 15_000), +shares)


def test_rand_augment_gives_floats_torchvisions_values():
    image, theirs = (
        F.pil_to_tensor(PICTURE) / 255,
        v2.RandAugment(1, interpolation=InterpolationMode.BILINEAR),
    )
    known = torch.stack(
        [each for name in theirs._AUGMENTATION_SPACE for each in outcomes(theirs, image, name, 31, 9)]
    )
    batch = T.RandAugment(1, interpolation="bilinear").batched(image.expand(200, -1, -1, -1), seed=0)
    distances = torch.cdist(batch.flatten(1), known.flatten(1), p=torch.inf)
    assert distances.amin(0).max() < 1e-4
    assert distances.amin(1).max() < 1e-4


@pytest.mark.parametrize(
    ("work", "message"),
    [
        (lambda: T.RandomApply([], 2), "p from 0 to 1"),
        (lambda: T.RandomApply([T.PadSequence()]), "cannot hold PadSequence"),
        (lambda: T.RandomChoice([]), "no transforms"),
        (lambda: T.RandomChoice([add(1)], [1, 2]), "2 values for 1"),
        (lambda: T.RandomChoice([add(1), add(2)], [2, -1]), "0 or more"),
        (lambda: T.RandomChoice([add(1), T.MixUp()]), "whole batches"),
        (lambda: T.RandomApply([T.CenterCrop(2)]).batched(np.zeros((32, 4, 4)), seed=0), "one size"),
        (lambda: T.RandAugment(magnitude=31), "magnitude from 0 to 30"),
        (lambda: T.RandAugment(10**9), "num_ops"),
        (lambda: T.TrivialAugmentWide(1), "num_magnitude_bins"),
        (lambda: T.AutoAugment("mnist"), "imagenet, cifar10, svhn"),
        (lambda: T.RandAugment(0, fill=(1, 2))(np.zeros((3, 4, 4))), "fill"),
    ],
)
def test_bad_arguments_are_named(work, message):
    with pytest.raises(bt.Error, match=message):
        work()
