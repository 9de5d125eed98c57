"""tensordict's own code takes our dicts, and the two kinds mix."""

import copy
import itertools
import pickle

import numpy as np
import pytest
import tensordict
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from tensordict import nn as tdnn

import batchtree as bt
import batchtree.torch as btt
from batchtree._adapters import tensordict as adapter
from batchtree._adapters.tensordict import protocol
from support.ecosystem import assert_same, shown
from support.runs import examples

MIXES = [(btt, tensordict), (tensordict, btt)]


def make(lib, start=0, inner=None):
    x = torch.arange(start, start + 24.0).view(2, 3, 4)
    nested = (inner or lib).TensorDict(y=x[..., 0] * 2, note="kept", batch_size=[2, 3])
    return lib.TensorDict(x=x, next=nested, batch_size=[2, 3], names=["env", "time"])


def test_only_the_dicts_of_torch_tensors_pass():
    assert isinstance(make(btt), tensordict.TensorDictBase)
    assert not tensordict.is_tensor_collection(bt.TensorDict())
    assert not hasattr(bt.TensorDict, "_set_str")


def test_no_private_name_of_ours_hides_one_that_tensordict_calls_on_other_dicts():
    shared = protocol._private_members(bt.TensorDict).keys() & protocol._private_members(
        tensordict.TensorDict
    )
    assert shared <= {"_empty", "_has_non_tensor", "_map", "_reduce", "_repeat_interleave", "_repr_html_"}


def test_a_version_that_lacks_what_we_need_is_left_alone(monkeypatch):
    class Unknown(bt.TensorDict):
        pass

    monkeypatch.delattr(tdnn.params, "_apply_leaves")
    with pytest.warns(RuntimeWarning, match="to_tensordict"):
        adapter.pass_for_theirs(Unknown)
    assert not issubclass(Unknown, tensordict.TensorDictBase)


def double(key="x", out="z", **options):
    return tdnn.TensorDictModule(lambda x: x * 2, [key], [out], **options)


MODULES = {
    "a nested key": lambda: double(("next", "y"), ("more", "z")),
    "a new dict": lambda: double(inplace=False),
    "an empty dict": lambda: double(inplace="empty"),
    "text": lambda: tdnn.TensorDictModule(str.upper, [("next", "note")], ["loud"]),
    "an absent key": lambda: tdnn.TensorDictModule(lambda x: str(x), ["absent"], ["seen"]),
    "a sequence": lambda: tdnn.TensorDictSequential(double(), double("z", "w")),
    "chosen outputs": lambda: tdnn.TensorDictSequential(double(), double("z", "w"), selected_out_keys=["w"]),
    "dropped outputs": lambda: tdnn.TensorDictSequential(double(), double("z", "w")).select_out_keys("w"),
    "a tolerant sequence": lambda: tdnn.TensorDictSequential(
        double("absent"), double(), partial_tolerant=True
    ),
    "a distribution": lambda: tdnn.ProbabilisticTensorDictSequential(
        tdnn.TensorDictModule(tdnn.NormalParamExtractor(), ["x"], ["loc", "scale"]),
        tdnn.ProbabilisticTensorDictModule(
            ["loc", "scale"],
            ["action"],
            default_interaction_type="random",
            distribution_class=torch.distributions.Normal,
            return_log_prob=True,
        ),
    ),
}


@pytest.mark.parametrize("name", MODULES)
def test_a_module_writes_to_our_dict(name):
    def case(lib):
        td = make(lib)
        result = MODULES[name]()(td)
        return result is td, result, td

    assert_same(case)


def test_a_module_respects_the_lock():
    with pytest.raises(RuntimeError, match="lock"):
        double()(make(btt).lock_())


def test_a_module_writes_to_the_fields_of_a_tensorclass():
    class Step(btt.TensorClass):
        x: torch.Tensor
        z: torch.Tensor = None

    step = Step(torch.ones(2), batch_size=[2])
    assert double()(step) is step
    assert step.z.tolist() == [2, 2]
    with pytest.raises(AttributeError, match="other"):
        double(out="other")(step)
    holder = tensordict.TensorDict(step=step, batch_size=[2])
    for each in (holder[0], holder.clone(), holder.apply(torch.neg), holder.unbind(0)[0], holder.view(1, 2)):
        assert type(each["step"]) is Step
    assert torch.stack([holder, holder])["step"].z.shape == (2, 2)
    assert type(torch.vmap(lambda each: each)(step)) is Step
    assert set(holder.keys(True, True)) == {("step", "x"), ("step", "z")}
    assert step[0].shape.numel() == 1


