"""The table of translations: chains of torchvision's steps, natively and in their own code."""

import random
import warnings

import pytest
import timm
import torch
from torch.utils import data as torch_data
from torchvision import models
from torchvision import transforms as v1
from torchvision.transforms import InterpolationMode, v2
from torchvision.transforms import functional as F

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import vision
from support.images import photograph
from support.runs import examples
from support.vision import assert_same_batches

MODES = [InterpolationMode.BILINEAR, InterpolationMode.BICUBIC, InterpolationMode.NEAREST]


@pytest.fixture(scope="module")
def stored(tmp_path_factory):
    root = tmp_path_factory.mktemp("vision")
    return {name: vision.DATASETS[name](root, None) for name in ("MNIST", "CIFAR10", "SVHN", "ImageFolder")}


def moving_step(rng, ops):
    """One that only moves pixels, and whose draws cannot change its result."""
    mode = rng.choice(["constant", "edge", "reflect", "symmetric"])
    return rng.choice(
        [
            lambda: ops.CenterCrop((rng.randint(9, 45), rng.randint(9, 45))),
            lambda: ops.Pad([rng.randint(0, 4) for _ in range(rng.choice([1, 2, 4]))], 0, mode),
            lambda: ops.RandomHorizontalFlip(rng.choice([0, 1])),
            lambda: ops.RandomVerticalFlip(1),
            lambda: ops.RandomApply(
                [ops.RandomVerticalFlip(1), ops.RandomHorizontalFlip(1)], rng.choice([0, 1])
            ),
            lambda: ops.RandomChoice([ops.RandomVerticalFlip(1), ops.RandomHorizontalFlip(1)], [0, 1]),
            lambda: ops.Compose([ops.CenterCrop(12), ops.RandomCrop((14, 16), [1, 2, 3, 0])]),
        ]
    )()


def resize(rng, ops):
    size = rng.choice([rng.randint(9, 60), (rng.randint(9, 60), rng.randint(9, 60))])
    return ops.Resize(size, rng.choice(MODES), antialias=True)


def pillow_step(rng, ops):
    def only(value):
        return value, value

    return rng.choice(
        [
            lambda: resize(rng, ops),
            lambda: resize(rng, ops),
            lambda: moving_step(rng, ops),
            lambda: ops.Pad(2, fill=rng.randint(0, 255)),
            lambda: ops.Grayscale(rng.choice([1, 3])),
            lambda: ops.RandomGrayscale(1),
            lambda: ops.RandomInvert(1),
            lambda: ops.RandomSolarize(rng.randint(0, 255), 1),
            lambda: ops.RandomPosterize(rng.randint(1, 7), 1),
            lambda: ops.RandomEqualize(1),
            lambda: ops.RandomAutocontrast(1),
            lambda: ops.RandomAdjustSharpness(rng.choice([0, 0.5, 2]), 1),
            lambda: ops.ColorJitter(**{rng.choice(["brightness", "contrast", "saturation"]): only(1.25)}),
            lambda: ops.RandomRotation(
                only(rng.randint(-90, 90)), rng.choice(MODES[::2]), rng.random() < 0.3
            ),
            lambda: ops.RandomAffine(only(rng.randint(-90, 90)), scale=only(1.25), shear=only(10), fill=9),
        ]
    )()


def random_chain(rng):
    ops = rng.choice([v1, v2, T])
    steps = [pillow_step(rng, ops) for _ in range(rng.randint(0, 3))]
    if ops is not v1 and rng.random() < 0.6:
        steps += [rng.choice([ops.ToImage, ops.PILToTensor])()]
        steps += [rng.choice([resize, moving_step])(rng, ops) for _ in range(rng.randint(0, 2))]
        steps += [ops.ToDtype(torch.float32, scale=True)] * rng.randint(0, 1)
        is_float = type(steps[-1]).__name__ == "ToDtype"
    else:
        with warnings.catch_warnings(action="ignore"):
            steps, is_float = [*steps, ops.ToTensor()], True
    steps += [moving_step(rng, ops) for _ in range(rng.randint(0, 1))]
    if is_float and rng.random() < 0.7:
        steps.append(ops.Normalize([rng.uniform(0.3, 0.6)], [rng.uniform(0.22, 0.5)]))
    return ops.Compose([*steps, ops.CenterCrop((rng.randint(9, 40), 30))])


