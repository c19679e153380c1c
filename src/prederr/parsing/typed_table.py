"""Detect the type of each column in use, once per file, and add the derived columns.

The cells are not modified, so that messages and input checks use the original text of the file.
Each batch carries the types of its table, and `CellReader` applies them.
"""

from collections import defaultdict
from collections.abc import Collection, Iterator, Sequence
from functools import partial
from itertools import chain

import numpy as np
import polars as pl

from prederr.config.converters import split_calendar_period
from prederr.config.options import Options
from prederr.errors import PrederrError
from prederr.formatting import quote_value
from prederr.parallel import map_in_order
from prederr.parsing.cells import CellReader, ColumnRef, DerivedColumn, TableTypes, TypedBatch
from prederr.parsing.column_types import (
    SAMPLE_ROW_COUNT,
    TextBatch,
    Usage,
    detect_date_format,
    has_dates,
    has_durations,
    refine_usage,
)
from prederr.parsing.datetimes import (
    DAY_FORMATS,
    ISO_FORMAT,
    MICROSECONDS_PER_DAY,
    MICROSECONDS_PER_HOUR,
    DateFormat,
    Instants,
    Timeline,
)
from prederr.parsing.filters import parse_condition
from prederr.parsing.numbers import is_missing_token
from prederr.readers.base import (
    CellBatch,
    InputTable,
    PendingBatch,
    casefold_name,
    find_column_indices,
    format_column_location,
    to_text,
)
from prederr.readers.source import get_file_stem

HORIZON = "horizon"
# The significant digits of a time that are kept in a horizon, so that 0.3 - 0.1 is 0.2.
_HORIZON_DIGITS = 14


class TypedTable(InputTable):
    """A `table` with the `types` of its columns, followed by the derived columns."""

    def __init__(self, table: InputTable) -> None:
        """Wrap `table`, initially with no typed and no derived columns."""
        super().__init__(table.name, table.columns, table.description)
        self.is_nonmem = table.is_nonmem
        self.separator = table.separator
        self.path = table.path
        self.column_errors = table.column_errors
        self.hidden_row_numbers = table.hidden_row_numbers
        self.types = TableTypes()
        self._table = table
        self._constants: dict[int, str] = {}

    def add_constant_column(self, name: str, value: str) -> None:
        """Append the column `name`, which has `value` in every row."""
        self._constants[len(self.columns)] = value
        self.columns.append(name)

    def add_derived_column(self, name: str, column: DerivedColumn) -> None:
        """Append the column `name`. `CellReader` computes it, after any earlier --where."""
        self.types.derived_columns[len(self.columns)] = column
        self.columns.append(name)

    def find_column(self, name: str | None) -> ColumnRef | None:
        """Return the column `name`, or None if there is none."""
        indices = find_column_indices(name, self.columns) if name else ()
        return ColumnRef(self.columns[indices[0]], indices) if indices else None

    def iter_batches(
        self,
        column_indices: Sequence[int],
        numeric_indices: Collection[int] = (),
        unused_indices: Collection[int] = (),
    ) -> Iterator[PendingBatch]:
        stored_count = len(self._table.columns)
        for read_batch in self._table.iter_batches(
            self._list_stored_indices(column_indices),
            [i for i in numeric_indices if i < stored_count and not self.types.is_text_time(i)],
            [i for i in unused_indices if i < stored_count],
        ):
            yield partial(self._attach_types, read_batch)

    def read_rows(self, first_row: int, row_count: int, column_indices: Sequence[int]) -> CellBatch:
        stored_indices = self._list_stored_indices(column_indices)
        return self._attach_types(
            partial(self._table.read_rows, first_row, row_count, stored_indices)
        )

    def is_text_column(self, column_index: int) -> bool:
        return column_index < len(self._table.columns) and self._table.is_text_column(column_index)

    def may_contain_in_number(self, character: str) -> bool:
        return self._table.may_contain_in_number(character)

    def _list_stored_indices(self, column_indices: Sequence[int]) -> list[int]:
        """Return the columns of the file that are needed to provide `column_indices`."""
        indices = list(column_indices)
        for index in column_indices:
            if derived_column := self.types.derived_columns.get(index):
                indices += (i for source in derived_column.sources for i in source.indices)
        return [i for i in dict.fromkeys(indices) if i < len(self._table.columns)] or [0]

    def _attach_types(self, read_batch: PendingBatch) -> TypedBatch:
        """Read a batch, and add the constant columns and a null column for each derived one."""
        batch = read_batch()
        added_columns = {
            index: pl.repeat(self._constants.get(index), len(batch), dtype=pl.String, eager=True)
            for index in range(len(self._table.columns), len(self.columns))
        }
        columns = batch.columns | added_columns
        return TypedBatch(columns, batch.format_location, batch.raw_text, types=self.types)


