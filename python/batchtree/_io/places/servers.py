"""Requests through fsspec: which failures are tried again, and what is said of the others."""

from __future__ import annotations

import errno
import os
import random
import re
import threading
import time
from collections.abc import Callable, Iterator, Mapping
from typing import Any, TypeVar

from batchtree import _core
from batchtree._base.extras import needed
from batchtree._io.places import urls

Result = TypeVar("Result")

# These are the seconds before each new try, about a minute in all.
PAUSES: tuple[float, ...] = (0.1, 0.2, 0.4, 0.8, 1.6, 3.2, 6.4, 10, 10, 15, 15)
# A server that has never answered is more likely misspelt than restarting.
_PAUSES_FOR_A_STRANGER = 3
_SILENT_SECONDS = 60
_PASSING_STATUSES = (408, 429, 500, 502, 503, 504)
# Each client library has its own classes for passing faults, so they are told by their names.
_PASSING_CLASS = re.compile("Connect|Timeout|Payload|Incomplete|Streaming|TransportError|ShortAnswer")


class ShortAnswerError(Exception):
    """Fewer bytes came than were asked for, with no other sign of a fault."""


class Server:
    """One of fsspec's file systems, made anew in each process since its sessions do not survive a fork."""

    def __init__(self, url: str, options: Mapping[str, Any]) -> None:
        self._url, self._options = url, options
        self.is_web = urls.is_web(url)
        self._has_ranges = None if self.is_web else True
        self._has_answered = False
        # A parent's file systems stay, because closing them in a child would disturb the parent's
        # connections.
        self._systems: dict[int, Any] = {}
        self._locks: dict[int, threading.Lock] = {}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_systems": {}, "_locks": {}}

    def has_ranges(self, url: str, path: str) -> bool:
        """A web server may answer with all of the file, so only one thread finds out."""
        if self._has_ranges is None:
            with self._locks.setdefault(os.getpid(), threading.Lock()):
                if self._has_ranges is None:
                    self._has_ranges = len(self.ask(url, lambda system: system.cat_file(path, 0, 1))) <= 1
        return self._has_ranges

    def path_of(self, url: str) -> str:
        return url if self.is_web else str(self.ask(url, lambda _: self._resolved(url)[1], is_request=False))

    def ask(self, url: str, request: Callable[[Any], Result], *, is_request: bool = True) -> Result:
        """Runs `request(file_system)`, with retries.

        Its errors name `url`, and neither they nor their causes hold credentials.
        """
        tries = 0
        while True:
            tries += 1
            try:
                if os.getpid() not in self._systems:
                    self._systems[os.getpid()] = self._resolved(self._url)[0]
                result = request(self._systems[os.getpid()])
                self._has_answered |= is_request
                return result
            except (_core.Error, MemoryError):
                raise
            except Exception as error:
                causes = list(_causes(error))
                status = next(filter(None, map(_status, causes)), None)
                self._has_answered |= status is not None
                pauses = PAUSES if self._has_answered else PAUSES[:_PAUSES_FOR_A_STRANGER]
                is_passing = status in _PASSING_STATUSES if status else _is_broken_connection(causes)
                is_last = not is_passing or tries > len(pauses)
                failure = self._failure(url, causes, status, tries if is_passing else 0) if is_last else None
            if failure is not None:
                raise failure from None
            # The ranks should not all come back at once, and the program's own generator is not ours to use.
            time.sleep(pauses[tries - 1] * random.SystemRandom().uniform(0.75, 1.25))

    def _resolved(self, url: str) -> tuple[Any, str]:
        options = dict(self._options)
        core = needed("fsspec.core", "a remote file")
        if self.is_web:
            urls.keep_credentials_out_of("fsspec.http")
            timeout = needed("aiohttp", "a file on the web").ClientTimeout(
                sock_connect=_SILENT_SECONDS, sock_read=_SILENT_SECONDS
            )
            # A server that compressed its answers would not give the ranges of the file.
            options["headers"] = {"Accept-Encoding": "identity", **(options.get("headers") or {})}
            options["client_kwargs"] = {"timeout": timeout, **(options.get("client_kwargs") or {})}
            options["encoded"] = True
        system, path = core.url_to_fs(url, **options)
        return system, path

    def _failure(self, url: str, causes: list[BaseException], status: int | None, tries: int) -> Exception:
        start, root = f"cannot read {urls.without_credentials(url)!r}", causes[-1]
        is_only_status = status is not None and self.is_web
        told = f"the server answers {status}" if is_only_status else self._told(url, causes)
        if isinstance(causes[0], ImportError):
            return ImportError(f"{start}: {told}")
        if isinstance(root, ShortAnswerError):
            return _core.FileFormatError(f"{start}: it is short: {root}")
        if tries:
            return ConnectionError(errno.EIO, f"{start}: it failed {tries} times, the last with: {told}")
        if status in (404, 410) or (status is None and isinstance(root, FileNotFoundError)):
            return OSError(errno.ENOENT, f"{start}: it is missing")
        if status in (401, 403) or isinstance(causes[0], PermissionError):
            return OSError(errno.EACCES, f"{start}: access is refused; check storage_options ({told})")
        if status == 416:
            return _core.FileFormatError(f"{start}: it has changed since it was opened, and is shorter")
        return OSError(errno.EIO, f"{start}: {told}")

    def _told(self, url: str, causes: list[BaseException]) -> str:
        # fsspec takes every failure of a web server for a missing file.
        error = next((cause for cause in causes if not isinstance(cause, FileNotFoundError)), causes[0])
        text = urls.without_credentials(f"{type(error).__name__}: {error}".removesuffix(": "))
        for secret in urls.secrets_in(url, self._options):
            text = text.replace(secret, "***")
        return text


def _causes(error: BaseException | None) -> Iterator[BaseException]:
    for _ in range(16):
        if error is not None:
            yield error
            error = error.__cause__


def _status(error: BaseException) -> int | None:
    """Finds the HTTP status where aiohttp, botocore, gcsfs, Azure's client or httpx keeps it."""
    if type(error).__module__ == "aiohttp.http_exceptions":
        # aiohttp's parser gives the code 400 to an answer that breaks off.
        return None
    response = getattr(error, "response", None)
    found = [
        next((getattr(error, name) for name in ("status", "status_code", "code") if hasattr(error, name)), 0)
    ]
    found.append(getattr(response, "status_code", None))
    if isinstance(response, Mapping):
        found.append(response.get("ResponseMetadata", {}).get("HTTPStatusCode"))
    return next((status for status in found if isinstance(status, int) and 400 <= status < 600), None)


def _is_broken_connection(causes: list[BaseException]) -> bool:
    names = " ".join(cls.__name__ for cause in causes for cls in type(cause).__mro__)
    return _PASSING_CLASS.search(names) is not None and "Cert" not in names
