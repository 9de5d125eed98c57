"""Dicts and classes of them under `torch.compile` and `torch.export`, against their eager results."""

import copy
import dataclasses
import gc
import weakref

import numpy as np
import pytest
import tensordict.nn
import torch
from torch._dynamo.exc import Unsupported
from torch.utils.checkpoint import checkpoint

import batchtree as bt
import batchtree.torch as btt
from batchtree.torch import TensorDict
from support.compiling import Compiled, shown


@btt.tensorclass
class Step:
    obs: torch.Tensor
    reward: torch.Tensor = None
    name: str = "step"

    def gain(self):
        return self.obs.sum(-1) * 2


@dataclasses.dataclass
class Frustums(btt.TensorDataclass):
    origins: torch.Tensor
    areas: torch.Tensor


@dataclasses.dataclass
class Rays(btt.TensorDataclass):
    frustums: Frustums
    near: torch.Tensor
    far: torch.Tensor | None = None
    metadata: dict = dataclasses.field(default_factory=dict)
    scene: str = "garden"

    def __post_init__(self):
        super().__post_init__()
        self.doubled = self.near * 2


def values(*shape, start=0):
    return torch.arange(start, start + np.prod(shape), dtype=torch.float32).view(shape)


def make_dict(rows=4, start=0):
    return TensorDict({"x": values(rows, 2, 3, start=start), "n": {"y": values(rows, 2) + 1}}, [rows, 2])


def make_step(rows=4, start=0):
    return Step(values(rows, 2, 3, start=start), batch_size=[rows, 2])


def make_rays(rows=4, start=0):
    frustums = Frustums(values(rows, 2, 3, start=start), values(1))
    return Rays(frustums, values(rows, 1, 1), metadata={"depth": values(rows, 2, 1)})


def assert_as_eager(function, make, **options):
    compiled = Compiled(function, **options)
    for start in (0, 5):
        given, eager = make(start=start), make(start=start)
        assert shown(compiled(given)) == shown(function(eager))
        assert shown(given) == shown(eager)
    return compiled


def changes_entries(td):
    td["new"] = td["x"] + 1
    td["n", "deep", "z"] = td.pop("x")
    td["x"] = td["n", "y"] * 2
    td["n"].rename_key_("y", "w")
    del td["new"]
    td.update({"u": td["x"]}).setdefault("note", "text")
    return td["note"]


def writes_rows(td):
    td[0] = td[1]
    td[torch.tensor([1, 2])] = 7
    td[2:]["x"].mul_(2)
    td.set_("x", td["x"] + 1).lerp_(td * 2, 0.5)
    td += 1


def writes_through_a_view(td):
    with td.view(-1) as flat:
        flat["z"] = flat["x"].sum(-1)


def catches_a_missing_key(td):
    try:
        return td["absent"]
    except KeyError:
        return td["x"] + 1


def builds(td):
    made = TensorDict({"a": td["x"] * 2, ("b", "c"): td["n"], "name": "run"}, td.batch_size, device="cpu")
    made.names = ["row", "side"]
    return made.lock_(), TensorDict(loss=td["x"].mean(), count=3), type(td)({"x": td["x"]}, batch_size=4)


def sets_fields(step):
    step.reward = step.gain()
    step.name = "other"
    return step.name, Step(step.obs + 1, batch_size=step.batch_size)


