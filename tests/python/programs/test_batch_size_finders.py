"""Lightning and Accelerate try a smaller batch only after an error that they recognise."""

import ctypes

import pytest
from accelerate.utils.memory import should_reduce_batch_size
from lightning.pytorch.utilities.memory import is_oom_error

import batchtree as bt


def test_they_recognise_a_loader_that_has_filled_the_gpu():
    ctypes.CDLL(bt._core.__file__).batchtree_register_late_backend()
    rows = bt.Tensor([1.0]).to("late:1").expand([1, 1 << 37])
    with pytest.raises(RuntimeError) as caught:
        next(iter(bt.DataLoader(bt.TensorDataset(x=rows), 1)))
    assert should_reduce_batch_size(caught.value)
    assert is_oom_error(caught.value)
