"""Double DQN with priorities and 3-step returns learns Gymnasium's CartPole, and resumes exactly."""

from __future__ import annotations

import copy
import pickle
import tempfile
from pathlib import Path
from typing import Any

import gymnasium
import numpy as np
import torch
from torch import nn

from batchtree.torch import NStep, ReplayBuffer

ENVS, ROUNDS, WARM_UP, BATCH_SIZE = 8, 3000, 100, 128
RETURNS = NStep(3, gamma=0.99, last=["next_obs", "terminated"])


class Agent:
    """All that a run holds beside its buffer."""

    def __init__(self, seed: int) -> None:
        torch.manual_seed(seed)
        self.net = nn.Sequential(nn.Linear(4, 64), nn.ReLU(), nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 2))
        self.target = copy.deepcopy(self.net)
        self.optimizer = torch.optim.Adam(self.net.parameters(), fused=True)
        self.random = np.random.default_rng(seed)
        self.envs = [gymnasium.make("CartPole-v1") for _ in range(ENVS)]
        self.obs = np.stack([env.reset(seed=seed * ENVS + n)[0] for n, env in enumerate(self.envs)])
        self.round = 0

    @torch.no_grad()
    def best_actions(self, obs: Any) -> Any:
        return self.net(torch.as_tensor(obs)).argmax(-1)

    def act(self, buffer: ReplayBuffer) -> None:
        explores = self.random.random(ENVS) < max(0.05, 1 - 4 * self.round / ROUNDS)
        actions = np.where(explores, self.random.integers(2, size=ENVS), self.best_actions(self.obs).numpy())
        results = [env.step(action)[:4] for env, action in zip(self.envs, actions, strict=True)]
        next_obs, reward, terminated, truncated = map(np.array, zip(*results, strict=True))
        buffer.add(
            {
                "obs": self.obs,
                "action": actions,
                "reward": reward.astype(np.float32),
                "next_obs": next_obs,
                "terminated": terminated,
                "truncated": truncated,
            }
        )
        # The buffer has made its copy, so the array is free to hold the next episodes' first observations.
        self.obs = next_obs
        for n in np.flatnonzero(terminated | truncated):
            self.obs[n] = self.envs[n].reset()[0]

    def learn(self, buffer: ReplayBuffer) -> None:
        progress = self.round / ROUNDS
        batch, info = buffer.sample(BATCH_SIZE, n_step=RETURNS, beta=0.4 + 0.6 * progress, return_info=True)
        with torch.no_grad():
            future = self.target(batch["next_obs"]).gather(1, self.best_actions(batch["next_obs"])[:, None])
            # An episode that was only cut short still has a future.
            wanted = batch["reward"] + info["discount"] * future[:, 0] * ~batch["terminated"]
        values = self.net(batch["obs"]).gather(1, batch["action"][:, None])[:, 0]
        loss = (info["weight"] * nn.functional.huber_loss(values, wanted, reduction="none")).mean()
        self.optimizer.param_groups[0]["lr"] = 2e-3 * (1 - progress)
        self.optimizer.zero_grad()
        loss.backward()
        self.optimizer.step()
        buffer.update_priority(info["index"], (values - wanted).abs() + 0.01)
        if self.round % 50 == 0:
            self.target.load_state_dict(self.net.state_dict())

    def train(self, buffer: ReplayBuffer, until: int) -> None:
        while self.round < until:
            self.act(buffer)
            if self.round >= WARM_UP:
                self.learn(buffer)
            self.round += 1

    def score(self, episodes: int = 10) -> float:
        """The mean length of an episode without exploration. Random actions last about 22 steps."""
        env, steps = gymnasium.make("CartPole-v1"), 0
        for seed in range(episodes):
            obs, is_over = env.reset(seed=1000 + seed)[0], False
            while not is_over:
                obs, _, terminated, truncated, _ = env.step(int(self.best_actions(obs)))
                steps, is_over = steps + 1, terminated or truncated
        return steps / episodes


def main(seed: int = 0) -> None:
    torch.set_num_threads(1)
    agent = Agent(seed)
    buffer = ReplayBuffer(20_000, envs=ENVS, ends=["terminated", "truncated"], alpha=0.6, seed=seed)
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        agent.train(buffer, until=ROUNDS * 9 // 10)
        buffer.save(folder / "buffer.safetensors")
        (folder / "agent.pickle").write_bytes(pickle.dumps(agent))
        agent.train(buffer, until=ROUNDS)

        resumed = pickle.loads((folder / "agent.pickle").read_bytes())
        resumed.train(ReplayBuffer.load(folder / "buffer.safetensors"), until=ROUNDS)
    print("same weights:", all(map(torch.equal, agent.net.parameters(), resumed.net.parameters())))
    print("mean episode length:", agent.score())


if __name__ == "__main__":
    main()
