"""Random operations for a dict of ours and one of tensordict's, and the comparison of the two."""

import operator
import warnings

import numpy as np
import tensordict
import torch
from hypothesis import strategies as st

import batchtree as bt

NAMES = ["time", "env", "agent"]


def source_of(batch_size, requires_grad=False):
    """Small whole numbers, so that sums are exact whatever their order."""
    generator = torch.Generator().manual_seed(len(batch_size))

    def values(dtype, *features):
        tensor = torch.randint(1, 6, (*batch_size, *features), generator=generator).to(dtype)
        # tensordict's arithmetic fails on integers beside tensors that need grad.
        return (
            (tensor if dtype.is_floating_point else tensor.float()).requires_grad_()
            if requires_grad
            else tensor
        )

    return {
        "obs": values(torch.float32, 2),
        "count": values(torch.int64),
        "next": {"obs": values(torch.float64, 3, 1), "deep": {"code": values(torch.int16, 2)}},
        "agents": {"state": values(torch.float32, 2, 3)},
    }


def map_source(function, source):
    return {k: map_source(function, v) if isinstance(v, dict) else function(v) for k, v in source.items()}


def make(cls, batch_size, named, convert=lambda x: x, requires_grad=False):
    source = map_source(convert, source_of(batch_size, requires_grad))
    source["agents"] = cls(source["agents"], [*batch_size, 2])
    return cls(source, batch_size, names=NAMES[: len(batch_size)] if named and batch_size else None)


def as_torch(value):
    return value.detach() if isinstance(value, torch.Tensor) else torch.from_numpy(np.array(value))


def assert_matches(ours, theirs, names=True):
    assert tuple(ours.batch_size) == tuple(theirs.batch_size)
    assert not names or ours.names == theirs.names
    # tensordict's arithmetic drops nested dicts that are empty.
    assert ours.keys() >= set(theirs.keys())
    assert all(ours[key].is_empty() for key in ours.keys() - theirs.keys())
    for key, value in theirs.items():
        if tensordict.is_non_tensor(value):
            assert ours[key] == theirs[key]
        elif isinstance(value, torch.Tensor):
            # JAX has no 64-bit dtypes unless it is told to.
            is_narrowed = hasattr(ours[key], "at") and value.dtype.itemsize == 8
            torch.testing.assert_close(
                as_torch(ours[key]), value.detach(), equal_nan=True, check_dtype=not is_narrowed
            )

        else:
            assert_matches(ours[key], value, names)


def overlaps(a, b):
    a, b = (x.detach().numpy() if isinstance(x, torch.Tensor) else x for x in (a, b))
    return np.shares_memory(a, b)


def aliases(tree, roots):
    """Gives, for each leaf, the arrays at the start of the chain that it shares memory with."""
    return {
        key: [i for i, root in enumerate(roots) if overlaps(leaf, root)]
        for key, leaf in tree.items(True, True)
    }


def outcome(operation, tree):
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        try:
            return operation(tree), None
        except Exception as error:
            return None, error


def library_of(tree):
    return bt if isinstance(tree, bt.TensorDict) else tensordict


@st.composite
def indices(draw, shape):
    """Draws an index for the batch dimensions, which now and then is out of range."""
    parts, dim, count = [], 0, draw(st.integers(1, 3))
    while dim < len(shape) and draw(st.integers(0, 4)):
        size = shape[dim]
        positions = st.integers(-size, size - 1) if size and draw(st.integers(0, 19)) else st.just(size)
        kind = draw(st.sampled_from(["int", "slice", "slice", "none", "list", "tensor", "mask", "ellipsis"]))
        if kind == "none":
            parts.append(None)
            continue
        if kind == "ellipsis":
            if not any(part is ... for part in parts):
                parts.append(...)
                dim += draw(st.integers(0, len(shape) - dim))
            continue
        if kind == "int":
            parts.append(draw(positions))
        elif kind == "slice":
            bounds = st.none() | st.integers(-size - 1, size + 1)
            parts.append(slice(draw(bounds), draw(bounds), draw(st.sampled_from([None, 1, 2]))))
        elif kind == "mask":
            sizes = shape[dim : dim + draw(st.integers(1, 2))]
            parts.append(draw(masks(sizes)))
            dim += len(sizes) - 1
        else:
            picked = draw(st.lists(positions, min_size=count, max_size=count))
            parts.append(
                picked
                if kind == "list"
                else torch.tensor(picked).view(draw(st.sampled_from([(-1,), (-1, 1)])))
            )
        dim += 1
    return parts[0] if len(parts) == 1 else tuple(parts)


def masks(shape):
    return st.integers(0, 99).map(
        lambda seed: torch.rand(shape, generator=torch.Generator().manual_seed(seed)) < 0.5
    )


def sizes_like(shape):
    count = int(np.prod(shape))
    return st.sampled_from(
        [(-1,), (count,), (1, -1), (2, -1), (-1, 3), (count, 1), tuple(shape), tuple(shape[::-1]), (5, 7)]
    )


class Step:
    def __init__(self, name, *arguments, run=None, **options):
        self.name, self.arguments, self.options, self.run = name, arguments, options, run

    def __call__(self, tree):
        if self.run is None:
            return getattr(tree, self.name)(*self.arguments, **self.options)
        return self.run(tree, *self.arguments)

    def __repr__(self):
        return f"{self.name}{self.arguments}{self.options or ''}"


