"""Decides the type of each column of a CSV file. Each reading is kept until a value rules it out."""

from __future__ import annotations

import bisect
import contextlib
import re
from typing import Any, NamedTuple

from batchtree._arrays.arrow_nesting import arrow
from batchtree._io.csv_values import SIGN, Reading, all_readings, cast_strings, cleaned

_BYTE = r"(25[0-5]|2[0-4]\d|1?\d?\d)"
# Numbers with a decimal comma, or with points between thousands, may really be one of these.
_LOOKALIKES = {
    "list": r"(0|[1-9]\d*)(,(0|[1-9]\d*))?",
    "address": rf"{_BYTE}(\.{_BYTE}){{3}}",
    "dotted": r"[\d.]+",
}
_RIVALS = ((".", ","), ("dmy", "mdy"))


class Survey:
    """What the values of one column have shown so far."""

    def __init__(self) -> None:
        self.fitting = dict(all_readings())
        self.has_values = False
        # This is a value that two conventions read differently.
        self.disputed: str | None = None
        self.sample: list[str] = []
        # These are the strings of the batch that ruled out the last reading.
        self.last_batch: Any = None
        # These are an integer with a leading zero, the `_LOOKALIKES` that fit every value, and a value with a
        # mark.
        self.padded: str | None = None
        self.lookalikes = set(_LOOKALIKES)
        self.marked: str | None = None
        # This is an integer that float64 cannot hold.
        self.inexact: str | None = None
        self._needs_cleaning = False

    def add(self, strings: Any) -> None:
        if not self.fitting:
            return
        if len(self.sample) < 8:
            # Most readings fail at once, and a few values show that sooner.
            self._add(few := cleaned(strings[:32]).drop_null())
            self.sample += few.to_pylist()
        if self.fitting and not self._fits_plainly(strings):
            self._needs_cleaning = True
            self._add(values := cleaned(strings).drop_null())
            self.sample = self.sample or values[:32].to_pylist()
        if ("", "int") in self.fitting:
            self._note_zeros(cleaned(strings) if self._needs_cleaning else strings)
        if self.inexact is None and any(kind == "float64" for _, kind in self.fitting):
            self._note_long_integers(strings)
        if not self.fitting:
            self.last_batch = strings

    def _note_zeros(self, integers: Any) -> None:
        compute = arrow("compute")
        some = integers.filter(compute.starts_with(integers, "0"))
        some = some.filter(compute.not_equal(some, "0"))
        if len(some):
            self.padded = self.padded or some[0].as_py()
            # Arrow reads 0x10 as 16.
            if compute.match_substring(some, "x", ignore_case=True).true_count:
                self.fitting.clear()

    def _note_long_integers(self, strings: Any) -> None:
        compute = arrow("compute")
        long = strings.filter(compute.greater(compute.binary_length(strings), 15))
        integers = long.filter(compute.ascii_is_decimal(compute.ascii_trim(long, " +-")))
        # A float that is written out in full, such as 1e20, loses nothing.
        values = (value.as_py().strip()[:310] for value in integers)
        self.inexact = next((value for value in values if float(value) != int(value)), None)

    def _note_lookalikes(self, values: Any) -> None:
        matches = arrow("compute").match_substring_regex
        self.lookalikes = {
            name for name in self.lookalikes if not matches(values, f"^(?:{_LOOKALIKES[name]})$").false_count
        }
        if self.lookalikes and self.marked is None and len(marked := values.filter(matches(values, "[.,]"))):
            self.marked = marked[0].as_py()

    def _fits_plainly(self, strings: Any) -> bool:
        """Whether the strings are numbers as programs write them, which rule out nothing that is left."""
        kind = {("", "int"): "int64", (".", "float64"): "float64"}.get(next(iter(self.fitting)))
        if not self.has_values or kind is None or (kind == "float64" and len(self.fitting) > 1):
            return False
        with contextlib.suppress(ValueError):
            numbers = cast_strings(strings, kind)
            return kind == "int64" or not arrow("compute").is_nan(numbers).true_count
        return False

    def _add(self, values: Any) -> None:
        if not len(values):
            return
        self.has_values = True
        read: dict[str, Any] = {}
        for (convention, kind), reading in list(self.fitting.items()):
            # Wider types read what narrow ones do, and integers suit either decimal mark.
            if (
                (convention in read and convention not in ("", "iso"))
                or (convention == "ymd" and "iso" in read)
                or (convention in (".", ",") and "" in read and read[""].type == arrow().int64())
            ):
                continue
            try:
                read.setdefault(convention, reading(values))
            except (ValueError, OverflowError):
                del self.fitting[convention, kind]
        if "," in read:
            self._note_lookalikes(values)
        for one, other in _RIVALS:
            if self.disputed is None and one in read and other in read:
                differs = read[one].to_numpy(zero_copy_only=False) != read[other].to_numpy(
                    zero_copy_only=False
                )
                self.disputed = values[differs.argmax()].as_py() if differs.any() else None

    @property
    def conventions(self) -> list[str]:
        return list(dict.fromkeys(convention for convention, _ in self.fitting)) if self.has_values else []

    def reading(self, convention: str) -> Reading:
        read = next(reading for (own, _), reading in self.fitting.items() if own == convention)
        return (lambda strings: read(cleaned(strings))) if self._needs_cleaning else read

    def odd_value(self) -> str | None:
        """Gives one of the odd values of a column that is text only because of a few."""
        if self.last_batch is None:
            return None
        values = cleaned(self.last_batch).drop_null()
        first = values[:200].to_pylist()
        looks_typed = rf"{SIGN}[$€£¥]? ?[.,]?\d[\d.,:/ T+-]*([eE][+-]?\d+)? ?[%$€£¥]?"
        share = sum(bool(re.fullmatch(looks_typed, value[:64])) for value in first + self.sample)
        if 2 * share <= len(first) + len(self.sample):
            return None
        is_typed = arrow("compute").match_substring_regex(values, f"^(?:{looks_typed})$")
        others = values.filter(arrow("compute").invert(is_typed)).unique()
        if len(others):
            return str(others[0].as_py()) if len(others) <= 3 else None
        return self._first_misfit(self.sample + values[:5000].to_pylist())

    @staticmethod
    def _first_misfit(values: list[str]) -> str | None:
        """Finds the first value that leaves no reading.

        Values such as phone numbers, which never fit, give None.
        """

        def fits(count: int) -> bool:
            survey = Survey()
            survey._add(arrow().array(values[:count], arrow().string()))
            return bool(survey.fitting)

        place = bisect.bisect_left(range(len(values) + 1), True, key=lambda count: not fits(count)) - 1
        is_amount = place == 0 and re.search("[%$€£¥]", values[0])
        return values[place] if 0 < place < len(values) or is_amount else None


