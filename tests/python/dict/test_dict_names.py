"""tensordict's functions, conversions and lesser methods, each beside the real one."""

import collections
import dataclasses
import io
import pydoc

import jax
import numpy as np
import pytest
import tensordict
import torch
import torch.nn.functional as F
from hypothesis import given
from hypothesis import strategies as st

import batchtree as bt
import batchtree.torch as btt
from support.dict_chains import outcome

KINDS = {
    "torch": lambda x: x,
    "numpy": torch.Tensor.numpy,
    "jax": lambda x: jax.numpy.array(x.numpy()),
    "batchtree": lambda x: bt.Tensor(x.numpy()),
}
Step = collections.namedtuple("Step", "obs more")


@dataclasses.dataclass
class Sample:
    x: torch.Tensor
    name: str = "first"


def values(*shape):
    """With ties."""
    return torch.randint(5, shape, generator=torch.Generator().manual_seed(sum(shape))).float()


def make(lib, convert=lambda x: x):
    nested = lib.TensorDict({"c": convert(values(2, 3, 4))}, [2, 3, 4])
    entries = {"b": convert(values(2, 3, 2)), "a": convert(values(2, 3, 2) + 1), "n": nested}
    return lib.TensorDict(entries, [2, 3], names=["x", "y"])


def labelled(lib):
    return lib.TensorDict(x=values(2, 3), split="train", file=["a", "b"], n={"y": values(2)}, batch_size=[2])


def shown(x):
    """Plain data that is equal for equal results of the two libraries."""
    if isinstance(x, bt.TensorDict | tensordict.TensorDict):
        return tuple(x.batch_size), list(x.names), {key: shown(x[key]) for key in x.keys()}  # noqa: SIM118
    if bt.is_tensorclass(x) or tensordict.is_tensorclass(x):
        return type(x).__name__, shown(x._tensordict)
    if isinstance(x, np.ndarray) and x.dtype.names:
        return x.dtype, x.shape, x.tobytes()
    if hasattr(x, "dtype"):
        # JAX has no 64-bit dtypes unless it is told to.
        dtype = str(x.dtype).rpartition(".")[2].replace("int64", "int32").removesuffix("ean")
        return dtype, tuple(x.shape), np.round(np.array(x.tolist(), float), 4).astype(str).tolist()
    if isinstance(x, dict):
        return {key: shown(each) for key, each in x.items()}
    if isinstance(x, tuple | list):
        return isinstance(x, list), [shown(each) for each in x]
    return x


def assert_same(name, ours, theirs):
    (mine, our_error), (expected, their_error) = ours, theirs
    # Only the cases that are meant to fail may, so that a slip in one cannot pass for agreement.
    assert (their_error is not None) == name.startswith("bad"), their_error
    if their_error is not None:
        kind = next(cls for cls in type(their_error).__mro__ if cls.__module__ == "builtins")
        assert isinstance(our_error, kind), our_error
    elif our_error is not None:
        raise our_error
    else:
        assert shown(mine) == shown(expected)


def in_block(td, view):
    with view(td) as inside:
        inside["new"] = inside["a"] * 2
    return td


def reloaded(td, into, **options):
    return into.load_state_dict(td.state_dict(**options))


