import gzip
import io
import struct
import zipfile

import numpy as np
import pytest

import batchtree as bt
from support.files import assert_equal_arrays, described

NUMBERS = ["?", "i1", "i2", "i4", "i8", "u1", "u2", "u4", "u8", "f2", "f4", "f8", "c8", "c16"]
KINDS = [*NUMBERS, "U3", "S3", "M8[ns]", "m8[25s]"]
SHAPES = [(), (0,), (0, 3), (2, 0), (5,), (2, 3), (2, 1, 4)]


def random_array(rng, dtype, shape):
    array = np.zeros(shape, dtype)
    if array.dtype.names is not None:
        for name in array.dtype.names:
            array[name] = random_array(rng, array[name].dtype, array[name].shape)
    elif array.dtype.kind in "US":
        array[...] = rng.choice(["", "a\0b", "é𝄞"] if array.dtype.kind == "U" else [b"", b"\xff\0a"], shape)
    else:
        array[...] = rng.integers(0, 2 if array.dtype == bool else 100, shape).astype(
            array.dtype.newbyteorder("=")
        )
    return array


def random_record(rng, depth=0):
    fields = []
    for name in rng.permutation(["a", "b'\"\\", "é\n", "𝄞"])[: rng.integers(1, 5)].tolist():
        is_nested = depth < 2 and rng.random() < 0.3
        kind = random_record(rng, depth + 1) if is_nested else rng.choice(["<", ">"]) + rng.choice(KINDS)
        fields.append((name, kind, [(), (), (2,), (0,), (3, 2)][rng.integers(5)]))
    return np.dtype(fields, align=bool(rng.integers(2)))


def assert_holds(loaded, array):
    if array.dtype.names is None:
        assert_equal_arrays(loaded, array)
        return
    is_ours = isinstance(loaded, bt.TensorDict)
    assert tuple(loaded.keys() if is_ours else loaded.dtype.names) == array.dtype.names
    assert loaded.shape == array.shape
    for name in array.dtype.names:
        assert_holds(loaded[name], array[name])


def npy_bytes(array, version=None):
    buffer = io.BytesIO()
    np.lib.format.write_array(buffer, array, version)
    return buffer.getvalue()


def with_header(text, data=b""):
    return b"\x93NUMPY\x02\x00" + struct.pack("<I", len(text)) + text.encode("latin1") + data


def header(descr="'<f4'", shape="(2,)"):
    return f"{{'descr': {descr}, 'fortran_order': False, 'shape': {shape}}}"


@pytest.mark.parametrize("kind", KINDS)
def test_both_ways_in_every_version_byte_order_and_layout(tmp_path, kind):
    rng, path = np.random.default_rng(0), tmp_path / "a.npy"
    for shape in SHAPES:
        for order, layout, major in [("<", "C", 1), (">", "F", 2), ("<", "F", 3), (">", "C", 1)]:
            array = np.array(random_array(rng, order + kind, shape), order=layout)
            (tmp_path / "theirs").write_bytes(npy_bytes(array, (major, 0)))
            assert_equal_arrays(bt.load(tmp_path / "theirs"), array)
        bt.save(np.array(array, order="F"), path)
        assert_equal_arrays(np.load(path), array)


@pytest.mark.filterwarnings("ignore:Stored array in format 3.0")
@pytest.mark.parametrize("seed", range(60))
def test_structured_arrays_are_nested_fields_both_ways(tmp_path, seed):
    rng = np.random.default_rng(seed)
    array = np.array(random_array(rng, random_record(rng), SHAPES[seed % len(SHAPES)]), order="CF"[seed % 2])
    np.save(tmp_path / "theirs.npy", array)
    loaded = bt.load(tmp_path / "theirs.npy")
    assert_holds(loaded, array)
    bt.save(loaded, tmp_path / "ours.npy")
    assert_holds(np.load(tmp_path / "ours.npy"), array)
    np.savez(tmp_path / "theirs.npz", one=array, other=np.ones(7))
    assert_holds(bt.load(tmp_path / "theirs.npz")["one"], array)