@pytest.mark.parametrize("seed", range(10))
def test_random_chains_give_what_their_own_code_gives(seed, stored):
    rng = random.Random(seed)
    for _ in range(examples(50)):
        dataset = rng.choice(list(stored.values()))
        dataset.transform = random_chain(rng)
        try:
            assert_same_batches(*(btt.DataLoader(dataset, 8, native=native) for native in (True, False)))
        except Exception as error:
            error.add_note(f"{type(dataset).__name__} with {dataset.transform}")
            raise


def random_steps(ops):
    return [
        ops.RandomCrop(24, padding=4, padding_mode="reflect"),
        ops.RandomResizedCrop(16, (0.2, 0.6)),
        ops.RandomHorizontalFlip(0.2),
        ops.ColorJitter(0.6, 0.4, 0.4, 0.1),
        ops.RandomApply(torch.nn.ModuleList([ops.GaussianBlur(5, (1, 3))]), 0.7),
        ops.RandomChoice([ops.RandomInvert(1), ops.RandomRotation(40)], [1, 3]),
        ops.RandomAffine(20, (0.1, 0.3), (0.6, 1.2), 10),
        ops.RandAugment(),
        ops.TrivialAugmentWide(),
        ops.AutoAugment(ops.AutoAugmentPolicy.CIFAR10),
        ops.Compose([ops.PILToTensor(), ops.RandomErasing(0.8, value=255)]),
    ]


@pytest.mark.parametrize("step", random_steps(v1) + random_steps(v2), ids=lambda step: type(step).__name__)
def test_random_steps_give_images_with_torchvisions_mean(step, stored):
    stored["CIFAR10"].transform = v2.Compose([step, v2.ToImage()])
    torch.manual_seed(0)
    rows = torch_data.Subset(stored["CIFAR10"], [3] * 400)
    ours, theirs = (next(iter(btt.DataLoader(rows, 400, native=native)))[0] for native in (True, False))
    ours, theirs = (torch.nn.functional.adaptive_avg_pool2d(x.float(), 4) for x in (ours, theirs))
    error = ((ours.var(0) + theirs.var(0)) / 400).sqrt()
    assert ((ours.mean(0) - theirs.mean(0)).abs() <= 4.5 * error + 0.01).all()


class Mirror(v1.CenterCrop):
    def forward(self, image):
        return F.hflip(super().forward(image))


def changed(step, **attributes):
    vars(step).update(attributes)
    return step


def hooked(step):
    step.register_forward_hook(lambda _, given, result: F.hflip(result))
    return step


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (Mirror(8), "no op for .*Mirror"),
        (type("CenterCrop", (Mirror,), {"__module__": v1.CenterCrop.__module__})(8), "no op for"),
        (v1.RandomPerspective(), "no op for RandomPerspective"),
        (hooked(v2.CenterCrop(8)), "CenterCrop has hooks"),
        (changed(v1.CenterCrop(8), forward=F.hflip), "CenterCrop has an argument .*forward"),
        (changed(v1.AutoAugment(), policies=[]), "policies of its own"),
        (v2.Pad(1, fill={torch.Tensor: 3, "others": 5}), "a fill for each class"),
        (v1.Pad(1, fill=300), "not a byte"),
        (v1.RandomApply([v1.Grayscale()]), "depends on its draw"),
    ],
)
def test_a_step_that_may_do_something_else_is_named(step, cause, stored):
    stored["SVHN"].transform = v1.Compose([step, v1.ToTensor()])
    with pytest.raises(bt.ArgumentError, match=f"in the transform of SVHN, .*{cause}"):
        btt.DataLoader(stored["SVHN"], native=True)


def test_a_patched_step_is_named(monkeypatch):
    monkeypatch.setattr(v1.CenterCrop, "forward", Mirror.forward)
    with pytest.raises(bt.ArgumentError, match=r"from_torchvision: CenterCrop\.forward has been replaced"):
        T.from_torchvision(v1.CenterCrop(8))


