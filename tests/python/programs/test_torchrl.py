"""TorchRL's parts give the same results with our dict as with tensordict's."""

import subprocess
import sys

import pytest
import tensordict
import torch
from tensordict.nn import TensorDictModule, TensorDictSequential
from torch import nn
from torchrl import collectors, data, envs, modules, objectives

import batchtree.torch as btt
from support.ecosystem import assert_same


@pytest.mark.parametrize("order", ["batchtree.torch, tensordict", "tensordict, batchtree.torch"])
def test_either_may_be_imported_first(order):
    first, second = order.split(", ")
    script = f"""
import sys, {first}
assert "{second}" not in sys.modules
if "{first}" == "batchtree.torch":
    assert not hasattr(batchtree.torch.TensorDict, "_set_str")
    class Early(batchtree.torch.TensorClass):
        x: object
import {second}, torch
td = batchtree.torch.TensorDict(x=torch.ones(2), batch_size=[2])
tensordict.nn.TensorDictModule(torch.neg, ["x"], ["y"])(td)
assert torch.vmap(lambda row: row["y"])(td).tolist() == [-1, -1]
assert "Early" not in dir() or tensordict.is_tensorclass(Early)
"""
    subprocess.run([sys.executable, "-c", script], check=True)


def transitions(lib, *shape):
    def flags():
        return torch.rand(*shape, 1) < 0.2

    done = flags()
    return lib.TensorDict(
        observation=torch.randn(*shape, 3),
        action=torch.rand(*shape, 2),
        next={
            "observation": torch.randn(*shape, 3),
            "reward": torch.randn(*shape, 1),
            "done": done,
            "terminated": done & flags(),
        },
        batch_size=shape,
    )


def linear(inputs, outputs, key):
    return TensorDictModule(nn.Linear(inputs, outputs), ["observation"], [key])


def actor():
    network = nn.Sequential(nn.Linear(3, 4), modules.NormalParamExtractor())
    return modules.ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=data.Bounded(-1, 1, (2,)),
        distribution_class=modules.TanhNormal,
        return_log_prob=True,
    )


def critic():
    return modules.ValueOperator(modules.MLP(5, 1, num_cells=[4]), ["observation", "action"])


LOSSES = {
    "DQN": lambda: objectives.DQNLoss(
        modules.QValueActor(nn.Linear(3, 2), spec=data.OneHot(2)), action_space="one-hot", double_dqn=True
    ),
    "SAC": lambda: objectives.SACLoss(actor(), critic()),
    "PPO": lambda: objectives.ClipPPOLoss(actor(), linear(3, 1, "state_value")),
    "A2C": lambda: objectives.A2CLoss(actor(), linear(3, 1, "state_value")),
    "DDPG": lambda: objectives.DDPGLoss(linear(3, 2, "action"), critic()),
    "TD3": lambda: objectives.TD3Loss(linear(3, 2, "action"), critic(), bounds=(-1, 1)),
    "IQL": lambda: objectives.IQLLoss(actor(), critic(), linear(3, 1, "state_value")),
    "CQL": lambda: objectives.CQLLoss(actor(), critic()),
    "REDQ": lambda: objectives.REDQLoss(actor(), critic(), num_qvalue_nets=3),
}


@pytest.mark.filterwarnings("ignore:.*target network updater")
@pytest.mark.parametrize("name", LOSSES)
def test_a_loss_gives_the_same_gradients_and_priorities(name):
    def case(lib):
        batch, loss = transitions(lib, 6).set("action_log_prob", -torch.rand(6)), LOSSES[name]()
        result = loss(batch)
        sum(value for key, value in result.items() if key.startswith("loss")).backward()
        return result, batch, [each.grad for each in loss.parameters()]

    assert_same(case)


@pytest.mark.parametrize("options", [{}, {"shifted": True}, {"vectorized": False}], ids=str)
def test_gae_finds_time_by_its_name(options):
    def case(lib):
        rollout = transitions(lib, 5, 2).refine_names("time", None)
        gae = objectives.value.GAE(gamma=0.9, lmbda=0.8, value_network=linear(3, 1, "state_value"), **options)
        assert gae(rollout) is rollout
        return rollout

    assert_same(case)


