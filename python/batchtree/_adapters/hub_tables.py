"""Lets the engine read a Hugging Face `datasets.Dataset` where its Arrow memory lies."""

from __future__ import annotations

import sys
import weakref
import zlib
from typing import Any, NamedTuple

import numpy as np

from batchtree import _core
from batchtree._adapters.originals import Lacking, check_unpatched, is_original
from batchtree._arrays.arrow_nesting import is_number
from batchtree._loader.registry import Native, Recognise, document_readers, recognisers, row_choices
from batchtree._loader.sources import overriding
from batchtree._loader.translation import Column, Samples

_METHODS = ("__getitem__", "__getitems__", "_getitem", "__len__")
_LISTS = ("List", "LargeList", "Sequence")
_PLAIN = ("Value", "ClassLabel", "Array2D", "Array3D", "Array4D", "Array5D")


class _Stored(NamedTuple):
    """What has been read of a dataset apart from its format, with the tables that it was read from."""

    data: Any
    indices: Any
    view: _core.DataView
    columns: dict[str, Column]


def _check_feature(feature: Any) -> None:
    cls = type(feature)
    if not (cls.__module__.startswith("datasets.") and is_original(cls) and cls.__name__ in _LISTS + _PLAIN):
        raise Lacking(f"has the feature {cls.__name__}")
    if cls.__name__ in _LISTS:
        _check_feature(feature.feature)


def _unnested(chunk: Any) -> tuple[Any, list[Any]]:
    """Gives the chunk's innermost values, and the lengths of the lists at each level."""
    arrow, levels = sys.modules["pyarrow"], []
    while True:
        if isinstance(chunk, arrow.ExtensionArray):
            chunk = chunk.storage
        if chunk.null_count:
            raise Lacking("has nulls")
        if arrow.types.is_fixed_size_list(chunk.type):
            levels.append(np.broadcast_to(chunk.type.list_size, len(chunk)))
        elif arrow.types.is_list(chunk.type) or arrow.types.is_large_list(chunk.type):
            levels.append(np.diff(chunk.offsets.to_numpy()) if len(chunk) else np.zeros(0, int))
        else:
            return chunk, levels
        chunk = chunk.flatten()


def _size_of(lengths: list[Any]) -> int | None:
    """Gives the length that all these lists have, or None if they differ."""
    sizes = {int(size) for each in lengths if len(each) for size in (each.min(), each.max())}
    return sizes.pop() if len(sizes) == 1 else None


def _read(chunks: list[Any], as_documents: bool) -> tuple[list[Any], Column, Any]:
    """Gives an array over each chunk of a column, its `Column`, and the lengths of flat lists."""
    types = sys.modules["pyarrow"].types
    values, levels = zip(*map(_unnested, chunks), strict=True)
    kind = values[0].type
    if not levels[0] and (types.is_string(kind) or types.is_large_string(kind)):
        return [_core.Ragged(chunk) for chunk in values], Column("python", "text", "text", ()), None
    if not is_number(kind) or types.is_uint64(kind):
        raise Lacking(f"holds {'lists of ' * bool(levels[0])}{kind}")
    # Only booleans are copied, since Arrow holds them as bits.
    arrays = [each.to_numpy(zero_copy_only=False) for each in values]
    sizes = [_size_of(list(level)) for level in zip(*levels, strict=True)]
    shape = tuple(size for size in sizes if size)
    lengths = np.concatenate([each[0] for each in levels]) if len(sizes) == 1 else None
    dtype = arrays[0].dtype.name
    column = Column("python", dtype, dtype, shape, 0 if lengths is None else int(lengths.max()))
    if len(shape) == len(sizes) and not as_documents:
        return [array.reshape(-1, *shape) for array in arrays], column, lengths
    if len(sizes) > 1:
        if not (as_documents and all(sizes[1:])):
            raise Lacking("has nested lists that are empty or differ in length")
        arrays = [array.reshape(-1, *sizes[1:]) for array in arrays]
    rows = [
        _core.Ragged.from_offsets(array, np.concatenate([[0], np.cumsum(each[0], dtype=np.int64)]))
        for array, each in zip(arrays, levels, strict=True)
    ]
    return rows, column._replace(shape=None), lengths


