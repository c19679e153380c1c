"""Readers for tables in memory: polars and pandas data frames, dicts of arrays and Arrow tables."""

from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from datetime import timedelta
from typing import Any

import numpy as np
import polars as pl

from prederr import limits
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.readers.base import InputTable, append_exponent, format_column_location
from prederr.readers.columnar import ColumnarTable, Columns, PolarsTable
lazy from prederr.readers.arrow import convert_arrow_array, open_arrow_object
lazy from prederr.readers.native_errors import summarize_error
lazy from prederr.readers.pandas_metadata import format_period_ordinals

FRAME_NAME = "data frame"


class PandasTable(ColumnarTable):
    """A pandas DataFrame. Named index levels count as columns."""

    def __init__(self, name: str, frame: Any) -> None:
        levels = [level for level in frame.index.names if level is not None and level not in frame]
        self._frame = frame.reset_index(levels) if levels else frame
        names = [_format_pandas_label(label) for label in self._frame.columns]
        is_text = [dtype.kind in "OU" for dtype in self._frame.dtypes]
        super().__init__(name, names, is_text, "pandas")

    def iter_stored_columns(
        self, used_indices: Sequence[int], unused_indices: Sequence[int], first_row: int
    ) -> Iterator[Columns]:
        for start in range(first_row, len(self._frame), limits.BATCH_ROWS):
            rows = self._frame.iloc[start : start + limits.BATCH_ROWS]
            columns = {i: _convert_pandas_column(rows.iloc[:, i]) for i in used_indices}
            yield columns | {
                i: _convert_unused_pandas_column(rows.iloc[:, i]) for i in unused_indices
            }


def open_dataframe(data: object, name: str = FRAME_NAME) -> InputTable:
    """Return a table called `name` for a data frame, a dict of arrays or an Arrow table.

    Raise PrederrError if `data` is anything else.
    """
    table = _open_in_memory_table(data, name)
    table.shares_memory = True
    return table


def _open_in_memory_table(data: object, name: str) -> ColumnarTable:
    """Return the table for `data`. pandas and Arrow are detected without importing them."""
    if isinstance(data, pl.DataFrame | pl.LazyFrame):
        return PolarsTable(name, data.lazy(), "polars")
    if hasattr(data, "iloc") and hasattr(data, "columns"):
        return PandasTable(name, data)
    if isinstance(data, Mapping):
        return PolarsTable(name, _convert_arrays(data, name).lazy(), "arrays")
    is_single_column = hasattr(data, "dtype") or hasattr(data, "type")
    if hasattr(data, "__arrow_c_stream__") and not is_single_column:
        return open_arrow_object(name, data)
    hint = (
        "Pass a path, a list of paths, a polars or pandas DataFrame, an Arrow table, "
        "or a dict of arrays such as {'observed': y_true, 'predicted': y_pred}."
    )
    raise PrederrError(f"An object of type {type(data).__name__} is not a table.", hint)


def _convert_arrays(arrays: Mapping[object, Any], table_name: str) -> pl.DataFrame:
    """Return `arrays` as the columns of a frame; raise PrederrError unless their rows align."""
    columns = {}
    for key, values in arrays.items():
        location = format_column_location(table_name, str(key))
        try:
            columns[str(key)] = _convert_array(values, location)
        except (TypeError, ValueError, RuntimeError, pl.exceptions.PolarsError) as error:
            message = f"Cannot convert the values to an array: {summarize_error(error)}"
            raise PrederrError(message, "Pass a list or a NumPy array.", location) from None
    first_name = next(iter(columns), "")
    for name, cells in columns.items():
        if len(cells) != len(columns[first_name]):
            message = (
                f"The arrays have different lengths: {quote_value(first_name)} has "
                f"{len(columns[first_name]):,} values, and {quote_value(name)} has {len(cells):,}."
            )
            raise PrederrError(message, "Pass one value per row in every array.", table_name)
    indexes = [values.index for values in arrays.values() if hasattr(values, "iloc")]
    if not all(index.equals(indexes[0]) for index in indexes):
        message = "The pandas Series have different indexes, so their rows may not correspond."
        hint = "Pass pd.DataFrame(data) to pair them by index, or .to_numpy() to pair by position."
        raise PrederrError(message, hint, table_name)
    return pl.DataFrame(columns)