class ColumnTyper:
    """Detects the column types of the tables of one run.

    Call `type_table` on every table before reading any, because they share timelines.
    """

    def __init__(self, options: Options) -> None:
        self._options = options
        self._preferred_format = _parse_date_format(options.date_format)
        self._missing_words = [token.lower() for token in options.missing]
        self._timelines: dict[str, Timeline] = defaultdict(Timeline)
        # "days", "hours", or "" if the times are numbers or no table has an origin.
        self.horizon_unit = ""

    def type_table(self, table: InputTable, is_data: bool = True) -> InputTable:
        """Return `table` with typed times and with the derived columns that the options name.

        `is_data` is false for predictions and the history, which may have their own column of the
        name in --file-column. Raise `PrederrError` if the format of a date column is ambiguous.
        """
        typed = TypedTable(table)
        file_column = self._options.file_column
        if file_column and (is_data or (table.path and not typed.find_column(file_column))):
            self._add_file_column(typed, file_column)
        for column, usage in self._get_usages(typed).items():
            self._type_column(typed, column, usage)
        for text in self._options.censored:
            condition = parse_condition(text, "censored")
            if condition.comparison in ("==", "in") and (
                ref := typed.find_column(condition.column)
            ):
                typed.types.censored_words.setdefault(ref.indices[0], []).extend(condition.values)
        for text in dict.fromkeys((*self._options.subject, *self._options.key)):
            name, period = split_calendar_period(text)
            if period and not typed.find_column(text) and (source := typed.find_column(name)):
                compute = partial(CellReader.read_periods, column=source, period=period)
                typed.add_derived_column(text, DerivedColumn([source], compute))
        time, origin = map(typed.find_column, (self._options.time, self._options.origin))
        if time:
            typed.types.time_timeline = self._timelines[casefold_name(time.name)]
        if time and origin:
            self._add_horizon_column(typed, time, origin)
        return typed

    def _get_usages(self, table: TypedTable) -> dict[ColumnRef, Usage]:
        """Return the columns of `table` that may hold times, each with its strictest usage."""
        options = self._options
        time_usage = Usage.CALENDAR_TIME if options.origin or options.history else Usage.TIME
        usages = [(options.time, time_usage), (options.origin, time_usage)]
        for texts, usage in ((options.subject, Usage.NAME), (options.key, Usage.LABEL)):
            for text in texts:
                name, period = split_calendar_period(text)
                is_period = period and not table.find_column(text)
                usages.append((name, Usage.DATE) if is_period else (text, usage))
        for by in options.by:
            names = [by.column] if table.find_column(by.column) else by.column.split(":")
            usages += ((name.strip(), Usage.LABEL) for name in names)
            if by.period:
                usages.append((names[-1].strip(), Usage.DATE))
        for option in ("where", "censored"):
            for text in getattr(options, option):
                condition = parse_condition(text, option)
                usages.append((condition.column, condition.column_usage))
        usage_by_column: dict[ColumnRef, Usage] = {}
        for column_name, usage in usages:
            if column := table.find_column(column_name):
                usage_by_column[column] = max(usage, usage_by_column.get(column, usage))
        return usage_by_column

    def _type_column(self, table: TypedTable, column: ColumnRef, usage: Usage) -> None:
        """Record in `table.types` whether `column` holds dates or durations, and their format."""
        index = column.indices[0]
        if index in table.column_errors:
            raise table.column_errors[index]
        batches = (read_batch() for read_batch in table.iter_batches([index]))
        for batch in batches:
            if (sample := self._get_sample(batch.columns[index])) is not None:
                break
        else:
            return
        if sample.dtype in (pl.Duration, pl.Time) or (
            sample.dtype == pl.String and usage > Usage.NAME and has_durations(sample)
        ):
            table.types.duration_indices.add(index)
            return
        if sample.dtype == pl.String:
            usage = refine_usage(sample, usage)
            if not has_dates(sample, usage, self._preferred_format):
                return
            text_batches = (_get_text_batch(b, column) for b in chain([batch], batches))
            try:
                date_format = detect_date_format(text_batches, usage, self._preferred_format)
            except PrederrError:
                if usage == Usage.NAME:
                    return  # Subjects are distinct under either format.
                raise
            table.types.date_formats[index] = date_format
            if date_format != ISO_FORMAT and not date_format.period:
                pattern = date_format.format_pattern(sample[0])
                table.description += f"; dates in {quote_value(column.name)} as {pattern}"
        timeline = self._timelines[casefold_name(column.name)]
        timeline.add_sample(_parse_instants(table, batch, index))
        table.types.timelines[index] = timeline

    def _get_sample(self, cells: pl.Series) -> pl.Series | None:
        """Return the first non-missing `cells`, as text unless they are temporal; None if none."""
        cells = cells.drop_nulls()
        for candidates in (cells.head(SAMPLE_ROW_COUNT), cells):
            if not cells.dtype.is_temporal():
                candidates = to_text(candidates).str.strip_chars()
                is_declared = candidates.str.to_lowercase().is_in(self._missing_words)
                candidates = candidates.filter(~is_missing_token(candidates) & ~is_declared)
            if len(candidates):
                return candidates.head(SAMPLE_ROW_COUNT)
        return None

    def _add_file_column(self, table: TypedTable, name: str) -> None:
        """Append the column `name`, which holds the stem of the file of `table`."""
        if not table.path:
            message = "A data frame has no file name."
            raise PrederrError(message, "Add the column to the frame.", option="file_column")
        if table.find_column(name):
            message = f"--file-column names {quote_value(name)}, but the file has such a column."
            raise PrederrError(message, "Give --file-column a new name.", table.name)
        table.add_constant_column(name, get_file_stem(table.path))

    def _add_horizon_column(self, table: TypedTable, time: ColumnRef, origin: ColumnRef) -> None:
        """Append the column `time` - `origin`, and update `horizon_unit`."""
        indices = [time.indices[0], origin.indices[0]]
        if self.horizon_unit != "hours" and table.types.timelines.keys() >= set(indices):
            self.horizon_unit = "days" if _are_midnights(table, indices) else "hours"
        elif table.types.duration_indices >= set(indices):
            self.horizon_unit = "hours"
        conflict_hint = (
            f"--origin adds the column '{HORIZON}' (time − origin), which the file also has. Add"
            f" --ignore {HORIZON} to use the computed one, or rename the file's column."
        )
        if HORIZON in map(casefold_name, self._options.ignore):
            for index in find_column_indices(HORIZON, table.columns):
                table.columns[index] += " (ignored)"
        compute = partial(self._compute_horizons, time=time, origin=origin)
        table.add_derived_column(HORIZON, DerivedColumn([time, origin], compute, conflict_hint))

    def _compute_horizons(
        self, reader: CellReader, time: ColumnRef, origin: ColumnRef
    ) -> pl.Series:
        """Return `time` - `origin` in `horizon_unit`, with null if either is missing."""
        if reader.is_date_column(time) and reader.is_date_column(origin):
            times, origins = reader.read_instants(time), reader.read_instants(origin)
            if self.horizon_unit == "days":
                return ((times.local - origins.local) // MICROSECONDS_PER_DAY).cast(pl.Float64)
            hours = times.subtract_instants(origins).to_numpy() / MICROSECONDS_PER_HOUR
            return pl.Series(hours, nan_to_null=True)
        time_values, time_type = reader.read_times(time)
        origin_values, origin_type = reader.read_times(origin)
        if time_type and origin_type and time_type != origin_type:
            message = (
                f"--time {quote_value(time.name)} holds {time_type}, but --origin"
                f" {quote_value(origin.name)} holds {origin_type}."
            )
            raise PrederrError(message, "Name two columns of the same type.", reader.table_name)
        horizons = time_values - origin_values
        is_fractional = np.abs(horizons - np.rint(horizons)) > 0
        magnitudes = np.maximum(np.abs(time_values), np.abs(origin_values))[is_fractional]
        scales = 10.0 ** np.minimum(_HORIZON_DIGITS - np.ceil(np.log10(magnitudes)), 22)
        horizons[is_fractional] = np.rint(horizons[is_fractional] * scales) / scales
        return pl.Series(horizons, nan_to_null=True)


def _parse_date_format(text: str | None) -> DateFormat | None:
    """Return the format of the --date-format `text`. Raise `PrederrError` if it is invalid."""
    if text is None:
        return None
    date_format = DateFormat.from_option(text)
    if not date_format.is_valid():
        message = f"{quote_value(text)} is not a strftime format of a date."
        hint = "Give the year, month and day, as in %d/%m/%Y or %m/%d/%y."
        raise PrederrError(message, hint, option="date_format")
    return date_format


def _get_text_batch(batch: CellBatch, column: ColumnRef) -> TextBatch:
    """Return `column` of `batch` as text, with locations that name the column."""

    def format_location(row_index: int) -> str:
        return format_column_location(batch.format_location(row_index), column.name)

    return TextBatch(batch.get_text(column.indices[0]), format_location)


def _parse_instants(table: TypedTable, batch: CellBatch, index: int) -> Instants:
    """Return the dates of the column at `index` in `batch`, with null for invalid cells."""
    if date_format := table.types.date_formats.get(index):
        return date_format.parse_instants(batch.get_text(index))
    return Instants.from_temporal(batch.columns[index])


def _are_midnights(table: TypedTable, indices: Sequence[int]) -> bool:
    """Return whether every date in the columns at `indices` is at midnight, local time."""
    if any(table.types.timelines[index].has_time_of_day for index in indices):
        return False

    # In a standard text format, a time of day has a colon.
    colon_indices = [i for i in indices if table.types.date_formats.get(i) in DAY_FORMATS]
    if len(colon_indices) == len(indices) and not table.may_contain_in_number(":"):
        return True

    def has_only_midnights(read_batch: PendingBatch) -> bool:
        batch = read_batch()
        return all(
            _parse_instants(table, batch, index).are_midnights()
            for index in indices
            if index not in colon_indices
            or batch.get_text(index).str.contains(":", literal=True).any()
        )

    return all(map_in_order(has_only_midnights, table.iter_batches(indices)))
