"""Detect total rows, which look like valid records and would dominate every metric.

There are two rules, which docs/input.md states: a row at the end holds the sum of the rows above,
or a row holds the statistic that its label names. The first parse collects the evidence for both.
"""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
import polars as pl

from prederr.arrays import BoolArray, FloatArray, IntArray
from prederr.dataset.column_mapping import ColumnMapping
from prederr.dataset.exclusions import is_observation
from prederr.dataset.record_batch import RecordBatch
from prederr.dataset.store import RecordStore
from prederr.errors import PrederrError
from prederr.formatting import quote_shell_argument, quote_value
from prederr.parsing.labels import Notation
from prederr.parsing.numbers import estimate_rounding_errors, get_last_digit_units
from prederr.readers.base import CellBatch, InputTable, find_column_indices
from prederr.readers.row_scan import find_matching_cells
from prederr.validation.total_labels import (
    CANDIDATE_LABEL,
    UNAMBIGUOUS_LABEL,
    ColumnLabels,
    iter_statistic_matches,
    merge_labels,
    summarize_labels,
)

# The rows at the end of a table that may be totals, and the rows that are kept to compare them.
_FOOTER_ROW_COUNT = 10
_TAIL_ROW_COUNT = 200
# A sum of fewer non-zero values is never taken for a total.
_MIN_SUMMED_VALUES = 4
# No ordinary row both exceeds each of this many values and equals their sum.
_CONCLUSIVE_VALUE_COUNT = 10
# A sum of mixed signs counts only if the largest value spans this many rounding errors.
_MIN_RANGE_OVER_ROUNDING = 15
_FLOAT_TOLERANCE = 1e-9
_ALLOW_HINT = "If it is a record, add --allow totals."

# Returns half a unit of the last digit of the values at an index of the tail.
type RoundingErrorGetter = Callable[[int], FloatArray]


class BatchSummary(NamedTuple):
    """The evidence in one batch. The value columns are the observed, then the predicted ones."""

    row_count: int
    # Rows that are neither filtered nor doses.
    included_count: int
    # The count, the sum and the sum of squares (axis 0) of each value column (axis 1).
    moments: FloatArray
    # The last rows. Values are a (value column, row) array, with 0 for an invalid cell.
    tail_values: FloatArray
    tail_subjects: IntArray
    is_tail_included: BoolArray
    # Of each value column: the count of non-zero values, and the largest magnitude above the tail.
    nonzero_counts: IntArray
    max_magnitudes: FloatArray
    # By the index of the text column.
    labels: dict[int, ColumnLabels]


def _summarize_values(
    columns: Sequence[FloatArray], subjects: IntArray, is_included: BoolArray
) -> BatchSummary:
    """Return the summary, without labels, of the value `columns` of one batch."""
    moments = []
    tails = []
    nonzero_counts = []
    max_magnitudes = []
    for column in columns:
        values = column
        invalid_rows = np.flatnonzero(~np.isfinite(column))
        if invalid_rows.size:
            values = column.copy()
            values[invalid_rows] = 0
        square_sum = np.einsum("i,i", values, values)
        moments.append((len(values) - len(invalid_rows), values.sum(), square_sum))
        tails.append(values[-_TAIL_ROW_COUNT:].copy())
        nonzero_counts.append(np.count_nonzero(values != 0))
        head = values[:-_TAIL_ROW_COUNT]
        max_magnitudes.append(max(head.max(initial=0), -head.min(initial=0)))
    return BatchSummary(
        row_count=len(subjects),
        included_count=int(np.count_nonzero(is_included)),
        moments=np.array(moments).T,
        tail_values=np.array(tails),
        tail_subjects=subjects[-_TAIL_ROW_COUNT:].copy(),
        is_tail_included=is_included[-_TAIL_ROW_COUNT:].copy(),
        nonzero_counts=np.array(nonzero_counts),
        max_magnitudes=np.array(max_magnitudes),
        labels={},
    )


