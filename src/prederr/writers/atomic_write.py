"""Replace a set of files atomically: either all of them change, or none does."""

import os
import shutil
from collections.abc import Callable, Iterator, Mapping
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path
from typing import BinaryIO

from prederr.errors import PrederrError

type ContentWriter = Callable[[BinaryIO], object]


@contextmanager
def replace_files(writers: Mapping[str, ContentWriter]) -> Iterator[None]:
    """Replace each path in `writers` with what its function writes, creating missing directories.

    All content goes to temporary files before any path changes. If a step or the body of the
    `with` statement raises, every change is rolled back.
    """
    replacements = {path: _FileReplacement(path) for path in writers}
    with ExitStack() as rollback_stack:
        for path, replacement in replacements.items():
            with _convert_os_error(path):
                _create_parent_directories(replacement.path, rollback_stack)
                rollback_stack.callback(replacement.roll_back)
                replacement.write_temporary_file(writers[path])
        for path, replacement in replacements.items():
            with _convert_os_error(path):
                replacement.replace_destination()
        yield
        rollback_stack.pop_all()
    for replacement in replacements.values():
        replacement.remove_temporary_files()


class _FileReplacement:
    """The reversible replacement of one file."""

    def __init__(self, path: str) -> None:
        self.path = Path(os.path.realpath(path))
        hidden_stem = f".prederr-{os.urandom(8).hex()}"
        self._temporary_path = self.path.with_name(f"{hidden_stem}.tmp")
        self._backup_path = self.path.with_name(f"{hidden_stem}.old")
        self._is_rename_started = False

    def write_temporary_file(self, write_content: ContentWriter) -> None:
        """Call `write_content` on a new temporary file that has the destination's permissions."""
        with self._temporary_path.open("xb") as file:
            if self.path.exists():
                shutil.copymode(self.path, self._temporary_path)
            write_content(file)

    def replace_destination(self) -> None:
        """Back up the destination, if it exists, and rename the temporary file to it."""
        if self.path.exists():
            try:
                os.link(self.path, self._backup_path)
            except OSError:  # some file systems have no hard links
                shutil.copy2(self.path, self._backup_path)
        self._is_rename_started = True
        os.replace(self._temporary_path, self.path)

    def roll_back(self) -> None:
        """Restore the destination's original state; raise `PrederrError` if that fails."""
        # Check the file system, since a signal can arrive between the flag and the rename.
        if self._is_rename_started and not self._temporary_path.exists():
            try:
                if self._backup_path.exists():
                    os.replace(self._backup_path, self.path)
                else:
                    self.path.unlink()
            except OSError as error:
                message = f"The run failed, and this file could not be restored: {error.strerror}."
                hint = f"If the file existed before the run, its content is in {self._backup_path}."
                raise PrederrError(message, hint, str(self.path)) from None
        self.remove_temporary_files()

    def remove_temporary_files(self) -> None:
        """Delete the temporary file and the backup, ignoring errors."""
        for path in (self._temporary_path, self._backup_path):
            with suppress(OSError):
                path.unlink()


def _create_parent_directories(path: Path, rollback_stack: ExitStack) -> None:
    """Create the missing parents of `path`, and register their removal on `rollback_stack`."""
    missing_directories = [directory for directory in path.parents if not directory.exists()]
    for directory in reversed(missing_directories):
        directory.mkdir(exist_ok=True)
        rollback_stack.callback(_remove_empty_directory, directory)


def _remove_empty_directory(directory: Path) -> None:
    with suppress(OSError):
        directory.rmdir()


@contextmanager
def _convert_os_error(path: str) -> Iterator[None]:
    """Convert an `OSError` in the `with` body to a `PrederrError` that names `path`."""
    try:
        yield
    except OSError as error:
        hint = (
            "Choose a writable directory with enough free space, and close the file if"
            " another program has it open."
        )
        message = f"Cannot write the file: {error.strerror or error}."
        raise PrederrError(message, hint, path) from None
