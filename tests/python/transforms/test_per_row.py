"""Python functions on each row, on the loader's threads."""

import gc
import pickle
import threading
import weakref

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import run_script
from support.images import channels_first, encoded, photograph

ROWS = np.arange(120.0).reshape(40, 3)


def epoch(op, rows=ROWS, batch_size=8, **options):
    return np.concatenate(list(bt.DataLoader(rows, batch_size, transforms={0: op}, **options)))


def noisy(row, rng):
    return row + rng.random()


def test_rows_are_shared_among_threads():
    met, is_shared = set(), threading.Event()

    def meet(row):
        met.add(threading.get_ident())
        if len(met) > 1:
            is_shared.set()
        assert is_shared.wait(60)
        return row.sum()

    np.testing.assert_array_equal(epoch(T.PerRow(meet), num_threads=2), ROWS.sum(1))


def test_a_generator_depends_only_on_the_seed_and_the_position():
    op = pickle.loads(pickle.dumps(T.PerRow(noisy, rng=True)))
    first = epoch(op, seed=0, num_threads=0)
    assert len(np.unique(first[:, 0] - ROWS[:, 0])) == len(ROWS)
    np.testing.assert_array_equal(epoch(op, batch_size=7, seed=0, num_threads=3), first)
    assert (epoch(op, seed=1) != first).all()


def test_a_function_without_a_generator_leaves_later_draws_alone():
    flip = T.RandomHorizontalFlip()
    np.testing.assert_array_equal(epoch([T.PerRow(np.copy), flip], seed=0), epoch(flip, seed=0))


def test_a_function_may_write_to_its_row():
    rows = ROWS.copy()
    np.testing.assert_array_equal(epoch(T.PerRow(lambda row: np.negative(row, out=row)), rows), -ROWS)
    np.testing.assert_array_equal(rows, ROWS)


@pytest.mark.parametrize(
    ("module", "rows", "kind"),
    [(bt, ROWS, np.ndarray), (bt, torch.tensor(ROWS), torch.Tensor), (btt, ROWS, torch.Tensor)],
)
def test_a_row_is_the_kind_of_array_that_callables_see(module, rows, kind):
    op = T.RandomApply([T.Lambda(lambda row: -row, kind)], p=1)
    (batch,) = module.DataLoader(bt.TensorDataset(rows), 40, transforms={0: op})
    np.testing.assert_array_equal(batch[0], -ROWS)


def test_rows_may_differ_in_size():
    rows = bt.Ragged([[1, 2, 3], [4], [5, 6]])
    assert T.PerRow(lambda row: row[1:]).batched(rows).tolist() == [[2, 3], [], [6]]
    assert T.PerRow(np.sum, gives_one_shape=True).batched(rows).tolist() == [6, 4, 11]
    pictures = [photograph(20 + i, 30 - i) for i in range(6)]
    steps = [T.DecodeImage(), T.PerRow(lambda image: image[::-1, ::2]), T.CenterCrop(8)]
    data = bt.TensorDataset(x=[encoded(picture, "PNG") for picture in pictures])
    (batch,) = bt.DataLoader(data, 6, transforms={"x": steps})
    expected = [T.CenterCrop(8)(channels_first(picture)[::-1, ::2]) for picture in pictures]
    np.testing.assert_array_equal(batch.x, expected)


@pytest.mark.parametrize("threads", [0, 3])
def test_an_exception_reaches_the_loop_in_its_batchs_place(threads):
    def picky(row):
        if row[0] == 60:
            raise LookupError("not this one")
        return row

    batches = iter(bt.DataLoader(ROWS, 8, transforms={0: T.PerRow(picky)}, num_threads=threads))
    assert [next(batches)[0, 0] for _ in range(2)] == [0, 24]
    with pytest.raises(LookupError, match="not this one"):
        next(batches)


def test_a_result_that_is_no_array_is_named():
    with pytest.raises(bt.DTypeError, match=r"PerRow.*NoneType"):
        epoch(T.PerRow(lambda row: None))


def test_a_function_that_refers_to_its_own_iterator_is_collected():
    class Job:
        def __init__(self):
            self.batches = iter(bt.DataLoader(ROWS, 2, transforms={0: T.PerRow(self.work)}, num_threads=0))

        def work(self, row):
            return row

    job = Job()
    next(job.batches)
    gone = weakref.ref(job)
    del job
    gc.collect()
    assert gone() is None


ENDINGS = {
    "exit": "batches = iter(loader); next(batches)",
    "dropped": "for _ in range(20): next(iter(loader))",
    "collected on a thread": """
gc.set_threshold(1)
for _ in range(20):
    cycle = [iter(loader)]; cycle.append(cycle); next(cycle[0]); del cycle; time.sleep(0.005)
""",
    "daemon": "threading.Thread(target=lambda: list(loader), daemon=True).start(); time.sleep(0.1)",
    "interrupt": """
threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
try:
    list(loader)
    raise SystemExit("not interrupted")
except KeyboardInterrupt:
    pass
""",
}


@pytest.mark.parametrize("ending", ENDINGS)
def test_a_program_ends_cleanly_while_functions_are_running(ending):
    script = """
import gc, os, signal, threading, time
import numpy as np
import batchtree as bt

def slow(row):
    time.sleep(0.001)
    return [[value] for value in row]

loader = bt.DataLoader(np.zeros((10**6, 2)), 4, transforms={0: bt.transforms.PerRow(slow)}, num_threads=3)
"""
    assert run_script(f"{script}{ENDINGS[ending]}\nprint('done')") == "done"
