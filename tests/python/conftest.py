import importlib.util
import multiprocessing
import os
from pathlib import Path

import pytest
from hypothesis import settings

from support.servers import Nginx

# `make test-versions` runs without torchvision. A test that needs it still fails there, at its own import.
if importlib.util.find_spec("torchvision"):
    import support.load_torchvision  # noqa: F401

# Importing TorchRL would otherwise choose "spawn", under which every worker of every test imports torch anew.
multiprocessing.set_start_method("fork", force=True)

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


@pytest.fixture(scope="session", autouse=True)
def _cache_of_its_own(tmp_path_factory):
    """No test leaves anything in the user's cache, and no request to loopback goes to a proxy."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        patch.setenv("no_proxy", "127.0.0.1")
        yield


@pytest.fixture
def nginx(tmp_path):
    with Nginx(tmp_path / "nginx") as server:
        yield server
