"""The table interface that every input format implements, and column name matching."""

import re
import unicodedata
from abc import ABC, abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from dataclasses import dataclass
lazy from uuid import UUID

import polars as pl

from prederr import limits
from prederr.arrays import IntArray
from prederr.errors import PrederrError
from prederr.formatting import quote_value

# Maps a zero-based row or line index to a location for messages, such as "a.csv, line 3".
type LocationFormatter = Callable[[int], str]
# Parses a batch when called, so that parsing can run in a worker thread.
type PendingBatch = Callable[[], CellBatch]

# A number such as 1.125, in which the point can also be read as a thousands separator.
AMBIGUOUS_DECIMAL = r"^-?[1-9]\d{0,2}\.\d{3}$"


def format_column_location(location: str, column_name: str) -> str:
    """Return `location` followed by `column_name`, as in "a.csv, line 3, column 'dose'"."""
    return f"{location}, column {quote_value(column_name)}"


def normalize_name(name: str) -> str:
    """Return `name` in Unicode NFC, without byte order marks and with whitespace collapsed."""
    return " ".join(unicodedata.normalize("NFC", name).replace("\ufeff", "").split())


def casefold_name(name: str) -> str:
    """Return `name` normalized and case-folded, without the leading # of numpy or NONMEM files."""
    return re.sub(r"^# ?(?=\w)", "", normalize_name(name)).casefold()


def find_column_indices(name: str, columns: Sequence[str]) -> tuple[int, ...]:
    """Return the indices of the `columns` called `name`.

    Exact matches take precedence over normalized matches, and those over case-insensitive ones.
    """
    for transform in (str, normalize_name, casefold_name):
        key = transform(name)
        if indices := tuple(i for i, column in enumerate(columns) if transform(column) == key):
            return indices
    return ()


@dataclass(frozen=True)
class RequiredColumns:
    """The column names that identify the header line, or the sheet of a workbook."""

    numeric_names: tuple[str, ...] = ()  # Observed and predicted columns.
    identifier_names: tuple[str, ...] = ()  # Subject or key columns.

    @property
    def names(self) -> tuple[str, ...]:
        return self.numeric_names + self.identifier_names

    def count_matches(self, columns: Sequence[str]) -> int:
        """Return how many required names occur in `columns`, ignoring case."""
        folded_columns = {casefold_name(column) for column in columns}
        return sum(casefold_name(name) in folded_columns for name in self.names)

    def matches_all(self, columns: Sequence[str]) -> bool:
        """Return whether there are required names and all of them occur in `columns`."""
        return bool(self.names) and self.count_matches(columns) == len(self.names)

    def find_numeric_indices(self, columns: Sequence[str]) -> list[int]:
        """Return the indices of `numeric_names` in `columns`."""
        return [i for name in self.numeric_names for i in find_column_indices(name, columns)]


@dataclass(frozen=True)
class CellBatch:
    """The cells of consecutive rows of a table."""

    # Keyed by column index, because polars treats some column names as patterns.
    columns: dict[int, pl.Series]
    format_location: LocationFormatter
    # For delimited text: the block that the cells were parsed from.
    raw_text: bytes | None = None

    def __len__(self) -> int:
        return len(next(iter(self.columns.values())))

    def get_text(self, column_index: int) -> pl.Series:
        """Return the column at `column_index` as strings, whatever its type."""
        return to_text(self.columns[column_index])

    def take_rows(self, row_indices: IntArray) -> CellBatch:
        """Return a batch of the rows at `row_indices`, which keep their locations."""
        columns = {index: cells.gather(row_indices) for index, cells in self.columns.items()}
        return CellBatch(columns, lambda index: self.format_location(int(row_indices[index])))


def to_text(cells: pl.Series) -> pl.Series:
    """Return `cells` of any type as strings. NaN becomes null, and 110.0 becomes "110"."""
    dtype = cells.dtype
    if dtype.is_float() or dtype.is_decimal():
        text = (cells.fill_nan(None) if dtype.is_float() else cells).cast(pl.String)
        return text.str.replace(r"\.0+$", "").replace("-0", "0")
    if dtype.is_integer() or dtype in (pl.String, pl.Categorical, pl.Enum, pl.Boolean, pl.Null):
        return cells.cast(pl.String)
    if dtype.is_temporal() or dtype == pl.Binary:
        # These types are slow to format and usually have few distinct values.
        return map_distinct(cells, _format_cells)
    return _format_cells(cells)


