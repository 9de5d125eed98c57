"""What test_frameworks.py runs on two ranks. The expected results are those of tensordict."""

import jax
import numpy as np
import pytest
import tensordict
import torch
from torch import distributed

import batchtree as bt
import batchtree.torch
from support import assert_same

distributed.init_process_group("gloo")
RANK = distributed.get_rank()


def make(module, rank=RANK, rows=3):
    values = torch.arange(rows * 4.0).reshape(4, rows) + 100 * rank
    entries = {
        "z": values.T.contiguous(),
        "next": {"n": values[0].long(), "a": values[1].byte(), "none": values.T[:, :0].clone()},
    }
    return module.TensorDict(entries, [rows], names=["row"])


def assert_alike(ours, theirs):
    assert (type(ours), ours.batch_size, ours.names) == (
        batchtree.torch.TensorDict,
        theirs.batch_size,
        theirs.names,
    )
    assert_same(ours.to_dict(), theirs.to_dict())


def both(work):
    return work(batchtree.torch), work(tensordict)


def check_broadcast_and_gather():
    assert_alike(*both(lambda module: (make(module) if RANK else module.TensorDict()).broadcast(1)))
    for ours, theirs in zip(*both(lambda module: make(module, rows=2 + RANK).all_gather()), strict=True):
        assert_alike(ours, theirs)
    mixed = bt.TensorDict({"x": np.full(2, RANK), "note": f"from {RANK}"}, [2]).all_gather()
    assert [(type(each["x"]), each["x"][0], each["note"]) for each in mixed] == [
        (np.ndarray, rank, f"from {rank}") for rank in (0, 1)
    ]


def check_all_reduce():
    for options in (
        {},
        {"op": distributed.ReduceOp.MAX},
        {"bucket_bytes": 30},
        {"bucket_bytes": 999, "async_op": True},
    ):
        trees = both(make)
        held = trees[0]["z"]
        for tree in trees:
            for work in tree.all_reduce(**options) or []:
                work.wait()
        assert_alike(*trees)
        assert trees[0]["z"] is held

    shared, constant = torch.ones(2), jax.numpy.ones(2)
    entries = {
        "a": shared,
        "b": shared,
        "strided": torch.ones(2, 3)[:, 0],
        "numpy": np.ones(2)[::-1],
        "jax": constant,
    }
    awkward = bt.TensorDict(dict(reversed(entries.items())) if RANK else entries, [2])
    awkward.all_reduce()
    assert [leaf.tolist() for leaf in awkward.values()] == [[2, 2]] * 5
    assert (entries["numpy"].tolist(), constant.tolist()) == ([2, 2], [1, 1])


def check_send_and_recv():
    def exchange(sender, receiver, by_group=False, **options):
        tree = make(receiver if RANK else sender)
        peer = (
            {"group": distributed.group.WORLD, "group_src" if RANK else "group_dst": 1 - RANK}
            if by_group
            else {"src" if RANK else "dst": 1 - RANK}
        )
        tag = (tree.recv if RANK else tree.send)(**peer, **options)
        assert_same(tree.to_dict(), make(tensordict, 0).to_dict())
        return tag

    for options in ({}, {"init_tag": 7, "by_group": True}, {"pseudo_rand": True}):
        assert exchange(tensordict, batchtree.torch, **options) == exchange(
            batchtree.torch, tensordict, **options
        )
    exchange(batchtree.torch, batchtree.torch, consolidated=True)
    with pytest.raises(ValueError, match="group_dst"):
        make(bt).send(1, group_dst=1)
    with pytest.raises(TypeError, match="'q'"):
        bt.TensorDict({"q": bt.Tensor([1], "int4")}).send(1 - RANK)


def check_that_the_plain_loader_asks_how_to_shard():
    with pytest.raises(ValueError, match="shard=True"):
        list(bt.DataLoader(np.arange(2)))
    assert (
        len(list(bt.DataLoader(np.arange(2), shard=False)))
        == len(list(batchtree.torch.DataLoader(np.arange(2))))
        == 2
    )
    assert [rows.item() for rows in bt.DataLoader(np.arange(2), shard=True)] == [RANK]


check_broadcast_and_gather()
check_all_reduce()
check_send_and_recv()
check_that_the_plain_loader_asks_how_to_shard()
distributed.barrier()
distributed.destroy_process_group()
print("passed")
