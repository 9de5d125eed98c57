"""Batches and dicts on other devices, with no need of a GPU.

The backend's own tests use the device that BATCHTREE_TEST_DEVICE names, and by default the late driver of
tests/cpp/gpu. torch's "meta" stands for the devices that only a framework has.
"""

import collections
import ctypes
import dataclasses
import os
import pickle

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import _core
from batchtree import transforms as T
from support import run_script
from support.devices import augmentation, batches, photo_files, photo_steps, photos, png


@pytest.fixture(scope="module")
def gpu():
    ctypes.CDLL(_core.__file__).batchtree_register_late_backend()
    return bt.Tensor([0]).to(os.environ.get("BATCHTREE_TEST_DEVICE", "late:1")).device


def pictures(rows=30):
    random = np.random.default_rng(0)
    return {"image": random.integers(256, size=(rows, 6, 5, 3), dtype=np.uint8), "label": np.arange(rows) % 4}


def on(device, rows=30):
    return bt.TensorDict(pictures(rows), [rows]).to(device)


def assert_there(got, wanted, device):
    assert isinstance(got, bt.Tensor)
    assert got.device == device
    np.testing.assert_array_equal(got.numpy(), wanted, strict=True)


def assert_same_batches(got, wanted, device):
    assert len(got) == len(wanted) > 0
    for there, here in zip(got, wanted, strict=True):
        assert type(there) is type(here)
        if isinstance(here, bt.TensorDict):
            assert there.device == device
        for key in here.keys() if hasattr(here, "keys") else range(len(here)):
            assert_there(there[key], here[key], device)


class Samples:
    def __init__(self):
        self.fields = pictures()

    def __len__(self):
        return 30

    def __getitem__(self, row):
        return {key: array[row] for key, array in self.fields.items()}


@pytest.mark.parametrize(
    "options",
    [{}, {"num_threads": 0}, {"shuffle": False, "sampler": [5, 1, 1, 29] * 5}, {"shard": (1, 2)}],
    ids=str,
)
@pytest.mark.parametrize(
    "make",
    [lambda: bt.TensorDataset(**pictures()), lambda: on("cpu"), Samples],
    ids=["tuple", "dict", "python"],
)
def test_a_loader_gives_the_cpus_batches(gpu, make, options):
    options = options | {"transforms": {"image": augmentation(), "label": T.OneHot(4)}}
    wanted = batches(bt.DataLoader, make(), **options)
    assert_same_batches(batches(bt.DataLoader, make(), device=gpu, **options), wanted, gpu)


@pytest.mark.parametrize(
    "view",
    [
        lambda data: data,
        lambda data: btt.Subset(data, range(29, 0, -2)),
        lambda data: bt.Windows(data, 3, stride=2),
        lambda data: bt.Windows(btt.Subset(data, range(29, 0, -2)), 3),
        lambda data: bt.Windows(data, offsets={"image": [-2, 0]}),
    ],
    ids=["whole", "subset", "windows", "windows of a subset", "offsets"],
)
def test_a_dataset_on_the_device_is_read_there(gpu, view):
    steps = {"image": [T.RandomHorizontalFlip(), T.Normalize(1, 2)]}
    wanted = batches(bt.DataLoader, view(on("cpu")), transforms=steps)
    assert_same_batches(batches(bt.DataLoader, view(on(gpu)), transforms=steps), wanted, gpu)
    back = batches(bt.DataLoader, view(on(gpu)), transforms=steps, device="cpu")
    assert back[0].device == "cpu"
    np.testing.assert_array_equal(back[0]["image"], wanted[0]["image"])


