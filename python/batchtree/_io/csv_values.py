"""The ways to read a CSV file's strings as numbers, booleans, dates and times."""

from __future__ import annotations

import contextlib
import datetime
import functools
import re
from collections.abc import Callable
from typing import Any

from batchtree._arrays.arrow_nesting import arrow

# Among text only an empty cell is null, since "NA" may be Namibia.
NULL_WORDS = frozenset(
    {"", "NA", "N/A", "n/a", "na", "#N/A", "#NA", "<NA>", "NULL", "null", "None", "none", "NaN", "nan", "NaT"}
    | {"-", "--", "\N{EN DASH}", "\N{EM DASH}", "?", ".", "\\N"}
)
_SPACES = " \t\N{NO-BREAK SPACE}\N{NARROW NO-BREAK SPACE}"
_GROUPING = f"{_SPACES}\N{THIN SPACE}'\N{RIGHT SINGLE QUOTATION MARK}"
SIGN = "[+\\-\N{MINUS SIGN}]?"
# These names are English whatever the locale, unlike `calendar.month_name`.
_MONTHS = "january february march april may june july august september october november december".split()  # noqa: SIM905
_WEEKDAYS = ("monday", "tuesday", "wednesday", "thursday", "friday", "saturday", "sunday")
_CLOCK = r"(\d\d?):(\d\d)(?::(\d\d)(?:[.,](\d{1,6}))?)?\s*(?:([ap])\.?m\.?)?"

# A reading takes strings, and raises `ValueError` unless it can read them all.
Reading = Callable[[Any], Any]


def _matching(strings: Any, pattern: str) -> Any:
    matches = arrow("compute").match_substring_regex(strings, f"^(?:{pattern})$")
    if matches.false_count:
        raise ValueError
    return strings


def cast_strings(strings: Any, kind: Any) -> Any:
    # Arrow words an error for each value that fails, so a few go first.
    strings[:8].cast(kind)
    return strings.cast(kind)


def _numbers(strings: Any, decimal: str, kind: str) -> Any:
    """Reads numbers with that decimal mark, and with the other mark or spaces between thousands."""
    if decimal == "." or kind == "int64":
        with contextlib.suppress(ValueError):
            return cast_strings(strings, kind)
    grouping, replace = _GROUPING + ",."[decimal == ","], arrow("compute").replace_substring_regex
    whole = rf"(\d+|[1-9]\d{{0,2}}([{grouping}]\d{{3}})+)"
    real = rf"({whole}([{decimal}]\d*)?|[{decimal}]\d+)([eE][+-]?\d+)?|(?i:inf|infinity)"
    plain = replace(
        _matching(strings, f"{SIGN}({whole if kind == 'int64' else real})"), rf"^\+|[{grouping}]", ""
    )
    plain = arrow("compute").replace_substring(plain, decimal, ".")
    return arrow("compute").replace_substring(plain, "\N{MINUS SIGN}", "-").cast(kind)


def _integers(strings: Any) -> Any:
    try:
        return cast_strings(strings, "int64")
    except ValueError:
        return _numbers(_matching(strings, rf"{SIGN}\d+"), ".", "int64")


def _booleans(strings: Any) -> Any:
    return _matching(strings, "(?i:true|false)").cast("bool")


def _each(strings: Any, parse: Callable[[str], Any], kind: Any) -> Any:
    """Python reads each distinct value once."""
    coded = strings.dictionary_encode()
    return arrow().array([parse(word.as_py()) for word in coded.dictionary], kind).take(coded.indices)


def _clock(text: str) -> datetime.time:
    if (found := re.fullmatch(_CLOCK, text, re.IGNORECASE)) is None or (
        found[5] and not 0 < int(found[1]) < 13
    ):
        raise ValueError
    hour = int(found[1]) % 12 + 12 * (found[5] in "pP") if found[5] else int(found[1])
    return datetime.time(hour, int(found[2]), int(found[3] or 0), int((found[4] or "").ljust(6, "0")))