@pytest.mark.parametrize("keep_other", [False, True])
@pytest.mark.parametrize("inner", [None, tensordict, btt])
def test_step_mdp_carries_nested_actions_and_text(keep_other, inner):
    def case(lib):
        td = transitions(lib, 2).update({"agents": {"action": torch.ones(2), "id": torch.arange(2)}})
        td["task"] = "reach"
        out = inner and (inner if lib is btt else lib).TensorDict(batch_size=[2])
        return envs.step_mdp(
            td, out, keep_other=keep_other, exclude_action=False, action_keys=[("agents", "action")]
        )

    assert_same(case)


def test_step_mdp_fills_what_it_has_already_stored_in_our_dict():
    def case(lib):
        td = tensordict.TensorDict({("agents", "action"): torch.ones(2)}, [2])
        td["next"] = lib.TensorDict(observation=torch.zeros(2), batch_size=[2])
        return envs.step_mdp(td, keep_other=False, exclude_action=False, action_keys=[("agents", "action")])

    assert_same(case)


class Walk(envs.EnvBase):
    """Three walkers, whose episodes end at different times."""

    def __init__(self, lib):
        super().__init__(batch_size=[3])
        self.make = lib.TensorDict
        self.observation_spec = data.Composite(
            observation=data.Unbounded((3, 3)),
            params=data.Composite(speed=data.Unbounded((3, 1)), shape=[3]),
            shape=[3],
        )
        self.state_spec = self.observation_spec.clone()
        self.action_spec = data.Bounded(-1, 1, (3, 2))
        self.reward_spec = data.Unbounded((3, 1))

    def _reset(self, td):
        return self.make(observation=torch.rand(3, 3), params={"speed": torch.rand(3, 1)}, batch_size=[3])

    def _step(self, td):
        position = td["observation"] + td["params", "speed"]
        reward = td["action"].sum(-1, keepdim=True)
        entries = {
            "observation": position,
            "params": td["params"],
            "reward": reward,
            "done": position[:, :1] > 2,
        }
        return self.make(entries, [3])

    def _set_seed(self, seed):
        torch.manual_seed(seed)


def walk(lib):
    transforms = envs.Compose(
        envs.StepCounter(5),
        envs.RewardSum(),
        envs.InitTracker(),
        envs.ObservationNorm(0.5, 2.0, ["observation"], ["scaled"]),
        envs.CatFrames(2, -1, ["observation"], ["frames"]),
    )
    return envs.TransformedEnv(Walk(lib), transforms)


def test_an_environment_that_gives_our_dicts_meets_its_specs():
    envs.check_env_specs(walk(btt))


@pytest.mark.parametrize("stops", [False, True])
@pytest.mark.parametrize("contiguous", [False, True])
def test_a_rollout_is_the_same(stops, contiguous):
    assert_same(
        lambda lib: walk(lib).rollout(8, actor(), break_when_any_done=stops, return_contiguous=contiguous)
    )


def test_a_batch_of_environments_is_the_same():
    assert_same(lambda lib: envs.SerialEnv(2, lambda: walk(lib)).rollout(7, break_when_any_done=False))


def test_gymnasiums_environment_steps_our_dict():
    def case(lib):
        env = envs.GymEnv("CartPole-v1")
        env.set_seed(0)
        td = lib.TensorDict(env.reset())
        assert env.rand_step(td) is td
        return td, env.rollout(30, tensordict=envs.step_mdp(td), auto_reset=False, break_when_any_done=False)

    assert_same(case)


@pytest.mark.parametrize(
    "options", [{}, {"use_buffers": False}, {"split_trajs": True}, {"device": "cpu"}], ids=str
)
def test_a_collector_gives_the_same_batches(options):
    def case(lib):
        policy = TensorDictSequential(actor(), modules.AdditiveGaussianModule(data.Bounded(-1, 1, (2,))))
        collector = collectors.Collector(walk(lib), policy, frames_per_batch=12, total_frames=36, **options)
        batches = []
        for batch in collector:
            batches.append(batch.clone())
            collector.update_policy_weights_(lib.TensorDict.from_module(policy).data.apply(torch.zeros_like))
        return batches

    assert_same(case)


