"""Datasets on a web server."""

import concurrent.futures
import os
import pickle
import shutil

import numpy as np
import pytest
import torch
import webdataset

import batchtree as bt
from batchtree._cli import main
from support import ROOT, run_script, torchrun
from support.servers import PASSWORD, USER, Nginx, bytes_in
from support.sources import IDS, ROWS, VALUES, WRITERS, across_a_restart, checked_ids, loader_of

TENTH = VALUES.nbytes // 10


@pytest.fixture(scope="module")
def server(tmp_path_factory):
    with Nginx(tmp_path_factory.mktemp("nginx")) as nginx:
        nginx.sources = {}
        for name, write in WRITERS.items():
            (nginx.root / name).mkdir()
            nginx.sources[name] = f"/{name}{write(nginx.root / name)}"
        yield nginx


@pytest.fixture(params=list(WRITERS))
def kind(request):
    return request.param


def url_of(server, kind, prefix=""):
    return server.url + prefix + server.sources[kind]


def test_a_restart_in_mid_epoch_changes_no_batch_and_the_cache_keeps_its_bound(server, kind, tmp_path):
    expected = checked_ids(loader_of(bt.open_dataset(url_of(server, kind), None, tmp_path / "other", TENTH)))
    assert sorted(expected) == IDS.tolist() != expected
    data = bt.open_dataset(url_of(server, kind), None, tmp_path / "cache", TENTH)
    ids, sent = [], None
    for batch in across_a_restart(loader_of(data), server, 0.15):
        ids += checked_ids([batch])
        assert bytes_in(tmp_path / "cache") <= TENTH
        if len(ids) == 24:
            sent = server.sent()
    assert ids == expected
    assert server.sent() - sent > VALUES.nbytes // 2


@pytest.mark.parametrize("is_shared", [False, True], ids=["four machines", "one machine"])
def test_four_ranks_fetch_little_more_than_the_dataset(server, kind, tmp_path, is_shared):
    def opened(rank):
        return bt.open_dataset(url_of(server, kind), cache_dir=tmp_path / str(0 if is_shared else rank))

    size, before = bytes_in(server.root / kind), server.sent()
    with concurrent.futures.ThreadPoolExecutor(4) as ranks:
        loaders = [loader_of(data, shard=(rank, 4)) for rank, data in enumerate(ranks.map(opened, range(4)))]
        if kind == "tar" and not is_shared:
            # Each machine reads the headers once, and they are nearly a quarter of rows as small as these.
            assert server.sent() - before < size
            before = server.sent()
        assert sorted(row for ids in ranks.map(checked_ids, loaders) for row in ids) == IDS.tolist()
    assert server.sent() - before < 1.3 * size


def test_each_machine_fetches_only_its_own_photographs(nginx, tmp_path):
    with webdataset.ShardWriter(str(nginx.root / "%d.tar"), maxcount=64, verbose=0) as writer:
        for row in range(256):
            writer.write({"__key__": str(row), "cls": row, "jpg": bytes(100_000)})
    for rank in range(4):
        data = bt.open_dataset(nginx.url + "/", cache_dir=tmp_path / str(rank))
        assert sum(len(batch) for batch in loader_of(data, shard=(rank, 4))) == 64
    assert nginx.sent() < 1.3 * bytes_in(nginx.root)
    before = nginx.sent()
    list(loader_of(bt.open_dataset(nginx.url + "/", cache_dir=tmp_path / "3"), shard=(3, 4)))
    assert nginx.sent() - before < 5000


def test_the_machines_of_a_job_index_each_tar_once(nginx, tmp_path, monkeypatch, loopback):
    with webdataset.ShardWriter(str(nginx.root / "%d.tar"), maxcount=128, verbose=0) as writer:
        for row in range(512):
            writer.write({"__key__": str(row), "cls": row, "jpg": bytes(13_000)})
    with webdataset.TarWriter(str(nginx.root / "alone.tar")) as writer:
        writer.write({"__key__": "0", "cls": 0})
    (nginx.root / "cut.tar").write_bytes((nginx.root / "0.tar").read_bytes()[:5000])
    monkeypatch.setenv("TARS", nginx.url)
    monkeypatch.setenv("CACHES", str(tmp_path))
    assert torchrun(ROOT / "tests" / "python" / "programs" / "ranks_indexing.py").count("passed") == 2
    assert nginx.sent() < 1.3 * bytes_in(nginx.root)


def test_a_tar_of_small_members_is_fetched_once(nginx, tmp_path):
    with webdataset.TarWriter(str(nginx.root / "a.tar")) as writer:
        for row in range(2000):
            writer.write({"__key__": str(row), "cls": row})
    data = bt.open_dataset(nginx.url + "/a.tar", cache_dir=tmp_path / "cache")
    assert data["cls"].tolist() == list(range(2000))
    assert nginx.sent() < 1.1 * bytes_in(nginx.root)


@pytest.mark.parametrize("prefix", ["/whole", "/unlisted"])
@pytest.mark.parametrize("kind", ["tar", "shards"])
def test_servers_without_ranges_or_listings(server, kind, prefix, tmp_path):
    data = bt.open_dataset(url_of(server, kind, prefix), cache_dir=tmp_path)
    assert checked_ids([data[:]]) == IDS.tolist()


