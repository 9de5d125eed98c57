import gzip

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch

PIXELS = np.arange(3 * 28 * 28).astype(np.uint8).reshape(3, 1, 28, 28)
IMAGES = np.array([0x803, 3, 28, 28], ">u4").tobytes() + PIXELS.tobytes()
LABELS = np.array([0x801, 3], ">u4").tobytes() + bytes([4, 0, 9])
IMAGE_FILE, LABEL_FILE = "train-images-idx3-ubyte", "train-labels-idx1-ubyte"


def folder_with(tmp_path, files):
    for name, content in {LABEL_FILE: LABELS, **files}.items():
        (tmp_path / name).write_bytes(content)
    return tmp_path


@pytest.mark.parametrize(("train", "prefix", "rows"), [(True, "train", 60_000), (False, "t10k", 10_000)])
def test_fashion_mnist_equals_its_files(fashion_folder, train, prefix, rows):
    def content(name, header):
        return np.frombuffer(
            gzip.decompress((fashion_folder / f"{prefix}-{name}-ubyte.gz").read_bytes()), "u1"
        )[header:]

    data = bt.datasets.mnist(fashion_folder, train=train)
    assert data.batch_size == (rows,)
    np.testing.assert_array_equal(
        data["image"], content("images-idx3", 16).reshape(rows, 1, 28, 28), strict=True
    )
    np.testing.assert_array_equal(data["label"], content("labels-idx1", 8).astype(np.int64), strict=True)


@pytest.mark.parametrize(
    "files",
    [
        {IMAGE_FILE: IMAGES},
        {IMAGE_FILE + ".gz": IMAGES},
        {IMAGE_FILE: gzip.compress(IMAGES)},
        {IMAGE_FILE + ".gz": gzip.compress(IMAGES[:99]) + gzip.compress(IMAGES[99:])},
        {"train-images.idx3-ubyte": IMAGES},
        {"Train-Images-IDX3-ubyte.GZ": gzip.compress(IMAGES)},
        {IMAGE_FILE: IMAGES, IMAGE_FILE + ".gz": gzip.compress(IMAGES)},
        {IMAGE_FILE: IMAGES, "._" + IMAGE_FILE: b"junk", IMAGE_FILE + ".gz.part": b"junk", "\udcff": b""},
    ],
)
def test_files_as_people_keep_them(tmp_path, files):
    data = bt.datasets.mnist(str(folder_with(tmp_path, files)))
    np.testing.assert_array_equal(data["image"], PIXELS)
    assert data["label"].tolist() == [4, 0, 9]


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({IMAGE_FILE: IMAGES[:-1]}, "ends within its data"),
        ({IMAGE_FILE: b"<html>Not found</html>"}, "two zero bytes"),
        ({IMAGE_FILE: LABELS}, "expected 3 axes"),
        ({IMAGE_FILE: gzip.compress(IMAGES)[:-4]}, "cut short"),
        ({IMAGE_FILE: gzip.compress(IMAGES)[:-8] + bytes(8)}, "corrupt"),
        ({IMAGE_FILE: gzip.compress(IMAGES[:4] + b"\x7f" + IMAGES[5:])}, "too few"),
        ({IMAGE_FILE: IMAGES, LABEL_FILE: LABELS[:7] + b"\x02ab"}, "3 images but .* 2 labels"),
        ({IMAGE_FILE: IMAGES, IMAGE_FILE + ".gz": IMAGES[:-1] + b"x"}, "differ"),
    ],
)
def test_bad_files_are_named_with_the_cause(tmp_path, files, cause):
    with pytest.raises(bt.FileFormatError, match=f"{IMAGE_FILE}.*{cause}|{cause}.*{IMAGE_FILE}"):
        bt.datasets.mnist(folder_with(tmp_path, files))


def test_missing_files_are_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=IMAGE_FILE):
        bt.datasets.mnist(tmp_path)
    with pytest.raises(FileNotFoundError, match="nowhere"):
        bt.datasets.mnist(tmp_path / "nowhere")


def test_images_have_a_format_and_follow_the_front_door(tmp_path):
    data = batchtree.torch.datasets.mnist(folder_with(tmp_path, {IMAGE_FILE: IMAGES}))
    assert isinstance(data["image"], torch.Tensor)
    batch = next(iter(bt.DataLoader(data, 3, transforms={"image": bt.transforms.ToFormat("nhwc")})))
    assert batch["image"].shape == (3, 28, 28, 1)
