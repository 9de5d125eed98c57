"""`from_module` and `to_module`, against tensordict's."""

import copy
import gc
import pickle
import weakref

import numpy as np
import pytest
import tensordict
import torch
from torch import nn

import batchtree as bt
import batchtree.torch as btt

both = pytest.mark.parametrize("kind", [tensordict.TensorDict, btt.TensorDict], ids=["theirs", "ours"])


def network():
    torch.manual_seed(0)
    shared = nn.Linear(2, 2)
    model = nn.Sequential(nn.Linear(3, 2, bias=False), nn.BatchNorm1d(2), nn.ReLU(), shared, shared)
    model[0].weight.requires_grad_(False)
    return model


def tensors(model):
    return model.state_dict(keep_vars=True)


def assert_holds(model, wanted):
    assert all(tensors(model)[name] is tensor for name, tensor in wanted.items())


@pytest.mark.parametrize("options", [{}, {"filter_empty": False}, {"lock": True}], ids=str)
@pytest.mark.parametrize("kind", [bt.TensorDict, btt.TensorDict])
def test_from_module_holds_the_modules_own_tensors(kind, options):
    model = network()
    ours, theirs = kind.from_module(model, **options), tensordict.TensorDict.from_module(model, **options)
    assert (type(ours), ours.batch_size, ours.is_locked) == (kind, (), theirs.is_locked)
    assert set(ours.keys(True)) == set(theirs.keys(True))
    assert all(ours[key] is tensor for key, tensor in theirs.items(True, True))


@both
def test_to_module_keeps_what_is_a_parameter_and_returns_what_was_there(kind):
    model = network()
    before = tensors(model)
    swap = kind.from_module(model).apply(torch.ones_like).to_module(model)
    for name, tensor in tensors(model).items():
        assert (type(tensor), tensor.requires_grad) == (type(before[name]), before[name].requires_grad)
        assert (tensor == 1).all()
    assert swap.to_module(model, return_swap=False) is None
    assert_holds(model, before)


@both
@pytest.mark.parametrize("inplace", [False, True])
def test_a_block_restores_the_module_even_after_an_error(kind, inplace):
    model = network().eval()
    before, output = tensors(model), model(torch.ones(1, 3))
    zeros = kind.from_module(model).apply(torch.zeros_like)
    with zeros.to_module(model, inplace=inplace):
        assert not model(torch.ones(1, 3)).any()
    with pytest.raises(ZeroDivisionError), zeros.clone().to_module(model, inplace=inplace):
        _ = 1 / 0
    assert_holds(model, before)
    assert torch.equal(model(torch.ones(1, 3)), output)


@both
@pytest.mark.parametrize("inplace", [False, True])
def test_what_a_block_changes_reaches_the_dict(kind, inplace):
    norm = nn.BatchNorm1d(1)
    state = kind.from_module(copy.deepcopy(norm), lock=True)
    with state.to_module(norm, inplace=inplace):
        norm(torch.full((2, 1), 10.0))
        if not inplace:
            norm.running_var = torch.tensor([7.0])
    assert state["running_mean"].item() == 1
    assert state["running_var"].item() == pytest.approx(0.9 if inplace else 7)
    assert (norm.running_mean.item(), norm.running_var.item()) == (0, 1)


@both
def test_gradients_reach_what_the_values_were_made_from(kind):
    layer = nn.Linear(2, 1)
    weights = kind.from_module(layer)
    with (weights * 3).to_module(layer):
        layer(torch.ones(2)).backward()
    assert layer.weight.grad.tolist() == [[3, 3]]


@both
def test_an_ensemble_runs_under_vmap(kind):
    layers = [nn.Linear(2, 1) for _ in range(3)]

    def run(weights):
        with weights.to_module(layers[0]):
            return layers[0](torch.ones(2))

    got = torch.vmap(run)(torch.stack([kind.from_module(layer).data for layer in layers]))
    torch.testing.assert_close(got, torch.stack([layer(torch.ones(2)) for layer in layers]))


@both
def test_a_block_over_the_results_lock_leaves_the_module_alone(kind):
    layer = nn.Linear(1, 1)
    with kind.from_module(layer).apply(torch.zeros_like).to_module(layer) as swap:
        with swap.lock_():
            pass
        assert layer.weight.item() == 0
    assert layer.weight is swap["weight"]


def test_the_result_is_a_plain_dict_that_keeps_no_module_alive():
    layer = nn.Linear(1, 1)
    swap = btt.TensorDict.from_module(layer).apply(torch.zeros_like).to_module(layer)
    for other in (copy.deepcopy(swap), pickle.loads(pickle.dumps(swap))):
        with other:
            assert (other == swap).all()
    assert layer.weight.item() == 0
    watched = weakref.ref(layer)
    del layer
    gc.collect()
    assert watched() is None


@pytest.mark.parametrize(
    ("entries", "error", "message"),
    [
        ({"gain": torch.ones(1)}, KeyError, "no tensor 'gain'"),
        ({"head": {"bias": torch.ones(1)}}, KeyError, "no submodule 'head'"),
        ({"bias": np.ones(1)}, TypeError, "'bias' is not a torch tensor"),
        ({"bias": torch.ones(2)}, bt.ShapeError, "'bias' has shape"),
    ],
)
def test_a_call_that_fails_changes_nothing(entries, error, message):
    layer = nn.Linear(1, 1)
    with pytest.raises(error, match=message):
        bt.TensorDict({"weight": torch.full((1, 1), 9.0), **entries}).to_module(layer, inplace=True)
    assert layer.weight.item() != 9


@both
def test_a_step_of_descent_through_data_and_grad(kind):
    model = nn.Linear(2, 1)
    weights, before = kind.from_module(model), model.weight.detach().clone()
    weights.grad = torch.ones_like(weights.data)
    gradient = model.weight.grad
    weights.grad *= 2
    weights.data -= weights.grad
    assert model.weight.grad is gradient
    assert torch.equal(model.weight, before - 2)
    weights.data = weights.data.select("weight").double() * 0
    assert model.weight.dtype == torch.float64
    assert weights["weight"] is model.weight
    assert (weights.data + 1)["weight"].tolist() == [[1, 1]]


@pytest.mark.parametrize("attribute", ["data", "grad"])
@pytest.mark.parametrize(
    "last", [{"b": torch.ones(2, dtype=torch.int64)}, {"absent": torch.ones(2)}, {"b": np.ones(2)}]
)
def test_a_refused_assignment_to_data_or_grad_changes_nothing(attribute, last):
    td = bt.TensorDict(a=torch.zeros(2), b=torch.zeros(2), batch_size=[2]).requires_grad_()
    with pytest.raises(bt.Error, match=next(iter(last))):
        setattr(td, attribute, bt.TensorDict({"a": torch.ones(2), **last}, [2]))
    assert td.grad is None
    assert not td.any()
