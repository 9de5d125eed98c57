"""The native collation against torch's `default_collate`, on random samples with random flaws."""

import collections
import random
import sys
import types
import warnings
from collections.abc import Mapping, Sequence

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, default_collate
from torch.utils.data._utils.collate import default_collate_fn_map

import batchtree as bt
from batchtree._trees.collation import collate, torch_collate
from support import TORCH_DTYPES

Pair = collections.namedtuple("Pair", "left right")
CODES = [*"?bhilqBHILQefdFD"]


class Tagged(np.ndarray):
    pass


class Count(int):
    pass


class Items(list):
    pass


def array_of(rng, shape, code):
    return (np.arange(int(np.prod(shape))).reshape(shape) * 3 + rng.randrange(100)).astype(code)


def misaligned(array):
    moved = np.zeros(array.nbytes + 1, "u1")[1:].view(array.dtype).reshape(array.shape)
    moved[...] = array
    return moved


ARRAY_FORMS = [
    *[lambda a: a] * 6,
    lambda a: np.stack([a, a], -1)[..., 0],
    lambda a: np.flip(a) if a.ndim else a,
    lambda a: np.array(a, order="F"),
    lambda a: np.broadcast_to(a, a.shape),
    lambda a: a.astype(a.dtype.newbyteorder()),
    lambda a: a.view(a.dtype.newbyteorder("<")),
    lambda a: a.view(Tagged),
    lambda a: a.view(np.memmap),
    misaligned,
]
TENSOR_FORMS = [
    *[lambda t: t] * 6,
    lambda t: torch.stack([t, t], -1)[..., 0],
    lambda t: torch.stack([t, t])[1],
    lambda t: t.float().requires_grad_(),
    lambda t: torch.nn.Parameter(t.float(), requires_grad=False),
    lambda t: t.float()._neg_view(),
    lambda t: (t.float() * 1j).conj(),
    lambda t: t.float().to_sparse(),
    lambda t: t.to("meta"),
    lambda t: t.contiguous(memory_format=torch.channels_last) if t.ndim == 4 else t,
]
SCALARS = [
    lambda rng: rng.randrange(-9, 9),
    lambda rng: rng.choice([2**63 - 1, -(2**63), 2**63, 7]),
    lambda rng: rng.choice([rng.random(), float("nan"), -0.0]),
    lambda rng: rng.random() < 0.5,
    lambda rng: Count(3),
    lambda rng: str(rng.random()),
    lambda rng: rng.choice(
        [b"bytes", np.str_("text"), 1j, None, range(2), np.array(["a"]), np.timedelta64(1, "s")]
    ),
]
CONTAINERS = [
    tuple,
    list,
    Items,
    collections.deque,
    lambda values: Pair(*(values * 2)[:2]) if values else (),
    *[
        lambda values, kind=kind: kind(dict(zip("abc", values, strict=False)))
        for kind in (dict, dict, collections.OrderedDict, collections.UserDict, types.MappingProxyType)
    ],
]


def maker(rng, depth):
    """A function that makes samples of one random structure. Now and then a part is of another."""
    shape = rng.choice([(), (1,), (3,), (0,), (2, 3), (1, 2, 1), (2, 3, 2, 2)])
    code, dtype = rng.choice(CODES), rng.choice(TORCH_DTYPES)
    if depth > 0 and rng.random() < 0.6:
        parts, container = [maker(rng, depth - 1) for _ in range(rng.randrange(4))], rng.choice(CONTAINERS)
        choices = [lambda: container([part() for part in parts])]
    else:
        as_array, as_tensor, scalar = rng.choice(ARRAY_FORMS), rng.choice(TENSOR_FORMS), rng.choice(SCALARS)
        choices = [
            lambda: as_array(np.asarray(array_of(rng, shape, code))),
            lambda: as_tensor(torch.tensor(array_of(rng, shape, "i8")).to(dtype)),
            lambda: np.dtype(code).type(rng.randrange(100)),
            lambda: scalar(rng),
        ]
    make = rng.choice(choices)
    if rng.random() < 0.85:
        return make
    other = maker(rng, depth)
    return lambda: rng.choice([make, make, other])()


def outcome(function, samples):
    try:
        with warnings.catch_warnings(action="ignore"):
            return function(samples)
    except Exception as error:
        return error


