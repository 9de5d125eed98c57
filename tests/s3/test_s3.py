"""Datasets in a bucket of SeaweedFS, which `make test-s3` installs. Only loopback is ever contacted."""

import json
import os
import pickle
import socket
import subprocess
import tempfile
import traceback
from pathlib import Path

import psutil
import pytest
import s3fs

import batchtree as bt
from support.servers import bytes_in, wait_until_listening
from support.sources import IDS, VALUES, WRITERS, across_a_restart, checked_ids, loader_of

KEY, SECRET = "reader-of-the-tests", "a-secret-of-the-tests"
TENTH = VALUES.nbytes // 10
PORTS = [f"{part}.port{use}" for part in ("master", "volume", "filer", "s3") for use in ("", ".grpc")]


class SeaweedFS:
    def __init__(self, home):
        self.home = Path(home)
        probes = {name: socket.create_server(("127.0.0.1", 0)) for name in PORTS}
        self.ports = {name: probe.getsockname()[1] for name, probe in probes.items()}
        for probe in probes.values():
            probe.close()
        user = {
            "name": "tests",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (self.home / "users.json").write_text(json.dumps({"identities": [user]}))
        self.options = {
            "key": KEY,
            "secret": SECRET,
            "endpoint_url": f"http://127.0.0.1:{self.ports['s3.port']}",
        }

    def start(self):
        flags = self.ports | {
            "dir": self.home,
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.electionTimeout": "1s",
            "master.volumeSizeLimitMB": 64,
            "volume.max": 32,
            "volume.minFreeSpace": 0,
            "filer.localSocket": self.home / "filer.sock",
            "s3": "true",
            "s3.config": self.home / "users.json",
            "s3.ip.bind": "127.0.0.1",
            "s3.localSocket": self.home / "s3.sock",
            "s3.port.iceberg": 0,
        }
        command = [
            "weed",
            f"-logdir={self.home}",
            "server",
            *(f"-{name}={value}" for name, value in flags.items()),
        ]
        with open(self.home / "output", "ab") as output:
            self.process = subprocess.Popen(command, cwd=self.home, stdout=output, stderr=output)
        wait_until_listening(self.ports["s3.port"], self.process)

    def stop(self):
        self.process.kill()
        self.process.wait()


@pytest.fixture(scope="module", autouse=True)
def _only_loopback(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        for name in [
            name for name in os.environ if name.startswith("AWS_") or name.lower().endswith("_proxy")
        ]:
            patch.delenv(name)
        patch.setenv("AWS_EC2_METADATA_DISABLED", "true")
        patch.setenv("AWS_DEFAULT_REGION", "us-east-1")
        patch.setenv("AWS_CONFIG_FILE", os.devnull)
        patch.setenv("AWS_SHARED_CREDENTIALS_FILE", os.devnull)
        patch.setenv("XDG_CACHE_HOME", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    # A socket's path must be short, which pytest's folders are not.
    with tempfile.TemporaryDirectory() as home:
        weed = SeaweedFS(home)
        try:
            weed.start()
            weed.client = s3fs.S3FileSystem(**weed.options)
            weed.client.mkdir("data")
            weed.sources = {}
            for name, write in WRITERS.items():
                folder = tmp_path_factory.mktemp(name)
                weed.sources[name] = f"s3://data/{name}{write(folder)}"
                for path in filter(Path.is_file, folder.rglob("*")):
                    weed.client.pipe(f"data/{name}/{path.relative_to(folder)}", path.read_bytes())
            yield weed
        finally:
            weed.stop()


def test_the_server_stays_on_loopback(server):
    connections = psutil.Process(server.process.pid).net_connections()
    assert {address.ip for each in connections for address in (each.laddr, each.raddr) if address} == {
        "127.0.0.1"
    }


@pytest.mark.parametrize("kind", list(WRITERS))
def test_four_ranks_read_each_source_within_the_cache(server, kind, tmp_path):
    data = bt.open_dataset(server.sources[kind], None, tmp_path, TENTH, server.options)
    ids = [row for rank in range(4) for row in checked_ids(loader_of(data, shard=(rank, 4)))]
    assert sorted(ids) == IDS.tolist() != ids
    assert 0 < bytes_in(tmp_path) <= TENTH


@pytest.mark.parametrize("source", ["s3://data/tar", "s3://data/tar/", "s3://data/t*/00?.tar"])
def test_folders_and_globs(server, source):
    assert checked_ids([bt.open_dataset(source, storage_options=server.options)[::50]]) == IDS[::50].tolist()


def test_keys_are_used_and_never_shown(server):
    data = bt.open_dataset(server.sources["tar"], storage_options=server.options)
    loader = loader_of(data)
    next(iter(loader))
    with pytest.raises(PermissionError, match="access is refused") as caught:
        bt.open_dataset(server.sources["tar"], storage_options=server.options | {"secret": SECRET + "x"})
    shown = f"{data!r} {loader.state_dict()} {loader.explain()} {traceback.format_exception(caught.value)}"
    assert KEY not in shown
    assert "a-secret" not in shown
    assert checked_ids([pickle.loads(pickle.dumps(data))[:2]]) == [0, 1]


def test_an_object_that_is_missing_or_changes_is_named(server, tmp_path):
    with pytest.raises(FileNotFoundError, match=r"004\.tar': it is missing"):
        bt.open_dataset("s3://data/tar/{000..004}.tar", storage_options=server.options)
    server.client.pipe("data/changing.tar", server.client.cat("data/tar/000.tar"))
    data = bt.open_dataset("s3://data/changing.tar", None, tmp_path, None, server.options)
    kept = bytes_in(tmp_path)
    server.client.pipe("data/changing.tar", server.client.cat("data/tar/001.tar"))
    with pytest.raises(bt.FileFormatError, match=r"changing\.tar': it has changed"):
        data[0]
    assert bytes_in(tmp_path) == kept


def test_a_restart_in_mid_epoch_changes_no_batch(server, tmp_path):
    def loader(cache):
        return loader_of(
            bt.open_dataset(server.sources["tar"], None, tmp_path / cache, TENTH, server.options)
        )

    expected = checked_ids(loader("first"))
    first = server.process
    assert checked_ids(across_a_restart(loader("second"), server, 0.5)) == expected
    assert server.process is not first