@dataclass(frozen=True, kw_only=True)
class _Tail:
    """The last rows of a table. Two-dimensional arrays are (value column, row)."""

    observed_count: int
    values: FloatArray
    subjects: IntArray
    is_included: BoolArray
    # These three cover all rows above each row.
    sums: FloatArray
    nonzero_counts: IntArray
    max_magnitudes: FloatArray

    @classmethod
    def from_summaries(cls, summaries: Sequence[BatchSummary], observed_count: int) -> _Tail:
        """Combine the `summaries` of a table whose first `observed_count` columns are observed."""
        tails = np.hstack([summary.tail_values for summary in summaries])
        values = tails[:, -_TAIL_ROW_COUNT:]
        previous = np.pad(values[:, :-1], ((0, 0), (1, 0)))
        _, total, _ = np.sum([summary.moments for summary in summaries], axis=0)[:, :, None]
        head_max = np.max([summary.max_magnitudes for summary in summaries], axis=0)[:, None]
        previous_tails_max = np.abs(tails[:, :-_TAIL_ROW_COUNT]).max(
            axis=1, initial=0, keepdims=True
        )
        head_max = np.maximum(head_max, previous_tails_max)
        nonzero_counts = np.sum([summary.nonzero_counts for summary in summaries], axis=0)
        head_nonzero_counts = (nonzero_counts - np.count_nonzero(values, axis=1))[:, None]
        return cls(
            observed_count=observed_count,
            values=values,
            subjects=np.hstack([s.tail_subjects for s in summaries])[-_TAIL_ROW_COUNT:],
            is_included=np.hstack([s.is_tail_included for s in summaries])[-_TAIL_ROW_COUNT:],
            sums=total - values.sum(axis=1, keepdims=True) + previous.cumsum(axis=1),
            nonzero_counts=head_nonzero_counts + (previous != 0).cumsum(axis=1),
            max_magnitudes=np.maximum(head_max, np.maximum.accumulate(np.abs(previous), axis=1)),
        )

    def match_both_roles(self, matches: BoolArray) -> BoolArray:
        """Return the rows that `matches` marks in an observed and, if any, a predicted column."""
        is_match = matches[: self.observed_count].any(axis=0)
        if len(matches) > self.observed_count:
            is_match &= matches[self.observed_count :].any(axis=0)
        return np.asarray(is_match)

    def iter_sum_rows(self, get_rounding_errors: RoundingErrorGetter) -> Iterator[int]:
        """Yield the indices of the included footer rows that hold the sum of the rows above."""
        footer_start = max(len(self.subjects) - _FOOTER_ROW_COUNT, 0)
        for row in range(footer_start, len(self.subjects)):
            # The sum may end at an earlier footer row, to skip other summaries such as a mean.
            ends = slice(footer_start, row + 1)
            if not (self.is_included[row] and self._is_near_sum(row, ends)):
                continue
            if self._is_sum(row, ends, get_rounding_errors(row)):
                yield row

    def _is_near_sum(self, row: int, ends: slice) -> bool:
        """Return whether `_is_sum` can be true, however the values of `row` were written."""
        values = self.values[:, [row]]
        # 800 may have been written as 8E+02.
        digits = [f"{value:.0f}" for value in values.flat]
        units = [[10.0 ** (len(text) - len(text.rstrip("0")))] for text in digits]
        tolerance = np.array(units) / 2 + _FLOAT_TOLERANCE * np.abs(values)
        sums = np.hstack([self.sums[:, ends], self.sums[:, ends] / 2])
        has_enough_values = self.nonzero_counts[:, [row]] >= _MIN_SUMMED_VALUES
        is_near = (np.abs(values - sums) <= tolerance) & has_enough_values & (values != 0)
        return bool(self.match_both_roles(is_near).any())

    def _is_sum(self, row: int, ends: slice, rounding_errors: FloatArray) -> bool:
        """Return whether `row` holds the sum of the rows above one of the rows `ends`."""
        values = self.values[:, [row]]
        tolerance = rounding_errors[:, None] + _FLOAT_TOLERANCE * np.abs(values)
        sums = self.sums[:, ends]
        equals_sum = (np.abs(values - sums) <= tolerance) & (values != 0)
        equals_half_sum = (np.abs(values - sums / 2) <= tolerance) & self._follows_subtotal(row)
        is_largest = np.abs(values) > self.max_magnitudes[:, [row]]
        has_many_values = self.nonzero_counts[:, ends] >= _CONCLUSIVE_VALUE_COUNT
        is_conclusive = (equals_sum | equals_half_sum) & is_largest & has_many_values
        if self.match_both_roles(is_conclusive).any():
            return True

        # Fewer values need more evidence: a prediction, and a subject without other rows.
        subject = self.subjects[row]
        is_repeated_subject = subject > 0 and np.count_nonzero(self.subjects == subject) > 1
        if is_repeated_subject or len(values) == self.observed_count:
            return False
        is_last = not (self.is_included & self.values.any(axis=0))[row + 1 :].any()
        # Integers that are written as 2.0 are still integers.
        resolution = np.maximum(tolerance, estimate_rounding_errors(values))
        is_precise = self.max_magnitudes[:, [row]] >= _MIN_RANGE_OVER_ROUNDING * resolution
        is_likely = equals_sum & (is_largest | (is_last & is_precise))
        is_likely &= self.nonzero_counts[:, ends] >= _MIN_SUMMED_VALUES
        skips_included_row = np.array(
            [self.is_included[end:row].any() for end in range(ends.start, ends.stop)]
        )
        return bool((self.match_both_roles(is_likely) & ~skips_included_row).any())

    def _follows_subtotal(self, row: int) -> BoolArray:
        """Return, per value column, whether the row above `row` is the sum of a run of rows.

        Subtotals double the sum above a grand total. The run has four or more rows, and may start
        above the tail.
        """
        subtotals = self.values[:, [row - 1]]
        run_sums = self.values[:, : max(row - 1, 0)][:, ::-1].cumsum(axis=1)
        is_match = np.isclose(run_sums[:, _MIN_SUMMED_VALUES - 1 :], subtotals, rtol=0.001, atol=0)
        is_long_run = (len(self.subjects) == _TAIL_ROW_COUNT) & (subtotals > run_sums).all(
            axis=1, keepdims=True
        )
        return np.asarray(is_match.any(axis=1, keepdims=True) | is_long_run)


