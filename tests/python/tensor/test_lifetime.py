"""Threads, forks and exits, each in an interpreter of its own."""

import pytest

from support import run_script

SETUP = """
import gc, os, threading, time
import numpy as np
import batchtree as bt

def make_loader(**options):
    shuffle = "sampler" not in options
    return bt.DataLoader(bt.TensorDataset(np.arange(4000)), 10, shuffle, num_threads=3, **options)

def is_whole_epoch(batches):
    return sorted(np.concatenate([rows for (rows,) in batches])) == list(range(4000))

def thread_count():
    # A joined thread may stay listed for a moment.
    time.sleep(0.05)
    return len(os.listdir("/proc/self/task"))
"""


def run(body):
    return run_script(f"exec({SETUP!r})\n{body}")


@pytest.mark.parametrize("options", ["", "sampler=range(4000)"])
@pytest.mark.measures_memory
def test_abandoned_iterators_add_no_threads_and_no_memory(options):
    assert run(f"""
def pages():
    return int(open("/proc/self/statm").read().split()[1])
loader = make_loader({options})
next(iter(loader))
threads = thread_count()
for started in range(10_000):
    if started == 1000:
        before = pages()
    next(iter(loader))
print(thread_count() - threads, pages() - before < 100)""") == "0 True"  # fmt: skip


def test_workers_stop_with_their_iterator_and_persistent_ones_serve_one_at_a_time():
    assert run("""
import multiprocessing
def with_workers(**options):
    return bt.DataLoader([(row,) for row in range(4000)], 500, True, num_workers=1, **options)
def children():
    return [child.pid for child in multiprocessing.active_children()]
next(iter(with_workers()))
assert not children()
loader = with_workers(persistent_workers=True)
next(iter(loader))
first = children()
assert is_whole_epoch(loader) and children() == first
assert all(is_whole_epoch(batches) for batches in zip(*zip(loader, loader)))
batches = iter(loader)
next(batches)
print(len(first))""") == "1"  # fmt: skip


@pytest.mark.parametrize("options", ["", "sampler=range(9)"])
def test_ctrl_c_ends_a_long_wait_and_loses_no_batch(options):
    assert run(f"""
import signal
signal.signal(signal.SIGALRM, signal.default_int_handler)
slow = {{0: [bt.transforms.Pad(1500), bt.transforms.GaussianNoise(), bt.transforms.CenterCrop(1)]}}
dataset = bt.TensorDataset(np.ones((9, 1, 1), "f4"), np.arange(9))
loader = bt.DataLoader(dataset, 3, transforms=slow, {options})
batches = iter(loader)
signal.setitimer(signal.ITIMER_REAL, 0.03)
try:
    next(batches)
except KeyboardInterrupt:
    print(loader.state_dict()["position"], next(batches)[1])""") == "0 [0 1 2]"  # fmt: skip


def test_idle_threads_sleep():
    assert run("""
batches = iter(make_loader())
next(batches)
time.sleep(0.3)
tasks = [task for task in os.listdir("/proc/self/task") if int(task) != os.getpid()]
states = {open(f"/proc/self/task/{task}/stat").read().split()[2] for task in tasks}
print(len(tasks) >= 2, states)""") == "True {'S'}"  # fmt: skip


def test_local_ranks_share_the_cores_that_the_process_may_use():
    assert run("""
def threads():
    return bt.DataLoader(np.ones(1)).num_threads
cores = threads()
os.environ["LOCAL_WORLD_SIZE"] = "2"
assert threads() == max(1, cores // 2)
del os.environ["LOCAL_WORLD_SIZE"]
os.sched_setaffinity(0, [min(os.sched_getaffinity(0))])
print(threads())""") == "1"  # fmt: skip


def test_an_iterator_in_a_cycle_with_its_transform_is_collected():
    assert run("""
class Trainer:
    def __init__(self):
        self.batches = iter(make_loader(transforms={0: self.step}))
    def step(self, rows):
        return rows
def train():
    next(Trainer().batches)
    gc.collect()
    return thread_count()
print(train() - train())""") == "0"  # fmt: skip


def test_two_iterators_run_at_once():
    assert run("""
loader = make_loader()
print([is_whole_epoch(batches) for batches in zip(*zip(loader, loader))])""") == "[True, True]"  # fmt: skip


@pytest.mark.parametrize("options", ["", "sampler=range(4000)"])
def test_a_forked_child_finishes_the_pass_and_starts_another(options):
    assert run(f"""
loader, failures = make_loader({options}), 0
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
