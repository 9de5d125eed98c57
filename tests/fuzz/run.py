"""Writes samples for each parser, and runs its libFuzzer target from them."""

import argparse
import concurrent.futures
import gzip
import io
import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from pathlib import Path

import numpy as np
import pyarrow as pa
import safetensors.torch
import tensordict
import torch
from PIL import Image, PngImagePlugin

import batchtree as bt

FIXTURES = Path(__file__).resolve().parents[1] / "python" / "fixtures"
RECORD = [("a", ">i2", (2,)), (("title", "é"), [("s", "U2"), ("b", "S2")], (2,)), ("t", "M8[s]")]
ARRAYS = [
    np.arange(6, dtype="f4").reshape(2, 3).T,
    np.array(1j, ">c16"),
    np.array(["é", ""]),
    np.zeros((0, 2), "?"),
    np.ones(2, np.dtype(RECORD, align=True)),
]


def written(write, *arguments, **options):
    buffer = io.BytesIO()
    write(buffer, *arguments, **options)
    return buffer.getvalue()


def safetensors_samples(folder):
    tensors = {"a": torch.ones(2, 3), "b": torch.ones(3).to(torch.float8_e5m2), "c": torch.ones(0).bool()}
    yield safetensors.torch.save(tensors, {"format": "pt"})
    yield (FIXTURES / "layout-1.safetensors").read_bytes()
    for dtype in ("dual_int4", "int12", "complex128"):
        bt.save(bt.zeros([1, 3], dtype), folder / "one.safetensors")
        yield (folder / "one.safetensors").read_bytes()


def npy_samples(_folder):
    yield from (
        written(np.lib.format.write_array, each, (major, 0)) for each in ARRAYS for major in (1, 2, 3)
    )


def npz_samples(_folder):
    yield from (written(write, *ARRAYS) for write in (np.savez, np.savez_compressed))
    yield (FIXTURES / "layout-1.npz").read_bytes()


def idx_samples(_folder):
    yield bytes([0, 0, 8, 2, 0, 0, 0, 1, 0, 0, 0, 2, 7, 9])
    yield bytes([0, 0, 13, 1, 0, 0, 0, 1, 63, 128, 0, 0])


def gzip_samples(folder):
    # Stored blocks too, whose content a mutation can reach.
    for samples in (safetensors_samples, npy_samples, idx_samples):
        yield from (gzip.compress(each, level) for each in samples(folder) for level in (0, 6))
    yield b"a,b\n1,2\n"


def memmap_samples(folder):
    rows = tensordict.TensorDict({"a": torch.ones(3), "t": "text"}, [])
    for value in (tensordict.NonTensorData({"a": [1]}, batch_size=[2]), tensordict.NonTensorStack("a", "b")):
        entries = {"x/y": torch.ones(2, 3), "nested": {"z": torch.ones(2).bool()}}
        whole = tensordict.TensorDict(
            entries | {"stack": tensordict.lazy_stack([rows, rows])}, [2], names=["n"]
        )
        whole.set("value", value).memmap(folder)
        levels = (".", "nested", "value", "stack", "stack/0")
        sample = b"\0".join((folder / level / "meta.json").read_bytes() for level in levels)
        yield sample
        yield sample.replace(b"[1]", rb'[NaN, -Infinity, 1e999, "\"]", {"b": 1' + b"0" * 30 + b"}]")


def consolidated_samples(folder):
    rows = tensordict.NonTensorStack(*(tensordict.NonTensorData(each, batch_size=[2]) for each in "ab"))
    tensordict.TensorDict({"x": torch.ones(2, 2), "rows": rows}, [2, 2]).consolidate(folder / "theirs.bin")
    for path in (folder / "theirs.bin", FIXTURES / "consolidated-1.bin"):
        content = path.read_bytes()
        yield content[content.index(b'{"cls":') : -8]


def manifest_samples(folder):
    shutil.copytree(FIXTURES / "dataset-1", folder, dirs_exist_ok=True)
    yield (folder / "manifest.json").read_bytes()


def tar_samples(_folder):
    arrays = [written(np.save, each) for each in (ARRAYS[0], ARRAYS[0][:1].astype(">f4"))]
    members = {
        "a.cls": b"3",
        "a.npy": arrays[0],
        "b.npy": arrays[1],
        "é" * 60 + "/c.txt": b"text",
        "a.txt": b"",
    }
    for form in (tarfile.GNU_FORMAT, tarfile.PAX_FORMAT):
        buffer = io.BytesIO()
        with tarfile.open(fileobj=buffer, mode="w", format=form) as tar:
            for name, content in members.items():
                header = tarfile.TarInfo(name)
                header.size = len(content)
                tar.addfile(header, io.BytesIO(content))
            end = tar.offset + 1024
        yield from (buffer.getvalue()[:end], gzip.compress(buffer.getvalue()[:end], 0))