METHODS = {
    "cat_tensors": lambda td: td.cat_tensors("a", "b", out_key=("m", "ab"), dim=-1),
    "cat_tensors kept": lambda td: td.cat_tensors("a", ("n", "c"), out_key="a", dim=2, keep_entries=True),
    "stack_tensors": lambda td: td.stack_tensors("a", "b", out_key="a", dim=-1),
    "bad cat_tensors": lambda td: td.cat_tensors("a", "b", out_key="ab"),
    "bad cat_tensors key": lambda td: td.cat_tensors("a", "z", out_key="ab", dim=2),
    "cat_from_tensordict": lambda td: [td.cat_from_tensordict(-1, sorted=order) for order in (None, True)],
    "stack_from_tensordict": lambda td: td.exclude("n").stack_from_tensordict(1, sorted=["a", "b"]),
    "bad cat_from_tensordict": lambda td: td.cat_from_tensordict(-1, sorted=["a"]),
    "tensor_split": lambda td: [td.tensor_split(n, 1) for n in (2, 5, [2, 1, -1, 9], torch.tensor([1]))],
    "bad tensor_split": lambda td: td.tensor_split(0),
    "atleast": lambda td: (td[0, 0].atleast_1d(), td[0].atleast_2d(), td[0].atleast_3d(), td.atleast_1d()),
    "atleast block": lambda td: in_block(td[0].exclude("n"), lambda x: x.atleast_3d()).rename(None),
    "flips": lambda td: (td.fliplr(), td.flipud()),
    "bad fliplr": lambda td: td[0].fliplr(),
    "rot90": lambda td: [td.rot90(k, dims) for k in range(-1, 4) for dims in ((0, 1), (-1, 0))],
    "rot90 block": lambda td: in_block(td, lambda x: x.rot90()),
    "rename_keys": lambda td: td.rename_keys({"a": "b", "b": "a", ("n", "c"): "c", "z": "y"}, strict=False),
    "bad rename_keys": lambda td: td.rename_keys({"a": "b"}),
    "bad rename_keys absent": lambda td: td.rename_keys({"z": "y"}),
    "maybe_dense_stack": lambda td: type(td).maybe_dense_stack([td.rename(None)] * 2, 1),
    "cummin": lambda td: td.exclude("n").cummin(1),
    "cummax": lambda td: td.exclude("n").cummax(-2),
    "cummax with nan": lambda td: (td / td).exclude("n").cummax(1),
    "cummax values": lambda td: td.exclude("n").cummax(1, return_indices=False),
    "cummin reduce": lambda td: td.exclude("n").cummin(1, reduce=True),
    "quantile": lambda td: (td.quantile(0.3), td.quantile(0.3, (1,)), td.quantile(0.3, -2, True)),
    "quantile several": lambda td: td.quantile(torch.tensor([0.25, 0.5]), 1),
    "quantile features": lambda td: td.quantile(0.3, "feature"),
    "quantile lower": lambda td: td.quantile(0.3, 1, interpolation="lower"),
    "quantile reduce": lambda td: [td.quantile(0.3, reduce=True), td.quantile(0.3, "feature", reduce=True)],
    "bad quantile": lambda td: td.quantile(1.5),
    "isreal": lambda td: td.isreal(),
    "new_tensor": lambda td: td.new_tensor([[1, 2]]),
    "new_tensor of a dict": lambda td: td.exclude("n").new_tensor(td[0].int()),
    "tolist": lambda td: (td.tolist(), td[0, 0].tolist(convert_tensors=True)),
    "tolist nodes": lambda td: td.tolist(convert_nodes=False),
    "tolist first": lambda td: td.tolist(convert_tensors=True, tolist_first=True),
    "to_namedtuple": lambda td: (td.to_namedtuple(), td.to_namedtuple().n._fields),
    "to_struct_array": lambda td: td.exclude("n").to_struct_array(),
    "state_dict": lambda td: (td.state_dict(prefix="p."), td.state_dict(flatten=False)),
    "load_state_dict": lambda td: [reloaded(td, td * 0, flatten=flat) for flat in (True, False)],
    "load_state_dict locked": lambda td: reloaded(td, (td * 0).lock_()),
    "load_state_dict more": lambda td: (td.select("a") * 0).load_state_dict(td.state_dict(), strict=False)[
        "b"
    ],
    "bad load_state_dict": lambda td: reloaded(td, td.exclude("a")),
    "as_tensor": lambda td: (td.lock_().as_tensor().is_locked, td.clear_refs_for_compile_()),
    "auto_device_": lambda td: str(td.lock_().auto_device_().device),
}


# JAX compiles each operation that it meets, so it gets those that have code for it.
FOR_JAX = ("auto_device_", "cat_tensors", "cummax values", "isreal", "new_tensor", "quantile lower", "tolist")


@pytest.mark.parametrize(
    ("name", "kind"), [(name, kind) for name in METHODS for kind in KINDS if kind != "jax" or name in FOR_JAX]
)
def test_a_method_gives_or_raises_what_tensordicts_does(name, kind):
    call = METHODS[name]
    assert_same(name, outcome(call, make(bt, KINDS[kind])), outcome(call, make(tensordict)))


