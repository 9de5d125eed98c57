import numpy as np
import pytest

import batchtree as bt
import batchtree.torch
from batchtree import transforms as T


class TwoPartError(Exception):
    def __init__(self, code, reason):
        super().__init__(code, reason)


def loader_with(**options):
    return bt.DataLoader(bt.TensorDataset(x=np.arange(8), label=np.arange(8)), **{"batch_size": 2, **options})


def raising(error):
    def step(batch):
        raise error

    return step


@pytest.mark.parametrize("threads", [0, 4])
def test_an_ops_error_comes_at_its_batch_and_the_pass_goes_on(threads):
    dataset = bt.TensorDataset(label=np.array([0, 1, 9, 2]))
    batches = iter(bt.DataLoader(dataset, transforms={"label": T.OneHot(3)}, num_threads=threads))
    assert [next(batches).label.argmax() for _ in range(2)] == [0, 1]
    with pytest.raises(RuntimeError, match=r'field "label": OneHot: .* got 9'):
        next(batches)
    assert [batch.label.argmax() for batch in batches] == [2]


@pytest.mark.parametrize("kind", [ZeroDivisionError, KeyError, AttributeError, OSError])
def test_a_callables_error_keeps_its_type_and_gains_the_field(kind):
    with pytest.raises(kind) as caught:
        list(loader_with(transforms={"label": raising(kind("cause"))}))
    assert caught.type is kind
    assert 'field "label": cause' in str(caught.value)
    assert caught.traceback[-1].name == "step"


def test_an_error_with_arguments_of_its_own_keeps_them():
    with pytest.raises(TwoPartError, match='field "x"') as caught:
        list(loader_with(transforms={"x": raising(TwoPartError(7, "cause"))}))
    assert caught.value.args == (7, "cause")


def test_batch_transforms_error_is_named():
    with pytest.raises(LookupError, match="batch_transform: cause"):
        list(loader_with(batch_transform=raising(LookupError("cause"))))


@pytest.mark.parametrize(
    "options", [{"transforms": {0: raising(StopIteration)}}, {"batch_transform": raising(StopIteration)}]
)
def test_stop_iteration_in_a_callable_does_not_end_the_epoch_quietly(options):
    with pytest.raises(RuntimeError, match="StopIteration"):
        list(loader_with(**options))


@pytest.mark.parametrize(
    ("step", "error"),
    [
        (lambda x: None, TypeError),
        (lambda x: (x, x), TypeError),
        (lambda x: x[:1], bt.ShapeError),
        (T.CenterCrop(2), bt.ShapeError),
        ([lambda x: x.astype(str), T.Clip(0, 1)], TypeError),
    ],
)
def test_an_unsuitable_step_names_its_field(step, error):
    with pytest.raises(error, match='field "label"'):
        list(loader_with(transforms={"label": step}))


@pytest.mark.parametrize(
    ("options", "error", "words"),
    [
        ({"batch_size": 0}, ValueError, "batch_size"),
        ({"batch_size": 2.5}, ValueError, "batch_size"),
        ({"drop_last": "no"}, ValueError, "drop_last"),
        ({"num_threads": -1}, ValueError, "num_threads"),
        ({"num_threads": 10**6}, ValueError, "num_threads"),
        ({"num_threads": 1.5}, ValueError, "num_threads"),
        ({"generator": 3}, TypeError, "generator"),
        ({"seed": 2**64}, ValueError, "seed"),
        ({"framework": "keras"}, ValueError, "keras"),
        ({"transforms": {"lable": T.OneHot(3)}}, KeyError, '"lable".*"label"'),
        ({"transforms": {2: T.OneHot(3)}}, IndexError, "field 2"),
        ({"transforms": {0: abs, "x": abs}}, ValueError, '"x" is given twice'),
        ({"transforms": {"x": "abs"}}, TypeError, "'x'"),
        ({"transforms": [abs]}, TypeError, "map fields"),
        ({"batch_transform": 3}, TypeError, "batch_transform"),
        ({"shard": (2, 2)}, ValueError, "shard"),
        ({"shard": 1}, ValueError, "shard"),
        ({"uneven": "wrap"}, ValueError, "uneven"),
    ],
)
def test_bad_arguments_are_refused_at_once(options, error, words):
    with pytest.raises(error, match=words):
        loader_with(**options)


def test_what_is_no_dataset_is_refused():
    with pytest.raises(TypeError, match="int"):
        bt.DataLoader(3)
    with pytest.raises(bt.ShapeError, match='"y"'):
        bt.DataLoader({"x": np.ones(2), "y": np.ones(3)})
    with pytest.raises(bt.DTypeError, match=r"field 'y'.*make it an array"):
        bt.DataLoader({"x": np.ones(2), "y": [0, 1]})
    with pytest.raises(bt.ShapeError, match="no rows"):
        bt.DataLoader(bt.TensorDict({"x": np.ones(2)}))


def test_reentering_an_iterator_is_an_error():
    batches = iter(loader_with(transforms={0: lambda x: next(batches)}))
    with pytest.raises(ValueError, match="already making a batch"):
        next(batches)


def test_a_batch_too_large_for_memory_is_an_error():
    with pytest.raises(MemoryError):
        list(loader_with(transforms={"label": T.OneHot(2**50)}))


def test_attributes_change_as_torchs_do():
    loader = batchtree.torch.DataLoader(bt.TensorDataset(np.arange(8)), 2)
    with pytest.raises(ValueError, match="batch_sampler"):
        loader.batch_sampler = [[0]]
    loader.batch_sampler.batch_size = 5
    assert [len(rows) for (rows,) in loader] == [5, 3]
    loader.collate_fn = len
    assert list(loader) == [5, 3]


def test_values_that_a_batch_cannot_hold_are_refused():
    tree = bt.TensorDict({"big": np.array([2**40])}, [1])
    with pytest.raises(TypeError, match="jax_enable_x64"):
        next(iter(bt.DataLoader(tree, framework="jax")))["big"]
    with pytest.raises(TypeError, match=r'field "big".*list'):
        list(bt.DataLoader(tree, transforms={"big": list}))


@pytest.mark.parametrize("op", [T.Normalize([0.5] * 3, [0.5] * 3), T.RandomCrop(28, padding=4)])
def test_an_op_that_fails_on_channels_last_names_the_remedy(op):
    with pytest.raises(bt.ShapeError, match="ToFormat"):
        next(iter(bt.DataLoader({"image": np.zeros((4, 32, 32, 3), "f4")}, 2, transforms={"image": op})))


def test_a_dict_without_a_batch_shape_and_rows_given_as_lengths_name_the_remedy():
    with pytest.raises(bt.ShapeError, match="give it a batch_size"):
        next(iter(bt.DataLoader(bt.TensorDict({"x": np.zeros(10)}), 4)))
    with pytest.raises(bt.ArgumentError, match=r"give len\(row\)"):
        bt.samplers.ByLength([[1, 2], [3]], batch_size=2)
