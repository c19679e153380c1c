"""Read --history, and compute the seasonal naive errors that scale mase and rmsse."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack
from dataclasses import replace
from itertools import chain, pairwise, starmap

import numpy as np
import polars as pl

from prederr import limits
from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.config.options import Options
from prederr.dataset.censoring import find_below_lloq
from prederr.dataset.history_parser import HistoryParser
from prederr.dataset.inputs import build_input_info
from prederr.dataset.outcome_dataset import HistoryScales, OutcomeDataset
from prederr.dataset.record_batch import RecordBatch
from prederr.errors import PrederrError
from prederr.formatting import (
    format_count,
    format_exact,
    format_list,
    quote_shell_argument,
    quote_value,
)
from prederr.parallel import map_in_order
from prederr.parsing.labels import Notation, normalize_values
from prederr.parsing.scales import convert_scale
from prederr.parsing.time_steps import IrregularTimesError, count_time_steps
from prederr.parsing.typed_table import ColumnTyper
from prederr.readers.base import InputTable, RequiredColumns, find_column_indices
from prederr.readers.dataframe import open_dataframe
from prederr.readers.formats import open_table
from prederr.readers.source import Source, open_sources
from prederr.record_counts import Finding
from prederr.validation.sentinel_values import compute_value_ranges, find_sentinel

_MAX_LISTED_SUBJECTS = 5


class History:
    """The past observations of all outcomes, in memory."""

    def __init__(
        self, tables: Sequence[InputTable], sources: Sequence[Source | None], options: Options
    ) -> None:
        """Read `tables`, which were opened from `sources`; a source is None for a data frame."""
        self._tables = tables
        self._options = options
        self._parser = HistoryParser(tables, options)
        batches = self._parser.parse_tables()
        self._row_counts = [sum(map(len, table_batches)) for table_batches in batches]
        if not any(self._row_counts):
            message = "The history has a header but no rows."
            raise PrederrError(message, "Give --history the past observations.", tables[0].name)
        self._rows = pl.concat(
            chain.from_iterable(batches), how="diagonal", rechunk=True
        ).with_row_index("row")
        self.inputs = [
            build_input_info(table, source, "history", row_count)
            for table, source, row_count in zip(tables, sources, self._row_counts, strict=True)
        ]

    def attach_scales(self, dataset: OutcomeDataset) -> OutcomeDataset:
        """Return `dataset` with its `history_scales`, and with any findings about its history.

        Raise `PrederrError` if the history cannot give a valid scale for any subject.
        """
        self._validate_layout(dataset)
        first_times = _find_first_times(dataset)
        rows = self._apply_conditions(self._select_past_rows(dataset, first_times))
        rows = _clear_below_lloq(rows, dataset.options)
        subjects, times = rows["subject"].to_numpy(), rows["time"].to_numpy()
        has_previous = np.append(False, subjects[1:] == subjects[:-1])
        is_repeat = has_previous & np.append(False, times[1:] == times[:-1])
        if is_repeat.any():
            self._validate_repeats(rows, is_repeat)
            rows = rows.filter(~is_repeat)
            subjects, has_previous = subjects[~is_repeat], has_previous[~is_repeat]
        options = dataset.options
        values = convert_scale(rows["value"].to_numpy(), options.input_scale, options.scale)
        is_valid = np.isfinite(values)
        if "missing-codes" not in options.allow:
            self._validate_no_sentinel(rows.select("subject", "value", "row").filter(is_valid))
        step_counts = self._count_steps(rows, has_previous)
        scales = _compute_scales(values, step_counts, subjects, len(first_times), options.season)
        has_gap = (step_counts > 1) | ~is_valid
        findings = [
            *self._report_missing_steps(rows, has_gap, options.season),
            *_report_undefined_scales(dataset, np.isnan(scales.mean_absolute), first_times),
        ]
        counts = dataset.record_counts
        counts = replace(counts, findings=(*counts.findings, *findings))
        return replace(dataset, history_scales=scales, record_counts=counts)

    def _validate_layout(self, dataset: OutcomeDataset) -> None:
        """Raise `PrederrError` if the history lacks the subjects or the time type of `dataset`."""
        names = dataset.record_counts.column_names
        if dataset.subjects and not self._parser.has_subjects:
            message = f"The history has no column {quote_value(names.subject[0])} for --subject."
            raise PrederrError(message, "Add it, as in the data.", self._tables[0].name)
        if not dataset.subjects and self._rows["subject"].n_unique() > 1:
            message = "The history has several subjects, but the data have no subject column."
            hint = "Add the column to the data, or keep one series in the history."
            raise PrederrError(message, hint, self._tables[0].name)
        time_type = "numbers"
        if names.time_is_datetime or names.time_is_duration:
            time_type = "dates" if names.time_is_datetime else "durations"
        if other_types := sorted(self._parser.time_types - {time_type}):
            message = f"The times are {other_types[0]} in the history, but {time_type} in the data."
            hint = f"Give {quote_value(names.time)} the same type in both."
            raise PrederrError(message, hint, self._tables[0].name)

    def _select_past_rows(self, dataset: OutcomeDataset, first_times: FloatArray) -> pl.DataFrame:
        """Return the rows of the outcome of `dataset` that precede their subject's `first_times`.

        They are sorted by `subject`, which becomes an index into `first_times`, and by `time`.
        """
        rows = self._rows
        value_index = 0
        if len(self._parser.observed_names) > 1:
            observed_name = dataset.record_counts.column_names.observed
            value_index = find_column_indices(observed_name, self._parser.observed_names)[0]
        elif self._options.outcome:
            codes = (self._parser.outcomes.get_labels() == dataset.outcome).arg_true()
            rows = rows.filter(pl.col("outcome").is_in(codes.to_list()))
        subjects: IntArray = np.zeros(rows.height, np.int32)
        if dataset.subjects:
            indices = _match_names(self._parser.subjects.get_labels(), dataset.subjects.names)
            subjects = indices.take(rows["subject"].to_numpy())
        # An unknown subject has the index -1, which selects the appended NaN.
        is_past = rows["time"].to_numpy() < np.append(first_times, np.nan)[subjects]
        is_past &= rows["is_observation"].to_numpy()
        if not is_past.any():
            outcome = f" of {quote_value(dataset.outcome)}" if dataset.outcome else ""
            message = f"The history has no row{outcome} before its subject's first evaluated time."
            hint = "Give --history earlier observations, with subjects spelled as in the data."
            raise PrederrError(message, hint, self._tables[0].name)
        rows = rows.with_columns(subject=pl.Series(subjects), value=f"observed_{value_index}")
        rows = rows.drop("^observed_.*$").filter(is_past)
        subjects, times = rows["subject"].to_numpy(), rows["time"].to_numpy()
        is_later = (subjects[1:] == subjects[:-1]) & (times[1:] >= times[:-1])
        is_sorted = (is_later | (subjects[1:] > subjects[:-1])).all()
        return rows if is_sorted else rows.sort("subject", "time", maintain_order=True)

    def _apply_conditions(self, rows: pl.DataFrame) -> pl.DataFrame:
        """Return `rows` without those that --where assigns to another series.

        A condition selects a series if rows that pass and fail it share a subject and a time. One
        that all `rows` fail, such as split == test, selects the evaluated period. Raise
        `PrederrError` for any other that some rows fail, since it may select either.
        """
        ambiguous = []
        for index, condition in enumerate(self._parser.conditions.where):
            if f"fails_{index}" not in rows.columns:
                continue
            fails = pl.col(f"fails_{index}").fill_null(False)
            is_mixed = fails.any() & ~fails.all()
            if not rows.select(is_mixed).item():
                continue
            if rows.select(is_mixed.over("subject", "time").any()).item():
                rows = rows.filter(~fails)
            else:
                ambiguous.append((condition, fails))
        for condition, fails in ambiguous:
            if 0 < len(failed_rows := rows.filter(fails)) < len(rows):
                message = (
                    f"--where {quote_value(condition.text)} excludes {len(failed_rows):,} of the"
                    f" {len(rows):,} rows of the history, so the scale of MASE and RMSSE is"
                    " ambiguous."
                )
                hint = (
                    "To compute the scale from all rows, add --ignore"
                    f" {quote_shell_argument(condition.column)}. Otherwise delete the excluded rows"
                    " from the history."
                )
                raise PrederrError(message, hint, self._format_location(failed_rows["row"][0]))
        return rows

    def _validate_repeats(self, rows: pl.DataFrame, is_repeat: BoolArray) -> None:
        """Raise if one of `rows` that repeats the previous row's time has a different value."""
        values = rows["value"]
        conflicts = (values.ne_missing(values.shift()) & pl.Series(is_repeat)).arg_true()
        if len(conflicts):
            index = conflicts[0]
            message = (
                "This history row has the same subject and time as"
                f" {self._format_location(rows['row'][index - 1])}, but a different observed value."
            )
            hint = "Keep one value for each time, or name the series with --subject or --outcome."
            raise PrederrError(message, hint, self._format_location(rows["row"][index]))

    def _validate_no_sentinel(self, rows: pl.DataFrame) -> None:
        """Raise if one of `rows` has a sentinel value, such as -9999."""
        batch = RecordBatch(
            subject=rows["subject"].to_numpy(),
            observed=rows["value"].to_numpy(),
            row_numbers=[rows["row"].to_numpy()],
        )
        if sentinel := find_sentinel(compute_value_ranges(batch)):
            value = format_exact(sentinel.value)
            message = f"The history has the value {value}, which may be a missing-value code."
            hint = f"If it is one, add --missing={value}. Otherwise add --allow missing-codes."
            raise PrederrError(message, hint, self._format_location(sentinel.row_number))

    def _count_steps(self, rows: pl.DataFrame, has_previous: BoolArray) -> IntArray:
        """Return the time steps since the previous row. Raise if `rows` have no regular step."""
        local_seconds = rows["local"].to_numpy() if "dates" in self._parser.time_types else None
        try:
            return count_time_steps(rows["time"].to_numpy(), local_seconds, has_previous)
        except IrregularTimesError as error:
            message = (
                "The history has no regular time step: the interval since"
                f" {self._format_location(rows['row'][error.index - 1])} is not a multiple of the"
                " median interval."
            )
            hint = (
                "Resample all series to one step, adding rows with an empty value for long gaps, or"
                " give --time a column that numbers the steps."
            )
            location = self._format_location(rows["row"][error.index])
            raise PrederrError(message, hint, location) from None

    def _report_missing_steps(
        self, rows: pl.DataFrame, has_gap: BoolArray, season: int
    ) -> Iterator[Finding]:
        """Yield a finding if one of `rows` follows a gap or has no usable value."""
        if has_gap.any():
            gap_count_text = format_count(
                int(has_gap.sum()), "gap or missing value", "gaps or missing values"
            )
            location = self._format_location(rows["row"][int(has_gap.argmax())])
            message = (
                f"The history has {gap_count_text} (first: {location}). The scales of MASE and"
                " RMSSE use only pairs of values that are exactly"
                f" {format_count(season, 'time step')} apart. If an absent row means 0, add that"
                " row."
            )
            yield Finding("history_gaps", message)

    def _format_location(self, row_index: int) -> str:
        """Return the file and line of the row at `row_index`, counted through all tables."""
        starts = np.cumsum([0, *self._row_counts])
        table_index = int(np.searchsorted(starts, row_index, "right")) - 1
        return self._tables[table_index].format_location(row_index - int(starts[table_index]))


