"""`batchtree convert --max-side` and `batchtree preview` on folders of images."""

import io
from pathlib import Path

import numpy as np
import pytest
from PIL import Image, ImageOps

import batchtree as bt
from batchtree._cli import main
from support.images import encoded, every_kind, further_kinds, photograph


@pytest.fixture(autouse=True)
def _in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def write(name, contents):
    Path(name).parent.mkdir(parents=True, exist_ok=True)
    Path(name).write_bytes(contents)


def shrunk(files, side):
    for number, file in enumerate(files):
        write(f"photos/a/{number:03}.jpg", file)
    assert main(["convert", "photos", "packed", "--max-side", str(side)]) == 0
    return list(bt.open_dataset("packed")["image"])


def opened(file):
    return Image.open(io.BytesIO(file))


def difference(small, large, mode="RGB"):
    expected = large.convert(mode).resize(small.size, Image.Resampling.BILINEAR)
    return np.abs(np.asarray(small.convert(mode), int) - np.asarray(expected)).mean()


@pytest.mark.filterwarnings("always")
def test_max_side_shrinks_every_kind_and_keeps_the_rest(capsys):
    kinds = every_kind() | further_kinds()
    kept = [kinds.pop("16-bit grey"), b"<html>", kinds["4:2:0"][:-500], encoded(photograph(60, 40), "BMP")]
    files = shrunk([*kept, *kinds.values()] * 3, 60)
    assert files[:4] == kept
    warned = capsys.readouterr().err
    assert [f"{number:03}.jpg" in warned for number in range(5)] == [True, True, True, False, False]
    for (kind, large), small in zip(kinds.items(), files[4:], strict=False):
        small, large = opened(small), opened(large)
        assert small.size == (60, 45), kind
        is_clear = large.convert("RGBA").getextrema()[3][0] < 255
        assert small.format == ("PNG" if large.format == "PNG" or is_clear else "JPEG"), kind
        assert difference(small, large) < (6 if small.format == "JPEG" else 0.5), kind
        assert difference(*(image.convert("RGBA").getchannel("A") for image in (small, large)), "L") < 0.5, (
            kind
        )


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
def test_max_side_keeps_the_orientation(kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    large = encoded(photograph(200, 300), kind, exif=exif)
    (small,) = shrunk([large], 75)
    assert opened(small).size == ((50, 75) if kind == "TIFF" else (75, 50))
    assert difference(ImageOps.exif_transpose(opened(small)), ImageOps.exif_transpose(opened(large))) < 6


def test_max_side_takes_a_packed_dataset_and_says_what_it_cannot_do(capsys):
    shrunk([encoded(photograph(2, 400))], 200)
    assert main(["convert", "packed", "again.safetensors", "--max-side", "20"]) == 0
    assert opened(bt.load("again.safetensors")["image"][0]).size == (20, 1)
    bt.save({"x": np.ones(3)}, "plain.npz")
    for path, side, cause in (("plain.npz", "9", "one field of image files"), ("photos", "0", "from 1 to")):
        assert main(["convert", path, "out", "--max-side", side]) == 1
        assert cause in capsys.readouterr().err


@pytest.mark.filterwarnings("always")
@pytest.mark.parametrize("source", ["photos", "packed"])
def test_preview_shows_each_class_by_name_and_goes_past_a_broken_file(source, capsys):
    colors = {"blue": (0, 0, 255), "green\x1b": (0, 255, 0), "red": (255, 0, 0)}
    for name, color in colors.items():
        for number in range(9):
            write(f"photos/{name}/{number}.png", encoded(Image.new("RGB", (20, 30), color), "PNG"))
    write("photos/red/0.png", b"<html>")
    assert main(["convert", "photos", "packed", "--shard-bytes", "500"]) == 0
    capsys.readouterr()
    assert main(["preview", source, "-o", "grid.png", "-n", "4"]) == 0
    out, error = capsys.readouterr()
    assert out.splitlines() == ["blue  |  blue", "green\\x1b  |  red"]
    assert ("red/0.png" if source == "photos" else "row 18") in error
    grid = np.asarray(Image.open("grid.png"))
    tiles = [grid[top : top + 142, left : left + 128] for top in (0, 144) for left in (0, 130)]
    assert [tuple(tile[0, 0]) for tile in tiles] == [colors["blue"], *colors.values()]
    assert [np.array_equal(tile[128:], tiles[0][128:]) for tile in tiles] == [True, True, False, False]


def test_preview_spreads_over_more_classes_than_it_has_places():
    labels = np.arange(100).repeat(2)
    bt.save({"image": np.tile(labels.astype("u1")[:, None, None], (1, 4, 4)), "label": labels}, "a.npz")
    assert main(["preview", "a.npz", "-o", "grid.png", "-n", "4"]) == 0
    assert np.asarray(Image.open("grid.png"))[::6, ::6].tolist() == [[0, 33], [66, 99]]