def test_a_recurrent_policy_keeps_its_state():
    def case(lib):
        lstm = modules.LSTMModule(3, 2, in_key="observation", out_key="action")
        rollout = walk(lib).append_transform(lstm.make_tensordict_primer()).rollout(4, lstm)
        with modules.set_recurrent_mode(True):
            return rollout, lstm(lib.TensorDict(rollout.clone(), rollout.batch_size))

    assert_same(case)


STORAGES = [data.LazyTensorStorage, data.LazyMemmapStorage, data.ListStorage]


@pytest.mark.parametrize("storage", STORAGES)
@pytest.mark.parametrize("kind", [data.ReplayBuffer, data.TensorDictReplayBuffer])
def test_a_buffer_takes_either_kind_after_ours(kind, storage):
    def case(lib):
        buffer = kind(storage=storage(8), batch_size=4)
        buffer.extend(transitions(lib, 5).set("task", "reach"))
        buffer.add(transitions(lib, 1).set("task", "push")[0])
        buffer.extend(transitions(tensordict, 4).set("task", "lift"))
        return buffer.sample(), buffer[:3], buffer[5]

    assert_same(case)


@pytest.mark.parametrize("storage", STORAGES[:2])
def test_a_buffer_of_our_dicts_is_saved_and_restored(storage, tmp_path):
    def case(lib):
        full, *others = (data.TensorDictReplayBuffer(storage=storage(8), batch_size=4) for _ in range(3))
        full.extend(transitions(lib, 6))
        full.dumps(tmp_path / lib.__name__)
        others[0].loads(tmp_path / lib.__name__)
        others[1].load_state_dict(full.state_dict())
        return [each[:] for each in others]

    assert_same(case)


def test_a_buffer_samples_slices_of_our_episodes():
    def case(lib):
        sampler = data.SliceSampler(slice_len=2, end_key=("next", "done"), strict_length=False)
        buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(40, ndim=2), sampler=sampler)
        buffer.extend(transitions(lib, 2, 12))
        return buffer.sample(8)

    assert_same(case)


@pytest.mark.parametrize("storage", STORAGES)
def test_a_buffer_gives_our_tensorclass_back(storage):
    def case(lib):
        class Step(lib.TensorClass):
            image: torch.Tensor
            label: torch.Tensor

        buffer = data.ReplayBuffer(storage=storage(8), batch_size=4)
        steps = Step(torch.rand(6, 2), torch.arange(6), batch_size=[6])
        buffer.add(steps[0])
        buffer.extend(list(steps) if storage is data.ListStorage else steps)
        sample = buffer.sample()
        return type(sample) is Step, sample.get("image"), sample.get("label")

    assert_same(case)


class Chatting(envs.EnvBase):
    def __init__(self, lib):
        super().__init__(batch_size=[2])
        self.make = lambda texts, **rest: lib.TensorDict(
            text=lib.NonTensorStack(*texts), **rest, batch_size=[2]
        )
        self.observation_spec = data.Composite(text=data.NonTensor(shape=(2,)), shape=(2,))
        self.state_spec = self.observation_spec.clone()
        self.action_spec, self.reward_spec = data.Bounded(0, 1, (2, 1)), data.Unbounded((2, 1))

    def _reset(self, td):
        return self.make("ab")

    def _step(self, td):
        texts = [text + "!" for text in td["text"]]
        return self.make(texts, reward=td["action"], done=torch.tensor([[True], [False]]))

    def _set_seed(self, seed):
        pass


def test_a_collector_keeps_the_texts_of_each_row():
    assert_same(
        lambda lib: [
            each.clone() for each in collectors.Collector(Chatting(lib), frames_per_batch=4, total_frames=8)
        ]
    )


def test_trajectories_split_into_nested_tensors():
    def case(lib):
        split = collectors.utils.split_trajectories(transitions(lib, 2, 6), as_nested=True)
        return split["action"].unbind()

    assert_same(case)
