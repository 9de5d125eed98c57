"""The way through torch to a GPU that the backend cannot reach.

The CPU stands in for the GPU, and a log for torch's streams, so this shows the values and the order of the
calls. test_cuda.py has the same on a GPU.
"""

import contextlib
import threading
import types

import numpy as np
import pytest
import torch

import batchtree as bt
import batchtree.torch as btt
from batchtree import transforms as T
from batchtree._base import devices
from batchtree._loader import courier
from support import TORCH_DTYPES, assert_same
from support.devices import augmentation, batches, photo_steps, photos


@pytest.fixture
def log(monkeypatch):
    """torch has a GPU, on which the backend does not start."""
    entries, streams = [], ["current"]
    empty, empty_like, to = torch.empty, torch.empty_like, torch.Tensor.to

    def pinning(make):
        def made(*args, pin_memory=False, device=None, **options):
            if pin_memory:
                entries.append(("pin", threading.current_thread() is threading.main_thread()))
            return make(*args, **options)

        return made

    def moving(tensor, *args, **options):
        if not args or not str(args[0]).startswith("cuda"):
            return to(tensor, *args, **options)
        entries.append(("copy", streams[-1], options.get("non_blocking", False)))
        return tensor.clone()

    @contextlib.contextmanager
    def on_stream(stream):
        streams.append(stream.name)
        yield
        streams.pop()

    def record_event():
        entries.append(("record", event := sum(entry[0] == "record" for entry in entries)))
        return event

    def record_reading(event):
        number = sum(entry[0] == "wait" for entry in entries) - 1
        return types.SimpleNamespace(synchronize=lambda: entries.append(("read", number)))

    side = types.SimpleNamespace(name="side", record_event=record_event)
    current = types.SimpleNamespace(name="current", wait_event=lambda event: entries.append(("wait", event)))
    current.record_event = record_reading
    if "cuda" in bt.available_backends():
        pytest.skip("the backend starts on this machine's GPU")
    monkeypatch.setattr(torch.version, "cuda", "12.0")
    monkeypatch.setattr(torch.cuda, "Event", lambda blocking: None)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "Stream", lambda device: side)
    monkeypatch.setattr(torch.cuda, "current_stream", lambda device: current)
    monkeypatch.setattr(torch.cuda, "stream", on_stream)
    monkeypatch.setattr(torch.cuda, "device", contextlib.nullcontext)
    monkeypatch.setattr(torch, "empty", pinning(empty))
    monkeypatch.setattr(torch, "empty_like", pinning(empty_like))
    monkeypatch.setattr(torch.Tensor, "to", moving)
    monkeypatch.setattr(
        torch.Tensor, "record_stream", lambda _, stream: entries.append(("keep", stream.name))
    )
    yield entries
    courier._courier_to.cache_clear()


def pictures(rows=30):
    images = torch.randint(
        256, (rows, 6, 5, 3), dtype=torch.uint8, generator=torch.Generator().manual_seed(0)
    )
    return {"image": images, "label": torch.arange(rows) % 4}


def assert_same_batches(got, wanted):
    for there, here in zip(got, wanted, strict=True):
        assert type(there) is type(here)
        for mine, other in zip(there, here, strict=True):
            assert_same(mine, other)
            assert mine.untyped_storage().nbytes() == mine.nbytes


@pytest.mark.parametrize("threads", [0, 3])
def test_batches_are_the_cpus(log, threads):
    fields = {str(dtype)[6:]: torch.arange(90).reshape(30, 3).to(dtype) for dtype in TORCH_DTYPES}
    data = btt.TensorDataset(**pictures(), **fields, none=torch.ones(30, 0))
    options = {"transforms": {"image": augmentation(), "label": T.OneHot(4)}, "num_threads": threads}
    got = batches(btt.DataLoader, data, device="cuda:0", **options)
    assert_same_batches(got, batches(btt.DataLoader, data, **options))
    assert [entry for entry in log if entry[0] == "copy"] == [("copy", "side", True)] * len(got)


def test_photos_are_finished_on_the_host(log):
    data, options = btt.TensorDataset(image=photos()), {"transforms": {"image": photo_steps()}}
    got = batches(btt.DataLoader, data, device="cuda:0", **options)
    assert_same_batches(got, batches(btt.DataLoader, data, **options))
    assert sum(entry[0] == "copy" for entry in log) == len(got)


