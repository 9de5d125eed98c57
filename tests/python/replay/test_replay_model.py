"""The buffer against a plain model: what every kind of sample holds, and how often each step is drawn."""

import collections
import pickle

import numpy as np
import pytest
import torch
from scipy import stats

import batchtree as bt
from support.replay_model import Model
from support.runs import examples


def nested(flat, convert):
    step = {"next": {}}
    for key, value in flat.items():
        level, name = (step["next"], key[1]) if isinstance(key, tuple) else (step, key)
        level[name] = convert(value)
    return step


def stacked(steps):
    return {key: np.stack([step[key] for step in steps]) for key in steps[0]}


class Pair:
    """A buffer and its model, which are given the same steps and priorities."""

    def __init__(self, seed, capacity, envs, alpha, ends=("done", "cut")):
        self.random, self.envs = np.random.default_rng(seed), envs
        self.buffer = bt.ReplayBuffer(capacity, envs=envs, ends=list(ends), alpha=alpha, seed=seed)
        self.model = Model(capacity, envs, ends, alpha)
        self.chance_of_end = [0.1, 0.3, 0.02][seed % 3]

    def step(self):
        random, number = self.random, len(self.model.steps)
        step = {
            "obs": random.integers(256, size=(2, 3), dtype="u1"),
            "reward": np.float32(random.normal()),
            ("next", "obs"): random.normal(size=2),
            ("next", "number"): np.int64(number),
            "done": np.bool_(random.random() < self.chance_of_end),
            "cut": np.float32(random.random() < self.chance_of_end / 2),
        }
        self.model.add(step)
        return step

    def moment(self):
        return stacked([self.step() for _ in range(self.envs)]) if self.envs else self.step()

    def add(self):
        convert = [np.asarray, torch.as_tensor, lambda value: value][self.random.integers(3)]
        step = nested(self.moment(), convert if len(self.buffer) else np.asarray)
        self.buffer.add(bt.TensorDict(step, []) if self.random.random() < 0.3 else step)

    def extend(self, count):
        self.buffer.extend(nested(stacked([self.moment() for _ in range(count)]), np.asarray))

    def update(self):
        indices = self.random.integers(len(self.model.steps), size=self.random.integers(12))
        priorities = self.random.exponential(2, len(indices)) * (self.random.random(len(indices)) < 0.9)
        self.model.update(indices.tolist(), priorities.tolist())
        self.buffer.update_priority(indices, priorities)

    def options(self):
        random, options = self.random, {}
        if random.random() < 0.4:
            options["length"] = int(random.integers(1, 6))
        else:
            options["beta"] = random.random()
        if random.random() < 0.5:
            keys = ["obs", "done", ["next", ("next", "obs")][random.integers(2)]][random.integers(3) :]
            options["offsets"] = {key: random.integers(-6, 7, random.integers(1, 4)).tolist() for key in keys}
        if random.random() < 0.5:
            options["n_step"] = bt.NStep(random.integers(1, 6), random.random(), last=["next", "done"])
        return options

    def check_sample(self):
        model, options = self.model, self.options()
        length = options.get("length")
        allowed = model.starts(length) if length else [n for n, chance in model.chances().items() if chance]
        if not allowed:
            with pytest.raises(bt.ArgumentError, match=r"no episode|priority of 0"):
                self.buffer.sample(4, **options)
            return
        batch, info = self.buffer.sample(4, return_info=True, **options)
        assert batch.batch_size == info["index"].shape == ((4, length) if length else (4,))
        index = info["index"].reshape(4, -1)
        assert set(index[:, 0].tolist()) <= set(allowed)
        assert (np.diff(index) == model.envs).all()
        indices = index.ravel().tolist()
        rows = [model.row(each, options.get("offsets", {}), options.get("n_step")) for each in indices]
        for key, wanted in stacked([row for row, _ in rows]).items():
            got = batch[key].reshape(-1, *batch[key].shape[batch.ndim :])
            assert got.shape == wanted.shape
            assert np.allclose(got, wanted, 0, 1e-5) if key == "reward" else (got == wanted).all(), key
        weights = [1 if length else model.weight(each, options["beta"]) for each in indices]
        assert np.allclose(info["weight"].ravel(), weights, 1e-5, 0)
        assert ("discount" in info) == ("n_step" in options)
        if "n_step" in options:
            assert np.allclose(info["discount"].ravel(), [discount for _, discount in rows], 1e-6, 0)