def read_history(
    options: Options, typer: ColumnTyper, frame: object, cleanup: ExitStack
) -> History:
    """Read the file that --history names, or `frame` unless it is None.

    `typer` must be that of the data, so that times are comparable. The files stay open until
    `cleanup` exits.
    """
    path = options.history or ""
    if frame is not None:
        table = open_dataframe(frame, path)
        return History([typer.type_table(table, is_data=False)], [None], options)
    sources = open_sources([path], cleanup, "history")
    required = RequiredColumns(options.observed, options.subject)
    tables = [
        typer.type_table(open_table(source, required, options, cleanup), is_data=False)
        for source in sources
    ]
    return History(tables, sources, options)


def _clear_below_lloq(rows: pl.DataFrame, options: Options) -> pl.DataFrame:
    """Return `rows` with NaN for each `value` that is below --lloq."""
    if options.lloq is None:
        return rows
    is_column = isinstance(options.lloq, str)
    lloq = rows[f"lloq_{options.lloq}"].to_numpy() if is_column else np.array(options.lloq)
    values = rows["value"].to_numpy()
    is_censored = find_below_lloq(values, lloq, options)
    return rows.with_columns(value=np.where(is_censored, np.nan, values))


def _match_names(names: pl.Series, known_names: pl.Series) -> IntArray:
    """Return the index in `known_names` of each of `names`, or -1.

    A name also matches by value, as 7 does 007, if neither side has that value twice.
    """

    def find_indices(keys: pl.Series, known_keys: pl.Series) -> pl.Series:
        """Return the index in `known_keys` of each of `keys`; null unless both are unique."""
        is_unique = known_keys.is_unique() & known_keys.is_not_null()
        indices = keys.replace_strict(
            known_keys.filter(is_unique), is_unique.arg_true(), default=None, return_dtype=pl.Int32
        )
        return indices.set(keys.is_duplicated(), None)

    indices = find_indices(names, known_names)
    if indices.count() < len(known_names):
        values, known_values = (normalize_values(side, Notation()) for side in (names, known_names))
        indices = indices.fill_null(find_indices(values, known_values))
    return indices.fill_null(-1).to_numpy()


