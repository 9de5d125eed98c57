"""What compiled code calls around its graph, to read the dicts that it takes and to make those it gives."""

from __future__ import annotations

from typing import Any

from batchtree import _core
from batchtree._dict import TensorDict

_native: Any = _core.TensorDict


def labels_of(tree: Any) -> tuple[Any, ...]:
    """Gives all that one level has beside its entries, its tag and its batch size."""
    return tuple(tree.names), _native.device.fget(tree), _core.framework_of(tree), tree.is_locked


def sizes_of(tree: Any) -> tuple[int, ...]:
    return _native.batch_size.fget(tree)  # type: ignore[no-any-return]


# These are the places of the parts in what `read` gives.
STRUCTURE, SIZES, TAG, VALUES = range(4)


def read(tree: Any) -> tuple[Any, ...]:
    """Gives one level as a tuple, which guards can look into."""
    entries = dict(tree._raw_items())
    structure = (tuple(entries), labels_of(tree), tree.is_locked and tree.is_memmap())
    return structure, sizes_of(tree), _core.tag_of(tree), *entries.values()


def write(tree: Any, changes: tuple[Any, ...]) -> None:
    dropped, keys, *values = changes
    for key in dropped:
        del tree[key]
    for key, value in zip(keys, values, strict=True):
        tree[key] = value


def made(cls: Any, labels: Any, sizes: Any, tag: Any, keys: tuple[str, ...], *values: Any) -> Any:
    """Makes one level without its class's `__init__`.

    Sizes that vary come as a tensor whose shape has them.
    """
    names, device, framework, is_locked = labels
    tree = cls.__new__(cls)
    sizes = sizes if type(sizes) is tuple else sizes.shape[: len(names)]
    entries = dict(zip(keys, values, strict=True))
    _native.__init__(tree, entries, sizes, device, names if any(names) else None, framework=framework)
    if tag is not None:
        _core.set_tag(tree, tag)
    if is_locked:
        tree.is_locked = True
    return tree


def writing_back(tree: Any, source: Any, name: str, args: Any, keywords: Any) -> Any:
    """Has a `with` block over `tree` do what one over `source.name(*args, **keywords)` does."""

    def inverse(block: Any, source: Any) -> Any:
        copy = source.copy()
        with getattr(copy, name)(*args, **dict(keywords)) as again:
            again._become(block)
        return copy

    return source._with_inverse(tree, inverse)


_NOWHERE = TensorDict()


def refusing_blocks(tree: Any) -> Any:
    """Makes a `with` block raise for a view whose source existed only inside the graph."""
    return _NOWHERE._with_inverse(tree, _refuse)


def _refuse(_block: Any, _source: Any) -> Any:
    raise _core.ArgumentError(
        "with: this dict was made under torch.compile, and the one that it would write back to is gone; "
        "make it in the `with` statement itself"
    )