@pytest.mark.parametrize("kind", ["tar", "shards"])
def test_load_and_the_command_line_take_a_url(server, kind, capsys):
    assert checked_ids([bt.load(url_of(server, kind))[:]]) == IDS.tolist()
    assert main(["inspect", url_of(server, kind)]) in (0, None)
    assert str(ROWS) in capsys.readouterr().out


def test_forked_workers_share_the_cache(server, tmp_path):
    data = bt.open_dataset(url_of(server, "shards"), cache_dir=tmp_path, cache_bytes=TENTH)
    data[0]
    batches = torch.utils.data.DataLoader(
        data, 16, num_workers=2, collate_fn=lambda rows: {key: rows[key] for key in ("cls", "npy")}
    )
    assert checked_ids(batches) == IDS.tolist()
    assert bytes_in(tmp_path) <= TENTH


def test_credentials_reach_a_worker_and_nothing_that_is_shown(server, tmp_path):
    url = url_of(server, "tar", "/private").replace("://", f"://{USER}:{PASSWORD}@")
    data = bt.open_dataset(url, cache_dir=tmp_path)
    loader = loader_of(data)
    next(iter(loader))
    assert PASSWORD not in f"{data!r} {data.folder} {loader.state_dict()} {loader.explain()} {loader!r}"
    assert all(PASSWORD.encode() not in path.read_bytes() for path in tmp_path.rglob("*") if path.is_file())
    assert checked_ids([pickle.loads(pickle.dumps(data))[-2:]]) == [ROWS - 2, ROWS - 1]


@pytest.mark.parametrize(
    ("damage", "error", "message"),
    [
        (lambda path: path.unlink(), FileNotFoundError, "is missing"),
        (lambda path: os.truncate(path, 999), bt.FileFormatError, "is truncated"),
        (
            lambda path: path.write_bytes(path.read_bytes()[:-9] + b"corrupted"),
            bt.FileFormatError,
            "checksum",
        ),
    ],
)
def test_a_damaged_shard_is_named_and_not_kept(server, nginx, tmp_path, damage, error, message):
    shutil.copytree(server.root / "shards", nginx.root / "rows")
    shard = sorted((nginx.root / "rows").glob("*.safetensors"))[1]
    damage(shard)
    with pytest.raises(error, match=message) as caught:
        bt.open_dataset(nginx.url + "/rows", cache_dir=tmp_path / "cache")[8]
    assert shard.name in str(caught.value)
    assert bytes_in(tmp_path / "cache") < 20_000


def test_a_tar_that_changes_in_mid_epoch_is_named(server, nginx, tmp_path):
    shutil.copytree(server.root / "tar", nginx.root / "tar")
    data = bt.open_dataset(nginx.url + "/tar", cache_dir=tmp_path / "cache", cache_bytes=TENTH)
    os.truncate(nginx.root / "tar" / "002.tar", 500_000)
    with pytest.raises(bt.FileFormatError, match=r"002\.tar': it has changed"):
        checked_ids(loader_of(data))
    with pytest.raises(bt.FileFormatError, match=r"002\.tar.: it is truncated"):
        bt.open_dataset(nginx.url + "/tar", cache_dir=tmp_path / "cache")


def test_remote_shards_have_every_kind_of_field(nginx):
    rows = {
        "a": {"b": np.arange(9.0)},
        "text": bt.Ragged(list("abcdefghi")),
        "when": np.arange(9).astype("M8[s]"),
    }
    with bt.DatasetWriter(nginx.root / "rows", shard_bytes=64, metadata={"by": "us"}) as writer:
        writer.append(rows)
    data = bt.open_dataset(nginx.url + "/rows", verify=True)
    assert data.metadata == {"by": "us"}
    for read in (data[:], next(iter(bt.DataLoader(data, 9))), bt.load(nginx.url + "/rows")[:]):
        np.testing.assert_array_equal(read["when"], rows["when"], strict=True)
        np.testing.assert_array_equal(read["a", "b"], rows["a"]["b"], strict=True)
        assert list(read["text"]) == list("abcdefghi")


@pytest.mark.measures_memory
def test_memory_keeps_its_bound_on_ten_times_the_cache(nginx, tmp_path):
    with webdataset.TarWriter(str(nginx.root / "0.tar")) as writer:
        for row in range(100):
            writer.write({"__key__": str(row), "bin": bytes(200_000)})
    for copy in range(1, 10):
        os.link(nginx.root / "0.tar", nginx.root / f"{copy}.tar")
    added = run_script(f"""
        import psutil, batchtree as bt
        data = bt.open_dataset("{nginx.url}/{{0..9}}.tar", cache_dir="{tmp_path}/cache", cache_bytes="20MB")
        used = lambda: psutil.Process().memory_info().rss
        before = used()
        print(max(used() for _ in bt.DataLoader(data, 4, shuffle="blocks", num_threads=2)) - before)
    """)
    assert int(added) < 60e6
    assert bytes_in(tmp_path / "cache") <= 20e6
