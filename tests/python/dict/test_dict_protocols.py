"""Dicts under torch's and JAX's transformations, and to and from other forms."""

import collections.abc
import copy
import pickle

import jax
import jax.numpy as jnp
import numpy as np
import pytest
import tensordict
import torch
from torch.utils import _pytree as pytree

import batchtree as bt
from batchtree.torch import TensorDict
from support import assert_same, run_script
from support.dict_chains import assert_matches


def steps(cls=TensorDict):
    source = {
        "x": torch.arange(18.0).view(3, 3, 2),
        "n": {"y": torch.arange(9.0).view(3, 3), "e": {}},
        "note": "text",
    }
    return cls(source, [3, 3], names=["time", "env"])


@pytest.mark.parametrize(("in_dim", "out_dim"), [(0, 0), (1, 0), (1, 1)])
def test_vmap_takes_and_gives_a_dict(in_dim, out_dim):
    def step(td):
        assert td.batch_size == td["n", "e"].batch_size == (3,)
        td["z"] = td["x"].sum(-1) + td["n", "y"]
        return td[[2, 0]] * 2

    td = steps().rename(None)
    expected = torch.stack([step(row) for row in td.unbind(in_dim)], out_dim)
    result = torch.vmap(step, in_dim, out_dim)(td)
    assert (result.batch_size, result["note"]) == (expected.batch_size, "text")
    assert (result.exclude("note") == expected.exclude("note")).all()


def test_vmap_indexes_each_dict_with_its_own_index():
    td = steps().select("x")
    picked = torch.vmap(lambda row, index: row[index])(td, torch.tensor([[2], [0], [1]]))
    assert_same(picked["x"], td["x"][[0, 1, 2], [2, 0, 1]][:, None])


def test_torch_func_grad_gives_a_dict():
    gradient = torch.func.grad(lambda td: (td[1:] * td[1:]).sum(reduce=True))(steps())
    assert_same(gradient["n", "y"][1:], 2 * steps()["n", "y"][1:])
    assert gradient.names == ["time", "env"]


def test_tree_map_keeps_the_batch_size_that_the_leaves_allow():
    td = steps()
    assert pytree.tree_map(lambda x: x + 1, td).names == ["time", "env"]
    assert pytree.tree_map(lambda x: x[0], td).batch_size == (3,)
    assert pytree.tree_map(lambda x: x.sum(), td).batch_size == ()
    assert pytree.tree_map(lambda x: x.dtype, td)["n", "y"] == torch.float32
    assert [pytree.keystr(path) for path, _ in pytree.tree_leaves_with_path(td)] == ["['x']", "['n']['y']"]


def test_a_trace_records_the_operations():
    def step(x):
        return (TensorDict({"x": x}, [3])[[2, 0]] + 1).clone()["x"]

    for traced in (
        torch.jit.trace(step, torch.zeros(3)),
        torch.fx.experimental.proxy_tensor.make_fx(step)(torch.zeros(3)),
    ):
        assert traced(torch.arange(3.0)).tolist() == [3, 1]


def in_jax():
    return bt.TensorDict(
        {"x": jnp.arange(12.0).reshape(3, 2, 2), "n": {"y": np.ones((3, 2), "f4")}, "note": "text"}, [3, 2]
    )


def test_jit_takes_a_dict_and_traces_once():
    traces = []

    @jax.jit
    def step(td, index):
        traces.append(td.batch_size)
        td[index] = td[0] * 2
        return td.view(-1)[jnp.array([index, 5])]

    for _ in range(2):
        result = step(in_jax(), 1)
    assert traces == [(3, 2)]
    assert (result.batch_size, result["x"].tolist(), result["note"]) == ((2,), [[2, 3], [10, 11]], "text")


def test_jit_takes_a_dict_that_converts_to_numpy():
    td = bt.TensorDict({"x": np.ones(2, "f4")}, [2], framework="numpy")
    assert jax.jit(lambda tree: tree["x"] * 2)(td).tolist() == [2, 2]


