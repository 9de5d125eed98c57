"""Dicts and dataclasses as pytrees of torch and of JAX, so that `vmap`, `grad` and `jit` take them.

Both frameworks put them together again from arrays of other shapes, and JAX also from placeholders.
"""

from __future__ import annotations

import dataclasses
import functools
import importlib
import itertools
import operator
import re
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from batchtree import _core
from batchtree._arrays.non_tensor import NonTensorBase, NonTensorData, are_equal
from batchtree._base import records
from batchtree._base.on_import import when_imported


class Rules(NamedTuple):
    # `flatten` takes an instance and whether to sort the keys, and gives the keys, the children and a layout.
    # `unflatten` takes the layout and the children.
    flatten: Callable[[Any, bool], tuple[Iterable[Any], list[Any], Any]]
    unflatten: Callable[[Any, list[Any]], Any]


@dataclasses.dataclass(frozen=True, eq=False)
class Static:
    """Values that are part of a tree's structure. They need not be hashable."""

    values: dict[Any, Any]

    def __eq__(self, other: object) -> bool:
        return (
            isinstance(other, Static)
            and self.values.keys() == other.values.keys()
            and all(
                are_equal(_comparable(value), _comparable(other.values[key]))
                for key, value in self.values.items()
            )
        )

    def __hash__(self) -> int:
        return hash(frozenset(self.values))


def _comparable(value: Any) -> Any:
    return (type(value), value.data) if isinstance(value, NonTensorBase) else (None, value)


@dataclasses.dataclass(frozen=True)
class DictLayout:
    """What a pytree keeps of a dict beside its children."""

    cls: type
    keys: tuple[str, ...]
    names: tuple[str | None, ...]
    others: Static
    # A dict without arrays has no child to tell its batch size, so layouts are compared by this too.
    bare_batch_size: tuple[int, ...] | None
    # Trees that differ only in these can be mapped over together.
    blank: Any = dataclasses.field(compare=False, repr=False)
    order: tuple[str, ...] = dataclasses.field(compare=False)
    shapes: tuple[tuple[int, ...], ...] = dataclasses.field(compare=False)
    # This tells whether each child is an array. Older pickles lack it.
    are_arrays: tuple[bool, ...] = dataclasses.field(compare=False, default=())


# This caches layouts, each with its children's places among the entries. A compiled function gets the same
# structure at every call, and JAX compares the very same layout much faster than an equal one.
_layouts: dict[Any, tuple[DictLayout, list[int]]] = {}
_MOST_LAYOUTS = 512
_shape_of = operator.attrgetter("shape")


def _flatten_dict(tree: Any, sorts: bool) -> tuple[Iterable[Any], list[Any], DictLayout]:
    if (kept := vars(tree).get("_placeholders")) is not None and tree.keys() == set(kept.order):
        return kept.keys, [tree[key] for key in kept.keys], kept
    structure = _core.structure_of(tree)
    if structure is None:
        return _flatten_anew(tree, sorts)
    values = tree.values()
    signature = (type(tree), sorts, structure, *map(_shape_of, values))
    try:
        known = _layouts.get(signature)
    except TypeError:
        # A symbolic size has no hash.
        return _flatten_anew(tree, sorts)
    if known is None:
        layout = _flatten_anew(tree, sorts)[2]
        if len(_layouts) >= _MOST_LAYOUTS:
            _layouts.clear()
        places = {key: place for place, key in enumerate(layout.order)}
        known = _layouts[signature] = layout, [places[key] for key in layout.keys]
    return known[0].keys, [values[place] for place in known[1]], known[0]


def _flatten_anew(tree: Any, sorts: bool) -> tuple[Iterable[Any], list[Any], DictLayout]:
    entries = dict(tree.items())
    others = {key: value for key, value in entries.items() if isinstance(value, NonTensorBase)}
    keys = [key for key in (sorted(entries) if sorts else entries) if key not in others]
    batch_size = tuple(tree.batch_size)
    layout = DictLayout(
        type(tree),
        tuple(keys),
        tuple(tree.names),
        Static(others),
        None if tree.keys(True, True) else batch_size,
        tree.select(),
        tuple(entries),
        tuple(tuple(entries[key].shape) for key in keys),
        tuple(_core.is_array(entries[key]) for key in keys),
    )
    return keys, [entries[key] for key in keys], layout


def _batch_size(
    before: tuple[int, ...], shapes: list[tuple[tuple[int, ...], tuple[int, ...]]]
) -> tuple[int, ...]:
    """Finds the new batch size from each child's shape before and now."""
    # If each child still ends in its feature dimensions, what stands before those is the batch size.
    leading = {
        now[: len(now) - len(features)] if now[max(len(now) - len(features), 0) :] == features else None
        for then, now in shapes
        for features in [then[len(before) :]]
    }
    found = leading.pop() if len(leading) == 1 else None
    # A map adds one dimension at a time. More after the old ones are a Jacobian's, which are no batch.
    if found is not None and (len(found) <= len(before) + 1 or found[: len(before)] != before):
        return found
    return _shared(before, shapes)


def _shared(
    before: tuple[int, ...], shapes: list[tuple[tuple[int, ...], tuple[int, ...]]]
) -> tuple[int, ...]:
    columns = zip(*(now[: len(before)] for _, now in shapes), strict=False)
    shared = itertools.takewhile(lambda sizes: len(set(sizes)) == 1, columns)
    return tuple(sizes[0] for sizes in shared) if shapes else before


