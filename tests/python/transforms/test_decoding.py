"""`DecodeImage` against Pillow, and `image_folder` against torchvision."""

import io
import itertools
import os
import pickle
import random
import runpy
import struct
import sys
import zlib

import numpy as np
import pytest
import torch
import torchvision
from PIL import Image, ImageFile, ImageOps
from sklearn.datasets import load_sample_image
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import ROOT, assert_same
from support.images import channels_first, encoded, every_kind, further_kinds, photograph, png, png_chunk

KINDS = every_kind() | further_kinds()


def pillows(file, mode="RGB"):
    return channels_first(Image.open(io.BytesIO(file)).convert(mode))


def assert_within(levels, actual, expected):
    assert (actual.shape, actual.dtype) == (expected.shape, expected.dtype)
    assert np.abs(actual.astype(int) - expected).max() <= levels


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_agrees_with_pillow(kind):
    file = KINDS[kind]
    assert_same(T.DecodeImage()(file), pillows(file))
    for ours, theirs in (("GRAY", "L"), ("RGB_ALPHA", "RGBA"), ("GRAY_ALPHA", "LA")):
        assert_within(1, T.DecodeImage(ours)(file), pillows(file, theirs))
    if kind not in ("one bit", "one-bit tiff", "16 bits", "16-bit alpha", "16-bit grey alpha"):
        op = T.DecodeImage(torchvision.io.ImageReadMode.UNCHANGED)
        assert_within(1, op(file), channels_first(Image.open(io.BytesIO(file))))


def test_sixteen_bit_grey_is_kept_or_clipped_as_pillow_does_with_a_warning():
    depth = np.arange(0, 60000, 100, np.uint16).reshape(1, 20, 30)
    file = encoded(Image.fromarray(depth[0]), "PNG")
    assert_same(T.DecodeImage("UNCHANGED")(file), depth)
    for mode in ("RGB", "L", "RGBA", "LA"):
        with pytest.warns(UserWarning, match="clipped at 255"):
            assert_same(T.DecodeImage(mode)(file), pillows(file, mode))