def append_exponent(text: pl.Series, pattern: str = AMBIGUOUS_DECIMAL) -> pl.Series:
    """Append e+0 to the numbers in `text` that match `pattern`.

    The point in 1.125e+0 is a decimal point under either decimal separator, so a typed number keeps
    its value in a text column.
    """
    return text.str.replace(pattern, "${0}e+0")


def map_distinct(values: pl.Series, convert: Callable[[pl.Series], pl.Series]) -> pl.Series:
    """Return `convert(values)`, computed once for each distinct value."""
    distinct = values.unique()
    converted = convert(distinct)
    return values.replace_strict(distinct, converted, return_dtype=converted.dtype)


def _format_cells(cells: pl.Series) -> pl.Series:
    """Return temporal, binary, nested or object `cells` as strings."""
    if cells.dtype.is_temporal() and cells.dtype != pl.Duration:
        return cells.cast(pl.String)
    return pl.Series([_format_cell(cell) for cell in cells], dtype=pl.String)


def _format_cell(cell: object) -> str | None:
    """Return `cell` as a string. A value of 16 bytes that is not printable ASCII is a UUID."""
    if not isinstance(cell, bytes):
        return None if cell is None else str(cell)
    text = cell.decode(errors="backslashreplace")
    is_uuid = len(cell) == 16 and not (cell.isascii() and text.isprintable())
    return str(UUID(bytes=cell)) if is_uuid else text


class NoTableError(PrederrError):
    """A file or sheet is empty, or has no header."""


class EmptyFileError(NoTableError):
    """A file or sheet has no content other than whitespace."""


class InputTable(ABC):
    """Named columns that can be read in batches any number of times."""

    is_nonmem = False
    separator: str | None = None
    path = ""  # As the user gave it; empty for a data frame.
    # For a workbook: the one-based numbers of the non-blank hidden rows below the header.
    hidden_row_numbers: Sequence[int] = ()

    def __init__(self, name: str, columns: Sequence[str], description: str) -> None:
        """`name` identifies the table in messages, and `description` states its format."""
        validate_column_count(len(columns), name)
        self.name = name
        self.columns = list(columns)
        self.description = description
        # By column index: the error to raise if a run uses that column.
        self.column_errors: dict[int, PrederrError] = {}

    @abstractmethod
    def iter_batches(
        self,
        column_indices: Sequence[int],
        numeric_indices: Collection[int] = (),
        unused_indices: Collection[int] = (),
    ) -> Iterator[PendingBatch]:
        """Yield the columns at `column_indices`, batch by batch in row order.

        A text column in `numeric_indices` may be Float64 in a batch where all its cells parse.
        Columns in `unused_indices` are added only for `row_scan`: their text and the equality of
        their cells are preserved, but not necessarily their type.
        """

    @abstractmethod
    def read_rows(self, first_row: int, row_count: int, column_indices: Sequence[int]) -> CellBatch:
        """Return `column_indices` of `row_count` rows, starting at the zero-based `first_row`."""

    def has_rows(self) -> bool:
        """Return whether the table has at least one row. This reads its first batches."""
        batches = self.iter_batches([], unused_indices=[0])
        return any(len(parse_batch()) for parse_batch in batches)

    def is_text_column(self, column_index: int) -> bool:
        """Return whether the column at `column_index` is stored as text."""
        return True

    def may_contain_in_number(self, character: str) -> bool:
        """Return False only if no number or time has `character` (. , or :) before a digit."""
        return True

    def format_location(self, row_index: int) -> str:
        """Return the location of the zero-based `row_index`. This reads the table again."""
        return self.read_rows(row_index, 1, [0]).format_location(0)


def validate_column_count(column_count: int, location: str) -> None:
    """Raise PrederrError at `location` if `column_count` exceeds the limit."""
    if column_count > limits.MAX_COLUMNS:
        message = f"The table has {column_count:,} columns; the limit is {limits.MAX_COLUMNS:,}."
        raise PrederrError(message, "Export only the columns that the report uses.", location)