def tensorclass_of(lib):
    @lib.tensorclass
    class Pair:
        a: torch.Tensor
        b: torch.Tensor

    return Pair


def pair(lib, rows=3):
    return tensorclass_of(lib)(values(rows, 2), values(rows), batch_size=[rows])


def modules(count=2):
    torch.manual_seed(0)
    return [torch.nn.Sequential(torch.nn.Linear(2, 3), torch.nn.BatchNorm1d(3)) for _ in range(count)]


def with_kinds(td):
    kinds = {key: (isinstance(x, torch.nn.Parameter), x.requires_grad) for key, x in td.items(True, True)}
    return td, td.is_locked, kinds


def sequences(lib, batched=True):
    return [
        lib.TensorDict(a=values(n, 2), n={"b": values(n).long()}, s=f"{n}", batch_size=[n] if batched else [])
        for n in (2, 1, 3)
    ]


def gradients(lib, run):
    weights = lib.TensorDict(u=values(3), n={"v": values(3, 2)}, batch_size=[3]).requires_grad_()
    return run(weights, weights * weights), weights.grad


def records():
    return np.array([(1, [2.0, 3.0], (4,))] * 3, [("i", "i8"), ("v", "f4", 2), ("n", [("k", "i8")])])


def tree():
    return [values(3), {"a": (values(3, 2), Step(values(3), {"z": values(3)})), 7: values(3)}]


def close(lib, change, **options):
    return lib.assert_close(make(lib), change(make(lib)), **options)


def swapped(lib, **options):
    module = modules(1)[0]
    before = (lib.from_module(module).data * 0).to_module(module, **options)
    return before, isinstance(module[0].weight, torch.nn.Parameter), module[0].weight


