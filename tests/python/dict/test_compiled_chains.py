"""The random chains of operations, compiled and eager."""

import os

import pytest
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import batchtree.torch as btt
from support.compiling import Compiled, shown
from support.dict_chains import aliases, make, outcome, steps
from support.runs import examples

STEPS = 4
CHAINS = int(os.environ.get("BATCHTREE_CHAINS", examples(8)))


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

    # Without a loop, in which a graph break would leave the whole function to run eagerly.
    first, second, third, fourth = [*chain, *[lambda tree: tree] * STEPS][:STEPS]
    result, error = outcome(Compiled(lambda tree: fourth(third(second(first(tree))))), given)
    note(f"{error!r}\n{eager_error!r}")
    assert type(error) is type(eager_error)
    assert shown((result, given)) == shown((eager, start))
    if error is None:
        assert aliases(result, roots) == aliases(eager, eager_roots)
        assert (result is given) == (eager is start)
