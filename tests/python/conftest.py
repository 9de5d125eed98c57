import os
from pathlib import Path

import pytest
from hypothesis import settings

import support.load_torchvision  # noqa: F401

settings.register_profile("seeded", derandomize=True, deadline=None, database=None)
settings.load_profile("seeded")


@pytest.fixture(scope="session")
def fashion_folder():
    return Path(os.environ.get("FASHION_MNIST", "/usr/share/datasets/fashion-mnist"))


@pytest.fixture
def loopback(monkeypatch):
    """Keeps the ranks that a test starts off the network, and from asking a name server about each other."""
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    monkeypatch.setenv("RES_OPTIONS", "attempts:0")
