"""The random chains for dicts with values that are not arrays or with nested tensors, and for tensorclasses.

A chain starts from `MAKERS[kind](library, batch_size)`, draws from `steps_for(kind, tree)`, and compares what
`shown` makes of each library's result.
"""

import copy
import dataclasses
import functools
import math
import operator
import pickle

import numpy as np
import torch
from hypothesis import strategies as st

from support.dict_chains import Step, indices, make, masks, part_of, source_of, steps


def stack_of(library, values, batch_size):
    if not batch_size:
        return library.NonTensorData(next(values))
    return library.NonTensorStack(*(stack_of(library, values, batch_size[1:]) for _ in range(batch_size[0])))


def with_values(library, batch_size):
    tree, rows = make(library.TensorDict, batch_size, named=False), range(math.prod(batch_size))
    tree["run"] = "first"
    tree["file"] = stack_of(library, (f"{row}.png" for row in rows), batch_size)
    tree["next", "chat"] = stack_of(library, ([{"turn": row}] * (1 + row // 3) for row in rows), batch_size)
    return tree


def jagged(rows):
    return torch.nested.as_nested_tensor(rows, layout=torch.jagged)


def with_nested_tensors(library, batch_size):
    count = math.prod(batch_size)
    rows = [torch.arange(1 + row % 3) + 10 * row for row in range(count)]
    entries = {
        "ids": jagged(rows),
        "next": {"logits": jagged([torch.stack([row, -row], 1).float() for row in rows])},
        "count": torch.arange(count),
    }
    return library.TensorDict(entries, [count])


@functools.cache
def classes_of(library):
    @library.tensorclass
    class Agents:
        state: torch.Tensor

    @library.tensorclass
    class Transition:
        obs: torch.Tensor
        count: torch.Tensor
        agents: Agents
        run: str = "first"
        extra: torch.Tensor = None

    return Agents, Transition


def of_classes(library, batch_size):
    (agents, transition), source = classes_of(library), source_of(batch_size)
    nested = agents(**source["agents"], batch_size=[*batch_size, 2])
    return transition(source["obs"], source["count"], nested, batch_size=batch_size)


MAKERS = {"values": with_values, "nested": with_nested_tensors, "tensorclass": of_classes}


def entries_of(tree):
    """A tensorclass's dict, or the dict itself."""
    return tree._tensordict if dataclasses.is_dataclass(tree) else tree


def shown(value):
    """Plain data. One value for the whole batch shows as that value in each row."""
    if isinstance(value, torch.Tensor):
        rows = [row.tolist() for row in value.unbind()] if value.is_nested else value.tolist()
        return value.dtype, value.is_nested, str(rows)
    if type(value).__name__.startswith("NonTensor"):
        return value.tolist() if math.prod(value.batch_size) else None
    if isinstance(value, list | tuple):
        return [shown(part) for part in value]
    if not hasattr(value, "batch_size"):
        return value.tolist() if isinstance(value, np.ndarray) else value
    entries = {key: shown(entry) for key, entry in entries_of(value).items()}
    # tensordict's arithmetic drops the values of a dict that has no rows.
    kept = {key: entry for key, entry in entries.items() if entry is not None or math.prod(value.batch_size)}
    return type(value).__name__, tuple(value.batch_size), kept


def is_sound(tree):
    """tensordict's lazy stacks of values can come out in another shape than their dict, or as no values."""
    if type(tree).__name__ == "LazyStackedTensorDict":
        return False
    if type(tree).__name__.startswith("NonTensor"):
        return True
    others = [each for each in entries_of(tree).values() if not isinstance(each, torch.Tensor)]
    stacks = [each for each in others if type(each).__name__ == "NonTensorStack"]
    return all(each.batch_size == tree.batch_size for each in stacks) and all(map(is_sound, others))


def copied_rows(tree, index):
    """Writes to rows from the other end, so that the values which are not arrays change too."""
    mirrored = tree[torch.arange(len(tree)).flip(0)] if tree.batch_dims else tree
    tree = tree.clone()
    tree[index] = mirrored[index].clone()
    return tree


def doubled_row(tree, row):
    tree[row] = tree[row].apply(lambda x: x * 2)
    return tree


def nested_steps(tree):
    if not tree.batch_dims:
        return st.just(Step("clone"))
    count = len(tree)
    rows = st.integers(-count, count - 1) if count else st.nothing()
    bounds = st.none() | st.integers(-count, count)
    index = st.one_of(
        rows,
        st.builds(slice, bounds, bounds, st.sampled_from([None, 2])),
        st.lists(rows, min_size=1, max_size=4),
        masks((count,)),
    )
    splits = st.builds(Step, st.sampled_from(["chunk", "split"]), st.integers(1, 3)) | st.just(
        Step("unbind", 0)
    )
    return st.one_of(
        index.map(lambda each: Step("index", each, run=operator.getitem)),
        st.builds(lambda step, at: Step("part", step, at, run=part_of), splits, st.integers(0, 3)),
        rows.map(lambda row: Step("assign", row, run=doubled_row)),
        st.sampled_from(
            [
                *map(Step, ["clone", "contiguous", "detach", "double", "flatten_keys"]),
                Step("reshape", -1),
                Step("apply", lambda x: x + 1),
                Step("cat", run=lambda td: torch.cat([td, td])),
                Step("equal", run=lambda td: td == td),
                Step("pickle", run=lambda td: pickle.loads(pickle.dumps(td))),
                Step("deepcopy", run=copy.deepcopy),
            ]
        ),
    )


# tensordict writes a number over values that are not arrays, or keeps them in the shape that they had.
_NOT_BESIDE_VALUES = {"assign", "sum"}
# These would give an instance entries that are not its fields.
_NOT_OF_CLASSES = {"flatten_keys", "unflatten_keys", "rename_key_", "with"}


def steps_for(kind, tree):
    if kind == "nested":
        return nested_steps(tree)
    left_out = _NOT_BESIDE_VALUES | (_NOT_OF_CLASSES if kind == "tensorclass" else set())
    shared = steps(entries_of(tree)).filter(lambda step: step.name not in left_out)
    copies = indices(tuple(tree.batch_size)).map(lambda index: Step("copy rows", index, run=copied_rows))
    return st.integers(0, 7).flatmap(lambda choice: shared if choice else copies)