@pytest.mark.parametrize("kind", ["4:2:0", "progressive", "png"])
def test_a_file_that_was_cut_short_is_read_if_pillow_is_told_to(kind, monkeypatch):
    file = KINDS[kind][: len(KINDS[kind]) * 2 // 3]
    monkeypatch.setattr(ImageFile, "LOAD_TRUNCATED_IMAGES", True)
    assert_same(T.DecodeImage()(file), pillows(file))
    assert T.Compose([T.DecodeImage(reduced_scale=True), T.Resize((9, 9))])(file).shape == (3, 9, 9)


def test_without_pillow_our_own_formats_are_read(monkeypatch):
    names = list(KINDS)
    ours = {kind: T.DecodeImage()(KINDS[kind]) for kind in names[: names.index("bmp")]}
    monkeypatch.setitem(sys.modules, "PIL", None)
    for kind, expected in ours.items():
        assert_same(T.DecodeImage()(KINDS[kind]), expected)
    with pytest.raises(bt.FileFormatError, match=r'begins with "BM.*Pillow .* not installed'):
        T.DecodeImage()(KINDS["bmp"])
    for kind, side in itertools.product(["1 scans", "2 scans"], range(8, 72, 8)):
        crop = T.CenterCrop(side)
        assert_same(T.Compose([T.DecodeImage(), crop])(KINDS[kind]), crop(T.DecodeImage()(KINDS[kind])))


CROPS = [
    [T.RandomResizedCrop(17, scale=(0.001, 1))],
    [T.RandomCrop((9, 2))],
    [T.RandomCrop(1)],
    [T.RandomHorizontalFlip(), T.RandomVerticalFlip(), T.RandomCrop(30, 20, padding_mode="reflect")],
    [T.RandomCrop(8, padding=40, fill=(1, 2, 3))],
    [T.Resize(40), T.RandomCrop(12), T.ColorJitter(0.3, 0.3)],
    [T.CenterCrop(50), T.Resize(20, "nearest")],
    [T.ToFormat("hwc"), T.RandomCrop(20), T.ToDtype("float32")],
]


@pytest.mark.parametrize("kind", KINDS)
def test_decoding_a_region_changes_no_pixel(kind):
    file = KINDS[kind]
    whole = np.stack([T.DecodeImage()(file)] * 24)
    for seed, steps in enumerate(CROPS):
        expected = T.Compose(steps).batched(bt.Tensor(whole, format="nchw"), seed=seed).numpy()
        assert_same(T.Compose([T.DecodeImage(), *steps]).batched([file] * 24, seed=seed), expected)


@pytest.mark.parametrize("format", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(10))
def test_exif_orientation_is_applied_on_request(orientation, format):
    exif = Image.Exif()
    exif.endian = "<>"[orientation % 2]
    exif[0x010F], exif[0x0112] = "A camera", orientation
    file = encoded(photograph(), format, exif=exif)
    op = T.DecodeImage(apply_exif_orientation=True)
    upright = op(file)
    assert_within(1, upright, channels_first(ImageOps.exif_transpose(Image.open(io.BytesIO(file)))))
    assert_within(1, T.DecodeImage()(file), pillows(file))
    crop = T.RandomCrop((20, 30))
    assert_same(
        T.Compose([op, crop]).batched([file] * 4, seed=0), crop.batched(np.stack([upright] * 4), seed=0)
    )


def exif_of(orientation, kind=3):
    """With the tag as a short, or as another of TIFF's kinds of number."""
    value = struct.pack("<I", 26 if kind == 5 else orientation)
    return (
        b"II*\0"
        + struct.pack("<IHHHI", 8, 1, 0x0112, kind, 1)
        + value
        + struct.pack("<III", 0, orientation, 1)
    )


def png_with(*chunks, is_late=False):
    plain = KINDS["png"]
    at = len(plain) - 12 if is_late else 33
    return plain[:at] + b"".join(png_chunk(*chunk) for chunk in chunks) + plain[at:]


XMP, PROFILE = (
    b'<rdf:Description tiff:Orientation="6"/>',
    b"\nexif\n  34\n" + exif_of(8).hex("\n", 9).encode(),
)
TURNED = {
    "jpeg's xmp": lambda: encoded(photograph(), xmp=XMP),
    "webp's xmp": lambda: encoded(photograph(), "WEBP", xmp=b"<tiff:Orientation>5</tiff:Orientation>"),
    "exif before xmp": lambda: encoded(photograph(), xmp=XMP, exif=b"Exif\0\0" + exif_of(7)),
    "signed": lambda: encoded(photograph(), exif=b"Exif\0\0" + exif_of(6, kind=8)),
    "ratio": lambda: encoded(photograph(), exif=b"Exif\0\0" + exif_of(6, kind=5)),
    "late exif": lambda: png_with((b"eXIf", exif_of(6)), is_late=True),
    "text": lambda: png_with((b"tEXt", b"XML:com.adobe.xmp\0" + XMP)),
    "packed text": lambda: png_with(
        (b"iTXt", b"XML:com.adobe.xmp\0\1\0en\0\0" + zlib.compress(XMP)), is_late=True
    ),
    "profile": lambda: png_with((b"zTXt", b"Raw profile type exif\0\0" + zlib.compress(PROFILE))),
}


@pytest.mark.parametrize("place", TURNED)
def test_orientation_is_found_wherever_pillow_finds_it(place):
    file = TURNED[place]()
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file)))
    assert upright.size == (75, 100)
    assert_same(T.DecodeImage(apply_exif_orientation=True)(file), channels_first(upright))


@pytest.mark.parametrize("op", [T.Resize((40, 50)), T.Resize((100, 120)), T.RandomResizedCrop(24)])
def test_reduced_scale_is_opt_in_and_close(op):
    files = [encoded(photograph(371, 499, 0, 0), quality=90)] * 8
    exact = T.Compose([T.DecodeImage(), op]).batched(files, seed=0)
    reduced = T.Compose([T.DecodeImage(reduced_scale=True), op]).batched(files, seed=0)
    assert 0 < np.abs(exact.astype(int) - reduced).mean() < 4


def with_size(jpeg, height, width):
    at = jpeg.index(b"\xff\xc0") + 5
    return jpeg[:at] + struct.pack(">HH", height, width) + jpeg[at + 4 :]


