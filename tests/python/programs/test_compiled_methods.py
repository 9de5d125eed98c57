"""Every public method and property under `torch.compile`, and which of them break the graph."""

import dataclasses
import inspect
import re

import numpy as np
import pytest
import torch
from torch._dynamo.exc import Unsupported

import batchtree.torch as btt
from batchtree import _core
from batchtree._adapters.dynamo import hooks
from batchtree._base.wrong_calls import native_signature
from batchtree._classes.tensorclass import _Members
from batchtree._dict.collectives import Collectives
from batchtree._dict.storage import Storage
from support import ROOT
from support.compiling import Compiled, shown


@btt.tensorclass
class Step:
    x: torch.Tensor


@dataclasses.dataclass
class Rays(btt.TensorDataclass):
    x: torch.Tensor


@dataclasses.dataclass
class Plain:
    x: torch.Tensor


def values():
    return torch.arange(1.0, 5).view(2, 2, 1) / 8


MAKERS = {
    "dict": lambda: btt.TensorDict({"x": values()}, [2, 2]),
    "tensorclass": lambda: Step(values(), batch_size=[2, 2]),
    "dataclass": lambda: Rays(values()),
}

# A value for a required argument, by its name.
GOOD = {
    name: value
    for names, value in {
        "key old_key": "x",
        "new_key": "z",
        "shape size sizes repeats pad_size": (2, 2),
        "unflattened_size": (1, 2),
        "order": (1, 0),
        "dim dim0 index axis0 start destination": 0,
        "idx": ...,
        "dim1 axis1 source length chunks split_size shifts dims value fill_value default weight": 1,
        "item": values() * 2,
        "mask condition": torch.eye(2, dtype=torch.bool),
        "fn": lambda *leaves: leaves[-1] * 2,
        "dst_type": torch.float64,
        "prefix": "folder",
    }.items()
    for name in names.split()
}
OF_ITS_OWN_KIND = ("other", "other1", "other2", "end", "tensordict", "input_dict", "input_dict_or_td")
RECORDS = np.ones(2, [("x", "f4")])
INDEX = torch.tensor([[1, 0]])
LAYER = torch.nn.ParameterDict({"x": values()})

# For the methods that those values do not suit.
CALLS = {
    "backward": lambda td: (td["x"].requires_grad_(), td.sum().backward(), td.grad),
    "cat_tensors": lambda td: td.cat_tensors("x", "x", out_key="z", dim=2),
    "complex32": lambda td: td.complex32().dtype,
    "data_ptr": lambda td: td.data_ptr()["x"] == td["x"].data_ptr(),
    "from_any": lambda td: td.from_any({"x": td.get("x")}),
    "from_consolidated": lambda td: (td.consolidate("file"), td.from_consolidated("file")),
    "from_dataclass": lambda td: td.from_dataclass(Plain(td.get("x"))),
    "from_list": lambda td: td.from_list([{"x": td.get("x")}] * 2),
    "from_modules": lambda td: td.from_modules(LAYER, LAYER),
    "from_namedtuple": lambda td: td.from_namedtuple(td.get("x").max(0)),
    "from_pytree": lambda td: td.from_pytree({"x": [td.get("x")]}).to_pytree(),
    "from_struct_array": lambda td: td.from_struct_array(RECORDS),
    "from_tuple": lambda td: td.from_tuple((td.get("x"),)),
    "load_state_dict": lambda td: td.load_state_dict({"x": td.get("x") * 2}),
    "maybe_dense_stack": lambda td: td.maybe_dense_stack([td, td]),
    "new_tensor": lambda td: td.new_tensor(td * 2),
    "quantile": lambda td: td.quantile(0.3, 0),
    "rename_keys": lambda td: td.rename_keys({"x": "z"}),
    "stack_tensors": lambda td: td.stack_tensors("x", "x", out_key="z", dim=2),
    "tensor_split": lambda td: td.tensor_split(2),
    "to_namedtuple": lambda td: td.to_namedtuple().x,
    "to_pytree": lambda td: td.from_pytree([td.get("x")]).to_pytree(),
    "cat": lambda td: td.cat([td, td]),
    "clamp": lambda td: td.clamp(0.2, 0.3),
    "from_module": lambda td: td.from_module(LAYER),
    "from_tensordict": lambda td: td.from_tensordict(td.to_tensordict()),
    "fromkeys": lambda td: td.fromkeys(["x"]),
    "gather": lambda td: td.gather(0, INDEX),
    "load": lambda td: td.load(td.save("folder").saved_path),
    "load_": lambda td: td.load_((td * 2).save("folder").saved_path),
    "load_memmap": lambda td: td.load_memmap(td.save("folder").saved_path),
    "load_memmap_": lambda td: td.load_memmap_((td * 2).save("folder").saved_path),
    "make_memmap": lambda td: td.memmap_("folder").make_memmap("z", (2, 2)),
    "make_memmap_from_tensor": lambda td: td.memmap_("folder").make_memmap_from_tensor("z", values()),
    "memmap_refresh_": lambda td: td.memmap_("folder").memmap_refresh_(),
    "rename": lambda td: td.rename("a", "b"),
    "rename_": lambda td: td.rename_("a", "b"),
    "repeat_interleave": lambda td: td.repeat_interleave(2),
    "saved_path": lambda td: td.save("folder").saved_path,
    "stack": lambda td: td.stack([td, td]),
    "tile": lambda td: td.tile((2, 1)),
    "to": lambda td: td.to("cpu"),
    "to_module": lambda td: td.clone().to_module(LAYER, inplace=True, return_swap=False),
}
NEED_A_GPU_OR_RANKS = {"cuda", "pin_memory", "pin_memory_", "record_stream", *vars(Collectives)}
# One function makes all of these methods, so a few stand for the rest.
ALIKE = {name + end for name in _core.pointwise_functions() for end in ("", "_")} - {"exp", "mul_", "lerp"}


