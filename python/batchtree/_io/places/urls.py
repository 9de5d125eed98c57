"""URLs, their patterns, and the credentials that must not be shown."""

from __future__ import annotations

import itertools
import logging
import math
import re
from collections.abc import Iterator, Mapping, Sequence
from typing import Any
from urllib.parse import unquote

from batchtree import _core

MAX_PATTERN_FILES = 1_000_000

_URL = re.compile(r"(\w+::)*[a-zA-Z][\w+.-]*://")
_BRACES = re.compile(r"\{(?:(\d{1,18})\.\.(\d{1,18})|([^{}]*,[^{}]*))\}")
# A password that was not escaped may hold a slash, but a port is no password.
_USER = re.compile(r"(?<=://)(?:[^/\s]*|[^/\s:@]*:(?!\d*/|:)[^\s@]*)@")
_QUERY = re.compile(r"(https?://[^\s?]*)\?([^\s'\"]*)", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"^(key|sig|se|st)$|secret|token|passw|auth|cookie|credential|signature|expires|^x-(amz|goog)-|"
    r"(access|account|api)[_-]?key|connection_string",
    re.IGNORECASE,
)


def is_url(source: object) -> bool:
    return isinstance(source, str) and _URL.match(source) is not None


def is_web(url: str) -> bool:
    return url.lower().startswith(("http://", "https://"))


def without_credentials(text: str) -> str:
    """Removes the users, passwords and queries of the URLs in a text.

    A signed URL has credentials in its query.
    """
    return _QUERY.sub(r"\1", _USER.sub("", text))


def secrets_in(url: str, options: Mapping[str, Any]) -> list[str]:
    """Lists what another library's message must not repeat, the longest first."""
    found = [part for user in _USER.findall(url) for part in user[:-1].split(":", 1)]
    found += [item.partition("=")[2] for _, query in _QUERY.findall(url) for item in query.split("&")]
    found += _secret_values(options, is_secret=False)
    spellings = {spelling for text in found for spelling in (text, unquote(text), *text.split()[-1:])}
    return sorted((text for text in spellings if len(text) > 3), key=len, reverse=True)


def _secret_values(value: Any, is_secret: bool) -> Iterator[str]:
    if isinstance(value, Mapping):
        for name, item in value.items():
            yield from _secret_values(item, is_secret or name == "headers" or _is_secret(name))
    elif isinstance(value, list | tuple):
        for item in value:
            yield from _secret_values(item, is_secret)
    elif isinstance(value, str) and is_secret:
        yield value


def _is_secret(name: object) -> bool:
    return _SECRET_NAME.search(str(name)) is not None


def identity(value: Any) -> Any:
    """Keeps what a URL or its options say of where a file is, and drops the credentials, which change."""
    if isinstance(value, Mapping):
        return sorted((str(name), identity(item)) for name, item in value.items() if not _is_secret(name))
    if isinstance(value, list | tuple):
        return [identity(item) for item in value]
    if isinstance(value, str):
        items = [item for _, query in _QUERY.findall(value) for item in query.split("&")]
        users = [user[:-1].partition(":")[0] for user in _USER.findall(value)]
        return [without_credentials(value), users, [i for i in items if not _is_secret(i.partition("=")[0])]]
    return value if isinstance(value, int | float | None) else type(value).__name__


def keep_credentials_out_of(logger: str) -> None:
    logging.getLogger(logger).addFilter(_without_logged_credentials)


def _without_logged_credentials(record: logging.LogRecord) -> bool:
    message = record.getMessage() + (f"{record.exc_info[1]}" if record.exc_info else "")
    record.msg, record.args, record.exc_info = without_credentials(message), (), None
    return True


def expand_braces(pattern: str, operation: str) -> list[str]:
    """Expands `{000..099}` and `{train,test}` as a shell does."""
    choices: list[Sequence[Any]] = []
    template, done = "", 0
    for match in _BRACES.finditer(pattern):
        template += _literal(pattern[done : match.start()])
        done = match.end()
        if match[3] is not None:
            choices.append(match[3].split(","))
            template += "{}"
            continue
        first, last = int(match[1]), int(match[2])
        step = 1 if first <= last else -1
        is_padded = any(len(end) > 1 and end[0] == "0" for end in (match[1], match[2]))
        choices.append(range(first, last + step, step))
        template += f"{{:0{max(len(match[1]), len(match[2]))}}}" if is_padded else "{}"
    if (count := math.prod(map(len, choices))) > MAX_PATTERN_FILES:
        raise _core.ArgumentError(
            f"{operation}: {without_credentials(pattern)!r} names {count} files, "
            f"and the limit is {MAX_PATTERN_FILES}"
        )
    template += _literal(pattern[done:])
    return list(itertools.starmap(template.format, itertools.product(*choices)))


def _literal(text: str) -> str:
    return text.replace("{", "{{").replace("}", "}}")
