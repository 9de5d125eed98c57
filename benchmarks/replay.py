"""The replay buffer beside those of Stable-Baselines3, cpprb and TorchRL, and at twenty times the size."""

from __future__ import annotations

import statistics
import timeit
from collections.abc import Callable, Iterator
from typing import Any

import cpprb
import numpy as np
import tensordict
import torch
from gymnasium.spaces import Box
from stable_baselines3.common import buffers as sb3
from torchrl import data as torchrl

import batchtree.torch as bt
from parts import chosen_parts

STEPS, TIMES_LARGER, EPISODE = 1_000_000, 20, 200
BATCH, SLICES, LENGTH, ALPHA, BETA = 256, 32, 16, 0.6, 0.4
ROUNDS, SECONDS_A_TURN = 15, 0.02
OURS, LARGER = "batchtree", f"batchtree, {TIMES_LARGER} times the steps"

Run = Callable[[], Any]
Rollout = dict[str, Any]
# A line's name, and its contenders.
Lines = Iterator[tuple[str, dict[str, Run]]]


def make_rollout() -> Rollout:
    """Makes steps with the sizes of MuJoCo's HalfCheetah, in episodes of random length."""
    random = np.random.default_rng(0)
    shapes = {"obs": (17,), "action": (6,), "reward": (), "next_obs": (17,)}
    fields: Rollout = {key: random.random((STEPS, *shape), np.float32) for key, shape in shapes.items()}
    return fields | {"done": random.random(STEPS) < 1 / EPISODE}


def as_torch(arrays: Rollout) -> dict[str, torch.Tensor]:
    return {key: torch.from_numpy(array) for key, array in arrays.items()}


def ours(rollout: Rollout, alpha: float | None) -> dict[str, bt.ReplayBuffer]:
    buffers = {}
    for name, copies in ((OURS, 1), (LARGER, TIMES_LARGER)):
        buffers[name] = bt.ReplayBuffer(copies * STEPS, alpha=alpha)
        for _ in range(copies):
            buffers[name].extend(rollout)
    return buffers


def read(batch: Any) -> tuple[torch.Tensor, ...]:
    """Our tensors are made only when they are asked for, so every field is."""
    return batch["obs"], batch["action"], batch["reward"], batch["next_obs"], batch["done"]


def filled_sb3(rollout: Rollout) -> Any:
    spaces = (Box(0, 1, rollout[key].shape[1:]) for key in ("obs", "action"))
    buffer = sb3.ReplayBuffer(STEPS, *spaces, device="cpu", handle_timeout_termination=False)
    # Its own methods can only add one step at a time.
    for key, name in zip(
        rollout, ("observations", "actions", "rewards", "next_observations", "dones"), strict=True
    ):
        getattr(buffer, name)[:, 0] = rollout[key]
    buffer.full = True
    return buffer


def filled_cpprb(rollout: Rollout, kind: Any, **options: Any) -> Any:
    fields = {key: {"shape": array.shape[1:] or 1, "dtype": array.dtype} for key, array in rollout.items()}
    buffer = kind(STEPS, fields, **options)
    buffer.add(**rollout)
    return buffer


def torchrl_storage(rollout: Rollout) -> Any:
    storage = torchrl.LazyTensorStorage(STEPS)
    torchrl.ReplayBuffer(storage=storage).extend(tensordict.TensorDict(as_torch(rollout), [STEPS]))
    return storage


