"""What only a GPU can show: the backend beside torch's own allocator and streams."""

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from batchtree._loader import courier
from support import TORCH_DTYPES, assert_same
from support.devices import augmentation, batches, photo_steps, photos

pytestmark = pytest.mark.skipif(
    not torch.cuda.is_available() or "cuda" not in bt.available_backends(), reason="needs a GPU"
)


@pytest.fixture(params=["backend", "torch"])
def way(request, monkeypatch):
    """Through torch is how a loader goes in the default build."""
    if request.param == "torch":
        monkeypatch.setattr(courier, "backend_serves_torch", lambda _: False)
    return request.param


def pictures(device="cpu"):
    images = torch.randint(256, (200, 6, 5, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0))
    return btt.TensorDataset(image=images.to(device), label=torch.arange(200, device=device))


def stall(cycles=20_000_000):
    """Keeps the current stream busy."""
    torch.cuda._sleep(cycles)


def assert_there(got, wanted):
    assert got.is_cuda
    assert_same(got.cpu(), wanted)


@pytest.mark.parametrize("threads", [0, 3])
@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize("first", [[], [torch.clone]], ids=["fused", "after a callable"])
def test_batches_are_the_cpus(way, home, threads, first):
    steps = {"image": [*first, *augmentation(), T.RandomErasing()], "label": T.OneHot(200)}
    got = batches(btt.DataLoader, pictures(home), transforms=steps, num_threads=threads, device="cuda")
    for there, here in zip(got, batches(btt.DataLoader, pictures(), transforms=steps), strict=True):
        assert_there(there.image, here.image)
        assert_there(there.label, here.label)


@pytest.mark.parametrize("home", ["cpu", "cuda"])
def test_the_ops_run_on_the_gpu(home):
    loader = btt.DataLoader(pictures(home), 8, transforms={"image": augmentation()}, device="cuda")
    assert "fused, on cuda" in loader.explain()
    assert "moved" not in loader.explain()


@pytest.mark.parametrize("home", ["cpu", "cuda"])
@pytest.mark.parametrize("keeps", [False, True], ids=["dropped", "kept"])
@pytest.mark.parametrize(
    "iterates_there", [False, True], ids=["handed to the stream", "iterated on the stream"]
)
def test_batches_stay_right_behind_a_slow_stream(way, home, keeps, iterates_there):
    data, side = pictures(home), torch.cuda.Stream()
    side.wait_stream(torch.cuda.current_stream())
    kept, read = [], []
    with torch.cuda.stream(side if iterates_there else torch.cuda.current_stream()):
        for image, _ in btt.DataLoader(data, 2, num_threads=3, device="cuda"):
            if not iterates_there:
                side.wait_stream(torch.cuda.current_stream())
                image.record_stream(side)
            with torch.cuda.stream(side):
                stall(2_000_000)
                read.append(image.clone())
            if keeps:
                kept.append(image)
    torch.cuda.synchronize()
    assert_there(torch.cat(read), pictures().tensors[0])
    if keeps:
        assert_there(torch.cat(kept), pictures().tensors[0])


def test_photos_are_the_cpus(way):
    data, options = btt.TensorDataset(image=photos()), {"transforms": {"image": photo_steps()}}
    got = batches(btt.DataLoader, data, device="cuda", **options)
    for there, here in zip(got, batches(btt.DataLoader, data, **options), strict=True):
        assert_there(there.image, here.image)


def test_large_batches_stay_right_behind_a_slow_stream(way):
    values, read = torch.arange(40 << 17).reshape(40, -1), []
    loader = btt.DataLoader(btt.TensorDataset(x=values), 1, num_threads=8, device="cuda")
    assert ("by its framework" in loader.explain()) == (way == "torch")
    for batch in loader:
        stall(2_000_000)
        read.append(batch.x + 0)
    assert_there(torch.cat(read), values)


def test_a_dataset_is_read_between_its_streams_writes():
    with torch.cuda.stream(torch.cuda.Stream()):
        values, seen = torch.zeros(10, device="cuda"), []
        for batch in btt.DataLoader(btt.TensorDataset(x=values), 1, num_threads=0):
            seen.append(batch.x)
            stall()
            values += 1
        assert_there(torch.cat(seen), torch.arange(10.0))


def test_a_dataset_that_moves_during_a_pass_is_an_error():
    values = torch.zeros(10, device="cuda")
    rest = iter(btt.DataLoader(btt.TensorDataset(x=values), 1, num_threads=0))
    next(rest)
    values.set_(torch.ones(10, device="cuda"))
    with pytest.raises(bt.ShapeError, match="has been moved"):
        next(rest)


def test_a_dict_arrives_as_torch_would_move_it():
    block = torch.arange(24).reshape(2, 3, 4)
    leaves = {str(dtype): block.to(dtype) for dtype in TORCH_DTYPES}
    leaves |= {"permuted": block.mT, "empty": block[:, :0], "grad": torch.ones(2, requires_grad=True)}
    there = btt.TensorDict(leaves, [2]).to("cuda")
    for key, leaf in leaves.items():
        assert_there(there[key], leaf)
    assert there["permuted"].stride() == block.mT.stride()
    assert there["grad"].requires_grad


def test_any_stream_may_use_a_dict_after_a_blocking_move():
    source = btt.TensorDict({"x": torch.arange(1000) + 7}, [])
    stall()
    there = source.to("cuda")
    with torch.cuda.stream(torch.cuda.Stream()):
        assert_there(there["x"], source["x"])


def test_pin_memory_pins_every_kind_of_array():
    pinned = bt.TensorDict({"a": torch.ones(3), "b": bt.Tensor([1, 2, 3])}, [3]).pin_memory()
    assert pinned["a"].is_pinned()
    assert pinned["b"].is_pinned()
    assert pinned.to("cuda")["b"].tolist() == [1, 2, 3]


def test_dlpack_makes_the_consumer_wait_and_keeps_the_memory_for_it():
    one, side, read = bt.Tensor(np.ones(1000, np.int64)).to("cuda"), torch.cuda.Stream(), []
    for number in range(20):
        # torch's default stream is the library's too. The consumer is by turns ahead of it and behind.
        stall(4_000_000 * (number % 2))
        with torch.cuda.stream(side):
            shared = torch.from_dlpack(one * number)
            stall(2_000_000)
            read.append(shared.clone())
            del shared
    torch.cuda.synchronize()
    assert_there(torch.stack(read), torch.arange(20)[:, None].expand(20, 1000))
