"""Each method beside tensordict's, on torch, NumPy and JAX leaves."""

import operator

import jax
import numpy as np
import pytest
import tensordict
import torch

import batchtree as bt
from support.dict_chains import assert_matches, library_of, outcome

KINDS = {"torch": lambda x: x, "numpy": torch.Tensor.numpy, "jax": lambda x: jax.numpy.array(x.numpy())}
MASK = torch.tensor([[True, False, True], [False, False, True]])


def make(cls, convert=lambda x: x):
    def values(*features):
        return convert(
            torch.rand(2, 3, *features, generator=torch.Generator().manual_seed(len(features))) * 0.8 + 0.1
        )

    return cls({"a": values(2), "b": values(), "n": {"c": values(2, 2)}}, [2, 3], names=["x", "y"])


def like(td, tensor):
    """`tensor` as the kind of array that `td` holds."""
    leaf = td["a"]
    return (
        tensor
        if isinstance(leaf, torch.Tensor)
        else KINDS["numpy" if isinstance(leaf, np.ndarray) else "jax"](tensor)
    )


def then(td, _ignored):
    return td


def ones(td, *shape):
    return like(td, torch.ones(shape))


CALLS = {
    # Entries.
    "set inplace": lambda td: td.set("a", ones(td, 2, 3, 1), inplace=True).set(
        "z", ones(td, 2, 3), inplace=True
    ),
    "set_": lambda td: td.set_(("n", "c"), ones(td, 2, 3, 2, 2)),
    "set_ absent": lambda td: td.set_("z", ones(td, 2, 3)),
    "set_ misfit": lambda td: td.set_("a", ones(td, 3)),
    "get_at": lambda td: td.get_at("a", (1, slice(1, None), 0)),
    "get_at nested": lambda td: td.get_at("n", 1),
    "get_at absent": lambda td: td.get_at("z", 0, 5),
    "set_at_": lambda td: td.set_at_("a", ones(td, 2), (0, 1)).set_at_("b", 3, MASK),
    "update": lambda td: td.update(
        {"n": {"d": ones(td, 2, 3)}, ("m", "e"): ones(td, 2, 3)}, z=ones(td, 2, 3)
    ),
    "update some": lambda td: td.update(td * 2, keys_to_update=[("n", "c")]),
    "update inplace": lambda td: td.update(td + 1, inplace=True),
    "update from nested": lambda td: td.update(td["n"]),
    "update misfit": lambda td: td.update(td[0]),
    "update batch size": lambda td: td.update(td[0].rename(None), update_batch_size=True).rename(None),
    "update_": lambda td: td.update_({"b": ones(td, 2, 3), "z": ones(td, 2, 3)}),
    "update_ absent": lambda td: td.update_({"z": ones(td, 2, 3)}),
    "update_at_": lambda td: td.update_at_(td[1].clone(), 0),
    "copy_": lambda td: td.copy_(td * 3),
    "copy_at_": lambda td: td.copy_at_(td[1].clone(), 0),
    "replace": lambda td: td.replace(b=ones(td, 2, 3)),
    "pop": lambda td: (td.pop(("n", "c")), td.pop("z", 4), td),
    "pop absent": lambda td: td.pop("z"),
    "popitem": lambda td: (td.popitem(), td),
    "del": lambda td: then(td, operator.delitem(td, ("n", "c"))).del_("a"),
    "del absent": lambda td: td.del_("z"),
    "clear": lambda td: td.clear(),
    "setdefault": lambda td: (
        td.setdefault("a", ones(td, 2, 3)),
        td.setdefault(("n", "z"), ones(td, 2, 3)),
        td,
    ),
    "create_nested": lambda td: td.create_nested(("p", "q")),
    "filter_empty_": lambda td: list(then(td, td.create_nested("p").filter_empty_()).keys()),
    "in": lambda td: (("n", "c") in td, ("n", ("c",)) in td.keys(True), "c" in td),
    "keys": lambda td: [
        list(td.keys(nested, leaves)) for nested in (False, True) for leaves in (False, True)
    ],
    "items": lambda td: [list(td.items(True, leaves)) for leaves in (False, True)],
    "sorted": lambda td: (list(td.select("n", "a").values(True, True, sort=True)), td.sorted_keys),
    "keys as a set": lambda td: (
        td.keys() == {"n", "a", "b"},
        td.keys() - {"a"},
        td.keys() == td.select("n", "b", "a").keys(),
    ),
    "select": lambda td: td.select("b", ("n", "c"), "z", strict=False),
    "select absent": lambda td: td.select(("n", "z")),
    "select inplace": lambda td: then(td, td.select("a", inplace=True)),
    "exclude": lambda td: td.exclude("z", ("n", "c")),
    "rename_key_": lambda td: td.rename_key_("a", ("n", "a")).rename_key_("n", ("n", "below")),
    "rename_key_ safe": lambda td: td.rename_key_("a", "b", safe=True),
    "flatten_keys inplace": lambda td: then(td, td.flatten_keys("_", inplace=True)),
    "unflatten_keys collision": lambda td: td.set("n.c", td["b"]).unflatten_keys(),
    "empty": lambda td: (td.empty(), td.empty(True), td.empty(batch_size=[2])),
    "from_dict": lambda td: type(td).from_dict(td.to_dict(), auto_batch_size=True),
    "from_dict batch_dims": lambda td: type(td).from_dict(td.to_dict(), batch_dims=1),
    "auto_batch_size_": lambda td: td.exclude("b").copy().auto_batch_size_(),
    "batch_size": lambda td: then(td, setattr(td, "batch_size", [2])),
    "batch_size misfit": lambda td: setattr(td, "batch_size", [2, 3, 2]),
    "about": lambda td: (
        td.depth,
        td.numel(),
        td.dim(),
        td.size(1),
        td.bytes(),
        td.is_empty(),
        tuple(td.get_item_shape("a")),
    ),
    # Locks.
    "locked set": lambda td: td.lock_().set(("n", "z"), td["b"]),
    "locked del": lambda td: td.lock_().del_("a"),
    "locked new row key": lambda td: operator.setitem(td.lock_(), 0, {"z": ones(td, 3)}),
    "locked write": lambda td: td.lock_().set_("b", ones(td, 2, 3)),
    "unlock nested": lambda td: td.lock_()["n"].unlock_(),
    # Names.
    "rename": lambda td: (td.rename(x="p"), td.rename("p", None), td.rename(None)),
    "refine_names": lambda td: td.rename(None, "y").refine_names("p", ...),
    "refine_names conflict": lambda td: td.refine_names("p", "y"),
    "names repeated": lambda td: td.rename("p", "p"),
    # Shapes.
    "iter": lambda td: list(td),
    "narrow": lambda td: td.narrow(1, 1, 2),
    "movedim": lambda td: td.movedim(1, 0),
    "flip": lambda td: td.flip([0, 1]),
    "roll": lambda td: (td.roll(1, 1), td.roll(2)),
    "tile": lambda td: td.rename(None).tile((2, 1)),
    "expand_as": lambda td: td[:1].rename(None).expand_as(td),
    "repeat_interleave": lambda td: td.repeat_interleave(torch.tensor([2, 0, 1]), dim=1),
    "reshape inplace": lambda td: then(td, td.reshape(6, inplace=True)),
    "gather": lambda td: td.gather(1, torch.tensor([[2], [0]])),
    "gather out of range": lambda td: td.gather(1, torch.tensor([[3], [0]])),
    "pad": lambda td: library_of(td).pad(td, [1, 0, -1, 2], value=2.0),
    "stack misfit": lambda td: torch.stack([td, td[0]]),
    "stack keys": lambda td: torch.stack([td, td.exclude("a")]),
    "cat keys": lambda td: torch.cat([td, td.exclude("a")]),
    "stack out": lambda td: torch.stack([td[1], td[0]], out=td.clone()).rename(None),
    "mask and list": lambda td: (
        td[MASK],
        td[[1, 0], None, [2, 2]],
        td[True],
        td[:, torch.tensor([True, False, True])],
    ),
    "assign mix": lambda td: then(
        td, operator.setitem(td, (torch.tensor([1, 0]), slice(1, None)), td[:, :2] * 2)
    ),
    "assign suffix": lambda td: then(td, operator.setitem(td, slice(None), td[1].clone())),
    "assign dict": lambda td: then(
        td, operator.setitem(td.rename_(None), 0, {"b": ones(td, 3), "m": {"z": ones(td, 3, 4)}})
    ),
    "assign misfit": lambda td: operator.setitem(td, 0, td.clone()),
    # Arithmetic.
    "reflected": lambda td: (1 - td, 2 / td, 2 * td, td**2, td % 0.25, -td, abs(td)),
    "with arrays": lambda td: (td * like(td, torch.arange(3.0)), td + td[0], td / td.sum()),
    "in place": lambda td: operator.ipow(operator.itruediv(operator.isub(operator.iadd(td, td), 0.1), 2), 2),
    "alpha": lambda td: (
        td.add(td, alpha=2),
        td.sub(1, alpha=3),
        td.addcmul(td, td, value=2),
        td.addcdiv(td, td),
    ),
    "keys differ": lambda td: td + td.exclude("a"),
    "default": lambda td: (
        td.exclude("b").add(td.exclude("a"), default=torch.tensor(1.0)),
        td.mul(td.select("b"), default="intersection"),
    ),
    "bounds": lambda td: (
        td.clamp(0.3, 0.6),
        td.clamp_min(0.5),
        td.maximum(1 - td),
        td.minimum(0.5),
        td.lerp(td * 2, 0.25),
    ),
    "comparisons": lambda td: [
        each.rename(None)
        for each in (
            td > 0.5,
            td <= td,
            td == td,
            td != 1,
            ~(td < 0.3),
            (td > 0.2) & (td < 0.6),
            (td > 0.5) | (td < 0.2),
        )
    ],
    "truth": lambda td: ((td > 0).all(), (td > 0.5).all(), (td > 0.5).any(), (td > 0.5).rename(None).any(1)),
    "bool": bool,
    "where": lambda td: (
        td.where(like(td, MASK), td * 2),
        td.where(like(td, MASK), td.exclude("a") * 2, pad=7),
    ),
    "masked_fill_": lambda td: td.masked_fill_(like(td, MASK), -1),
    "fill_": lambda td: td.fill_("n", 4).fill_("b", 2),
    "new": lambda td: (
        td.rename(None).new_zeros(4),
        td.rename(None).new_ones(1, 2),
        td.rename(None).new_full([3], 2),
    ),
    "casts": lambda td: (
        td.half(),
        (td * 9).int(),
        td.bool(),
        td.to("cpu", torch.float16),
        td.type(torch.int16),
    ),
    "reduce over all": lambda td: [getattr(td, name)(reduce=True) for name in ("sum", "mean", "max", "std")],
    "reduce joined": lambda td: (td.sum("feature", reduce=True), td.select("b").mean(0, reduce=True)),
    "extremes": lambda td: (
        tuple(td.max(1)),
        td.rename(None).min(0, return_indices=False),
        td.max(),
        td.rename(None).amin(1, True),
    ),
    "norm": lambda td: (td.norm(), td.rename(None).logsumexp(1)),
    "softmax": lambda td: td.softmax(1),
    "rsub": lambda td: td.rsub(2, alpha=3),
    "key_transform": lambda td: td.select("a", "b").mean(0, key_transform=str.upper),
    "split_keys": lambda td: (
        td.split_keys(["a"], {("n", "c"): "c"}),
        td.separates("b"),
        td,
        td.param_count(),
    ),
    "compliant": lambda td: td.rename(None).exclude("b").auto_batch_size_(1, keep_compliant_size=True),
    # Functions.
    "apply": lambda td: td.apply(lambda x, y: x + y, td * 2),
    "apply default": lambda td: td.apply(lambda x, y: x if y is None else None, td.select("a"), default=None),
    "apply batch_size": lambda td: td.apply(lambda x: x[0], batch_size=[3]),
    "apply misfit": lambda td: td.apply(lambda x: x[0]),
    "apply_": lambda td: td.apply_(lambda x: x * 2),
    "apply nothing": lambda td: td.apply(lambda x: None),
    "named_apply": lambda td: td.named_apply(
        lambda key, x: x if key in ("a", ("n", "c")) else None, nested_keys=True
    ),
    "torch.where": lambda td: torch.where(MASK, td, td * 2),
    "torch functions": lambda td: (
        torch.unbind(td, 1),
        torch.split(td, 1),
        torch.squeeze(td[:1], 0),
        torch.exp(td),
        torch.sum(td, 0),
        torch.zeros_like(td),
        torch.full_like(td, 2),
        torch.permute(td, (1, 0)),
    ),
}
for reduction in ("sum", "nansum", "prod", "mean", "nanmean", "std", "var"):
    CALLS[reduction] = lambda td, name=reduction: [
        getattr(td, name)(*given) for given in ((), (1,), (-2, True), ("feature",))
    ]