def uniform(rollout: Rollout) -> Lines:
    buffers, of_sb3, of_cpprb = (
        ours(rollout, None),
        filled_sb3(rollout),
        filled_cpprb(rollout, cpprb.ReplayBuffer),
    )
    storage = torchrl_storage(rollout)
    of_torchrl = torchrl.ReplayBuffer(storage=storage)
    sampler = torchrl.SliceSampler(slice_len=LENGTH, end_key="done", truncated_key=None)
    slicing = torchrl.ReplayBuffer(storage=storage, sampler=sampler)

    step = {key: array[0] for key, array in rollout.items()} | {"reward": 1.0, "done": False}
    tensors = {key: torch.as_tensor(value) for key, value in step.items()}
    their_tensors = tensordict.TensorDict(tensors, [])
    for_sb3 = [np.array([step[key]]) for key in ("obs", "next_obs", "action", "reward", "done")]

    def each(work: Callable[[bt.ReplayBuffer], Any]) -> dict[str, Run]:
        def on(buffer: bt.ReplayBuffer) -> Run:
            return lambda: work(buffer)

        return {name: on(buffer) for name, buffer in buffers.items()}

    def live_slices(buffer: bt.ReplayBuffer) -> Any:
        buffer.add(tensors)
        return read(buffer.sample(SLICES, length=LENGTH))

    def their_live_slices() -> Any:
        slicing.add(their_tensors)
        return read(slicing.sample(SLICES * LENGTH))

    peers: dict[str, Run] = {
        "Stable-Baselines3": lambda: of_sb3.sample(BATCH),
        "cpprb": lambda: as_torch(of_cpprb.sample(BATCH)),
        "TorchRL": lambda: read(of_torchrl.sample(BATCH)),
    }
    yield f"a uniform sample of {BATCH}", each(lambda buffer: read(buffer.sample(BATCH))) | peers
    yield f"a step, then {SLICES} slices of {LENGTH}", each(live_slices) | {"TorchRL": their_live_slices}
    # These come last, since their steps never end an episode.
    peers = {
        "Stable-Baselines3": lambda: of_sb3.add(*for_sb3, [{}]),
        "cpprb": lambda: of_cpprb.add(**step),
    }
    yield "adding a step of NumPy arrays and numbers", each(lambda buffer: buffer.add(step)) | peers
    # `numpy()` is the quickest way into a buffer that takes only NumPy.
    torch_for_sb3 = list(map(torch.from_numpy, for_sb3))
    peers = {
        "Stable-Baselines3": lambda: of_sb3.add(*map(torch.Tensor.numpy, torch_for_sb3), [{}]),
        "cpprb": lambda: of_cpprb.add(**{key: tensor.numpy() for key, tensor in tensors.items()}),
        "TorchRL": lambda: of_torchrl.add(their_tensors),
    }
    yield "adding a step of torch tensors", each(lambda buffer: buffer.add(tensors)) | peers


def prioritised(rollout: Rollout) -> Lines:
    """TorchRL is left out, since the extension with its sum tree does not load beside the pinned torch."""
    of_cpprb = filled_cpprb(rollout, cpprb.PrioritizedReplayBuffer, alpha=ALPHA)
    errors = torch.rand(BATCH, generator=torch.Generator().manual_seed(0)) + 0.01

    def on(buffer: bt.ReplayBuffer) -> Run:
        def run() -> Any:
            batch, info = buffer.sample(BATCH, beta=BETA, return_info=True)
            buffer.update_priority(info["index"], errors)
            return read(batch), info["weight"]

        return run

    def with_cpprb() -> Any:
        batch = of_cpprb.sample(BATCH, beta=BETA)
        of_cpprb.update_priorities(batch.pop("indexes"), errors.numpy())
        return as_torch(batch)

    runs = {name: on(buffer) for name, buffer in ours(rollout, ALPHA).items()}
    yield (
        f"a prioritised sample of {BATCH} and its update",
        runs | {"cpprb": with_cpprb},
    )


def microseconds(runs: dict[str, Run]) -> dict[str, float]:
    """Each contender's median. They take turns, to meet the same noise."""
    timers = [timeit.Timer(run) for run in runs.values()]
    for timer in timers:
        timer.timeit(3)
    counts = [max(3, int(SECONDS_A_TURN * 10 / timer.timeit(10))) for timer in timers]
    turns = [
        [timer.timeit(count) / count * 1e6 for timer, count in zip(timers, counts, strict=True)]
        for _ in range(ROUNDS)
    ]
    return dict(zip(runs, map(statistics.median, zip(*turns, strict=True)), strict=True))


def report(lines: Lines) -> None:
    for title, runs in lines:
        times = microseconds(runs)
        print(title)
        for name, time in times.items():
            print(f"  {name:32}{time:10.2f} us{time / times[OURS]:9.2f}x", flush=True)


def main() -> None:
    parts = {"uniform": uniform, "prioritised": prioritised}
    chosen = chosen_parts(__doc__, parts)
    torch.set_num_threads(1)
    rollout = make_rollout()
    for name in chosen:
        report(parts[name](rollout))


if __name__ == "__main__":
    main()
