"""Learns by TorchRL's PPO to steer points to the origin, in an environment of its own. Written with:

from tensordict import TensorDict
"""

from typing import Any

import torch
from tensordict.nn import NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.collectors import Collector
from torchrl.data import Bounded, Composite, LazyTensorStorage, ReplayBuffer, Unbounded
from torchrl.data.replay_buffers import SamplerWithoutReplacement
from torchrl.envs import EnvBase, StepCounter
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import ClipPPOLoss
from torchrl.objectives.value import GAE

from batchtree.torch import TensorDict

ENVS, STEPS, EPOCHS, MINIBATCHES = 64, 10, 3, 2


class Points(EnvBase):  # type: ignore[misc]
    def __init__(self) -> None:
        super().__init__(batch_size=[ENVS])
        self.observation_spec = Composite(observation=Unbounded((ENVS, 2)), shape=[ENVS])
        self.action_spec = Bounded(-1, 1, (ENVS, 2))
        self.reward_spec = Unbounded((ENVS, 1))

    def _reset(self, td: Any) -> TensorDict:
        return TensorDict(observation=torch.randn(ENVS, 2), batch_size=[ENVS])

    def _step(self, td: Any) -> TensorDict:
        position = td["observation"] + 0.3 * td["action"]
        return TensorDict(
            observation=position,
            reward=-position.norm(dim=-1, keepdim=True),
            done=torch.zeros(ENVS, 1, dtype=torch.bool),
            batch_size=[ENVS],
        )

    def _set_seed(self, seed: int) -> None:
        torch.manual_seed(seed)


def main(rounds: int = 8) -> dict[str, Any]:
    env = Points().append_transform(StepCounter(STEPS))
    env.set_seed(0)
    network = nn.Sequential(MLP(2, 4, num_cells=[32]), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(network, in_keys=["observation"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        distribution_class=TanhNormal,
        return_log_prob=True,
    )
    critic = ValueOperator(MLP(2, 1, num_cells=[32]), in_keys=["observation"])
    advantage = GAE(gamma=0.9, lmbda=0.8, value_network=critic)
    objective = ClipPPOLoss(actor, critic, entropy_bonus=False, normalize_advantage=True)
    optimizer = torch.optim.Adam(objective.parameters(), 1e-2)
    frames = ENVS * STEPS
    collector = Collector(env, actor, frames_per_batch=frames, total_frames=rounds * frames)
    buffer = ReplayBuffer(
        storage=LazyTensorStorage(frames),
        sampler=SamplerWithoutReplacement(),
        batch_size=frames // MINIBATCHES,
    )

    losses, rewards = TensorDict(batch_size=[rounds, EPOCHS, MINIBATCHES]), []
    for i, collected in enumerate(collector):
        rollout = TensorDict(collected, collected.batch_size, names=collected.names)
        rewards.append(rollout["next", "reward"].mean().item())
        with torch.no_grad():
            advantage(rollout)
        buffer.extend(rollout.reshape(-1))
        for j in range(EPOCHS):
            for k, batch in enumerate(buffer):
                loss = objective(batch).select("loss_objective", "loss_critic")
                optimizer.zero_grad()
                loss.sum(reduce=True).backward()
                optimizer.step()
                losses[i, j, k] = loss.detach()
    collector.shutdown()
    return {
        "rewards": rewards,
        "losses": losses.to_dict(),
        "gradients": {name: each.grad for name, each in objective.named_parameters()},
        "batch": batch,
    }


if __name__ == "__main__":
    print("The mean reward of each round:", *(f"{each:.2f}" for each in main()["rewards"]))
