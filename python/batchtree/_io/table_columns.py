"""How the values of one column, or of one field of its structs, become an array."""

from __future__ import annotations

import contextlib
import datetime
import decimal
import math
import numbers
import sys
from collections.abc import Callable, Iterator
from typing import Any

import numpy as np

from batchtree import _core
from batchtree._arrays import arrow_nesting as nesting
from batchtree._arrays import arrow_rows
from batchtree._arrays.arrow_nesting import Flat, Form, arrow
from batchtree._dict.encoding import strings_as
from batchtree._io.table_choices import FillText
from batchtree._trees.fields import path_name

# These frequencies of pandas's periods, in new and old spellings, each match one of NumPy's units.
_PERIOD_UNITS = {unit: unit for unit in ("M", "D", "h", "s", "ms", "us", "ns")} | {
    **{"Y-DEC": "Y", "min": "m"},
    **{"A-DEC": "Y", "H": "h", "T": "m", "S": "s", "L": "ms", "U": "us", "N": "ns"},
}


@contextlib.contextmanager
def expecting(expected: str) -> Iterator[None]:
    """Turns Arrow's complaints about what it is given into the library's errors."""
    try:
        yield
    except (_core.Error, MemoryError):
        raise
    except Exception as error:
        pyarrow = sys.modules.get("pyarrow")
        if pyarrow is None or not isinstance(error, pyarrow.ArrowException | TypeError | OverflowError):
            raise
        raise _core.DTypeError(f"{expected}: {error}") from error


def column_context(place: tuple[str, ...]) -> str:
    return "".join(f"{'field' if i else 'column'} {path_name((name,))}: " for i, name in enumerate(place))


class PlainColumn:
    """Numbers that pandas holds in NumPy. They need no Arrow, which would turn each NaN into a null."""

    has_flag = is_from_lists = False

    def __init__(self, name: str) -> None:
        self.name, self.label, self.place = name, name, (name,)

    def convert(self, column: Any, _framework: str | None, _finish: Callable[[Any], Any]) -> tuple[Any, Any]:
        return column, None


