"""List the Parquet files of a directory, and reject Delta, Hudi and Iceberg tables."""

from collections.abc import Iterable, Iterator
from pathlib import Path

from prederr.errors import PrederrError


def list_parquet_files(directory: Path) -> list[Path]:
    """Return the Parquet files under `directory`, sorted; raise PrederrError if there are none."""
    paths = [path for path in _iter_visible_files(directory) if _is_parquet(path)]
    if not paths:
        hint = "For other formats, pass the files themselves, as in data/*.csv."
        raise PrederrError("The directory contains no Parquet files.", hint, str(directory))
    validate_plain_parquet(paths)
    return paths


def validate_plain_parquet(paths: Iterable[Path]) -> None:
    """Raise PrederrError if a Parquet file in `paths` is part of a Delta, Hudi or Iceberg table.

    These formats keep superseded data files beside the current ones.
    """
    parents = {path.resolve().parent for path in paths if _is_parquet(path)}
    ancestors = {ancestor for parent in parents for ancestor in (parent, *parent.parents)}
    for directory in sorted(ancestors):
        if name := _detect_table_format(directory):
            message = f"The directory is {name} table, which also stores replaced and deleted rows."
            raise PrederrError(message, "Export the table to plain Parquet.", str(directory))


def _detect_table_format(directory: Path) -> str | None:
    """Return "a Delta", "a Hudi" or "an Iceberg" if `directory` is the root of such a table."""
    if (directory / "_delta_log").is_dir():
        return "a Delta"
    if (directory / ".hoodie").is_dir():
        return "a Hudi"
    if any(directory.glob("metadata/*.metadata.json*")):
        return "an Iceberg"
    return None


def _is_parquet(path: Path) -> bool:
    """Return whether the file at `path` has the Parquet signature or extension."""
    with path.open("rb") as file:
        return file.read(4) == b"PAR1" or path.suffix.lower() == ".parquet"


def _iter_visible_files(directory: Path) -> Iterator[Path]:
    """Yield the files under `directory`, skipping .name and _name unless it is a partition."""
    for path in sorted(directory.iterdir()):
        if path.name.startswith((".", "_")) and "=" not in path.name:
            continue
        if path.is_dir():
            yield from _iter_visible_files(path)
        else:
            yield path