def test_jax_vmap_grad_and_scan():
    td = in_jax()
    assert jax.vmap(lambda row: row.sum(0))(td).batch_size == (3,)
    assert jax.vmap(lambda row: row, in_axes=1)(td).batch_size == (2, 3)
    assert jax.grad(lambda td: td.sum(reduce=True))(td)["x"].tolist() == jnp.ones((3, 2, 2)).tolist()
    total, each = jax.lax.scan(lambda carry, row: (carry + row, row * 2), td[0] * 0, td)
    assert (total["n", "y"].tolist(), each.batch_size) == ([3, 3], (3, 2))
    assert jax.eval_shape(lambda td: td[0], td)["x"].shape == (2, 2)


def test_jax_maps_over_dicts_whose_keys_are_in_another_order():
    td = in_jax()
    summed = jax.tree.map(jnp.add, td, td.select("note", "n", "x"))
    assert (summed.keys(), summed["x"].max()) == (["x", "n", "note"], 22)


@pytest.mark.parametrize(
    "order",
    [
        "import batchtree as bt; td = make(); import jax, torch",
        "import jax, torch, batchtree as bt; td = make()",
    ],
)
def test_the_frameworks_know_dicts_in_any_order_of_import(order):
    assert (
        run_script(f"""
        import numpy as np
        make = lambda: bt.TensorDict({{"x": np.ones(2)}}, [2])
        {order}
        print(jax.jit(lambda td: td + 1)(td)["x"].tolist(), end=" ")
        print(len(torch.utils._pytree.tree_leaves(td.update(y=td["x"]))))
    """)
        == "[2.0, 2.0] 2"
    )


def test_a_torch_without_the_exchange_api_is_asked_for_capsules():
    assert (
        run_script("""
        import torch
        del torch.Tensor.__dlpack_c_exchange_api__
        import batchtree as bt
        x = torch.arange(4)
        td = bt.TensorDict({"x": x}, [4])
        td[0]
        x.data = torch.arange(4) * 2
        print(td[[3]]["x"].tolist())
    """)
        == "[6]"
    )


@pytest.mark.parametrize("duplicate", [copy.deepcopy, lambda td: pickle.loads(pickle.dumps(td))])
def test_a_copy_has_everything_and_shares_nothing(duplicate):
    td = steps().to("cpu").lock_()
    td["x"].requires_grad_()
    other = duplicate(td)
    assert (type(other), other.names, other.device, other.is_locked, other["note"]) == (
        TensorDict,
        td.names,
        td.device,
        duplicate is not copy.deepcopy,
        "text",
    )
    assert other["x"].is_leaf
    assert other["x"].requires_grad
    other["n"].zero_()
    assert td["n", "y"].any()


def test_conversion_from_and_to_tensordict_shares_the_tensors():
    theirs = steps(tensordict.TensorDict)
    theirs["each"] = [["a"] * 3, ["b"] * 3, ["c"] * 3]
    for ours in (bt.from_tensordict(theirs), TensorDict({"all": theirs}, [3])["all"]):
        assert_matches(ours, theirs)
        back = bt.to_tensordict(ours)
        assert type(back) is type(back["n"]) is tensordict.TensorDict
        assert_matches(ours, back)
        assert back["x"] is theirs["x"]


def test_it_is_a_mapping_that_torchs_loader_can_fetch_from():
    td = steps().select("x", "n")
    assert isinstance(td, collections.abc.MutableMapping)
    assert dict(td).keys() == {"x", "n"}
    assert [len(batch) for batch in torch.utils.data.DataLoader(td, 2, collate_fn=lambda rows: rows)] == [
        2,
        1,
    ]


def test_a_subclass_is_kept_and_is_a_pytree():
    class Steps(TensorDict):
        pass

    td = steps(Steps)
    assert {type(each) for each in (td[0], td + 1, torch.stack([td]), td["n"], pytree.tree_map(abs, td))} == {
        Steps
    }


def test_torch_collates_dicts_and_loads_them_as_weights(tmp_path):
    td = steps()
    batch = torch.utils.data.default_collate([td[2], td[0]])
    assert_same(batch["x"], td["x"][[2, 0]])
    for saved in (td, bt.TensorDict(td)):
        torch.save(saved, tmp_path / "td.pt")
        assert (torch.load(tmp_path / "td.pt", weights_only=True) == saved).all()


def test_a_tree_of_flags_can_be_edited():
    flags = jax.tree.map(lambda _: True, in_jax())
    flags.set_non_tensor("x", False)
    flags["n", "y"] = False
    assert [bool(flag) for flag in jax.tree.leaves(flags)] == [False, False]
