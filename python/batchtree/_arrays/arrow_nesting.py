"""Takes Arrow's nested types and arrays apart: structs into their fields, and lists into sizes and values."""

from __future__ import annotations

import functools
import json
from typing import Any, NamedTuple

import numpy as np

from batchtree import _core
from batchtree._base.extras import needed

_MAX_DEPTH = 64


@functools.cache
def arrow(module: str = "") -> Any:
    """Imports pyarrow, or one of its modules."""
    return needed(f"pyarrow.{module}".rstrip("."), "reading tables")


class Form(NamedTuple):
    """Where one array's values lie in a column's type."""

    kind: Any
    path: tuple[str, ...] = ()
    """The fields of structs that lead to them."""
    sizes: tuple[int | None, ...] = ()
    """The size of each level of lists, where the type has one."""
    outer: tuple[int, Any] = (0, None)
    """How much of the path goes through plain structs, and the type that it reaches."""
    tensor: Any = None
    """The type that gives the last level several dimensions."""
    period: str | None = None
    """The frequency, if the values are pandas's periods."""
    fault: str | None = None
    """Why the type cannot be taken further apart."""


Forms = Form | dict[str, Any]


def forms_of(field: Any, above: Form | None = None, depth: int = 0) -> Forms:
    """Gives the `Form` of a field, or for a struct, even one inside lists, a dict of its fields' forms."""
    pa, kind = arrow(), field.type
    form = above or Form(kind)
    if form.outer[1] is None and not pa.types.is_struct(kind):
        form = form._replace(outer=(len(form.path), kind))
    form = form._replace(kind=kind, period=form.period or _frequency(field))

    def inner(child: Any, **changes: Any) -> Forms:
        child = child if isinstance(child, pa.Field) else pa.field("", child)
        return forms_of(child, form._replace(**changes), depth + 1)

    if depth > _MAX_DEPTH:
        return form._replace(fault=f"a column may nest at most {_MAX_DEPTH} deep")
    if isinstance(kind, pa.BaseExtensionType):
        return inner(kind.storage_type, tensor=kind if isinstance(kind, pa.FixedShapeTensorType) else None)
    # Runs have no nulls of their own, so they would lose those of what holds them.
    if pa.types.is_dictionary(kind) or (pa.types.is_run_end_encoded(kind) and depth == 0):
        return inner(kind.value_type)
    if pa.types.is_struct(kind):
        if len({child.name for child in kind}) < kind.num_fields:
            return form._replace(fault="two fields of its struct have one name")
        return {child.name: inner(child, path=(*form.path, child.name)) for child in kind}
    if _is_list(kind):
        return inner(kind.field(0), sizes=(*form.sizes, getattr(kind, "list_size", None)))
    return form


def each_form(forms: Forms) -> list[Form]:
    return [forms] if isinstance(forms, Form) else [f for inner in forms.values() for f in each_form(inner)]


def _frequency(field: Any) -> str | None:
    """Finds the frequency of pandas's periods. Until pandas has registered that type, it is only metadata."""
    metadata = field.metadata or {}
    if getattr(field.type, "extension_name", None) == "pandas.period":
        text = field.type.__arrow_ext_serialize__()
    elif metadata.get(b"ARROW:extension:name") == b"pandas.period":
        text = metadata.get(b"ARROW:extension:metadata", b"")
    else:
        return None
    try:
        return str(json.loads(text)["freq"])
    except (ValueError, KeyError, TypeError, RecursionError):
        return "unknown"


def _is_list(kind: Any) -> bool:
    pa = arrow()
    lists = pa.ListType | pa.LargeListType | pa.FixedSizeListType | pa.MapType
    return isinstance(kind, lists | pa.ListViewType | pa.LargeListViewType)


def is_text(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_string(kind) or types.is_large_string(kind) or types.is_string_view(kind))


def is_bytes(kind: Any) -> bool:
    families = ("binary", "large_binary", "binary_view", "fixed_size_binary")
    return any(getattr(arrow().types, f"is_{name}")(kind) for name in families)


def is_number(kind: Any) -> bool:
    types = arrow().types
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind))


