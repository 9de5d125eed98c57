"""What a tensorclass stores for each kind of value under each option, beside tensordict's."""

import collections
import warnings
from typing import Any

import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
import batchtree.torch as btt
from support.compiling import Compiled
from support.dict_chains import outcome
from support.value_chains import shown

VALUES = {
    "int": 3,
    "float": 2.5,
    "text": "4",
    "tensor": torch.ones(()),
    "array": np.ones(()),
    "list": [1, 2],
    "tuple": (1, 2),
    "tensors": (torch.ones(1), torch.ones(1)),
    "dict": {"a": torch.ones(1)},
    "mapping": collections.UserDict(a="b"),
    "none": None,
}


def field_of(lib, options, hint, value):
    cls = lib.tensorclass(type("Sample", (), {"__annotations__": {"x": hint}}), **options)
    x = cls(value).x
    return type(x).__name__, str(shown(x))


@pytest.mark.filterwarnings("ignore::FutureWarning")
@pytest.mark.parametrize("option", [None, "nocast", "autocast"])
@pytest.mark.parametrize("name", VALUES)
def test_a_field_of_any_type_holds_what_tensordicts_does(option, name):
    ours, theirs = (
        field_of(lib, {option: True} if option else {}, Any, VALUES[name]) for lib in (btt, tensordict)
    )
    assert ours == theirs


@pytest.mark.parametrize(
    ("hint", "name"),
    [
        *((torch.Tensor, name) for name in ("int", "list", "tuple", "array", "tensor", "none")),
        *((hint, name) for hint in (int, float, str) for name in ("int", "float", "text", "tensor")),
        (np.ndarray, "list"),
        (list, "tuple"),
        (tuple, "list"),
        (dict, "dict"),
    ],
)
def test_autocast_casts_to_the_annotation(hint, name):
    ours, theirs = (field_of(lib, {"autocast": True}, hint, VALUES[name]) for lib in (btt, tensordict))
    assert ours == theirs


def test_autocast_makes_nested_dicts_and_classes():
    def case(lib):
        class Inner(lib.TensorClass["autocast"]):
            z: torch.Tensor

        class Outer(lib.TensorClass["autocast"]):
            inner: Inner
            more: lib.TensorDict

        class Derived(Outer):
            count: int = 2.5

        return Derived({"z": torch.ones(2)}, {"y": torch.ones(2)}, batch_size=[2])[0]

    assert shown(case(btt)) == shown(case(tensordict))


@pytest.mark.parametrize(
    ("options", "hint", "value"),
    [
        ({"autocast": True, "nocast": True}, Any, 1),
        ({"tensor_only": True, "nocast": True}, torch.Tensor, 1),
        ({"tensor_only": True}, str, "a"),
        ({"tensor_only": True}, torch.Tensor | int, 1),
        ({"autocast": True}, torch.Tensor, "text"),
        ({"unknown": True}, Any, 1),
    ],
)
def test_errors_are_of_tensordicts_types(options, hint, value):
    (_, ours), (_, theirs) = (
        outcome(lambda lib: field_of(lib, options, hint, value), lib) for lib in (btt, tensordict)
    )
    assert theirs is not None
    assert isinstance(ours, type(theirs))


def test_tensor_only_takes_arrays_and_dicts():
    def case(lib):
        @lib.tensorclass(tensor_only=True, kw_only=True)
        class Sample:
            x: torch.Tensor | None
            more: lib.TensorDict

        return Sample(x=torch.ones(2), more={"y": torch.ones(2)}, batch_size=[2], lock=True)

    assert shown(case(btt)[0]) == shown(case(tensordict)[0])
    assert case(btt).is_locked


def test_shadow_gives_a_field_the_name_of_a_keyword():
    class Reading(btt.TensorClass, shadow=True):
        x: torch.Tensor
        device: str
        names: list

    reading = Reading(torch.ones(2), device="camera", names=["a", "b"], batch_size=[2])
    reading.names = ["c", "d"]
    reading.names[1] = "e"
    assert (reading[1].device, reading[1].names) == ("camera", "e")
    assert torch.cat([reading, Reading.from_tensordict(reading)]).names == ["c", "e"] * 2


class Sample(btt.TensorClass):
    meta: object
    more: btt.TensorDict = None


def test_a_mapping_whose_arrays_may_have_rows_warns_unless_its_field_is_annotated():
    with pytest.warns(UserWarning, match=r"Sample\.meta.*are indexed") as caught:
        sample = Sample({"a": torch.ones(2)}, batch_size=[2])
    assert (caught[0].filename, sample[0].meta["a"].shape) == (__file__, ())
    with pytest.warns(UserWarning, match="are not indexed"):
        assert Sample({"a": torch.ones(2), "b": torch.ones(5)}, batch_size=[2])[0].meta["a"].shape == (2,)
    with warnings.catch_warnings(action="error"):
        sample = Sample({"a": torch.ones(5)}, {"a": torch.ones(2)}, batch_size=[2])
    assert sample[0].more["a"].shape == ()


def test_keywords_of_update_and_replace_are_fields():
    sample = Sample("a", batch_size=[2])
    assert sample.replace(meta=(1, 2)).meta == (1, 2)
    assert sample.update(meta="b", ignore_lock=True).meta == "b"
    for call in (sample.update, sample.replace):
        with pytest.raises(AttributeError, match="no field 'other'"):
            call(other="c")


def test_annotations_may_be_text():
    fields = {"__annotations__": {"x": "np.ndarray", "y": "Undefined"}, "__module__": __name__}
    cls = bt.tensorclass(type("Sample", (), fields), autocast=True)
    with pytest.warns(UserWarning, match="'Undefined'"):
        assert cls((1, 2), "a", batch_size=[2])[1].x == 2


@pytest.mark.parametrize(("option", "given"), [("autocast", "2"), ("nocast", 2.0)])
def test_an_instance_is_made_in_one_graph_from_a_dict_with_values(option, given):
    fields = {"__annotations__": {"x": torch.Tensor, "scale": float}}
    cls = btt.tensorclass(type("Scaled", (), fields), **{option: True})

    def scaled(td):
        sample = cls(td["x"], given, batch_size=[2])
        return sample[1].x * sample.scale

    td = btt.TensorDict(x=torch.arange(2.0), file=["a", "b"], batch_size=[2])
    assert Compiled(scaled, fullgraph=True)(td) == 2
