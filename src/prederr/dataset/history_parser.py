"""Parse the rows of --history, with the dose and censoring rules that apply to the data."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from prederr.config.options import Options
from prederr.config.outcomes import get_lloq_columns
from prederr.dataset.column_mapping import Conditions, list_indices
from prederr.dataset.dosing import DosingRules, detect_dosing_rules
from prederr.errors import PrederrError, format_flag
from prederr.formatting import quote_value
from prederr.parallel import map_in_order
from prederr.parsing.cells import CellReader, ColumnRef
from prederr.parsing.decimal_separator import detect_decimal_separator
from prederr.parsing.filters import Condition, Filter
from prederr.parsing.label_encoding import OutcomeEncoder, SubjectEncoder
from prederr.parsing.labels import Notation
from prederr.readers.base import InputTable, PendingBatch, find_column_indices


@dataclass(frozen=True, kw_only=True)
class _HistoryColumns:
    """The columns of one history table."""

    subject: Sequence[ColumnRef]
    outcome: Sequence[ColumnRef]
    time: ColumnRef
    observed: Sequence[ColumnRef]
    lloq: Mapping[str, ColumnRef]
    dosing: DosingRules
    # The conditions that apply to this table, by their index in --where or --censored.
    where: Mapping[int, ColumnRef]
    censored: Mapping[int, ColumnRef]

    @classmethod
    def from_table(
        cls, table: InputTable, options: Options, conditions: Conditions
    ) -> _HistoryColumns:
        """Find the columns that `options` name. Raise `PrederrError` if `table` lacks one."""

        def find_column(name: str) -> ColumnRef | None:
            if not (indices := find_column_indices(name, table.columns)):
                return None
            if indices[0] in table.column_errors:
                raise table.column_errors[indices[0]]
            return ColumnRef(table.columns[indices[0]], indices)

        def require_column(option: str, name: str) -> ColumnRef:
            if column := find_column(name):
                return column
            message = f"The history has no column {quote_value(name)} for {format_flag(option)}."
            hint = "Give --history the same subject, time and observed columns as the data."
            raise PrederrError(message, hint, table.name)

        def find_rule_column(name: str) -> ColumnRef | None:
            hidden_names = [*options.ignore, *get_lloq_columns(options)]
            if name != "DV":
                hidden_names += options.observed
            return None if find_column_indices(name, hidden_names) else find_column(name)

        subject_names = options.subject or (("subject",) if find_column("subject") else ())
        time = require_column("time", options.time or "")
        observed = [require_column("observed", name) for name in options.observed]
        dosing = detect_dosing_rules(
            find_rule_column,
            observed[0],
            first_column_name=table.columns[0],
            is_nonmem=table.is_nonmem,
            dose_rule=options.dose_rule,
        )
        # A condition on these selects what is evaluated, unless it is what marks the doses.
        evaluation_columns = [time] if dosing.has_unmarked_doses else [time, *observed]
        if options.origin:
            evaluation_columns += filter(None, map(find_column, (options.origin, "horizon")))
        return cls(
            subject=[require_column("subject", name) for name in subject_names],
            outcome=[require_column("outcome", options.outcome)] if options.outcome else [],
            time=time,
            observed=observed,
            lloq={name: require_column("lloq", name) for name in get_lloq_columns(options)},
            dosing=dosing,
            where={
                index: column
                for index, condition in enumerate(conditions.where)
                if not find_column_indices(condition.column, options.ignore)
                and (column := find_column(condition.column))
                and column not in evaluation_columns
            },
            censored={
                index: column
                for index, condition in enumerate(conditions.censored)
                if (column := find_column(condition.column))
            },
        )


class HistoryParser:
    """Parses the history tables into frames, and holds the label encoders that they share.

    A frame has the columns `subject`, `time`, `is_observation` and `observed_INDEX`, and where
    they apply `local` (the local time), `outcome`, `lloq_NAME` and `fails_INDEX` for a --where.
    """

    def __init__(self, tables: Sequence[InputTable], options: Options) -> None:
        """Find the columns that `options` name in `tables`. Raise PrederrError if one is absent."""
        self._options = options
        self._tables = tables
        self.conditions = Conditions.from_options(options)
        self._columns = [
            _HistoryColumns.from_table(table, options, self.conditions) for table in tables
        ]
        first = self._columns[0]
        self.has_subjects = all(columns.subject for columns in self._columns)
        self.observed_names = [column.name for column in first.observed]
        self.subjects = SubjectEncoder(max(len(options.subject), 1))
        self.outcomes = OutcomeEncoder(first.outcome, first.observed)
        self.time_types: set[str] = set()

    def parse_tables(self) -> list[list[pl.DataFrame]]:
        """Return the parsed batches of each table."""
        return list(map(self._parse_table, self._tables, self._columns, strict=True))

    def _parse_table(self, table: InputTable, columns: _HistoryColumns) -> list[pl.DataFrame]:
        """Detect the number notation of `table`, and return a frame for each of its batches."""
        dosing = columns.dosing
        numbers = list_indices([*columns.observed, *columns.lloq.values(), *dosing.numeric_columns])
        filtered_columns = [*columns.where.values(), *columns.censored.values()]
        labels = list_indices([columns.time, *columns.outcome, *columns.subject, *filtered_columns])
        indices = list(dict.fromkeys([*numbers, *labels, *list_indices(dosing.text_columns)]))
        separator = detect_decimal_separator(table, numbers, columns.time.indices, self._options)
        notation = Notation.from_tokens(separator, table.is_nonmem, self._options.missing)

        def create_filters(
            conditions: Sequence[Condition], columns_by_index: Mapping[int, ColumnRef]
        ) -> dict[int, Filter]:
            return {
                index: Filter(
                    conditions[index],
                    column,
                    "observed" if column in columns.observed else None,
                    table,
                    separator,
                )
                for index, column in columns_by_index.items()
            }

        where_filters = create_filters(self.conditions.where, columns.where)
        censoring_filters = create_filters(self.conditions.censored, columns.censored)

        def parse_batch(read_batch: PendingBatch) -> pl.DataFrame:
            cells = CellReader(read_batch(), notation, table.name)
            return self._parse_cells(cells, columns, where_filters, censoring_filters)

        numeric_indices = [i for i in numbers if i not in labels] if separator == "point" else []
        return list(map_in_order(parse_batch, table.iter_batches(indices, numeric_indices)))

    def _parse_cells(
        self,
        cells: CellReader,
        columns: _HistoryColumns,
        where_filters: Mapping[int, Filter],
        censoring_filters: Mapping[int, Filter],
    ) -> pl.DataFrame:
        """Return the frame of one batch. A censored observation is NaN."""
        reasons = np.zeros(len(cells.batch), np.uint16)
        columns.dosing.exclude_comments(cells, reasons)
        columns.dosing.exclude_doses(cells, reasons)
        cells.is_active = reasons == 0
        times, time_type = cells.read_times(columns.time)
        self.time_types.update(filter(None, [time_type]))
        parsed = {
            "subject": np.zeros(len(times), np.int32),
            "time": times,
            "is_observation": reasons == 0,
        }
        if time_type == "dates":
            parsed["local"] = (cells.read_instants(columns.time).local / 1e6).to_numpy()
        if self.has_subjects:
            components = [
                columns.dosing.remove_occasions(cells.read_series(column))
                for column in columns.subject
            ]
            parsed["subject"] = self.subjects.encode_columns(components, cells.notation)
        for column in columns.outcome:
            parsed["outcome"] = self.outcomes.encode_column(cells, column)
        for name, column in columns.lloq.items():
            parsed[f"lloq_{name}"] = cells.read_numbers(column)
        for index, row_filter in where_filters.items():
            parsed[f"fails_{index}"] = ~row_filter.evaluate_rows(cells)

        is_censored = np.zeros(len(times), bool)
        for column in columns.dosing.censoring_flags:
            is_censored |= cells.read_flags(column) != 0
        for row_filter in censoring_filters.values():
            is_censored |= row_filter.evaluate_rows(cells)
        for index, column in enumerate(columns.observed):
            values, _ = cells.read_measurements(column)
            parsed[f"observed_{index}"] = np.where(is_censored, np.nan, values)
        return pl.DataFrame(parsed)