class Column:
    """What the schema leaves open is settled by a scan: `has_flag`, `sizes` and the vocabulary."""

    def __init__(self, name: str, form: Form, *, is_dense: bool = False, is_coded: bool = False) -> None:
        """Raises `DTypeError` if no array can hold it."""
        self.name, self.form, self.is_coded = name, form, is_coded
        self.place: tuple[str, ...] = (name, *form.path)
        self.label = ".".join(self.place)
        # Parquet's readers take the column by this name.
        self.stored_name = ".".join(self.place[: form.outer[0] + 1])
        self.is_from_lists = form.sizes[:1] == (None,)
        self.is_ragged = self.is_from_lists and not is_dense
        self.sizes = form.sizes[self.is_ragged :]
        self.has_flag = False
        self.vocabulary: Any = None
        # The first replaces a null value, and the second a null list.
        self.fill: Any = None
        self._list_fill: Any = None
        self._kind = form.kind
        if self._kind == arrow().null():
            self._kind = arrow().string() if is_coded else arrow().int64() if form.sizes else arrow().bool_()
        self.dtype = self._dtype()

    def _dtype(self) -> str:
        """Gives the name of NumPy's dtype, or the content of a `Ragged`."""
        form, kind, types = self.form, self._kind, arrow().types
        if form.fault:
            raise _core.ArgumentError(form.fault)
        if form.period and form.period not in _PERIOD_UNITS:
            raise _core.DTypeError(
                f"NumPy has no unit for periods of {form.period!r}; convert them with to_timestamp()"
            )
        if self.is_coded and not kind.num_fields and not form.period:
            return "int64"
        if types.is_decimal(kind):
            return "float64"
        if nesting.is_number(kind) and not form.period:
            return str(arrow().nulls(0, kind).to_numpy(zero_copy_only=False).dtype)
        if nesting.is_text(kind) and not (self.is_ragged and self.sizes) and not form.tensor:
            return "texts" if self.is_ragged else "string" if self.sizes else "text"
        if nesting.is_bytes(kind) and not form.sizes:
            return "bytes"
        if not self.is_ragged and not self.is_coded and (time := _time_dtype(form)):
            return time
        raise _core.DTypeError(f"its type {'lists of ' * len(form.sizes)}{kind} is not supported")

    @property
    def _holds_nulls(self) -> bool:
        return self.dtype.startswith(("float", "datetime", "timedelta"))

    @property
    def may_need_flag(self) -> bool:
        return self.fill is None and (not self._holds_nulls or (self.is_ragged and self._list_fill is None))

    def set_fill(self, value: Any) -> None:
        pa, (depth, outer) = arrow(), self.form.outer
        value = value.item() if isinstance(value, np.generic) and value.dtype.kind not in "Mm" else value
        try:
            if isinstance(value, FillText):
                value = _typed(value, self.form.kind)
            if (
                isinstance(value, list | tuple | np.ndarray)
                and self.form.sizes
                and depth == len(self.form.path)
            ):
                self._list_fill = pa.array([list(value)]).cast(outer)[0]
                return
            if self.form.kind == pa.null() and not isinstance(value, list | tuple | dict):
                self._kind = pa.scalar(value).type
                self.form = self.form._replace(kind=self._kind)
                self.dtype = self._dtype()
            self.fill = value if self.is_coded else _fill_value(value, self.dtype)
        except (ValueError, TypeError, OverflowError, pa.ArrowException):
            raise _core.ArgumentError(
                f"fill: {self.label!r} holds {self.dtype}, and {value!r:.80} is none"
            ) from None

    @property
    def fill_is_code(self) -> bool:
        """Beside words, an integer is the code itself, as -1 often is."""
        return isinstance(self.fill, int) and not nesting.is_number(self._kind)

    def set_vocabulary(self, words: list[Any]) -> None:
        pa, kind = arrow(), self.word_type
        with expecting(f"codes: expected values of {self.label!r}, which holds {self._kind}"):
            given = pa.array(words)
            if (
                len(given)
                and self.form.kind != pa.null()
                and nesting.is_text(given.type) != nesting.is_text(kind)
            ):
                raise TypeError(f"they are {given.type}")
            # Another table may have had wider numbers, and one whose column is all null says nothing.
            keeps_type = len(given) and (nesting.is_number(kind) or self.form.kind == pa.null())
            self.vocabulary = given if keeps_type else given.cast(kind)
            if given.null_count or len(given.unique()) < len(given):
                raise _core.ArgumentError(
                    f"codes: the vocabulary of {self.label!r} has None, or a value twice"
                )
        if self.fill is None:
            return
        if not self.fill_is_code and self.fill not in words:
            raise _core.ArgumentError(f"fill: {self.fill!r:.80} is not in the vocabulary of {self.label!r}")
        try:
            self.fill = _fill_value(self.fill, "int64") if self.fill_is_code else words.index(self.fill)
        except OverflowError:
            raise _core.ArgumentError(f"fill: the code for {self.label!r} does not fit int64") from None

    @property
    def word_type(self) -> Any:
        pa, kind = arrow(), self._kind
        return (
            pa.large_string()
            if nesting.is_text(kind)
            else pa.large_binary()
            if nesting.is_bytes(kind)
            else kind
        )

    def arrays(self, column: Any) -> list[Any]:
        """Gives the chunks of a table's column, below its plain structs and cast to the planned type."""
        pa, (depth, outer) = arrow(), self.form.outer
        for name in self.form.path[:depth]:
            if not pa.types.is_struct(column.type) or (index := column.type.get_field_index(name)) < 0:
                return [pa.nulls(len(column), outer)]
            column = arrow("compute").struct_field(column, [index])
        if column.type != outer:
            column = column.cast(outer)
        return (column.chunks or [pa.nulls(0, outer)]) if isinstance(column, pa.ChunkedArray) else [column]

    def flattened(self, array: Any) -> Flat:
        if self._list_fill is not None and array.null_count:
            array = array.fill_null(self._list_fill)
        if self.form.outer[1] == self.form.kind:
            return Flat(array, None, None, ())
        return nesting.flattened(array, self.form.path[self.form.outer[0] :], self.is_ragged, self.sizes)

    def needs_flag(self, flat: Flat) -> bool:
        values = flat.values
        if isinstance(values, arrow().DictionaryArray) and values.dictionary.null_count:
            values = nesting.without_dictionary(values)
        return flat.null_rows is not None or (not self._holds_nulls and values.null_count > 0)

    def convert(self, column: Any, framework: str | None, finish: Callable[[Any], Any]) -> tuple[Any, Any]:
        """Gives the array and, with `has_flag`, which rows have nulls.

        `finish` is given each dense NumPy array.
        """
        chunks = self.arrays(column)
        if len(chunks) > 1:
            # The chunks together may have more bytes or words than their offsets or indices can count.
            with contextlib.suppress(arrow().ArrowInvalid, arrow().ArrowNotImplementedError):
                chunks = [arrow().concat_arrays(chunks)]
        if len(chunks) == 1:
            return self._converted(chunks[0], framework, finish)
        parts, flags = zip(*(self._converted(chunk, "numpy", finish) for chunk in chunks), strict=True)
        joined = _core.cat_ragged(parts) if isinstance(parts[0], _core.Ragged) else np.concatenate(parts)
        return joined, np.concatenate(flags) if self.has_flag else None

    def _converted(self, array: Any, framework: str | None, finish: Callable[[Any], Any]) -> tuple[Any, Any]:
        flat = self.flattened(array)
        values = self._plain(flat.values)
        sizes = [1 if size is None else size for size in flat.sizes]
        flag = None
        if self.has_flag:
            flag = self._flag(flat, values, len(array), math.prod(sizes))
        elif self.may_need_flag and self.needs_flag(flat):
            raise _core.FileFormatError(
                f"it has nulls, though its metadata says otherwise; give fill={{{self.label!r}: value}}"
            )
        if values.null_count and not self._holds_nulls:
            blank = {"bool": False, "bytes": b"", "text": "", "texts": "", "string": ""}.get(self.dtype, 0)
            values = nesting.with_offsets(values).fill_null(blank if self.fill is None else self.fill)
        if self.dtype in ("text", "bytes"):
            return arrow_rows.from_strings(values), flag
        if self.dtype == "texts":
            return arrow_rows.from_string_lists(values, flat.offsets), flag
        shape = (flat.offsets[-1] if self.is_ragged else len(array), *sizes)
        if self.dtype == "string":
            return strings_as(_core.Tensor(values.to_pylist(), "string").reshape(shape), framework), flag
        numbers = values.to_numpy(zero_copy_only=False)
        numbers = numbers.view(self.dtype) if self.form.period else numbers
        if values.null_count and self.fill is not None:
            numbers = np.where(nesting.null_mask(values), self.fill, numbers)
        if self.is_ragged:
            return _core.Ragged.from_offsets(self._shaped(numbers, shape), flat.offsets), flag
        return self._shaped(finish(numbers), shape), flag

    def _plain(self, values: Any) -> Any:
        """Casts the values to strings, or to a type that Arrow gives to NumPy with the planned dtype."""
        pa = arrow()
        if self.is_coded:
            return self._codes(values)
        values = nesting.without_dictionary(values)
        kind = values.type
        if pa.types.is_null(kind):
            return pa.nulls(len(values), self._kind)
        if pa.types.is_decimal(kind):
            # Arrow's own cast does not give the nearest float.
            return values.cast("large_string").cast("float64")
        if pa.types.is_time(kind):
            return values.view(f"int{kind.bit_width}").cast("int64").view(pa.duration(kind.unit))
        return values.view(pa.duration("s")) if self.form.period else values

    def _codes(self, values: Any) -> Any:
        pa, find = arrow(), arrow("compute").index_in
        if pa.types.is_null(values.type):
            return pa.nulls(len(values), pa.int64())
        if isinstance(values, pa.DictionaryArray):
            codes = find(values.dictionary.cast(self.word_type), self.vocabulary).take(values.indices)
        else:
            codes = find(nesting.with_offsets(values), self.vocabulary)
        if codes.null_count > values.null_count:
            unknown = (
                nesting.with_offsets(nesting.without_dictionary(values)).filter(codes.is_null()).drop_null()
            )
            if len(unknown):
                raise _core.ArgumentError(
                    f"{unknown[0].as_py()!r:.80} is not in the vocabulary that codes= gives"
                )
        return codes.cast(pa.int64())

    def _flag(self, flat: Flat, values: Any, rows: int, width: int) -> Any:
        flag = None if self._holds_nulls else nesting.null_mask(values)
        if flag is None:
            flag = np.zeros(rows, bool)
        elif self.is_ragged:
            flag = np.diff(np.searchsorted(np.flatnonzero(flag), flat.offsets.astype(np.int64) * width)) > 0
        elif width != 1:
            flag = flag.reshape(rows, width).any(1)
        return flag if flat.null_rows is None else flag | flat.null_rows

    def _shaped(self, numbers: Any, shape: tuple[int, ...]) -> Any:
        if (tensor := self.form.tensor) is None:
            return numbers.reshape(shape)
        outer = len(shape) - 1
        order = [outer + axis for axis in tensor.permutation or range(len(tensor.shape))]
        return numbers.reshape(*shape[:outer], *tensor.shape).transpose(*range(outer), *order)


