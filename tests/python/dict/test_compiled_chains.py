"""The random chains of operations, compiled and eager."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import batchtree.torch as btt
from support import value_chains
from support.compiling import Compiled, shown
from support.dict_chains import aliases, make, outcome, steps
from support.runs import examples

STEPS = 4
CHAINS = int(os.environ.get("BATCHTREE_CHAINS", examples(6)))


def compiled_chain(chain):
    # Without a loop, in which a graph break would leave the whole function to run eagerly.
    first, second, third, fourth = [*chain, *[lambda tree: tree] * STEPS][:STEPS]
    return Compiled(lambda tree: fourth(third(second(first(tree)))))


@pytest.mark.parametrize("leaves", ["torch", "grad"])
@settings(max_examples=CHAINS, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.lists(st.sampled_from([1, 2, 2, 3, 4]), max_size=3), st.booleans(), st.data())
def test_a_compiled_chain_matches_the_eager_one(leaves, batch_size, named, data):
    given, start = (make(btt.TensorDict, batch_size, named, requires_grad=leaves == "grad") for _ in range(2))
    roots, eager_roots = given.values(True, True), start.values(True, True)
    chain, eager, eager_error = [], start, None
    while len(chain) < STEPS and eager_error is None:
        chain.append(data.draw(steps(eager)))
        eager, eager_error = outcome(chain[-1], eager)

    result, error = outcome(compiled_chain(chain), given)
    note(f"{error!r}\n{eager_error!r}")
    assert type(error) is type(eager_error)
    assert shown((result, given)) == shown((eager, start))
    if error is None:
        assert aliases(result, roots) == aliases(eager, eager_roots)
        assert (result is given) == (eager is start)


@pytest.mark.parametrize("kind", value_chains.MAKERS)
@settings(max_examples=max(CHAINS // 5, 4), suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.lists(st.sampled_from([2, 3, 1]), min_size=1, max_size=2), st.data())
def test_a_compiled_chain_of_other_entries_matches_the_eager_one(kind, batch_size, data):
    given, start = (value_chains.MAKERS[kind](btt, batch_size) for _ in range(2))
    chain, eager, eager_error = [], start, None
    while len(chain) < STEPS and eager_error is None:
        chain.append(data.draw(value_chains.steps_for(kind, eager)))
        eager, eager_error = outcome(chain[-1], eager)

    result, error = outcome(compiled_chain(chain), given)
    note(f"{error!r}\n{eager_error!r}")
    assert type(error) is type(eager_error)
    assert value_chains.shown((result, given)) == value_chains.shown((eager, start))
