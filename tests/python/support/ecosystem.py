"""Compares what a program gives with our dict and with tensordict's."""

import tensordict
import torch

import batchtree.torch as btt


def shown(value):
    """Shows the value as plain data, whichever library each level is of."""
    if isinstance(value, torch.Tensor):
        return value.dtype, value.tolist()
    if tensordict.is_non_tensor(value):
        return value.tolist()
    if tensordict.is_tensor_collection(value):
        return tuple(value.batch_size), shown(dict(value.items()))
    if isinstance(value, dict):
        return {key: shown(each) for key, each in value.items()}
    return [shown(each) for each in value] if isinstance(value, list | tuple) else value


def assert_same(case):
    def result(lib):
        torch.manual_seed(0)
        return shown(case(lib))

    expected = result(tensordict)
    assert result(btt) == expected