def test_a_structured_array_itself_saves_as_its_fields(tmp_path):
    array = np.array([[(1, 2.5)], [(3, 4.5)]], [("a", "i1"), ("b", "f8")])
    for name in ("a.npy", "a.safetensors"):
        bt.save(array, tmp_path / name)
        assert_holds(bt.load(tmp_path / name), array)


def test_more_than_one_chunk_and_a_long_header(tmp_path):
    big = np.arange(3 * 5_000_000, dtype="f4").reshape(5_000_000, 3)
    for array in (big[::-1], big.T):
        bt.save(array, tmp_path / "a.npy")
        assert np.array_equal(np.load(tmp_path / "a.npy"), array)
        bt.save({"x": array, "y": np.ones(len(array), "u1")}, tmp_path / "a.npy")
        assert np.array_equal(np.load(tmp_path / "a.npy")["x"], array)
    bt.save({f"field{i}": np.full(2, i) for i in range(5000)}, tmp_path / "a.npy")
    assert np.load(tmp_path / "a.npy", max_header_size=10**6)["field4999"].tolist() == [4999, 4999]
    assert bt.load(tmp_path / "a.npy")["field4999"].tolist() == [4999, 4999]


def test_headers_of_other_writers(tmp_path):
    path = tmp_path / "a.bin"
    text = "{u'shape': (2L,), \"fortran_order\": False, 'descr': [((u'title', u'\xe9\\x41'), '=i2')],}"
    for content in (with_header(text, b"\1\0\2\0"), gzip.compress(with_header(text, b"\1\0\2\0"))):
        path.write_bytes(content)
        assert bt.load(path)["éA"].tolist() == [1, 2]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (npy_bytes(np.array([{}, 1])), "Python objects"),
        (npy_bytes(np.zeros(1, [("a", "i4"), ("b", "O")])), '"b".*Python objects'),
        (npy_bytes(np.zeros(1, np.longdouble)), "not supported"),
        (npy_bytes(np.zeros(1, "V2")), "raw bytes"),
        (npy_bytes(np.zeros(2))[:-1], "truncated"),
        (npy_bytes(np.zeros(2)) * 2, "longer"),
        (b"\x93NUMPY\x04\x00" + bytes(9), "version 4.0"),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff", "limit is 4000000"),
        (with_header(header(shape=(2**32, 2**32))), "more than 2.56"),
        (with_header(header(shape=(2**70,))), "overflows"),
        (with_header(header(shape=(-1,))), "not valid"),
        (with_header(header(shape=(1,) * 17)), "limit is 16"),
        (with_header(header("[('a', " * 999 + "'i1'" + ")]" * 999)), "nest past"),
        (with_header(header("[('a', 'i1'), ('a', 'i1')]"), bytes(4)), "twice"),
        (with_header(header("__import__('os')")), "not valid"),
        (with_header(header("'<U1'"), b"\0\xd8\0\0" * 2), "Unicode"),
        (gzip.compress(with_header(header(shape=(2**30,)))), "too few"),
        (gzip.compress(npy_bytes(np.zeros(2)) + bytes(10**6)), "longer"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_files_are_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.npy").write_bytes(content)
    with pytest.raises(bt.FileFormatError, match=f"a.npy.*{cause}"):
        bt.load(tmp_path / "a.npy")


@pytest.mark.parametrize("compress", [False, True])
def test_npz_both_ways(tmp_path, compress):
    rng, path = np.random.default_rng(0), tmp_path / "a.npz"
    arrays = {f"é/{kind}": np.asfortranarray(random_array(rng, ">" + kind, (300, 2))) for kind in KINDS}
    (np.savez_compressed if compress else np.savez)(path, **arrays)
    loaded = bt.load(path)
    assert loaded.batch_size == (300,)
    bt.save(loaded, path, compress=compress)
    with zipfile.ZipFile(path) as archive:
        assert {info.compress_type for info in archive.infolist()} == {8 if compress else 0}
    for result in (loaded, np.load(path), bt.load(path)):
        assert list(result.keys()) == list(arrays)
        for key, array in arrays.items():
            assert_equal_arrays(result[key], array)


def test_npz_with_no_arrays_one_array_and_more_than_a_plain_zip_can_list(tmp_path):
    path = tmp_path / "a.npz"
    np.savez(path)
    assert bt.load(path).is_empty()
    empty = bt.TensorDict({"inner": {}, "note": "x" * 300}, [3])
    bt.save(empty, path)
    assert (list(np.load(path)), described(bt.load(path))) == ([], described(empty))
    np.savez(path, np.arange(3))
    assert bt.load(path).tolist() == [0, 1, 2]
    one = np.ones(1, "u1")
    bt.save({str(i): one for i in range(66_000)}, path)
    assert len(np.load(path)) == len(list(bt.load(path).keys())) == 66_000


def zip_bytes(members, method=zipfile.ZIP_STORED):
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w", method) as archive:
        for name, content in members.items():
            archive.writestr(name, content)
    return buffer.getvalue()


def test_stray_members_are_passed_over(tmp_path):
    members = {"d/": b"", "x.npy": npy_bytes(np.ones(2)), "Y.NPY": npy_bytes(np.ones(2)), "README": b"hello"}
    (tmp_path / "a.zip").write_bytes(zip_bytes(members | {"__MACOSX/._x.npy": b"junk"}))
    assert list(bt.load(tmp_path / "a.zip").keys()) == ["x", "Y"]


def claiming(size, method):
    content = zip_bytes({"x.npy": npy_bytes(np.zeros(99))}, method)
    at = content.index(b"PK\1\2") + 24
    return content[:at] + struct.pack("<I", size) + content[at + 4 :]


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        (zip_bytes({"x.npy": npy_bytes(np.zeros(9))})[:-9], "truncated"),
        (zip_bytes({"x.npy": npy_bytes(np.full(9, 7, "u1"))}).replace(b"\7" * 9, b"\6" * 9), '"x".*CRC'),
        (zip_bytes({"x.npy": npy_bytes(np.array([None]))}), '"x".*Python objects'),
        (zip_bytes({"x.npy": b"text"}), '"x".*npy'),
        (zip_bytes({"archive/data.pkl": b""}), "pickle"),
        (zip_bytes({"a.txt": b""}), "without npy"),
        (claiming(2**31, zipfile.ZIP_STORED), "cannot hold"),
        (claiming(2**31, zipfile.ZIP_DEFLATED), "cannot hold"),
        (claiming(500, zipfile.ZIP_DEFLATED), '"x"'),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
def test_bad_archives_are_named_with_the_cause(tmp_path, content, cause):
    (tmp_path / "a.npz").write_bytes(content)
    with pytest.raises(bt.FileFormatError, match=f"a.npz.*{cause}"):
        bt.load(tmp_path / "a.npz")


def test_past_the_limit_of_decompressed_size_nothing_is_inflated(tmp_path):
    with zipfile.ZipFile(tmp_path / "a.npz", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("x.npy", b"")
        archive.infolist()[0].file_size = 2**36 + 1
    (tmp_path / "a.gz").write_bytes(gzip.compress(with_header(header(shape=(2**35,)))))
    with (tmp_path / "a.gz").open("ab") as file:
        file.truncate(2**28)
    for name in ("a.npz", "a.gz"):
        with pytest.raises(bt.FileFormatError, match="limit is 64 GiB"):
            bt.load(tmp_path / name)


@pytest.mark.parametrize("name", ["a.npy", "a.npz"])
@pytest.mark.parametrize("field", [bt.zeros([2], "bfloat16"), bt.zeros([2], "int4"), bt.Tensor(["a\0", ""])])
def test_what_numpy_cannot_hold_is_refused(tmp_path, name, field):
    with pytest.raises(bt.DTypeError, match=r'"x".*safetensors'):
        bt.save({"x": field}, tmp_path / name)
    assert not list(tmp_path.iterdir())