def test_an_image_past_the_limit_is_refused():
    small = every_kind()["4:2:0"]
    for file in (with_size(small, 60000, 60000), png(20000, 20000, 8, 2, [])):
        with pytest.raises(bt.FileFormatError, match="0000 pixels, and max_pixels is 178956970"):
            T.DecodeImage()(file)
    with pytest.raises(bt.FileFormatError, match="limit for a side"):
        T.DecodeImage()(png(10**8, 1, 8, 2, []))
    for kind in ("4:2:0", "webp", "bmp"):
        with pytest.raises(bt.FileFormatError, match="100 by 75 pixels"):
            T.DecodeImage(max_pixels=7499)(KINDS[kind])
    assert T.DecodeImage(max_pixels=7500)(small).shape == (3, 75, 100)


def test_a_jpeg_of_endless_scans_is_refused():
    file = every_kind()["progressive"]
    first_scan = file.index(b"\xff\xda")
    repeated = file[first_scan : file.index(b"\xff\xc4", first_scan)]
    with pytest.raises(bt.FileFormatError, match="more than 500 scans"):
        T.DecodeImage()(file[:first_scan] + repeated * 600 + file[first_scan:])


@pytest.mark.parametrize(
    "kind", ["4:2:0", "progressive", "png", "interlaced", "webp", "lossless webp", "bmp"]
)
def test_a_file_that_was_cut_short_fails_whatever_the_crop(kind):
    file = KINDS[kind]
    for length in (0, 3, 30, len(file) // 2, len(file) - 40):
        with pytest.raises(bt.FileFormatError):
            T.Compose([T.DecodeImage(), T.CenterCrop(2)])(file[:length])


@pytest.mark.filterwarnings("ignore")
def test_damaged_files_decode_or_raise():
    draws, failures = random.Random(0), 0
    op = T.Compose([T.DecodeImage(apply_exif_orientation=True, max_pixels=10**6), T.RandomResizedCrop(8)])
    for file in list(KINDS.values()) * 30:
        damaged = bytearray(file)
        for _ in range(draws.randint(1, 4)):
            damaged[draws.randrange(min(draws.choice([200, 700, 10**6]), len(file)))] = draws.randrange(256)
        try:
            assert op.batched([damaged], seed=0).shape == (1, 3, 8, 8)
        except bt.FileFormatError:
            failures += 1
    assert 100 < failures < 1100


@pytest.fixture
def folder(tmp_path):
    kinds = every_kind()
    files = {
        "cat/b.JPG": kinds["progressive"],
        "cat/a10.jpeg": kinds["cmyk"],
        "cat/a9.jpg": kinds["palette"],
        "cat/in/deep/z.png": kinds["16 bits"],
        "cat/in-2/z.png": kinds["alpha"],
        "Zebra/ü 猫.jpg": encoded(photograph(40, 33)),
        "éléphant/" + os.fsdecode(b"latin\xe9.jpg"): kinds["grey"],
        "cat/notes.txt": b"",
        "cat/Thumbs.db": b"",
        "README.jpg": b"",
    }
    for name, contents in files.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_bytes(contents)
    (tmp_path / "linked").symlink_to(tmp_path / "Zebra")
    return tmp_path


def test_a_folder_has_torchvisions_classes_and_order(folder, monkeypatch):
    theirs = torchvision.datasets.ImageFolder(folder)
    for stray in (".ipynb_checkpoints/a.jpg", "cat/._b.JPG", "cat/.cache/a.png", "__MACOSX/cat/a.jpg"):
        (folder / stray).parent.mkdir(parents=True, exist_ok=True)
        (folder / stray).write_bytes(b"not an image")
    (folder / "cat/in/again").symlink_to(folder / "cat")
    monkeypatch.chdir(folder)
    ours = pickle.loads(pickle.dumps(bt.datasets.image_folder(".")))
    monkeypatch.chdir(folder / "cat")
    assert (ours.classes, ours.class_to_idx) == (theirs.classes, theirs.class_to_idx)
    assert_same(ours["label"], np.array(theirs.targets))
    for row, (image, _) in zip(ours, theirs, strict=True):
        assert_within(1, T.DecodeImage()(row["image"]), channels_first(image))


def test_a_folder_has_every_row_that_torchvision_has(tmp_path):
    (tmp_path / "a").mkdir()
    suffixes = itertools.cycle(torchvision.datasets.folder.IMG_EXTENSIONS)
    for (kind, file), suffix in zip(further_kinds().items(), suffixes, strict=False):
        (tmp_path / "a" / (kind + suffix.upper())).write_bytes(file)
    steps = {"image": [T.DecodeImage(), T.CenterCrop(71)]}
    loader = bt.DataLoader(bt.datasets.image_folder(tmp_path), 2, transforms=steps, num_threads=3)
    theirs = torchvision.datasets.ImageFolder(tmp_path, torchvision.transforms.CenterCrop(71))
    expected = np.stack([channels_first(image) for image, _ in theirs])
    assert_same(np.concatenate([batch["image"] for batch in loader]), expected)


def test_a_folder_is_batched_alike_on_any_path(folder):
    data = btt.datasets.image_folder(folder)
    steps = {
        "image": [T.DecodeImage(), T.RandomResizedCrop(16), T.RandomHorizontalFlip(), T.ColorJitter(hue=0.2)]
    }

    def images(dataset, **options):
        return torch.cat(
            [
                batch["image"]
                for batch in btt.DataLoader(dataset, 3, True, transforms=steps, seed=1, **options)
            ]
        )

    expected = images(data)
    assert (expected.shape, expected.dtype) == ((8, 3, 16, 16), torch.uint8)
    assert_same(images(data, num_threads=0), expected)
    assert_same(images(torch_data.ConcatDataset([data[:3], data[3:]])), expected)
    assert_same(images([{"image": file} for file in data["image"]]), expected)
    assert_same(images(btt.TensorDict({"image": bt.Ragged(list(data["image"]))}, [8])), expected)


def batches(folder, *steps, **options):
    return iter(
        bt.DataLoader(bt.datasets.image_folder(folder), 3, transforms={"image": list(steps)}, **options)
    )


def test_errors_name_the_file_and_the_loader_goes_on(folder):
    with pytest.raises(
        bt.ShapeError, match=r'ü 猫.jpg" gives uint8 \[3, 40, 33\] but .*a10.jpeg.*add Resize'
    ):
        next(batches(folder, T.DecodeImage()))
    with pytest.raises(bt.ShapeError, match="give DecodeImage a mode"):
        next(batches(folder, T.DecodeImage("UNCHANGED"), T.CenterCrop(8)))
    with pytest.raises(TypeError, match="put DecodeImage"):
        next(batches(folder, T.Resize(8)))
    (folder / "cat/a10.jpeg").write_bytes(b"<html>Not found")
    loader = batches(folder, T.DecodeImage(), T.CenterCrop(8), num_threads=0)
    (folder / "cat/b.JPG").unlink()
    with pytest.raises(bt.FileFormatError, match=r'field "image".*cat/a10.jpeg.*begins with "<html>'):
        next(loader)
    with pytest.raises(FileNotFoundError, match=r"b\.JPG"):
        next(loader)
    assert next(loader)["image"].shape == (2, 3, 8, 8)


def test_a_pipe_is_not_waited_for(folder):
    os.mkfifo(folder / "Zebra/a.jpg")
    with pytest.raises(bt.FileFormatError, match="not a regular file"):
        next(batches(folder))


def test_what_a_folder_lacks_is_said(folder):
    with pytest.raises(FileNotFoundError, match="nowhere"):
        bt.datasets.image_folder(folder / "nowhere")
    with pytest.raises(FileNotFoundError, match="has no folders"):
        bt.datasets.image_folder(folder / "Zebra")
    (folder / "dog").mkdir()
    (folder / "dog/a.gif").touch()
    with pytest.raises(FileNotFoundError, match='class "dog"'):
        bt.datasets.image_folder(folder)
    with pytest.warns(UserWarning, match=r"leaves out .*a\.gif"):
        assert "dog" in bt.datasets.image_folder(folder, allow_empty=True).classes


def test_a_warning_from_a_thread_reaches_the_loop(folder):
    with pytest.warns(UserWarning, match="std below 1"):
        list(batches(folder, T.DecodeImage(), T.Resize((4, 4)), T.Normalize(0.5, 0.2), num_threads=2))


def test_the_example_learns(tmp_path, monkeypatch, capsys):
    for name, number in itertools.product(("china", "flower"), range(24)):
        (tmp_path / name).mkdir(exist_ok=True)
        crop = load_sample_image(f"{name}.jpg")[4 * number :, 8 * number :][: 200 + number, :300]
        Image.fromarray(crop).save(tmp_path / name / f"{number}.jpg")
    monkeypatch.setattr("sys.argv", ["image_folder.py", tmp_path])
    runpy.run_path(ROOT / "examples/image_folder.py")
    assert float(capsys.readouterr().out.split()[-1]) > 0.85