SCALING = tensordict.nn.TensorDictModule(lambda y: y * 2, [("n", "y")], [("out", "z")])
ROWS = torch.tensor([1, 0])
WHOLE = {
    "reading": lambda td: (td["n", "y"] + 1, td.get("absent", 3), "x" in td, ("n", "y") in td.keys(True)),
    "listing": lambda td: (td.keys(True, True), [v * 2 for v in td.values(True, True)], dict(td.items())),
    "attributes": lambda td: (td.batch_size, len(td), td.names, td.device, td.ndim, td.numel(), td.dtype),
    "changing entries": changes_entries,
    "writing rows": writes_rows,
    "a block": writes_through_a_view,
    "quantiles": lambda td: (td.quantile(0.5, 0), td.quantile([0.1, 0.9], 1)),
    "a missing key": catches_a_missing_key,
    "construction": builds,
    "indexing": lambda td: (td[1], td[1:, None], td[[0, 2]], td[torch.tensor([3, 0]), 1], [*td][2]),
    "named rows": lambda td: (td.rename("a", "b")[:, ROWS], td.rename("a", "b").gather(0, ROWS[None])),
    "operators": lambda td: (td * td["n", "y"], td["n", "y"] - td, td["n", "y"] < td, ~(td > 2), td.max(0)),
    "shapes": lambda td: (td.view(-1), td.permute(1, 0).reshape(2, 4), td.expand(2, 4, 2), td.split(3)),
    "joins": lambda td: (torch.stack([td, td * 2], 1), torch.cat([td, td]), bt.stack([td[0], td[1]])),
    "copies": lambda td: (td.select("x").clone(), td.exclude("x").detach(), td.to("cpu", torch.float64)),
    "apply": lambda td: (td.apply(torch.neg), td.named_apply(lambda k, a, b: a * b + len(k), td + 1)),
    "arithmetic": lambda td: (1 - td * td / 2, (-td).abs() ** 2, td > 3, td.mean(0), torch.zeros_like(td)),
    "a nested instance": lambda td: td.set("step", Step(td["x"], batch_size=[4, 2]))[0]["step"].gain(),
    "an iterator": lambda td: (bt.cat(row * 2 for row in td), torch.randn_like(td).batch_size),
    "keys": lambda td: [isinstance(key, btt.NestedKey) for key in ("a", ("a", "b"), ("a", 1))],
    "a loss": lambda td: torch.nn.functional.mse_loss(td, td * 2),
    "a pytree": lambda td: torch.utils._pytree.tree_map(torch.neg, td),
    "vmap": lambda td: (torch.vmap(lambda row: row * 2)(td), torch.vmap(torch.sin)(td["x"])),
    "tensordict's module": lambda td: SCALING(td),
    "tensordict's dict": lambda td: list((tensordict.TensorDict(a={"b": td["x"]}) == 1).items(True, True)),
    "checkpoint": lambda td: checkpoint(lambda d: d[1:].apply(torch.sin)["x"], td, use_reentrant=False),
}
WHOLE_STEPS = {
    "fields": sets_fields,
    "methods": lambda step: (step[:2], step.view(-1).gain(), step * 2, torch.stack([step, step]), len(step)),
}
WHOLE_RAYS = {
    "rows": lambda rays: (rays[:2], rays[0].doubled, rays[torch.tensor([1, 0])].frustums, len(rays)),
    "methods": lambda rays: (
        rays.flatten(),
        rays.permute(1, 0).shape,
        rays.to("cpu"),
        torch.cat([rays, rays]),
    ),
    "iteration": lambda rays: [row.near for row in rays[:2]],
    "construction": lambda rays: Rays(rays.frustums, rays.near[0, 0] + 1),
}


@pytest.mark.parametrize(
    ("function", "make"),
    [
        pytest.param(function, make, id=f"{make.__name__[5:]}: {name}")
        for table, make in ((WHOLE, make_dict), (WHOLE_STEPS, make_step), (WHOLE_RAYS, make_rays))
        for name, function in table.items()
    ],
)
def test_everyday_code_is_traced_whole_and_once(function, make):
    assert assert_as_eager(function, make, fullgraph=True).traces == 1


def breaks_inside_a_block(td):
    with td.view(-1) as flat:
        torch._dynamo.graph_break()
        flat["z"] = flat["x"].sum(-1)


def breaks_before_a_block(td):
    flat = td.view(-1)
    torch._dynamo.graph_break()
    with flat:
        flat["z"] = flat["x"].sum(-1)


def breaks_between_writes(td):
    made = td.select("x")
    td["made"] = made
    torch._dynamo.graph_break()
    made["z"] = td["x"] + 1
    return td["made", "z"], td["made"] is made


def relabels(td):
    td.batch_size = [4]
    td.names = ["row"]
    return td.lock_()["x"] * 2


def unlocks(td):
    with td.lock_().unlock_():
        td["z"] = td["x"] * 2


def breaks_before_a_block_over_its_own_dict(td):
    made = td * 2
    flat = made.view(-1)
    torch._dynamo.graph_break()
    with flat:
        flat["z"] = flat["x"].sum(-1)
    return made


def changes_a_stored_list(td):
    steps = [1]
    td.set_non_tensor("steps", steps)
    steps.append(2)


