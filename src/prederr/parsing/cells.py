"""Read the columns of one batch as numbers, times or text, and report invalid cells."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.errors import PrederrError
from prederr.formatting import quote_shell_argument, quote_value
from prederr.parsing.datetimes import (
    DAY_FORMATS,
    ISO_FORMAT,
    DateFormat,
    Instants,
    Timeline,
    convert_to_hours,
    format_instants,
    format_periods,
    strip_time_of_day,
)
from prederr.parsing.labels import Notation, set_null
from prederr.parsing.numbers import (
    CENSORED_PATTERN,
    OTHER_SEPARATOR,
    is_missing_token,
    parse_censoring_limits,
    parse_numbers,
    split_numbers_and_text,
    unwrap_numbers,
)
from prederr.readers.base import (
    CellBatch,
    append_exponent,
    format_column_location,
    map_distinct,
    to_text,
)

_DIGIT_BY_FLAG_WORD = {
    **dict.fromkeys(("true", "yes", "y", "t", "blq", "bql", "bloq"), "1"),
    **dict.fromkeys(("false", "no", "n", "f"), "0"),
}
# The periods that contain each period as a whole.
_ENCLOSING_PERIODS = frozendict(
    week=("week",),
    month=("month", "quarter", "year"),
    quarter=("quarter", "year"),
    year=("year",),
)
_DATE_HINT = (
    "Write it as 2024-01-31 or 2024-01-31 14:30, give the column's format with --date-format, or"
    " add --missing if the value means missing."
)


@dataclass(frozen=True)
class ColumnRef:
    """A reference to a column of one table."""

    name: str
    indices: tuple[int, ...]  # more than one if the header repeats the name
    # True if a rule selected the column by its name, so that --ignore can deselect it.
    is_auto_detected: bool = False


@dataclass(frozen=True)
class DerivedColumn:
    """A column that `compute` derives from the columns `sources` of the same batch."""

    sources: Sequence[ColumnRef]
    compute: Callable[[CellReader], pl.Series]
    # The remedy if the file has a column of the same name with other values.
    conflict_hint: str = ""


@dataclass
class TableTypes:
    """The time types, derived columns and censoring tokens of one table, by column index."""

    # Date columns that are stored as text or as numbers.
    date_formats: dict[int, DateFormat] = field(default_factory=dict)
    # All date columns.
    timelines: dict[int, Timeline] = field(default_factory=dict)
    # The timeline of --time, even if this table has no date in that column.
    time_timeline: Timeline = field(default_factory=Timeline)
    duration_indices: set[int] = field(default_factory=set)
    derived_columns: dict[int, DerivedColumn] = field(default_factory=dict)
    # The values that --censored names, such as LO and HI.
    censored_words: dict[int, list[str]] = field(default_factory=dict)

    def is_text_time(self, index: int) -> bool:
        """Return whether the column at `index` must not be parsed as plain numbers."""
        return index in self.date_formats or index in self.duration_indices


@dataclass(frozen=True)
class TypedBatch(CellBatch):
    """A batch of a table whose columns have `types`."""

    types: TableTypes = field(kw_only=True)


class CellReader:
    """Converts the columns of `batch`, from the table `table_name`, according to `notation`.

    An invalid cell raises `PrederrError` only in rows where `is_active` is true. The caller clears
    that mask for the rows that it excludes.
    """

    def __init__(self, batch: CellBatch, notation: Notation, table_name: str) -> None:
        self.batch = batch
        self.notation = notation
        self.table_name = table_name
        self.is_active: BoolArray = np.ones(len(batch), bool)
        self._types = batch.types if isinstance(batch, TypedBatch) else TableTypes()
        # By column index, so that each column is derived or parsed once.
        self._derived_cells: dict[int, pl.Series] = {}
        self._instants: dict[int, Instants] = {}

    def make_error(
        self, column: ColumnRef, row_index: int, message: str, hint: str
    ) -> PrederrError:
        """Return an error for `column` at `row_index`, with the cell's value before `message`."""
        value = to_text(self._get_cells(column.indices[0]).slice(row_index, 1))[0]
        location = format_column_location(self.batch.format_location(row_index), column.name)
        return PrederrError(f"{quote_value(value)} {message}", hint, location)

    def is_date_column(self, column: ColumnRef) -> bool:
        """Return whether `column` holds dates or calendar periods."""
        index = column.indices[0]
        is_temporal = self.batch.columns[index].dtype in (pl.Date, pl.Datetime)
        return is_temporal or index in self._types.date_formats

    def is_duration_column(self, column: ColumnRef) -> bool:
        """Return whether `column` holds durations or times of day."""
        index = column.indices[0]
        is_temporal = self.batch.columns[index].dtype in (pl.Duration, pl.Time)
        return is_temporal or index in self._types.duration_indices

    def get_date_format(self, column: ColumnRef) -> DateFormat:
        """Return the format of the date `column`; ISO if it is not stored as text."""
        return self._types.date_formats.get(column.indices[0], ISO_FORMAT)

    def get_timeline(self, column: ColumnRef) -> Timeline:
        """Return the timeline that all date columns with the name of `column` share."""
        return self._types.timelines.get(column.indices[0]) or Timeline()

    def get_categories(self, column: ColumnRef) -> pl.Series | None:
        """Return the categories of `column` in order, or None unless it is an ordered category."""
        dtype = self.batch.columns[column.indices[0]].dtype
        return dtype.categories if isinstance(dtype, pl.Enum) else None

    def read_series(self, column: ColumnRef) -> pl.Series:
        """Return `column` as numbers or text labels. Dates are in ISO form and local time."""
        if self.is_date_column(column):
            local = self.read_instants(column, allow_labels=True).local
            period = self.get_date_format(column).period
            labels = format_periods(local, period) if period else format_instants(local)
            return labels.fill_null(self.read_stored(column)) if labels.has_nulls() else labels
        cells = self.read_stored(column)
        if cells.dtype == pl.String and self.is_duration_column(column):
            # A time of day and whole days, such as 08:30:00 and 7 days, remain labels.
            hours = append_exponent(to_text(self._parse_floats(column, cells)))
            is_converted = cells.str.contains("day.*:|P") & hours.is_not_null()
            return hours.zip_with(is_converted.fill_null(False), cells)
        return cells

    def read_stored(self, column: ColumnRef) -> pl.Series:
        """Return `column` as stored numbers or text. Raise if columns of the same name differ."""
        cells, *duplicates = (self._read_column_at(column, index) for index in column.indices)
        for index, duplicate in zip(column.indices[1:], duplicates, strict=True):
            (left_numbers, left_text), (right_numbers, right_text) = (
                split_numbers_and_text(series, self.notation.decimal_separator)
                for series in (cells, duplicate)
            )
            differs = left_numbers.ne_missing(right_numbers) | left_text.ne_missing(right_text)
            if differs.any():
                row = differs.arg_true()[0]
                other_value = quote_value(to_text(duplicate)[row])
                message = f"differs from {other_value} in another column of the same name."
                derived = self._types.derived_columns.get(index)
                hint = derived.conflict_hint if derived else "Rename or delete one of the columns."
                raise self.make_error(column, row, message, hint)
        return cells

    def read_numbers(self, column: ColumnRef) -> FloatArray:
        """Return `column` as floats, with NaN for missing values. Raise on other text."""
        return self._parse_strictly(column, self.read_stored(column), allow_limits=False)[0]

    def read_measurements(
        self, column: ColumnRef, allow_limits: bool = True
    ) -> tuple[FloatArray, BoolArray | None]:
        """Return `column` as floats, and a mask of its censored cells.

        A cell is censored if --censored names its text or, with `allow_limits`, if it is a limit
        such as <0.5. Missing and censored cells are NaN. The mask is None if every non-null cell
        is a number.
        """
        return self._parse_strictly(column, self.read_stored(column), allow_limits)

    def read_censoring_limits(
        self, column: ColumnRef, is_censored: BoolArray
    ) -> tuple[FloatArray, IntArray]:
        """Return the limit and the direction of each cell of `column` where `is_censored` is true.

        The limit is NaN if the cell has no number, as in BLQ. The direction is -1 for a value
        below its limit (<0.5, BLQ), 1 for one above it (>400, ALQ), and 0 if it is unknown. Other
        rows have NaN and 0.
        """
        limits = np.full(len(is_censored), np.nan)
        directions = np.zeros(len(is_censored), np.int8)
        text = to_text(self.read_stored(column).filter(is_censored))
        cell_limits, cell_directions = parse_censoring_limits(text, self.notation.decimal_separator)
        limits[is_censored] = cell_limits.to_numpy()
        directions[is_censored] = cell_directions.to_numpy()
        return limits, directions

    def read_numbers_leniently(self, column: ColumnRef) -> FloatArray:
        """Return `column` as floats, with NaN for every cell that is not a number."""
        cells = self._read_column_at(column, column.indices[0])
        return self._mask_missing_numbers(self._parse_floats(column, cells))

    def read_flags(self, column: ColumnRef) -> FloatArray:
        """Return `column` as floats, with 1 for words such as yes, and 0 for no or missing."""
        cells = self.read_stored(column)
        if cells.dtype == pl.String and cells.str.contains("[a-zA-Z]\\s*$").any():
            words = cells.str.strip_chars().str.to_lowercase()
            digits = words.replace_strict(_DIGIT_BY_FLAG_WORD, default=None, return_dtype=pl.String)
            cells = digits.fill_null(cells)
        values, _ = self._parse_strictly(column, cells, allow_limits=False)
        return np.where(np.isnan(values), 0, values)

    def read_times(self, column: ColumnRef) -> tuple[FloatArray, str | None]:
        """Return `column` as floats, and its time type.

        The type is "numbers", "dates" (seconds since 1970, on the column's `Timeline`) or
        "durations" (hours). It is None for a column with no value in this batch.
        """
        if self.is_date_column(column):
            seconds = self.get_timeline(column).to_seconds(self.read_instants(column))
            return seconds.to_numpy(), "dates" if seconds.count() else None
        cells = self.read_stored(column)
        values = self._parse_floats(column, cells)
        if (is_invalid := self._find_unparsed_cells(cells, values) & self.is_active).any():
            message = "is neither a number nor a date in the format of its column."
            raise self.make_error(column, int(is_invalid.argmax()), message, _DATE_HINT)
        time_type = "durations" if self.is_duration_column(column) else "numbers"
        return self._mask_missing_numbers(values), time_type if values.count() else None

    def read_time_shifts(self, column: ColumnRef) -> np.ndarray | None:
        """Return the seconds from `read_times` of the --time `column` to local time.

        Return None if they are 0 in every table of the run.
        """
        timeline = self._types.time_timeline
        if timeline.is_local:
            return None
        if not self.is_date_column(column):
            return np.zeros(len(self.batch), np.float32)
        shifts = (self.read_instants(column).offsets - timeline.offset).fill_null(0)
        return (shifts // 10**6).cast(pl.Float32).to_numpy()

    def read_instants(self, column: ColumnRef, allow_labels: bool = False) -> Instants:
        """Return the dates of `column`. Raise on other text, unless `allow_labels` is true."""
        index = column.indices[0]
        if index not in self._instants:
            self._instants[index] = self._parse_instants(column)
        instants = self._instants[index]
        if not allow_labels and instants.local.null_count() > self._get_cells(index).null_count():
            text = self._read_declared_text(column)
            is_invalid = self._find_unparsed_cells(text, instants.local) & self.is_active
            if is_invalid.any():
                message = "is not a date in the format of its column."
                if not self.is_date_column(column):
                    message = "is not a date."
                raise self.make_error(column, int(is_invalid.argmax()), message, _DATE_HINT)
        return instants

    def read_periods(self, column: ColumnRef, period: str) -> pl.Series:
        """Return the calendar `period` of each date in `column`, such as 2024-05, in local time."""
        column_period = self.get_date_format(column).period
        if column_period and period not in _ENCLOSING_PERIODS[column_period]:
            message = (
                f"The column {quote_value(column.name)} holds {column_period}s, not {period}s."
            )
            hint = f"Group it by one of: {', '.join(_ENCLOSING_PERIODS[column_period])}."
            raise PrederrError(message, hint, self.table_name)
        return format_periods(self.read_instants(column).local, period)

    def _parse_instants(self, column: ColumnRef) -> Instants:
        """Return the dates of `column`, with null for other cells. Raise if it mixes formats."""
        cells = self._get_cells(column.indices[0])
        if cells.dtype in (pl.Date, pl.Datetime):
            return Instants.from_temporal(cells)
        date_format = self.get_date_format(column)
        text = self._read_declared_text(column)
        instants = date_format.parse_instants(text)
        if instants.local.null_count() == text.null_count() or date_format.period:
            return instants
        is_unparsed = self._find_unparsed_cells(text, instants.local)
        # Even an excluded row can contradict the order of day and month.
        rows = np.flatnonzero(is_unparsed & (self.is_active | (date_format != ISO_FORMAT)))
        dates = strip_time_of_day(text.gather(rows))
        for other_format in DAY_FORMATS:
            matches = other_format.parse_dates(dates).is_not_null().arg_true()
            if len(matches) and other_format != date_format:
                pattern = date_format.format_pattern(dates[matches[0]])
                message = f"does not fit the format {pattern} of the other dates in the column."
                hint = "Write all dates of the column in one format, such as 2024-01-31."
                raise self.make_error(column, int(rows[matches[0]]), message, hint)
        return instants

    def _read_declared_text(self, column: ColumnRef) -> pl.Series:
        """Return `column` as text, with null for the values that --missing names."""
        text = to_text(self.read_stored(column))
        if self.notation.missing_words or self.notation.missing_numbers:
            return set_null(text, self.notation.is_declared_missing(text.str.strip_chars()))
        return text

    def _get_cells(self, index: int) -> pl.Series:
        """Return the cells at `index`, and compute them first if the column is derived."""
        if index not in self._types.derived_columns:
            return self.batch.columns[index]
        if index not in self._derived_cells:
            self._derived_cells[index] = self._types.derived_columns[index].compute(self)
        return self._derived_cells[index]

    def _read_column_at(self, column: ColumnRef, index: int) -> pl.Series:
        """Return the cells at `index`, one of `column.indices`, as a numeric or text series."""
        cells = self._get_cells(index)
        if cells.dtype.is_nested() and not column.is_auto_detected:
            cells = self._unwrap_lists(column, cells)
        if cells.dtype.is_float() and cells.dtype != pl.Float64:
            # Cast through text, so that the 32-bit 0.7 remains 0.7.
            return cells.cast(pl.String).cast(pl.Float64)
        if cells.dtype == pl.Duration:
            return convert_to_hours(cells)
        return cells if cells.dtype.is_numeric() else to_text(cells)

    def _unwrap_lists(self, column: ColumnRef, cells: pl.Series) -> pl.Series:
        """Return the single item of each list in `cells`. Raise if an active row has several."""
        while isinstance(cells.dtype, pl.List | pl.Array):
            lists = cells.arr.to_list() if cells.dtype == pl.Array else cells
            is_long = (lists.list.len() > 1).fill_null(False).to_numpy() & self.is_active
            if is_long.any():
                message = "is a list of several values."
                hint = "Write one value in each row, or name another column."
                raise self.make_error(column, int(is_long.argmax()), message, hint)
            cells = lists.list.first()
        if cells.dtype.is_nested():
            message = f"is of type {cells.dtype}, which is neither a number nor text."
            raise self.make_error(column, 0, message, "Convert the column, or name another.")
        return cells

    def _parse_floats(self, column: ColumnRef, cells: pl.Series) -> pl.Series:
        """Convert the numeric or text `cells` of `column` to floats, with null for other text."""
        if cells.dtype != pl.String:
            return (cells.cast(pl.String) if cells.dtype.is_decimal() else cells).cast(pl.Float64)
        if self.is_duration_column(column):
            return map_distinct(cells, convert_to_hours)
        values = parse_numbers(cells, self.notation.decimal_separator)
        if values.null_count() > cells.null_count():
            rows = (values.is_null() & cells.is_not_null()).arg_true()
            values = values.scatter(rows, unwrap_numbers(cells.gather(rows)))
        return values

    def _mask_missing_numbers(self, values: pl.Series) -> FloatArray:
        """Return `values` as an array, with NaN for nulls and for the numbers in --missing."""
        numbers = (values.fill_null(np.nan) if values.has_nulls() else values).to_numpy()
        if self.notation.missing_numbers:
            # A sentinel such as 9.96921e36 is often stored with 32-bit precision.
            sentinels = np.array(self.notation.missing_numbers)
            is_sentinel = np.isin(numbers, [sentinels, sentinels.astype(np.float32)])
            return np.where(is_sentinel, np.nan, numbers)
        return numbers

    def _parse_strictly(
        self, column: ColumnRef, cells: pl.Series, allow_limits: bool
    ) -> tuple[FloatArray, BoolArray | None]:
        """Return `cells` as floats and a censoring mask; raise on invalid text in an active row.

        A limit such as <0.5 is invalid unless `allow_limits` is true or --censored names it.
        """
        values = self._parse_floats(column, cells)
        if values.null_count() == cells.null_count():
            return self._mask_missing_numbers(values), None
        is_unparsed = self._find_unparsed_cells(cells, values)
        is_censored = np.zeros(len(cells), bool)
        text = cells.filter(is_unparsed).str.strip_chars()
        is_accepted = text.is_in(self._types.censored_words.get(column.indices[0], []))
        if allow_limits:
            is_accepted |= text.str.to_lowercase().str.contains(CENSORED_PATTERN)
        is_censored[is_unparsed] = is_accepted.to_numpy()
        if (is_invalid := is_unparsed & ~is_censored & self.is_active).any():
            row = int(is_invalid.argmax())
            raise self._make_number_error(column, row, cells[row].strip())
        return self._mask_missing_numbers(values), is_censored

    def _find_unparsed_cells(self, cells: pl.Series, values: pl.Series) -> BoolArray:
        """Return a mask of the `cells` that are null in `values` but are not missing tokens."""
        is_unparsed = np.zeros(len(cells), bool)
        if cells.dtype == pl.String:
            rows = (values.is_null() & cells.is_not_null()).arg_true()
            words = cells.gather(rows).str.strip_chars().str.to_lowercase()
            is_missing = is_missing_token(words) | words.is_in(self.notation.missing_words)
            is_unparsed[rows.filter(~is_missing).to_numpy()] = True
        return is_unparsed

    def _make_number_error(self, column: ColumnRef, row: int, text: str) -> PrederrError:
        """Return the error for the non-numeric `text` at `row`, with a hint on its cause."""
        separator = self.notation.decimal_separator
        other_separator = OTHER_SEPARATOR[separator]
        if parse_numbers(pl.Series([text]), other_separator)[0] is not None:
            message = f"is not a number with a decimal {separator}."
            hint = (
                f"Use one decimal separator in the whole file, or add --decimal {other_separator}."
            )
            return self.make_error(column, row, message, hint)
        missing_flag = quote_shell_argument(f"--missing={text[:60]}")
        hint = f"Correct the cell, or add {missing_flag} if it denotes a missing value."
        if column.is_auto_detected:
            ignore_flag = format_ignore_flag(column)
            hint += f" If this column does not indicate doses or censoring, add {ignore_flag}."
        elif row == 0:
            condition = quote_shell_argument(f"{column.name} != {text[:60]}")
            hint += f" If this is a row of units, delete it or add --where {condition}."
        return self.make_error(column, row, "is not a number.", hint)


def format_ignore_flag(column: ColumnRef) -> str:
    """Return the --ignore flag that hides `column` from automatic detection."""
    return f"--ignore {quote_shell_argument(column.name)}"