FUNCTIONS = {
    "NestedKey": lambda lib: [
        isinstance(x, lib.NestedKey) for x in ("a", ("a", ("b",)), (), ("a", 1), ["a"])
    ],
    "unravel_key": lambda lib: [lib.unravel_key(x) for x in ("a", ("a",), (("a", "b"), "c"), ("a", 1), ())],
    "bad unravel_key": lambda lib: lib.unravel_key(1),
    "unravel_key_list": lambda lib: lib.unravel_key_list([("a",), ("a", ("b",))]),
    "assert_close": lambda lib: close(lib, lambda td: td + 1e-6) and lib.assert_allclose_td(*[pair(lib)] * 2),
    "assert_close loosely": lambda lib: close(lib, lambda td: td + 0.1, rtol=0, atol=0.2),
    "assert_close in part": lambda lib: close(lib, lambda td: td.exclude("a"), intersection=True),
    "bad assert_close": lambda lib: close(lib, lambda td: td + 1e-3),
    "bad assert_close dtype": lambda lib: close(lib, lambda td: td.double()),
    "bad assert_close keys": lambda lib: close(lib, lambda td: td.exclude(("n", "c"))),
    "bad assert_close tensor": lambda lib: close(lib, lambda td: td["a"]),
    "pad_sequence": lambda lib: lib.pad_sequence(sequences(lib), return_mask=True),
    "pad_sequence unbatched": lambda lib: lib.pad_sequence(sequences(lib, False), return_mask=("m", "k")),
    "pad_sequence left": lambda lib: lib.pad_sequence(
        sequences(lib), padding_value={("n", "b"): -1}, padding_side="left", return_mask=True
    ),
    "pad_sequence tensorclass": lambda lib: lib.pad_sequence([(both := pair(lib)), both[:1]]),
    "bad pad_sequence": lambda lib: lib.pad_sequence([]),
    "bad pad_sequence scalars": lambda lib: lib.pad_sequence([lib.TensorDict(a=1)]),
    "pad_sequence common keys": lambda lib: lib.pad_sequence(
        [td.exclude(key) for td, key in zip(sequences(lib), ("z", "n", "z"), strict=True)]
    ),
    "merge": lambda lib: lib.merge_tensordicts(labelled(lib).exclude("split", "n"), labelled(lib) * 2),
    "merge callback": lambda lib: [
        lib.merge_tensordicts(make(lib), make(lib).exclude("b") * 2, callback_exist=callback)
        for callback in (torch.sub, {("n", "c"): torch.add})
    ],
    "bad merge": lambda lib: lib.merge_tensordicts(make(lib)),
    "make_tensordict": lambda lib: lib.make_tensordict(
        {"a": values(3, 2)}, b=values(3), auto_batch_size=True
    ),
    "make_tensordict sized": lambda lib: lib.make_tensordict(a=values(3, 2), rate=0.5, batch_size=[3]),
    "from_module": lambda lib: with_kinds(lib.from_module(modules()[0])),
    "from_module state": lambda lib: with_kinds(lib.from_module(modules()[0], use_state_dict=True)),
    "from_module as one": lambda lib: dict(lib.from_module(modules()[0], as_module=True).named_parameters()),
    "from_modules": lambda lib: with_kinds(lib.from_modules(*modules())),
    "from_modules shared": lambda lib: lib.from_modules(*modules(1) * 2, expand_identical=True)[
        "0", "weight"
    ].stride(),
    "to_module": lambda lib: swapped(
        lib, preserve_module_state=False, swap_dest=lib.from_module(modules()[0], lock=False)
    ),
    "from_any": lambda lib: lib.TensorDict.from_any(
        {"t": (values(3), Sample(values(3))), "r": records(), "s": Step(values(3), "x")}, auto_batch_size=True
    ),
    "makers of the package": lambda lib: [
        lib.from_any((values(3),)),
        lib.from_dict({"a": values(3)}, batch_size=[3]),
        lib.from_tuple((values(3),), auto_batch_size=True),
        lib.fromkeys(["a", "b"], 2),
    ],
    "from_any leaves": lambda lib: [lib.TensorDict.from_any(x) for x in (3, "a", [1, 2], values(2))],
    "from_tuple": lambda lib: lib.TensorDict.from_tuple((values(3), (values(3, 2),)), batch_size=[3]),
    "from_list": lambda lib: lib.TensorDict.from_list([{"a": values(2)}] * 3, batch_size=[3, 2], names="uv"),
    "bad from_list": lambda lib: lib.TensorDict.from_list([{"a": 1}], batch_size=[2]),
    "from_namedtuple": lambda lib: lib.from_namedtuple(Step(values(3), Step(values(3), "x")), batch_size=[3]),
    "from_namedtuple torch's": lambda lib: lib.from_namedtuple(values(3, 2).max(1), auto_batch_size=True),
    "bad from_namedtuple": lambda lib: lib.from_namedtuple(Step(1, 2), auto_batch_size=True, batch_size=[]),
    "to_namedtuple": lambda lib: repr(
        lib.TensorDict(obs=1, more={"obs": 2, "more": "x"}).to_namedtuple(Step)
    ),
    "from_dataclass": lambda lib: lib.from_dataclass(Sample(values(3)), auto_batch_size=True)[1:],
    "from_dataclass class": lambda lib: lib.from_dataclass(Sample)(values(3), batch_size=[3]),
    "from_dataclass method": lambda lib: [
        lib.TensorDict.from_dataclass(Sample(values(3)), batch_size=[3], as_tensorclass=flag)
        for flag in (False, True)
    ],
    "bad from_dataclass": lambda lib: lib.TensorDict.from_dataclass({}),
    "from_pytree": lambda lib: lib.from_pytree([values(3), {"a": (values(3),)}], auto_batch_size=True),
    "to_pytree": lambda lib: repr(lib.from_pytree(tree(), batch_size=[3])[1:].to_pytree()),
    "from_struct_array": lambda lib: lib.from_struct_array(records()),
    "to_struct_array": lambda lib: labelled(lib).to_struct_array(),
    "tolist": lambda lib: labelled(lib).tolist(),
    "new_zeros": lambda lib: make(lib).new_ones(2, requires_grad=True, empty_lazy=True)["a"].requires_grad,
    "complex32": lambda lib: make(lib).complex32().dtype,
    "data_ptr": lambda lib: [
        shown((td := make(lib))[1].data_ptr(storage=flag) - td.data_ptr()) for flag in (False, True)
    ],
    "backward": lambda lib: gradients(lib, lambda _, y: y.sum().backward()),
    "backward given": lambda lib: gradients(lib, lambda x, y: y.backward(x.data, inputs=x.select("u"))),
    "bad backward": lambda lib: gradients(lib, lambda _, y: y.backward()),
    "bad backward key": lambda lib: gradients(lib, lambda x, y: y.backward(x.select("u"))),
    "grad": lambda lib: gradients(lib, lambda x, y: torch.autograd.grad(y, x, torch.ones_like(y))),
    "grad unused": lambda lib: gradients(
        lib, lambda x, y: torch.autograd.grad(y.select("u").sum(), x, allow_unused=True)
    ),
    "losses": lambda lib: [
        loss(make(lib).exclude("n"), make(lib) * 0.5, reduction=reduction)
        for loss in (F.l1_loss, F.mse_loss, F.smooth_l1_loss)
        for reduction in ("mean", "sum", "none")
    ],
    "loss module": lambda lib: torch.nn.MSELoss()(make(lib), -make(lib)),
    "torch's functions": lambda lib: [
        *(f(make(lib)) for f in (torch.fliplr, torch.flipud, torch.rot90, torch.atleast_3d, torch.isreal)),
        torch.tensor_split(make(lib), sections=2, dim=1),
        torch.rsub(make(lib), 9).rename(None),
    ],
    "tensorclass": lambda lib: [
        (both := pair(lib)).tensor_split(2),
        both.quantile(0.5, 0),
        both.cummax(0, return_indices=False),
        both.flipud(),
        both.tolist(),
        both.state_dict(),
        reloaded(both, both * 0),
        both.to_namedtuple(),
    ],
}


