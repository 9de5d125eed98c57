"""The budget of threads, in fresh interpreters. The pool starts a thread only when it needs one."""

import textwrap

import pytest

import batchtree as bt
from support import run_script

SETUP = """
import os
from pathlib import Path
import numpy as np
import batchtree as bt

def started_by(work):
    before = set(os.listdir("/proc/self/task"))
    work()
    return len(set(os.listdir("/proc/self/task")) - before)

def add():
    td = bt.TensorDict({"x": np.ones(1 << 22, "f4")}, [1 << 22])
    assert ((td + td)["x"] == 2).all()

def load():
    assert sum(batch.sum() for batch in bt.DataLoader(np.arange(1000), 10)) == 499500
"""


def run(body):
    return run_script(SETUP + textwrap.dedent(body))


@pytest.fixture(autouse=True)
def _no_limit_from_outside(monkeypatch):
    monkeypatch.delenv("OMP_NUM_THREADS", raising=False)


def test_loaders_and_arithmetic_share_threads_that_last():
    script = """
        bt.set_num_threads(1)
        print(started_by(add))
        bt.set_num_threads(4)
        print(started_by(load), started_by(add), started_by(load))
        bt.set_num_threads(6)
        print(started_by(add), started_by(load), bt.DataLoader(np.ones(1)).num_threads)
    """
    assert run(script).split() == ["0", "3", "0", "0", "2", "0", "6"]


def test_only_arithmetic_follows_omp_num_threads(monkeypatch):
    monkeypatch.setenv("OMP_NUM_THREADS", "2")
    assert run("bt.set_num_threads(4); print(started_by(add), started_by(load))") == "1 2"


def test_arithmetic_follows_torchs_setting_as_it_changes():
    script = """
        import torch
        bt.set_num_threads(4)
        for count in (1, 2, 9):
            torch.set_num_threads(count)
            print(started_by(add))
    """
    assert run(script).split() == ["0", "1", "2"]


def test_a_child_forked_in_mid_pass_starts_its_own_threads_and_both_exit():
    script = """
        import sys
        bt.set_num_threads(3)
        add()
        batches = iter(bt.DataLoader(np.arange(1000), 10))
        next(batches)
        if os.fork() == 0:
            print(started_by(add), started_by(load), flush=True)
            sys.exit()
        print(os.wait()[1], len(list(batches)))
    """
    assert run(script).split() == ["2", "0", "0", "99"]


def test_exit_is_clean_while_a_daemon_thread_computes():
    script = """
        import threading
        bt.set_num_threads(3)
        began = threading.Event()
        def forever():
            while True:
                add()
                began.set()
        threading.Thread(target=forever, daemon=True).start()
        print(began.wait())
    """
    assert run(script) == "True"


def test_slurms_tasks_divide_the_cores_unless_each_is_pinned_to_its_own():
    script = """
        cores = bt.get_num_threads()
        os.environ.update(SLURM_STEP_TASKS_PER_NODE="2", SLURM_NODEID="0", SLURM_CPUS_ON_NODE=str(cores))
        print(bt.get_num_threads() == max(1, cores // 2))
        # A cgroup's quota is the whole job's, and would be divided still.
        has_quota = any(
            path.exists() and path.read_text().split()[0] not in ("max", "-1")
            for path in map(Path("/sys/fs/cgroup").joinpath, ("cpu.max", "cpu/cpu.cfs_quota_us"))
        )
        os.environ["SLURM_CPUS_ON_NODE"] = str(2 * cores)
        print(bt.get_num_threads() == cores or has_quota)
    """
    assert run(script).split() == ["True", "True"]


@pytest.mark.parametrize("count", [0, -1, 1025, 1 << 70, 2.0, "2"])
def test_a_senseless_count_is_refused(count):
    before = bt.get_num_threads()
    with pytest.raises(bt.Error, match=r"set_num_threads: expected .* but got"):
        bt.set_num_threads(count)
    assert bt.get_num_threads() == before
