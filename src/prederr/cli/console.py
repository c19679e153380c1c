"""Write results to standard output, and messages and progress to standard error."""

import os
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from typing import BinaryIO, TextIO
lazy import threading

lazy from rich.console import Console

from prederr.errors import PrederrError
from prederr.formatting import escape_unprintable

_PROGRESS_DELAY_SECONDS = 0.7


def print_message(message: str) -> None:
    """Write `message` to standard error, escaping control characters. Write errors are ignored."""
    lines = [escape_unprintable(line) for line in message.split("\n")]
    try:
        print(*lines, sep="\n", file=sys.stderr, flush=True)
    except OSError:
        _redirect_to_devnull(sys.stderr)


@contextmanager
def open_stdout() -> Iterator[BinaryIO]:
    """Yield binary standard output, and flush it on exit.

    A broken pipe is ignored. Any other write error is raised as `PrederrError`.
    """
    try:
        yield sys.stdout.buffer
        sys.stdout.buffer.flush()
    except OSError as error:
        _redirect_to_devnull(sys.stdout)
        if not isinstance(error, BrokenPipeError):
            message = f"Cannot write the complete output: {error.strerror}."
            hint = "Free disk space, or write the output to a file elsewhere with --output."
            raise PrederrError(message, hint, "standard output") from None


def print_result(text: str) -> None:
    """Write `text` to standard output as UTF-8, regardless of the locale."""
    with open_stdout() as stream:
        stream.write(text.encode())


def _redirect_to_devnull(stream: TextIO) -> None:
    """Redirect `stream` to the null device.

    Python flushes the standard streams at exit, and a failure there would change the exit status.
    """
    with suppress(OSError), open(os.devnull, "w") as devnull:
        os.dup2(devnull.fileno(), stream.fileno())


@contextmanager
def show_progress(quiet: bool) -> Iterator[Callable[[str], None]]:
    """Show a spinner on standard error, and yield a function that sets its status text.

    The spinner starts after a delay, and never if `quiet` is true or standard error is not a TTY.
    """
    if quiet or not sys.stderr.isatty():
        yield lambda _: None
        return
    spinner = Console(stderr=True).status("Reading")
    timer = threading.Timer(_PROGRESS_DELAY_SECONDS, spinner.start)
    timer.start()
    try:
        yield spinner.update
    finally:
        timer.cancel()
        timer.join()
        spinner.stop()
