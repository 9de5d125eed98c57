import itertools
import pickle

import numpy as np
import pytest

import batchtree as bt
from batchtree.samplers import Blocks


def order(rows, sampler, batch_size=7, **options):
    loader = bt.DataLoader(np.arange(rows), batch_size, sampler=sampler, seed=3, **options)
    return [row for batch in loader for row in batch.tolist()]


@pytest.mark.parametrize("seed", range(40))
def test_an_epoch_has_each_row_once_whatever_the_batch_size(seed):
    rng = np.random.default_rng(seed)
    rows, block_rows, mixed = (int(2 ** rng.uniform(0, top)) for top in (14, 8, 8))
    sampler = Blocks(block_rows, mixed)
    seen = order(rows - 1, sampler, 100)
    assert sorted(seen) == list(range(rows - 1))
    assert seen == order(rows - 1, sampler, 33, num_threads=0)


def test_a_group_is_a_few_stretches_with_their_rows_mixed():
    seen = np.array(order(8000, Blocks(50, 8)))
    for group in seen.reshape(-1, 400):
        # One block may go round the end of the dataset.
        assert 4 <= (np.diff(np.sort(group)) != 1).sum() + 1 <= 9
        assert (np.diff(group) == 1).mean() < 0.05


def test_each_row_comes_early_as_often_as_late():
    loader = bt.DataLoader(np.arange(103), 103, sampler=Blocks(10, 2), seed=0)
    places = np.array([np.argsort(next(iter(loader))) for _ in range(2000)])
    assert np.abs(places.mean(0) - 51).max() < 3


def test_the_order_of_a_seed_is_fixed():
    assert order(12, Blocks(2, 2)) == [10, 3, 4, 9, 8, 1, 2, 7, 5, 6, 0, 11]


def test_shuffle_blocks_sizes_blocks_by_their_bytes():
    data = bt.TensorDataset(x=np.zeros((10, 1024), "f4"), y=np.zeros((10, 512), "i8"))
    assert bt.DataLoader(data, shuffle="blocks").state_dict()["order"] == "blocks of 256 rows, 256 at a time"
    assert sorted(next(iter(bt.DataLoader(list(range(9)), 9, shuffle="blocks")))) == list(range(9))
    with pytest.raises(ValueError, match="block_rows"):
        Blocks(0)


def test_it_shards_resumes_and_pickles():
    sampler = Blocks(16, 4)
    shares = [order(1000, sampler, 10, shard=(rank, 2)) for rank in (0, 1)]
    assert sorted(shares[0] + shares[1]) == list(range(1000))
    loader = bt.DataLoader(np.arange(1000), 7, sampler=sampler, seed=3)
    first = [batch.tolist() for batch in itertools.islice(loader, 30)]
    resumed = bt.DataLoader(np.arange(1000), 7, sampler=pickle.loads(pickle.dumps(sampler)))
    resumed.load_state_dict(loader.state_dict())
    assert list(itertools.chain(*first, *resumed)) == order(1000, sampler)