@pytest.mark.parametrize("name", FUNCTIONS)
def test_a_function_gives_or_raises_what_tensordicts_does(name):
    assert_same(name, outcome(FUNCTIONS[name], btt), outcome(FUNCTIONS[name], tensordict))


@given(
    st.lists(st.integers(0, 3), min_size=1, max_size=4),
    st.integers(0, 2),
    st.integers(0, 1),
    st.sampled_from(["left", "right"]),
    st.sampled_from(["torch", "numpy"]),
)
def test_any_sequences_are_padded_as_in_tensordict(lengths, rank, dim, side, kind):
    def padded(lib, convert):
        shapes = [(n, 2) if dim == 0 else (2, n) for n in lengths]
        rows = [lib.TensorDict({"x": convert(values(*shape, 3))}, shape[:rank]) for shape in shapes]
        return shown(lib.pad_sequence(rows, dim, 9, return_mask=True, padding_side=side))

    assert padded(bt, KINDS[kind]) == padded(tensordict, KINDS["torch"])


def test_gradients_flow_through_padding_and_joining():
    x = torch.ones(3, requires_grad=True)
    batch = btt.pad_sequence([btt.TensorDict(a=x[:1], b=x), btt.TensorDict(a=x, b=x)])
    batch.cat_tensors("a", "b", out_key="ab", dim=1).sum().backward()
    assert x.grad.tolist() == [4, 3, 3]


def test_a_loss_uses_its_options():
    td = make(btt)
    assert F.smooth_l1_loss(td, -td, beta=9.0)["a"] == F.smooth_l1_loss(td["a"], -td["a"], beta=9.0)
    assert F.huber_loss(td, -td, delta=2.0)["a"] == F.huber_loss(td["a"], -td["a"], delta=2.0)


def test_a_loss_of_tensorclasses_is_one():
    both = pair(btt)
    loss = F.mse_loss(both, both * 2)
    assert type(loss) is type(both)
    assert loss.b == F.mse_loss(both.b, both.b * 2)


def test_grad_pairs_entries_by_key_and_takes_tensors_beside_dicts():
    x = btt.TensorDict(u=torch.ones(2), v=torch.ones(2)).requires_grad_()
    weights = btt.TensorDict(v=torch.full((2,), 5.0), u=torch.ones(2))
    assert torch.autograd.grad(x * 2, x, weights)["v"].tolist() == [10, 10]
    of_dict, of_tensor = torch.autograd.grad((x["u"] * x["v"]).sum(), (x, x["u"]))
    assert of_dict["v"].tolist() == of_tensor.tolist() == [1, 1]