@functools.lru_cache(1 << 12)
def _day(text: str, order: str) -> datetime.date:
    """Reads a date whose numbers come in `order`, such as "dmy".

    A month's name may stand anywhere, and the order "y" takes any two digits as the year.
    """
    if found := re.fullmatch(r"(\d{1,4})([-/.]) ?(\d\d?)\2 ?(\d{1,4})\.?", text):
        parts = [found[1], found[3], found[4]]
        if order == "y" and len(parts[2]) == 2 and (found[2] != "." or len(text) == 8) and len(parts[0]) < 3:
            return datetime.date(2000, min(map(int, parts[:2])), max(map(int, parts[:2])))
        # Nobody writes the month first between dots.
        fields = (
            {} if order == "y" or (order, found[2]) == ("mdy", ".") else dict(zip(order, parts, strict=True))
        )
    else:
        words = re.findall(r"\d+|[^\W\d]+", re.sub(r"(?<=\d)(st|nd|rd|th)\b", "", text.lower()))
        words = [word for word in words if not (word.isalpha() and _starts(word, _WEEKDAYS))]
        numbers = [word for word in words if word.isdecimal()]
        months = [_starts(word, _MONTHS) for word in words if not word.isdecimal()]
        if len(numbers) != 2 or len(months) != 1 or not months[0] or len(text) > 40:
            raise ValueError
        if order == "y" and len(numbers[1]) == 2 and len(numbers[0]) < 3:
            return datetime.date(2000, months[0], int(numbers[0]))
        day, year = sorted(numbers, key=len)
        fields = {"y": year, "m": str(months[0]), "d": day} if order == "ymd" else {}
    if len(fields.get("y", "")) != 4:
        raise ValueError
    return datetime.date(*(int(fields[letter]) for letter in "ymd"))


def _starts(word: str, names: Any) -> int:
    """Gives the number, from 1, of the name that the word is or abbreviates, or else 0."""
    return next((n for n, name in enumerate(names, 1) if len(word) > 2 and name.startswith(word)), 0)


def _moment(text: str, order: str) -> datetime.datetime:
    found = re.fullmatch(rf"(.*?)(?:,? +|T)({_CLOCK})", text, re.IGNORECASE) if len(text) < 64 else None
    clock = _clock(found[2]) if found else datetime.time()
    return datetime.datetime.combine(_day(found[1] if found else text, order), clock)


def _whole_seconds(times: Any) -> Any:
    return times.cast(arrow().time32("s") if arrow().types.is_time(times.type) else arrow().timestamp("s"))


@functools.cache
def all_readings() -> dict[tuple[str, str], Reading]:
    """Lists the readings by convention and type. Of those that fit a column, the first is taken."""
    pa, partial = arrow(), functools.partial
    readings: dict[tuple[str, str], Reading] = {
        ("", "int"): _integers,
        # These integers stay text, since they are too long for int64 and floats would round them.
        ("", "digits"): partial(_matching, pattern=rf"{SIGN}\d+"),
        ("", "bool"): _booleans,
        ("iso", "day"): partial(cast_strings, kind=pa.date32()),
    }
    for mark in ".,":
        readings |= {
            (mark, kind): partial(_numbers, decimal=mark, kind=kind) for kind in ("int64", "float64")
        }
    for zone in (None, "UTC"):
        readings |= {
            ("iso", f"{u} {zone}"): partial(cast_strings, kind=pa.timestamp(u, zone))
            for u in ("s", "us", "ns")
        }
    for order in ("ymd", "dmy", "mdy", "y"):
        moments = partial(_each, parse=partial(_moment, order=order), kind=pa.timestamp("us"))
        readings[order, "day"] = partial(_each, parse=partial(_day, order=order), kind=pa.date32())
        readings[order, "s"] = lambda strings, read=moments: _whole_seconds(read(strings))  # type: ignore[misc]
        readings[order, "us"] = moments
    clocks = partial(_each, parse=_clock, kind=pa.time64("us"))
    return readings | {
        ("clock", "s"): lambda strings: _whole_seconds(clocks(strings)),
        ("clock", "us"): clocks,
    }


def cleaned(strings: Any) -> Any:
    trimmed = arrow("compute").utf8_trim(strings, _SPACES)
    return arrow("compute").if_else(arrow("compute").is_in(trimmed, _null_words()), None, trimmed)


@functools.cache
def _null_words() -> Any:
    return arrow().array(sorted(NULL_WORDS))