def _open(dataset: Any, names: list[str], *, as_documents: bool = False) -> _Stored:
    # Record batches are slices that each lie within one chunk of every column.
    pieces = [piece for piece in dataset._data.table.select(names).to_batches() if piece.num_rows]
    fields, columns = [], {}
    distinct: dict[str, Any] = {}
    for number, name in enumerate(names):
        try:
            _check_feature(dataset._info.features[name])
            arrays, column, lengths = _read([piece.column(number) for piece in pieces], as_documents)
        except Lacking as cause:
            raise Lacking(f"column {name!r} {cause}") from None
        like = next((other for other, each in distinct.items() if np.array_equal(each, lengths)), name)
        if lengths is not None:
            distinct.setdefault(like, lengths)
        fields.append(arrays)
        columns[name] = column._replace(lengths=like)
    try:
        views = [_core.DataView(_core.dict_of_fields(part, names)) for part in zip(*fields, strict=True)]
        view = views[0] if len(views) == 1 else _core.DataView.concat(views)
    except _core.Error as error:
        raise Lacking(f"the engine cannot hold the Dataset's columns ({error})") from None
    if dataset._indices is not None:
        view = view.subset(dataset._indices.column(0).to_numpy())
    return _Stored(dataset._data, dataset._indices, view, columns)


# The keys are the datasets' ids. Arrow's tables never change, so their rows' lengths are read only once.
_opened: dict[int, _Stored] = {}


def _stored(dataset: Any, names: list[str]) -> _Stored:
    known = _opened.get(id(dataset))
    is_current = known and known.data is dataset._data and known.indices is dataset._indices
    if known and is_current and list(known.columns) == names:
        return known
    stored = _opened[id(dataset)] = _open(dataset, names)
    if not known:
        weakref.finalize(dataset, _opened.pop, id(dataset), None)
    return stored


def _given_dtype(form: str, options: dict[str, Any]) -> str | None:
    if unknown := set(options) - {"dtype"}:
        raise Lacking(f"the Dataset's format has the argument {unknown.pop()}")
    if "dtype" not in options:
        return None
    dtype = options["dtype"]
    if form == "torch" and isinstance(dtype, sys.modules["torch"].dtype):
        return str(dtype).removeprefix("torch.")
    if form == "numpy" and dtype is not None and np.dtype(dtype).isnative:
        return str(np.dtype(dtype).name)
    raise Lacking(f"the Dataset's format has the dtype {dtype}")


def _formatted(name: str, column: Column, form: Any, dtype: str | None) -> Column:
    stored = column.stored
    if stored == "text":
        return column._replace(form=form)
    if dtype is None:
        floats = "float64" if form == "python" else "float32"
        dtype = {"b": "bool", "f": floats}.get(np.dtype(stored).kind, "int64")
    elif not (
        dtype in (stored, "float32", "float64")
        or (dtype in ("float16", "bfloat16") and stored == "float32")
        or (dtype in ("int16", "int32", "int64") and np.can_cast(stored, dtype))
    ):
        # Libraries differ in how they round twice, and in what they do with values that do not fit.
        raise Lacking(f"the Dataset's format turns column {name!r} from {stored} into {dtype}")
    return column._replace(form=form, dtype=dtype)


def _form(dataset: Any) -> Any:
    check_unpatched(type(dataset), _METHODS, ("datasets",))
    if replaced := set(_METHODS) & set(vars(dataset)):
        raise Lacking(f"the Dataset has been given its own {replaced.pop()}")
    if dataset._format_type == "custom":
        raise Lacking("the Dataset has a function from set_transform or with_transform")
    return dataset._format_type or "python"


def _native(dataset: Any) -> Native:
    if (form := _form(dataset)) not in ("python", "numpy", "torch"):
        raise Lacking(f"the Dataset has the format {form!r}")
    dtype = _given_dtype(form, dataset._format_kwargs or {})
    every, wanted = dataset._data.column_names, dataset._format_columns
    chosen = [name for name in every if wanted is None or name in wanted]
    rest = [name for name in every if name not in chosen] if dataset._output_all_columns else []
    if not chosen or not len(dataset):
        raise Lacking("the Dataset has no rows or no columns")
    stored = _stored(dataset, chosen + rest)
    columns = {name: _formatted(name, stored.columns[name], form, dtype) for name in chosen}
    columns |= {name: _formatted(name, stored.columns[name], "python", None) for name in rest}
    return Native(stored.view, dict, Samples(columns))


