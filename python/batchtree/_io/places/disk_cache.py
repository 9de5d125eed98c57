"""A folder of fetched bytes, of bounded size, that processes share.

An entry is a file named for its key and its size. It is written as a part, whose writer holds its lock, and
it is renamed once it is whole and on the disk. Readers hold a shared lock, which keeps it from eviction. All
else happens under the lock of the ledger, which holds a count that is never below the entries' sizes.
"""

from __future__ import annotations

import contextlib
import errno
import fcntl
import hashlib
import os
import re
import shutil
from collections.abc import Callable, Iterator

DEFAULT_BYTES = 50 << 30
# The number is the version of the entries' names and contents.
_FOLDER = "batchtree-1"
_ENTRY = re.compile(r"[0-9a-f]{40}-(\d+|note)(\.part)?")
_BLOCK_BYTES = 4096


def default_folder() -> str:
    return os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")


def _room_for(size: int) -> int:
    return max(-(-size // _BLOCK_BYTES), 1) * _BLOCK_BYTES


@contextlib.contextmanager
def _opened(path: str, flags: int) -> Iterator[int]:
    file = os.open(path, flags, 0o600)
    try:
        yield file
    finally:
        # Closing would not be enough, since a child that was forked meanwhile has the file open too.
        with contextlib.suppress(OSError):
            fcntl.flock(file, fcntl.LOCK_UN)
        os.close(file)


def _remove_unless_held(path: str) -> bool:
    try:
        with _opened(path, os.O_RDWR) as file:
            fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            os.unlink(path)
    except BlockingIOError:
        return False
    except FileNotFoundError:
        pass
    return True


class DiskCache:
    def __init__(self, folder: str, limit: int | None) -> None:
        self.folder = os.path.join(os.path.abspath(folder), _FOLDER)
        self._limit = limit

    def _path(self, key: object, size: int | str) -> str:
        return os.path.join(self.folder, f"{hashlib.sha256(ascii(key).encode()).hexdigest()[:40]}-{size}")

    def check(self) -> None:
        """Raises `OSError` unless the folder can be written to and has locks."""
        with self._ledger():
            pass

    @contextlib.contextmanager
    def entry(self, key: object, size: int, write: Callable[[str], None] | None) -> Iterator[str | None]:
        """Holds the entry and gives its path, or None if it cannot be made.

        `write(path)` fills a missing entry.
        """
        path = self._path(key, size)
        with contextlib.ExitStack() as holding:
            while not self._hold(path, size, holding):
                if write is None or not self._make(path, size, write, holding):
                    yield None
                    return
            yield path

    def note(self, key: object, work_out: Callable[[], bytes]) -> bytes:
        """Gives what `work_out()` gave one of the processes, such as an index. Notes are evicted last."""
        path = self._path(key, "note")
        while True:
            is_damaged = False
            with contextlib.suppress(FileNotFoundError), open(path, "rb") as kept:
                os.utime(kept.fileno())
                content = kept.read()
                if content[:32] == hashlib.sha256(content[32:]).digest():
                    return content[32:]
                is_damaged = True
            with contextlib.ExitStack() as holding:
                with self._ledger():
                    if not is_damaged and os.path.exists(path):
                        continue
                    file = self._claim(path + ".part", holding)
                if file is None:
                    self._await(path + ".part")
                    continue
                holding.callback(self._give_up, path + ".part", file)
                content = work_out()
                with contextlib.suppress(OSError), self._ledger() as ledger:
                    if self._reserve(ledger, _room_for(len(content) + 32)):
                        with open(file, "wb", closefd=False) as kept:
                            kept.writelines((hashlib.sha256(content).digest(), content))
                        os.rename(path + ".part", path)
                return content

    def _hold(self, path: str, size: int, holding: contextlib.ExitStack) -> bool:
        try:
            file = holding.enter_context(_opened(path, os.O_RDONLY))
        except FileNotFoundError:
            return False
        fcntl.flock(file, fcntl.LOCK_SH)
        status = os.fstat(file)
        if status.st_nlink == 0:
            return False
        if status.st_size != size:
            with contextlib.suppress(FileNotFoundError):
                os.unlink(path)
            return False
        os.utime(file)
        return True

    def _make(
        self, path: str, size: int, write: Callable[[str], None], holding: contextlib.ExitStack
    ) -> bool:
        """Writes the entry, or waits for whoever does. It returns False if there is no room."""
        part = path + ".part"
        with self._ledger() as ledger:
            if os.path.exists(path):
                return True
            if _remove_unless_held(part) and not self._reserve(ledger, _room_for(size)):
                return False
            file = self._claim(part, holding)
        if file is None:
            self._await(part)
            return True
        holding.callback(self._give_up, part, file)
        write(part)
        if os.fstat(file).st_size != size:
            raise OSError(errno.EIO, f"{part!r} has not got the {size} bytes that were written to it")
        os.fsync(file)
        with self._ledger():
            os.rename(part, path)
            fcntl.flock(file, fcntl.LOCK_SH)
        return True

    def _claim(self, part: str, holding: contextlib.ExitStack) -> int | None:
        """Creates and locks a part, or gives None if another writer has it. The caller holds the ledger."""
        if not _remove_unless_held(part):
            return None
        file = holding.enter_context(_opened(part, os.O_RDWR | os.O_CREAT | os.O_EXCL))
        fcntl.flock(file, fcntl.LOCK_EX)
        return file

    def _await(self, part: str) -> None:
        with contextlib.suppress(FileNotFoundError), _opened(part, os.O_RDONLY) as file:
            fcntl.flock(file, fcntl.LOCK_SH)

    def _give_up(self, part: str, file: int) -> None:
        """Removes the part, unless it has become an entry."""
        with contextlib.suppress(OSError):
            if os.path.samestat(os.stat(part), os.fstat(file)):
                os.unlink(part)

    @contextlib.contextmanager
    def _ledger(self) -> Iterator[int]:
        # What was fetched with one user's credentials is not for the others.
        os.makedirs(self.folder, 0o700, exist_ok=True)
        with _opened(os.path.join(self.folder, "ledger"), os.O_RDWR | os.O_CREAT) as file:
            fcntl.flock(file, fcntl.LOCK_EX)
            yield file

    def _reserve(self, ledger: int, room: int) -> bool:
        counted = os.pread(ledger, 8, 0)
        used = int.from_bytes(counted, "little")
        limit = self._limit
        if limit is None:
            limit = min(DEFAULT_BYTES, (shutil.disk_usage(self.folder).free + used) // 2)
        limit -= _BLOCK_BYTES  # The ledger's own.
        if room > limit:
            return False
        if len(counted) < 8 or used + room > limit:
            # Going a little further spares a listing of the folder for every new entry.
            used = self._evict_down_to(limit - room - limit // 32, limit // 2)
        fits = used + room <= limit
        os.pwrite(ledger, (used + room * fits).to_bytes(8, "little"), 0)
        return fits

    def _evict_down_to(self, target: int, kept_for_notes: int) -> int:
        """Removes the entries that were used longest ago, and returns the size of the rest."""
        entries = []
        for item in os.scandir(self.folder):
            with contextlib.suppress(FileNotFoundError):
                if name := _ENTRY.fullmatch(item.name):
                    status, is_note = item.stat(), name[1] == "note"
                    # The parts of writers that were killed go first.
                    rank = 0 if name[2] else 2 if is_note else 1
                    room = _room_for(status.st_size if is_note else int(name[1]))
                    entries.append((rank, status.st_mtime_ns, item.path, room))
        used = sum(entry[3] for entry in entries)
        for rank, _, path, room in sorted(entries):
            if used > (max(target, kept_for_notes) if rank == 2 else target) and _remove_unless_held(path):
                used -= room
        return used