@pytest.mark.parametrize(
    "shape", [{"length": 2}, {"offsets": {"image": [-1, 1]}}, {"offsets": {"image": [-1, 1]}, "pad": "edge"}]
)
@pytest.mark.parametrize("is_encoded", [False, True])
def test_windows_are_sent_to_the_device(gpu, shape, is_encoded):
    fields = pictures(12) | ({"image": photos()} if is_encoded else {})
    windows = bt.Windows(bt.TensorDict(fields, [12]), **shape)
    steps = {"image": photo_steps() if is_encoded else augmentation()}
    wanted = batches(bt.DataLoader, windows, transforms=steps)
    assert_same_batches(batches(bt.DataLoader, windows, transforms=steps, device=gpu), wanted, gpu)


def test_a_state_taken_on_the_cpu_resumes_on_the_device(gpu):
    options = {"batch_size": 8, "shuffle": True, "seed": 3, "transforms": {"image": augmentation()}}
    first, second = bt.DataLoader(on("cpu"), **options), bt.DataLoader(on("cpu"), device=gpu, **options)
    rest = iter(first)
    next(rest)
    second.load_state_dict(first.state_dict())
    assert_same_batches(list(pickle.loads(pickle.dumps(second))), list(rest), gpu)


@pytest.mark.parametrize("starts_there", [False, True])
def test_callables_see_the_datasets_device(gpu, starts_there):
    seen = set()

    def look(x):
        seen.add(str(x.device))
        return x

    def look_at_batch(batch):
        look(batch["label"])
        return batch

    home = gpu if starts_there else "cpu"
    options = {"transforms": {"image": [T.ToDtype("int32"), look, *augmentation()]}}
    wanted = batches(bt.DataLoader, on("cpu"), **options)
    for last in (None, look_at_batch):
        seen.clear()
        got = batches(bt.DataLoader, on(home), device=gpu, batch_transform=last, **options)
        assert_same_batches(got, wanted, gpu)
        assert seen == {home}


def test_what_the_device_cannot_do_is_done_on_the_host(gpu):
    tokens = bt.Ragged([np.arange(row % 5) for row in range(30)])
    data = bt.TensorDataset(**pictures(), tokens=tokens, text=[f"row {row}" for row in range(30)])
    steps = {"image": [*augmentation(), T.Resize(3)], "tokens": T.PadSequence(mask="mask")}
    wanted = batches(bt.DataLoader, data, transforms=steps)
    for there, here in zip(batches(bt.DataLoader, data, transforms=steps, device=gpu), wanted, strict=True):
        assert list(there.text) == list(here.text)
        for name in ("image", "label", "tokens", "mask"):
            assert_there(getattr(there, name), getattr(here, name), gpu)

    with pytest.raises(bt.ArgumentError, match=r'"tokens".*pad it first'):
        batches(bt.DataLoader, data, device=gpu)
    with pytest.raises(bt.ArgumentError, match='field "image": Resize: it runs only on the cpu'):
        batches(bt.DataLoader, on(gpu), transforms={"image": T.Resize(3)})


@pytest.mark.parametrize(
    ("steps", "there"),
    [
        (photo_steps(), "RandomHorizontalFlip + ToDtype + Normalize"),
        ([T.DecodeImage(), T.Resize(16), T.CenterCrop(13), T.Normalize(1, 2)], "Normalize"),
        (
            [*photo_steps()[:2], T.Pad(2), T.RandomErasing(), T.ToDtype("uint4")],
            "Pad + RandomErasing + ToDtype",
        ),
        ([T.DecodeImage(), T.Normalize(1, 3), T.RandomCrop(9), T.ToDtype("int8")], None),
        (photo_steps()[:2], None),
    ],
)
def test_photos_are_decoded_on_the_host_and_finished_on_the_device(gpu, steps, there):
    data, options = bt.TensorDataset(image=photos()), {"transforms": {"image": steps}}
    for got, wanted in zip(
        batches(bt.DataLoader, data, device=gpu, **options),
        batches(bt.DataLoader, data, **options),
        strict=True,
    ):
        assert got.image.device == gpu
        assert got.image.tolist() == wanted.image.tolist()
    last = bt.DataLoader(data, 8, device=gpu, **options).explain().splitlines()[-1]
    assert last == (
        f"  fused, on {gpu}: unpack + {there}" if there else f"  sent from pinned memory to {gpu}"
    )