def cifar_samples(_folder):
    yield from (bytes(3074), bytes([19, 99, *bytes(3072)]) * 2, gzip.compress(bytes(3074)))


def image_samples(_folder):
    image = Image.fromarray(np.random.default_rng(0).integers(0, 256, (18, 20, 3), "u1"))
    exif = Image.Exif()
    exif[0x0112] = 6
    yield exif.tobytes()
    for mode in ("RGB", "L", "CMYK"):
        yield from (written(image.convert(mode).save, "JPEG", exif=exif, progressive=each) for each in (0, 1))
    yield from (
        written(image.convert(mode).save, "PNG", exif=exif) for mode in ("RGBA", "P", "1", "LA", "I;16")
    )
    texts = PngImagePlugin.PngInfo()
    texts.add_itxt("XML:com.adobe.xmp", 'tiff:Orientation="3"', zip=True)
    texts.add_text("Raw profile type exif", "\nexif\n32\n" + exif.tobytes().hex(), zip=True)
    yield written(image.save, "PNG", pnginfo=texts)
    for options in ({}, {"lossless": True}, {"save_all": True, "append_images": [image.rotate(30)]}):
        yield written(image.save, "WEBP", **options)
        yield written(Image.merge("LA", image.split()[:2]).save, "WEBP", exif=exif, **options)


def state_samples(_folder):
    state = (FIXTURES / "loader-state-1.json").read_bytes()
    yield state
    yield state.replace(b'"seed": 4', b'"seed": "9007199254740993", "subset": "0f", "own_state": "\\u00e9"')


def replay_samples(folder):
    yield (FIXTURES / "replay-1.safetensors").read_bytes()
    buffer = bt.ReplayBuffer(4)
    for _ in range(2):
        buffer.save(folder / "replay")
        yield (folder / "replay").read_bytes()
        buffer.extend({"x": np.ones((3, 2), "c16"), "done": [0, 1, 0]})


def csv_samples(_folder):
    yield b'name,age,at,ok\n"Bob, Jr.",1041,1990-03-15 08:30,true\nZo,NA,1985-12-01,false\n'
    european = "sep=;\r\nTitle\r\n;;\r\nsum;date;id\r\n1.234,5;15.03.1990;007\r\n-2;1 Mar 2024;0x1\r\n"
    yield from (european.encode(), european.replace(";", "\t").encode("utf-16"))
    yield gzip.compress(b"1|2.5|3/15/2024|8:30 pm\n9007199254740993|1e5|1/2/2024|9:00\n", 0)


def arrow_stream_samples(_folder):
    table = pa.table({"a": [1, None], "b": pa.array(["x", "y"]).dictionary_encode(), "c": [[1.5], []]})
    for compression in (None, "zstd"):
        buffer, options = io.BytesIO(), pa.ipc.IpcWriteOptions(compression=compression)
        with pa.ipc.new_stream(buffer, table.schema, options=options) as writer:
            writer.write_table(table, 1)
        yield buffer.getvalue()


IN_PYTHON = ("csv", "arrow_stream")
PARSERS = {
    name.removesuffix("_samples"): each for name, each in dict(globals()).items() if name.endswith("_samples")
}


def fuzz(name, options):
    corpus = options.program.parent / "corpus" / name
    corpus.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory() as folder:
        for number, sample in enumerate(PARSERS[name](Path(folder))):
            (corpus / f"sample-{number}").write_bytes(sample)
        flags = [f"-max_total_time={options.seconds}", "-timeout=20", f"-artifact_prefix={corpus}-"]
        if name in IN_PYTHON:
            target = [sys.executable, Path(__file__).with_name("python_readers.py"), name, folder]
        else:
            target = [options.program, f"--parser={name}", f"--folder={folder}"]
        command = [*target, *flags, corpus]
        result = subprocess.run(command, capture_output=True, text=True, errors="replace", check=False)
    report = re.search(r"#\d+\s+DONE +cov: \d+", result.stderr)
    print(f"{name}: {report[0] if report and result.returncode == 0 else result.stderr[-6000:]}", flush=True)
    return result.returncode


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("program", type=Path)
    parser.add_argument("parsers", nargs="*", default=list(PARSERS))
    parser.add_argument("--seconds", type=int, default=300)
    parser.add_argument("--jobs", type=int, default=1)
    options = parser.parse_args()
    with concurrent.futures.ThreadPoolExecutor(options.jobs) as pool:
        sys.exit(any(list(pool.map(lambda name: fuzz(name, options), options.parsers))))
