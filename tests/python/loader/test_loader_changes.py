"""What happens to the dataset, the iterator or the process in the middle of a pass."""

import gc
import itertools
import json
import threading
import time
import weakref

import numpy as np
import pytest
import torch
from torch.utils import data as torch_data

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from support import run_script


def test_memory_that_moves_under_the_threads_gives_the_right_rows():
    # In a process of its own, since the fault is a crash.
    assert run_script("""
        import torch, torch.multiprocessing
        from batchtree.torch import DataLoader, TensorDataset

        torch.set_num_threads(1)
        queue = torch.multiprocessing.Queue()
        for move in [torch.Tensor.share_memory_, lambda x: (queue.put(x[:2]), queue.get())] * 6:
            labels = torch.arange(400)
            wide = labels.float()[:, None].repeat(1, 25_000)
            seen = []
            for rows, numbers in DataLoader(TensorDataset(wide, labels), 50, True, num_threads=3):
                if not seen:
                    move(wide)
                assert torch.equal(rows[:, ::997], numbers[:, None].expand(-1, 26))
                seen += numbers.tolist()
            assert sorted(seen) == labels.tolist() and wide.is_shared()
        print("done")
    """) == "done"  # fmt: skip


@pytest.mark.parametrize("ending", ["exhausted", "last batch", "dropped"])
def test_memory_is_lent_until_the_last_pass_over_it_ends(ending):
    values = torch.arange(64)
    address = values.data_ptr()
    first, second = (
        iter(btt.DataLoader(btt.TensorDataset(values, values[:]), 8, num_threads=2)) for _ in range(2)
    )
    next(first), next(second)
    del first
    with pytest.raises(RuntimeError, match="not resizable"):
        values.untyped_storage().resize_(4096)
    if ending == "dropped":
        del second
    else:
        assert len(list(itertools.islice(second, 7 if ending == "last batch" else None))) == 7
    assert values.data_ptr() == address
    assert values.resize_(4096)[:64].tolist() == list(range(64))


WRITTEN = {
    "tensors": torch_data.TensorDataset,
    "dict": lambda x, y: btt.TensorDict({"x": x, "y": y}, [len(x)]),
    "many parts": lambda x, y: torch_data.ConcatDataset(
        list(map(torch_data.TensorDataset, x.split(2), y.split(2)))
    ),
}


@pytest.mark.parametrize("sampler", [None, range(96)], ids=["own order", "sampler"])
@pytest.mark.parametrize("period", [1, 5])
@pytest.mark.parametrize("kind", WRITTEN)
def test_each_batch_shows_the_writes_before_it(kind, period, sampler):
    x, y = torch.zeros(96, 3), torch.zeros(96)
    written = 0
    for step, batch in enumerate(btt.DataLoader(WRITTEN[kind](x, y), 4, sampler=sampler, num_threads=2), 1):
        assert all((field == written).all() for field in (batch.values() if kind == "dict" else batch))
        # The threads get ahead.
        time.sleep(0.002)
        if step % period == 0:
            x[:] = y[:] = written = step
    assert step == 24


def test_a_write_to_one_of_many_parts_is_seen():
    parts = [torch_data.TensorDataset(torch.zeros(2)) for _ in range(40)]
    batches = iter(btt.DataLoader(torch_data.ConcatDataset(parts), 2, num_threads=2))
    next(batches), next(batches)
    time.sleep(0.01)
    parts[3].tensors[0].fill_(7)
    assert [int(batch.sum()) for (batch,) in itertools.islice(batches, 3)] == [0, 14, 0]


def test_tensors_of_inference_mode_load():
    with torch.inference_mode():
        values = torch.arange(9)
    assert torch.cat(list(btt.DataLoader(values, 2, num_threads=2))).tolist() == list(range(9))


@pytest.mark.parametrize("dataset", [np.arange(300), list(range(300))], ids=["native", "Python"])
def test_threads_that_share_an_iterator_get_each_row_once(dataset):
    def drain():
        together.wait()
        while True:
            try:
                seen.extend(next(batches).tolist())
            except StopIteration:
                return
            except bt.ArgumentError:
                time.sleep(0)

    for _ in range(30):
        batches, together, seen = iter(bt.DataLoader(dataset, 10, True)), threading.Barrier(3), []
        threads = [threading.Thread(target=drain) for _ in range(3)]
        for thread in threads:
            thread.start()
        for thread in threads:
            thread.join()
        assert sorted(seen) == list(range(300))


class Interrupting:
    """Raises what Ctrl-C does, the first time that it sees row 13."""

    has_raised = False

    def __call__(self, rows):
        if not self.has_raised and (np.asarray(rows) == 13).any():
            self.has_raised = True
            raise KeyboardInterrupt
        return rows

    def in_place(self, rows):
        rows -= 100
        self(rows + 100)
        return rows + 100


class Through:
    def __init__(self, function):
        self.function = function

    def __len__(self):
        return 30

    def __iter__(self):
        for row in range(30):
            yield self.function(row)


class Indexed(Through):
    def __getitem__(self, row):
        return self.function(row)


INTERRUPTED = {
    "dataset": lambda stop: {"dataset": Indexed(stop)},
    "iterable": lambda stop: {"dataset": Through(stop)},
    "sampler": lambda stop: {"dataset": np.arange(30), "sampler": Through(stop)},
    "sampler with workers": lambda stop: {
        "dataset": Indexed(int),
        "sampler": Through(stop),
        "num_workers": 1,
    },
    "collate_fn": lambda stop: {"dataset": iter(range(30)), "collate_fn": lambda rows: stop(np.array(rows))},
    "step": lambda stop: {"dataset": np.arange(30), "transforms": {0: stop.in_place}},
    "step after workers": lambda stop: {
        "dataset": Indexed(int),
        "num_workers": 1,
        "transforms": {0: [T.Clip(0, 99), stop.in_place]},
    },
    "batch_transform": lambda stop: {"dataset": iter(range(30)), "batch_transform": stop.in_place},
}


