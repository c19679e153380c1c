"""Open paths, pipes and standard input as local files that can be read repeatedly."""

import os
import re
import stat
import sys
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO, cast
lazy import gzip
lazy import shutil
lazy import tempfile
lazy import zlib
lazy from compression import zstd
lazy from urllib.parse import unquote

from prederr.errors import PrederrError
from prederr.formatting import suggest_closest
from prederr.readers.file_hash import get_file_hasher
lazy from prederr.readers.directories import list_parquet_files, validate_plain_parquet

_COMPRESSION_SIGNATURES = {
    "gzip": rb"\x1f\x8b",
    # A zstd file may start with a skippable frame, as pzstd's output does.
    "zstd": rb"\x28\xb5\x2f\xfd|[\x50-\x5f]\x2a\x4d\x18",
}


class Source:
    """One input file. `name` is the name that the user gave; `path` is where its bytes are."""

    def __init__(self, name: str, path: str, is_stream: bool = False) -> None:
        """If `is_stream`, `path` is a temporary copy of a pipe or of standard input."""
        self.is_stream = is_stream
        self.name = name
        self.path = path
        self.partitions = _parse_hive_partitions(name)
        self._hasher = get_file_hasher(path)
        self.size = self._hasher.stat.st_size
        self.compression = _detect_compression(path)

    @property
    def label(self) -> str:
        """The name to show in messages."""
        return "standard input" if self.name == "-" else self.name

    def get_sha256(self) -> str:
        """Return the file's SHA-256; raise PrederrError if it has changed since it was opened.

        Call this after reading, so that the hash describes the bytes that were read.
        """
        if not (digest := self._hasher.get_sha256()):
            hint = "Wait until the file is completely written, then run the command again."
            raise PrederrError("The file changed while it was being read.", hint, self.label)
        return digest

    @contextmanager
    def open_stream(self) -> Iterator[BinaryIO]:
        """Open the decompressed content. Reading corrupt compressed data raises PrederrError."""
        if not self.compression:
            with open(self.path, "rb") as file:
                yield file
            return
        codec = gzip if self.compression == "gzip" else zstd
        try:
            with codec.open(self.path, "rb") as stream:
                yield cast(BinaryIO, stream)
        except (EOFError, zlib.error, gzip.BadGzipFile, zstd.ZstdError) as error:
            message = f"The {self.compression} data is corrupt or truncated: {error}."
            raise PrederrError(message, "Copy or compress the file again.", self.label) from None

    def decompress_to_path(self, cleanup: ExitStack, extension: str = "") -> str:
        """Return a path to the decompressed content that ends in `extension`.

        The path is valid until `cleanup` closes.
        """
        if not self.compression and self.path.endswith(extension):
            return self.path
        with self.open_stream() as stream:
            return _copy_to_temporary_file(stream, cleanup, extension)


def open_sources(names: Sequence[str], cleanup: ExitStack, option: str = "") -> list[Source]:
    """Return the sources for `names`: files, pipes, Parquet directories, or - for standard input.

    Copies of pipes last until `cleanup` closes. Errors are attributed to `option`.
    """
    sources: list[Source] = []
    for name in names:
        try:
            sources += _open_path(name, cleanup)
        except OSError as error:
            directory = os.path.dirname(name) or "."
            hint = "Pass the path of a readable local file."
            if isinstance(error, FileNotFoundError) and os.access(directory, os.R_OK):
                hint = suggest_closest(os.path.basename(name), os.listdir(directory)) + hint
            message = f"Cannot read the file: {error.strerror}."
            raise PrederrError(message, hint, name, option) from None
    if len(names) > 1:
        validate_plain_parquet(Path(source.path) for source in sources)
    return sources


def get_file_identity(file: str | int) -> tuple[int, int] | str:
    """Return a key that is equal for all paths and descriptors that refer to the same `file`."""
    with suppress(OSError):
        status = os.stat(file)
        # Some network drives report inode 0 for every file.
        if status.st_ino:
            return status.st_dev, status.st_ino
    return os.path.realpath(file) if isinstance(file, str) else f"descriptor {file}"


def get_file_stem(path: str) -> str:
    """Return the file name in `path` without its extension and any .gz or .zst suffix."""
    return Path(re.sub(r"\.(gz|zst)$", "", path)).stem


def _open_path(name: str, cleanup: ExitStack) -> list[Source]:
    """Return one source for the file or pipe `name`, or one for each file of a directory."""
    if name == "-":
        if sys.stdin is None or sys.stdin.isatty():
            message = "The input path is -, but standard input is not a pipe or a file."
            raise PrederrError(message, "Pipe the data in, or pass a file path.", name)
        return [Source(name, _copy_to_temporary_file(sys.stdin.buffer, cleanup), is_stream=True)]
    mode = os.stat(name).st_mode
    if stat.S_ISDIR(mode):
        return [Source(str(path), str(path.absolute())) for path in list_parquet_files(Path(name))]
    if stat.S_ISREG(mode):
        return [Source(name, os.path.abspath(name))]
    if not stat.S_ISFIFO(mode) and not stat.S_ISSOCK(mode):
        message = "The input path is a device, not a regular file or a pipe."
        raise PrederrError(message, "Pass the path of a data file.", name)
    with open(name, "rb") as pipe:
        return [Source(name, _copy_to_temporary_file(pipe, cleanup), is_stream=True)]


def make_temporary_path(cleanup: ExitStack, extension: str = "") -> str:
    """Return a path ending in `extension`, in a new private directory that `cleanup` deletes."""
    directory = cleanup.enter_context(tempfile.TemporaryDirectory(prefix="prederr-"))
    return os.path.join(directory, "input" + extension)


def _copy_to_temporary_file(stream: BinaryIO, cleanup: ExitStack, extension: str = "") -> str:
    """Copy `stream` to a private file that `cleanup` deletes, and return its path."""
    path = make_temporary_path(cleanup, extension)
    with open(path, "wb") as file:
        shutil.copyfileobj(stream, file, 1 << 20)
    return path


def _parse_hive_partitions(path: str) -> dict[str, str | None]:
    """Return the keys and values of the directories in `path` that are named key=value."""
    pairs = (directory.split("=", 1) for directory in Path(path).parts[:-1] if "=" in directory)
    return {
        unquote(key): None if value == "__HIVE_DEFAULT_PARTITION__" else unquote(value)
        for key, value in pairs
    }


def _detect_compression(path: str) -> str | None:
    """Return "gzip", "zstd" or None, based on the first bytes of the file at `path`."""
    with open(path, "rb") as file:
        prefix = file.read(4)
    signatures = _COMPRESSION_SIGNATURES.items()
    return next((name for name, signature in signatures if re.match(signature, prefix)), None)