def _find_first_times(dataset: OutcomeDataset) -> FloatArray:
    """Return the earliest time among each subject's used records, or NaN if there is none."""
    first_times = np.full(len(dataset.subjects.names) if dataset.subjects else 1, np.nan)
    for batch in dataset.store:
        indices = dataset.subjects.get_indices(batch.subject) if dataset.subjects else batch.subject
        np.fmin.at(first_times, indices, batch.time)
    return first_times


def _compute_scales(
    values: FloatArray, step_counts: IntArray, subjects: IntArray, subject_count: int, season: int
) -> HistoryScales:
    """Return each subject's mean absolute and squared seasonal difference; NaN unless positive.

    `subjects` must be ascending. They are processed in chunks of whole series.
    """
    means = np.full((2, subject_count), np.nan)

    def average_chunk(rows: slice) -> None:
        first, last = subjects[rows][[0, -1]]
        offsets = subjects[rows] - first
        has_previous = np.diff(offsets, prepend=-1) == 0
        differences = _compute_seasonal_differences(
            values[rows], step_counts[rows], has_previous, season
        )
        is_defined = np.isfinite(differences)
        differences = np.where(is_defined, differences, 0)
        sums = [np.bincount(offsets, terms) for terms in (np.abs(differences), differences**2)]
        means[:, first : last + 1] = sums / np.bincount(offsets, is_defined)

    starts = np.unique(np.searchsorted(subjects, subjects[:: limits.BATCH_ROWS])).tolist()
    list(map_in_order(average_chunk, starmap(slice, pairwise([*starts, len(subjects)]))))
    return HistoryScales(*np.where((means > 0) & np.isfinite(means), means, np.nan))


