import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch
from batchtree._base.sizes import byte_count
from support import FIXTURES
from support.files import assert_equal_arrays, timed_rows

ROWS = timed_rows()


def written(folder, rows):
    with bt.DatasetWriter(folder, shard_bytes="0.1kB") as writer:
        writer.append(rows)
    return folder


@pytest.mark.parametrize("package", [bt, batchtree.torch])
def test_times_come_back_from_shards_as_numpys(tmp_path, package):
    for folder in (written(tmp_path / "new", ROWS), FIXTURES / "dataset-1-times"):
        dataset = package.open_dataset(folder, verify=True)
        assert dataset.num_shards > 1
        (batch,) = package.DataLoader(dataset, 4, sampler=[5, 0, 1, 3], device="cpu")
        for key in ("at", "took"):
            assert_equal_arrays(batch[key], ROWS[key][[5, 0, 1, 3]])
            assert_equal_arrays(batch.float()[key], batch[key])
            assert_equal_arrays(dataset[key], ROWS[key])
        assert dataset["tags"].tolist() == ROWS["tags"].tolist()


def test_functions_see_times_and_ops_refuse_them(tmp_path):
    dataset = bt.open_dataset(written(tmp_path, ROWS))
    (batch,) = bt.DataLoader(dataset, 6, transforms={"at": np.isnat})
    assert batch["at"].tolist() == np.isnat(ROWS["at"]).tolist()
    with pytest.raises(bt.DTypeError, match=r'"at".*not times'):
        next(iter(bt.DataLoader(dataset, 6, transforms={"at": bt.transforms.Normalize([0], [1])})))


def test_times_of_different_units_are_not_mixed(tmp_path):
    days, seconds = ({"at": np.arange(3).astype(f"M8[{unit}]")} for unit in "Ds")
    with bt.DatasetWriter(tmp_path / "days") as writer:
        writer.append(days)
        with pytest.raises(bt.DTypeError, match=r"expected M8\[D\] but got M8\[s\]"):
            writer.append(seconds)
    both = [bt.open_dataset(tmp_path / "days"), bt.open_dataset(written(tmp_path / "seconds", seconds))]
    assert "M8[s]" in bt.DataLoader(torch.utils.data.ConcatDataset(both)).explain()


def test_sizes_as_people_write_them():
    sizes = [7, np.int32(7), "7", "64MB", "64m", "1.5 GiB", "2kib", "1_000 B"]
    assert [byte_count(size, "n") for size in sizes] == [7, 7, 7, 64e6, 64e6, 1.5 * 2**30, 2048, 1000]
    for wrong in ("", "MB", "1.5", "-1MB", "1,5GB", "64 MBit", 1.5, None):
        with pytest.raises(bt.Error, match="n must be a number of bytes"):
            byte_count(wrong, "n")