def test_our_dict_becomes_a_modules_parameters():
    def case(lib):
        params = tdnn.TensorDictParams(make(lib).exclude(("next", "note")))
        (params["x"].sum() + params["next", "y"].sum()).backward()
        return {name: each.grad for name, each in params.named_parameters()}, params.grad, params.data[0]

    assert_same(case)


@pytest.mark.parametrize(("first", "second"), MIXES)
@pytest.mark.parametrize(
    "join", [torch.stack, torch.cat, btt.stack, btt.cat, tensordict.stack, tensordict.cat]
)
def test_the_two_kinds_are_joined(first, second, join):
    theirs = getattr(torch, join.__name__)([make(tensordict), make(tensordict, 5)], 1)
    result = join([make(first), make(second, 5)], 1)
    assert isinstance(result, tensordict.TensorDictBase)
    assert shown(result) == shown(theirs)


def written(td, index, value):
    td[index] = value
    return td


PAIRS = {
    "update": lambda a, b: a.select("x").update(b),
    "update in place": lambda a, b: a.update(b, inplace=True),
    "update_": lambda a, b: a.update_(b),
    "update some keys": lambda a, b: a.update(b, keys_to_update=[("next", "y")]),
    "a row": lambda a, b: written(a, 0, b[1]),
    "new entries in a row": lambda a, b: written(a.select("x"), 0, b[1].exclude(("next", "note"))),
    "an entry": lambda a, b: written(a, "other", b),
    "text": lambda a, b: written(a, "text", b.get(("next", "note"))),
    "a sum": lambda a, b: a.exclude(("next", "note")) + b.exclude(("next", "note")),
    "a comparison": lambda a, b: (a == b).select("x", ("next", "y")),
    "apply": lambda a, b: a.apply(torch.maximum, b),
    "stack into": lambda a, b: torch.stack([b[1], b[0]], out=a),
}


@pytest.mark.parametrize(("first", "second"), MIXES)
@pytest.mark.parametrize("name", PAIRS)
def test_either_kind_is_an_argument_of_the_other(first, second, name):
    expected = PAIRS[name](make(tensordict), make(tensordict, 5))
    assert shown(PAIRS[name](make(first), make(second, 5))) == shown(expected)


def test_theirs_converts_our_other_values():
    td = tensordict.TensorDict(batch_size=[2])
    td["files"], td["name"] = bt.NonTensorStack("a", "b"), bt.NonTensorData("run")
    td["arrays"] = bt.TensorDict(x=np.arange(2), batch_size=[2])
    assert (td[1]["files"], td[1]["name"], td[1]["arrays", "x"]) == ("b", "run", 1)


def relocked(td):
    with td.lock_(), pytest.raises(RuntimeError):
        td["next"]["new"] = td["x"]
    return written(td, ("next", "new"), td["x"])


STEPS = [
    lambda td: td[torch.tensor([0, 0])],
    lambda td: td[:, :1],
    lambda td: td.clone(),
    lambda td: td.copy(),
    lambda td: td.apply(lambda x: x + 1),
    lambda td: td.apply_(lambda x: x * 1),
    lambda td: td.to(torch.float64),
    lambda td: td.to("cpu"),
    lambda td: td.transpose(0, 1).contiguous(),
    lambda td: td.reshape(-1).unsqueeze(0),
    lambda td: td.expand(2, *td.shape)[1].clone(),
    lambda td: td.unbind(0)[0].unsqueeze(0),
    lambda td: td.split(1, 1)[0],
    lambda td: td.chunk(1)[0],
    lambda td: td.select("x", ("next", "y")),
    lambda td: td.exclude(("next", "new")),
    lambda td: td.flatten_keys().unflatten_keys(),
    lambda td: td.rename("a", "b"),
    lambda td: td.create_nested(("next", "more", "deep")),
    lambda td: td.update({"next": {"z": td["x"] + 1}}),
    lambda td: td.set_(("next", "y"), td["next", "y"] + 1),
    lambda td: written(td, 0, td[-1].clone()),
    lambda td: torch.cat([td, td]),
    lambda td: torch.stack([td[0], td[-1]]),
    lambda td: torch.zeros_like(td),
    lambda td: torch.vmap(lambda row: row)(td),
    lambda td: pickle.loads(pickle.dumps(td)),
    copy.deepcopy,
    relocked,
]