MEANT_TO_FAIL = (
    "absent",
    "misfit",
    "safe",
    "collision",
    "lock",
    "conflict",
    "repeated",
    "range",
    " keys",
    "differ",
    "bool",
)


def assert_alike(ours, theirs):
    if isinstance(theirs, tensordict.TensorDictBase):
        assert_matches(ours, theirs)
    elif isinstance(theirs, torch.Tensor):
        torch.testing.assert_close(
            torch.as_tensor(ours if torch.is_tensor(ours) else np.array(ours)), theirs, equal_nan=True
        )
    elif isinstance(theirs, list | tuple):
        for mine, other in zip(ours, theirs, strict=True):
            assert_alike(mine, other)
    else:
        assert ours == theirs


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("name", CALLS)
def test_a_call_gives_or_raises_what_tensordicts_does(name, kind):
    ours, our_error = outcome(CALLS[name], make(bt.TensorDict, KINDS[kind]))
    theirs, their_error = outcome(CALLS[name], make(tensordict.TensorDict))
    if their_error is None:
        if our_error is not None:
            raise our_error
        assert_alike(ours, theirs)
    else:
        # Only the cases that are meant to fail may, so that a slip in one cannot pass for agreement.
        assert any(word in name for word in MEANT_TO_FAIL), their_error
        assert isinstance(
            our_error, next(cls for cls in type(their_error).__mro__ if cls.__module__ == "builtins")
        )