def test_photos_that_only_the_last_steps_make_alike_still_load(gpu):
    files = [png(np.arange(48, dtype=dtype).reshape(4, 4, 3) * 5) for dtype in (np.uint8, np.uint16)] * 2
    steps = [T.DecodeImage(), T.RandomApply([T.ToDtype("int32")]), T.ToDtype("float32")]
    data, options = bt.TensorDataset(image=bt.Ragged(files * 2)), {"transforms": {"image": steps}}
    wanted = batches(bt.DataLoader, data, **options)
    assert_same_batches(batches(bt.DataLoader, data, device=gpu, **options), wanted, gpu)


def test_a_bad_photo_is_named_or_skipped_as_on_the_host(gpu):
    files = photo_files()
    files[5] = files[5][:60]
    data = bt.TensorDataset(image=bt.Ragged(files), label=np.arange(12))
    sound = bt.TensorDataset(image=photos())

    def outcome(data, steps, **options):
        try:
            return batches(bt.DataLoader, data, transforms={"image": steps}, **options)
        except bt.Error as error:
            return repr(error)

    two_channels, no_size = [*photo_steps()[:2], T.Normalize([1, 2], [3, 4])], photo_steps()[::3]
    for case in ((data, photo_steps()), (sound, two_channels), (sound, no_size)):
        assert "row" in outcome(*case)
        assert outcome(*case, device=gpu) == outcome(*case)
    with pytest.warns(UserWarning, match="skip"):
        got, wanted = (outcome(data, photo_steps(), on_error="skip", device=device) for device in (gpu, None))
    assert_same_batches(got, wanted, gpu)


def test_running_out_of_memory_is_an_error_like_torchs(gpu):
    row = bt.Tensor([1.0]).to(gpu)
    loader = bt.DataLoader(bt.TensorDataset(x=row.expand([1, 1 << 37])), 1)
    for ask in (row.expand([1 << 40]).clone, lambda: next(iter(loader))):
        with pytest.raises(bt.OutOfMemoryError, match=r"CUDA out of memory\. ") as caught:
            ask()
        assert isinstance(caught.value, RuntimeError)
        assert isinstance(caught.value, MemoryError)


def test_explain_tells_what_crosses(gpu):
    steps = {"image": augmentation(), "label": abs}
    text = bt.DataLoader(on("cpu"), 8, transforms=steps, num_threads=2, device=gpu).explain()
    assert f"gathered as uint8, on 2 threads\n  sent from pinned memory to {gpu}\n" in text
    assert f"fused, on {gpu}: unpack + ToFormat + RandomCrop" in text
    assert text.endswith(f"the rest is then moved to {gpu}")
    assert "moved" not in bt.DataLoader(on("cpu"), 8, device="cpu").explain()


def test_a_dict_moves_there_and_back(gpu):
    block = np.arange(24.0).reshape(2, 3, 4)
    arrays = {"a": block, "b": block.transpose(0, 2, 1), "c": block[:, ::-2], "none": block[:, :0]}
    source = bt.TensorDict({"nested": arrays, "note": "text"}, [2])
    there = source.to(gpu)
    block += 1
    assert (there.device, there["nested"].device, there["note"]) == (gpu, gpu, "text")
    for key, array in arrays.items():
        assert_there(there["nested", key], array - 1, gpu)
        np.testing.assert_array_equal(there.cpu()["nested", key], array - 1, strict=True)


def test_pinning_copies_into_page_locked_memory_once(gpu):
    pinned = _core.pin(bt.TensorDict({"x": bt.Tensor([1, 2, 3]), "y": np.ones(3)}, [3]), gpu)
    assert pinned["x"].is_pinned()
    assert not pinned["x"].clone().is_pinned()
    assert (pinned["x"].tolist(), pinned["y"].tolist()) == ([1, 2, 3], [1, 1, 1])
    assert np.shares_memory(_core.pin(pinned, gpu)["y"], pinned["y"])