def _holds_arrays(child: Any) -> bool | None:
    """Whether the child has arrays. A placeholder, or a dict of them, gives None."""
    if _core.is_array(child):
        return True
    if hasattr(child, "_placeholders"):
        return None
    tree = records.either_as_dict(child)
    return None if tree is None else _core.holds_arrays(tree)


def _would_convert_jax(tree: Any, children: list[Any]) -> bool:
    return _core.framework_of(tree) not in (None, "jax") and any(
        map(hasattr, children, itertools.repeat("at"))
    )


def _are_as_they_were(layout: DictLayout, children: list[Any]) -> bool:
    """Whether the children fit the blank dict as it is, which is so for most results of `jit` and `grad`."""
    return (
        layout.blank.device is None
        and not _would_convert_jax(layout.blank, children)
        and all(map(_holds_arrays, itertools.filterfalse(_core.is_array, children)))
        and tuple(map(_shape_of, children)) == layout.shapes
    )


def _unflatten_dict(layout: DictLayout, children: list[Any]) -> Any:
    entries = dict.fromkeys(layout.order) | layout.others.values
    entries.update(zip(layout.keys, children, strict=True))
    if _are_as_they_were(layout, children):
        return _core.filled_like(layout.blank, entries)
    holds_arrays = [_holds_arrays(child) for child in children]
    if None in holds_arrays:
        tree = layout.blank._empty((), None, None)
        for key, value in entries.items():
            tree[key] = value if isinstance(value, _core.TensorDict | NonTensorBase) else NonTensorData(value)
        # Nested dicts are kept, or they would lose their own marks.
        tree._placeholders, tree._children = layout, children
        return tree
    before = tuple(layout.blank.batch_size)
    shapes = zip(layout.shapes, children, holds_arrays, strict=True)
    # In a Jacobian a dict takes each array's place, and its batch size says nothing of features.
    is_jacobian = not all(map(_core.is_array, itertools.compress(children, layout.are_arrays)))
    batch_size = (_shared if is_jacobian else _batch_size)(
        before, [(then, tuple(child.shape)) for then, child, tells in shapes if tells]
    )
    device = layout.blank.device
    stays = device is not None and all(
        str(getattr(child, "device", None)) == str(device) for child in children
    )
    tree = layout.blank._empty(
        batch_size, device if stays else None, layout.names if len(batch_size) == len(before) else None
    )
    for child, tells in zip(children, holds_arrays, strict=True):
        # A nested dict without arrays has no batch size to tell, and is given its parent's.
        if not tells and isinstance(child, _core.TensorDict) and batch_size != before:
            child.batch_size = ()
    if _would_convert_jax(tree, children):
        # JAX has made its own of the arrays, and one that is being traced cannot be converted back.
        tree = _core.converted_dict(tree, None)
    return tree.update(entries)


DICTS = Rules(_flatten_dict, _unflatten_dict)

_known: list[tuple[type, Rules]] = []
_frameworks: list[Callable[[type, Rules], None]] = []


def _flatten_with_keys(
    rules: Rules, key_type: Callable[[Any], Any], *, sorts: bool
) -> Callable[[Any], tuple[list[tuple[Any, Any]], Any]]:
    def flatten(tree: Any) -> tuple[list[tuple[Any, Any]], Any]:
        keys, children, layout = rules.flatten(tree, sorts)
        return list(zip(map(key_type, keys), children, strict=True)), layout

    return flatten


@functools.cache
def _torch_field_key() -> Callable[[str], Any]:
    attribute_key: Any = importlib.import_module("torch.utils._pytree").GetAttrKey

    class ItemKey(attribute_key):  # type: ignore[misc]
        """A key for a path such as `metadata['depth']`, whose `name` `torch.export` can use."""

        def __init__(self, path: str) -> None:
            super().__init__(re.sub(r"\W", "_", path))
            object.__setattr__(self, "path", path)

        def __str__(self) -> str:
            return f".{self.path}"

    return lambda name: (attribute_key if name.isidentifier() else ItemKey)(name)


def _register_with_torch(cls: type, rules: Rules) -> None:
    pytree = importlib.import_module("torch.utils._pytree")
    key_type = pytree.MappingKey if rules is DICTS else _torch_field_key()
    pytree.register_pytree_node(
        cls,
        lambda tree: rules.flatten(tree, False)[1:],
        lambda children, layout: rules.unflatten(layout, list(children)),
        flatten_with_keys_fn=_flatten_with_keys(rules, key_type, sorts=False),
    )


def _register_with_jax(cls: type, rules: Rules) -> None:
    tree_util = importlib.import_module("jax.tree_util")
    key_type = tree_util.DictKey if rules is DICTS else tree_util.GetAttrKey
    tree_util.register_pytree_with_keys(
        cls,
        _flatten_with_keys(rules, key_type, sorts=True),
        lambda layout, children: rules.unflatten(layout, list(children)),
        lambda tree: rules.flatten(tree, True)[1:],
    )


def register(cls: type, rules: Rules) -> None:
    """Registers the class with each framework now, or when that is imported."""
    _known.append((cls, rules))
    for register_with in _frameworks:
        register_with(cls, rules)


def add_framework(register_with: Callable[[type, Rules], None]) -> None:
    _frameworks.append(register_with)
    for cls, rules in _known:
        register_with(cls, rules)


when_imported("torch", lambda: add_framework(_register_with_torch))
when_imported("jax", lambda: add_framework(_register_with_jax))
