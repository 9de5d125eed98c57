"""The replay buffer that the fixtures hold."""

import numpy as np
import torch

import batchtree as bt


def moment(number):
    steps = np.arange(2) + 2 * number
    return {
        "obs": torch.from_numpy(steps[:, None] * [1, -1]).to(torch.bfloat16),
        "reward": steps / 4,
        "next": {"cut": steps % 7 == 0},
        "done": steps % 9 == 4,
    }


def stored_buffer(**options):
    buffer = bt.ReplayBuffer(21, envs=2, ends=["done", ("next", "cut")], alpha=1, seed=2**64 - 3, **options)
    for number in range(14):
        buffer.add(moment(number))
    buffer.update_priority(np.arange(28), np.arange(28) % 5)
    buffer.sample(1)
    return buffer


def future_of(buffer):
    """What it goes on to give, as lists."""
    samples = []
    for number, options in enumerate(
        [{}, {"length": 2}, {"offsets": {"obs": [-2, 1]}, "n_step": bt.NStep(3, 0.5, last="next")}]
    ):
        batch, info = buffer.sample(6, return_info=True, **options)
        samples.append({key: each.tolist() for key, each in (*batch.flatten_keys().items(), *info.items())})
        buffer.add(moment(14 + number))
    return samples
