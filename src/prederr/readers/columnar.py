"""The base class of tables whose columns are stored with types, and its polars implementation."""

from abc import abstractmethod
from collections.abc import Callable, Collection, Iterator, Sequence
from functools import partial

import numpy as np
import polars as pl

from prederr import limits
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.readers.base import CellBatch, InputTable, PendingBatch
lazy from prederr.readers.native_errors import iter_translating_errors, translate_read_errors

# The cells of consecutive rows, by column index.
type Columns = dict[int, pl.Series]
# Returns the cells of a column that is not stored, for a range of zero-based row indices.
type ColumnGenerator = Callable[[range], pl.Series]

_UNITS_PER_SECOND = {"ms": 10**3, "us": 10**6, "ns": 10**9}
_DAY_RANGE = (-719_162, 2_932_896)  # From 0001-01-01 to 9999-12-31, in days since 1970.


class ColumnarTable(InputTable):
    """A table of stored columns, followed by any generated ones such as Hive partitions."""

    # Whether the stored columns can be views of arrays that the caller may modify later.
    shares_memory = False

    def __init__(
        self, name: str, columns: Sequence[str], is_text: Sequence[bool], description: str
    ) -> None:
        """`is_text` states for each of `columns` whether its cells are strings or categories."""
        super().__init__(name, columns, description)
        self._is_text = list(is_text)
        self._generators: dict[int, ColumnGenerator] = {}

    @abstractmethod
    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        """Yield the stored columns at the disjoint indices, in batches from `first_row` on."""

    def add_generated_column(self, name: str, generate_cells: ColumnGenerator) -> None:
        """Append the column `name`, unless the table already has one of that name."""
        if name not in self.columns:
            self._generators[len(self.columns)] = generate_cells
            self.columns.append(name)
            self._is_text.append(generate_cells(range(0)).dtype == pl.String)

    def is_text_column(self, column_index: int) -> bool:
        return self._is_text[column_index]

    def iter_batches(
        self,
        column_indices: Sequence[int],
        numeric_indices: Collection[int] = (),
        unused_indices: Collection[int] = (),
    ) -> Iterator[PendingBatch]:
        first_row = 0
        for columns in self._iter_columns(column_indices, unused_indices, first_row):
            yield partial(self._make_batch, columns, first_row)
            first_row += count_rows(columns)

    def read_rows(self, first_row: int, row_count: int, column_indices: Sequence[int]) -> CellBatch:
        parts = []
        for columns in self._iter_columns(column_indices, (), first_row):
            parts.append(columns)
            if sum(map(count_rows, parts)) >= row_count:
                break
        columns = {i: pl.concat(part[i] for part in parts).head(row_count) for i in column_indices}
        return self._make_batch(columns, first_row)

    def format_location(self, row_index: int) -> str:
        return f"{self.name}, row {row_index + 1}"

    def _iter_columns(
        self, column_indices: Sequence[int], unused_indices: Collection[int], first_row: int
    ) -> Iterator[Columns]:
        """Yield stored and generated columns in non-empty batches, starting at `first_row`."""
        requested = dict.fromkeys([*column_indices, *unused_indices])
        used = [i for i in dict.fromkeys(column_indices) if i not in self._generators]
        unused = sorted(requested.keys() - used - self._generators.keys())
        # Generated columns take their length from a stored column.
        batches = self.iter_stored_columns(used, unused if used or unused else [0], first_row)
        for columns in iter_translating_errors(batches, self.name):
            row_indices = range(first_row, first_row + count_rows(columns))
            for index, cells in columns.items():
                if (invalid_row := _find_invalid_time(cells)) is not None:
                    if index in used:
                        raise self._make_time_error(index, first_row + invalid_row)
                    columns[index] = cells.to_physical()
            first_row = row_indices.stop
            if self.shares_memory:
                columns |= {i: _copy_cells(columns[i]) for i in used}
            if row_indices:
                yield {
                    i: self._generators[i](row_indices) if i in self._generators else columns[i]
                    for i in requested
                }

    def _make_time_error(self, column_index: int, row_index: int) -> PrederrError:
        column_name = quote_value(self.columns[column_index])
        message = "The value is not a time of day or a date in the years 1 to 9999."
        location = f"{self.format_location(row_index)}, column {column_name}"
        return PrederrError(message, "Correct it, or replace it with a missing value.", location)

    def _make_batch(self, columns: Columns, first_row: int) -> CellBatch:
        return CellBatch(columns, lambda index: self.format_location(first_row + index))


class PolarsTable(ColumnarTable):
    """A polars LazyFrame. This is the only caller of polars' unstable `collect_batches`."""

    def __init__(self, name: str, frame: pl.LazyFrame, description: str) -> None:
        with translate_read_errors(name):
            self.schema = frame.collect_schema()
        is_text = [dtype in (pl.String, pl.Categorical, pl.Enum) for dtype in self.schema.dtypes()]
        super().__init__(name, self.schema.names(), is_text, description)
        self._frame = frame

    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        indices = [*used_indices, *unused_indices]
        selection = self._frame.select(pl.nth(i).alias(str(i)) for i in indices)
        if first_row:
            selection = selection.slice(first_row)
        for frame in selection.collect_batches(chunk_size=limits.BATCH_ROWS):
            yield dict(zip(indices, frame, strict=True))


def _find_invalid_time(cells: pl.Series) -> int | None:
    """Return the index of the first date or time in `cells` that polars would panic on, or None."""
    if isinstance(cells.dtype, pl.Datetime):
        days = cells.to_physical() // (86_400 * _UNITS_PER_SECOND[cells.dtype.time_unit])
        is_valid = days.is_between(*_DAY_RANGE)
    elif cells.dtype == pl.Date:
        is_valid = cells.to_physical().is_between(*_DAY_RANGE)
    elif cells.dtype == pl.Time:
        is_valid = cells.to_physical().is_between(0, 86_400 * _UNITS_PER_SECOND["ns"] - 1)
    else:
        return None
    return None if is_valid.all() else int((~is_valid).arg_true()[0])


def _copy_cells(cells: pl.Series) -> pl.Series:
    """Return `cells` in a new buffer if they are numbers or times; `Series.clone` shares it."""
    is_view = cells.dtype.is_numeric() or cells.dtype.is_temporal()
    return cells.gather(np.arange(len(cells), dtype=np.uint32)) if is_view else cells


def count_rows(columns: Columns) -> int:
    """Return the common length of `columns`, of which there must be at least one."""
    return len(next(iter(columns.values())))


def make_empty_table(name: str, template: InputTable) -> InputTable:
    """Return a table called `name` with the columns of `template` and no rows."""
    frame = pl.LazyFrame(schema={str(i): pl.String for i in range(len(template.columns))})
    table = PolarsTable(name, frame, "empty file")
    table.columns = list(template.columns)
    table.is_nonmem = template.is_nonmem
    return table