def _convert_array(values: Any, location: str) -> pl.Series:
    """Return `values` as a Series; raise PrederrError at `location` unless they are 1-D."""
    if isinstance(values, pl.Series):
        return values
    if hasattr(values, "to_series") and hasattr(values, "factorize"):  # A pandas Index.
        values = values.to_series()
    if hasattr(values, "iloc") and values.ndim == 1:
        return _convert_pandas_column(values)
    if hasattr(values, "to_pylist") and hasattr(values, "type"):
        return convert_arrow_array(values)
    # As objects, the elements of a list keep their own types.
    array = np.asanyarray(values, dtype=object if isinstance(values, Sequence) else None)
    if array.ndim != 1:
        message = f"Expected a 1-dimensional array, but the shape is {array.shape}."
        hint = "Pass one value per row. Flatten a single column with .ravel(), or select a column."
        raise PrederrError(message, hint, location)
    cells = _convert_numpy_array(np.ma.getdata(array))
    return cells.scatter(np.flatnonzero(np.ma.getmask(array)), None)


def _convert_numpy_array(array: np.ndarray) -> pl.Series:
    """Convert a 1-dimensional `array` to polars; mixed and non-primitive values become strings."""
    if array.dtype.kind in "mM":
        return pl.Series(array.astype(f"{array.dtype.kind}8[us]"))
    if array.dtype.kind in "biuf":
        return pl.Series(array.astype(array.dtype.newbyteorder("=")))
    return _convert_objects(array.tolist())


def _convert_objects(values: Sequence[Any]) -> pl.Series:
    """Convert Python `values`, in which None and NaN are missing, to a Series."""
    values = [None if isinstance(v, float | np.floating) and np.isnan(v) else v for v in values]
    types = set(map(type, values)) - {type(None)}
    if all(issubclass(cls, int | float | np.int64) and cls is not bool for cls in types):
        is_float = any(issubclass(cls, float) for cls in types)
        with suppress(TypeError, OverflowError):  # An integer of over 64 bits.
            return pl.Series(values, dtype=pl.Float64 if is_float else pl.Int64)
    if types == {bool} or (types and all(issubclass(cls, timedelta) for cls in types)):
        return pl.Series(values)
    text = pl.Series([None if value is None else str(value) for value in values], dtype=pl.String)
    if not any(issubclass(cls, float | np.floating) for cls in types):
        return text
    is_text = pl.Series([isinstance(value, str) for value in values])
    return text.zip_with(is_text, append_exponent(text))


def _format_pandas_label(label: object) -> str:
    """Return a column `label` as text. A two-level label such as ("id", "") is "id"."""
    levels = [level for level in label if level != ""] if isinstance(label, tuple) else [label]
    return str(levels[0] if len(levels) == 1 else label)


def _convert_pandas_column(column: Any) -> pl.Series:
    """Convert a pandas `column` to polars; mixed and non-primitive values become strings."""
    dtype = column.dtype
    if isinstance(dtype, np.dtype) and dtype.kind in "biufmM":
        return _convert_numpy_array(column.to_numpy())
    if dtype.name.startswith("period["):
        ordinals = pl.Series(column.array.asi8).scatter(np.flatnonzero(column.isna()), None)
        return format_period_ordinals(ordinals, column.array.freqstr)
    if dtype.name == "category":
        categories = _convert_pandas_column(dtype.categories.to_series())
        if dtype.ordered and categories.dtype == pl.String:
            categories = categories.cast(pl.Enum(categories.unique(maintain_order=True)))
        return _gather_codes(categories, column.cat.codes.to_numpy())
    if dtype.kind in "biufmM" and not dtype.name.startswith("Sparse"):
        # Nullable, zoned and pyarrow-backed types.
        return convert_arrow_array(column)
    try:
        codes, unique_values = column.factorize()
    except TypeError, NotImplementedError:  # Unhashable cells, such as lists.
        codes, unique_values = column.map(str, na_action="ignore").factorize()
    return _gather_codes(_convert_objects(list(unique_values)), codes)


def _gather_codes(values: pl.Series, codes: np.ndarray) -> pl.Series:
    """Return `values` at the pandas `codes`, in which -1 is a missing value."""
    return values.extend_constant(None, 1).gather(codes.astype(np.int64))


def _convert_unused_pandas_column(column: Any) -> pl.Series:
    """Convert a pandas `column` of any type to a Series in which equal cells stay equal."""
    if hasattr(column.array, "asi8"):  # Timestamps and periods are slow to format.
        return pl.Series(column.array.asi8.copy())
    # A value that polars cannot represent raises an error or becomes null.
    with suppress(TypeError, ValueError, OverflowError, pl.exceptions.PolarsError):
        cells = _convert_pandas_column(column)
        if cells.null_count() <= column.isna().sum():
            return cells
    return pl.Series([ascii(cell) for cell in column], dtype=pl.String)