def with_offsets(values: Any) -> Any:
    """Casts strings and binary to the layout that all of Arrow's functions take. Other values stay."""
    pa, kind = arrow(), values.type
    if pa.types.is_string_view(kind):
        return values.cast(pa.large_string())
    is_other_binary = pa.types.is_binary_view(kind) or kind.id == pa.binary(1).id
    return values.cast(pa.large_binary()) if is_other_binary else values


def without_dictionary(array: Any) -> Any:
    while isinstance(array, arrow().DictionaryArray):
        array = with_offsets(array.dictionary).take(array.indices)
    return array


class Flat(NamedTuple):
    values: Any
    """An Arrow array without children, or a dictionary of one.

    A null list of fixed size gives null values.
    """
    offsets: Any
    """The offsets of ragged rows, from 0, or None if the rows are not ragged."""
    null_rows: Any
    """Which ragged rows are null, or None if none is."""
    sizes: tuple[int | None, ...]
    """The size of each other level of lists. It is None if no list showed it, and then counts as 1."""


def flattened(array: Any, path: tuple[str, ...], is_ragged: bool, sizes: tuple[int | None, ...]) -> Flat:
    """Gives the values at `path`.

    Only the outermost lists can be ragged, and `sizes` has the known inner sizes.
    """
    pa, fields, known = arrow(), iter(path), iter(sizes)
    offsets = null_rows = None
    found: list[int | None] = []
    while True:
        kind = array.type
        if isinstance(kind, pa.BaseExtensionType):
            array = array.storage
        elif pa.types.is_dictionary(kind) and (
            kind.value_type.num_fields
            or isinstance(kind.value_type, pa.BaseExtensionType | pa.DictionaryType)
        ):
            array = without_dictionary(array)
        elif pa.types.is_run_end_encoded(kind):
            array = arrow("compute").run_end_decode(array)
        elif pa.types.is_struct(kind):
            array = arrow("compute").struct_field(array, [kind.get_field_index(next(fields))])
        elif not _is_list(kind):
            return Flat(array, offsets, null_rows, tuple(found))
        elif is_ragged and offsets is None:
            null_rows = null_mask(array)
            array, offsets = _items(array)
        else:
            array, size = _even_items(array, next(known), is_inner=is_ragged or bool(found))
            found.append(size)


def null_mask(array: Any) -> Any:
    """Marks the array's nulls, or gives None if it has none."""
    return array.is_null().to_numpy(zero_copy_only=False) if array.null_count else None


def _items(lists: Any) -> tuple[Any, Any]:
    """Gives the items of the lists that are not null, and each list's offset among them."""
    pa = arrow()
    if not len(lists):
        return lists.values[:0], np.zeros(1, np.int64)
    if isinstance(lists, pa.MapArray):
        lists = lists.view(pa.list_(lists.type.field(0)))
    if isinstance(lists, pa.ListArray | pa.LargeListArray) and not lists.null_count:
        offsets = lists.offsets.to_numpy()
        return lists.values[offsets[0] : offsets[-1]], offsets - offsets[0] if offsets[0] else offsets
    lengths = lists.value_lengths().fill_null(0).to_numpy()
    return lists.flatten(), np.append(0, lengths.cumsum(dtype=np.int64))


def _even_items(lists: Any, size: int | None, *, is_inner: bool) -> tuple[Any, int | None]:
    """Gives the items of lists of one size, and that size. A null list gives as many null items."""
    is_null = null_mask(lists)
    if isinstance(lists, arrow().FixedSizeListArray):
        size = lists.type.list_size
        items = lists.values.slice(lists.offset * size, len(lists) * size)
        starts = None if is_null is None else np.arange(len(lists)) * size
    else:
        # Parquet and pandas often lose the fact that lists are of one size.
        items, offsets = _items(lists)
        starts, lengths = offsets[:-1], np.diff(offsets)
        lengths = lengths if is_null is None else lengths[~is_null]
        size = int(lengths[0]) if size is None and len(lengths) else size
        if len(others := lengths[lengths != size]):
            cause = (
                "only a row's first dimension may vary, but its inner lists do"
                if is_inner
                else "only lists of one length can be stacked"
            )
            raise _core.ShapeError(f"{cause}: there are lengths {size} and {others[0]}")
    if starts is None or is_null is None:
        return items, size
    width = 1 if size is None else size
    places = arrow().array((starts[:, None] + np.arange(width)).ravel(), mask=np.repeat(is_null, width))
    return with_offsets(items).take(places), size