class TotalRowScanner:
    """Collects the evidence of total rows in one data table, while its batches are parsed."""

    def __init__(
        self,
        table: InputTable,
        mapping: ColumnMapping,
        notation: Notation,
        ignored_names: Sequence[str],
    ) -> None:
        """Prepare to scan `table`. The columns `ignored_names` are not searched for labels."""
        self._table = table
        self._mapping = mapping
        self._notation = notation
        self._value_indices = [c.indices[0] for c in (*mapping.observed, *mapping.predicted)]
        skipped = set(self._value_indices)
        skipped.update(*(find_column_indices(name, table.columns) for name in ignored_names))
        # The columns that are searched for labels.
        self.text_indices: Sequence[int] = [
            index
            for index in range(len(table.columns))
            if table.is_text_column(index) and index not in skipped
        ]
        self._summaries: list[BatchSummary] = []
        self._row_count = 0

    def summarize_batch(self, cells: CellBatch, batches: Sequence[RecordBatch]) -> BatchSummary:
        """Summarize `cells`, which were parsed into `batches`, one per observed column."""
        columns = [batch.observed for batch in batches]
        columns += [column for batch in batches for column in batch.predicted]
        subjects = batches[0].subject
        is_included = is_observation(batches[0].exclusion_reason)
        summary = _summarize_values(columns, subjects, is_included)
        matches = find_matching_cells(cells, self.text_indices, CANDIDATE_LABEL)
        for labels in matches.partition_by("column_index") if len(matches) else ():
            rows = labels["row_index"].to_numpy()
            flagged = labels.with_columns(
                has_subject=subjects[rows] > 0, is_included=is_included[rows]
            )
            summary.labels[labels["column_index"][0]] = summarize_labels(flagged, np.array(columns))
        return summary

    def add_summary(self, summary: BatchSummary) -> None:
        """Append a result of `summarize_batch`. Call this in input order."""
        for index, column in summary.labels.items():
            labels = column.labels.with_columns(pl.col("row_index") + self._row_count)
            summary.labels[index] = column._replace(labels=labels)
        self._summaries.append(summary)
        self._row_count += summary.row_count

    def count_labels(self) -> Counter[str]:
        """Return the number of occurrences of each candidate label."""
        columns = (column for summary in self._summaries for column in summary.labels.values())
        return Counter(text for column in columns for text in column.labels["text"])

    def validate_rows(self, label_counts: Counter[str]) -> None:
        """Raise PrederrError at the first total row. `label_counts` covers all data tables."""
        included_count = sum(summary.included_count for summary in self._summaries)
        # A filter that keeps a single row selects it deliberately.
        if included_count <= 1:
            return
        tail = _Tail.from_summaries(self._summaries, len(self._mapping.observed))
        totals = []
        for index in sorted({index for summary in self._summaries for index in summary.labels}):
            column = merge_labels([s.labels.get(index, s.moments) for s in self._summaries])
            # So does a filter that keeps only the labelled rows.
            if column.included_count < included_count:
                selected = self._select_total_labels(column, index, tail, label_counts)
                totals += selected.select("row_index", "column_index", "text").rows()
        if totals:
            row_index, column_index, text = min(totals)
            message = f"The row labelled {quote_value(text)} looks like a summary of other rows."
            raise self._make_row_error(message, row_index, column_index)

        tail_start = self._row_count - len(tail.subjects)
        for row in tail.iter_sum_rows(lambda row: self._read_rounding_errors(tail_start + row)):
            message = "This row holds the sums of the rows above it, so it looks like a total."
            raise self._make_row_error(message, tail_start + row, self._value_indices[0])

    def _select_total_labels(
        self, column: ColumnLabels, column_index: int, tail: _Tail, label_counts: Counter[str]
    ) -> pl.DataFrame:
        """Return the labels in `column`, at `column_index`, that mark an included summary row."""
        is_match = np.any(
            [tail.match_both_roles(m) for m in iter_statistic_matches(column)], axis=0
        )
        labels = column.labels.with_columns(is_match=is_match)
        # One row of an ordinary level may match by chance, but not the majority.
        is_confirmed = pl.col("is_match") & (pl.col("is_match").mean().over("text") > 0.5)

        # An unambiguous label needs no confirmation if it names its row: it is the subject, or it
        # is left of the values in a footer row that has no subject.
        is_record = tail.values.any(axis=0)
        tail_start = self._row_count - len(is_record)
        is_record[[row - tail_start for row in labels["row_index"] if row >= tail_start]] = False
        footer_start = tail_start + int(np.flatnonzero(is_record).max(initial=0)) + 1
        names_row = (pl.col("row_index") >= footer_start) & ~pl.col("has_subject")
        names_row &= column_index < min(self._value_indices)
        names_row |= any(column_index in subject.indices for subject in self._mapping.subject)
        is_unique = pl.col("text").is_in([text for text, n in label_counts.items() if n == 1])
        is_named = names_row & is_unique & pl.col("text").str.contains(UNAMBIGUOUS_LABEL)
        return labels.filter(pl.col("is_included") & (is_confirmed | is_named))

    def _read_rounding_errors(self, row_index: int) -> FloatArray:
        """Return half a unit of the last digit of each value in the row at `row_index`."""
        row = self._table.read_rows(row_index, 1, self._value_indices)
        units = []
        for index in self._value_indices:
            is_text = self._table.is_text_column(index)
            separator = self._notation.decimal_separator if is_text else "point"
            units.append(get_last_digit_units(row.get_text(index), separator).to_numpy()[0])
        return np.asarray(np.array(units) / 2)

    def _make_row_error(self, message: str, row_index: int, column_index: int) -> PrederrError:
        """Return the error for a total row, with a --where on its cell at `column_index`."""
        row = self._table.read_rows(row_index, 1, [column_index])
        name = self._table.columns[column_index]
        cell = (row.get_text(column_index)[0] or "").strip()
        condition = f" {quote_shell_argument(f'{name} != {cell}')}" if name and cell else ""
        hint = f"If it is a summary row, skip it with --where{condition}. {_ALLOW_HINT}"
        return PrederrError(message, hint, row.format_location(0))


