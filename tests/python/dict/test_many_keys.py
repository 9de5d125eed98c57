"""Levels with so many keys that removing one puts off the reordering, and `keys()` the listing."""

import copy
import pickle
import random

import numpy as np
import pyarrow as pa
import pytest

import batchtree as bt
from support.runs import examples

NAMES = [f"k{n}" for n in range(300)]


def large():
    return bt.TensorDict({name: np.full(2, n) for n, name in enumerate(NAMES)}, [2])


LISTINGS = [
    lambda td: td,
    lambda td: td[:1],
    lambda td: td + 0,
    lambda td: bt.cat([td, td.copy()]),
    lambda td: td.exclude("absent"),
    lambda td: td.flatten_keys(),
    lambda td: bt.TensorDict({}, [2]).update(td),
    lambda td: bt.TensorDict(td, [2]),
    lambda td: pickle.loads(pickle.dumps(td)),
]


@pytest.mark.parametrize("seed", range(examples(10)))
def test_the_order_is_a_dicts_after_any_changes(seed):
    draw = random.Random(seed)
    td, expected = large(), {name: n for n, name in enumerate(NAMES)}
    for step in range(1500):
        name, other = draw.sample(NAMES, 2)
        assert (name in td.keys()) == (name in expected)  # noqa: SIM118
        if name not in expected:
            td[name], expected[name] = np.full(2, step), step
        elif draw.random() < 0.4:
            assert td.pop(name)[0] == expected.pop(name)
        elif other not in expected:
            td.rename_key_(name, other)
            expected[other] = expected.pop(name)
        if step % 100 == 0:
            assert td.keys() == list(expected)
            listed = draw.choice(LISTINGS)(td)
            assert [(key, value[0]) for key, value in listed.items()] == list(expected.items())


def test_the_keys_are_those_of_the_time_they_were_asked_for():
    td = large()
    before = td.keys()
    del td["k7"]
    td["new"] = np.ones(2)
    assert ("k7" in before, ("k7",) in before, "new" in before, 7 in before) == (True, True, False, False)
    assert (len(before), before) == (300, NAMES)


@pytest.mark.parametrize(
    "use",
    [
        *(list, tuple, sorted, repr, copy.copy, "".join, bool),
        lambda keys: np.array(keys).tolist(),
        lambda keys: pa.array(keys).to_pylist(),
        lambda keys: ["first"] + keys,  # noqa: RUF005
        lambda keys: keys + large().keys(),
        lambda keys: (NAMES == keys, keys == large().keys(), keys != NAMES),  # noqa: SIM300
        lambda keys: (keys[-1], keys.index("k9"), next(reversed(keys))),
        lambda keys: (keys.remove("k3"), "k3" in keys, len(keys)),
        lambda keys: pickle.loads(pickle.dumps(keys)),
    ],
)
def test_many_keys_behave_as_a_list(use):
    assert use(large().keys()) == use(list(NAMES))


def test_many_keys_combine_as_a_set():
    assert large().keys() - set(NAMES[1:]) == {"k0"}
    assert large().keys() >= {"k0"}
