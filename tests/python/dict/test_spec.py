import numpy as np
import pytest
import torch

import batchtree as bt

SPEC = bt.Spec(
    {
        "image": bt.Field(dtype="any_1", format="nhwc", shape=[None, 2, -1, 3]),
        "mask": bt.Field(dtype="any_1"),
        "label": bt.Field(dtype=torch.int64),
    }
)


def fields(**changes):
    image = bt.zeros((4, 2, 5, 3), "dual_uint4", format="nhwc")
    return {
        "image": image,
        "mask": bt.zeros(4, "dual_uint4"),
        "label": np.arange(4),
        "other": np.ones(4),
    } | changes


def containers(entries):
    dataset = bt.TensorDataset(**entries)
    return [entries, bt.TensorDict(entries, [4]), dataset, next(iter(bt.DataLoader(dataset, 2)))]


@pytest.mark.parametrize(
    ("changes", "words"),
    [
        ({"mask": np.ones(4, "u1")}, '"image" and "mask" share dtype any_1 but have dual_uint4 and uint8'),
        ({"label": torch.ones(4, requires_grad=True)}, '"label" should have dtype int64 but has float32'),
        (
            {"image": bt.zeros((4, 3, 5, 3), "dual_uint4")},
            '"image" should have format nhwc.*"image" should have shape',
        ),
    ],
)
def test_a_failed_check_names_the_fields_in_any_container(changes, words):
    for good, bad in zip(containers(fields()), containers(fields(**changes)), strict=True):
        SPEC.check(good)
        with pytest.raises(bt.SpecError, match=words):
            SPEC.check(bad)


def test_nested_keys_and_missing_fields():
    spec = bt.Spec(
        {"next": {"obs": bt.Field(format="any_2")}, ("now", "obs"): bt.Field(format="any_2", dtype="any_2")}
    )
    spec.check({"next": {"obs": [1]}, "now": {"obs": [1.5]}})
    with pytest.raises(KeyError, match="now"):
        spec.check({"next": {"obs": [1]}})