UNARY = [
    name for name, arity in bt._core.pointwise_functions().items() if arity == 1 and name != "bitwise_not"
]
SPECIAL = [-2.5, -1, -0.5, 0, 0.5, 1, 1.5, 30, float("inf"), -float("inf"), float("nan")]


@pytest.mark.parametrize("name", UNARY)
@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.int16])
def test_the_table_computes_for_numpy_what_torch_does(name, dtype):
    values = torch.tensor(SPECIAL if dtype.is_floating_point else [-2, 0, 1, 3], dtype=dtype)
    if name == "frac" and not dtype.is_floating_point:
        values = values.float()
    tree = bt.TensorDict({"x": values.numpy().copy()})
    expected = getattr(values, name)()
    torch.testing.assert_close(torch.from_numpy(getattr(tree, name)()["x"]), expected, equal_nan=True)
    if expected.dtype == values.dtype and not name.startswith("is"):
        array = tree["x"]
        getattr(tree, name + "_")()
        torch.testing.assert_close(torch.from_numpy(array), expected, equal_nan=True)


@pytest.mark.parametrize(
    "op", [operator.pow, operator.mod, operator.and_, operator.or_, operator.xor, operator.truediv]
)
def test_integers_follow_torchs_rules(op):
    a, b = (
        torch.tensor([-7, 0, 5, 100, -128], dtype=torch.int8),
        torch.tensor([2, 3, -2, 7, -1], dtype=torch.int8),
    )
    trees = bt.TensorDict({"x": a.numpy()}), bt.TensorDict({"x": b.numpy()})
    torch.testing.assert_close(torch.from_numpy(op(*trees)["x"]), op(a, b))
    torch.testing.assert_close(torch.from_numpy(op(trees[0], 3)["x"]), op(a, 3))
