"""Finding and fetching files, below the formats."""

import concurrent.futures
import io
import logging
import os
import pickle
import threading
import traceback
import zipfile

import braceexpand
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import batchtree as bt
from batchtree._io.places import File, Folder, Store, remote_files, servers, urls
from batchtree._io.places.disk_cache import DiskCache
from support import free_port
from support.runs import examples
from support.servers import PASSWORD, USER, FaultyServer, bytes_in

CONTENT = np.random.default_rng(0).bytes(300_000)
NAMES = [".hidden.bin", "a-00.bin", "a-01.bin", "a-02.bin", "year=1/b c%.bin", "year=1/deep/é.bin"]


@pytest.fixture(autouse=True)
def _short_pauses(monkeypatch):
    monkeypatch.setattr(servers, "PAUSES", (0.001,) * 5)
    monkeypatch.setattr(remote_files, "_REQUEST_BYTES", 100_000)


@pytest.fixture
def served(nginx):
    for name in NAMES:
        (nginx.root / "data" / name).parent.mkdir(parents=True, exist_ok=True)
        (nginx.root / "data" / name).write_bytes(name.encode())
    (nginx.root / "big.bin").write_bytes(CONTENT)
    return nginx


@pytest.fixture
def store(tmp_path):
    return Store(tmp_path / "cache")


def one(store, source):
    (place,) = store.find(source, "open_dataset")
    return place


def entries(tmp_path):
    return [path.name for path in (tmp_path / "cache").rglob("*-*") if path.is_file()]


@settings(max_examples=examples(200))
@given(
    st.lists(
        st.sampled_from(["a", "/", "-", "{a,b}", "{x,,y}"])
        | st.tuples(*[st.sampled_from(["0", "3", "10", "00", "02", "009"])] * 2).map(
            "{{{0[0]}..{0[1]}}}".format
        ),
        max_size=4,
    ).map("".join)
)
def test_braces_expand_as_for_webdataset(pattern):
    assert urls.expand_braces(pattern, "load") == list(braceexpand.braceexpand(pattern))


@pytest.mark.parametrize("is_remote", [False, True])
@pytest.mark.parametrize(
    ("pattern", "expected"),
    [
        ("a-{02..00}.bin", NAMES[3:0:-1]),
        ("*.bin", NAMES[1:4]),
        ("a-0[02].bin", [NAMES[1], NAMES[3]]),
        ("*/*.bin", NAMES[4:5]),
        ("**/*.bin", NAMES[1:]),
    ],
)
def test_patterns(served, store, is_remote, pattern, expected):
    files = store.find(f"{served.url if is_remote else served.root}/data/{pattern}", "load")
    assert [bytes(file.read()).decode() for file in files] == expected


@pytest.mark.parametrize("where", ["{root}/data", "file://{root}/data", "{url}/data", "{url}/data/"])
def test_folders(served, store, where):
    folder = one(store, where.format(**vars(served)))
    assert isinstance(folder, Folder)
    listed = {file.relative: bytes(file.read()).decode() for file in folder.files()}
    assert [name for name in listed if name[0] != "."] == NAMES[1:]
    assert list(listed) == list(listed.values())
    assert folder.file(NAMES[4]).size == len(NAMES[4])
    assert folder.file("absent") is None


def test_a_server_that_lists_nothing(served, store):
    (served.root / "data" / "manifest.json").write_text("{}")
    folder = one(store, f"{served.url}/unlisted/data")
    assert folder.file("a-00.bin").size == 8
    with pytest.raises(PermissionError, match="name the files"):
        folder.files()


def test_other_protocols(tmp_path, store):
    with zipfile.ZipFile(tmp_path / "all.zip", "w") as archive:
        for name in NAMES:
            archive.writestr(name, name)
    files = store.find(f"zip://*.bin::file://{tmp_path}/all.zip", "load")
    assert [bytes(file.read(2)).decode() for file in files] == [name[2:] for name in NAMES[1:4]]


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("{url}/data/a-{{00..03}}.bin", FileNotFoundError, "a-03.bin': it is missing"),
        ("{root}/data/a-{{00..03}}.bin", FileNotFoundError, "a-03.bin"),
        ("{url}/data/*.tar", FileNotFoundError, "nothing matches"),
        ("{root}/data/*.tar", FileNotFoundError, "nothing matches"),
        ("{url}/{{0..9999}}{{0..9999}}", bt.ArgumentError, "the limit is"),
        ("pipe:cat {root}/big.bin", bt.ArgumentError, "give the URL itself"),
        ("http:/127.0.0.1/a.tar", bt.ArgumentError, "two slashes"),
    ],
)
def test_what_is_not_there(served, store, source, error, message):
    with pytest.raises(error, match=message):
        store.find(source.format(**vars(served)), "load")