@pytest.mark.parametrize("where", INTERRUPTED)
def test_a_caught_interrupt_loses_no_batch(where):
    batches, seen = iter(bt.DataLoader(batch_size=4, **INTERRUPTED[where](Interrupting()))), []
    with pytest.raises(KeyboardInterrupt):
        seen.extend(batches)
    seen.extend(batches)
    assert [batch.tolist() for batch in seen] == [list(range(30))[row : row + 4] for row in range(0, 30, 4)]


def test_an_interrupt_that_ends_a_generator_for_good_warns():
    batches = iter(bt.DataLoader(iter(Through(Interrupting())), 4))
    with pytest.raises(KeyboardInterrupt):
        list(batches)
    with pytest.warns(UserWarning, match="lost"):
        list(batches)


def test_an_interrupted_callable_after_a_streams_workers_warns():
    batches = iter(bt.DataLoader(Through(int), 4, num_workers=1, batch_transform=Interrupting()))
    with pytest.raises(KeyboardInterrupt):
        list(batches)
    with pytest.warns(UserWarning, match="in place"):
        assert np.concatenate(list(batches)).tolist() == list(range(12, 30))


def test_interrupts_at_any_moment_lose_no_batch():
    printed = run_script("""
        import json, signal
        import numpy as np
        import batchtree as bt

        def interrupt(*_):
            if is_armed:
                is_armed.clear()
                raise KeyboardInterrupt

        is_armed, rows, results = [], np.arange(20_000), []
        signal.signal(signal.SIGALRM, interrupt)
        noisy = {"transforms": {"x": bt.transforms.GaussianNoise()}, "batch_transform": lambda b: b["row"]}
        for dataset, options in [
            ({"x": np.ones((20_000, 64)), "row": rows}, noisy),
            (rows, {"sampler": range(20_000)}),
            (rows.tolist(), {}),
        ]:
            batches = iter(bt.DataLoader(dataset, 10, **options))
            seen, caught, before, period = [next(batches)], 0, 0, 0.0005
            while True:
                # A slow machine would never finish a batch in the shortest period.
                period, before = 0.0005 if len(seen) > before else 2 * period, len(seen)
                signal.setitimer(signal.ITIMER_REAL, period, period)
                try:
                    is_armed.append(True)
                    seen.extend(batches)
                    is_armed.clear()
                    break
                except KeyboardInterrupt:
                    caught += 1
            results.append(caught > 0 and np.array_equal(np.concatenate(seen), rows))
        signal.setitimer(signal.ITIMER_REAL, 0)
        print(json.dumps(results))
    """)
    assert json.loads(printed) == [True] * 3


@pytest.mark.parametrize("dataset", [np.arange(9), list(range(9))], ids=["native", "Python"])
def test_an_iterator_that_its_own_step_refers_to_is_collected(dataset):
    class Trainer:
        def step(self, rows):
            return rows

    trainer = Trainer()
    trainer.batches = iter(bt.DataLoader(dataset, 2, transforms={0: trainer.step}))
    next(trainer.batches)
    alive = weakref.ref(trainer)
    del trainer
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "made",
    [
        lambda td: td.clone(),
        lambda td: td.consolidate(layout="rows"),
        lambda td: td[0].expand(400).clone(),
    ],
)
def test_writes_to_a_dict_that_the_engine_allocated_show_in_the_next_batch(made):
    def filled(value):
        return btt.TensorDict({key: torch.full((400, 64), float(value)) for key in ("now", "next")}, [400])

    data = made(filled(0))
    for step, batch in enumerate(btt.DataLoader(data, 16, shuffle=True, num_threads=2)):
        assert (batch == step).all()
        data[:] = filled(step + 1)


def test_a_sequential_pass_leaves_torchs_random_numbers_as_its_loader_does():
    draws = []
    for library in (torch_data, btt):
        torch.manual_seed(0)
        loader = library.DataLoader(library.TensorDataset(torch.arange(6)), 2)
        draws.append([torch.rand(()) for _ in range(2) for _ in loader])
    assert draws[0] == draws[1]


def test_a_stream_in_workers_goes_on_after_an_interrupt():
    assert run_script("""
        import os, signal, threading, time
        from torch.utils.data import IterableDataset
        from batchtree.torch import DataLoader

        class Slow(IterableDataset):
            def __iter__(self):
                for row in range(30):
                    time.sleep(0.02)
                    yield row

        batches = iter(DataLoader(Slow(), 3, num_workers=1, timeout=60, multiprocessing_context="fork"))
        seen = next(batches).tolist()
        try:
            threading.Timer(0.1, os.kill, (os.getpid(), signal.SIGINT)).start()
            taken = []
            taken.extend(batches)
            time.sleep(60)
        except KeyboardInterrupt:
            taken.extend(batches)
        print(seen + [row for batch in taken for row in batch.tolist()] == list(range(30)))
    """) == "True"  # fmt: skip


def test_a_wrong_number_of_threads_is_refused_when_it_is_set():
    with pytest.raises(bt.ArgumentError, match="num_threads"):
        bt.DataLoader(np.arange(3)).num_threads = "2"
