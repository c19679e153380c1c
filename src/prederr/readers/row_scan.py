"""Row hashes and text search over every column of a batch, for the input checks."""

from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from prederr.arrays import IntArray
from prederr.readers.base import CellBatch, casefold_name, to_text
from prederr.readers.text_blocks import MAX_ASCII, find_max_byte

MATCH_SCHEMA = frozendict(row_index=pl.Int64, column_index=pl.Int64, text=pl.String)
_HASH_MULTIPLIER = np.uint64(0x9E3779B97F4A7C15)


@dataclass(frozen=True)
class TextPattern:
    """A polars regular expression, with a prefilter.

    Every ASCII string that `regex` matches must contain one of `required_letters`, in either case.
    Cells are matched against `regex` only if their column has such a letter or non-ASCII text.
    """

    regex: str
    required_letters: str

    def may_match(self, data: bytes) -> bool:
        """Return False only if no substring of the UTF-8 `data` can match."""
        letters = (self.required_letters.lower() + self.required_letters.upper()).encode()
        max_byte = find_max_byte(data)
        return max_byte > MAX_ASCII or any(
            letter in data for letter in letters if letter <= max_byte
        )


def find_matching_cells(
    batch: CellBatch, column_indices: Iterable[int], pattern: TextPattern
) -> pl.DataFrame:
    """Return the cells of `column_indices` that match `pattern`, column by column.

    The result has `MATCH_SCHEMA`; `row_index` counts from the start of `batch`.
    """
    matches = [pl.DataFrame(schema=MATCH_SCHEMA)]
    if batch.raw_text is not None and not pattern.may_match(batch.raw_text):
        return matches[0]
    for column_index in column_indices:
        cells = batch.get_text(column_index)
        # Identifiers usually come in runs, of which one cell is enough to exclude a match.
        run_values = _drop_consecutive_duplicates(cells)
        if not pattern.may_match(run_values.str.join("").cast(pl.Binary).item()):
            continue
        if run_values.str.contains(pattern.regex).any():
            row_indices = cells.str.contains(pattern.regex).arg_true()
            columns = {
                "row_index": row_indices,
                "column_index": column_index,
                "text": cells.gather(row_indices),
            }
            matches.append(pl.DataFrame(columns, schema=MATCH_SCHEMA))
    return pl.concat(matches)


def _drop_consecutive_duplicates(cells: pl.Series) -> pl.Series:
    """Return the first of each run of equal `cells`. Hashes compare faster than strings."""
    hashes = cells.hash().to_numpy()
    is_run_start = np.ones(len(cells), bool)
    is_run_start[1:] = hashes[1:] != hashes[:-1]
    return cells.filter(is_run_start)


def hash_rows(
    batch: CellBatch, column_names: Sequence[str], numeric_indices: Collection[int] = ()
) -> IntArray:
    """Return a uint64 hash of each row of `batch`, which must hold all of `column_names`.

    Columns are combined in order of name, so equal rows have equal hashes across tables whose
    columns differ in order. `numeric_indices` must be those given to `iter_batches`: these columns
    are compared by value, because they arrive parsed in some batches and as text in others.
    """
    hashes = np.zeros(len(batch), np.uint64)
    for index in sorted(range(len(column_names)), key=lambda i: casefold_name(column_names[i])):
        hashes *= _HASH_MULTIPLIER
        hashes += _hash_cells(batch.columns[index], index in numeric_indices).to_numpy()
    return hashes


def _hash_cells(cells: pl.Series, is_numeric: bool) -> pl.Series:
    """Return a hash of each of `cells`. If `is_numeric`, text is hashed as the number it holds."""
    # Categories and objects would be hashed by code or identity, which differ between tables.
    if cells.dtype in (pl.Categorical, pl.Enum, pl.Object):
        cells = to_text(cells)
    if not is_numeric or cells.dtype != pl.String:
        return cells.hash()
    # Match the CSV parser, which ignores padding and reads NA as null.
    text = cells.str.strip_chars()
    numbers = text.cast(pl.Float64, strict=False)
    is_parsed = numbers.is_not_null() | text.fill_null("").is_in(["", "NA"])
    return numbers.hash().zip_with(is_parsed, text.hash())