def assert_chain_matches(steps):
    mixed, theirs = make(tensordict, inner=btt), make(tensordict)
    for step in steps:
        mixed, theirs = STEPS[step](mixed), STEPS[step](theirs)
        assert shown(mixed) == shown(theirs)
        assert set(mixed.keys(True, True)) == set(theirs.keys(True, True))


@pytest.mark.parametrize("step", range(len(STEPS)))
def test_their_methods_reach_a_nested_dict_of_ours(step):
    assert_chain_matches([step])


@settings(max_examples=examples(30))
@given(st.lists(st.integers(0, len(STEPS) - 1), max_size=4))
def test_chains_of_their_methods_reach_a_nested_dict_of_ours(steps):
    assert_chain_matches(steps)


@pytest.mark.parametrize("threads", [0, 2])
@pytest.mark.parametrize("method", ["memmap", "memmap_"])
def test_their_folder_holds_a_nested_dict_of_ours(tmp_path, method, threads):
    def case(lib):
        folder = tmp_path / lib.__name__
        mapped = getattr(make(tensordict, inner=lib), method)(folder, num_threads=threads)
        mapped["next", "y"].add_(1)
        return tensordict.TensorDict.load_memmap(folder)

    assert_same(case)


@pytest.mark.parametrize(("in_dim", "out_dim"), itertools.product([0, 1, -1], [0, 1]))
def test_vmap_maps_over_a_batch_dimension(in_dim, out_dim):
    def case(lib):
        def step(td, shared):
            assert type(td) is lib.TensorDict
            return td.set("z", td["x"].sum(-1) + td["next", "y"] + shared["x"].sum())

        td = make(lib)
        result = torch.vmap(step, (in_dim, None), out_dim)(td, td)
        return result, result.names, td

    assert_same(case)


def test_vmap_still_maps_over_leaves_without_a_batch_size():
    td = btt.TensorDict({"layer": {"w": torch.arange(6.0).view(3, 2)}})
    assert torch.vmap(lambda each: each["layer", "w"].sum())(td).tolist() == [1, 5, 9]
    with pytest.raises(ValueError, match="same size"):
        torch.vmap(lambda a, b: b)(td, torch.ones(2))


def test_vmap_repeats_the_texts_of_a_dict_that_it_does_not_map_over():
    td = btt.TensorDict(x=torch.ones(2), file=btt.NonTensorStack("a", "b"), batch_size=[2])
    scaled = torch.vmap(lambda td, scale: td.set("x", td["x"] * scale), (None, 0))(td, torch.arange(3))
    assert shown(scaled) == (
        (3, 2),
        {"x": (torch.float32, [[0, 0], [1, 1], [2, 2]]), "file": [["a", "b"]] * 3},
    )


def with_files(lib, start=0):
    files = lib.NonTensorStack.from_list([[f"{start + row}{side}" for side in "ab"] for row in range(3)])
    x = torch.arange(start, start + 6.0).view(3, 2)
    return lib.TensorDict(x=x, file=files, more={"run": f"run {start}"}, batch_size=[3, 2])


@pytest.mark.parametrize(("in_dim", "out_dim"), list(itertools.product([0, 1], repeat=2)))
def test_vmap_carries_values_that_differ_by_row(in_dim, out_dim):
    td = with_files(btt)
    assert shown(torch.vmap(lambda row: row * 2, in_dim, out_dim)(td)) == shown(
        (td * 2).movedim(in_dim, out_dim)
    )
    assert shown(torch.vmap(lambda row: row.flip(0), in_dim, in_dim)(td)) == shown(td.flip(1 - in_dim))
    twice = torch.vmap(torch.vmap(lambda row: row.clone()), in_dim, out_dim)(td)
    assert shown(twice) == shown(td.movedim(in_dim, out_dim))


