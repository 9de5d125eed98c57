"""A replay buffer in plain Python, which says what each drawn step must come with."""

import numpy as np


class Model:
    """It keeps every step that was ever added, as a flat dict, and numbers them as they came."""

    def __init__(self, capacity, envs, ends, alpha):
        self.capacity, self.envs, self.ends, self.alpha = capacity, envs or 1, ends, alpha
        self.steps, self.priorities, self.highest = [], [], 1.0

    @property
    def held(self):
        return range(max(0, len(self.steps) - self.capacity), len(self.steps))

    def add(self, step):
        self.steps.append(step)
        self.priorities.append(self.highest)

    def update(self, indices, priorities):
        for index, priority in zip(indices, priorities, strict=True):
            if index in self.held:
                self.priorities[index] = priority
                self.highest = max(self.highest, priority)

    def chances(self):
        masses = np.array([self.priorities[index] ** (self.alpha or 0) for index in self.held])
        return dict(zip(self.held, masses / (masses.sum() or 1), strict=True))

    def weight(self, index, beta):
        chances = self.chances()
        return (min(chance for chance in chances.values() if chance > 0) / chances[index]) ** beta

    def moved(self, index, distance):
        """The step that far away in the same environment, or the last one on the way there."""
        for _ in range(abs(distance)):
            other = index + (self.envs if distance > 0 else -self.envs)
            if other not in self.held or any(self.steps[min(index, other)][key] for key in self.ends):
                break
            index = other
        return index

    def starts(self, length):
        return [each for each in self.held if self.moved(each, length - 1) == each + (length - 1) * self.envs]

    def row(self, index, offsets, n_step):
        """The fields of a drawn step, and its discount."""
        row, final = {}, self.moved(index, n_step.steps - 1) if n_step else index
        for key in self.steps[index]:
            start = final if n_step and _is_under(key, n_step.last) else index
            distances = next((each for name, each in offsets.items() if _is_under(key, [name])), None)
            if distances is None:
                row[key] = self.steps[start][key]
            else:
                row[key] = [self.steps[self.moved(start, distance)][key] for distance in distances]
        if not n_step:
            return row, None
        rewards = [self.steps[each][n_step.reward] for each in range(index, final + 1, self.envs)]
        row[n_step.reward] = sum(reward * n_step.gamma**k for k, reward in enumerate(rewards))
        return row, n_step.gamma ** len(rewards)


def _is_under(key, names):
    return key in names or (isinstance(key, tuple) and key[0] in names)