@pytest.mark.parametrize("seed", range(examples(100)))
def test_every_kind_of_sample_is_the_models(seed):
    random = np.random.default_rng([seed, 1])
    envs, alpha = [None, 1, 2, 5][seed % 4], [None, 0.6, 1.5, 0, 1][seed % 5]
    capacity = int(random.integers(envs or 1, 90 if seed % 2 else 12))
    pair = Pair(seed, capacity, envs, alpha, [("done", "cut"), ("cut",), ()][random.choice([0, 0, 1, 2])])
    pair.add()
    for action in random.choice(5, 60, p=[0.35, 0.1, 0.15, 0.37, 0.03]):
        if action == 0:
            pair.add()
        elif action == 1:
            pair.extend(random.integers(1, 2 + 2 * capacity // (envs or 1)))
        elif action == 2 and alpha is not None:
            pair.update()
        elif action == 3:
            pair.check_sample()
        elif action == 4:
            pair.buffer = pickle.loads(pickle.dumps(pair.buffer))
        assert len(pair.buffer) == len(pair.model.held)


def assert_drawn_by(chances, drawn):
    counts = collections.Counter(drawn.tolist())
    possible = {index: chance for index, chance in chances.items() if chance > 0}
    assert counts.keys() <= possible.keys()
    expected = np.array(list(possible.values())) * len(drawn)
    assert expected.min() > 5
    assert stats.chisquare([counts[index] for index in possible], expected).pvalue > 1e-3


@pytest.mark.parametrize(("envs", "alpha"), [(None, None), (3, None), (None, 0.6), (4, 1.0), (None, 0)])
@pytest.mark.parametrize("moments", [37, 700])
def test_steps_are_drawn_in_proportion_to_their_priorities(envs, alpha, moments):
    pair = Pair(moments, 601, envs, alpha)
    pair.extend(moments)
    if alpha is not None:
        indices = pair.model.held[::2]
        priorities = pair.random.choice([0, 0.3, 1.7, 4], len(indices))
        pair.model.update(indices, priorities)
        pair.buffer.update_priority(indices, priorities)
    pair.extend(5)
    drawn = [pair.buffer.sample(size, return_info=True)[1]["index"] for size in [30_000, *[300] * 100]]
    assert_drawn_by(pair.model.chances(), np.concatenate(drawn))


@pytest.mark.parametrize(("envs", "alpha"), [(None, None), (3, None), (2, 0.7)])
def test_slices_are_uniform_over_their_starts_as_the_buffer_turns(envs, alpha):
    pair = Pair(0, 200, envs, alpha)
    for moments in (50, 130, 1, 333):
        pair.extend(moments)
        if alpha:
            pair.update()
        starts = pair.model.starts(4)
        drawn = pair.buffer.sample(10_000, length=4, return_info=True)[1]["index"][:, 0]
        assert_drawn_by(dict.fromkeys(starts, 1 / len(starts)), drawn)


@pytest.mark.parametrize("alpha", [None, 1])
def test_draws_are_independent_within_a_batch_between_batches_and_between_seeds(alpha):
    def draws(seed):
        buffer = bt.ReplayBuffer(8, alpha=alpha, seed=seed)
        buffer.extend({"x": np.arange(8)})
        return np.stack([buffer.sample(100)["x"] for _ in range(100)])

    one, other = draws(0), draws(1)
    np.testing.assert_array_equal(one, draws(0))
    for first, second in [
        (one[:, ::2], one[:, 1::2]),
        (one[::2], one[1::2]),
        (one, other),
        (one[1:], other[:-1]),
    ]:
        assert_drawn_by(dict.fromkeys(range(64), 1 / 64), (first * 8 + second).ravel())


def test_huge_priorities_leave_nothing_behind_in_the_sums():
    buffer, random = bt.ReplayBuffer(100, alpha=1), np.random.default_rng(0)
    buffer.extend({"x": np.arange(100)})
    for _ in range(200):
        buffer.update_priority(random.integers(100, size=64), 10 ** random.uniform(-20, 20, 64))
    priorities = np.arange(1, 101) * 1e-25
    buffer.update_priority(np.arange(100), priorities)
    assert_drawn_by(dict(enumerate(priorities / priorities.sum())), buffer.sample(50_000)["x"])
