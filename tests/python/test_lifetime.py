"""Threads, forks and exits, each in an interpreter of its own."""

import pytest

from support import run_script

SETUP = """
import gc, os, threading, time
import numpy as np
import batchtree as bt

def make_loader(**options):
    return bt.DataLoader(bt.TensorDataset(np.arange(4000)), 10, shuffle=True, num_threads=3, **options)

def is_whole_epoch(batches):
    return sorted(np.concatenate([rows for (rows,) in batches])) == list(range(4000))

def thread_count():
    # A joined thread may stay listed for a moment.
    time.sleep(0.05)
    return len(os.listdir("/proc/self/task"))
"""


def run(body):
    return run_script(f"exec({SETUP!r})\n{body}")


def test_abandoned_iterators_leave_no_threads():
    assert run("""
loader, before = make_loader(), thread_count()
for _ in range(2000):
    next(iter(loader))
print(thread_count() - before)""") == "0"  # fmt: skip


def test_an_iterator_in_a_cycle_with_its_transform_is_collected():
    assert run("""
class Trainer:
    def __init__(self):
        self.batches = iter(make_loader(transforms={0: self.step}))
    def step(self, rows):
        return rows
before = thread_count()
next(Trainer().batches)
gc.collect()
print(thread_count() - before)""") == "0"  # fmt: skip


def test_two_iterators_run_at_once():
    assert run("""
loader = make_loader()
print([is_whole_epoch(batches) for batches in zip(*zip(loader, loader))])""") == "[True, True]"  # fmt: skip


def test_a_forked_child_finishes_the_pass_and_starts_another():
    assert run("""
loader, failures = make_loader(), 0
for _ in range(20):
    batches = iter(loader)
    first = next(batches)
    child = os.fork()
    fine = is_whole_epoch([first, *batches]) and is_whole_epoch(loader)
    if child == 0:
        os._exit(0 if fine else 1)
    failures += os.waitpid(child, 0)[1] != 0 or not fine
print(failures)""") == "0"  # fmt: skip


@pytest.mark.parametrize(
    "body",
    [
        "batches = iter(make_loader()); kept = next(batches)",
        *(
            f"""
def forever():
    loader = bt.DataLoader(bt.TensorDataset(np.ones((4000, 999))), 500, num_threads=0, transforms={steps})
    while True:
        list(loader)
threading.Thread(target=forever, daemon=True).start()
time.sleep(0.1)"""
            for steps in ("None", "{0: np.sqrt}")
        ),
    ],
)
def test_the_interpreter_exits_in_mid_epoch(body):
    assert run(body + "\nprint('done')") == "done"


def test_the_plain_package_needs_numpy_alone():
    assert run("""
import sys
assert is_whole_epoch(make_loader(transforms={0: bt.transforms.Clip(0, 9999)}))
print({"torch", "jax", "ml_dtypes"} & set(sys.modules))""") == "set()"  # fmt: skip