def assigned(tree, index, how):
    if how == "number":
        tree[index] = 7
        return tree
    value = tree[index].detach().clone() * 2
    if how == "new key":
        value["next", "extra"] = value["count"] if "count" in value else torch.ones(value.batch_size)
    tree[index] = value
    return tree


def written_back(tree, step):
    with step(tree) as block:
        block["extra"] = block["obs"] + 1
    return tree


def part_of(tree, step, position):
    parts = step(tree)
    return parts[position % len(parts)] if parts else tree


def squeezed(tree):
    if library_of(tree) is bt:
        return tree.squeeze()
    # tensordict's own fails on a leaf that has only dimensions of size 1, and forgets nested dicts' names.
    for dim in reversed(range(tree.batch_dims)):
        tree = tree.squeeze(dim)
    return tree


def joined(tree, name, dim):
    return getattr(torch if library_of(tree) is tensordict or tree.batch_dims % 2 else bt, name)(
        [tree, tree.apply(lambda x: x * 2)], dim
    )


def steps(tree):
    """Operations that suit `tree`, mostly."""
    shape, keys = tuple(tree.batch_size), sorted(tree.keys(True), key=str)
    rank = len(shape)
    dims = st.integers(-rank, rank - 1) if rank else st.nothing()
    any_dims = st.one_of(dims, dims, dims, st.just(rank))
    some_keys = (
        st.lists(st.sampled_from(keys), min_size=1, max_size=2, unique_by=lambda key: key[0])
        if keys
        else st.nothing()
    )

    def step(name, *arguments, **options):
        return st.builds(Step, st.just(name), *arguments, **{k: st.just(v) for k, v in options.items()})

    def gather_step(dim, seed):
        sizes = [2 if axis == dim % rank else size for axis, size in enumerate(shape)]
        return Step(
            "gather",
            dim,
            torch.randint(max(shape[dim], 1), sizes, generator=torch.Generator().manual_seed(seed)),
        )

    invertible = st.one_of(
        step("view", sizes_like(shape)),
        step("permute", st.permutations(range(rank))),
        step("transpose", any_dims, dims),
        step("unsqueeze", st.integers(-rank - 1, rank + 1)),
        step("squeeze", any_dims),
        step("flatten", dims, dims),
        step("unflatten", dims, st.sampled_from([(1, -1), (2, -1), (-1, 1, 1)])),
    )
    splits = st.one_of(
        step("split", st.integers(0, 3), any_dims),
        step("split", st.sampled_from([[1, 1], [0, 2], [1, 2], [2, 1, 1]]), dims),
        step("chunk", st.integers(0, 3), dims),
        step("unbind", any_dims),
    )
    return st.one_of(
        invertible,
        invertible.map(lambda inner: Step("with", inner, run=written_back))
        if "obs" in keys
        else st.nothing(),
        step("index", indices(shape), run=operator.getitem),
        step("index", indices(shape), run=operator.getitem),
        step("assign", indices(shape), st.sampled_from(["number", "dict", "new key"]), run=assigned),
        step("reshape", sizes_like(shape)),
        step("squeeze all", run=squeezed) | step("flatten"),
        step(
            "expand",
            st.sampled_from([(2, *shape), tuple(3 if size == 1 else size for size in shape), (*shape, 2)]),
        )
        if rank
        else st.nothing(),
        step("part", splits, st.integers(0, 3), run=part_of),
        step("repeat", st.lists(st.integers(1, 2), min_size=rank, max_size=rank)) if rank else st.nothing(),
        step("repeat_interleave", st.integers(0, 2), st.none() | dims),
        st.builds(gather_step, dims, st.integers(0, 9)) if 0 not in shape else st.nothing(),
        step("masked_select", masks(shape)) if rank else st.nothing(),
        step("masked_fill", masks(shape), st.just(3)) | step("where", masks(shape), st.just(2)),
        step("pad", st.lists(st.integers(0, 2), min_size=2, max_size=4), st.just(1)),
        step("join", st.sampled_from(["stack", "cat"]), dims, run=joined),
        st.sampled_from(
            [
                "clone",
                "copy",
                "contiguous",
                "detach",
                "flatten_keys",
                "unflatten_keys",
                "zero_",
                "abs",
                "neg",
                "lock_",
                "unlock_",
            ]
        ).map(Step),
        step("to", st.sampled_from([torch.float32, torch.float64, torch.int32])),
        some_keys.flatmap(
            lambda chosen: st.sampled_from([Step("select", *chosen), Step("exclude", *chosen)])
        ),
        step("rename_key_", st.sampled_from(keys), st.sampled_from(["renamed", ("next", "renamed")]))
        if keys
        else st.nothing(),
        st.sampled_from([operator.add, operator.mul, operator.sub, operator.truediv]).flatmap(
            lambda op: st.sampled_from(
                [Step(op.__name__, 2, run=op), Step(op.__name__ + " itself", run=lambda td: op(td, td))]
            )
        ),
        step("mul_", st.just(2)) | step("add", masks(shape).map(torch.Tensor.float)),
        step("sum", dims, st.booleans()),
        step("apply", st.just(lambda x: x + x)),
    )
