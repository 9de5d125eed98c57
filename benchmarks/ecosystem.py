"""The parts of tensordict.nn and TorchRL, given our dict or tensordict's in one run."""

from __future__ import annotations

import logging
from typing import Any

import tensordict
import torch
from tensordict.nn import TensorDictModule
from torch import nn
from torchrl import data, envs, modules, objectives

import batchtree.torch as bt
from dicts import Run, report

ROWS, WIDTH = 256, 8


def transitions(cls: Any, *shape: int) -> Any:
    done = torch.zeros(*shape, 1, dtype=torch.bool)
    following = {"observation": torch.randn(*shape, WIDTH), "reward": torch.randn(*shape, 1)}
    return cls(
        observation=torch.randn(*shape, WIDTH),
        action=torch.rand(*shape, 2),
        action_log_prob=-torch.rand(shape),
        next={**following, "done": done, "terminated": done.clone()},
        batch_size=shape,
    )


def operations(cls: Any) -> dict[str, Run]:
    torch.manual_seed(0)
    network = nn.Sequential(nn.Linear(WIDTH, 4), modules.NormalParamExtractor())
    actor = modules.ProbabilisticActor(
        TensorDictModule(network, ["observation"], ["loc", "scale"]),
        ["loc", "scale"],
        spec=data.Bounded(-1, 1, (2,)),
        distribution_class=modules.TanhNormal,
        return_log_prob=True,
    )
    value = modules.ValueOperator(nn.Linear(WIDTH, 1))
    critic = modules.ValueOperator(modules.MLP(WIDTH + 2, 1, num_cells=[32]), ["observation", "action"])
    gae = objectives.value.GAE(gamma=0.99, lmbda=0.95, value_network=value)
    ppo, sac = objectives.ClipPPOLoss(actor, value), objectives.SACLoss(actor, critic)
    objectives.SoftUpdate(sac, tau=0.01)
    batch, rollout = transitions(cls, ROWS), transitions(cls, 8, ROWS // 8)
    scored, step = gae(rollout.clone()).detach().reshape(-1), batch[0].clone()
    buffer = data.TensorDictReplayBuffer(storage=data.LazyTensorStorage(16 * ROWS), batch_size=ROWS)
    buffer.extend(transitions(cls, 16 * ROWS))
    env = envs.GymEnv("Pendulum-v1")
    state = cls(env.rand_action(env.reset()))
    weights = cls({f"w{n}": torch.ones(2, WIDTH, WIDTH) for n in range(6)}, [2])
    mapped = torch.vmap(lambda each: each.set("y", each["w0"] @ each["w1"]))
    return {
        "module": lambda: value(batch.copy()),
        "vmap": lambda: mapped(weights),
        "step_mdp": lambda: envs.step_mdp(step),
        "env.step": lambda: env.step(state.copy()),
        "GAE": lambda: gae(rollout.copy()),
        "PPO loss": lambda: ppo(scored),
        "SAC loss": lambda: sac(batch.copy()),
        "buffer add": lambda: buffer.add(step),
        "buffer sample": lambda: list(buffer.sample().values(True, True)),
    }


def main() -> None:
    torch.set_num_threads(1)
    logging.getLogger("torchrl").setLevel(logging.WARNING)
    report("TorchRL", {"ours": (operations(bt.TensorDict), operations(tensordict.TensorDict))})


if __name__ == "__main__":
    main()