def test_the_loop_waits_for_each_copy_which_starts_a_batch_ahead(log):
    loader = btt.DataLoader(btt.TensorDataset(**pictures(400)), 2, num_threads=2, device="cuda:0")
    assert "sent from pinned memory to cuda by its framework" in loader.explain()
    most_ahead = 0
    for number, _ in enumerate(loader):
        assert [entry for entry in log if entry[0] in ("wait", "keep")][-2:] == [
            ("wait", number),
            ("keep", "current"),
        ]
        most_ahead = max(most_ahead, sum(entry[0] == "record" for entry in log) - number - 1)
        if not most_ahead:
            threading.Event().wait(0.01)
    assert most_ahead == 1
    assert ("pin", False) in log


def test_a_failed_copy_is_the_error_of_its_own_batch(log, monkeypatch):
    send = courier.Courier.send

    def failing(self, crate):
        if crate[0] == 2:
            raise torch.OutOfMemoryError("CUDA out of memory.")
        return send(self, crate)

    monkeypatch.setattr(courier.Courier, "send", failing)
    data = btt.TensorDataset(x=torch.arange(5, dtype=torch.uint8))
    rest = iter(btt.DataLoader(data, 1, num_threads=2, device="cuda:0"))
    assert [next(rest).x.item(), next(rest).x.item()] == [0, 1]
    with pytest.raises(torch.OutOfMemoryError):
        next(rest)
    assert [batch.x.item() for batch in rest] == [3, 4]


def test_an_interrupt_while_sending_ahead_loses_no_batch(log, monkeypatch):
    send, interrupts = courier.Courier.send, [KeyboardInterrupt()]

    def interrupted(self, crate):
        if crate[0] > len(seen) and interrupts:
            raise interrupts.pop()
        return send(self, crate)

    monkeypatch.setattr(courier.Courier, "send", interrupted)
    data, seen = btt.TensorDataset(x=torch.arange(200, dtype=torch.uint8)), []
    rest = iter(btt.DataLoader(data, 1, num_threads=2, device="cuda:0"))

    def go_on():
        for batch in rest:
            seen.append(batch.x.item())
            threading.Event().wait(0.01 * len(interrupts))

    with pytest.raises(KeyboardInterrupt):
        go_on()
    go_on()
    assert seen == list(range(200))


def test_the_device_holds_three_large_batches_at_most(log):
    data = btt.TensorDataset(x=torch.ones(8, 1 << 17))
    assert len(list(btt.DataLoader(data, 1, num_threads=4, device="cuda:0"))) == 8
    order = [entry for entry in log if entry[0] in ("record", "read")]
    assert order == [("record", 0), ("record", 1), ("record", 2)] + [
        entry for number in range(3, 8) for entry in (("read", number - 3), ("record", number))
    ]


def test_a_dataset_in_python_is_pinned_and_queued(log):
    samples = list(zip(*pictures().values(), strict=True))
    got = batches(btt.DataLoader, samples, device="cuda:0")
    assert log.count(("pin", True)) == 2 * len(got)
    assert log.count(("copy", "current", True)) == 2 * len(got)
    assert_same_batches(got, batches(btt.DataLoader, samples))


def test_what_python_finishes_is_pinned_and_queued(log):
    carry = courier.courier_for("cuda:0").carry
    for tensor in (torch.arange(6).reshape(2, 3).T, torch.ones(1).expand(4)):
        log.clear()
        assert_same(carry(tensor), tensor)
        assert log == [("pin", True), ("copy", "current", True)]
    for other in (torch.ones(2, requires_grad=True), torch.eye(2).to_sparse(), np.ones(2)):
        assert carry(other) is other


def test_only_a_gpu_that_the_backend_cannot_serve_has_a_courier(log, monkeypatch):
    assert [courier.courier_for(device) for device in (None, "cpu", "meta")] == [None] * 3
    assert courier.courier_for("cuda:0") is not None
    monkeypatch.setattr(devices, "_can_start", lambda name: True)
    assert courier.courier_for("cuda:0") is None
    # As in a build for ROCm.
    monkeypatch.setattr(torch.version, "cuda", None)
    assert courier.courier_for("cuda:0") is not None


def test_a_dict_is_left_to_torch(log):
    source = btt.TensorDict(pictures(), [30])
    there = source.to("cuda:0", non_blocking=True)
    assert log[:2] == [("copy", "current", True)] * 2
    assert_same(there["image"], source["image"])
