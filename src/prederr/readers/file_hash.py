"""Compute the SHA-256 of input files in background threads."""

import hashlib
import mmap
import os
import queue
import threading
from collections.abc import Iterable
from contextlib import suppress
from functools import cache

# Large, because the thread has to reacquire the GIL after each chunk.
_CHUNK_BYTES = 16 << 20
_WORKER_COUNT = 2
_queue: queue.SimpleQueue[FileHasher] = queue.SimpleQueue()
_prestarted_hashers: dict[str, FileHasher] = {}


class FileHasher:
    """The SHA-256 of one file. Construction queues it for a background thread."""

    def __init__(self, path: str) -> None:
        self.stat = os.stat(path)
        self._path = path
        self._lock = threading.Lock()
        self._digest: str | None = None
        _start_workers()
        _queue.put(self)

    def compute_digest(self) -> None:
        """Hash the file, or wait for the thread that is already doing so."""
        # The file's reader gets the same OSError, and reports it.
        with self._lock, suppress(OSError):
            if self._digest is None:
                self._digest = _hash_file(self._path)

    def get_sha256(self) -> str | None:
        """Return the hex digest, or None if the file is unreadable or has changed since `stat`."""
        self.compute_digest()
        with suppress(OSError):
            current = os.stat(self._path)
            if (current.st_size, current.st_mtime_ns) == (self.stat.st_size, self.stat.st_mtime_ns):
                return self._digest
        return None


def _hash_file(path: str) -> str:
    """Return the hex SHA-256 of the file at `path`."""
    digest = hashlib.sha256()
    # Unlike a bytearray, an anonymous map is not zeroed while the GIL is held.
    buffer = memoryview(mmap.mmap(-1, _CHUNK_BYTES))
    with open(path, "rb", buffering=0) as file:
        while size := file.readinto(buffer):
            digest.update(buffer[:size])
    return digest.hexdigest()


@cache
def _start_workers() -> None:
    """Start the hashing threads once, as daemons, so that a failed run need not wait for them."""

    def process_queue() -> None:
        while True:
            _queue.get().compute_digest()

    for _ in range(_WORKER_COUNT):
        threading.Thread(target=process_queue, daemon=True).start()


def start_hashing(paths: Iterable[str]) -> None:
    """Start hashing the regular files among `paths`, to overlap with the import of polars."""
    for path in filter(os.path.isfile, paths):
        _prestarted_hashers[os.path.abspath(path)] = FileHasher(path)


def get_file_hasher(path: str) -> FileHasher:
    """Return the hasher that `start_hashing` started for the absolute `path`, or a new one."""
    return _prestarted_hashers.pop(path, None) or FileHasher(path)