def validate_no_total_rows(scanners: Sequence[TotalRowScanner]) -> None:
    """Raise PrederrError at the first total row in the tables that `scanners` have scanned."""
    label_counts = sum((scanner.count_labels() for scanner in scanners), Counter[str]())
    for scanner in scanners:
        scanner.validate_rows(label_counts)


def validate_last_record(
    store: RecordStore, max_observed: float, format_row_location: Callable[[int], str]
) -> None:
    """Raise PrederrError if the last record in `store` holds the sums of the other records.

    This finds a total that appears only after a join, a reshape or a split by outcome. `store` is
    scanned only if that record's observation is `max_observed`.
    """
    last = store.take_records(np.array([store.record_count - 1]))
    if last.observed[0] != max_observed:
        return

    def summarize_records(batch: RecordBatch) -> BatchSummary:
        columns = [batch.observed, *batch.predicted]
        return _summarize_values(columns, batch.subject, np.ones(len(batch), bool))

    tail = _Tail.from_summaries(list(store.map_batches(summarize_records)), observed_count=1)
    rows = tail.iter_sum_rows(lambda row: estimate_rounding_errors(tail.values[:, row]))
    if len(tail.subjects) - 1 in rows:
        message = "This record holds the sums of the other records, so it looks like a total."
        hint = f"If it is a total, skip it with --where. {_ALLOW_HINT}"
        raise PrederrError(message, hint, format_row_location(int(last.get_row_numbers()[0])))
