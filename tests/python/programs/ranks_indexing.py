"""Run on two ranks, which stand for two machines since each has a cache of its own."""

import os

import pytest
import torch.distributed as distributed

import batchtree as bt

distributed.init_process_group("gloo")
url, rank = os.environ["TARS"], distributed.get_rank()
cache = f"{os.environ['CACHES']}/{rank}"
data = bt.open_dataset(url + "/{0..3}.tar", cache_dir=cache)
loader = bt.DataLoader(data, 8, shuffle="blocks", seed=0, shard=True)
rows = [None, None]
distributed.all_gather_object(rows, [row for batch in loader for row in batch["cls"].tolist()])
assert sorted(rows[0] + rows[1]) == list(range(512))

with pytest.raises(bt.FileFormatError, match="truncated"):
    bt.open_dataset(url + "/cut.tar", cache_dir=cache)
if rank == 1:
    assert len(bt.open_dataset(url + "/alone.tar", cache_dir=cache)) == 1
distributed.barrier()
print("passed", flush=True)
distributed.destroy_process_group()