def assert_alike(actual, expected):
    assert type(actual) is type(expected)
    if isinstance(expected, Exception):
        assert str(actual) == str(expected)
    elif isinstance(expected, torch.Tensor):
        for trait in ("dtype", "shape", "device", "requires_grad", "layout"):
            assert getattr(actual, trait) == getattr(expected, trait)
        if not expected.is_meta and not expected.is_sparse:
            assert actual.is_contiguous() == expected.is_contiguous()
            assert repr(actual.tolist()) == repr(expected.tolist())
    elif isinstance(expected, Mapping):
        assert list(actual) == list(expected)
        assert_alike(list(actual.values()), list(expected.values()))
    elif isinstance(expected, Sequence) and not isinstance(expected, str | bytes):
        for each, wanted in zip(actual, expected, strict=True):
            assert_alike(each, wanted)
    else:
        assert actual is expected or actual == expected


@pytest.mark.parametrize("seed", range(8))
def test_results_and_errors_are_those_of_default_collate(seed):
    rng, errors = random.Random(seed), 0
    for _ in range(400):
        make = maker(rng, 2)
        samples = rng.choice([list, list, tuple])(make() for _ in range(rng.choice([1, 2, 5, 20])))
        expected = outcome(default_collate, samples)
        assert_alike(outcome(torch_collate, samples), expected)
        errors += isinstance(expected, Exception)
    assert 20 < errors < 200


@pytest.mark.parametrize("samples", [[], (), None, np.ones((2, 3)), torch.ones(2, 3), {"x": 1}, "text"])
def test_what_is_not_a_list_of_samples_goes_as_in_torch(samples):
    assert_alike(outcome(torch_collate, samples), outcome(default_collate, samples))


def rows(count):
    x = np.arange(3 * count, dtype="f4").reshape(count, 3)
    return [{"x": x[i], "more": (np.int32(i), i, i / 2, i > 1, torch.full((2,), i))} for i in range(count)]


@pytest.mark.parametrize("function", [collate, torch_collate])
def test_no_python_runs_for_each_sample(function):
    def calls(samples):
        events = []
        sys.setprofile(lambda _frame, event, _argument: events.append(event))
        try:
            function(samples)
        finally:
            sys.setprofile(None)
        return len(events)

    function(rows(2))
    # The garbage collector may call a library's hook.
    assert calls(rows(500)) < calls(rows(2)) + 100


@pytest.mark.parametrize("kind", [int, np.ndarray, torch.Tensor, dict, np.int32])
def test_a_function_that_the_user_has_registered_is_called(monkeypatch, kind):
    torch_collate(rows(2))
    monkeypatch.setitem(default_collate_fn_map, kind, lambda batch, collate_fn_map: f"{len(batch)} of mine")
    assert "of mine" in repr(torch_collate(rows(3)))
    assert_alike(torch_collate(rows(3)), default_collate(rows(3)))


def test_torchs_default_device_and_dtype_apply_as_in_torch():
    samples = [(1, 1.5, np.float64(2), np.ones(2))] * 2
    with torch.device("meta"):
        assert_alike(torch_collate(samples), default_collate(samples))
    torch.set_default_dtype(torch.float16)
    try:
        assert_alike(torch_collate(samples), default_collate(samples))
    finally:
        torch.set_default_dtype(torch.float32)


def collate_and_ask_if_shared(samples):
    batch = torch_collate(samples)
    return batch, batch["x"].is_shared()


def test_a_worker_stacks_into_shared_memory():
    ours = DataLoader(rows(10), 4, num_workers=1, collate_fn=collate_and_ask_if_shared)
    for (batch, is_shared), expected in zip(ours, DataLoader(rows(10), 4), strict=True):
        assert is_shared
        assert_alike(batch, expected)


def test_a_sample_that_holds_itself_is_a_recursion_error():
    sample = []
    sample.append(sample)
    with pytest.raises(RecursionError):
        torch_collate([sample, sample])


@pytest.mark.parametrize("code", CODES)
def test_without_torch_arrays_and_numbers_stack_as_in_numpy(code):
    rng = random.Random(code)
    for form in ARRAY_FORMS:
        for shape in ((), (3,), (0,), (2, 3)):
            arrays = [form(np.asarray(array_of(rng, shape, code))) for _ in range(20)]
            scalars = [np.dtype(code).type(i) for i in range(20)]
            batch = collate([Pair(*pair) for pair in zip(arrays, scalars, strict=True)])
            for actual, expected in zip(batch, (np.array(arrays), np.array(scalars)), strict=True):
                assert (actual.dtype.name, actual.shape) == (expected.dtype.name, expected.shape)
                assert actual.tolist() == expected.tolist()


def test_without_torch_an_error_names_the_field():
    with pytest.raises(bt.ShapeError, match=r'"a", "right".*shape'):
        collate([{"a": Pair(1, np.ones(size))} for size in (2, 3)])