def test_dlpack_names_the_device_and_checks_the_stream(gpu):
    tensor = bt.Tensor([1, 2, 3]).to(gpu)
    kind, index = tensor.__dlpack_device__()
    assert (kind, index) == (2 if gpu.startswith("cuda") else 12, int(gpu.partition(":")[2] or 0))
    for stream in (None, 1, -1):
        assert "dltensor" in repr(tensor.__dlpack__(stream=stream))
    for stream in (0, -2, "default", 1.5):
        with pytest.raises(bt.ArgumentError, match="as the stream"):
            tensor.__dlpack__(stream=stream)
    assert np.from_dlpack(tensor, device="cpu").tolist() == [1, 2, 3]
    with pytest.raises(BufferError):
        tensor.__dlpack__(dl_device=(1, 0), copy=False)


@pytest.mark.parametrize("as_dict", [False, True])
def test_a_device_without_a_backend_is_reached_through_torch(as_dict):
    data = btt.TensorDict(pictures(), [30]) if as_dict else btt.TensorDataset(**pictures())
    batch = batches(btt.DataLoader, data, transforms={"image": augmentation()}, device=torch.device("meta"))[
        0
    ]
    image, label = batch.values() if as_dict else batch
    assert (image.is_meta, label.is_meta, image.shape, image.dtype) == (
        True,
        True,
        (8, 3, 4, 4),
        torch.float32,
    )


def test_any_structure_is_moved_and_kept():
    @dataclasses.dataclass(frozen=True)
    class Box:
        x: torch.Tensor
        note: str

    @dataclasses.dataclass
    class Rays(btt.TensorDataclass):
        origins: torch.Tensor

    Pair = collections.namedtuple("Pair", "box rest")

    def collate(rows):
        x = torch.tensor(rows)
        packed = torch.nn.utils.rnn.pack_sequence([x])
        rest = {1: x, "1": [x[:1], None], "packed": packed, "rays": Rays(x[:, None])}
        return Pair(Box(x, "kept"), rest | {"dict": btt.TensorDict({"x": x}, [2])})

    box, rest = next(iter(btt.DataLoader([4, 5], 2, collate_fn=collate, device="meta")))
    moved = [box.x, rest[1], rest["1"][0], rest["packed"].data, rest["rays"].origins, rest["dict"]["x"]]
    assert [tuple(x.shape) for x in moved if x.is_meta] == [(2,), (2,), (1,), (2,), (2, 1), (2,)]
    assert (box.note, rest["1"][1], rest["dict"].is_meta) == ("kept", None, True)


def test_bad_devices_are_refused(gpu):
    data = bt.TensorDataset(**pictures())
    assert bt.DataLoader(data).device is None
    with pytest.raises(bt.DTypeError, match="device must be"):
        bt.DataLoader(data, device=1.5)
    with pytest.raises(bt.ArgumentError, match="NumPy arrays cannot be on"):
        bt.DataLoader(data, device="cuda", framework="numpy")
    with pytest.raises(bt.ArgumentError, match="has no device 99"):
        batches(bt.DataLoader, data, device="late:99")
    with pytest.raises(bt.ArgumentError, match='no backend "meta"'):
        batches(bt.DataLoader, data, device="meta")


def test_cuda_without_a_gpu_is_a_clear_error():
    lines = run_script("""
        import os
        os.environ["CUDA_VISIBLE_DEVICES"] = ""
        import batchtree as bt

        data = bt.TensorDict({"x": [1, 2]}, [2])
        assert bt.available_backends() == ["cpu"]
        for ask in (bt.Tensor([1]).to, data.to, lambda name: list(bt.DataLoader(data, device=name))):
            try:
                ask("cuda")
            except bt.Error as error:
                print(error)
    """).splitlines()
    wanted = "could not find a GPU" if _core.has_backend("cuda") else "BATCHTREE_CUDA=ON"
    assert [wanted in line for line in lines] == [True] * 3
