"""The garbage collector sees through dicts."""

import dataclasses
import gc
import weakref

import pytest
import torch

import batchtree.torch as btt


class Agent:
    def act(self):
        return self.state


class Step(btt.TensorClass):
    x: torch.Tensor
    callback: object


@dataclasses.dataclass
class Rays(btt.TensorDataclass):
    x: torch.Tensor
    callback: object


def tensor_of(callback):
    tensor = torch.ones(2)
    tensor.callback = callback
    return tensor


def examined(td):
    td.clone()
    return td


def flat(callback):
    return btt.TensorDict({"x": torch.ones(2), "callback": callback}, [2])


HOLDERS = {
    "dict": flat,
    "nested dict": lambda callback: btt.TensorDict({"a": {"b": flat(callback)}}, [2]),
    "slice": lambda callback: flat(callback)[:1],
    "dict and its slice": lambda callback: [td := flat(callback), td[:1]],
    "selection": lambda callback: flat(callback).select("callback"),
    "stack": lambda callback: torch.stack([flat(callback), flat(print)]),
    "tensorclass": lambda callback: Step(torch.ones(2), callback, batch_size=[2]),
    "dataclass in a dict": lambda callback: btt.TensorDict(rays=Rays(torch.ones(2, 3), callback)),
    "value": btt.NonTensorData,
    "values": lambda callback: btt.NonTensorStack(callback, None),
    "tensor": lambda callback: btt.TensorDict(x=tensor_of(callback)),
    "examined tensor": lambda callback: examined(btt.TensorDict(x=tensor_of(callback))),
}


@pytest.fixture(autouse=True)
def _few_objects():
    # A full collection would otherwise go over all of torch each time.
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("holder", HOLDERS)
def test_a_cycle_is_collected_only_once_it_is_out_of_reach(holder):
    agent = Agent()
    kept = agent.state = HOLDERS[holder](agent.act)
    alive = weakref.ref(agent)
    del agent
    gc.collect()
    assert alive().state is kept
    del kept
    gc.collect()
    assert alive() is None


@pytest.mark.parametrize(
    "share",
    [
        lambda td: td["inner"],
        lambda td: td.copy()["inner"],
        lambda td: td.select("inner")["inner"],
        lambda td: td[:1]["inner"],
    ],
)
@pytest.mark.parametrize("is_stack", [False, True])
def test_what_another_dict_shares_stays_whole(share, is_stack):
    agent = Agent()
    value = btt.NonTensorStack(agent.act, agent.act) if is_stack else agent.act
    agent.state = btt.TensorDict({"inner": flat(value)}, [2])
    shared = share(agent.state)
    del agent, value
    gc.collect()
    assert shared[0]["callback"]().keys() == ["inner"]


def test_a_dict_that_is_its_own_value_is_collected():
    td = btt.TensorDict()
    td["self"] = btt.NonTensorData(td)
    alive = weakref.ref(td)
    del td
    gc.collect()
    assert alive() is None