BROKEN = {
    "a list that changes": changes_a_stored_list,
    "before a block over its own dict": breaks_before_a_block_over_its_own_dict,
    "text by row": lambda td: td[:2, 0].set("s", ["a", "b"])[ROWS],
    "inside a block": breaks_inside_a_block,
    "before a block": breaks_before_a_block,
    "between writes": breaks_between_writes,
    "new labels": relabels,
    "a lock": unlocks,
    "values": lambda td: ((td > 0).all(), td[td["n", "y"] > 3], td.to_dict(convert_tensors=True)),
    "memory": lambda td: (td.consolidate().is_consolidated(), copy.deepcopy(td), repr(td + 1)),
    "other arrays": lambda td: bt.TensorDict({"a": np.ones(3), "b": ["x", "y", "z"]}, [3])[1:],
}


@pytest.mark.parametrize("name", BROKEN)
def test_what_breaks_the_graph_gives_the_eager_result(name):
    assert_as_eager(BROKEN[name], make_dict)


def test_a_file_is_written_when_the_function_runs_and_never_while_it_is_traced(tmp_path):
    def saves(td):
        (td * 2).memmap(str(tmp_path / "saved"))

    with pytest.raises(Unsupported, match="batchtree cannot trace memmap"):
        Compiled(saves, fullgraph=True)(make_dict())
    assert not list(tmp_path.iterdir())
    Compiled(saves)(make_dict())
    assert (TensorDict.load_memmap(tmp_path / "saved") == make_dict() * 2).all()


def test_an_error_is_the_eager_one():
    with pytest.raises(bt.ShapeError, match='"z"'):
        Compiled(lambda td: td.set("z", torch.ones(3)))(make_dict())


def test_a_block_over_a_view_of_what_stayed_in_the_graph_raises():
    view = Compiled(lambda td: (td * 2).view(-1), fullgraph=True)(make_dict())
    with pytest.raises(bt.ArgumentError, match=r"made under torch\.compile"), view:
        pass


def test_no_graph_is_used_for_a_dict_that_it_does_not_suit():
    def function(td):
        td["z"] = td["x"] + 1
        return td[0].flatten_keys(), td.batch_size, td.get_non_tensor("note", None)

    def with_batch_size(sizes):
        return TensorDict(make_dict().to_dict(), sizes)

    makers = [
        make_dict,
        lambda: make_dict(rows=3),
        lambda: with_batch_size([4]),
        lambda: make_dict().set("more", values(4, 2)),
        lambda: make_dict().set(("n", "more"), values(4, 2)),
        lambda: make_dict().set("n", values(4, 2)),
        lambda: make_dict().set("n", make_step()),
        lambda: make_dict().set("n", TensorDict({}, [4, 2, 5])),
        lambda: make_dict().set("n", TensorDict({}, [4, 2, 6])),
        lambda: make_dict().select("n", "x"),
        lambda: make_dict().set("note", "a"),
        lambda: make_dict().set("note", "b"),
        lambda: make_dict().rename("row", "side"),
        lambda: make_dict().to("cpu"),
        lambda: make_dict().double(),
        lambda: bt.TensorDict(make_dict().to_dict(), [4, 2]),
    ]
    with torch._dynamo.config.patch(recompile_limit=64):
        compiled = Compiled(function)
        for make in makers:
            given, eager = make(), make()
            assert shown((compiled(given), given)) == shown((function(eager), eager))
        with pytest.raises(bt.LockedError):
            compiled(make_dict().lock_())


def test_a_dict_that_is_given_twice_is_one_dict():
    def function(a, b):
        a["z"] = a["x"] + 1
        return "z" in b

    compiled = Compiled(function, fullgraph=True)
    first, second = make_dict(), make_dict()
    assert compiled(first, first)
    assert not compiled(make_dict(), make_dict())
    assert not compiled(second, second.copy())
    assert compiled(second, second)


def test_results_are_the_callers_own_objects_where_they_are_in_eager_code():
    def function(td):
        made = TensorDict({"inner": td["n"]}, [4])
        return td, td["x"], made, made

    given = make_dict()
    td, x, made, again = Compiled(function, fullgraph=True)(given)
    assert list(map(id, (td, x, made, made["inner"]))) == list(
        map(id, (given, given["x"], again, given["n"]))
    )


def test_a_parameter_keeps_its_class():
    compiled = Compiled(lambda td: (td.entry_class("w"), (td * 2).entry_class("w")), fullgraph=True)
    assert compiled(TensorDict(w=torch.nn.Parameter(values(2)))) == (torch.nn.Parameter, torch.Tensor)