@pytest.mark.parametrize("change", [lambda td: td + 1e-3, lambda td: td.double(), lambda td: td[:1]])
def test_assert_close_compares_numpys_arrays_as_torchs(change):
    td = make(bt, KINDS["numpy"])
    assert bt.assert_close(td + 1e-6, td)
    assert bt.assert_close(td, make(tensordict))
    with pytest.raises(AssertionError, match=r"key \('b',\) does not match"):
        bt.assert_close(td, change(td))


@pytest.mark.parametrize("flatten", [True, False])
@pytest.mark.parametrize(("writer", "reader"), [(btt, btt), (btt, tensordict), (tensordict, btt)])
def test_a_state_dict_goes_through_a_file_and_between_the_libraries(writer, reader, flatten):
    source = labelled(writer) if writer is reader else labelled(writer).exclude("file")
    torch.save(source.state_dict(flatten=flatten), file := io.BytesIO())
    target = (labelled(reader) * 0).select(*source.keys()).set("split", "test")
    array = target["x"]
    if writer is reader:
        target["file"] = ["c", "d"]
    assert shown(target.load_state_dict(torch.load(io.BytesIO(file.getvalue())))) == shown(source)
    assert torch.equal(array, source["x"])


def test_a_key_with_a_dot_is_loaded_back_unless_it_is_ambiguous():
    td = btt.TensorDict({"a.b": values(2)}, [2])
    assert shown(reloaded(td, td * 0)) == shown(td)
    with pytest.raises(bt.Error, match=r"two entries would be named 'a\.b'"):
        td.set(("a", "b"), values(2)).state_dict()


@pytest.mark.parametrize(
    "work",
    [
        lambda td: td.cat_tensors("a", "b", out_key="ab"),
        lambda td: td.load_state_dict((td * 0).set("a", values(2, 3, 5)).state_dict()),
        lambda td: td.load_state_dict({"b": values(2, 3, 2) * 0, "z": values(7)}, strict=False),
        lambda td: td.lock_().load_state_dict({"b": values(2, 3, 2) * 0, "z": values(2, 3)}, strict=False),
    ],
)
def test_a_call_that_fails_changes_nothing(work):
    td = make(btt)
    with pytest.raises(bt.Error):
        work(td)
    assert shown(td) == shown(make(btt))


def test_a_loader_does_not_take_a_dicts_data_for_its_progress():
    td = btt.TensorDict({"x": torch.arange(4)}, [4])
    loader = btt.DataLoader(td, batch_size=2, collate_fn=list)
    next(iter(loader))
    assert "tensor(" not in repr(loader.state_dict())


def test_a_tensorclass_makes_instances_and_may_have_fields_named_as_these_methods():
    class Run(btt.TensorClass):
        quantile: torch.Tensor
        state_dict: torch.Tensor
        map: str = "maze"

    run = Run.from_list([{"quantile": 0.5, "state_dict": 1}] * 2)
    assert isinstance(run, Run)
    assert run.quantile.tolist() == [0.5, 0.5]
    assert Run(values(1), values(1)).map == "maze"


def test_each_absent_method_says_what_to_use():
    absent = [
        name for name in dir(tensordict.TensorDict) if name[0] != "_" and not hasattr(btt.TensorDict, name)
    ]
    assert "lazy_stack" in absent
    for owner in (btt.TensorDict, make(bt), pair(btt)):
        for name in absent:
            with pytest.raises(AttributeError, match=rf"has no {name}; \w+"):
                getattr(owner, name)
    assert "tensor_split" in pydoc.render_doc(btt.TensorDict)


@pytest.mark.parametrize("module", [bt, btt])
def test_each_absent_import_says_what_to_use(module):
    absent = [name for name in tensordict.__all__ if not hasattr(module, name)]
    assert "LazyStackedTensorDict" in absent
    for name in absent:
        with pytest.raises(ImportError, match=rf"has no {name}; \w+"):
            exec(f"from {module.__name__} import {name}")
    with pytest.raises(AttributeError, match="use stack"):
        module.lazy_stack  # noqa: B018
    with pytest.raises(ImportError, match="cannot import name 'stak'"):
        exec(f"from {module.__name__} import stak")
