"""Turn the errors and panics of native libraries into a PrederrError, with nothing on stderr."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO
lazy import tempfile

import polars as pl

from prederr.errors import PrederrError

CORRUPT_DATA_HINT = "The data may be truncated or corrupt. Copy or export it again."
_MAX_SUMMARY_LENGTH = 200
_STDERR_DESCRIPTOR = 2
_redirect_lock = threading.RLock()
# pyarrow and polars-readstat raise built-in exceptions for corrupt files.
_READ_ERRORS = (pl.exceptions.PolarsError, OSError, ValueError, RuntimeError, OverflowError)


class UnreadableTableError(PrederrError):
    """A library could not decode a table."""


@contextmanager
def translate_read_errors(location: str) -> Iterator[None]:
    """Re-raise a library's read error or Rust panic as UnreadableTableError at `location`."""
    try:
        with _discard_stderr_on_error():
            yield
    except BaseException as error:
        # Each Rust extension defines its own PanicException, which derives from BaseException.
        if not isinstance(error, _READ_ERRORS) and type(error).__name__ != "PanicException":
            raise
        message = f"Cannot read the table: {summarize_error(error)}"
        raise UnreadableTableError(message, CORRUPT_DATA_HINT, location) from None


def iter_translating_errors[Batch](batches: Iterator[Batch], location: str) -> Iterator[Batch]:
    """Yield `batches`, reading each under `translate_read_errors(location)`."""
    while True:
        with translate_read_errors(location):
            batch = next(batches, None)
        if batch is None:
            return
        yield batch


def summarize_error(error: BaseException | str) -> str:
    """Return the first line of a library's `error`, truncated for use in a message."""
    return str(error).partition("\n")[0][:_MAX_SUMMARY_LENGTH]


@contextmanager
def _discard_stderr_on_error() -> Iterator[None]:
    """Buffer the standard error descriptor, and write the buffer out only if the block succeeds.

    Rust prints a panic to that descriptor before Python can catch it.
    """
    with _redirect_lock, _open_buffer() as buffer:
        original_descriptor = os.dup(_STDERR_DESCRIPTOR)
        os.dup2(buffer.fileno(), _STDERR_DESCRIPTOR)
        try:
            yield
        finally:
            os.dup2(original_descriptor, _STDERR_DESCRIPTOR)
            os.close(original_descriptor)
        buffer.seek(0)
        if output := buffer.read():
            with suppress(OSError):
                os.write(_STDERR_DESCRIPTOR, output)


def _open_buffer() -> BinaryIO:
    """Return a temporary file or, on a read-only file system, the null device."""
    try:
        return tempfile.TemporaryFile()
    except OSError:
        return open(os.devnull, "r+b")