def test_values_that_are_only_passed_on_do_not_recompile():
    compiled = Compiled(lambda td: td.select("path", "x").set("z", td["x"] * 2), fullgraph=True)
    for paths in (["a", "b"], ["c", "d"]):
        assert compiled(TensorDict({"x": values(2), "path": paths}, [2]))["path"] == paths
    assert compiled.traces == 1


def test_one_graph_serves_every_size_where_only_keys_and_arithmetic_are_used():
    def function(td):
        td["z"] = td["x"].sum(-1)
        return TensorDict({"a": (td * 2).apply(torch.sin), "b": td["z"] / td.batch_size[0]}, td.batch_size)

    compiled = Compiled(function, fullgraph=True)
    for rows in (3, 4, 5, 9):
        assert shown(compiled(make_dict(rows))) == shown(function(make_dict(rows)))
    assert compiled.traces == 2


@pytest.mark.parametrize(
    "function",
    [
        lambda td: td.set("z", torch.ones(5, 2)),
        lambda td: TensorDict({"x": td["x"]}, [5]),
        lambda td: TensorDict({"x": td["x"]}, 5),
        lambda td: td.apply(lambda x: torch.ones(5, 2)),
    ],
)
def test_a_graph_for_every_size_still_checks_the_batch_size(function):
    compiled = Compiled(function, dynamic=True)
    compiled(make_dict(5))
    with pytest.raises(bt.ShapeError):
        compiled(make_dict(6))


def test_a_subclass_that_replaces_a_method_has_it_called_each_time():
    calls = []

    class Counting(TensorDict):
        def update(self, *args, **options):
            calls.append(1)
            return super().update(*args, **options)

    compiled = Compiled(lambda td: td.replace(z=td["x"] * 2)["z"])
    for _ in range(3):
        assert compiled(Counting({"x": values(2)}, [2])).tolist() == [0, 2]
    assert len(calls) == 3


def test_an_update_step_is_one_graph_with_the_eager_losses_and_weights():
    def trained(wrap):
        torch.manual_seed(0)
        net = torch.nn.Linear(3, 1)

        def update(batch):
            batch["value"] = net(batch["x"]).squeeze(-1)
            errors = batch[1:]["value"] - batch[:-1]["n", "y"]
            return TensorDict({"loss": errors.square().mean(), "errors": {"first": errors[0].detach()}})

        step, optimizer, losses = wrap(update), torch.optim.SGD(net.parameters(), 1e-3), []
        for start in range(4):
            optimizer.zero_grad()
            (loss := step(make_dict(start=start))["loss"]).backward()
            optimizer.step()
            losses.append(loss.item())
        return step, losses, net.weight

    compiled, *results = trained(lambda update: Compiled(update, fullgraph=True, backend="aot_eager"))
    torch.testing.assert_close(results, list(trained(lambda update: update)[1:]))
    assert compiled.traces == compiled.graphs == 1


def test_a_compiled_function_does_not_keep_its_argument_alive():
    compiled, td = Compiled(lambda td: td[1:] * 2, fullgraph=True), make_dict()
    compiled(td)
    references = weakref.ref(td), weakref.ref(td["x"])
    del td
    gc.collect()
    assert [reference() for reference in references] == [None, None]


class Running(torch.nn.Module):
    def __init__(self, function):
        super().__init__()
        self.function = function

    def forward(self, batch):
        return self.function(batch)


def acts(td):
    return TensorDict({"action": td["x"].tanh(), "rest": td[:, 0].exclude("x") * 2}, td.batch_size[:1])


@pytest.mark.parametrize("strict", [False, True])
@pytest.mark.parametrize(
    ("function", "make"),
    [(acts, make_dict), (lambda step: step[1:] * 2, make_step), (lambda rays: rays[1:], make_rays)],
)
def test_a_module_that_takes_and_returns_a_batch_is_exported(function, make, strict):
    program = torch.export.export(Running(function), (make(),), strict=strict)
    assert shown(program.module()(make(start=3))) == shown(function(make(start=3)))


def test_a_traced_index_refuses_values_that_differ_by_row():
    def shuffles(x):
        return TensorDict({"x": x, "path": ["a", "b"]}, [2])[x.argsort()]["x"]

    with pytest.raises(bt.DTypeError, match="cannot pick among values that are not arrays"):
        torch.export.export(Running(shuffles), (values(2),))