def _compute_seasonal_differences(
    values: FloatArray, step_counts: IntArray, has_previous: BoolArray, season: int
) -> FloatArray:
    """Return each of `values` minus the one `season` steps earlier in its series, or else NaN."""
    # Series are more than `season` steps apart, so that no pair spans two of them.
    steps = np.cumsum(np.where(has_previous, np.minimum(step_counts, season + 1), season + 1))
    lagged_indices = np.searchsorted(steps, steps - season)
    is_paired = steps[lagged_indices] == steps - season
    return np.where(is_paired, values - values[lagged_indices], np.nan)


def _report_undefined_scales(
    dataset: OutcomeDataset, is_undefined: BoolArray, first_times: FloatArray
) -> Iterator[Finding]:
    """Yield a finding if the scale `is_undefined` for a subject that has one of `first_times`."""
    indices = np.flatnonzero(is_undefined & ~np.isnan(first_times))
    if not indices.size:
        return
    scope = ""
    if dataset.subjects:
        names = list(
            map(quote_value, dataset.subjects.names.gather(indices[:_MAX_LISTED_SUBJECTS]))
        )
        listed_names = format_list(names, total_count=len(indices))
        scope = f" for {format_count(len(indices), 'subject')} ({listed_names})"
    lag = format_count(dataset.options.season, "time step")
    message = (
        f"MASE and RMSSE have no scale{scope}: before the first evaluated time, the history has no"
        f" two different values that are {lag} apart."
    )
    yield Finding("history_too_short", message)