class Doubt(NamedTuple):
    """Why a column that can be read as numbers may be none."""

    value: str
    cause: str
    is_text: bool = True


def doubt_about(survey: Survey, surveys: list[Survey], separator: str) -> Doubt | None:
    if survey.padded is not None and ("", "int") in survey.fitting:
        return Doubt(survey.padded, "has a leading zero, as codes do")
    if survey.inexact is not None and survey.conventions[:1] in (["."], [","]):
        return Doubt(survey.inexact, "is rounded, as an integer of that length is among fractions", False)
    if survey.conventions != [","] or survey.marked is None:
        return None
    if "address" in survey.lookalikes:
        return Doubt(survey.marked, "may be an IP address, or have points between thousands")
    if separator not in ",\t|" or any(each.conventions == [","] and not each.lookalikes for each in surveys):
        return None
    if separator == "," and any(each.conventions == ["."] for each in surveys):
        # Beside columns with decimal points, this one is plainly text.
        return None
    if "list" in survey.lookalikes:
        return Doubt(survey.marked, "may be a list, or have a decimal comma", separator == ",")
    if "dotted" in survey.lookalikes:
        return Doubt(survey.marked, "may be a code, or have points between thousands", separator == ",")
    return None


def is_serial_date(name: str, survey: Survey) -> bool:
    """Whether a column that is named as a date has Excel's counts of days, for the years 1954 to 2064."""
    words = re.findall("[a-z]+", re.sub("(?<=[a-z])(?=[A-Z])", " ", name).lower())
    is_named = not {"date", "datum", "datetime", "fecha", "dob", "birthday", "born"}.isdisjoint(words)
    counts = [re.fullmatch(r"[2-5]\d{4}([.,]\d+)?", value) for value in survey.sample]
    return is_named and bool(survey.conventions) and all(counts)


def decided(survey: Survey, surveys: list[Survey], separator: str) -> Reading | str | None:
    """Gives the column's reading, None for text, or why it is ambiguous.

    Other columns show the file's conventions.
    """
    own = survey.conventions
    if not survey.has_values:
        return lambda strings: arrow().nulls(len(strings), arrow().float64())
    if not own or (own[0] == "" and ("", "int") not in survey.fitting and ("", "digits") in survey.fitting):
        return None
    if own[0] == "y":
        return "has a year of two digits, so its century is unknown"
    rivals: tuple[str, ...] = next((pair for pair in _RIVALS if own[0] in pair), ())
    if (doubt := doubt_about(survey, surveys, separator)) and doubt.is_text:
        return None
    shown = {other.conventions[0] for other in surveys if _shows_convention(other, separator)} & set(rivals)
    if own == [","] and separator == "," and "." in shown:
        # Beside decimal points, "1,2" is a list.
        return None
    if survey.disputed is None or not set(rivals) <= set(own):
        return survey.reading(own[0])
    has_point = "." in survey.disputed and rivals[0] == "."
    if len(shown) == 1 and not (has_point and separator == "," and shown == {","}):
        return survey.reading(shown.pop())
    if has_point and separator != ";" and "," not in shown:
        return survey.reading(".")
    if rivals[0] == ".":
        return "may have a decimal mark or one between thousands, and no other value says which"
    return "may have the day or the month first, and no other date says which"


def _shows_convention(survey: Survey, separator: str) -> bool:
    if survey.conventions == [","]:
        return "address" not in survey.lookalikes and not (separator == "," and survey.lookalikes)
    return len(survey.conventions) == 1
