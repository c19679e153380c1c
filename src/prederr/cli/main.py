"""The entry point: configure the process, run a command, and map errors to an exit status."""

import atexit
import errno
import gc
import io
import os
import signal
import sys
from typing import NoReturn
lazy import traceback

from prederr.cli.console import print_message
from prederr.errors import PrederrError
lazy from prederr.cli.commands import app

EXIT_INVALID_INPUT = 2
EXIT_INTERNAL_ERROR = 3
# By shell convention, a process terminated by signal N exits with 128 + N.
_EXIT_SIGNAL_BASE = 128
# How Python, the dynamic loader and polars report a thread or a mapping that does not fit in the
# address space.
_OUT_OF_MEMORY_TEXTS = (
    "can't start new thread",
    "failed to map segment",
    "cannot allocate memory",
    "out of memory",
    "spawn thread",
    "spawn worker thread",
    "resource temporarily unavailable",
)
_OUT_OF_MEMORY_MESSAGE = (
    "Error: Out of memory or address space.\nFix: Raise the memory limit (ulimit -v), or set"
    " POLARS_MAX_THREADS=1. Fixed --cuts need less memory than quantile ranges, and --key and"
    " medians need more."
)


def main() -> NoReturn:
    """Run the `prederr` command and exit. Process-wide settings change here, never on import."""
    exit_status = EXIT_INTERNAL_ERROR
    # Exit handlers run in reverse order, so this one follows those that delete temporary files.
    atexit.register(lambda: _exit_without_teardown(exit_status))
    _configure_runtime()
    _replace_closed_streams()
    _buffer_stdout()
    _install_signal_handlers()
    exit_status = run_command()
    sys.exit(exit_status)


def run_command(arguments: list[str] | None = None) -> int:
    """Run the command line `arguments` (default: `sys.argv[1:]`), and return the exit status."""
    try:
        app(arguments, prog_name="prederr")
    except SystemExit as system_exit:
        return int(system_exit.code or 0)
    except KeyboardInterrupt:
        return _EXIT_SIGNAL_BASE + signal.SIGINT
    except PrederrError as error:
        print_message(f"Error: {error.format_for_command()}")
        return EXIT_INVALID_INPUT
    except BaseException as error:  # a panic in polars is not an Exception
        if _is_out_of_memory(error):
            print_message(_OUT_OF_MEMORY_MESSAGE)
            return EXIT_INVALID_INPUT
        print_message(
            f"{traceback.format_exc()}This is a bug in prederr. Please report the text above."
        )
        return EXIT_INTERNAL_ERROR
    return 0


def _is_out_of_memory(error: BaseException | None) -> bool:
    """Return whether `error`, or an error that led to it, reports exhausted memory."""
    while error:
        if isinstance(error, MemoryError) or getattr(error, "errno", None) == errno.ENOMEM:
            return True
        if any(text in str(error).lower() for text in _OUT_OF_MEMORY_TEXTS):
            return True
        error = error.__cause__ or error.__context__
    return False


def _configure_runtime() -> None:
    """Configure the garbage collector, OpenBLAS and the allocators for a short batch process."""
    # A run creates few reference cycles and does no linear algebra, so the collector and the
    # OpenBLAS thread pool would only add start-up time.
    gc.disable()
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    # Freeing a 30 MiB block raises glibc's mmap threshold, so the memory of each batch's arrays
    # is reused instead of being returned to the system.
    bytes(30 << 20)
    # With one jemalloc arena, any thread of polars reuses the memory that another has freed.
    os.environ.setdefault("_RJEM_MALLOC_CONF", "narenas:1")


def _exit_without_teardown(exit_status: int) -> NoReturn:
    """End the process with `exit_status`, without freeing each module and array first."""
    sys.stdout.flush()
    sys.stderr.flush()
    os._exit(exit_status)


def _replace_closed_streams() -> None:
    """Replace a closed standard output or error, which Python sets to None, with a null device."""
    for name in ("stdout", "stderr"):
        if getattr(sys, name) is None:
            setattr(sys, name, open(os.devnull, "w"))  # noqa: SIM115 - open until the process ends


def _buffer_stdout() -> None:
    """Buffer standard output even under PYTHONUNBUFFERED: a raw write can be silently short."""
    if isinstance(sys.stdout.buffer, io.RawIOBase):
        stream = open(sys.stdout.fileno(), "wb", closefd=False)  # noqa: SIM115
        sys.stdout = io.TextIOWrapper(stream, sys.stdout.encoding, sys.stdout.errors)


def _install_signal_handlers() -> None:
    """Make SIGTERM and SIGHUP raise SystemExit.

    The stack then unwinds, which removes temporary files and restores existing outputs.
    """

    def exit_on_signal(signal_number: int, _frame: object) -> None:
        sys.exit(_EXIT_SIGNAL_BASE + signal_number)

    for name in ("SIGTERM", "SIGHUP"):
        # Windows has no SIGHUP, and under nohup it must stay ignored.
        signal_number = getattr(signal, name, None)
        if signal_number and signal.getsignal(signal_number) == signal.SIG_DFL:
            signal.signal(signal_number, exit_on_signal)
