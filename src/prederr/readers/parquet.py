"""The reader for Parquet: polars, which is faster, or pyarrow for types that polars would alter."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from functools import partial

import polars as pl

from prederr.readers.columnar import ColumnarTable, Columns, PolarsTable, count_rows
from prederr.readers.native_errors import (
    UnreadableTableError,
    iter_translating_errors,
    translate_read_errors,
)
from prederr.readers.pandas_metadata import add_range_index, find_range_index
lazy from prederr.readers.arrow import open_arrow_parquet

_MAX_DECIMAL_PRECISION = 38


class _PolarsParquetTable(PolarsTable):
    """A Parquet file that polars reads. pyarrow continues from a batch that polars rejects."""

    def __init__(self, name: str, path: str) -> None:
        frame = pl.scan_parquet(path, glob=False, hive_partitioning=False)
        super().__init__(name, frame, "Parquet")
        self._parquet_path = path
        with translate_read_errors(name):
            if index := find_range_index(pl.read_parquet_metadata(path).get("pandas")):
                add_range_index(self, *index, frame.select(pl.len()).collect().item())

    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        batches = super().iter_stored_columns(used_indices, unused_indices, first_row)
        with suppress(UnreadableTableError):  # For example, invalid UTF-8 in an unused column.
            for columns in iter_translating_errors(batches, self.name):
                yield columns
                first_row += count_rows(columns)
            return
        arrow_table = open_arrow_parquet(self.name, self._parquet_path)
        yield from arrow_table.iter_stored_columns(used_indices, unused_indices, first_row)


def open_parquet(name: str, path: str, partitions: Mapping[str, str | None]) -> ColumnarTable:
    """Return the Parquet file at `path`, with a constant column for each of its `partitions`."""
    table = _try_open_with_polars(name, path) or open_arrow_parquet(name, path)
    for key, value in partitions.items():
        table.add_generated_column(key, partial(_repeat_text, value))
    return table


def _try_open_with_polars(name: str, path: str) -> ColumnarTable | None:
    """Return the Parquet file at `path`, or None if polars cannot read all its types exactly."""
    try:
        table = _PolarsParquetTable(name, path)
    except UnreadableTableError:
        return None
    return None if any(map(_needs_pyarrow, table.schema.dtypes())) else table


def _needs_pyarrow(dtype: pl.DataType) -> bool:
    """Return whether `dtype` is a wide decimal, an extension type or a dictionary."""
    if isinstance(dtype, pl.Decimal):
        return dtype.precision > _MAX_DECIMAL_PRECISION
    return isinstance(dtype, pl.Categorical | pl.BaseExtension)


def _repeat_text(value: str | None, row_indices: range) -> pl.Series:
    # Partition values stay text, because type inference would merge 007 with 7.
    return pl.repeat(value, len(row_indices), dtype=pl.String, eager=True)