@pytest.mark.parametrize("cache_bytes", [None, 0])
@pytest.mark.parametrize("prefix", ["", "/whole"])
def test_every_way_to_read(served, tmp_path, prefix, cache_bytes):
    file = one(Store(tmp_path / "cache", cache_bytes), f"{served.url}{prefix}/big.bin")
    assert isinstance(file, File)
    assert (file.size, file.suffix) == (len(CONTENT), ".bin")
    for start, end in [(5, 9), (0, None), (7, 250_000), (299_999, 10**6), (4, 4)]:
        assert bytes(file.read(start, end)) == CONTENT[start:end]
    assert file.peek(299_990, 300_010) == CONTENT[-10:]
    with file.local() as path, open(path, "rb") as copy:
        assert copy.read() == CONTENT
    with pickle.loads(pickle.dumps(file)).open() as reader:
        for start, count in [(65_530, 20), (3, 200_000), (299_990, 99), (10**6, 1), (100_000, -1)]:
            reader.seek(start)
            assert reader.read(count) == CONTENT[start : start + count if count > 0 else None]
    assert bool(entries(tmp_path)) == (cache_bytes is None)


def test_a_range_is_fetched_once_by_all(served, tmp_path):
    files = [one(Store(tmp_path / "cache"), f"{served.url}/big.bin") for _ in range(6)]
    with concurrent.futures.ThreadPoolExecutor(6) as pool:
        assert all(bytes(content) == CONTENT for content in pool.map(lambda file: file.read(), files))
    assert served.sent() <= len(CONTENT) + len(files)


@pytest.mark.parametrize("fault", ["drop", "cut", "short", 503, 429])
def test_faults_are_tried_again_up_to_a_limit(tmp_path, store, fault):
    with FaultyServer(CONTENT) as server:
        file = one(store, f"{server.url}/x.bin")
        assert file.has_ranges()
        server.gets, server.faults = 0, [fault] * 100
        error = bt.FileFormatError if fault == "short" else ConnectionError
        with pytest.raises(error, match=r"x\.bin': it (failed 6 times|is short)"):
            file.read(0, 1000)
        assert 6 <= server.gets <= 12
        assert not entries(tmp_path)
        server.faults = [fault] * 4
        assert bytes(file.read(0, 1000)) == CONTENT[:1000]


def test_other_failures_are_not_tried_again(store):
    with FaultyServer(CONTENT) as server:
        file = one(store, f"{server.url}/x.bin")
        server.faults = [400] * 9
        with pytest.raises(OSError, match="the server answers 400"):
            file.read(0, 10)
        assert server.gets == 1


def test_an_unavailable_server_is_no_missing_file(served, store):
    folder = one(store, f"{served.url}/data/")
    (served.home / "unavailable").touch()
    for ask in (folder.files, lambda: folder.file("a-00.bin")):
        with pytest.raises(ConnectionError, match="answers 503"):
            ask()
    with pytest.raises(ConnectionError, match="failed 4 times"):
        one(store, f"http://127.0.0.1:{free_port()}/x.tar")


@pytest.mark.parametrize(
    ("content", "error", "message"),
    [
        (CONTENT[::-1], bt.FileFormatError, "has changed"),
        (CONTENT[:150_000], bt.FileFormatError, "has changed"),
        (None, FileNotFoundError, "missing|No such"),
    ],
    ids=["changed", "short", "missing"],
)
@pytest.mark.parametrize("is_remote", [False, True])
def test_a_file_that_changes_is_named_and_not_kept(
    served, store, tmp_path, is_remote, content, error, message
):
    source, path = f"{served.url if is_remote else served.root}/big.bin", served.root / "big.bin"
    file = one(store, source)
    path.unlink()
    if content is not None:
        path.write_bytes(content)
        os.utime(path, (1, 1))
    with pytest.raises(error, match=message) as caught:
        file.read()
    assert "big.bin" in str(caught.value)
    assert not entries(tmp_path)