def _time_dtype(form: Form) -> str | None:
    """A time of day is the time since midnight."""
    kind, types = form.kind, arrow().types
    if form.period:
        return f"datetime64[{_PERIOD_UNITS[form.period]}]" if types.is_int64(kind) else None
    if types.is_date(kind):
        return "datetime64[D]" if types.is_date32(kind) else "datetime64[ms]"
    if types.is_timestamp(kind):
        return f"datetime64[{kind.unit}]"
    return f"timedelta64[{kind.unit}]" if types.is_time(kind) or types.is_duration(kind) else None


def _typed(text: str, kind: Any) -> Any:
    if nesting.is_number(kind) or arrow().types.is_decimal(kind):
        return arrow().scalar(str(text)).cast(kind).as_py()
    if arrow().types.is_time(kind):
        return datetime.time.fromisoformat(text)
    return text.encode() if nesting.is_bytes(kind) else str(text)


def _fill_value(value: Any, dtype: str) -> Any:
    """Raises `ValueError`, `TypeError` or `OverflowError` unless the dtype holds the value."""
    if dtype in ("text", "texts", "string"):
        return str.encode(value).decode()
    if dtype == "bytes":
        return bytes(memoryview(value))
    if dtype.startswith(("datetime", "timedelta")):
        return _fill_time(value, np.dtype(dtype))
    if not isinstance(value, numbers.Real | decimal.Decimal):
        raise TypeError
    with np.errstate(over="ignore"):
        held = np.array(value, dtype)[()]
    if math.isinf(held) > math.isinf(value) if dtype.startswith("float") else held.item() != value:
        raise ValueError
    return held if dtype.startswith("float") else held.item()


def _fill_time(value: Any, dtype: np.dtype[Any]) -> Any:
    if isinstance(value, datetime.time):
        value = datetime.datetime.combine(datetime.date.min, value) - datetime.datetime.min
    if isinstance(value, datetime.datetime) and value.tzinfo is not None:
        value = value.astimezone(datetime.UTC).replace(tzinfo=None)
    exact = np.array(value, dtype if isinstance(value, int) else dtype.char + "8")
    held = exact.astype(dtype)
    if held.astype(exact.dtype).tobytes() != exact.tobytes():
        raise ValueError
    return held[()]