def test_a_compose_that_holds_itself_is_refused():
    endless = v1.Compose([])
    endless.transforms.append(endless)
    with pytest.raises(bt.ArgumentError, match="nested"):
        T.from_torchvision(endless)


def test_to_tensor_follows_the_default_dtype(stored):
    stored["MNIST"].transform = v1.ToTensor()
    torch.set_default_dtype(torch.float64)
    try:
        assert_same_batches(*(btt.DataLoader(stored["MNIST"], 8, native=native) for native in (True, False)))
    finally:
        torch.set_default_dtype(torch.float32)


def test_from_torchvision_takes_the_picture_that_the_transform_is_written_for():
    picture = photograph()
    pixels = F.pil_to_tensor(picture)
    for_pil = v1.Compose([v1.Resize(31, InterpolationMode.NEAREST), v1.ToTensor()])
    for_tensors = v2.Compose([v2.Resize(31, InterpolationMode.NEAREST), v2.ToDtype(torch.float32, True)])
    torch.testing.assert_close(T.from_torchvision(for_pil)(pixels), for_pil(picture), rtol=0, atol=1e-6)
    torch.testing.assert_close(
        T.from_torchvision(for_tensors)(pixels), for_tensors(pixels), rtol=0, atol=1e-6
    )


def test_from_torchvision_refuses_rows_with_their_channels_last():
    ops = T.from_torchvision(v1.Compose([v1.RandomHorizontalFlip(1), v1.ToTensor()]))
    with pytest.raises(bt.ShapeError, match="channels last"):
        ops.batched(torch.zeros(2, 32, 32, 3, dtype=torch.uint8))
    assert torch.equal(ops(photograph()), F.to_tensor(F.hflip(photograph())))


@pytest.mark.parametrize("ops", [v1, v2])
def test_a_policy_warps_a_tensor_as_torch_does(ops, stored):
    policy = ops.RandAugment(1, 20, interpolation=InterpolationMode.BILINEAR)
    stored["CIFAR10"].transform = ops.Compose([ops.PILToTensor(), policy])
    torch.manual_seed(0)
    rows = torch_data.Subset(stored["CIFAR10"], [3] * 400)
    ours, theirs = (next(iter(btt.DataLoader(rows, 400, native=native)))[0] for native in (True, False))
    ours, theirs = (images.unique(dim=0).flatten(1).float() for images in (ours, theirs))
    assert torch.cdist(ours, theirs, p=float("inf")).amin(1).max() <= 1


@pytest.mark.parametrize("mode", ["1", "I", "I;16", "F"])
def test_a_mask_of_any_mode_is_resized_as_pillow_does(mode):
    mask = photograph(34, 45).convert("L").convert(mode)
    expected = mask.resize((15, 17), 0)
    assert T.Resize((17, 15), "nearest")(mask).tobytes() == expected.tobytes()


@pytest.mark.parametrize(
    "transform",
    [
        models.ResNet50_Weights.IMAGENET1K_V2.transforms(),
        models.EfficientNet_B0_Weights.DEFAULT.transforms(),
        timm.data.create_transform(64, crop_mode="squash", interpolation="bicubic"),
        timm.data.create_transform(64, normalize=False),
        timm.data.create_transform(64, crop_mode="border", crop_pct=1, crop_border_pixels=3),
        timm.data.create_transform((3, 48, 32), interpolation="bicubic"),
    ],
)
def test_the_transforms_that_come_with_models_go_native(transform, stored):
    stored["ImageFolder"].transform = transform
    assert_same_batches(
        *(btt.DataLoader(stored["ImageFolder"], 8, native=native) for native in (True, False))
    )


def test_a_timm_model_gives_the_same_logits_under_both_loaders(stored):
    torch.manual_seed(0)
    model = timm.create_model("resnet18.a1_in1k").eval()
    stored["ImageFolder"].transform = timm.data.create_transform(**timm.data.resolve_model_data_config(model))
    rows = torch_data.Subset(stored["ImageFolder"], range(4))
    ((ours, _),), ((theirs, _),) = btt.DataLoader(rows, 4, native=True), torch_data.DataLoader(rows, 4)
    with torch.inference_mode():
        torch.testing.assert_close(model(ours), model(theirs), rtol=0, atol=1e-4)
