"""Random chains of operations, on ours and on tensordict's."""

import os

import numpy as np
import pytest
import tensordict
import torch
from hypothesis import HealthCheck, Phase, given, note, settings
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch
from support.dict_chains import aliases, assert_matches, make, outcome, steps
from support.runs import examples
from support.value_chains import MAKERS, is_sound, shown, steps_for

STEPS = 6
CHAINS = int(os.environ.get("BATCHTREE_CHAINS", examples(200)))
CONVERSIONS = {"torch": lambda x: x, "grad": lambda x: x, "numpy": torch.Tensor.numpy}


@pytest.mark.parametrize("leaves", CONVERSIONS)
@settings(max_examples=CHAINS, suppress_health_check=list(HealthCheck), phases=[Phase.generate])
@given(st.lists(st.sampled_from([1, 2, 2, 3, 4]), max_size=3), st.booleans(), st.data())
def test_chains_match_tensordict(leaves, batch_size, named, data):
    ours = make(bt.TensorDict, batch_size, named, CONVERSIONS[leaves], leaves == "grad")
    theirs = make(tensordict.TensorDict, batch_size, named, requires_grad=leaves == "grad")
    our_roots, their_roots = ours.values(True, True), list(theirs.values(True, True))
    for number in range(STEPS):
        step = data.draw(steps(theirs))
        (ours, our_error), (theirs, their_error) = outcome(step, ours), outcome(step, theirs)
        note(f"{our_error!r}\n{their_error!r}")
        if our_error is None and step.name == "assign" and "single memory location" in str(their_error):
            # We fill an expanded view with a number whatever the index. torch does for most.
            return
        assert (our_error is None) == (their_error is None)
        if their_error is not None:
            builtin = next(cls for cls in type(their_error).__mro__ if cls.__module__ == "builtins")
            # When the index is wrong too, either fault may be found first.
            assert isinstance(
                our_error, (builtin, IndexError) if "leaf Variable" in str(their_error) else builtin
            )
            return
        assert ours.is_locked == theirs.is_locked
        # Reading a leaf makes its array, so some steps go on from a dict whose leaves have none yet.
        if number == STEPS - 1 or data.draw(st.booleans()):
            assert_matches(ours, theirs)
            assert aliases(ours, our_roots) == aliases(theirs, their_roots)
    for mine, other in zip(our_roots, their_roots, strict=True):
        np.testing.assert_array_equal(mine.tolist(), other.tolist())
    if leaves == "grad" and theirs.requires_grad:
        for tree in (ours, theirs):
            sum((leaf * leaf).sum() for leaf in tree.values(True, True) if leaf.requires_grad).backward()
        for mine, other in zip(our_roots, their_roots, strict=True):
            if mine.requires_grad:
                torch.testing.assert_close(
                    *(torch.zeros_like(x) if x.grad is None else x.grad for x in (mine, other)),
                    equal_nan=True,
                )


@pytest.mark.parametrize("kind", MAKERS)
@settings(
    max_examples=max(CHAINS // 20, 30), suppress_health_check=list(HealthCheck), phases=[Phase.generate]
)
@given(st.lists(st.sampled_from([1, 2, 2, 3, 4]), max_size=2), st.data())
def test_chains_of_other_entries_match_tensordict(kind, batch_size, data):
    ours, theirs = (MAKERS[kind](library, batch_size) for library in (batchtree.torch, tensordict))
    for _ in range(STEPS):
        step = data.draw(steps_for(kind, theirs))
        (ours, our_error), (theirs, their_error) = outcome(step, ours), outcome(step, theirs)
        if their_error is not None or not is_sound(theirs):
            # It fails at much that we can do with such entries.
            return
        assert our_error is None
        assert shown(ours) == shown(theirs)
