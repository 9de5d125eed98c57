import gzip

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch

RECORDS = np.random.default_rng(0).integers(0, 256, (10, 3074), "u1")
RECORDS[:, :2] = np.arange(10)[:, None] * [2, 1]
IMAGES = RECORDS[:, 2:].reshape(10, 3, 32, 32)


def test_cifar10_as_its_archive_unpacks(tmp_path):
    folder = tmp_path / "cifar-10-batches-bin"
    folder.mkdir()
    (folder / "batches.meta.txt").write_text("airplane\n")
    (folder / "TEST_BATCH.BIN.gz").write_bytes(gzip.compress(RECORDS[:3, 1:].tobytes()))
    for number in range(5):
        (folder / f"data_batch_{number + 1}.bin").write_bytes(
            RECORDS[2 * number : 2 * number + 2, 1:].tobytes()
        )
    for given, train, rows in [(tmp_path, True, 10), (str(folder), False, 3)]:
        data = bt.datasets.cifar10(given, train=train)
        np.testing.assert_array_equal(data["image"], IMAGES[:rows], strict=True)
        np.testing.assert_array_equal(data["label"], np.arange(rows), strict=True)
    batch = next(iter(bt.DataLoader(data, 3, transforms={"image": bt.transforms.ToFormat("nhwc")})))
    assert batch["image"].shape == (3, 32, 32, 3)


def test_cifar100_has_both_labels(tmp_path):
    (tmp_path / "train.bin").write_bytes(RECORDS.tobytes())
    data = batchtree.torch.datasets.cifar100(tmp_path)
    assert torch.equal(data["image"], torch.from_numpy(IMAGES))
    assert (data["label"].tolist(), data["coarse_label"].tolist()) == (list(range(10)), list(range(0, 20, 2)))


@pytest.mark.parametrize(
    ("name", "content", "error", "cause"),
    [
        ("test.bin", bytes(3073), bt.FileFormatError, "test.bin.*truncated"),
        ("test.bin", b"", bt.FileFormatError, "test.bin.*truncated"),
        ("test.bin", b"\0\x64" + bytes(3072), bt.FileFormatError, "test.bin.*record 0 has label 100"),
        ("test", b"\x80\x02", bt.FileFormatError, "pickled; download the binary"),
        ("train.bin", b"", FileNotFoundError, "test.bin"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_folders_are_named_with_the_cause(tmp_path, name, content, error, cause):
    (tmp_path / name).write_bytes(content)
    with pytest.raises(error, match=cause):
        bt.datasets.cifar100(tmp_path, train=False)
