"""Trains TorchRL's SAC on Gymnasium's pendulum. Written for tensordict, with:

from tensordict import TensorDict
"""

from typing import Any

import torch
from tensordict.nn import InteractionType, NormalParamExtractor, TensorDictModule
from torch import nn
from torchrl.data import LazyTensorStorage, TensorDictReplayBuffer
from torchrl.envs import GymEnv, step_mdp
from torchrl.modules import MLP, ProbabilisticActor, TanhNormal, ValueOperator
from torchrl.objectives import SACLoss, SoftUpdate

from batchtree.torch import TensorDict

WARM_UP, BATCH_SIZE = 32, 128


def main(steps: int = 6000) -> dict[str, Any]:
    torch.manual_seed(0)
    env = GymEnv("Pendulum-v1")
    env.set_seed(0)
    network = nn.Sequential(MLP(3, 2, num_cells=[64, 64], activation_class=nn.ReLU), NormalParamExtractor())
    actor = ProbabilisticActor(
        TensorDictModule(network, in_keys=["observation"], out_keys=["loc", "scale"]),
        in_keys=["loc", "scale"],
        spec=env.action_spec,
        distribution_class=TanhNormal,
        distribution_kwargs={"low": -2.0, "high": 2.0},
        default_interaction_type=InteractionType.RANDOM,
    )
    critic = ValueOperator(
        MLP(4, 1, num_cells=[64, 64], activation_class=nn.ReLU), in_keys=["observation", "action"]
    )
    objective = SACLoss(actor, critic, num_qvalue_nets=2)
    targets = SoftUpdate(objective, tau=0.01)
    optimizer = torch.optim.Adam(objective.parameters(), 2e-3)
    buffer = TensorDictReplayBuffer(storage=LazyTensorStorage(steps), batch_size=BATCH_SIZE)

    losses, rewards = TensorDict(batch_size=[steps - WARM_UP]), []
    td = TensorDict(env.reset())
    for step in range(steps):
        with torch.no_grad():
            td = env.step(actor(td))
        buffer.add(td)
        rewards.append(td["next", "reward"].item())
        td = TensorDict(env.reset()) if td["next", "done"] else step_mdp(td)
        if step < WARM_UP:
            continue
        batch = buffer.sample()
        loss = objective(batch).select("loss_actor", "loss_qvalue", "loss_alpha")
        optimizer.zero_grad()
        loss.sum(reduce=True).backward()
        optimizer.step()
        targets.step()
        losses[step - WARM_UP] = loss.detach()
    return {
        "rewards": rewards,
        "losses": losses.to_dict(),
        "gradients": {name: each.grad for name, each in objective.named_parameters()},
        "batch": batch,
    }


if __name__ == "__main__":
    returns = torch.tensor(main()["rewards"]).view(-1, 200).sum(1)
    print("The return of each episode:", *(f"{each:.0f}" for each in returns))