def names_of(kind):
    cls = type(MAKERS[kind]())
    names = {name for name in dir(cls) if name[0] != "_" and hasattr(cls, name)}
    # A tensorclass passes the rest on to its dict, all in one way.
    if kind == "tensorclass":
        names &= {*vars(_Members), "batch_size", "max", "mul_", "save", "split", "to_dict", "view"}
    return sorted(names - ALIKE - NEED_A_GPU_OR_RANKS)


def call_of(name, make):
    if name in CALLS:
        return CALLS[name]
    if not callable(getattr(type(make()), name)):
        return lambda td: getattr(td, name)
    member = getattr(btt.TensorDict, name, None) or getattr(type(make()), name)
    is_native = hasattr(member, "__nb_signature__")
    wanted = [
        each.name
        for each in (native_signature if is_native else inspect.signature)(member).parameters.values()
        if each.name != "self" and each.default is each.empty and each.kind < each.KEYWORD_ONLY
        if each.kind != each.VAR_POSITIONAL or each.name in GOOD
    ]
    arguments = [make() if each in OF_ITS_OWN_KIND else GOOD[each] for each in wanted]
    return lambda td: getattr(td, name)(*arguments)


PAGE = (ROOT / "docs" / "compile.md").read_text()
# The names in the page's table, but for those in brackets.
BREAKING = set(
    re.findall(r"`(\w+)`", re.sub(r"\(.*?\)", "", PAGE.partition("| Kind |")[2].partition("\n\n")[0]))
)
BREAKING |= set(vars(Storage))


def assert_as_eager(kind, names, **options):
    make = MAKERS[kind]
    calls = [call_of(name, make) for name in names]

    def function(batches):
        return [(call(batch), batch) for call, batch in zip(calls, batches, strict=True)]

    def results(run):
        return dict(zip(names, map(shown, run([make() for _ in names])), strict=True))

    assert results(Compiled(function, **options)) == results(function)


@pytest.mark.parametrize("kind", MAKERS)
def test_every_method_is_traced_unless_the_docs_say(kind):
    assert_as_eager(kind, [name for name in names_of(kind) if name not in BREAKING], fullgraph=True)


@pytest.mark.parametrize(
    ("kind", "name"), [(kind, name) for kind in MAKERS for name in names_of(kind) if name in BREAKING]
)
def test_a_method_that_breaks_the_graph_gives_its_eager_result(kind, name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    call, given, eager = call_of(name, MAKERS[kind]), MAKERS[kind](), MAKERS[kind]()
    assert shown((Compiled(call)(given), given)) == shown((call(eager), eager))


def test_without_the_hooks_as_under_another_version_of_torch_a_dict_breaks_the_graph(monkeypatch):
    for owner, name, _ in hooks.HOOKS:
        monkeypatch.setattr(owner, name, getattr(owner, name).__wrapped__)

    def function(td, step, rays):
        td["z"] = td.view(-1).clone()["x"].view(2, 2) + len(td)
        td.set("w", step.set("x", td["z"]).x * rays.reshape((-1,))[0].x)
        return btt.TensorDict({"a": torch.stack([td, td + 1])}, [2])

    def result(run):
        return shown(run(*(make() for make in MAKERS.values())))

    with pytest.raises(Unsupported):
        result(Compiled(function, fullgraph=True))
    assert result(Compiled(function)) == result(function)