def test_vmap_refuses_to_move_such_values_past_the_batch_dimensions():
    with pytest.raises(bt.AxisError, match="'file' differs by row"):
        torch.vmap(lambda row: row, 0, -1)(with_files(btt))


@pytest.mark.parametrize(
    "write",
    [
        lambda target, td: target.__setitem__(..., td),
        lambda target, td: target.__setitem__(0, td[1]),
        lambda target, td: target.__setitem__([2, 0], td[:2]),
        lambda target, td: target.update_at_(td[:2], slice(1, 3)),
        lambda target, td: target._get_sub_tensordict(slice(1, 3)).update_(td[:2]),
        lambda target, td: target.get("file").__setitem__(slice(2), td.get("file")[1:]),
        lambda target, td: torch.stack(td.unbind(1), 1, out=target),
    ],
)
def test_rows_of_their_dict_take_our_values_row_by_row(write):
    def case(lib):
        target = with_files(tensordict).exclude("more")
        write(target, with_files(lib, 10).exclude("more"))
        return target

    assert_same(case)


@pytest.mark.parametrize("other", [btt, tensordict])
def test_where_chooses_the_values_of_any_kind_of_dict_or_tensorclass(other):
    class Sample(other.TensorClass):
        x: torch.Tensor
        file: str

    mask = torch.tensor([True, False, True])
    td, rest = with_files(btt).exclude("more"), with_files(other, 10).exclude("more")
    for each in rest, Sample.from_tensordict(rest):
        assert td.where(mask, each)["file"] == [["0a", "0b"], ["11a", "11b"], ["2a", "2b"]]


def test_their_tensorclass_takes_our_values_row_by_row():
    class Sample(tensordict.TensorClass):
        file: str

    sample = Sample(btt.NonTensorStack("a", "b"), batch_size=[2])
    assert sample[1].file == "b"
    sample.file = btt.NonTensorData("c")
    assert sample[1].file == "c"


@pytest.mark.parametrize("pad", [0, 1, 0.5, True])
def test_the_padding_of_where_takes_each_dtype(pad):
    def case(lib):
        mask = torch.tensor([True, False])
        td = lib.TensorDict(done=mask, next={"id": torch.tensor([2**40 + 1] * 2)}, x=mask / 2, batch_size=[2])
        return td.where(mask, td.select("x"), pad=pad), td.empty().where(mask, td.lock_(), pad=pad)

    assert_same(case)


def test_to_takes_the_dtype_of_a_dict():
    assert_same(lambda lib: make(lib).to(other=make(lib).exclude("next").double()))


def test_vmap_works_in_chunks():
    td = make(btt).exclude(("next", "note"))
    assert shown(torch.vmap(lambda row: row * 2, chunk_size=1)(td)) == shown(td * 2)


def test_either_kind_is_a_tensor_collection():
    lazy = tensordict.lazy_stack([make(tensordict)] * 2)
    assert all(map(btt.is_tensor_collection, [make(btt), make(tensordict), lazy, tensordict.TensorDict]))
    assert not any(map(btt.is_tensor_collection, [{}, torch.ones(1)]))


@pytest.mark.parametrize("canonical", [False, True])
def test_their_contiguous_gives_our_tensors_its_strides(canonical):
    def case(lib):
        inner = lib.TensorDict(x=torch.ones(1, 2, 3).transpose(0, 1), batch_size=[2])
        return tensordict.TensorDict(inner=inner).contiguous(canonical=canonical)["inner", "x"].stride()

    assert_same(case)


def test_what_we_wrap_in_tensordict_still_compiles():
    class Sample(tensordict.TensorClass):
        x: torch.Tensor
        note: str

    def step(td):
        td[0] = td[1]
        td.update_at_(td[:1] + 1, slice(1, 2))
        return Sample(td["x"], "new", batch_size=[2]).x

    given, eager = (make(tensordict).exclude("next") for _ in range(2))
    assert torch.equal(torch.compile(step, fullgraph=True, backend="eager")(given), step(eager))