def test_a_new_version_is_not_read_from_the_cache(served, store):
    one(store, f"{served.url}/big.bin").read()
    (served.root / "big.bin").write_bytes(CONTENT[::-1])
    os.utime(served.root / "big.bin", (1, 1))
    assert bytes(one(store, f"{served.url}/big.bin").read()) == CONTENT[::-1]


@pytest.fixture
def log():
    logger, handler = logging.getLogger("fsspec"), logging.StreamHandler(io.StringIO())
    logger.setLevel(logging.DEBUG)
    logger.addHandler(handler)
    yield handler.stream
    logger.removeHandler(handler)
    logger.setLevel(logging.NOTSET)


def test_credentials_are_used_and_never_shown(served, tmp_path, log):
    host = served.url.removeprefix("http://")
    ways = [
        (f"http://{USER}:{PASSWORD}@{host}/private/data/NAME", None),
        (f"{served.url}/signed/data/NAME?sig={PASSWORD}", None),
        (f"{served.url}/signed/data/NAME", {"params": {"sig": PASSWORD}}),
    ]
    shown = []
    for url, options in ways:
        store = Store(tmp_path / "cache", None, options)
        file = one(store, url.replace("NAME", "a-00.bin"))
        assert bytes(file.read()) == b"a-00.bin"
        assert len(store.find(url.replace("NAME", "*.bin"), "load")) == 3
        shown += [repr(file), file.version, store.shown([url, url]), *entries(tmp_path)]
        for wrong in ("absent.bin", "*.tar", "{0..9999}{0..9999}"):
            with pytest.raises((OSError, ValueError)) as caught:
                store.find(url.replace("NAME", wrong), "load")
            assert caught.value.__context__ is None
            shown += traceback.format_exception_only(caught.value)
    with pytest.raises(PermissionError, match="check storage_options") as caught:
        one(Store(tmp_path / "cache"), f"http://{USER}:{PASSWORD}x@{host}/private/big.bin")
    assert log.getvalue()
    assert PASSWORD not in "".join([*shown, str(caught.value), log.getvalue()])


def write_zeros(size):
    return lambda path: os.truncate(path, size)


def test_the_cache_evicts_what_was_used_longest_ago_and_is_not_in_use(tmp_path):
    cache = DiskCache(tmp_path, 450_000)
    (tmp_path / "the user's").write_bytes(b"")
    assert cache.note("index", lambda: b"dear") == b"dear"
    with cache.entry("held", 100_000, write_zeros(100_000)) as held:
        paths = []
        for key in range(20):
            with cache.entry(key, 100_000, write_zeros(100_000)) as path:
                paths.append(path)
                os.utime(path, (key, key))
            assert bytes_in(tmp_path) <= 450_000
        assert [os.path.exists(path) for path in [held, *paths[-4:]]] == [True, False, True, True, True]
        with cache.entry("no room", 400_000, pytest.fail) as path:
            assert path is None
    assert cache.note("index", pytest.fail) == b"dear"
    assert (tmp_path / "the user's").exists()


def test_the_cache_mends_what_a_crash_or_a_cleaner_left(tmp_path):
    cache = DiskCache(tmp_path / "cache", 10**6)
    cache.note("index", lambda: b"first")
    with cache.entry("key", 10, write_zeros(10)) as path:
        pass
    for name in entries(tmp_path):
        os.truncate(os.path.join(cache.folder, name), 3)
        open(os.path.join(cache.folder, name + ".part"), "w").close()
    assert cache.note("index", lambda: b"second") == b"second"
    with cache.entry("key", 10, write_zeros(10)) as path:
        assert os.path.getsize(path) == 10
    assert len(entries(tmp_path)) == 2


def test_a_note_is_worked_out_once(tmp_path):
    calls, started = [], threading.Barrier(5)

    def ask(_):
        started.wait()
        return DiskCache(tmp_path, 10**6).note("index", lambda: calls.append(1) or b"index")

    with concurrent.futures.ThreadPoolExecutor(5) as pool:
        assert (set(pool.map(ask, range(5))), calls) == ({b"index"}, [1])


def test_a_cache_that_cannot_be_written(served, tmp_path, monkeypatch):
    (tmp_path / "file").touch()
    with pytest.raises(OSError, match="cannot keep a cache in"):
        one(Store(tmp_path / "file"), f"{served.url}/big.bin")
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / "file"))
    with pytest.warns(UserWarning, match="give a cache_dir"):
        assert bytes(one(Store(), f"{served.url}/big.bin").read()) == CONTENT
