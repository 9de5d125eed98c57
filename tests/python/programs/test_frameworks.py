"""The examples for training frameworks, on loopback."""

import collections
import concurrent.futures
import json
import os

import lightning
import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch
from support import ROOT, free_port, run_python, torchrun

EXAMPLES = ROOT / "examples" / "frameworks"


@pytest.fixture
def table(monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLES)
    import table

    return table


@pytest.fixture
def check_log(table, tmp_path, monkeypatch, loopback):
    """Checks that in each epoch the ranks together saw every row once, transformed and shuffled anew."""
    monkeypatch.setenv("BATCH_LOG", str(tmp_path))

    def check(names, world=2, epochs=2):
        expected = table.log_ratios(table.make_table()[:]).features
        for name in names:
            orders = set()
            for epoch in range(epochs):
                logs = [
                    (tmp_path / f"{name}-{epoch}-{rank}.jsonl").read_text().splitlines()
                    for rank in range(world)
                ]
                assert len({len(log) for log in logs}) == 1
                rows, features = map(
                    np.concatenate, zip(*(json.loads(line) for log in logs for line in log), strict=True)
                )
                assert sorted(rows) == list(range(table.ROWS))
                np.testing.assert_allclose(features, expected[rows], atol=1e-6)
                orders.add(tuple(rows))
            assert len(orders) == epochs

    return check


@pytest.fixture
def _lightning_imports(tmp_path, monkeypatch):
    (tmp_path / "sitecustomize.py").write_text("import support.load_torchvision\n")
    for folder in (tmp_path, ROOT / "tests" / "python"):
        monkeypatch.setenv("PYTHONPATH", os.fspath(folder), prepend=os.pathsep)


@pytest.mark.parametrize("stop", [1, 15, 22, 29])
def test_lightning_resumes_to_the_same_weights(check_log, stop):
    import lightning_resume

    assert lightning_resume.resumes_exactly(stop, steps=45)
    check_log(["unbroken", "resumed"], world=1, epochs=3)


def test_lightning_validates_and_predicts_every_row(table):
    import lightning_resume

    seen = collections.defaultdict(list)

    class Validating(lightning_resume.Regression):
        def validation_step(self, batch):
            seen[self.global_step] += batch.row.tolist()

        def predict_step(self, batch):
            return batch.features

    def loader(**options):
        return batchtree.torch.DataLoader(table.make_table(), 40, batch_transform=table.log_ratios, **options)

    trainer = lightning.Trainer(
        accelerator="cpu",
        max_epochs=1,
        val_check_interval=0.5,
        enable_checkpointing=False,
        **lightning_resume.QUIET,
    )
    trainer.fit(Validating(""), bt.DataLoader(table.make_table(), 40, True, framework="torch"), loader())
    assert seen == {0: list(range(80)), 3: list(range(240)), 6: list(range(240))}
    predicted = torch.cat(trainer.predict(Validating(""), loader()))
    np.testing.assert_allclose(predicted, table.log_ratios(table.make_table()[:]).features, atol=1e-6)


@pytest.mark.usefixtures("_lightning_imports")
def test_lightning_ddp(check_log, tmp_path):
    run_python(EXAMPLES / "lightning_ddp.py", tmp_path)
    check_log(["sampler", "shard"])


@pytest.mark.usefixtures("_lightning_imports")
def test_fabric(check_log):
    run_python(EXAMPLES / "lightning_fabric.py")
    check_log(["sampler", "shard"])


def test_torchrun(check_log):
    torchrun(EXAMPLES / "torchrun_ddp.py")
    check_log(["shard"])


def test_collectives(loopback):
    assert torchrun(ROOT / "tests" / "python" / "programs" / "ranks_collectives.py").count("passed") == 2


def test_accelerate(check_log):
    torchrun(EXAMPLES / "accelerate_prepare.py")
    check_log(["prepared"])


def test_ray_train(check_log, tmp_path, monkeypatch):
    # Without this file Ray asks the clouds' metadata servers where it is, even with usage statistics off.
    (tmp_path / "ray_bootstrap_config.yaml").write_text("provider: {type: local}\n")
    monkeypatch.setenv("HOME", os.fspath(tmp_path))
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    # Despite its name, it keeps Ray to loopback on any system.
    monkeypatch.setenv("RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER", "0")
    run_python(EXAMPLES / "ray_train.py")
    check_log(["sampler", "shard"])


def test_jax(check_log):
    address = f"127.0.0.1:{free_port()}"
    with concurrent.futures.ThreadPoolExecutor(2) as pool:
        list(pool.map(lambda rank: run_python(EXAMPLES / "jax_loop.py", address, "2", rank), "01"))
    check_log(["shard"])