def _innermost(kind: Any) -> Any:
    types = sys.modules["pyarrow"].types
    while types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind):
        kind = kind.value_type
    return kind


def _holds_documents(kind: Any) -> bool:
    types = sys.modules["pyarrow"].types
    return is_number(_innermost(kind)) and bool(types.is_list(kind) or types.is_large_list(kind))


def _documents(dataset: Any) -> Native:
    """The columns are chosen by their type, so that the lengths which their rows have decide nothing."""
    form, wanted = _form(dataset), dataset._format_columns
    names = [
        field.name
        for field in dataset._data.schema
        if _holds_documents(field.type)
        and (wanted is None or dataset._output_all_columns or field.name in wanted)
    ]
    if not names or not len(dataset):
        raise Lacking("the Dataset has no rows, or no column of lists of numbers; tokenize it with map")
    stored, columns = _open(dataset, names, as_documents=True), {}
    for name, column in stored.columns.items():
        if form in ("numpy", "torch") and (wanted is None or name in wanted):
            dtype = _formatted(name, column, form, _given_dtype(form, dataset._format_kwargs or {})).dtype
        else:
            dtype = "int64" if "int" in column.stored else column.stored
        if dtype == "bfloat16":
            raise Lacking("the Dataset's format has the dtype bfloat16")
        columns[name] = Column("array", column.stored, dtype, None)
    return Native(stored.view, dict, Samples(columns))


def _dataset_class(dataset: Any) -> Any:
    """Gives the class `datasets.Dataset` if the dataset is an instance of it, and otherwise None."""
    base: Any = getattr(sys.modules.get("datasets"), "Dataset", None)
    # A script may have a package of its own that is called datasets.
    is_theirs = getattr(base, "__module__", "") == "datasets.arrow_dataset"
    return base if is_theirs and isinstance(dataset, base) else None


def _recognise(dataset: Any, recognise: Recognise) -> Native | str | None:
    try:
        return (base := _dataset_class(dataset)) and (overriding(dataset, base) or _native(dataset))
    except Lacking as cause:
        return str(cause)


def _read_documents(dataset: Any) -> Native | str | None:
    try:
        return (base := _dataset_class(dataset)) and (overriding(dataset, base) or _documents(dataset))
    except Lacking as cause:
        advice = "; apply it once with map instead" if dataset._format_type == "custom" else ""
        return f"{cause}{advice}"


# This keeps each dataset's hash under its id, with the tables that the hash was made from.
_choices: dict[int, tuple[Any, Any, int]] = {}


def _choice_of_rows(dataset: Any) -> int:
    if _dataset_class(dataset) is None or not hasattr(dataset, "_data"):
        return 0
    known = _choices.get(id(dataset))
    if not known:
        weakref.finalize(dataset, _choices.pop, id(dataset), None)
    if not known or known[0] is not dataset._data or known[1] is not dataset._indices:
        known = _choices[id(dataset)] = dataset._data, dataset._indices, _hash_of_rows(dataset)
    return known[2]


def _hash_of_rows(dataset: Any) -> int:
    """Hashes the dataset's indices and some stored integers, since `map` and `select` may leave no indices.

    Text and floats are left out, as paths and roundings may differ on the machine that resumes.
    """
    table, types, total = dataset._data, sys.modules["pyarrow"].types, 0
    names = sorted(field.name for field in table.schema if types.is_integer(_innermost(field.type)))[:8]
    for row in np.linspace(0, len(table) - 1, min(len(table), 16) if names else 0).astype(int).tolist():
        for column in table.fast_slice(row, 1).select(names).columns:
            values = next(chunk for chunk in column.chunks if len(chunk))
            while not types.is_integer(values.type):
                values = values.flatten()
            total = zlib.crc32(str(values[:32].to_pylist()).encode(), total)
    indices = dataset._indices
    return 1 + total + (0 if indices is None else _core.hash_indices(indices.column(0).to_numpy()))


document_readers.append(_read_documents)
row_choices.append(_choice_of_rows)
recognisers.append(_recognise)
